//! A large backlog of ready tasks: memory, the time to the first lease after a crash, and dispatch.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use leasehold_client::TaskState;

use crate::Result;
use crate::figures::MIB;
use crate::rig::{IDLE, Rig, Store};

const INPUT_BYTES: usize = 500;

#[derive(clap::Args)]
pub struct Arguments {
    /// The size of the backlog. It is compared with one a tenth as large
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    tasks: usize,
    #[arg(long, default_value = "sqlite")]
    store: Store,
}

pub async fn run(Arguments { tasks, store }: Arguments) -> Result<()> {
    println!("{:>11} {:>16} {:>15} {:>9}", "ready tasks", "peak memory, MiB", "first lease, s", "tasks/s");
    for tasks in [tasks / 10, tasks] {
        let (memory, first_lease, rate) = measure(Rig::on(store, &[])?, tasks).await?;
        println!("{tasks:11} {:16.0} {:15.3} {rate:9.0}", memory as f64 / MIB, first_lease.as_secs_f64());
    }
    Ok(())
}

async fn measure(mut rig: Rig, tasks: usize) -> Result<(u64, Duration, f64)> {
    // No two neighbours are equal, so that the store cannot keep one input for many.
    for first in (0..tasks).step_by(1000) {
        let batch = (first..tasks.min(first + 1000))
            .map(|number| IDLE.task(&format!("{number:0>0$}", INPUT_BYTES - 2)));
        rig.client.submit_batch(batch).await?;
    }
    let mut memory = rig.server.pid().peak_memory();

    // One slot, whose task never ends, so that the backlog stays.
    let (started, mut first_start) = tokio::sync::mpsc::unbounded_channel();
    rig.server.kill();
    let began = Instant::now();
    rig.server.start_again();
    rig.spawn_worker(leasehold_client::Worker::builder(&rig.client).slots(1).handle(IDLE, move |_, _| {
        let _ = started.send(Instant::now());
        std::future::pending()
    }))?;
    let first_lease = first_start.recv().await.ok_or("the worker has gone")? - began;

    // The last task is reloaded last.
    let last = rig.client.tasks(&leasehold_client::TaskQuery::default().limit(1)).await?.items[0].id;
    while rig.client.why(last).await?.reason == "recovering" {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    rig.client.pause_queue("default").await?;
    let (worker, runs) = rig.idle_worker();
    rig.add_worker(worker)?;
    let began = Instant::now();
    rig.client.resume_queue("default").await?;
    rig.wait_for(TaskState::Succeeded, tasks - 1).await?;
    let rate = (tasks - 1) as f64 / began.elapsed().as_secs_f64();
    memory = memory.max(rig.server.pid().peak_memory());
    if runs.load(Relaxed) != tasks - 1 {
        return Err("some task ran twice".into());
    }
    Ok((memory, first_lease, rate))
}
