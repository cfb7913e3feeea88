//! A record that cannot be read is set aside, and stops nobody else.

use leasehold_record::{Batch, EntryKind, EntryWrite, Lookup, RequestRecord, TaskWrite, Unit};
use leasehold_store::StoreError;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::fixtures::*;
use crate::place::{Active, Place};

on_both_databases!(
    a_damaged_task_is_left_out_and_outlives_retention,
    a_job_with_any_damaged_part_is_set_aside_whole,
    retention_deletes_what_it_can_of_a_damaged_job_and_goes_on,
    damaged_content_fails_only_its_own_grant,
    a_change_that_leaves_a_row_well_formed_is_noticed,
    damaged_requests_and_entries_do_not_stop_a_recovery,
);

#[track_caller]
pub fn assert_unreadable<T: std::fmt::Debug>(result: Result<T, StoreError>, name: &str) {
    let is_clear = |message: &str| message.starts_with(name) && message.contains("restore the store");
    assert!(matches!(&result, Err(StoreError::Unreadable(message)) if is_clear(message)), "{result:?}");
}

fn seqs(units: &[Unit]) -> Vec<u64> {
    let seq = |unit: &Unit| match unit {
        Unit::Task(head, ..) => head.id.seq(),
        Unit::Job(job, ..) => job.id.seq(),
    };
    units.iter().map(seq).collect()
}

async fn listed(store: &Active) -> Vec<u64> {
    store.tasks(every_task()).await.unwrap().items.iter().rev().map(|task| task.record.id.seq()).collect()
}

/// Each page has a running and a finished task. Every page but the last is damaged in its own way.
async fn a_damaged_task_is_left_out_and_outlives_retention(place: &Place) {
    let store = place.activate().await;
    let damages = [
        (0, "data = x'ff'"),
        (1, "data = x'037b7b00'"),
        (2, "data = x'03ffff00'"),
        (0, "part = 35"),
        (2, "part = -1"),
    ];
    let pages = (1..=6)
        .flat_map(|page| [create(plain(page * 64), running()), create(plain(page * 64 + 1), succeeded(5))]);
    store.write(tasks(pages)).await;
    for (page, (part, change)) in (1..).zip(damages) {
        place.sql(&format!("UPDATE @packs SET {change} WHERE page = {page} AND part = {part}"));
    }
    assert_eq!(seqs(&store.recover().await.unwrap().claimed), [384]);
    assert_eq!(seqs(&store.reload_tasks(0, 999).await.unwrap().units), [384]);
    assert_eq!(listed(&store).await, [384, 385]);
    let lookup = Lookup {
        tasks: (1..=6).map(|page| task_id(page * 64)).collect(),
        claimed: true,
        ..Lookup::default()
    };
    let found = store.lookup(lookup).await.unwrap();
    assert_eq!((seqs(&found.units), found.claimed), (vec![384], vec![task_id(384)]));
    store.tour(&before(9)).await;
    assert_eq!(listed(&store).await, [384]);
    for seq in (1..=5).flat_map(|page| [page * 64, page * 64 + 1]) {
        assert_unreadable(store.task(task_id(seq)).await, &format!("task t{seq} "));
        assert_unreadable(store.task_progress(task_id(seq)).await, &format!("task t{seq} "));
    }
    assert_eq!(store.set_aside(), 10);
}

fn chain(seq: u64) -> NewJob {
    let tasks = json!({"a": {}, "b": {"needs": "a", "each": [1, 2]}, "c": {"each": {"from": "a"}}});
    let defaults = json!({"run": "x".repeat(5000), "env": {"A": "1"}, "input": 1});
    NewJob::new(
        seq,
        plan(&json!({"key": format!("k{seq}"), "defaults": defaults, "tasks": tasks, "cleanup": {}})),
    )
}

