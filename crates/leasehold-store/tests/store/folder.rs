//! What is particular to SQLite: the folder, its lock, its disk and its backups.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use leasehold_store::{Retention, StoreError, backup, open, open_read_only};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::fixtures::*;
use crate::place::{Active, Place, unavailable, unusable};

#[tokio::test]
async fn a_second_server_is_kept_out_and_a_command_does_not_inherit_the_lock() {
    let place = Place::sqlite().unwrap();
    let first = place.activate().await;
    assert!(unusable(open(&place.location).await).contains("another server is using the store"));
    let mut command = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let held = fs::read_dir(format!("/proc/{}/fd", command.id())).into_iter().flatten().flatten();
    assert!(
        held.filter_map(|fd| fs::read_link(fd.path()).ok()).all(|path| !path.starts_with(&place.location))
    );
    drop(first);
    open(&place.location).await.unwrap();
    drop(command.stdin.take());
    command.wait().unwrap();
}

#[tokio::test]
async fn only_its_owner_can_read_the_store() {
    let place = Place::sqlite().unwrap();
    let _store = place.activate().await;
    let files = fs::read_dir(&place.location).unwrap().map(|file| file.unwrap().path());
    for path in files.chain([place.location.clone().into()]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
}

#[tokio::test]
async fn a_reader_needs_no_server_and_disturbs_none() {
    let place = Place::sqlite().unwrap();
    let dir = Path::new(&place.location);
    assert!(unusable(open_read_only(dir).await).contains("there is no store"));
    assert!(!dir.exists());

    let server = place.activate().await;
    let reader = open_read_only(dir).await.unwrap();
    server.write(heavy(1, 1)).await;
    assert_eq!(reader.tasks(every_task()).await.unwrap().items.len(), 1);
    assert!(unusable(reader.commit(server.epoch, heavy(2, 1)).await).contains("reading only"));
    drop((reader, server));
    assert_eq!(open_read_only(dir).await.unwrap().tasks(every_task()).await.unwrap().items.len(), 1);
}

/// Someone has tried a later release, and goes back.
#[tokio::test]
async fn a_newer_or_foreign_file_is_refused_untouched() {
    for (change, cause) in
        [("PRAGMA user_version = 999", "upgrade Leasehold"), ("PRAGMA application_id = 1", "another program")]
    {
        let place = Place::sqlite().unwrap();
        drop(place.activate().await);
        let dir = Path::new(&place.location);
        rusqlite::Connection::open(dir.join("state.db")).unwrap().execute_batch(change).unwrap();
        let contents = || ["state.db", "logs.db"].map(|name| fs::read(dir.join(name)).unwrap());
        let before = contents();
        assert!(unusable(open(&place.location).await).contains(cause));
        assert!(unusable(open_read_only(dir).await).contains(cause));
        assert!(contents() == before);
    }
}

#[tokio::test]
async fn a_file_that_is_no_database_is_named() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("state.db"), "text ".repeat(1000)).unwrap();
    assert!(unusable(open(dir.path().to_str().unwrap()).await).contains("state.db"));
}

