//! What the server has acknowledged is stored, once.

use std::collections::BTreeSet;
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use leasehold_model::{Stats, Task, TaskId, TaskState};
use leasehold_testkit::{Api, Cluster, wait_for, wait_until};
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::{Value, json};

use crate::{PROGRAM, assert_succeeded_first_time, cluster, patient};

/// Repeats a submit under one idempotency key until it is answered.
fn submit_until_answered(api: &Api, key: &str, task: &Value) -> TaskId {
    wait_for("an answer to a submit", || {
        let reply = api.request("POST", "/v1/tasks", &[("idempotency-key", key)], Some(task)).ok()?;
        (reply.status != 503).then(|| reply.parse::<Task>().id)
    })
}

/// Eight clients submit and two workers work while the server is killed again and again.
#[test]
fn kill_9_under_load_loses_no_acknowledged_task_and_doubles_none() {
    const CLIENTS: usize = 8;
    const KILLS: usize = 5;
    const BETWEEN_KILLS: usize = 60;
    let cluster = cluster();
    let mut server = cluster.server(&patient(&[]));
    let api = server.api();
    let _workers = ["one", "two"].map(|name| cluster.worker(&server, name, &[]));
    let task = json!({"run": r#"echo "$LEASEHOLD_TASK_ID" >> runs"#});
    let (next, total) = (AtomicUsize::new(0), (KILLS + 1) * BETWEEN_KILLS);

    let ids: BTreeSet<TaskId> = thread::scope(|scope| {
        let client = || {
            let numbers = std::iter::repeat_with(|| next.fetch_add(1, SeqCst)).take_while(|&at| at < total);
            numbers.map(|number| submit_until_answered(&api, &number.to_string(), &task)).collect::<Vec<_>>()
        };
        let clients: Vec<_> = (0..CLIENTS).map(|_| scope.spawn(client)).collect();
        for kill in 1..=KILLS {
            wait_until("more submits", || next.load(SeqCst) >= kill * BETWEEN_KILLS);
            server.kill();
            server.restart();
        }
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });

    assert_eq!(ids.len(), total);
    for &id in &ids {
        assert_eq!(api.finished(id).state, TaskState::Succeeded);
    }
    assert_eq!(api.get::<Stats>("/v1/stats").tasks.total(), total as u64);
    let runs = std::fs::read_to_string(cluster.dir().join("runs")).unwrap();
    let mut runs: Vec<TaskId> = runs.lines().map(|line| line.parse().unwrap()).collect();
    runs.sort();
    assert!(runs.iter().eq(&ids), "each task must have run once");
}

/// Fifty clients submit one key at the same moment.
#[test]
fn rival_submits_of_one_key_make_one_task() {
    const CLIENTS: usize = 50;
    let cluster = cluster();
    let server = cluster.server(&[]);
    let (api, start) = (server.api(), Barrier::new(CLIENTS));

    let tasks: Vec<Task> = thread::scope(|scope| {
        let client = || {
            start.wait();
            let task: Task = api.post("/v1/tasks", &json!({"run": "true", "key": "one"}));
            assert_eq!(api.task(task.id).id, task.id);
            task
        };
        let clients: Vec<_> = (0..CLIENTS).map(|_| scope.spawn(client)).collect();
        clients.into_iter().map(|client| client.join().unwrap()).collect()
    });

    assert!(tasks.iter().all(|task| task.id == tasks[0].id));
    assert_eq!(tasks.iter().filter(|task| !task.duplicate).count(), 1);
    assert_eq!(api.get::<Stats>("/v1/stats").tasks.total(), 1);
}

/// A limit on the size of the server's files stands in for a full disk, which would take root to make. While it
/// lasts a task finishes, and submits are refused.
#[test]
fn a_full_disk_refuses_submits_and_work_resumes_when_it_is_freed() {
    let cluster = Cluster::on_sqlite(PROGRAM);
    let server = cluster.server(&patient(&[]));
    let (api, gate) = (server.api(), cluster.gate());
    let _worker = cluster.worker(&server, "worker", &["--slots", "1"]);
    let mut ids = vec![api.submit(gate.task())];
    gate.wait_for_run(1);
    let limit_files_to = |bytes| {
        let limit = Rlimit { current: bytes, ..rustix::process::getrlimit(Resource::Fsize) };
        prlimit(Pid::from_raw(server.pid().number()), Resource::Fsize, limit).unwrap();
    };

    limit_files_to(Some(2 << 20));
    let large = json!({"run": "true", "input": "x".repeat(200_000)});
    let refusal = wait_for("the disk to fill", || {
        let reply = api.request("POST", "/v1/tasks", &[], Some(&large)).unwrap();
        (reply.status == 200).then(|| ids.push(reply.parse::<Task>().id)).is_none().then_some(reply)
    });
    assert_eq!(refusal.status, 503);
    assert!(refusal.text().contains("store"), "{}", refusal.text());
    limit_files_to(Some(1));
    gate.open();
    gate.runs()[0].pid.wait_until_gone();
    wait_until("the server to say that it is not ready", || !api.is_ready());

    limit_files_to(None);
    wait_until("the server to be ready", || api.is_ready());
    ids.push(api.submit(json!({"run": "true"})));
    assert_succeeded_first_time(&api.finished(ids[0]));
    for &id in &ids {
        assert_eq!(api.finished(id).state, TaskState::Succeeded);
    }
    assert_eq!((gate.runs().len(), api.get::<Stats>("/v1/stats").tasks.total()), (1, ids.len() as u64));
}
