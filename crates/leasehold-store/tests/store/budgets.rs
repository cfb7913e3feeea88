//! No read has to hold much more than it was asked for, however large the records are.

use std::sync::Arc;

use leasehold_model::{Failure, Outcome};
use leasehold_record::{AttemptRecord, Batch, Lookup, NewTask, Progress, Source, TaskWrite, Unit};
use leasehold_store::{JobFilter, LISTED_ATTEMPTS, SHOWN_ATTEMPTS, TaskFilter};
use serde_json::json;

use crate::fixtures::*;
use crate::place::Place;

on_both_databases!(
    large_tasks_and_jobs_come_a_few_at_a_time,
    a_jobs_values_are_stored_once_and_shared,
    neither_the_engine_nor_retention_reads_content_and_lists_read_no_input,
    a_step_of_the_reload_is_bounded_in_bytes,
    attempts_come_a_few_at_a_time,
);

fn text(bytes: usize) -> String {
    "x".repeat(bytes)
}

async fn large_tasks_and_jobs_come_a_few_at_a_time(place: &Place) {
    let store = place.activate().await;
    let task = |seq: u64| record(seq, &json!({"run": text(60_000 + seq as usize)}).to_string());
    store.write(tasks((1..=7).map(|seq| create(task(seq), ready())))).await;
    for seq in 1..=7 {
        let job = json!({"meta": {"m": text(60_000)}, "tasks": {"a": {"run": text(60_000)}}});
        store.write(NewJob::new(seq, plan(&job)).batch(100 + seq, &ready())).await;
    }
    for (most_bytes, sizes) in [(200_000, vec![3, 3, 1]), (0, vec![1; 7])] {
        for first in [1, 101] {
            let (mut pages, mut next) = (Vec::new(), Some(first + 7));
            while next.is_some_and(|next| next > first) {
                let filter = TaskFilter { before: next, most_bytes, ..every_task() };
                let page = store.tasks(filter).await.unwrap();
                pages.push(page.items.iter().filter(|task| task.record.id.seq() >= first).count());
                next = page.next;
            }
            assert_eq!(pages, sizes);

            let (mut pages, mut rest) = (Vec::new(), (first..first + 7).collect::<Vec<_>>());
            while !rest.is_empty() {
                let records = store.records(rest, most_bytes).await.unwrap();
                pages.push(records.found.len());
                rest = records.rest;
            }
            assert_eq!(pages, sizes);
        }
        let (mut pages, mut next) = (Vec::new(), Some(u64::MAX));
        while next.is_some() {
            let page = store.jobs(JobFilter { before: next, most_bytes, ..every_job() }).await.unwrap();
            assert!(page.items.iter().all(|job| job.meta["m"].len() == 60_000));
            pages.push(page.items.len());
            next = page.next;
        }
        assert_eq!(pages, sizes);
    }
}

async fn a_jobs_values_are_stored_once_and_shared(place: &Place) {
    let store = place.activate().await;
    let mut steps: serde_json::Map<_, _> = (0..200).map(|nth| (format!("s{nth}"), json!({}))).collect();
    steps.insert("many".into(), json!({"each": vec![0; 200]}));
    let job = json!({"env": {"A": text(100_000)}, "defaults": {"kind": "k", "input": text(100_000)}, "tasks": steps});
    let job = NewJob::new(1, plan(&job));
    store.write(job.batch(1, &ready())).await;
    let sql = "SELECT (SELECT sum(length(data)) FROM @packs) + (SELECT sum(length(data)) FROM @plan_packs)";
    assert!(place.sql(sql)[0].parse::<u32>().unwrap() < 230_000);

    let found = store.records((1..=400).collect(), usize::MAX).await.unwrap().found;
    assert!(found == job.tasks(1));
    let many: Vec<_> = found.iter().filter(|task| task.origin.item.is_some()).collect();
    assert!(many.len() == 200 && many.iter().all(|task| Arc::ptr_eq(&task.spec, &many[0].spec)));
}