async fn a_job_with_any_damaged_part_is_set_aside_whole(place: &Place) {
    let store = place.activate().await;
    for seq in 1..=6 {
        store.write(chain(seq).batch(seq * 64, &ready())).await;
    }
    place.sql("UPDATE @packs SET data = x'ff' WHERE page = 1 AND part = 0");
    place.sql("UPDATE @outlines SET data = x'ff' WHERE job = 2");
    place.sql("DELETE FROM @outlines WHERE job = 3");
    place.sql("UPDATE @jobs SET head = x'7b' WHERE seq = 4");
    place.sql("UPDATE @jobs SET salt = -1 WHERE seq = 5");

    assert_eq!(seqs(&store.reload_jobs(0, 9).await.unwrap().units), [6]);
    let lookup =
        Lookup { jobs: (1..=6).map(job_id).collect(), tasks: vec![task_id(128)], ..Lookup::default() };
    assert_eq!(seqs(&store.lookup(lookup).await.unwrap().units), [6]);
    assert_eq!(store.jobs(every_job()).await.unwrap().items.len(), 1);
    assert_eq!(listed(&store).await, [384, 385, 386]);
    for seq in 1..=5 {
        assert_unreadable(store.job(job_id(seq)).await, &format!("job j{seq} "));
        assert_unreadable(store.job_steps(job_id(seq), 9).await, &format!("job j{seq} "));
    }
    assert_unreadable(store.task(task_id(128)).await, "job j2 ");
    store.tour(&before(9)).await;
    assert_eq!(store.totals(None).await.unwrap().total(), 18);
}

async fn retention_deletes_what_it_can_of_a_damaged_job_and_goes_on(place: &Place) {
    let store = place.activate().await;
    let wide = plan(&json!({"tasks": {"many": {"run": "true", "each": vec![0; 64 * 40]}}}));
    store.write(NewJob::new(1, wide).batch(64, &succeeded(5))).await;
    for seq in 2..=4 {
        store.write(chain(seq).batch(seq * 6400, &succeeded(5))).await;
    }
    // More pages than one step looks at.
    place.sql("UPDATE @packs SET data = x'ff' WHERE page <= 35 AND part = 2");
    place.sql("UPDATE @plan_packs SET data = x'ff' WHERE job = 2 AND part = 1");
    place.sql("UPDATE @outlines SET data = x'ff' WHERE job = 3");
    store.tour(&before(9)).await;
    assert_eq!(store.totals(None).await.unwrap().total(), 64 * 35 + 3);
    assert_eq!(place.sql("SELECT seq FROM @jobs ORDER BY seq"), ["1", "2"]);
    assert_eq!(store.tour(&before(9)).await, 1);
}

async fn damaged_content_fails_only_its_own_grant(place: &Place) {
    let store = place.activate().await;
    let task = |seq| record(seq, &json!({"run": "x".repeat(5000), "input": 1}).to_string());
    let write = |seq| TaskWrite { output: Some(json("[]")), ..create(task(seq), ready()) };
    store.write(tasks([64, 128, 192].map(write))).await;
    place.sql("UPDATE @packs SET data = x'027b' WHERE page = 1 AND part IN (4, 6)");
    // Its command must not be taken to be the `true` that stands in for it.
    place.sql("DELETE FROM @packs WHERE page = 2 AND part = 7");

    let records = store.records(vec![64, 128, 192], usize::MAX).await.unwrap();
    assert_eq!(records.found, [task(192)]);
    assert_eq!(records.unreadable.iter().map(|(seq, _)| *seq).collect::<Vec<_>>(), [64, 128]);
    assert_unreadable(store.outputs(vec![64..65, 192..193], 99).await, "task t64 ");
    let found = store.lookup(Lookup { outputs: vec![64..65, 192..193], ..Lookup::default() }).await.unwrap();
    assert_eq!(found.outputs, [None, Some(vec![Some(json("[]"))])]);
    assert!(store.task_progress(task_id(64)).await.unwrap().is_some());
}

