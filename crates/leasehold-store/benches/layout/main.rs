//! Measures the table layout on both databases, and prints the table that docs/storage.md shows.
//!
//! `cargo bench -p leasehold-store [-- [sqlite|postgres] [FINISHED_TASKS]]`

mod baseline;
mod host;
mod load;

use std::time::{Duration, Instant};

use leasehold_model::{JobId, TaskId, TaskState, Timestamp};
use leasehold_store::{Retention, Store, TaskFilter};

use crate::host::Host;
use crate::load::{BATCH, Load, RARE};

/// The tasks behind each rate.
const RATE_TASKS: u64 = 500_000;
const READY_TASKS: u64 = 1_000_000;

/// What was measured, and the figure.
type Column = Vec<(String, String)>;

#[tokio::main]
async fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let history = arguments.iter().find_map(|argument| argument.parse().ok()).unwrap_or(10_000_000);
    let named = |name: &str| arguments.iter().any(|argument| argument == name);
    let mut columns = Vec::new();
    if !named("postgres") {
        columns.push(("SQLite", measure(&Host::sqlite(), history).await));
    }
    if !named("sqlite")
        && let Some(host) = Host::postgres()
    {
        columns.push(("PostgreSQL", measure(&host, history).await));
    }
    let line = |first: &str, cell: &dyn Fn(&(&str, Column)) -> String| {
        println!("| {first} | {} |", columns.iter().map(cell).collect::<Vec<_>>().join(" | "));
    };
    line("", &|(name, _)| (*name).to_owned());
    line("---", &|_| "---".to_owned());
    for (what, _) in columns.last().map(|(_, column)| column).into_iter().flatten() {
        let figure = |column: &Column| column.iter().find(|(other, _)| other == what).cloned();
        line(what, &|(_, column)| figure(column).unwrap_or_default().1);
    }
}

async fn measure(host: &Host, history: u64) -> Column {
    let mut column = Column::new();
    let mut note = |what: &str, figure: String| {
        eprintln!("{what}: {figure}");
        column.push((what.to_owned(), figure));
    };
    let tasks = baseline::TASKS;
    note("A row for each write", rate(host, tasks, async { baseline::run(host, false) }).await);
    note("A row for each task, updated", rate(host, tasks, async { baseline::run(host, true) }).await);
    let mut load = Load::open(&host.new_store()).await;
    note("Packs, 10,000 tenants in turn", rate(host, RATE_TASKS, load.finish(RATE_TASKS, 10_000)).await);

    let location = host.new_store();
    let mut load = Load::open(&location).await;
    load.start_history().await;
    let young = reads(&*load.store).await;
    note("Packs", rate(host, RATE_TASKS, load.finish(RATE_TASKS, 1)).await);
    note("Commit of one task", milliseconds(load.one_at_a_time(1000).await));
    load.finish(history.saturating_sub(RATE_TASKS), 1).await;
    note("Bytes for each finished task", (host.bytes(&location) / load.last()).to_string());
    for ((what, young), (_, old)) in young.into_iter().zip(reads(&*load.store).await) {
        note(what, format!("{} → {}", milliseconds(young), milliseconds(old)));
    }
    note("Packs, with history", rate(host, RATE_TASKS, load.finish(RATE_TASKS, 1)).await);
    if let Some(_transaction) = host.hold_back_vacuum(&location).await {
        load.one_at_a_time(10_000).await;
        note("Commit of one task, vacuum held back", milliseconds(load.one_at_a_time(1000).await));
        note("Packs, vacuum held back", rate(host, RATE_TASKS, load.finish(RATE_TASKS, 1)).await);
    }

    let rule = Retention { finished_before: Timestamp::now(), ..Retention::default() };
    note("A step of retention", milliseconds(median(async || load.prune(rule.clone()).await).await));
    load.leave_ready(READY_TASKS).await;
    let store = &*load.store;
    note(
        "Recover, 1,000,000 ready",
        milliseconds(median(async || drop(store.recover().await.unwrap())).await),
    );
    let start = Instant::now();
    assert_eq!(reload(store).await, READY_TASKS + 1);
    note("Reload, 1,000,000 ready", milliseconds(start.elapsed()));
    column
}

async fn rate(host: &Host, tasks: u64, work: impl Future<Output = ()>) -> String {
    let (start, cpu) = (Instant::now(), host.cpu());
    work.await;
    let thousands = tasks as f64 / start.elapsed().as_secs_f64() / 1000.0;
    format!("{thousands:.0},000/s ({:.1} µs)", (host.cpu() - cpu).as_secs_f64() * 1e6 / tasks as f64)
}

fn milliseconds(time: Duration) -> String {
    let milliseconds = time.as_secs_f64() * 1000.0;
    format!("{milliseconds:.0$} ms", if milliseconds < 10.0 { 2 } else { 0 })
}

async fn median(mut work: impl AsyncFnMut()) -> Duration {
    let mut times = Vec::new();
    for _ in 0..21 {
        let start = Instant::now();
        work().await;
        times.push(start.elapsed());
    }
    times.sort();
    times[times.len() / 2]
}

async fn reload(store: &dyn Store) -> u64 {
    let (mut tasks, mut next) = (0, Some(0));
    while let Some(after) = next {
        let page = store.reload_tasks(after, u64::MAX).await.unwrap();
        tasks += page.units.len() as u64;
        next = page.next;
    }
    tasks
}

/// All but the first list ask for the oldest tasks, which is the worst case for a scan.
async fn reads(store: &dyn Store) -> Vec<(&'static str, Duration)> {
    let mut times = Vec::new();
    let start_up = async || {
        store.recover().await.unwrap();
        assert_eq!(reload(store).await, 1);
    };
    times.push(("Recover and reload", median(start_up).await));
    let all = TaskFilter { limit: 50, ..TaskFilter::default() };
    for (what, filter) in [
        ("List the newest", all.clone()),
        ("List by state", TaskFilter { states: vec![TaskState::Waiting], ..all.clone() }),
        ("List by queue", TaskFilter { queue: Some(RARE.into()), ..all.clone() }),
        ("List by tenant", TaskFilter { tenant: Some(RARE.into()), ..all.clone() }),
        ("List by job", TaskFilter { job: Some(JobId::new(1, 0)), ..all }),
    ] {
        times.push((
            what,
            median(async || assert!(!store.tasks(filter.clone()).await.unwrap().items.is_empty())).await,
        ));
    }
    let queues = leasehold_store::QueueFilter { limit: 1000, ..Default::default() };
    times.push((
        "Counts",
        median(async || assert_eq!(store.counts(queues.clone()).await.unwrap().items.len(), 2)).await,
    ));
    let id = TaskId::new(BATCH, 0);
    times.push(("One task", median(async || assert!(store.task(id).await.unwrap().is_some())).await));
    times
}
