//! The server goes away, and running tasks do not notice.

use leasehold_model::{LeaseState, Outcome, TaskId, TaskState};
use leasehold_testkit::{Api, Cluster, Pid, Proxy, Server, Signal, Worker, wait_until};
use serde_json::json;

use crate::{
    SHORT_LEASES, assert_history, assert_succeeded_first_time, cluster, let_lease_lengths_pass, output,
    patient,
};

fn wait_for_lease(api: &Api, id: TaskId, lease: LeaseState) {
    let what = format!("a lease that is {lease}");
    api.wait_for_task(id, &what, |task| task.attempts.last().is_some_and(|last| last.lease == Some(lease)));
}

/// The server goes and returns while the holder of `id` is frozen, so the idle worker is back first.
fn restart_with_the_holder_late(server: &mut Server, signal: Signal, holder: &Worker, id: TaskId) {
    let api = server.api();
    holder.pid().freeze();
    server.signal(signal);
    server.wait();
    server.restart();

    // Tasks go in order, so the held one would have been offered before this one.
    let later = api.finished(api.submit(json!({"run": "true"})));
    assert_eq!(later.attempts[0].worker, "idle");
    let task = api.task(id);
    assert_eq!((task.attempts.len(), task.attempts[0].lease), (1, Some(LeaseState::Reconnecting)));

    holder.pid().thaw();
    wait_for_lease(&api, id, LeaseState::Held);
}

/// The server is stopped, and later killed. Each time an idle worker reaches it before the holder does.
#[test]
fn an_idle_worker_is_not_offered_a_task_whose_holder_is_still_reconnecting() {
    let cluster = cluster();
    let mut server = cluster.server(&patient(&[]));
    let (api, gate) = (server.api(), cluster.gate());
    let holder = cluster.worker(&server, "holder", &[]);
    let id = api.submit(gate.task());
    gate.wait_for_run(1);
    let _idle = cluster.worker(&server, "idle", &[]);

    restart_with_the_holder_late(&mut server, Signal::TERM, &holder, id);
    restart_with_the_holder_late(&mut server, Signal::KILL, &holder, id);

    gate.open();
    assert_succeeded_first_time(&api.finished(id));
    assert_eq!(gate.runs().len(), 1);
}

/// A lease is renewed again and again, and then two servers in a row must accept its token.
#[test]
fn a_token_outlives_renewals_and_epochs() {
    let cluster = cluster();
    let mut server = cluster.server(&patient(&SHORT_LEASES));
    let (api, gate) = (server.api(), cluster.gate());
    let _holder = cluster.worker(&server, "holder", &[]);
    let id = api.submit(gate.task());
    gate.wait_for_run(1);
    let _idle = cluster.worker(&server, "idle", &[]);

    let_lease_lengths_pass(1);
    for _ in 0..2 {
        server.kill();
        server.restart();
        wait_for_lease(&api, id, LeaseState::Held);
    }

    gate.open();
    assert_succeeded_first_time(&api.finished(id));
    assert_eq!(gate.runs().len(), 1);
}

/// The holder reconnects after a restart and hands its task back. No reservation is left to hold it up.
#[test]
fn a_task_handed_back_after_a_restart_starts_elsewhere_at_once() {
    let cluster = cluster();
    let mut server = cluster.server(&patient(&[]));
    let (api, gate) = (server.api(), cluster.gate());
    let mut holder = cluster.worker(&server, "holder", &["--drain-timeout", "0"]);
    let id = api.submit(gate.task());
    gate.wait_for_run(1);
    let _other = cluster.worker(&server, "other", &[]);

    server.kill();
    server.restart();
    wait_for_lease(&api, id, LeaseState::Held);
    assert!(holder.terminate().success());

    assert_eq!(gate.wait_for_run(2).worker, "other");
    assert_history(&api.task(id), TaskState::Running, &[Outcome::Released]);
}

/// The holder's machine is lost during an outage. Nothing but the end of the grace tells the server.
#[test]
fn a_task_whose_holder_never_returns_is_ready_when_the_grace_ends() {
    let cluster = cluster();
    let mut server = cluster.server(&patient(&["--reconnect-grace", "1s"]));
    let gate = cluster.gate();
    let holder = cluster.worker(&server, "holder", &[]);
    let id = server.api().submit(gate.task());
    gate.wait_for_run(1);
    let _other = cluster.worker(&server, "other", &[]);

    server.kill();
    drop(holder);
    server.restart();

    assert_eq!(gate.wait_for_run(2).worker, "other");
    assert_history(&server.api().task(id), TaskState::Running, &[Outcome::Lost]);
}

pub fn wait_for_saved_result(worker: &Worker) {
    wait_until("a result on disk", || {
        let mut files = worker.dir().join("results").read_dir().unwrap().flatten();
        files.any(|file| file.path().extension().is_none_or(|extension| extension != "unfinished"))
    });
}

