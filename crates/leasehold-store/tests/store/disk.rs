//! SQLite on a real file system that is small enough to fill.

use std::fs;
use std::path::Path;

use leasehold_store::StoreError;
use leasehold_testkit::small_disk;

use crate::fixtures::*;
use crate::place::{Active, unavailable, until};
use crate::samples::folder;

const MIB: usize = 1 << 20;

async fn open(disk: &Path) -> Active {
    Active::open(disk.join("store").to_str().unwrap()).await
}

/// Commits tasks of this size until one is refused, and gives the sequence number of that one.
async fn fill(store: &Active, mut seq: u64, bytes: usize) -> u64 {
    loop {
        match store.commit(store.epoch, heavy(seq, bytes)).await {
            Ok(()) => seq += 1,
            refused => {
                let message = unavailable(refused);
                assert!(message.contains("is full"), "{message}");
                return seq;
            }
        }
    }
}

/// Takes what is left, as another program might.
fn take_the_rest(disk: &Path) {
    fs::write(disk.join("other"), vec![1; 32 * MIB]).unwrap_err();
}

/// Goes on after a step that finds no room, as a server does.
async fn retain_nothing(store: &Active) {
    until("retention has deleted everything", async || {
        let step = store.prune(store.epoch, before(9)).await;
        assert!(matches!(step, Ok(_) | Err(StoreError::Unavailable(_))), "{step:?}");
        store.totals(None).await.unwrap().total() == 0
    })
    .await;
}

async fn print(store: &Active, seq: u64, mib: usize) {
    for _ in 0..4 * mib {
        store.append_log(task_id(seq), 1, None, vec![b'x'; MIB / 4]).await.unwrap();
    }
}

#[tokio::test]
async fn logs_never_stop_commits() {
    let Some(disk) = small_disk(32) else { return };
    let store = open(&disk).await;
    for seq in 1..=6 {
        print(&store, seq, 8).await;
        store.write(heavy(seq, 1000)).await;
    }
    assert!(store.read_log(task_id(1), 1, 0).await.unwrap()[0].dropped);
    assert_eq!(store.read_log(task_id(6), 1, 8 * MIB as u64 - 1).await.unwrap()[0].data, b"x");

    // The state gets the room that the logs had.
    let refused = fill(&store, 7, MIB / 4).await;
    assert!(refused > 7 + 4 * 20, "only {refused} tasks fit");
    print(&store, 7, 2).await;
    assert_eq!(store.log_end(task_id(7), 1).await, Ok(2 * MIB as u64));
}

#[tokio::test]
async fn logs_of_schema_1_give_their_room_back_too() {
    let Some(disk) = small_disk(32) else { return };
    fs::create_dir(disk.join("store")).unwrap();
    for name in ["state.db", "logs.db"] {
        fs::copy(folder(1).join(name), disk.join("store").join(name)).unwrap();
    }
    let store = open(&disk).await;
    print(&store, 2, 15).await;
    assert!(fill(&store, 80_000, MIB / 4).await > 80_000 + 4 * 20);
}

#[tokio::test]
async fn a_store_that_has_filled_its_disk_recovers_by_retention_across_a_restart() {
    let Some(disk) = small_disk(32) else { return };
    let mut seq = 1;
    for (bytes, restarts) in [(MIB, false), (6000, true), (MIB, true)] {
        let mut store = open(&disk).await;
        let refused = fill(&store, seq, bytes).await;
        assert!((refused - seq) as usize * bytes > 14 * MIB, "{} tasks of {bytes}", refused - seq);
        assert_eq!(store.totals(None).await.unwrap().total(), refused - seq);
        if restarts {
            drop(store);
            store = open(&disk).await;
        }
        retain_nothing(&store).await;
        seq = refused;
    }
}

#[tokio::test]
async fn retention_works_on_a_disk_that_another_program_has_filled() {
    let Some(disk) = small_disk(32) else { return };
    for restarts in [false, true] {
        let mut store = open(&disk).await;
        let first = store.recover().await.unwrap().last_task + 1;
        for seq in first..first + 100 {
            store.write(heavy(seq, 50_000)).await;
        }
        print(&store, first, 1).await;
        if restarts {
            drop(store);
            // The folder is free once the store's last work in the background has ended.
            until("the store has closed", async || !disk.join("store/state.db-wal").exists()).await;
            take_the_rest(&disk);
            store = open(&disk).await;
        } else {
            take_the_rest(&disk);
        }
        retain_nothing(&store).await;
        until("the log is gone", async || store.log_end(task_id(first), 1).await == Ok(0)).await;
        store.write(heavy(first + 100, 50_000)).await;
        drop(store);
        fs::remove_file(disk.join("other")).unwrap();
    }
}
