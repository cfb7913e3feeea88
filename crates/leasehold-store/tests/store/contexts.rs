//! Contexts, children and many waits at their limits. The random workload checks what they mean.

use leasehold_model::limits::{EVENT_BYTES, NAME_BYTES, VALUE_BYTES};
use leasehold_model::{Json, Outcome, TaskState};
use leasehold_record::{Batch, ContextQuestion, Course, FoundContext, Lookup, Progress, TaskWrite};
use leasehold_store::{LIST_BYTES, SHOWN_ATTEMPTS, Stretch, TaskFilter};

use crate::damage::assert_unreadable;
use crate::fixtures::*;
use crate::kept::{Edit, Kept, ODD_NAMES, pages};
use crate::place::{Active, Place};

on_both_databases!(
    the_largest_values_and_the_oddest_names_read_back_a_few_at_a_time,
    a_large_context_vanishes_at_once_and_is_deleted_in_steps,
    what_is_forgotten_is_gone_at_once_and_its_rows_follow,
    children_stay_with_their_parent_and_then_the_family_goes_in_one_tour,
    many_waits_add_one_row_each_and_none_that_a_read_of_the_task_meets,
    a_plain_task_has_no_row_in_these_tables,
    a_damaged_context_stops_no_other,
);

const TABLES: [&str; 8] =
    ["contexts", "saved", "messages", "events", "attempts", "children", "discarded", "job_courses"];
const WHOLE: Stretch = Stretch::new(0, usize::MAX);

fn rows(place: &Place, table: &str) -> usize {
    place.sql(&format!("SELECT count(*) FROM @{table}"))[0].parse().unwrap()
}

#[track_caller]
fn assert_no_rows(place: &Place) {
    assert_eq!(TABLES.map(|table| rows(place, table)), [0; TABLES.len()], "{TABLES:?}");
}

/// A string of this many bytes as JSON.
fn text(bytes: usize) -> Json {
    json(&format!("\"{}\"", "x".repeat(bytes - 2)))
}

async fn finished_with_context(store: &Active, seq: u64) -> Edit {
    store.write(tasks([create(plain(seq), with_context(succeeded(5)))])).await;
    Edit::new(task_id(seq), Kept::default())
}

async fn ask(store: &Active, tasks: impl IntoIterator<Item = u64>) -> Vec<FoundContext> {
    let question =
        |task| ContextQuestion { task, names: vec!["a".into()], topics: vec!["a".into()], wants_value: true };
    let lookup = Lookup { contexts: tasks.into_iter().map(question).collect(), ..Lookup::default() };
    store.lookup(lookup).await.unwrap().contexts
}