async fn damaged_requests_and_entries_do_not_stop_a_recovery(place: &Place) {
    let store = place.activate().await;
    let requests = ["a", "b"].map(|id| RequestRecord { overtook: true, ..request(id, 5) }).to_vec();
    let entries = ["a", "b", "c"].map(|name| EntryWrite {
        kind: EntryKind::Limit,
        name: name.into(),
        body: Some("{}".into()),
    });
    store.write(Batch { requests: requests.clone(), entries: entries.into(), ..Batch::default() }).await;
    place.sql("UPDATE @requests SET receipt = x'ff' WHERE id = 'a'");
    place.sql("UPDATE @entries SET body = x'22ff22' WHERE name = 'a'");
    place.sql("UPDATE @entries SET kind = 'novel' WHERE name = 'b'");

    let recovery = store.recover().await.unwrap();
    assert_eq!(recovery.overtakers, requests[1..]);
    let is_json = |body: &str| serde_json::from_str::<serde_json::Value>(body).is_ok();
    let entries: Vec<_> = recovery.entries.iter().map(|entry| (&*entry.name, is_json(&entry.body))).collect();
    assert_eq!((entries, store.set_aside()), (vec![("a", false), ("c", true)], 3));
    store.tour(&before(9)).await;
    assert_eq!(place.sql("SELECT count(*) FROM @requests"), ["0"]);
}

