//! Retention. The random workload checks what a whole tour deletes; these check how it gets there.

use leasehold_model::JobState;
use leasehold_record::{Batch, Lookup, TaskRecord};
use leasehold_store::Retention;
use serde_json::json;

use crate::fixtures::*;
use crate::place::{Place, until};

on_every_database!(
    a_large_job_vanishes_at_once_and_is_deleted_in_steps,
    sequence_numbers_outlive_their_tasks_and_logs_do_not,
    what_must_stay_does_not_lengthen_a_tour,
    a_task_dated_in_the_future_does_not_halt_retention,
);

fn before(millis: i64) -> Retention {
    Retention { finished_before: at(millis), requests_before: at(millis), ..Retention::default() }
}

/// The server restarts in the middle, and the next one finishes the work.
async fn a_large_job_vanishes_at_once_and_is_deleted_in_steps(place: &Place) {
    let store = place.activate().await;
    let job = json!({"key": "nightly", "tasks": {"many": {"run": "true", "each": vec![0; 5000]}}});
    store.write(NewJob::new(1, plan(&job)).batch(1, &succeeded(5))).await;

    for _ in 0..2 {
        assert_eq!(store.prune(store.epoch, before(9)).await, Ok(true));
        let lookup = Lookup {
            tasks: vec![task_id(5000)],
            jobs: vec![job_id(1)],
            job_keys: vec![key("default", "nightly")],
            ..Lookup::default()
        };
        assert_eq!(store.lookup(lookup).await, Ok(Default::default()));
        assert_eq!(store.job(job_id(1)).await, Ok(None));
        assert_eq!(store.jobs(every_job()).await.unwrap().items, []);
    }
    assert!((1..5000).contains(&store.totals(None).await.unwrap().total()));

    drop(store);
    let store = place.activate().await;
    store.tour(&before(9)).await;
    assert_eq!(store.counts(every_queue()).await.unwrap().items, []);
    assert_eq!(store.records((1..=5000).collect(), usize::MAX).await, Ok(Default::default()));
}

async fn sequence_numbers_outlive_their_tasks_and_logs_do_not(place: &Place) {
    let store = place.activate().await;
    let jobs = vec![create_job(job(4, "default", None), job_progress(JobState::Failed, 5))];
    let requests: Vec<_> = (0..3000).map(|n| request(&n.to_string(), 5)).collect();
    let keys = requests.iter().map(|request| request.key.clone()).collect();
    let writes = [create(in_job(4, plain(8)), succeeded(5)), create(plain(9), succeeded(5))];
    store.write(Batch { jobs, requests, ..tasks(writes) }).await;
    for seq in [8, 9] {
        store.append_log(task_id(seq), 1, None, b"text".to_vec()).await.unwrap();
    }
    store.tour(&before(9)).await;

    drop(store);
    let store = place.activate().await;
    store.tour(&before(9)).await;
    let recovery = store.recover().await.unwrap();
    assert_eq!((recovery.last_task, recovery.last_job), (9, 4));
    assert_eq!(store.lookup(Lookup { requests: keys, ..Lookup::default() }).await, Ok(Default::default()));
    for seq in [8, 9] {
        assert_eq!(store.task(task_id(seq)).await, Ok(None));
        until("the log is gone", async || store.read_log(task_id(seq), 1, 0).await == Ok(Vec::new())).await;
    }
}

/// Old tasks that never finish, and a long stretch of young history.
async fn what_must_stay_does_not_lengthen_a_tour(place: &Place) {
    let store = place.activate().await;
    let stuck = (1..200).map(|page| create(plain(page * 64), ready()));
    let young =
        (200..900).map(|page| create(TaskRecord { submitted_at: at(50), ..plain(page * 64) }, succeeded(60)));
    store.write(tasks(stuck.chain(young))).await;
    assert_eq!(store.tour(&before(9)).await, 1);
    assert_eq!(store.totals(None).await.unwrap().total(), 899);
}

/// The clock was wrong for a moment.
async fn a_task_dated_in_the_future_does_not_halt_retention(place: &Place) {
    let store = place.activate().await;
    let future = create(TaskRecord { submitted_at: at(1 << 44), ..plain(1) }, succeeded(1 << 44));
    store.write(tasks([future, create(plain(700), succeeded(5))])).await;
    store.tour(&before(9)).await;
    assert_eq!(store.task(task_id(700)).await, Ok(None));
    assert!(store.task(task_id(1)).await.unwrap().is_some());
}