/// What is not read can be garbage without anyone noticing.
async fn neither_the_engine_nor_retention_reads_content_and_lists_read_no_input(place: &Place) {
    let store = place.activate().await;
    let spec =
        json!({"run": text(9000), "env": {"A": text(9000)}, "meta": {"m": text(9000)}, "input": text(9000)});
    let job = json!({"meta": {"m": text(9000)}, "defaults": spec, "tasks": {"a": {"each": [1]}, "b": spec}});
    for (seq, progress) in [(1, running()), (2, succeeded(5))] {
        store.write(NewJob::new(seq, plan(&job)).batch(10 * seq, &progress)).await;
        store.write(tasks([create(record(10 * seq + 5, &spec.to_string()), progress)])).await;
    }
    let spoil = |parts| {
        for table in ["packs", "plan_packs"] {
            place.sql(&format!("UPDATE @{table} SET data = x'ff' WHERE part IN ({parts})"));
        }
    };
    spoil("4, 8");
    assert_eq!(store.tasks(every_task()).await.unwrap().items.len(), 6);
    spoil("5, 7, 9");
    assert_eq!(store.recover().await.unwrap().claimed.len(), 3);
    assert_eq!(store.reload_tasks(0, 99).await.unwrap().units.len(), 1);
    assert_eq!(store.reload_jobs(0, 99).await.unwrap().units.len(), 1);
    let (tasks, jobs) = (vec![task_id(10), task_id(25)], vec![job_id(2)]);
    let found = store.lookup(Lookup { tasks, jobs, claimed: true, ..Lookup::default() }).await.unwrap();
    assert_eq!((found.units.len(), found.claimed.len()), (3, 3));
    assert_eq!(store.task_progress(task_id(11)).await.unwrap().unwrap().progress, running());
    store.tour(&before(9)).await;
    assert_eq!((store.totals(None).await.unwrap().total(), store.set_aside()), (3, 0));
}

async fn a_step_of_the_reload_is_bounded_in_bytes(place: &Place) {
    let store = place.activate().await;
    let write = |seq: u64| {
        let mut write = create(plain(seq), ready());
        let Some(NewTask { source: Source::Own(spec), .. }) = &mut write.created else { unreachable!() };
        Arc::make_mut(spec).limits = (0..32).map(|nth| format!("{seq}-{nth}-{}", text(240))).collect();
        write
    };
    store.write(tasks((1..=1200).map(write))).await;
    let first = store.reload_tasks(0, 1200).await.unwrap();
    let second = store.reload_tasks(first.next.unwrap(), 1200).await.unwrap();
    let seq = |unit: &Unit| if let Unit::Task(head, ..) = unit { head.id.seq() } else { 0 };
    assert!(first.units.iter().chain(&second.units).map(seq).eq(1..=1200) && second.next.is_none());
}

async fn attempts_come_a_few_at_a_time(place: &Place) {
    let (store, task) = (place.activate().await, plain(1));
    let failed = |number| {
        let mut attempt = attempt(number, Some(Outcome::Failed));
        attempt.end.as_mut().unwrap().error = Some(Failure::new("no", text(2000)));
        attempt
    };
    let after = |number| Progress { attempts: [failed(number)].into(), ..ready() };
    store.write(tasks([create(task.clone(), after(1))])).await;
    for number in 2..=230 {
        // The first attempt is slow to stop, and so is archived out of turn.
        let archived = match number {
            2 => Vec::new(),
            200 => vec![failed(1), failed(199)],
            _ => vec![failed(number - 1)],
        };
        let write = TaskWrite { archived, ..change(&task, &after(number - 1), after(number)) };
        store.write(Batch { tasks: vec![write], ..Batch::default() }).await;
    }
    let latest = |most: usize| (230 - most as u32..230).map(failed).collect::<Vec<_>>();
    assert!(store.tasks(every_task()).await.unwrap().items[0].archived == latest(LISTED_ATTEMPTS));
    assert!(store.task(task.id).await.unwrap().unwrap().archived == latest(SHOWN_ATTEMPTS));

    let mut all = Vec::<AttemptRecord>::new();
    loop {
        let before = all.first().map_or(u32::MAX, |attempt| attempt.number);
        let older = store.attempts(task.id, before, usize::MAX).await.unwrap().unwrap();
        assert!(older.len() <= SHOWN_ATTEMPTS);
        if older.is_empty() {
            break;
        }
        all.splice(..0, older);
    }
    assert!(all == (1..=230).map(failed).collect::<Vec<_>>());
    assert_eq!(store.attempts(task.id, 0, 5).await, Ok(Some(Vec::new())));
    assert_eq!(store.attempts(task_id(2), 9, 5).await, Ok(None));
}