async fn a_change_that_leaves_a_row_well_formed_is_noticed(place: &Place) {
    let store = place.activate().await;
    let task = |seq: u64| record(seq, &json!({"run": format!("echo {seq}"), "input": "safe"}).to_string());
    let entry = EntryWrite { kind: EntryKind::Limit, name: "a".into(), body: Some(r#""safe""#.into()) };
    let requests = vec![RequestRecord { overtook: true, ..request("a", 5) }];
    let writes = [(64, succeeded(5)), (65, ready()), (128, ready()), (129, ready()), (192, ready())];
    let batch = tasks(writes.map(|(seq, progress)| create(task(seq), progress)));
    store.write(Batch { entries: vec![entry], requests, ..batch }).await;
    let flip = |table: &str, column: &str, rows: &str| {
        let changed = if place.location.contains("://") {
            format!("decode(replace(encode({column}, 'HEX'), '73616665', '73616765'), 'HEX')")
        } else {
            format!("unhex(replace(hex({column}), '73616665', '73616765'))")
        };
        place.sql(&format!("UPDATE @{table} SET {column} = {changed} WHERE {rows}"));
    };
    flip("packs", "data", "page = 1 AND part = 4");
    let damaged_bytes = place.sql("SELECT length(data) FROM @packs WHERE page = 1 AND part = 4");
    flip("entries", "body", "name = 'a'");
    place.sql("UPDATE @requests SET digest = 7");
    // This would give task 129 the command of task 128.
    place.sql("UPDATE @packs SET mask = 2 WHERE page = 2 AND part = 1");
    // Retention rewrites the pack that task 65 shares, and must not vouch for it.
    store.tour(&leasehold_store::Retention { finished_before: at(9), ..Default::default() }).await;
    assert_eq!(store.task(task_id(64)).await, Ok(None));
    assert_eq!(place.sql("SELECT length(data) FROM @packs WHERE page = 1 AND part = 4"), damaged_bytes);

    assert_eq!(store.records(vec![65, 129, 192], usize::MAX).await.unwrap().found, [task(192)]);
    let recovery = store.recover().await.unwrap();
    assert_eq!(recovery.overtakers, []);
    assert!(serde_json::from_str::<serde_json::Value>(&recovery.entries[0].body).is_err());
}

/// What the engine takes for granted.
fn assert_sound(unit: &Unit) {
    let Unit::Job(job, _, tasks) = unit else { return };
    for (position, step) in (0..).zip(&job.outline.steps) {
        assert!(step.waits_for().all(|need| need < position));
        job.outline.brief(step.brief);
        job.outline.spec_weight(step);
        let seqs: Vec<_> = tasks
            .iter()
            .filter(|(head, _)| head.member.unwrap().step == position)
            .map(|(head, _)| head.id.seq())
            .collect();
        assert!(seqs.windows(2).all(|pair| pair[0] + 1 == pair[1]));
    }
    assert!(tasks.iter().all(|(head, _)| (head.member.unwrap().step as usize) < job.outline.steps.len()));
}

/// Decoding is the same on both databases, so this changes bytes only where that is quick.
#[tokio::test]
async fn no_changed_byte_causes_a_panic_or_reaches_beyond_its_record() {
    let place = Place::sqlite().unwrap();
    let store = place.activate().await;
    store.write(chain(1).batch(1, &running())).await;
    let loose = record(4, r#"{"kind": "k", "timeout": "1h", "resources": {"cpu": 0.5}, "input": [1]}"#);
    let archived = vec![attempt(1, Some(leasehold_model::Outcome::Failed))];
    let again = leasehold_record::Progress { attempts: [attempt(2, None)].into(), ..running() };
    store.write(tasks([TaskWrite { archived, output: Some(json("{}")), ..create(loose, again) }])).await;
    store.write(chain(2).batch(64, &running())).await;
    let written = store.records((1..5).collect(), usize::MAX).await.unwrap().found;

    let dir = std::path::Path::new(&place.location);
    let file = rusqlite::Connection::open(dir.join("state.db")).unwrap();
    file.execute_batch("PRAGMA synchronous = OFF").unwrap();
    let mut cells = Vec::new();
    for (table, column, rows) in [
        ("packs", "data", "page = 0"),
        ("plan_packs", "data", "job = 1"),
        ("outlines", "data", "job = 1"),
        ("jobs", "head", "seq = 1"),
    ] {
        let ids = place.sql(&format!("SELECT rowid FROM {table} WHERE {rows}"));
        // The outline is one row among many, and has the most to get wrong.
        let times = if table == "outlines" { 10 } else { 1 };
        cells.extend(ids.iter().cycle().take(times * ids.len()).map(|id| (table, column, id.clone())));
    }
    let (mut random, mut noticed) = (ChaCha8Rng::seed_from_u64(3), 0);
    for _ in 0..250 {
        let (table, column, id) = &cells[random.random_range(..cells.len())];
        let select = format!("SELECT {column} FROM {table} WHERE rowid = {id}");
        let update = format!("UPDATE {table} SET {column} = ?1 WHERE rowid = {id}");
        let whole: Vec<u8> = file.query_row(&select, [], |row| row.get(0)).unwrap();
        let (mut bytes, place) = (whole.clone(), random.random_range(..whole.len()));
        match random.random_range(0..4) {
            0 => bytes.truncate(place),
            1 => bytes[place] = random.random(),
            _ => bytes[place] ^= 1 << random.random_range(0..8),
        }
        file.execute(&update, [bytes]).unwrap();

        // A reader of its own has set nothing aside yet.
        let reader = leasehold_store::open_read_only(dir).await.unwrap();
        assert!(seqs(&reader.recover().await.unwrap().claimed).ends_with(&[64, 65, 66]));
        let jobs = reader.reload_jobs(0, 9).await.unwrap().units;
        jobs.iter().for_each(assert_sound);
        assert!(seqs(&jobs).ends_with(&[2]));
        reader.reload_tasks(0, 99).await.unwrap();
        assert!(reader.tasks(every_task()).await.unwrap().items.len() >= 3);
        assert!(!reader.jobs(every_job()).await.unwrap().items.is_empty());
        assert!(reader.records((1..70).collect(), usize::MAX).await.unwrap().found.len() >= 3);
        let direct =
            [reader.task(task_id(4)).await.map(drop), reader.job_steps(job_id(1), 9).await.map(drop)];
        assert!(
            direct.iter().all(|read| matches!(read, Ok(()) | Err(StoreError::Unreadable(_)))),
            "{direct:?}"
        );
        let records = reader.records((1..5).collect(), usize::MAX).await.unwrap();
        let is_same = records.found.iter().all(|record| written.contains(record));
        assert!(is_same, "a change to row {id} of {table} was taken for the truth");
        noticed += u32::from(reader.set_aside() > 0);
        file.execute(&update, [whole]).unwrap();
    }
    assert!(noticed > 200, "only {noticed} changes were noticed");
}
