//! `list`, `show`, `logs`, `wait`, `why`, `cancel` and `retry`.

use leasehold_testkit::wait_until;
use serde_json::{Value, json};

use super::{User, closed_pipe};

#[test]
fn json_is_what_the_http_api_returns() {
    let (user, server) = User::with_server();
    let _worker = user.cluster.worker(&server, "w", &[]);
    user.write("job.yaml", "tasks: {a: {each: [x], input: {n: 1}, run: 'echo [1] > $LEASEHOLD_OUTPUT'}}");
    let job = user.submit(&["job.yaml"]);
    user.run(&["wait", &job]).exits(0).prints("succeeded");
    let task = server.api().get::<Value>("/v1/tasks")["items"][0]["id"].as_str().unwrap().to_owned();
    for (command, path) in [
        (&["show", &task][..], format!("tasks/{task}")),
        (&["wait", &task], format!("tasks/{task}")),
        (&["why", &task], format!("tasks/{task}/why")),
        (&["show", &job], format!("jobs/{job}")),
        (&["list"], "tasks".into()),
        (&["list", "--jobs"], "jobs".into()),
        (&["workers"], "workers".into()),
        (&["servers"], "servers".into()),
        (&["queue", "list"], "queues".into()),
        (&["limit", "list"], "limits".into()),
    ] {
        let printed = user.run(&[command, &["--json"]].concat()).exits(0).json();
        assert_eq!(printed, server.api().get::<Value>(&format!("/v1/{path}")), "{command:?}");
    }
}

#[test]
fn a_list_is_filtered_and_paged() {
    let (user, server) = User::with_server();
    let ids = server.api().submit_all((0..1100).map(|_| json!({"kind": "k"})));
    let odd = user.submit(&["--kind", "k", "--queue", "a&b /é", "--tenant", "t", "--delay", "1h"]);
    let listed = |options: &[&str]| -> Vec<String> {
        let ended = user.run(&[&["list"], options].concat()).exits(0);
        ended.stdout.lines().skip(1).map(|line| line.split(' ').next().unwrap().to_owned()).collect()
    };
    for filter in [["--queue", "a&b /é"], ["--tenant", "t"], ["--state", "waiting"]] {
        assert_eq!(listed(&filter), [odd.as_str()]);
    }
    let newest_first: Vec<_> = ids.iter().rev().map(ToString::to_string).collect();
    assert_eq!(listed(&["--state", "ready", "--limit", "5000"]), newest_first);
    let next = user.run(&["list", "--limit", "2", "--json"]).json()["next"].clone();
    assert_eq!(listed(&["--limit", "2", "--cursor", next.as_str().unwrap()]), newest_first[1..3]);
}

#[test]
fn users_text_cannot_steer_the_terminal() {
    let (user, server) = User::with_server();
    let _worker = user.cluster.worker(&server, "w", &[]);
    let script = "printf '\x1b]0;title\x07\x1b[2J\r' >&2\nfalse";
    let task = user.submit(&["--run", script, "--meta", "note=\x1b[2J\u{9b}"]);
    user.write("job.json", json!({"tasks": {"a": {"run": script}}}));
    for command in [&["wait", &task][..], &["show", &task], &["list"], &["run", "job.json"]] {
        let ended = user.run(command);
        assert!(ended.stdout.contains("failed"), "{ended:?}");
        assert!(
            !ended.stdout.chars().chain(ended.stderr.chars()).any(|c| c.is_control() && c != '\n'),
            "{ended:?}"
        );
    }
}

#[test]
fn a_closed_pipe_is_no_error_and_hides_no_failure() {
    let (user, server) = User::with_server();
    let _worker = user.cluster.worker(&server, "w", &[]);
    let task = user.submit(&["--run", "seq 100000; false"]);
    for (command, status) in
        [(&["wait", &task][..], 1), (&["logs", &task], 0), (&["list"], 0), (&["show", "x"], 1)]
    {
        let ended = user.command(command).stdout(closed_pipe()).stderr(closed_pipe()).status().unwrap();
        assert_eq!(ended.code(), Some(status), "{command:?}");
    }
}

#[test]
fn a_followed_log_has_each_byte_once_through_a_crash_and_a_stop_of_the_server() {
    let (user, mut server) = User::with_server();
    let _worker = user.cluster.worker(&server, "w", &[]);
    let script = "for part in one two three; do echo $part; until [ -e $part ]; do sleep 0.05; done; done";
    let task = user.submit(&["--run", script]);
    let mut command = user.command(&["logs", "-f", &task]);
    command.env("LEASEHOLD_LOG", "off");
    let mut logs = user.cluster.spawn("logs", command);
    logs.wait_for_log("one");
    server.kill();
    user.write("one", "");
    server.restart();
    logs.wait_for_log("two");
    server.terminate();
    server.restart();
    user.write("two", "");
    user.write("three", "");
    assert!(logs.wait().success());
    assert_eq!(logs.log(), "one\ntwo\nthree\n");
}

