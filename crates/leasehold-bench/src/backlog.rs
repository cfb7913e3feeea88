//! A large backlog of ready tasks: memory, the time to the first lease after a crash, and dispatch.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use leasehold_client::{TaskState, Worker};

use crate::Result;
use crate::figures::MIB;
use crate::rig::{IDLE, Rig, Store};

const BATCH: usize = 2000;
/// The worker runs this many tasks side by side, so a start may be that far from its place in the order.
const SLOTS: usize = 4000;

#[derive(clap::Args)]
pub struct Arguments {
    /// The sizes of the backlog
    #[arg(long, value_name = "N,N", value_delimiter = ',', default_value = "100000,1000000")]
    tasks: Vec<usize>,
    /// The size of each task's input
    #[arg(long, value_name = "N", default_value_t = 500)]
    input_bytes: usize,
    #[arg(long, default_value = "sqlite")]
    store: Store,
}

pub async fn run(Arguments { tasks, input_bytes, store }: Arguments) -> Result<()> {
    println!(
        "{:>11} {:>16} {:>15} {:>10} {:>9}",
        "ready tasks", "peak memory, MiB", "first lease, s", "reload, s", "tasks/s"
    );
    for tasks in tasks {
        let rig = Rig::on(store, &["--max-unfinished", &tasks.to_string()])?;
        let Figures { memory, first_lease, reload, rate } = measure(rig, tasks, input_bytes).await?;
        println!(
            "{tasks:11} {:16.0} {:15.3} {:10.1} {rate:9.0}",
            memory as f64 / MIB,
            first_lease.as_secs_f64(),
            reload.as_secs_f64()
        );
    }
    Ok(())
}

struct Figures {
    memory: u64,
    first_lease: Duration,
    reload: Duration,
    rate: f64,
}

async fn measure(mut rig: Rig, tasks: usize, input_bytes: usize) -> Result<Figures> {
    // No two neighbours are equal, so that the store cannot keep one input for many.
    let width = input_bytes.saturating_sub(2);
    for first in (0..tasks).step_by(BATCH) {
        let batch = (first..tasks.min(first + BATCH)).map(|number| IDLE.task(&format!("{number:0>width$}")));
        rig.client.submit_batch(batch).await?;
    }
    let mut memory = rig.server.pid().peak_memory();

    // One slot, whose task never ends, so that the backlog stays.
    let (started, mut first_start) = tokio::sync::mpsc::unbounded_channel();
    rig.server.kill();
    let began = Instant::now();
    rig.server.start_again();
    rig.spawn_worker(Worker::builder(&rig.client).slots(1).handle(IDLE, move |_, _| {
        let _ = started.send(Instant::now());
        std::future::pending()
    }))?;
    let first_lease = first_start.recv().await.ok_or("the worker has gone")? - began;

    // The last task is reloaded last.
    let last = rig.client.tasks(&leasehold_client::TaskQuery::default().limit(1)).await?.items[0].id;
    while rig.client.why(last).await?.reason == "recovering" {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let reload = began.elapsed();
    rig.client.pause_queue("default").await?;
    let (runs, misplaced) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let counts = (runs.clone(), misplaced.clone());
    rig.add_worker(Worker::builder(&rig.client).slots(SLOTS as u32).handle(
        IDLE,
        move |_, input: String| {
            let place = 1 + counts.0.fetch_add(1, Relaxed);
            let is_in_order = input.parse().is_ok_and(|number: usize| number < place + SLOTS);
            counts.1.fetch_add(usize::from(!is_in_order), Relaxed);
            std::future::ready(Ok(()))
        },
    ))?;
    let began = Instant::now();
    rig.client.resume_queue("default").await?;
    rig.wait_for(TaskState::Succeeded, tasks - 1).await?;
    let rate = (tasks - 1) as f64 / began.elapsed().as_secs_f64();
    memory = memory.max(rig.server.pid().peak_memory());
    if runs.load(Relaxed) != tasks - 1 {
        return Err("some task ran twice".into());
    }
    if misplaced.load(Relaxed) > 0 {
        return Err("some task started before its turn".into());
    }
    Ok(Figures { memory, first_lease, reload, rate })
}
