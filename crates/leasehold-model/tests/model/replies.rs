//! Replies as a later release might give them, and as a store can hold them.

use std::time::Duration;

use leasehold_model::{
    Amount, ApiToken, Counts, Job, JobId, Schedule, ScheduleSpec, Server, Task, TaskId, TaskSpec, TaskState,
    Timestamp, Worker, WorkerId, WorkerState, read_task,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const TIME: &str = "2030-01-31T09:00:00.000Z";

fn task(spec: TaskSpec) -> Task {
    Task::new(TaskId::new(1, 1), TaskState::Ready, spec, Timestamp::EPOCH)
}

fn as_json(value: &impl Serialize) -> Value {
    serde_json::to_value(value).unwrap()
}

/// Puts a word that nobody knows at each of these places, and checks that it reads as `unknown`.
#[track_caller]
fn takes_new_words<T: DeserializeOwned + Serialize>(mut reply: Value, places: &[&str]) {
    for place in places {
        *reply.pointer_mut(place).unwrap() = json!("of_a_later_release");
    }
    let read = as_json(&serde_json::from_str::<T>(&reply.to_string()).unwrap());
    for place in places {
        assert_eq!(read.pointer(place).unwrap(), "unknown", "{place}");
    }
}

fn job() -> Value {
    json!({"id": JobId::new(1, 1), "state": "running", "counts": {}, "tenant": "t", "submitted_at": TIME})
}

#[test]
fn every_word_of_a_reply_may_be_a_new_one() {
    let mut reply = as_json(&task(TaskSpec::handler("k")));
    reply["attempts"] = json!([{"number": 1, "worker": "w", "outcome": 0, "lease": 0, "started_at": TIME}]);
    takes_new_words::<Task>(reply, &["/state", "/attempts/0/outcome", "/attempts/0/lease"]);
    takes_new_words::<Job>(job(), &["/state"]);
    let worker = Worker::new(WorkerId::from_bytes([1; 16]), WorkerState::Connected);
    takes_new_words::<Worker>(as_json(&worker), &["/state"]);
    takes_new_words::<Server>(json!({"url": "u", "role": 0, "epoch": 1}), &["/role"]);
    takes_new_words::<ApiToken>(json!({"name": "n", "role": 0, "created_at": TIME}), &["/role"]);
    let mut schedule = as_json(&Schedule::default());
    schedule["last"] = json!({"at": TIME, "count": 1, "outcome": 0});
    takes_new_words::<Schedule>(schedule, &["/overlap", "/missed", "/last/outcome"]);
}

#[test]
fn what_users_write_and_stores_hold_has_only_known_words() {
    for word in ["unknown", "of_a_later_release"] {
        let error = serde_json::from_value::<ScheduleSpec>(json!({"overlap": word})).unwrap_err().to_string();
        assert!(error.ends_with("`allow`, `replace`"), "{error}");
        assert!(serde_json::from_value::<TaskState>(json!(word)).is_err());
        assert!(word.parse::<TaskState>().is_err());
    }
    #[cfg(feature = "schema")]
    assert!(!as_json(&schemars::schema_for!(TaskState)).to_string().contains("unknown"));
}

#[test]
fn tasks_in_new_states_are_counted() {
    let counts: Counts = serde_json::from_value(json!({"ready": 1, "asleep": 2, "parked": 4})).unwrap();
    assert_eq!((counts.total(), counts.iter().last().unwrap().1), (7, 6));
    assert_eq!(as_json(&Counts::default()).as_object().unwrap().len(), TaskState::ALL.len());
}

#[test]
fn a_task_reads_back_with_more_than_a_user_may_write_in_one_place() {
    let mut spec = TaskSpec::command((0..100_002).map(|number| number.to_string()));
    spec.env = (0..100_002).map(|number| (format!("V{number}"), String::new())).collect();
    let task = task(spec);
    assert!(serde_json::from_str::<Task>(&serde_json::to_string(&task).unwrap()).unwrap() == task);
}

#[test]
fn a_task_reads_back_with_every_field_and_beside_any_later_one() {
    let written = json!({
        "run": "make", "input": [1], "env": {"A": "1.10"}, "workdir": "/w", "name": "n", "queue": "q",
        "tenant": "t", "priority": -1, "delay": "1s", "timeout": "1h", "retries": 2, "backoff": "1500ms",
        "lost_retries": 3, "exclusive": true, "key": "k", "serial": "s", "meta": {"m": ""},
        "resources": {"cpu": 0.001, "memory": "4GiB", "gpu": 1.1}, "labels": {"os": "linux"}, "limits": ["db"],
        "shell": "bash -e", "stop_grace": "1m",
    });
    let mut spec = read_task(written.to_string().as_bytes()).unwrap();
    (spec.kind, spec.at, spec.hedge_after) = (Some("k".into()), TIME.parse().ok(), Some(Duration::ZERO));
    let mut task = task(spec);
    (task.job, task.schedule, task.duplicate) = (Some(JobId::new(2, 1)), Some("s".into()), true);
    (task.item, task.output) = (Some(Default::default()), Some(Default::default()));
    let text = serde_json::to_string(&task).unwrap();

    // A later field may hold users' JSON, which need not fit in a tree of values.
    for later in ["\"bash\"", "1e999", r#""\ud800""#, &crate::nested(200)] {
        let reply = format!("{{\"later\": {later}, {}", &text[1..]);
        assert_eq!(serde_json::from_str::<Task>(&reply).unwrap(), task, "{later}");
    }
}

#[test]
fn a_worker_reads_back_with_any_amount_that_it_can_offer() {
    let mut worker = Worker::new(WorkerId::from_bytes([1; 16]), WorkerState::Connected);
    worker.resources.insert("most".into(), Amount::from_thousandths(u64::MAX / 1000 * 1000));
    assert_eq!(serde_json::from_str::<Worker>(&serde_json::to_string(&worker).unwrap()).unwrap(), worker);
}
