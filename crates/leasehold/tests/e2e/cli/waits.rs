//! Tasks that sleep, receive, join and are approved, with a server and with none.

use std::fs::File;
use std::io::{Read, Write};

use leasehold_model::{Job, JobState, Task, TaskId, TaskState, code};
use leasehold_testkit::{Api, wait_for, wait_until};
use serde_json::{Value, json};

use super::{User, terminal};
use crate::{error_code, output};

#[track_caller]
fn suspended(api: &Api, id: TaskId) -> Task {
    api.wait_for_task(id, "a suspension", |task| task.waits_for.is_some())
}

fn failure(task: &Task) -> (TaskState, &str) {
    (task.state, task.error.as_ref().map_or("", |error| error.code.as_str()))
}

#[test]
fn a_waiting_task_holds_no_slot_and_outlasts_its_worker_and_its_server() {
    let (user, mut server) = User::with_server();
    let (api, mut worker) = (server.api(), user.cluster.worker(&server, "w", &["--slots", "1"]));
    let sleeper =
        api.submit(json!({"run": "leasehold ctx sleep nap 30d; touch woke", "workdir": user.cluster.dir()}));
    let script = r#"leasehold ctx receive reply > "$LEASEHOLD_OUTPUT""#;
    let receiver = api.submit(json!({"run": script, "key": "mail-1", "lost_retries": 1}));
    assert_eq!(error_code(&suspended(&api, receiver), 1), code::SUSPENDED);
    user.run(&["why", &sleeper.to_string()]).exits(0).prints("sleeps until");
    user.run(&["show", &receiver.to_string()]).exits(0).prints(&format!("leasehold send {receiver} reply"));

    assert!(worker.terminate().success());
    server.kill();
    server.restart();
    let _worker = user.cluster.worker(&server, "next", &[]);
    user.run(&["send", "--key", "mail-1", "reply", "many thanks"]).exits(0);
    assert_eq!(output(&api.finished(receiver)), r#""many thanks""#);
    user.run(&["send", &receiver.to_string(), "reply"]).exits(1).says("takes no message");
    assert_eq!(api.task(sleeper).state, TaskState::Waiting);
    assert!(!user.cluster.dir().join("woke").exists());
}

#[test]
fn early_messages_are_taken_in_order_and_every_attempt_sees_the_same() {
    let (user, server) = User::with_server();
    let script = r#"
        for name in 1 2 3; do leasehold ctx receive $name --topic a --topic b --timeout 10ms || echo none; done >> seen
        [ "$LEASEHOLD_ATTEMPT" = 2 ] || { leasehold ctx receive go; false; }
    "#;
    let task = json!({"run": script, "workdir": user.cluster.dir(), "retries": 1, "backoff": 0});
    let id = server.api().submit(task);
    for (topic, value) in [("b", "first"), ("c", "unread"), ("a", "[2]"), ("go", "null")] {
        user.run(&["send", &id.to_string(), topic, value]).exits(0);
    }
    let _worker = user.cluster.worker(&server, "w", &[]);
    assert_eq!(server.api().finished(id).state, TaskState::Succeeded);
    assert_eq!(user.read("seen"), "first\n[2]\nnone\n".repeat(2));
    assert_eq!(user.run(&["show", &id.to_string()]).exits(0).row("2")[0..1], ["w"]);
}

#[test]
fn parents_that_fill_every_slot_make_way_for_their_children() {
    let (user, server) = User::with_server();
    let (api, _worker) = (server.api(), user.cluster.worker(&server, "w", &["--slots", "4"]));
    let script = r#"
        set -e
        ids=$(for n in 1 2 3; do
            leasehold ctx spawn "part/$n" --run "echo >> made; echo $n > \$LEASEHOLD_OUTPUT"
        done)
        leasehold ctx join $ids | tr -d ' \n' > "$LEASEHOLD_OUTPUT"
    "#;
    let parents = api.submit_all(vec![json!({"run": script, "workdir": user.cluster.dir()}); 4]);
    parents.iter().for_each(|&id| assert_eq!(output(&api.finished(id)), "[1,2,3]"));
    assert_eq!(user.read("made").len(), 12);
    let listed = user.run(&["list", "--parent", &parents[0].to_string(), "--json"]).exits(0).json();
    assert_eq!(listed["items"].as_array().unwrap().len(), 3);
}

#[test]
fn a_cancel_passes_down_and_a_retry_brings_the_children_back() {
    let (user, server) = User::with_server();
    let (api, _worker) = (server.api(), user.cluster.worker(&server, "w", &[]));
    let script =
        r#"leasehold ctx join $(leasehold ctx spawn gate --receive go) | tr -d ' \n' > "$LEASEHOLD_OUTPUT""#;
    let parent = api.submit(json!({"run": script}));
    suspended(&api, parent);
    let children = || api.list::<Task>(&format!("/v1/tasks?parent={parent}"));
    let child = children()[0].id;
    user.run(&["why", &parent.to_string()]).exits(0).prints(&child.to_string());

    api.cancel(parent);
    assert_eq!(api.finished(child).state, TaskState::Cancelled);
    api.retry(parent);
    suspended(&api, child);
    user.run(&["send", &child.to_string(), "go", "7"]).exits(0);
    assert_eq!((output(&api.finished(parent)), children().len()), ("[7]", 1));
}

#[test]
fn a_descendant_that_a_retry_would_deadlock_stays_failed_and_the_server_says_why() {
    let (user, mut server) = User::with_server();
    let (api, _worker) = (server.api(), user.cluster.worker(&server, "w", &[]));
    // The grandchild can be given the serial value only while the task that has it is final.
    let below = r#"[ "$LEASEHOLD_ATTEMPT" != 1 ] && leasehold ctx join $(leasehold ctx spawn last --serial s -- false)"#;
    let script = format!("leasehold ctx join $(leasehold ctx spawn middle --run '{below}')");
    let top = api.submit(json!({"run": script, "serial": "s"}));
    let child_of = |parent| api.list::<Task>(&format!("/v1/tasks?parent={parent}"))[0].id;
    assert_eq!(api.finished(top).state, TaskState::Failed);
    let middle = child_of(top);
    api.retry(middle);
    assert_eq!(api.finished(middle).state, TaskState::Failed);
    let last = api.finished(child_of(middle));

    api.retry(top);
    server.wait_for_log(&format!("task {} would wait for ever behind its ancestor {top}", last.id));
    assert_eq!(api.finished(top).state, TaskState::Failed);
    assert_eq!(api.finished(last.id), last);
}

#[test]
fn trying_again_later_spends_no_retry_and_ends_at_the_deadline() {
    let (user, server) = User::with_server();
    let (api, _worker) = (server.api(), user.cluster.worker(&server, "w", &[]));
    let patient =
        api.submit(json!({"run": r#"[ "$LEASEHOLD_ATTEMPT" = 4 ] || leasehold ctx retry-after 10ms busy"#}));
    let task = api.finished(patient);
    assert_eq!((task.state, error_code(&task, 1)), (TaskState::Succeeded, code::RETRY_AFTER));
    let hopeless = api.submit(json!({"run": "leasehold ctx retry-after 1h", "deadline": "1s"}));
    assert_eq!(failure(&api.finished(hopeless)), (TaskState::Failed, code::DEADLINE));
}

#[test]
fn deadlines_approvals_and_overlap_need_no_worker() {
    let (user, server) = User::with_server();
    let api = server.api();
    let job =
        json!({"deadline": "200ms", "tasks": {"a": {"run": "true"}, "b": {"needs": "a", "run": "true"}}});
    let late = api.post::<Job>("/v1/jobs", &job).id;
    user.run(&["wait", &late.to_string()]).exits(1).prints("deadline");

    let gate = api.post::<Job>("/v1/jobs", &json!({"tasks": {"gate": {"receive": "go-live"}}})).id;
    user.run(&["send", &gate.to_string(), "golive"]).exits(1).says("\"go-live\"");
    user.run(&["send", &gate.to_string(), "go-live", "true"]).exits(0);
    assert_eq!(api.get::<Job>(&format!("/v1/jobs/{gate}?wait=60s")).state, JobState::Succeeded);

    let submit =
        |overlap| user.submit(&["--serial", "s", "--overlap", overlap, "--delay", "1h", "--run", "true"]);
    let tasks = ["replace", "replace", "skip"].map(submit).map(|id| api.task(id.parse().unwrap()));
    let expected = [
        (TaskState::Cancelled, code::REPLACED),
        (TaskState::Waiting, ""),
        (TaskState::Skipped, code::OVERLAP),
    ];
    assert_eq!(tasks.each_ref().map(failure), expected);
}

#[test]
fn a_command_knows_its_task_and_its_events_can_be_followed() {
    let (user, server) = User::with_server();
    let script =
        r#"leasehold ctx task | leasehold ctx emit; leasehold ctx emit "try $LEASEHOLD_ATTEMPT"; false"#;
    let task =
        json!({"run": script, "name": "n", "key": "k", "meta": {"user": "ann"}, "retries": 1, "backoff": 0});
    let id = server.api().submit(task).to_string();
    let _worker = user.cluster.worker(&server, "w", &[]);
    let followed = user.run(&["logs", "--events", "--follow", "--json", &id]).stdout;
    let events: Vec<Value> = followed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let [first, _, again, last] = &events[..] else { panic!("{followed}") };
    assert_eq!((&first["value"]["key"], &first["value"]["meta"]["user"]), (&json!("k"), &json!("ann")));
    assert_eq!((&first["value"]["last_try"], &again["value"]["last_try"]), (&json!(false), &json!(true)));
    assert_eq!((&last["cursor"], &last["attempt"], &last["value"]), (&json!(4), &json!(2), &json!("try 2")));
}

#[test]
fn an_event_given_as_text_is_not_read_as_json() {
    let (user, server) = User::with_server();
    let script = r#"for token in " 12" - null; do leasehold ctx emit --text "$token"; done"#;
    let id = server.api().submit(json!({"run": script})).to_string();
    let _worker = user.cluster.worker(&server, "w", &[]);
    let followed = user.run(&["logs", "--events", "--follow", "--json", &id]).stdout;
    let values = followed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["value"].take());
    assert_eq!(values.collect::<Vec<_>>(), [" 12", "-", "null"]);
}

#[test]
fn a_suspended_task_has_the_logs_of_all_its_attempts() {
    let (user, server) = User::with_server();
    let (api, _worker) = (server.api(), user.cluster.worker(&server, "w", &[]));
    let script = r#"echo "at $LEASEHOLD_ATTEMPT"; leasehold ctx receive one; leasehold ctx receive two"#;
    let id = api.submit(json!({"run": script}));
    suspended(&api, id);
    user.run(&["send", &id.to_string(), "one"]).exits(0);
    api.wait_for_task(id, "the second wait", |task| task.suspensions == 2);
    user.run(&["logs", &id.to_string()]).exits(0).prints("at 2");
    user.run(&["logs", "--all", &id.to_string()]).exits(0).prints("at 1").prints("at 2");
}

#[test]
fn a_task_that_is_waiting_at_its_timeout_is_suspended() {
    let (user, server) = User::with_server();
    let (api, _worker) = (server.api(), user.cluster.worker(&server, "w", &[]));
    // However slowly the attempt starts, some retry gets as far as its wait.
    let id = api.submit(
        json!({"run": "leasehold ctx sleep nap 1h", "timeout": "1500ms", "retries": 5, "backoff": 0}),
    );
    suspended(&api, id);
}

#[test]
fn a_receive_that_has_timed_out_says_how_to_wait_again() {
    let (user, server) = User::with_server();
    let (api, _worker) = (server.api(), user.cluster.worker(&server, "w", &[]));
    let id = api.submit(json!({"run": "leasehold ctx receive ok --timeout 1ms"}));
    let error = api.finished(id).error.unwrap().message;
    assert!(error.contains("timed out") && error.contains("--forget"), "{error}");
}

const RELEASE: &str = r#"
tasks:
  build:
    run: leasehold ctx progress 1/2 linking; until [ -e linked ]; do sleep 0.02; done
  gate: {needs: build, receive: go-live}
  ship: {needs: gate, run: touch shipped}
"#;

#[test]
fn a_run_with_no_server_shows_progress_and_is_approved_from_another_shell() {
    let user = User::alone();
    user.write("release.yaml", RELEASE);
    let mut run = user.start(&["run", "release.yaml"]);
    run.wait_for_log("50%: linking");
    user.write("linked", "");
    let advice = wait_for("advice", || {
        Some(run.log().split_once("To approve: leasehold ")?.1.split_once('\n')?.0.to_owned())
    });
    user.run(&advice.split_whitespace().collect::<Vec<_>>()).exits(0);
    assert!(run.wait().success() && user.cluster.dir().join("shipped").exists());
}

#[test]
fn a_run_asks_for_an_approval_on_a_terminal() {
    for (answer, is_shipped) in [("y\n", true), ("n\n", false)] {
        let user = User::alone();
        user.write("release.yaml", RELEASE);
        user.write("linked", "");
        let (screen, terminal) = terminal(100);
        let (mut screen, mut command) = (File::from(screen), user.command(&["run", "release.yaml"]));
        command.stdin(terminal.try_clone().unwrap()).stdout(terminal.try_clone().unwrap()).stderr(terminal);
        let mut run = super::Killed(command.spawn().unwrap());
        let mut shown = Vec::new();
        let mut look = |screen: &mut File| {
            let waiting = rustix::io::ioctl_fionread(&*screen).unwrap();
            screen.take(waiting).read_to_end(&mut shown).unwrap();
            String::from_utf8_lossy(&shown).contains("[y/n]")
        };
        wait_until("the question", || look(&mut screen));
        screen.write_all(answer.as_bytes()).unwrap();
        let status = wait_for("the run to end", || {
            look(&mut screen);
            run.0.try_wait().unwrap()
        });
        assert_eq!((status.success(), user.cluster.dir().join("shipped").exists()), (is_shipped, is_shipped));
    }
}
