//! `events`, `hook`, `--on-failure`, traces, and acting on what a filter finds.

use leasehold_testkit::{Receiver, wait_until};

use super::{User, finish};

#[test]
fn an_action_by_a_filter_gives_the_count_and_waits_for_a_yes() {
    let (user, _server) = User::with_server();
    let [found, other] = ["a", "b"].map(|to| user.submit(&["--kind", "k", "--meta", &format!("to={to}")]));
    user.run(&["cancel", "--meta", "to=a"]).exits(2).says("1 task").says("--yes");
    assert_eq!(user.show(&found)["state"], "ready");
    user.run(&["cancel", "--meta", "to=a", "--yes"]).exits(0).prints("1 task");
    user.run(&["list", "--state", "cancelled,failed"]).exits(0).prints(&found);
    user.run(&["events"]).exits(0).prints("task.cancelled").prints(&found);

    user.run(&["delete"]).exits(2).says("filter");
    user.run(&["delete", &other]).exits(1).says("cancel");
    user.run(&["delete", "--kind", "k", "--yes"]).exits(0).prints("1 task");
    user.run(&["show", &found]).exits(1);
    assert_eq!(user.show(&other)["state"], "ready");
}

#[test]
fn a_follower_is_told_of_a_killed_worker_and_not_of_one_that_was_stopped() {
    let (user, server) = User::with_server();
    let follower = user.start(&["events", "-f", "--after", "0", "--type", "worker.*"]);
    let [mut stopped, mut killed] = ["stopped", "killed"].map(|name| {
        let (worker, gate) = (user.cluster.worker(&server, name, &["--queue", name]), user.cluster.gate());
        server.api().submit(gate.task_with(serde_json::json!({"queue": name})));
        gate.wait_for_run(1);
        (worker, gate)
    });
    stopped.1.open();
    assert!(stopped.0.terminate().success());
    killed.0.kill();
    wait_until("it is told", || follower.log().contains("killed"));
    assert!(!follower.log().contains("stopped"), "{}", follower.log());
}

#[test]
fn a_hook_whose_receiver_hangs_up_shows_why() {
    let (user, _server) = User::with_server();
    let receiver = Receiver::start();
    user.run(&["hook", "add", "ops", "--url", &receiver.url()]).exits(0).prints("whsec_");
    std::thread::scope(|scope| {
        scope.spawn(|| drop(receiver.delivery()));
        user.run(&["hook", "test", "ops"]).exits(1).never_says("secret-path");
    });
    user.run(&["hook", "list"]).exits(0).prints("ops");
    user.run(&["hook", "remove", "ops"]).exits(0);
    user.run(&["hook", "test", "ops"]).exits(1).says("ops");
}

#[test]
fn a_run_without_a_server_waits_for_its_on_failure_task() {
    let user = User::alone();
    user.run(&["run", "--on-failure", "cp $LEASEHOLD_INPUT told", "--", "sh", "-c", "exit 3"]).exits(3);
    assert!(user.read("told").contains("exit_status"), "{}", user.read("told"));
}

const TRACE: &str = "00-000000000000000000000000000000a1-00000000000000b2-01";

#[test]
fn a_run_hands_its_callers_trace_to_its_command() {
    let user = User::alone();
    let mut run = user.command(&["run", "--", "printenv", "TRACEPARENT"]);
    // The variable for another program's exporter stops nothing.
    run.env("TRACEPARENT", TRACE).env("OTEL_EXPORTER_OTLP_ENDPOINT", "nowhere");
    finish(&mut run).exits(0).prints(TRACE).says("OTEL_EXPORTER_OTLP_ENDPOINT");
}

#[test]
fn a_run_sends_its_spans_before_it_leaves() {
    let (user, receiver) = (User::alone(), Receiver::start());
    let mut run = user.command(&["run", "--name", "build", "--", "sh", "-c", "echo $TRACEPARENT > told"]);
    run.env("TRACEPARENT", TRACE).env("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url());
    std::thread::scope(|scope| {
        scope.spawn(|| finish(&mut run).exits(0));
        while !String::from_utf8_lossy(&receiver.delivery().answer("200 OK").bytes).contains("task build") {}
    });
    let told = user.read("told");
    assert!(told.starts_with(&TRACE[..36]) && told.trim() != TRACE, "{told}");
}
