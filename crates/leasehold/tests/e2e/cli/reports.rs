//! What the commands say of a job: its failures, its fan-outs and its logs.

use leasehold_testkit::wait_until;
use serde_json::json;

use super::User;

#[test]
fn a_failure_is_told_by_its_last_line_with_its_item_and_its_worker() {
    let (user, server) = User::with_server();
    let _worker = user.cluster.worker(&server, "gpu-3", &[]);
    let script =
        r"printf 'Traceback (most recent call last):\n10%%\r90%%\nValueError: diverged\n' >&2; exit 1";
    user.write("job.json", json!({"tasks": {"train": {"each": [{"rate": 7}], "run": script}}}));
    let (circumstances, cause) =
        (r#"item {"rate":7}, on gpu-3"#, "exited with status 1: ValueError: diverged");

    let ran = user.run(&["run", "job.json"]).exits(1).prints(&format!("{circumstances}: {cause}"));
    let ran = ran.says(&format!("train[0] failed ({circumstances}): {cause}"));
    let (job, task) = (*ran.hint().last().unwrap(), ran.row("train[0]")[2]);
    user.run(&["show", job]).prints(&format!("{circumstances}: {cause}"));
    user.run(&["list"]).prints(&format!("train[0]  {circumstances}: {cause}"));
    user.run(&["wait", task]).exits(1).prints(cause);
    assert_eq!(user.run(&["show", task]).row("1").last(), Some(&"diverged"));
    assert!(
        user.show(task)["error"]["message"].as_str().unwrap().ends_with("last):\n90%\nValueError: diverged")
    );
}

#[test]
fn a_fan_out_without_tasks_has_a_row_and_is_counted() {
    let (user, server) = User::with_server();
    let (_worker, gate) = (user.cluster.worker(&server, "w", &["--slots", "4"]), user.cluster.gate());
    let tasks = json!({
        "none": {"run": "echo '[ ]' > $LEASEHOLD_OUTPUT"},
        "broken": {"run": "false"},
        "slow": gate.task(),
        "some": {"run": "echo [1] > $LEASEHOLD_OUTPUT"},
        "empty": {"each": {"from": "none"}},
        "skipped": {"each": {"from": "broken"}},
        "waiting": {"each": {"from": "some"}, "needs": "slow"},
    });
    user.write("job.json", json!({"defaults": {"run": "true"}, "tasks": tasks}));
    let id = user.submit(&["job.json"]);
    let counts = "1 running, 2 succeeded, 1 failed, 1 fan-out empty, 1 fan-out skipped, 1 fan-out waiting";
    wait_until("the quick tasks", || {
        user.show(&id)["counts"]["succeeded"] == 2 && user.show(&id)["counts"]["failed"] == 1
    });
    gate.wait_for_run(1);
    let shown = user.run(&["show", &id]).prints(counts).prints("its list was empty");
    assert_eq!(
        ["empty", "skipped", "waiting"].map(|name| shown.row(name)[0]),
        ["succeeded", "skipped", "waiting"]
    );

    user.run(&["cancel", &id]).exits(0);
    user.run(&["wait", &id]).exits(1);
    let shown = user.run(&["show", &id]);
    assert_eq!(["empty", "waiting"].map(|name| shown.row(name)[0]), ["succeeded", "cancelled"]);
    gate.open();
    let resumed = user.run(&["run", "--resume", &id]).exits(1).prints("1 fan-out empty, 1 fan-out skipped");
    assert_eq!(resumed.row("skipped")[0], "skipped");
}

#[test]
fn a_list_that_is_unusable_is_neither_offered_a_resume_nor_retried_in_silence() {
    let (user, server) = User::with_server();
    let _worker = user.cluster.worker(&server, "w", &[]);
    user.write(
        "job.yaml",
        "tasks: {a: {run: echo 1 > $LEASEHOLD_OUTPUT}, b: {each: {from: a}, run: 'true'}}",
    );
    user.run(&["run", "job.yaml"]).exits(1).says("submit the job again").never_says("--resume");
    let jobs = user.run(&["list", "--jobs", "--json"]).json();
    user.run(&["retry", jobs["items"][0]["id"].as_str().unwrap()]).exits(1).says("failed again at once");
}

#[test]
fn the_logs_of_a_job_are_followed_side_by_side_through_later_tasks_and_attempts() {
    let (user, server) = User::with_server();
    let (_worker, gate) = (user.cluster.worker(&server, "w", &["--slots", "2"]), user.cluster.gate());
    let tasks = json!({
        "slow": gate.task_with(json!({"run": "echo begun"})),
        "quick": {"run": r"printf '1%%\r100%%\nno end'"},
        "late": {"needs": "slow", "retries": 1, "backoff": 0, "run": "echo try; test $LEASEHOLD_ATTEMPT = 2"},
    });
    user.write("job.json", json!({"tasks": tasks}));
    let mut logs = user.start(&["logs", "-f", &user.submit(&["job.json"])]);
    logs.wait_for_log("slow | begun\n");
    logs.wait_for_log("quick | no end\n");

    gate.open();
    assert!(logs.wait().success());
    let log = logs.log();
    let of = |name| log.lines().filter_map(|line| line.strip_prefix(name)).collect::<Vec<_>>();
    assert_eq!(of("slow | "), ["begun", "passed"]);
    assert_eq!(of("quick | "), ["100%", "no end"]);
    assert_eq!(of("late | "), ["try", "[attempt 2]", "try"]);
}

#[test]
fn retry_takes_several_ids_and_goes_on_past_a_wrong_one() {
    let (user, _server) = User::with_server();
    let [first, second] = [(); 2].map(|()| user.submit(&["--", "true"]));
    user.run(&["cancel", &first, &second]).exits(0);
    let retried = user.run(&["retry", &first, "nonsense", &second]).exits(1).says("nonsense");
    assert_eq!([retried.row(&first), retried.row(&second)], [["ready"]; 2]);
}

#[test]
fn tables_fit_a_terminal_of_80_columns() {
    let (user, server) = User::with_server();
    let name = "integration-test-on-a-rather-long-named-platform-shard-07";
    let _worker =
        user.cluster.worker(&server, name, &["--label", "zone=europe-west", "--queue", "nightly-builds"]);
    let id = user.submit(&["--name", name, "-q", "nightly-builds", "--run", "false"]);
    user.run(&["wait", &id]).exits(1);
    user.run(&["schedule", "add", name, "--cron", "@yearly", "--timezone", "America/New_York", "--", "true"])
        .exits(0);

    for arguments in [&["list"][..], &["workers"], &["schedule", "list"]] {
        let shown = super::on_terminal(user.command(arguments), 80);
        let mut rows = shown.lines().filter(|line| !line.starts_with(' '));
        assert!(rows.all(|line| line.len() <= 80) && shown.contains("07"), "{shown}");
        user.run(arguments).prints(name);
    }
}

#[test]
fn wait_outlasts_the_checkpoint_of_a_cancelled_task() {
    let (user, server) = User::with_server();
    let (_worker, gate) = (user.cluster.worker(&server, "w", &[]), user.cluster.gate());
    let id =
        server.api().submit(gate.task_with(json!({"run": "trap '' TERM", "stop_grace": "1h"}))).to_string();
    gate.wait_for_run(1);
    user.run(&["cancel", &id]).exits(0);

    user.run(&["wait", &id, "--timeout", "300ms"]).exits(1).says("did not end in time");
    gate.open();
    user.run(&["wait", &id]).exits(1).prints("cancelled");
}
