//! A fleet grows and shrinks with its backlog.

use leasehold_model::{Outcome, TaskState};
use leasehold_testkit::wait_until;
use serde_json::{Value, json};

use super::User;
use crate::{PROGRAM, assert_history, assert_succeeded_first_time};

#[test]
fn workers_are_started_for_a_backlog_and_leave_after_it() {
    let (user, server) = User::with_server();
    let (api, gates) = (server.api(), [(); 5].map(|()| user.cluster.gate()));
    let ids = gates.each_ref().map(|gate| api.submit(gate.task_with(json!({"queue": "q"}))));
    let demand = || api.get::<Value>("/v1/queues/q/demand");
    assert_eq!(demand(), json!({"startable": 5, "running": 0, "slots": 5}));

    // The first start fails. The others hang back, as in a batch system's queue, and end with the test's folder.
    let start = format!(
        "mkdir failed && exit 3; echo $LEASEHOLD_NAME >> started; while [ ! -e go ] && [ -e started ]; do sleep 0.1; done
         exec '{PROGRAM}' worker --exit-when-idle 1s --lifetime 2m"
    );
    let mut scaler =
        user.start(&["autoscale", "--queue", "q", "--max", "2", "--slots", "2", "--start", &start]);
    scaler.wait_for_log("--start has failed");
    wait_until("two starts", || user.read("started").lines().count() == 2);
    user.write("go", "");
    wait_until("four tasks", || demand() == json!({"startable": 1, "running": 4, "slots": 5}));
    assert_eq!(user.read("started").lines().count(), 2);
    assert!(scaler.terminate().success());
    gates.iter().for_each(|gate| gate.open());
    ids.into_iter().for_each(|id| assert_succeeded_first_time(&api.finished(id)));
    wait_until("the workers to leave", || api.workers().is_empty());
}

#[test]
fn a_worker_hands_back_and_exits_before_its_lifetime_ends() {
    let (user, server) = User::with_server();
    let (api, gate) = (server.api(), user.cluster.gate());
    let id = api.submit(gate.task_with(json!({"run": "trap '' TERM", "stop_grace": "1h"})));
    let options = ["--lifetime", "8s", "--exit-when-idle", "3s"];
    let mut worker = user.cluster.spawn_worker(&server.url(), "w", &options);
    assert!(worker.wait().success());
    assert_history(&api.task(id), TaskState::Ready, &[Outcome::Released]);
}

#[test]
fn a_worker_that_is_done_at_once_is_not_waited_for() {
    let (user, server) = User::with_server();
    let (api, start) = (server.api(), format!("exec '{PROGRAM}' worker --exit-when-idle 100ms"));
    let mut scaler = user.start(&["autoscale", "--queue", "q", "--max", "1", "--start", &start]);
    for _ in 0..2 {
        assert_succeeded_first_time(&api.finished(api.submit(json!({"run": "true", "queue": "q"}))));
        wait_until("the worker to leave", || api.workers().is_empty());
    }
    assert!(scaler.terminate().success());
}