/// A limit on the size of files stands in for the disk. It holds for a whole process, so the test runs
/// itself again in one of its own.
#[tokio::test]
async fn a_full_disk_refuses_commits_loses_nothing_and_works_again_once_freed() {
    const ALONE: &str = "LEASEHOLD_TEST_ALONE";
    if std::env::var_os(ALONE).is_none() {
        let name = "folder::a_full_disk_refuses_commits_loses_nothing_and_works_again_once_freed";
        let mut child = Command::new("sh");
        child.args(["-c", r#"trap "" XFSZ; exec "$0" --exact "$1""#]).arg(std::env::current_exe().unwrap());
        let printed = String::from_utf8(child.arg(name).env(ALONE, "1").output().unwrap().stdout).unwrap();
        return assert!(printed.contains("1 passed"), "{printed}");
    }
    let place = Place::sqlite().unwrap();
    let store = place.activate().await;
    let unlimited = getrlimit(Resource::Fsize);
    setrlimit(Resource::Fsize, Rlimit { current: Some(2 << 20), ..unlimited }).unwrap();
    let mut stored = 0;
    let refusal = loop {
        match store.commit(store.epoch, heavy(stored + 1, 100_000)).await {
            Ok(()) => stored += 1,
            refused => break unavailable(refused),
        }
        assert!(stored < 100);
    };
    assert!(refusal.contains("full"), "{refusal}");
    assert_eq!(store.tasks(every_task()).await.unwrap().items.len() as u64, stored);

    setrlimit(Resource::Fsize, unlimited).unwrap();
    store.write(heavy(stored + 1, 100_000)).await;
    drop(store);
    assert_eq!(place.activate().await.tasks(every_task()).await.unwrap().items.len() as u64, stored + 1);
}

#[tokio::test]
async fn under_steady_load_and_retention_the_files_stop_growing() {
    const MIB: usize = 1 << 20;
    let place = Place::sqlite().unwrap();
    let store = place.activate().await;
    for seq in 1..=200 {
        let mut batch = heavy(seq, MIB);
        let task = &mut batch.tasks[0];
        task.progress = succeeded(seq.cast_signed());
        task.created.as_mut().unwrap().head.submitted_at = at(seq.cast_signed());
        store.write(batch).await;
        store.append_log(task_id(seq), 1, None, vec![0; MIB / 8]).await.unwrap();
        store.tour(&Retention { finished_before: at(seq.cast_signed() - 4), ..Retention::default() }).await;
    }
    let size = |name| Path::new(&place.location).join(name).metadata().unwrap().len() as usize / MIB;
    assert!(size("state.db") < 8 && size("logs.db") < 2, "{} {}", size("state.db"), size("logs.db"));
    assert!(size("state.db-wal") < 160);
}

#[tokio::test]
async fn a_backup_of_a_busy_store_is_a_store() {
    let (place, copy) = (Place::sqlite().unwrap(), Place::sqlite().unwrap());
    let (dir, to) = (Path::new(&place.location), Path::new(&copy.location));
    assert!(unusable(backup(dir, to).await).contains("there is no store"));
    let store = place.activate().await;
    store.write(heavy(1, 1000)).await;
    store.append_log(task_id(1), 1, None, b"text".to_vec()).await.unwrap();

    let busy = async {
        for seq in 2..100 {
            store.write(heavy(seq, 1000)).await;
        }
    };
    tokio::join!(busy, backup(dir, to)).1.unwrap();
    assert!(
        matches!(backup(dir, to).await, Err(StoreError::Unusable(message)) if message.contains("not empty"))
    );

    let restored = Active::open(&copy.location).await;
    let last = restored.recover().await.unwrap().last_task;
    assert_eq!(restored.task(task_id(1)).await, store.task(task_id(1)).await);
    assert_eq!(restored.tasks(every_task()).await.unwrap().items.len() as u64, last);
    assert_eq!(restored.totals(None).await.unwrap().total(), last);
    assert_eq!(restored.read_log(task_id(1), 1, 0).await.unwrap()[0].data, b"text");
    restored.write(heavy(last + 1, 1)).await;
}

#[tokio::test]
async fn a_lost_state_file_is_not_taken_for_a_new_store() {
    let source = Place::sqlite().unwrap();
    let _store = source.activate().await;
    for lose in [|path: &Path| fs::remove_file(path), |path: &Path| fs::write(path, "")] {
        let place = Place::sqlite().unwrap();
        let dir = Path::new(&place.location);
        backup(Path::new(&source.location), dir).await.unwrap();
        lose(&dir.join("state.db")).unwrap();
        let message = unusable(open(&place.location).await);
        assert!(message.contains("state.db") && message.contains("Restore a backup"), "{message}");
        fs::write(dir.join("state.db-wal"), "the last commits").unwrap();
        unusable(open(&place.location).await);
        assert_eq!(fs::read(dir.join("state.db-wal")).unwrap(), b"the last commits");
        fs::remove_dir_all(dir).unwrap();
        place.activate().await;
    }
}

#[tokio::test]
async fn nothing_is_acknowledged_once_the_files_are_gone_or_replaced() {
    let losses: [fn(&Path) -> std::io::Result<()>; 3] = [
        |dir| fs::remove_dir_all(dir),
        |dir| fs::remove_file(dir.join("state.db-wal")),
        |dir| {
            let old = dir.with_extension("old");
            fs::rename(dir, &old)?;
            fs::create_dir(dir)?;
            ["state.db", "state.db-wal"]
                .iter()
                .try_for_each(|name| fs::copy(old.join(name), dir.join(name)).map(drop))
        },
    ];
    for lose in losses {
        let place = Place::sqlite().unwrap();
        let store = place.activate().await;
        store.write(heavy(1, 1)).await;
        lose(Path::new(&place.location)).unwrap();
        assert!(unusable(store.commit(store.epoch, heavy(2, 1)).await).contains("removed or replaced"));
        assert!(unusable(store.beat(store.epoch).await).contains("removed or replaced"));
    }
}

#[tokio::test]
async fn the_state_may_be_a_link_to_another_folder() {
    let (source, place) = (Place::sqlite().unwrap(), Place::sqlite().unwrap());
    let _source = source.activate().await;
    let dir = Path::new(&place.location);
    backup(Path::new(&source.location), dir).await.unwrap();
    fs::rename(dir.join("state.db"), dir.with_extension("db")).unwrap();
    std::os::unix::fs::symlink(dir.with_extension("db"), dir.join("state.db")).unwrap();
    let store = place.activate().await;
    store.write(heavy(1, 1)).await;
    assert_eq!(store.recover().await.unwrap().last_task, 1);
}
