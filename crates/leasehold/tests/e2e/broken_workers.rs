//! A worker cannot start commands. Its tasks pay nothing, it says why, and it comes back by itself.

use std::fs;

use leasehold_model::{Outcome, TaskId, TaskState, WaitReason, Why};
use leasehold_testkit::{Api, Cluster, Process, Server, small_disk, wait_for};
use rustix::process::{Resource, Rlimit, getrlimit, prlimit};
use serde_json::json;

use crate::{assert_history, assert_succeeded_first_time, cluster, patient};

/// A task that fails if an attempt costs it anything.
fn submit_fragile(api: &Api) -> TaskId {
    api.submit(json!({"run": "true", "lost_retries": 0}))
}

/// Submits a task, and waits until the worker has handed it back and everything names the problem.
#[track_caller]
fn assert_handed_back(cluster: &Cluster, server: &Server, worker: &Process, problem: &str) -> TaskId {
    let api = server.api();
    let id = submit_fragile(&api);
    let said = wait_for("the worker to have a problem", || api.workers().pop()?.problem);
    assert!(said.contains(problem) && worker.log().contains(problem), "{said}");
    let task = api.wait_for_task(id, "the hand-back", |task| task.state != TaskState::Running);
    assert_history(&task, TaskState::Ready, &[Outcome::Released]);
    let why: Why = api.get(&format!("/v1/tasks/{id}/why"));
    assert!(why.reason == WaitReason::NoWorker.as_str() && why.message.contains(problem), "{why:?}");
    let listed = cluster.command(&["workers", "--server", &server.url()]).output().unwrap();
    assert!(String::from_utf8(listed.stdout).unwrap().contains(problem));
    assert!(api.request("GET", "/ui/workers", &[], None).unwrap().text().contains(problem));
    id
}

#[track_caller]
fn assert_runs_after_all(api: &Api, id: TaskId) {
    assert_history(&api.finished(id), TaskState::Succeeded, &[Outcome::Released, Outcome::Succeeded]);
    assert_eq!(api.workers()[0].problem, None);
}

#[test]
fn a_worker_with_a_full_disk_waits_for_room() {
    let Some(disk) = small_disk(1) else { return };
    let cluster = Cluster::on_sqlite(env!("CARGO_BIN_EXE_leasehold"));
    let server = cluster.server(&patient(&[]));
    let mut command = cluster.command(&["worker", "--server", &server.url(), "--dir"]);
    command.arg(disk.join("worker"));
    let worker = cluster.spawn("worker", command);
    assert_succeeded_first_time(&server.api().finished(submit_fragile(&server.api())));

    fs::write(disk.join("ballast"), vec![1; 2 << 20]).unwrap_err();
    let id = assert_handed_back(&cluster, &server, &worker, "is full");
    fs::remove_file(disk.join("ballast")).unwrap();
    assert_runs_after_all(&server.api(), id);
}

#[test]
fn a_worker_whose_starting_folder_is_deleted_waits_until_it_is_made_again() {
    let cluster = cluster();
    let (server, home) = (cluster.server(&patient(&[])), cluster.dir().join("home"));
    fs::create_dir(&home).unwrap();
    let mut command = cluster.command(&["worker", "--server", &server.url(), "--name", "homeless"]);
    command.current_dir(&home);
    let worker = cluster.spawn("worker", command);
    server.wait_for_worker("homeless");

    fs::remove_dir(&home).unwrap();
    let id = assert_handed_back(&cluster, &server, &worker, "is gone");
    fs::create_dir(&home).unwrap();
    assert_runs_after_all(&server.api(), id);
    server.api().finished(server.api().submit(json!({"run": "touch here"})));
    assert!(home.join("here").exists());
}

#[test]
fn a_worker_without_descriptors_waits_for_some() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let worker = cluster.worker(&server, "starved", &[]);
    let (pid, usual) = (rustix::process::Pid::from_raw(worker.pid().number()), getrlimit(Resource::Nofile));

    let before = prlimit(pid, Resource::Nofile, Rlimit { current: Some(3), ..usual }).unwrap();
    let id = assert_handed_back(&cluster, &server, &worker, "Too many open files");
    prlimit(pid, Resource::Nofile, before).unwrap();
    assert_runs_after_all(&server.api(), id);
}

/// The task's timeout passes while it waits for the keeper, and that is not held against it. A reaper
/// that falls idle meanwhile does not hide the keeper's state.
#[test]
fn a_frozen_keeper_holds_no_task_and_is_replaced() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let (api, worker) = (server.api(), cluster.worker(&server, "holder", &["--slots", "2"]));
    let (keeper, gate) = (worker.keeper(), cluster.gate());
    api.submit(gate.task());
    gate.wait_for_run(1);

    keeper.freeze();
    let id = api.submit(json!({"run": "true", "timeout": "2s", "lost_retries": 0}));
    wait_for("the worker to have a problem", || api.workers().pop()?.problem);
    gate.open();

    assert_runs_after_all(&api, id);
    assert!(!keeper.is_alive() && worker.log().contains("keeper does not answer"));
}

#[test]
fn a_frozen_reaper_holds_no_task() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let (api, gate, worker) =
        (server.api(), cluster.gate(), cluster.worker(&server, "holder", &["--slots", "1"]));
    let freeze_reaper = || worker.keeper().children().into_iter().for_each(|reaper| reaper.freeze());
    api.finished(submit_fragile(&api));

    freeze_reaper();
    assert_runs_after_all(&api, submit_fragile(&api));

    let id = api.submit(gate.task());
    let run = gate.wait_for_run(1);
    freeze_reaper();
    api.cancel(id);
    assert_history(&api.stopped(id), TaskState::Cancelled, &[Outcome::Cancelled]);
    assert!(!run.pid.is_alive());
}

#[test]
fn an_input_that_is_too_large_for_the_disk_stops_no_other_task() {
    let Some(disk) = small_disk(1) else { return };
    let cluster = Cluster::on_sqlite(env!("CARGO_BIN_EXE_leasehold"));
    let server = cluster.server(&patient(&[]));
    let (api, mut command) = (server.api(), cluster.command(&["worker", "--server", &server.url(), "--dir"]));
    command.arg(disk.join("worker"));
    let worker = cluster.spawn("worker", command);
    fs::write(disk.join("ballast"), vec![1; 500_000]).unwrap();

    let id = api.submit(json!({"run": "true", "input": "Z".repeat(900_000), "lost_retries": 0}));

    assert_history(&api.finished(id), TaskState::Failed, &[Outcome::Lost]);
    assert_succeeded_first_time(&api.finished(submit_fragile(&api)));
    assert!(!worker.log().contains("taking no tasks"));
}
