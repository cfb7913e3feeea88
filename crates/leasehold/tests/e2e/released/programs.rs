//! The released worker, command line and Rust examples, against this server.

use std::process::Command;

use leasehold_model::{Outcome, TaskState};
use leasehold_testkit::{Cluster, Server};
use serde_json::json;

use super::released;
use crate::{assert_history, assert_succeeded_first_time, cluster, output, patient};

/// Somebody who has the released programs, and a server of this version.
struct User {
    server: Server,
    own: Cluster,
    _servers: Cluster,
}

impl User {
    fn new(options: &[&str]) -> Self {
        let servers = cluster();
        let own = Cluster::on_sqlite(released("debug/leasehold"));
        Self { server: servers.server(&patient(options)), own, _servers: servers }
    }

    /// Runs a command to its end, checks its status, and returns all that it printed.
    #[track_caller]
    fn finish(&self, mut command: Command, status: i32) -> String {
        command.env("LEASEHOLD_SERVER", self.server.url());
        let mut process = self.own.spawn("command", command);
        assert_eq!(process.wait().code(), Some(status), "{}", process.log());
        process.log()
    }

    /// Runs `leasehold` with the words of this line.
    #[track_caller]
    fn run(&self, line: &str, status: i32) -> String {
        self.finish(self.own.command(&line.split(' ').collect::<Vec<_>>()), status)
    }

    #[track_caller]
    fn sees(&self, line: &str, text: &str) {
        let printed = self.run(line, 0);
        assert!(printed.contains(text), "no {text:?} from `{line}`:\n{printed}");
    }

    #[track_caller]
    fn submit(&self, options: &str) -> String {
        self.run(&format!("submit {options}"), 0).lines().next().unwrap().to_owned()
    }
}

