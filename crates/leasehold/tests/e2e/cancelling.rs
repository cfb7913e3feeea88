//! A cancel holds, whenever it comes.

use leasehold_model::{LeaseState, Outcome, TaskState};
use leasehold_testkit::Proxy;
use serde_json::json;

use crate::{assert_history, cluster, patient};

/// Tasks are cancelled while delayed, ready, in backoff, running, being granted, and with their worker out of
/// reach. Then the server and the workers are killed and started again.
#[test]
fn a_task_cancelled_at_any_stage_stays_cancelled_through_a_restart_of_everything() {
    let cluster = cluster();
    let mut server = cluster.server(&patient(&[]));
    let (api, proxy) = (server.api(), Proxy::to(server.address()));
    let mut near = cluster.worker(&server, "near", &[]);
    let mut far = cluster.spawn_worker(&proxy.url(), "far", &["--queue", "far", "--slots", "2"]);
    let (never, running, out_of_reach) = (cluster.gate(), cluster.gate(), cluster.gate());

    let delayed = api.submit(never.task_with(json!({"delay": "1h"})));
    let ready = api.submit(never.task_with(json!({"queue": "late"})));
    let in_backoff = api.submit(json!({"run": "false", "retries": 1, "backoff": "1h"}));
    api.wait_for_task(in_backoff, "a backoff", |task| task.state == TaskState::Waiting);
    let running_id = api.submit(running.task());
    let out_of_reach_id = api.submit(out_of_reach.task_with(json!({"queue": "far"})));
    let runs = [running.wait_for_run(1), out_of_reach.wait_for_run(1)];
    proxy.cut();
    let being_granted = api.submit(never.task_with(json!({"queue": "far"})));
    api.wait_for_task(being_granted, "a grant", |task| task.state == TaskState::Running);

    let ids = [delayed, ready, in_backoff, running_id, out_of_reach_id, being_granted];
    for id in ids {
        api.cancel(id);
    }
    assert_history(&api.stopped(running_id), TaskState::Cancelled, &[Outcome::Cancelled]);
    assert!(!runs[0].pid.is_alive());
    assert_eq!(api.task(out_of_reach_id).attempts[0].lease, Some(LeaseState::Stopping));

    server.kill();
    near.kill_with_keeper();
    far.kill_with_keeper();
    proxy.reset();
    proxy.heal();
    server.restart();
    near.start_again();
    far.start_again();
    let _late = cluster.worker(&server, "late", &["--queue", "late"]);

    // Anything that had come back to life would be ahead of these.
    for queue in ["default", "far", "late"] {
        api.stopped(api.submit(json!({"run": "true", "queue": queue})));
    }
    for id in ids {
        let task = api.stopped(id);
        assert!(task.state == TaskState::Cancelled && task.attempts.len() <= 1, "{task:#?}");
    }
    assert!(!runs[1].pid.is_alive());
    assert_eq!([never, running, out_of_reach].map(|gate| gate.runs().len()), [0, 1, 1]);
}

/// A task is cancelled while its worker is away, and the server restarts. The worker hears when it returns.
#[test]
fn a_cancel_reaches_a_worker_that_was_away_through_a_restart() {
    let cluster = cluster();
    let mut server = cluster.server(&patient(&[]));
    let (api, gate) = (server.api(), cluster.gate());
    let mut worker = cluster.worker(&server, "holder", &[]);
    let id = api.submit(gate.task());
    let run = gate.wait_for_run(1);

    worker.pid().freeze();
    server.kill();
    server.restart();
    api.cancel(id);
    server.kill();
    server.restart();
    worker.pid().thaw();

    assert_history(&api.stopped(id), TaskState::Cancelled, &[Outcome::Cancelled]);
    assert!(!run.pid.is_alive());
    worker.wait_for_log(&format!("stopping attempt 1 of {id}: the server has cancelled it"));
}

/// The checkpoint takes longer than the usual grace, and than a lease length.
#[test]
fn a_stop_waits_for_a_checkpoint_as_long_as_the_task_asks() {
    let cluster = cluster();
    let server = cluster.server(&patient(&["--lease-ttl", "5s"]));
    let (api, _worker) = (server.api(), cluster.worker(&server, "holder", &["--slots", "3"]));
    let tasks = [("1h", false), ("1h", true), ("0s", false)].map(|(grace, exclusive)| {
        let (gate, run) = (cluster.gate(), "trap 'sleep 6; echo saved; exit' TERM");
        let id = api.submit(gate.task_with(json!({"run": run, "stop_grace": grace, "exclusive": exclusive})));
        gate.wait_for_run(1);
        api.cancel(id).id
    });
    let logs = tasks.map(|id| api.log(api.stopped(id).id));
    let fates = logs.map(|log| (log.contains("saved"), log.contains("was killed")));
    assert_eq!(fates, [(true, false), (true, false), (false, true)]);
}