#[test]
fn a_long_log_has_its_cut_marked() {
    let (user, server) = User::with_server();
    let _worker = user.cluster.worker(&server, "w", &[]);
    let task = user.submit(&["--run", "echo start; head -c 20000000 /dev/zero | tr '\\0' x; echo end"]);
    user.run(&["wait", &task]).exits(0);
    let log = user.run(&["logs", &task]).exits(0).stdout;
    assert!(log.starts_with("start\n") && log.ends_with("xend\n"));
    let cuts =
        log.lines().filter_map(|line| line.strip_prefix("[... ")?.split(' ').next()?.parse::<usize>().ok());
    let kept = log.lines().filter(|line| line.starts_with('x')).map(|line| line.matches('x').count());
    assert_eq!(cuts.sum::<usize>() + kept.sum::<usize>(), 20_000_000);
    assert!(log.len() < 17 << 20);
}

#[test]
fn a_task_is_explained_cancelled_and_retried() {
    let (user, server) = User::with_server();
    let task = user.submit(&["--run", "echo attempt $LEASEHOLD_ATTEMPT; test $LEASEHOLD_ATTEMPT = 2"]);
    user.run(&["why", &task]).exits(0).prints("no_worker");
    user.run(&["show", &task]).exits(0).prints("no_worker");
    user.run(&["wait", &task, "--timeout", "50ms"]).exits(1).says("did not end in time");
    user.run(&["retry", &task]).exits(1);
    user.run(&["cancel", "nonsense", "t999-000000", &task])
        .exits(1)
        .says("nonsense")
        .says("t999")
        .prints("cancelled");
    user.run(&["wait", &task]).exits(1).prints("cancelled");

    let _worker = user.cluster.worker(&server, "w", &[]);
    for status in [1, 0] {
        user.run(&["retry", &task]).exits(0);
        user.run(&["wait", &task]).exits(status);
    }
    user.run(&["cancel", &task]).exits(0).prints("already ended");
    assert_eq!(user.run(&["logs", &task]).stdout, "attempt 2\n");
    assert_eq!(user.run(&["logs", &task, "--attempt", "1", "-f"]).stdout, "attempt 1\n");
    let shown = user.run(&["show", &task]).exits(0);
    assert_eq!([&shown.row("1")[..2], &shown.row("2")[..2]], [["w", "failed"], ["w", "succeeded"]]);
}

#[test]
fn a_job_is_explained_cancelled_and_retried() {
    let (user, server) = User::with_server();
    let _worker = user.cluster.worker(&server, "w", &[]);
    let gate = user.cluster.gate();
    let tasks = json!({"first": {"run": "echo once"}, "second": gate.task_with(json!({"needs": "first"}))});
    user.write("job.json", json!({"name": "pair", "tasks": tasks}));
    let job = user.submit(&["job.json"]);
    gate.wait_for_run(1);
    user.run(&["why", &job]).exits(0).prints("running");
    user.run(&["cancel", &job]).exits(0);
    user.run(&["wait", &job]).exits(1).prints("cancelled");

    gate.open();
    user.run(&["retry", &job]).exits(0);
    wait_until("the job to succeed", || user.show(&job)["state"] == "succeeded");
    assert_eq!(user.run(&["show", &job]).prints("pair").prints("attempt 2").row("first")[0], "succeeded");
    user.run(&["logs", &job]).exits(0).prints("==> first").prints("once\n").prints("passed\n");
    assert_eq!(user.run(&["list", "--jobs"]).row(&job)[0], "succeeded");
}

#[test]
fn with_no_server_the_store_of_a_run_is_read() {
    let user = User::alone();
    let task = user.run(&["run", "--json", "--", "echo", "kept"]).exits(0).json();
    let task = task["id"].as_str().unwrap();
    assert_eq!(user.run(&["list"]).exits(0).says("reads ./.leasehold").row(task)[0], "succeeded");
    user.run(&["show", task]).exits(0).prints("echo kept");
    assert_eq!(user.run(&["logs", "-f", task]).exits(0).stdout, "kept\n");
    user.run(&["show", "t999-000000"]).exits(1);
    user.run(&["retry", task]).exits(3);
}
