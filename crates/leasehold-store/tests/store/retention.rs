//! Retention. The random workload checks what a whole sweep deletes; these check how it gets there.

use leasehold_model::JobState;
use leasehold_record::{Batch, Lookup, TaskRecord};
use leasehold_store::{JobFilter, Retention};

use crate::fixtures::*;
use crate::place::Place;

on_every_database!(
    a_large_job_vanishes_at_once_and_is_deleted_in_steps,
    sequence_numbers_outlive_their_tasks_and_logs_do_not,
    what_must_stay_does_not_lengthen_a_sweep,
    a_task_dated_in_the_future_does_not_halt_retention,
);

fn before(millis: i64) -> Retention {
    Retention { finished_before: at(millis), requests_before: at(millis), ..Retention::default() }
}

/// The server restarts in the middle, and the next one finishes the work.
async fn a_large_job_vanishes_at_once_and_is_deleted_in_steps(place: &Place) {
    let store = place.activate().await;
    let jobs = vec![create_job(job(1, "default", Some("nightly")), job_progress(JobState::Succeeded, 5))];
    store
        .write(Batch { jobs, ..tasks((1..=5000).map(|seq| create(in_job(1, plain(seq)), succeeded(5)))) })
        .await;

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
        assert_eq!(store.jobs(JobFilter { limit: 9, ..JobFilter::default() }).await, Ok(Vec::new()));
    }
    assert!((1..5000).contains(&store.counts(None).await.unwrap()[0].counts.total()));

    drop(store);
    let store = place.activate().await;
    store.sweep(&before(9)).await;
    assert_eq!(store.counts(None).await, Ok(Vec::new()));
    assert_eq!(store.records((1..=5000).collect()).await, Ok(Vec::new()));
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
    store.sweep(&before(9)).await;

    drop(store);
    let store = place.activate().await;
    let recovery = store.recover().await.unwrap();
    assert_eq!((recovery.last_task, recovery.last_job), (9, 4));
    assert_eq!(store.lookup(Lookup { requests: keys, ..Lookup::default() }).await, Ok(Default::default()));
    for seq in [8, 9] {
        assert_eq!(store.task(task_id(seq)).await, Ok(None));
        assert_eq!(store.read_log(task_id(seq), 1, 0).await, Ok(Vec::new()));
    }
}

/// Old tasks that never finish, and a long stretch of young history.
async fn what_must_stay_does_not_lengthen_a_sweep(place: &Place) {
    let store = place.activate().await;
    let stuck = (1..200).map(|page| create(plain(page * 64), ready()));
    let young =
        (200..900).map(|page| create(TaskRecord { submitted_at: at(50), ..plain(page * 64) }, succeeded(60)));
    store.write(tasks(stuck.chain(young))).await;
    assert_eq!(store.sweep(&before(9)).await, 1);
    assert_eq!(store.counts(None).await.unwrap()[0].counts.total(), 899);
}

/// The clock was wrong for a moment.
async fn a_task_dated_in_the_future_does_not_halt_retention(place: &Place) {
    let store = place.activate().await;
    let future = create(TaskRecord { submitted_at: at(1 << 44), ..plain(1) }, succeeded(1 << 44));
    store.write(tasks([future, create(plain(700), succeeded(5))])).await;
    store.sweep(&before(9)).await;
    assert_eq!(store.task(task_id(700)).await, Ok(None));
    assert!(store.task(task_id(1)).await.unwrap().is_some());
}
