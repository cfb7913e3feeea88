//! `leasehold bench`: measures a running server through the public library alone.

mod rig;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use serde_json::json;

use self::rig::Rig;
use crate::connection::Connection;
use crate::exit::{Exit, Failure};
use crate::terminal::Format;

const WARM_UP: usize = 500;
const BATCH: usize = 1000;
const BATCHES_IN_FLIGHT: usize = 2;
const SUBMITTERS: usize = 64;
const IDLE: Duration = Duration::from_millis(5);

#[derive(clap::Args)]
pub struct Arguments {
    workload: Workload,
    /// How many tasks to time [default: 100000 for bulk, 20000 for single, 1000 for latency]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000_000))]
    tasks: Option<u32>,
    /// How many tasks the benchmark's worker takes at once
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..))]
    slots: u32,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "snake_case")]
enum Workload {
    /// Batches of 1,000, two in flight, timed until the store shows all completed
    Bulk,
    /// One task a call from 64 submitters, timed likewise
    Single,
    /// One task at a time, timed from the submit to the start of its handler
    Latency,
}

pub async fn run(Arguments { workload, tasks, slots, format, connection }: Arguments) -> Exit {
    let tasks = tasks.unwrap_or(match workload {
        Workload::Bulk => 100_000,
        Workload::Single => 20_000,
        Workload::Latency => 1000,
    }) as usize;
    let rig = Rig::start(connection.client()?, slots, WARM_UP + tasks).await?;
    rig.until_completed(WARM_UP, SUBMITTERS, 1).await?;

    let (mut result, line) = match workload {
        Workload::Bulk => throughput(tasks, rig.until_completed(tasks, BATCHES_IN_FLIGHT, BATCH).await?),
        Workload::Single => throughput(tasks, rig.until_completed(tasks, SUBMITTERS, 1).await?),
        Workload::Latency => latency(&rig, tasks).await?,
    };
    rig.finish().await?;
    result["workload"] = json!(workload);
    result["tasks"] = json!(tasks);
    format.print(&result, || format!("{tasks} tasks, each run once: {line}"))?;
    Ok(ExitCode::SUCCESS)
}

fn throughput(tasks: usize, time: Duration) -> (serde_json::Value, String) {
    let rate = (tasks as f64 / time.as_secs_f64()).round() as u64;
    (json!({"tasks_per_s": rate}), format!("{rate} tasks/s"))
}

async fn latency(rig: &Rig, tasks: usize) -> Result<(serde_json::Value, String), Failure> {
    let mut samples = Vec::with_capacity(tasks);
    for _ in 0..tasks {
        tokio::time::sleep(IDLE).await;
        let began = Instant::now();
        samples.push(rig.until_handled(1, 1, 1).await? - began);
    }
    samples.sort();
    let [p50, p99] = [50, 99].map(|p| samples[(tasks * p).div_ceil(100) - 1].as_micros() as f64 / 1000.0);
    Ok((json!({"p50_ms": p50, "p99_ms": p99}), format!("p50 {p50} ms, p99 {p99} ms")))
}