async fn the_largest_values_and_the_oddest_names_read_back_a_few_at_a_time(place: &Place) {
    let store = place.activate().await;
    let mut edit = finished_with_context(&store, 1).await;
    let longest = "ü".repeat(NAME_BYTES / 2);
    for (nth, name) in ODD_NAMES.into_iter().chain([longest.as_str()]).enumerate() {
        edit.save_value(name, text(VALUE_BYTES - nth));
        edit.send(name, Some(json(r#"{ "a":"\u0000\ud800", "a":1e999 }"#)));
        edit.emit(text(EVENT_BYTES));
    }
    store.write(edit.batch()).await;
    edit.kept.check(&*store, task_id(1), WHOLE).await;
    let read = pages(edit.kept.totals, WHOLE, async |it| store.saved(task_id(1), it, true).await).await;
    assert!(read.iter().all(|page| page.len() * VALUE_BYTES <= LIST_BYTES));

    for seq in 2..8 {
        let mut edit = finished_with_context(&store, seq).await;
        edit.send("a", Some(text(VALUE_BYTES)));
        store.write(edit.batch()).await;
    }
    let messages = ask(&store, 2..8).await.into_iter().map(|found| found.message.unwrap());
    let with_value: Vec<_> = messages.map(|message| message.value == Some(text(VALUE_BYTES))).collect();
    assert_eq!(with_value, [true, true, true, true, false, false]);
}

/// The server restarts in the middle, and the next one finishes the work.
async fn a_large_context_vanishes_at_once_and_is_deleted_in_steps(place: &Place) {
    let store = place.activate().await;
    let (mut edit, mut neighbour) =
        (finished_with_context(&store, 1).await, Edit::new(task_id(2), Kept::default()));
    store.write(tasks([create(plain(2), with_context(ready()))])).await;
    for nth in 0..10_000 {
        edit.save_value(&format!("step {nth}"), text(if nth % 1000 == 0 { VALUE_BYTES } else { 10 }));
        edit.emit(text(10));
    }
    edit.send("a", Some(text(VALUE_BYTES)));
    neighbour.save_value("a", text(10));
    store
        .write(Batch { contexts: vec![edit.take_write(), neighbour.take_write()], ..Batch::default() })
        .await;

    assert_eq!(store.prune(store.epoch, before(9)).await, Ok(true));
    Kept::default().check(&*store, task_id(1), WHOLE).await;
    drop(store);
    let store = place.activate().await;
    let sql = "SELECT (SELECT sum(length(value)) FROM @saved) + 1000 * (SELECT count(*) FROM @saved)
        + 1000 * (SELECT count(*) FROM @events)";
    let stored = || place.sql(sql)[0].parse::<usize>().unwrap();
    let (mut left, mut more) = (stored(), true);
    while more {
        more = store.prune(store.epoch, before(9)).await.unwrap();
        assert!(std::mem::replace(&mut left, stored()) - left <= 8 << 20);
    }
    assert_eq!(TABLES.map(|table| rows(place, table)), [1, 1, 0, 0, 0, 0, 0, 0]);
    neighbour.kept.check(&*store, task_id(2), WHOLE).await;
}

async fn what_is_forgotten_is_gone_at_once_and_its_rows_follow(place: &Place) {
    let store = place.activate().await;
    let mut edit = finished_with_context(&store, 1).await;
    ODD_NAMES.iter().for_each(|name| edit.save_value(name, json("1")));
    edit.send("a", None);
    store.write(edit.batch()).await;
    edit.forget_all();
    store.write(edit.batch()).await;
    edit.kept.check(&*store, task_id(1), WHOLE).await;

    edit.save_value("A", json("2"));
    store.write(edit.batch()).await;
    assert_eq!(ask(&store, [1]).await[0].saved, []);
    store.tour(&before(0)).await;
    edit.kept.check(&*store, task_id(1), WHOLE).await;
    assert_eq!((rows(place, "saved"), rows(place, "discarded")), (1, 0));
}

/// It has more pages than a step looks at.
async fn children_stay_with_their_parent_and_then_the_family_goes_in_one_tour(place: &Place) {
    let store = place.activate().await;
    let done = |seq| create(child_of(if seq < 3000 { 1 } else { 2999 }, plain(seq)), succeeded(5));
    store.write(tasks([create(plain(1), ready())].into_iter().chain((2..3100).map(done)))).await;
    store.tour(&before(9)).await;
    let children = store.tasks(TaskFilter { parent: Some(task_id(1)), ..every_task() }).await.unwrap();
    assert!(children.items.iter().map(|task| task.record.id.seq()).eq((2..3000).rev()));
    assert_eq!(store.totals(None).await.unwrap().total(), 3099);

    store.write(tasks([change(&plain(1), &ready(), succeeded(8))])).await;
    store.tour(&before(9)).await;
    assert_eq!(store.totals(None).await.unwrap().total(), 0);
    assert_no_rows(place);
}

async fn many_waits_add_one_row_each_and_none_that_a_read_of_the_task_meets(place: &Place) {
    let (store, task) = (place.activate().await, plain(1));
    let ended = |number| attempt(number, Some(Outcome::Released));
    let after = |waits| Progress {
        course: Course { suspensions: waits, last_suspended: waits, ..Course::PLAIN },
        ..Progress::new(TaskState::Waiting)
    };
    store.write(tasks([create(task.clone(), after(0)), create(plain(2), ready())])).await;
    let mut packs = Vec::new();
    for waits in 1..=200 {
        let write = change(&task, &after(waits - 1), after(waits));
        store.write(tasks([TaskWrite { archived: vec![ended(waits)], ..write }])).await;
        if waits % 100 == 0 {
            packs.push(rows(place, "packs"));
        }
    }
    assert_eq!(packs[0], packs[1]);
    let read = store.task(task.id).await.unwrap().unwrap();
    assert_eq!(read.archived, (201 - SHOWN_ATTEMPTS as u32..=200).map(ended).collect::<Vec<_>>());
    assert_eq!(store.attempts(task.id, 9, 99).await, Ok(Some((1..9).map(ended).collect())));
    assert_eq!(store.task_progress(task_id(2)).await.unwrap().unwrap().progress, ready());

    let done = Progress { state: TaskState::Cancelled, finished_at: Some(at(5)), ..after(200) };
    store.write(tasks([change(&task, &after(200), done)])).await;
    store.tour(&before(9)).await;
    assert_no_rows(place);
}

async fn a_plain_task_has_no_row_in_these_tables(place: &Place) {
    let store = place.activate().await;
    store.write(job(1, "default", None).batch(1, &running())).await;
    store.write(tasks([create(plain(2), running())])).await;
    store.write(tasks([change(&plain(2), &running(), succeeded(5))])).await;
    assert_no_rows(place);
    assert_eq!(store.tour(&before(9)).await, 1);
}

async fn a_damaged_context_stops_no_other(place: &Place) {
    let store = place.activate().await;
    let fill = |edit: &mut Edit| {
        edit.save_value("a", json("1"));
        edit.save_value("b", json("2"));
        edit.send("a", Some(json("3")));
        (0..2).for_each(|_| edit.emit(json("4")));
        edit.batch()
    };
    for seq in 1..=8 {
        store.write(fill(&mut finished_with_context(&store, seq).await)).await;
    }
    for sql in [
        "UPDATE @contexts SET totals = x'ff' WHERE task = 1",
        "UPDATE @saved SET head = x'' WHERE task = 2 AND number = 1",
        "UPDATE @saved SET value = x'37' WHERE task = 3 AND number = 1",
        "UPDATE @messages SET head = x'ff' WHERE task = 4",
        "UPDATE @messages SET value = x'37' WHERE task = 5",
        "UPDATE @events SET value = x'37' WHERE task = 6 AND number = 1",
        "DELETE FROM @contexts WHERE task = 7",
    ] {
        place.sql(sql);
    }
    assert_eq!(ask(&store, 1..=8).await.iter().map(|found| found.task).collect::<Vec<_>>(), [3, 6, 7, 8]);
    assert_unreadable(store.events(task_id(1), WHOLE).await, "the context of task t1 ");
    // An attempt that was not told of a step would do it again.
    for seq in [2, 3] {
        assert_unreadable(store.saved(task_id(seq), WHOLE, true).await, &format!("what task t{seq} "));
        assert!(store.saved_by_name(task_id(seq), "b".into()).await.unwrap().is_some());
    }
    assert_eq!(store.saved(task_id(2), WHOLE, false).await.unwrap().items.len(), 1);
    assert_eq!(store.events(task_id(6), WHOLE).await.unwrap().items.len(), 1);
    // The engine numbers from 1 again. A commit that failed for that would fail everybody's writes.
    store.write(fill(&mut Edit::new(task_id(7), Kept::default()))).await;

    store.tour(&before(9)).await;
    assert_no_rows(place);
}
