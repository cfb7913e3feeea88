//! Reads and writes at their edges.

use leasehold_model::{JobId, JobState, TaskId, TaskState};
use leasehold_record::{Batch, Epoch, Found, Lookup};
use leasehold_store::{Retention, StoreError, TaskFilter};

use crate::fixtures::*;
use crate::model::Model;
use crate::place::{Place, URL};

on_every_database!(
    a_stale_epoch_can_write_nothing,
    a_batch_that_fails_leaves_nothing,
    an_id_from_before_a_restore_names_nothing,
    outputs_come_within_their_budget_or_not_at_all,
    a_long_reload_comes_in_pages,
    a_key_names_its_latest_task,
);

/// A server is replaced, and goes on as if it were not.
async fn a_stale_epoch_can_write_nothing(place: &Place) {
    let old = place.activate().await;
    assert_eq!(old.epoch, Epoch(1));
    old.write(tasks([create(plain(1), succeeded(5))])).await;
    old.append_log(task_id(1), 1, None, b"kept".to_vec()).await.unwrap();
    let seen = old.observe(URL).await.unwrap();
    let epoch = old.register(&seen, URL).await.unwrap();
    assert_eq!(epoch, Epoch(2));

    let rule = Retention { finished_before: at(99), ..Retention::default() };
    assert_eq!(old.commit(old.epoch, tasks([create(plain(2), running())])).await, Err(StoreError::Deposed));
    assert_eq!(old.commit(old.epoch, Batch::default()).await, Err(StoreError::Deposed));
    assert_eq!(old.prune(old.epoch, rule).await, Err(StoreError::Deposed));
    assert_eq!(old.beat(old.epoch).await, Err(StoreError::Deposed));
    assert_eq!(old.register(&seen, URL).await, Err(StoreError::Deposed));
    assert_eq!(old.tasks(every_task()).await.unwrap().items.len(), 1);
    assert_eq!(old.read_log(task_id(1), 1, 0).await.unwrap()[0].data, b"kept");

    assert_eq!(old.beat(epoch).await, Ok(()));
    assert_eq!(old.servers().await.unwrap(), [URL]);
    old.resign(Some(epoch), URL).await.unwrap();
    assert!(old.servers().await.unwrap().is_empty());
}

async fn a_batch_that_fails_leaves_nothing(place: &Place) {
    let store = place.activate().await;
    let jobs = vec![create_job(job(1, "default", None), job_progress(JobState::Running, 0))];
    store.write(Batch { jobs: jobs.clone(), ..Batch::default() }).await;
    // The tasks are written before the job turns out to exist.
    store.commit(store.epoch, Batch { jobs, ..tasks([create(plain(1), ready())]) }).await.unwrap_err();
    assert_eq!(store.task(task_id(1)).await, Ok(None));
    assert_eq!(store.counts(every_queue()).await.unwrap().items, []);
    store.write(tasks([create(plain(1), ready())])).await;
}

async fn an_id_from_before_a_restore_names_nothing(place: &Place) {
    let store = place.activate().await;
    let jobs = vec![create_job(job(1, "default", None), job_progress(JobState::Running, 0))];
    store.write(Batch { jobs, ..tasks([create(in_job(1, plain(1)), ready())]) }).await;
    store.append_log(task_id(1), 1, None, b"text".to_vec()).await.unwrap();

    for seq in [1, i64::MAX.cast_unsigned()] {
        let (task, job) = (TaskId::new(seq, 5), JobId::new(seq, 5));
        assert_eq!(store.task(task).await, Ok(None));
        assert_eq!(store.job(job).await, Ok(None));
        assert_eq!(store.tasks(TaskFilter { job: Some(job), ..every_task() }).await.unwrap().items, []);
        assert_eq!(store.read_log(task, 1, 0).await, Ok(Vec::new()));
        let lookup = Lookup { tasks: vec![task], jobs: vec![job], ..Lookup::default() };
        assert_eq!(store.lookup(lookup).await, Ok(Found::default()));
    }
    let lookup = Lookup { tasks_with_jobs: vec![task_id(1)], jobs: vec![job_id(1)], ..Lookup::default() };
    assert_eq!(store.lookup(lookup).await.unwrap().units.len(), 1);
}

async fn outputs_come_within_their_budget_or_not_at_all(place: &Place) {
    const MIB: usize = 1 << 20;
    let store = place.activate().await;
    let output =
        |seq: u64| (seq != 62).then(|| json(&format!("\"{}\"", (seq % 10).to_string().repeat(MIB - 2))));
    let write = |seq| {
        let mut write = create(plain(seq), succeeded(5));
        write.output = output(seq);
        write
    };
    store.write(tasks((60..66).map(write))).await;
    let expected = vec![(63..66).map(output).collect(), Vec::new(), (60..63).map(output).collect()];
    let ranges = vec![63..66, 7..7, 60..63];
    assert!(store.outputs(ranges.clone(), 5 * MIB).await == Ok(Some(expected)));
    assert!(store.outputs(ranges, 5 * MIB - 1).await == Ok(None));
}

async fn a_long_reload_comes_in_pages(place: &Place) {
    let store = place.activate().await;
    let loose = (1..200).map(|n| create(plain(n * 50), ready()));
    let members = (1..300).map(|n| create(in_job(n, plain(20_000 + n)), ready()));
    let jobs = (1..300).map(|n| create_job(job(n, "default", None), job_progress(JobState::Running, 0)));
    let batch = Batch { jobs: jobs.collect(), ..tasks(loose.chain(members)) };
    let mut model = Model::default();
    model.apply(&batch);
    store.write(batch).await;
    assert!(store.reload_tasks(0, u64::MAX).await.unwrap().next.is_some());
    assert!(store.reload_jobs(0, u64::MAX).await.unwrap().next.is_some());
    model.check(&*store).await;
}

async fn a_key_names_its_latest_task(place: &Place) {
    let store = place.activate().await;
    let keyed = |seq| record(seq, r#"{"kind": "k", "key": "once"}"#);
    store.write(tasks([create(keyed(1), succeeded(5))])).await;
    store.write(tasks([create(keyed(2), ready())])).await;
    store.tour(&Retention { finished_before: at(99), ..Retention::default() }).await;

    let keys = vec![key("default", "once"), key("other", "once")];
    let found = store.lookup(Lookup { task_keys: keys.clone(), job_keys: keys, ..Lookup::default() }).await;
    assert_eq!(
        found,
        Ok(Found { task_keys: vec![(key("default", "once"), task_id(2))], ..Found::default() })
    );
    assert_eq!(store.totals(None).await.unwrap()[TaskState::Succeeded], 0);
}
