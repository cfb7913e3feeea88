//! Very many suspended tasks: memory, the cost of doing nothing, and waking one after a crash.

use std::time::{Duration, Instant};

use leasehold_client::{Context, HandlerError, Kind, TaskQuery, TaskState, Worker};

use crate::Result;
use crate::figures::MIB;
use crate::rig::{Rig, Store};

const AGENT: Kind<(), ()> = Kind::new("agent");
const WORKERS: u32 = 2;
const IDLE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Arguments {
    /// How many tasks save a step and then wait for a message
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    tasks: usize,
    /// The attempts at a time. Each waits in place for two seconds, so half as many tasks are suspended in a second
    #[arg(long, value_name = "N", default_value_t = 2000)]
    slots: u32,
    #[arg(long, default_value = "sqlite")]
    store: Store,
}

async fn agent(context: Context, (): ()) -> std::result::Result<(), HandlerError> {
    context.step("plan", async || Ok(format!("{:0>200}", context.task_id()))).await?;
    context.receive::<bool>("approval", "approval", Some(Duration::from_secs(30 * 86_400))).await.map(drop)
}

pub async fn run(Arguments { tasks, slots, store }: Arguments) -> Result<()> {
    let mut rig = Rig::on(store, &[])?;
    let row = |what: &str, figure: f64| println!("{what:52} {figure:9.3}");
    for _ in 0..WORKERS {
        rig.add_worker(Worker::builder(&rig.client).slots(slots.div_ceil(WORKERS)).handle(AGENT, agent))?;
    }
    let began = Instant::now();
    rig.submit(&AGENT.task(&()), tasks).await?;
    rig.wait_for(TaskState::Waiting, tasks).await?;
    println!("{tasks} tasks are suspended on {store}, after {:.0} s", began.elapsed().as_secs_f64());
    row("server's peak memory until then, MiB", rig.server.pid().peak_memory() as f64 / MIB);
    let idle = rig.measure(async {
        tokio::time::sleep(IDLE).await;
        Ok(())
    });
    let idle = idle.await?;
    row("server's CPU when idle, cores", idle.server_cpu.div_duration_f64(idle.time));
    row("its memory then, MiB", rig.server.pid().memory() as f64 / MIB);

    // The last task is reloaded last.
    let last = rig.client.tasks(&TaskQuery::default().limit(1)).await?.items[0].id;
    rig.server.kill();
    let began = Instant::now();
    rig.server.start_again();
    rig.client.send(last, "approval", &true).await?;
    rig.client.wait(last).await?;
    row("from kill -9 until the last has its message and ends, s", began.elapsed().as_secs_f64());
    tokio::time::sleep(IDLE).await;
    row("the new server's peak memory, MiB", rig.server.pid().peak_memory() as f64 / MIB);
    Ok(())
}
