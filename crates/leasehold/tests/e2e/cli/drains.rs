//! `workers drain`, `workers resume` and `workers --all`.

use leasehold_testkit::wait_until;

use super::User;
use crate::assert_succeeded_first_time;

#[test]
fn a_drain_waits_for_the_running_tasks_and_outlives_both_restarts() {
    let (user, mut server) = User::with_server();
    let (api, gate, name) = (server.api(), user.cluster.gate(), "gpu?é#1");
    let mut worker = user.cluster.worker(&server, name, &["--slots", "2"]);
    let running = api.submit(gate.task());
    gate.wait_for_run(1);
    user.run(&["workers", "drain", "nobody"]).exits(1).says("nobody");
    let mut waiting = user.start(&["workers", "drain", name, "--wait"]);
    wait_until("the drain", || api.workers()[0].drained);
    let later = user.submit(&["--", "true"]);
    user.run(&["why", &later]).prints("drained");
    assert!(waiting.status().is_none());
    gate.open();
    assert!(waiting.wait().success());
    assert_succeeded_first_time(&api.task(running));

    assert!(worker.terminate().success());
    server.kill();
    server.restart();
    user.run(&["workers", "--all"]).prints(name);
    worker.start_again();
    wait_until("the worker", || !api.workers().is_empty());
    user.run(&["why", &later]).prints("drained");
    user.run(&["workers", "resume", name]).exits(0);
    user.run(&["wait", &later]).exits(0);
}

#[test]
fn a_dead_worker_stays_listed_with_the_tasks_that_it_lost() {
    let (user, mut server) = User::with_server();
    let (api, gate) = (server.api(), user.cluster.gate());
    let mut worker = user.cluster.worker(&server, "w", &[]);
    let id = api.submit(gate.task());
    gate.wait_for_run(1);
    assert_eq!(api.workers()[0].version.as_deref(), Some(env!("CARGO_PKG_VERSION")));
    worker.kill();
    api.wait_for_task(id, "the loss", |task| task.attempts[0].outcome.is_some());
    server.kill();
    server.restart();
    let listed = user.run(&["workers", "--all", "--json"]).exits(0).json();
    assert_eq!(listed["items"][0]["gone"]["lost_tasks"][0], id.to_string(), "{listed}");
    let page = api.request("GET", "/ui/workers/show?name=w", &[], None).unwrap().text();
    assert!(page.contains(&id.to_string()), "{page}");
}
