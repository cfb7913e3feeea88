//! A worker is alive, but the server cannot hear it.

use leasehold_model::{LeaseState, Outcome, TaskState, code};
use leasehold_testkit::{Proxy, wait_until};
use serde_json::json;

use crate::{
    SHORT_LEASES, assert_history, assert_succeeded_first_time, cluster, error_code, output, patient,
};

/// Something between the worker and the server resets their connection, three times.
#[test]
fn a_reset_connection_costs_no_attempt() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let (api, gate, proxy) = (server.api(), cluster.gate(), Proxy::to(server.address()));
    let _holder = cluster.spawn_worker(&proxy.url(), "holder", &[]);
    let id = api.submit(gate.task());
    gate.wait_for_run(1);
    let _idle = cluster.worker(&server, "idle", &[]);

    for _ in 0..3 {
        let before = proxy.connections();
        proxy.reset();
        wait_until("the worker to dial again", || proxy.connections() > before);
        api.wait_for_task(id, "the lease to be held", |task| {
            task.attempts[0].lease == Some(LeaseState::Held)
        });
    }

    gate.open();
    assert_succeeded_first_time(&api.finished(id));
    assert_eq!(gate.runs().len(), 1);
}

/// A worker is frozen until both its tasks have moved. One of its commands ends meanwhile, and one runs on.
/// When it continues, the result of the first is refused and the second is stopped.
#[test]
fn a_frozen_worker_that_was_replaced_changes_nothing_when_it_continues() {
    let cluster = cluster();
    let server = cluster.server(&patient(&SHORT_LEASES));
    let (api, ending, lasting) = (server.api(), cluster.gate(), cluster.gate());
    let frozen = cluster.worker(&server, "frozen", &["--slots", "2"]);
    let ending_id = api.submit(ending.task_with(json!({
        "run": r#"[ "$LEASEHOLD_ATTEMPT" = 1 ] || until [ -e second-may-end ]; do sleep 0.1; done"#,
    })));
    let lasting_id = api.submit(lasting.task());
    let stale = [ending.wait_for_run(1), lasting.wait_for_run(1)];
    let _other = cluster.worker(&server, "other", &["--slots", "2"]);

    frozen.pid().freeze();
    assert_eq!(lasting.wait_for_run(2).worker, "other");
    api.wait_for_task(ending_id, "a second attempt", |task| task.attempts.len() == 2);
    ending.open();
    stale[0].pid.wait_until_gone();
    frozen.pid().thaw();
    stale[1].pid.wait_until_gone();

    // It takes new work only after it has delivered what it had.
    assert_eq!(api.finished(api.submit(json!({"run": "true"}))).attempts[0].worker, "frozen");
    assert_history(&api.task(ending_id), TaskState::Running, &[Outcome::Lost]);
    std::fs::write(cluster.dir().join("second-may-end"), "").unwrap();
    lasting.open();
    for id in [ending_id, lasting_id] {
        let task = api.finished(id);
        assert_history(&task, TaskState::Succeeded, &[Outcome::Lost, Outcome::Succeeded]);
        assert_eq!((error_code(&task, 1), output(&task)), (code::LEASE_EXPIRED, "2"));
    }
}

/// A worker is cut off for longer than its lease, but nobody else was there to take the task.
#[test]
fn a_worker_that_returns_late_gets_its_attempt_back_if_nobody_took_it() {
    let cluster = cluster();
    let server = cluster.server(&patient(&SHORT_LEASES));
    let (api, gate, proxy) = (server.api(), cluster.gate(), Proxy::to(server.address()));
    let _holder = cluster.spawn_worker(&proxy.url(), "holder", &[]);
    let id = api.submit(gate.task());
    gate.wait_for_run(1);

    proxy.cut();
    api.wait_for_task(id, "the lease to run out", |task| task.state == TaskState::Ready);
    proxy.heal();
    api.wait_for_task(id, "the attempt to be back", |task| task.state == TaskState::Running);

    gate.open();
    assert_succeeded_first_time(&api.finished(id));
    assert_eq!(gate.runs().len(), 1);
}

/// The command ignores SIGTERM, and has filled its stdout by the time that a frozen worker should stop it.
fn an_exclusive_attempt_ends_before_the_next(freeze: bool) {
    let cluster = cluster();
    // The last tenth of the ttl is all the time that a busy machine has for the kill.
    let server = cluster.server(&patient(&["--lease-ttl", "5s"]));
    let (api, gate, proxy) = (server.api(), cluster.gate(), Proxy::to(server.address()));
    let holder = cluster.spawn_worker(&proxy.url(), "holder", &[]);
    let stubborn = r#"trap '' TERM; (until [ -e flood ]; do sleep 0.1; done; head -c 1000000 /dev/zero) &"#;
    let id = api.submit(gate.task_with(json!({"run": stubborn, "exclusive": true, "stop_grace": "1h"})));
    let first = gate.wait_for_run(1);
    let _other = cluster.worker(&server, "other", &[]);

    if freeze {
        holder.pid().freeze();
    } else {
        proxy.cut();
    }
    std::fs::write(cluster.dir().join("flood"), "").unwrap();

    let second = gate.wait_for_run(2);
    assert_eq!((second.worker.as_str(), second.overlapped, first.pid.is_alive()), ("other", false, false));
    assert_history(&api.task(id), TaskState::Running, &[Outcome::Lost]);
}

/// The worker cannot renew, so it stops the command before the server gives the task to another.
#[test]
fn an_exclusive_task_does_not_overlap_when_its_worker_is_cut_off() {
    an_exclusive_attempt_ends_before_the_next(false);
}

/// The worker can do nothing at all, so the command's reaper stops it.
#[test]
fn an_exclusive_task_does_not_overlap_when_its_worker_is_frozen() {
    an_exclusive_attempt_ends_before_the_next(true);
}

/// Each renewal must reach the reaper, or it would stop a healthy command at its first fence.
#[test]
fn an_exclusive_task_outlives_its_first_lease_length() {
    let cluster = cluster();
    let server = cluster.server(&patient(&["--lease-ttl", "4s"]));
    let _worker = cluster.worker(&server, "holder", &[]);
    let id = server.api().submit(json!({"run": "sleep 4.5", "exclusive": true}));
    assert_succeeded_first_time(&server.api().finished(id));
}