/// The server is away for several lease lengths. One task runs on, one finishes, and one finishes on a worker
/// that is then killed and started again.
#[test]
fn a_long_outage_reruns_nothing_and_loses_no_result() {
    let cluster = cluster();
    let mut server = cluster.server(&patient(&SHORT_LEASES));
    let api = server.api();
    let gates = [cluster.gate(), cluster.gate(), cluster.gate()];
    let [on_restarted, finishing, running] = &gates;
    let mut restarted = cluster.worker(&server, "restarted", &["--slots", "1"]);
    let first = api.submit(on_restarted.task());
    on_restarted.wait_for_run(1);
    let _steady = cluster.worker(&server, "steady", &["--slots", "4"]);
    let ids = [first, api.submit(finishing.task()), api.submit(running.task())];
    finishing.wait_for_run(1);
    running.wait_for_run(1);

    server.kill();
    on_restarted.open();
    finishing.open();
    wait_for_saved_result(&restarted);
    restarted.kill_with_keeper();
    restarted.start_again();
    let_lease_lengths_pass(2);
    server.restart();
    wait_for_lease(&api, ids[2], LeaseState::Held);
    running.open();

    for (gate, id) in gates.iter().zip(ids) {
        let task = api.finished(id);
        assert_succeeded_first_time(&task);
        assert_eq!((gate.runs().len(), output(&task)), (1, "1"));
        wait_until("the log to arrive", || api.log(id) == "passed\n");
    }
}

/// A worker saves a result that it cannot deliver, and is killed. Its keeper delivers the result before it
/// reports the death, or the task would run again.
#[test]
fn a_keeper_delivers_saved_results_before_it_reports_the_death() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let (api, gate, proxy) = (server.api(), cluster.gate(), Proxy::to(server.address()));
    let mut worker = cluster.spawn_worker(&proxy.url(), "holder", &[]);
    let id = api.submit(gate.task());
    gate.wait_for_run(1);
    let _other = cluster.worker(&server, "other", &[]);

    proxy.cut();
    gate.open();
    wait_for_saved_result(&worker);
    worker.pid().freeze();
    proxy.reset();
    proxy.heal();
    worker.kill();

    assert_succeeded_first_time(&api.finished(id));
    assert_eq!(api.log(id), "passed\n");
}

/// The server is frozen for several lease lengths. When it wakes, every deadline seems to have passed.
#[test]
fn a_frozen_server_does_not_count_the_time_against_any_lease() {
    let cluster = cluster();
    let server = cluster.server(&SHORT_LEASES);
    let (api, gate) = (server.api(), cluster.gate());
    let _holder = cluster.worker(&server, "holder", &[]);
    let id = api.submit(gate.task());
    gate.wait_for_run(1);
    let _idle = cluster.worker(&server, "idle", &[]);

    server.pid().freeze();
    let_lease_lengths_pass(3);
    server.pid().thaw();
    let_lease_lengths_pass(1);

    gate.open();
    assert_succeeded_first_time(&api.finished(id));
    assert_eq!(gate.runs().len(), 1);
}

/// The server is killed, a task ends, and then its worker is killed too. Returns that worker and its keeper.
fn strand_a_result(cluster: &Cluster, server: &mut Server) -> (TaskId, Worker, Pid) {
    let (gate, mut worker) = (cluster.gate(), cluster.worker(server, "holder", &[]));
    let (id, keeper) = (server.api().submit(gate.task()), worker.keeper());
    gate.wait_for_run(1);
    server.kill();
    gate.open();
    wait_for_saved_result(&worker);
    worker.kill();
    (id, worker, keeper)
}

/// The outage outlasts the three seconds for which a keeper tries when no result is at stake.
#[test]
fn a_keeper_waits_out_an_outage_with_the_results_of_its_dead_worker() {
    let cluster = cluster();
    let mut server = cluster.server(&patient(&[]));
    let (id, worker, keeper) = strand_a_result(&cluster, &mut server);

    wait_until("the keeper to persist", || worker.log().contains("goes on trying"));
    server.restart();

    assert_succeeded_first_time(&server.api().finished(id));
    keeper.wait_until_gone();
}

#[test]
fn a_keeper_that_waits_for_a_server_makes_way_for_the_next_worker() {
    let cluster = cluster();
    let mut server = cluster.server(&patient(&[]));
    let (id, mut worker, keeper) = strand_a_result(&cluster, &mut server);

    worker.start_again();
    keeper.wait_until_gone();
    server.restart();

    assert_succeeded_first_time(&server.api().finished(id));
}

#[test]
fn a_keeper_that_waits_for_a_server_can_be_stopped_and_leaves_the_results_to_the_next_worker() {
    let cluster = cluster();
    let mut server = cluster.server(&patient(&[]));
    let (id, mut worker, keeper) = strand_a_result(&cluster, &mut server);
    wait_until("the keeper to persist", || worker.log().contains("goes on trying"));

    keeper.signal(Signal::TERM);
    keeper.wait_until_gone();
    assert!(worker.log().contains("leaving the dead worker's results in"), "{}", worker.log());
    server.restart();
    worker.start_again();

    assert_succeeded_first_time(&server.api().finished(id));
}

/// Two workers drain during an outage. One is left to it, and the other is signalled again.
#[test]
fn a_draining_worker_waits_for_a_server_and_says_so_if_it_may_not() {
    let cluster = cluster();
    let mut server = cluster.server(&patient(&[]));
    let (api, gate) = (server.api(), cluster.gate());
    let [(mut left_alone, id), (mut hurried, _)] = [1, 2].map(|number| {
        let worker = cluster.worker(&server, "leaving", &["--slots", "1"]);
        let id = api.submit(gate.task());
        gate.wait_for_run(number);
        (worker, id)
    });

    server.kill();
    for worker in [&left_alone, &hurried] {
        worker.signal(Signal::TERM);
        gate.open();
        wait_for_saved_result(worker);
    }
    let_lease_lengths_pass(2);
    assert!(hurried.terminate().success());
    assert!(hurried.log().contains("leaving 1 result that no server has taken"));
    server.restart();

    assert!(left_alone.wait().success());
    assert_succeeded_first_time(&api.task(id));
}