#[test]
#[ignore = "needs the released programs"]
fn the_released_worker_runs_stops_and_hands_back_tasks() {
    let user = User::new(&[]);
    let handler = r#"k=cat "$LEASEHOLD_INPUT" > "$LEASEHOLD_OUTPUT""#;
    let options = ["--slots", "4", "--handler", handler, "--device", "gpu=7", "--drain-timeout", "1ms"];
    let mut worker = user.own.worker(&user.server, "old", &options);
    let api = user.server.api();
    let run = |task| api.finished(api.submit(task));

    assert_eq!(output(&run(json!({"kind": "k", "input": 5}))), r#"{"input":5,"item":null,"needs":{}}"#);
    let script = "echo $A $PWD $LEASEHOLD_DEVICE_GPU";
    let placed = run(
        json!({"run": script, "env": {"A": "a"}, "workdir": "/", "resources": {"gpu": 1}, "exclusive": true}),
    );
    assert_succeeded_first_time(&placed);
    assert_eq!(api.log(placed.id), "a / 7\n");
    let failed = run(json!({"run": "exit 3", "retries": 1, "backoff": 0}));
    assert_history(&failed, TaskState::Failed, &[Outcome::Failed; 2]);
    let slow = run(json!({"run": "sleep 600", "timeout": "50ms"}));
    assert_history(&slow, TaskState::Failed, &[Outcome::TimedOut]);

    let [cancelled, handed_back] = [(); 2].map(|()| {
        let gate = user.own.gate();
        let id = api.submit(gate.task());
        gate.wait_for_run(1);
        id
    });
    api.cancel(cancelled);
    assert_history(&api.stopped(cancelled), TaskState::Cancelled, &[Outcome::Cancelled]);
    assert!(worker.terminate().success());
    assert_history(&api.task(handed_back), TaskState::Ready, &[Outcome::Released]);
}

#[test]
#[ignore = "needs the released programs"]
fn the_released_worker_gets_no_task_that_it_would_run_wrongly() {
    let user = User::new(&[]);
    let (api, _worker) = (user.server.api(), user.own.worker(&user.server, "old", &[]));
    let newer = [
        json!({"run": "#!/bin/bash\ntrue"}),
        json!({"run": "true", "shell": "bash"}),
        json!({"run": "true", "stop_grace": "1m"}),
        json!({"run": "true", "idle_timeout": "1m"}),
    ];
    for id in api.submit_all(newer) {
        user.sees(&format!("why {id}"), "too old for");
        user.sees(&format!("show {id}"), "ready");
    }
    user.sees(&format!("why {}", api.submit(json!({"run": "true", "secrets": ["KEY"]}))), "without KEY");
    assert_succeeded_first_time(&api.finished(api.submit(json!({"run": "#!/bin/sh\ntrue"}))));
    let large = json!({"run": "yes | head -c 2000000 > $LEASEHOLD_OUTPUT", "retries": 1, "backoff": 0});
    assert_history(&api.finished(api.submit(large)), TaskState::Failed, &[Outcome::Failed]);
}

#[test]
#[ignore = "needs the released programs"]
fn the_released_command_line_submits_looks_and_manages() {
    let user = User::new(&[]);
    let _worker = user.own.worker(&user.server, "old", &["--slots", "4"]);
    user.sees("workers", "old");
    user.sees("servers", "active");
    user.sees("run -- echo hello", "hello\n");
    user.run("run -- false", 1);

    user.sees("limit set db --concurrency 2 --rate 50/1s", "db");
    user.sees("queue pause default", "paused");
    let task = user.submit("--key once --limit db -- echo logged");
    user.sees(&format!("why {task}"), "paused");
    user.sees(&format!("cancel {task}"), "cancelled");
    user.sees(&format!("retry {task}"), "ready");
    user.sees("queue list", "paused");
    user.sees("limit list", "50/1s");
    user.run("queue resume default", 0);
    user.sees(&format!("wait {task}"), "succeeded");
    user.sees(&format!("logs -f {task}"), "logged");
    user.sees(&format!("show {task}"), "echo logged");
    user.sees("submit --key once -- true", &task);
    user.sees("list --state succeeded", &task);

    let examples = released("source/examples");
    let _in_examples = {
        let mut command =
            user.own.command(&["worker", "--server", &user.server.url(), "--queue", "examples"]);
        command.current_dir(&examples);
        user.own.spawn("worker", command)
    };
    let text = std::fs::read_to_string(examples.join("word-count.yaml")).unwrap();
    std::fs::write(user.own.dir().join("count.yaml"), text).unwrap();
    user.sees("run count.yaml --queue examples", "6 succeeded");
    let job = "tasks: {a: {run: 'test -e mended'}, b: {needs: a, run: 'true'}}\ncleanup: {run: 'true'}";
    std::fs::write(user.own.dir().join("job.yaml"), job).unwrap();
    user.run("run job.yaml", 1);
    std::fs::write(user.own.dir().join("mended"), "").unwrap();
    user.sees("run job.yaml --resume", "resumed");
    user.sees("list --jobs", "word-count");

    user.sees("schedule add nightly --cron @yearly -- true", "nightly");
    user.run("schedule trigger nightly", 0);
    user.sees("schedule pause nightly", "paused");
    user.sees("schedule show nightly", "@yearly");
    user.sees("schedule list", "nightly");
    user.run("schedule remove nightly", 0);
}

#[test]
#[ignore = "needs the released programs"]
fn the_released_command_line_makes_and_uses_tokens() {
    const ADMIN: &str = "an-admin-token-that-is-long-enough";
    let user = User::new(&["--admin-token", ADMIN]);
    let created = user.run(&format!("token create ci --role submit --tenant acme --token {ADMIN}"), 0);
    let token = created.lines().last().unwrap();
    user.sees(&format!("submit --json --token {token} --kind k"), "acme");
    user.sees(&format!("token list --token {ADMIN}"), "acme");
    user.run(&format!("token revoke ci --token {ADMIN}"), 0);
    user.run(&format!("list --token {token}"), 1);
}

#[test]
#[ignore = "needs the released programs"]
fn the_released_rust_examples_work() {
    let user = User::new(&[]);
    assert_eq!(user.finish(Command::new(released("debug/hello")), 0), "Hello, world!\n");
    assert_eq!(user.finish(Command::new(released("debug/typed-job")), 0), "78498 primes\n");

    std::fs::write(user.own.dir().join("text"), "one two\nthree\n").unwrap();
    let mut command = Command::new(released("debug/file-worker"));
    command.env("LEASEHOLD_SERVER", user.server.url()).current_dir(user.own.dir());
    let _worker = user.own.spawn("file-worker", command);
    user.sees(r#"run --kind measure-file --input {"path":"text"}"#, r#"{"lines":2,"words":3}"#);
}

#[test]
#[ignore = "needs the released programs"]
fn the_released_worker_gives_its_command_the_trace() {
    let (user, trace) = (User::new(&[]), "0af7651916cd43dd8448eb211c80319c");
    let (api, _worker) = (user.server.api(), user.own.worker(&user.server, "old", &[]));
    let (header, task) = (format!("00-{trace}-b7ad6b7169203331-01"), json!({"run": "echo $TRACEPARENT"}));
    let reply = api.request("POST", "/v1/tasks", &[("traceparent", &header)], Some(&task)).unwrap();
    let id = reply.parse::<serde_json::Value>()["id"].as_str().unwrap().parse().unwrap();
    assert_succeeded_first_time(&api.finished(id));
    assert!(api.log(id).starts_with(&format!("00-{trace}-")), "{}", api.log(id));
}
