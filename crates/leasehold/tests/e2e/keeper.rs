//! Faults in the processes that stand between a worker and its commands.

use leasehold_model::{Outcome, TaskState, code};
use leasehold_testkit::{Cluster, Signal, wait_until};
use serde_json::json;

use crate::{PROGRAM, assert_history, assert_succeeded_first_time, cluster, error_code, patient};

/// The keeper is killed under a running command, which carries on. Then the worker is killed, and the new
/// keeper answers for the commands that the old one had started.
#[test]
fn a_worker_replaces_its_keeper_without_losing_an_attempt() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let (api, finishing, lasting) = (server.api(), cluster.gate(), cluster.gate());
    let mut worker = cluster.worker(&server, "holder", &["--slots", "3"]);
    let ids = api.submit_all([finishing.task(), lasting.task()]);
    finishing.wait_for_run(1);
    let run = lasting.wait_for_run(1);

    let keeper = worker.keeper();
    keeper.signal(Signal::KILL);
    keeper.wait_until_gone();
    assert_succeeded_first_time(&api.finished(api.submit(json!({"run": "true"}))));
    finishing.open();
    assert_succeeded_first_time(&api.finished(ids[0]));
    assert!(run.pid.is_alive());

    worker.kill();
    let task = api.wait_for_task(ids[1], "the loss", |task| task.state == TaskState::Ready);
    assert_eq!(error_code(&task, 1), code::WORKER_DIED);
    assert!(!run.pid.is_alive());
}

/// One reaper is killed while idle, and one under a command. Only that attempt is lost, and it is not the
/// task's failure: the task has no `retries`.
#[test]
fn a_killed_reaper_costs_one_lost_attempt_and_leaves_no_process() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let (api, gate, bystander) = (server.api(), cluster.gate(), cluster.gate());
    let worker = cluster.worker(&server, "holder", &["--slots", "3"]);
    let ids = api.submit_all([gate.task(), bystander.task()]);
    let first = gate.wait_for_run(1);
    let spared = bystander.wait_for_run(1);
    api.finished(api.submit(json!({"run": "true"})));

    let mut reapers = worker.keeper().children();
    reapers.retain(|reaper| !reaper.children().contains(&spared.pid));
    reapers.sort_by_key(|reaper| reaper.children().len());
    assert_eq!(reapers.len(), 2);
    for reaper in reapers {
        reaper.signal(Signal::KILL);
        wait_until("the keeper to notice", || !worker.keeper().children().contains(&reaper));
    }

    gate.wait_for_run(2);
    assert!(!first.pid.is_alive());
    gate.open();
    bystander.open();
    let task = api.finished(ids[0]);
    assert_history(&task, TaskState::Succeeded, &[Outcome::Lost, Outcome::Succeeded]);
    assert_eq!(error_code(&task, 1), code::WORKER_FAULT);
    assert_succeeded_first_time(&api.finished(ids[1]));
}

/// A service manager sends SIGTERM to every process of the worker. Only the worker acts on it.
#[test]
fn the_keeper_and_its_reapers_outlive_signals_meant_for_the_worker() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let (api, gate) = (server.api(), cluster.gate());
    let mut worker = cluster.worker(&server, "holder", &[]);
    let id = api.submit(gate.task());
    gate.wait_for_run(1);
    let keeper = worker.keeper();

    for process in keeper.children().into_iter().chain([keeper]) {
        [Signal::TERM, Signal::INT, Signal::HUP].into_iter().for_each(|signal| process.signal(signal));
    }
    worker.signal(Signal::TERM);
    gate.open();

    assert!(worker.wait().success());
    assert_succeeded_first_time(&api.task(id));
    assert!(!worker.log().contains("keeper has died"));
}

/// An upgrade replaces the program's file under a worker that has yet to start a reaper.
#[test]
fn a_worker_runs_commands_after_its_program_has_been_replaced() {
    let original = std::path::Path::new(PROGRAM);
    let installed = tempfile::tempdir_in(original.parent().unwrap()).unwrap();
    let program = installed.path().join("leasehold");
    std::fs::hard_link(original, &program).unwrap();
    let cluster = Cluster::new(&program);
    let server = cluster.server(&patient(&[]));
    let _worker = cluster.worker(&server, "old", &[]);

    std::fs::remove_file(&program).unwrap();
    std::fs::write(&program, "not the same program").unwrap();

    assert_succeeded_first_time(&server.api().finished(server.api().submit(json!({"run": "true"}))));
}

/// Two workers start on one machine with no `--dir`. One is killed, and its replacement is the same worker.
#[test]
fn workers_without_a_folder_each_find_one_and_come_back_to_it() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let (api, gate) = (server.api(), cluster.gate());
    let start =
        |name| cluster.spawn(name, cluster.command(&["worker", "--server", &server.url(), "--name", name]));
    let mut first = start("first");
    api.submit(gate.task());
    let run = gate.wait_for_run(1);
    let _second = start("second");
    server.wait_for_worker("second");

    first.kill_with_descendants(2);
    let _third = start("third");

    gate.wait_for_run(2);
    assert!(!run.pid.is_alive());
    let mut names: Vec<_> = api.workers().into_iter().map(|worker| worker.name).collect();
    names.sort();
    assert_eq!(names, ["second", "third"]);
}
