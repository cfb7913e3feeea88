//! Retention. The random workload checks what a whole tour deletes; these check how it gets there.

use leasehold_model::JobState;
use leasehold_record::{Batch, JobWrite, Lookup, TaskRecord};
use serde_json::json;

use crate::fixtures::*;
use crate::place::{Place, until};

on_every_database!(
    a_large_job_vanishes_at_once_and_is_deleted_in_steps,
    sequence_numbers_outlive_their_tasks_and_logs_do_not,
    what_must_stay_does_not_lengthen_a_tour,
    what_is_kept_longer_is_read_in_one_tour_only,
    a_task_dated_in_the_future_does_not_halt_retention,
    steps_are_bounded_in_bytes_and_leave_no_row_of_a_job,
    a_large_value_stays_for_the_neighbour_that_shares_it,
);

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

async fn what_is_kept_longer_is_read_in_one_tour_only(place: &Place) {
    let store = place.activate().await;
    let kept = |page: u64| create(record(page * 64, r#"{"kind": "k", "retain": "400d"}"#), succeeded(5));
    store.write(tasks((1..200).map(kept))).await;
    let job = plan(&json!({"retain": "400d", "tasks": {"a": {"run": "true"}}}));
    for seq in 1..=300 {
        store.write(NewJob::new(seq, job.clone()).batch(20_000 + seq, &succeeded(5))).await;
    }
    assert!(store.tour(&before(9)).await > 2);
    assert_eq!(store.tour(&before(9)).await, 1);

    store.write(tasks([create(plain(199 * 64 + 1), succeeded(5))])).await;
    store.tour(&before(9)).await;
    assert_eq!(store.totals(None).await.unwrap().total(), 499);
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

async fn steps_are_bounded_in_bytes_and_leave_no_row_of_a_job(place: &Place) {
    let store = place.activate().await;
    let step = |nth: usize| (format!("s{nth}"), json!({"kind": "k", "input": "x".repeat(1_000_000 + nth)}));
    let job = NewJob::new(1, plan(&json!({"tasks": (0..6).map(step).collect::<serde_json::Map<_, _>>()})));
    store.write(job.batch(1, &succeeded(5))).await;
    let (progress, plans) = (job_progress(JobState::Succeeded, 5), vec![(2, job.plan)]);
    store
        .write(Batch {
            jobs: vec![JobWrite { id: job_id(1), created: None, progress, plans }],
            ..Batch::default()
        })
        .await;
    for seq in 10..22 {
        store.write(heavy(seq, 1_000_000)).await;
    }

    let sql = "SELECT (SELECT coalesce(sum(length(data)), 0) FROM @packs) + (SELECT coalesce(sum(length(data)), 0) FROM @plan_packs)";
    let stored = || place.sql(sql)[0].parse::<usize>().unwrap();
    let (mut bytes, mut more) = (stored(), true);
    while more {
        more = store.prune(store.epoch, before(9)).await.unwrap();
        assert!(std::mem::replace(&mut bytes, stored()) - bytes <= 8 << 20);
    }
    for table in ["packs", "plan_packs", "outlines", "jobs"] {
        assert_eq!(place.sql(&format!("SELECT count(*) FROM @{table}")), ["0"], "{table}");
    }
}

async fn a_large_value_stays_for_the_neighbour_that_shares_it(place: &Place) {
    let store = place.activate().await;
    let task = |seq| record(seq, &json!({"run": "x".repeat(20_000)}).to_string());
    store
        .write(tasks([
            create(task(1), succeeded(5)),
            create(task(2), ready()),
            create(task(3), succeeded(5)),
        ]))
        .await;
    store.tour(&before(9)).await;
    assert_eq!(store.records(vec![1, 2, 3], usize::MAX).await.unwrap().found, [task(2)]);
}
