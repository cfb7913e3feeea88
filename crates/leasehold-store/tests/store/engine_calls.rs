//! Epochs, keys and lookups, on the real stores and on the simulator's.

use leasehold_model::limits::NEEDS_BYTES;
use leasehold_model::{JobId, JobState, TaskId};
use leasehold_record::{Batch, Epoch, Found, Lookup, Seat};
use leasehold_store::StoreError::Deposed;

use crate::fixtures::*;
use crate::place::URL;
use crate::simulated::EngineCalls;

const RIVAL: &str = "http://127.0.0.1:2";

/// Makes a test of each function on each kind of store, where it gets a new store at epoch 1.
macro_rules! on {
    ($($kind:ident: $tests:tt)*) => { $(on!(@kind $kind $tests);)* };
    (@kind $kind:ident [$($test:ident),*]) => {
        mod $kind {
            $(#[tokio::test]
            async fn $test() {
                on!(@run $kind $test);
            })*
        }
    };
    (@run simulated $test:ident) => {
        let store = crate::simulated::Simulated::default();
        super::take_seat(&store, super::URL).await;
        super::$test(&store).await;
    };
    (@run $kind:ident $test:ident) => {
        if let Some(place) = crate::place::Place::$kind() {
            super::$test(&*place.activate().await).await;
        }
    };
}

// SQLite has a lock in place of standbys.
on! {
    sqlite: [a_stale_epoch_is_refused, keys_and_ids_name_one_record, outputs_have_gaps_and_a_bound]
    postgres: [a_stale_epoch_is_refused, keys_and_ids_name_one_record, outputs_have_gaps_and_a_bound,
        a_beat_keeps_the_seat_until_it_is_resigned]
    simulated: [a_stale_epoch_is_refused, keys_and_ids_name_one_record, outputs_have_gaps_and_a_bound,
        a_beat_keeps_the_seat_until_it_is_resigned]
}

pub async fn take_seat(store: &(impl EngineCalls + ?Sized), url: &str) -> Epoch {
    store.register(&store.observe(url).await.unwrap(), url).await.unwrap()
}

async fn a_stale_epoch_is_refused(store: &(impl EngineCalls + ?Sized)) {
    let seen = store.observe(URL).await.unwrap();
    assert_eq!(store.register(&seen, URL).await, Ok(Epoch(2)));
    assert_eq!(store.register(&seen, URL).await, Err(Deposed));
    assert_eq!(store.commit(Epoch(1), tasks([create(plain(1), running())])).await, Err(Deposed));
    assert_eq!(store.commit(Epoch(1), Batch::default()).await, Err(Deposed));
    assert_eq!(store.beat(Epoch(1)).await, Err(Deposed));
    assert_eq!(store.recover().await.unwrap().last_task, 0);
    assert_eq!(store.beat(Epoch(2)).await, Ok(()));
}

async fn a_beat_keeps_the_seat_until_it_is_resigned(store: &(impl EngineCalls + ?Sized)) {
    let seen = store.observe(RIVAL).await.unwrap();
    assert_eq!((seen.epoch, seen.url.as_deref()), (Epoch(1), Some(URL)));
    store.beat(Epoch(1)).await.unwrap();
    assert_eq!(store.register(&seen, RIVAL).await, Err(Deposed));
    store.resign(None, RIVAL).await.unwrap();
    assert_eq!(store.observe(RIVAL).await.unwrap().url.as_deref(), Some(URL));

    store.resign(Some(Epoch(1)), URL).await.unwrap();
    let Seat { url: None, beat, .. } = store.observe(RIVAL).await.unwrap() else { panic!("it is taken") };
    assert_eq!(store.register(&seen, RIVAL).await, Ok(Epoch(2)));
    store.resign(Some(Epoch(1)), URL).await.unwrap();
    assert_eq!(store.observe(URL).await, Ok(Seat { epoch: Epoch(2), beat, url: Some(RIVAL.into()) }));
}

async fn keys_and_ids_name_one_record(store: &(impl EngineCalls + ?Sized)) {
    let keyed = |seq| record(seq, r#"{"kind": "k", "key": "once"}"#);
    store.commit(Epoch(1), tasks([create(keyed(1), succeeded(5))])).await.unwrap();
    store.commit(Epoch(1), tasks([create(keyed(2), ready())])).await.unwrap();
    let jobs = vec![create_job(job(1, "other", Some("once")), job_progress(JobState::Running, 0))];
    store.commit(Epoch(1), Batch { jobs, ..Batch::default() }).await.unwrap();

    let keys = vec![key("default", "once"), key("other", "once")];
    let lookup = Lookup {
        task_keys: keys.clone(),
        job_keys: keys.clone(),
        tasks: vec![TaskId::new(1, SALT + 1)],
        jobs: vec![JobId::new(1, SALT + 1)],
        ..Lookup::default()
    };
    let (task_keys, job_keys) = (vec![(keys[0].clone(), task_id(2))], vec![(keys[1].clone(), job_id(1))]);
    assert_eq!(store.lookup(lookup).await, Ok(Found { task_keys, job_keys, ..Found::default() }));
}

async fn outputs_have_gaps_and_a_bound(store: &(impl EngineCalls + ?Sized)) {
    let output = json(&format!("\"{}\"", "x".repeat(NEEDS_BYTES / 2)));
    let writes = [1, 3].map(|seq| {
        let mut write = create(plain(seq), succeeded(5));
        write.output = Some(output.clone());
        write
    });
    store.commit(Epoch(1), tasks(writes)).await.unwrap();
    let found = store.lookup(Lookup { outputs: vec![2..5, 1..4], ..Lookup::default() }).await.unwrap();
    assert!(found.outputs == [Some(vec![None, Some(output), None]), None]);
}
