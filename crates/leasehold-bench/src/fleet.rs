//! Many workers that hold many leases: what they cost when idle, under saturation, and through a crash.

use std::process::Command;
use std::time::{Duration, Instant};

use leasehold_client::{Client, TaskState, Worker};
use leasehold_testkit::Process;

use crate::Result;
use crate::figures::MIB;
use crate::rig::{IDLE, Rig, Store};

const LEASES_EACH: u32 = 10;
/// Each worker is a real one, with a connection and a runtime of its own. This many fit the usual
/// limit on the descriptors of one process.
const CREW: usize = 200;
/// Longer than a lease, so that any harm to one shows.
const WATCH: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Arguments {
    /// How many workers, with ten leases each
    #[arg(long, value_name = "N", default_value_t = 5000)]
    workers: usize,
    /// How many more that hold nothing, and would take any task whose lease was lost
    #[arg(long, value_name = "N", default_value_t = 200)]
    idle: usize,
    /// Measure only what the workers cost before they have leases
    #[arg(long)]
    only_connect: bool,
    #[arg(long, default_value = "sqlite")]
    store: Store,
}

#[derive(clap::Args)]
pub struct CrewArguments {
    url: String,
    workers: usize,
}

/// Runs some workers whose tasks never end. It prints a line for each task that starts.
pub async fn crew(CrewArguments { url, workers }: CrewArguments) -> Result<()> {
    // Each worker has a thread with a heap of its own. In huge pages, some thousands of those fill a machine.
    #[cfg(target_os = "linux")]
    rustix::thread::disable_transparent_huge_pages(true)?;
    let client = Client::new(&url)?;
    let workers = (0..workers).map(|_| {
        let worker = Worker::builder(&client).slots(LEASES_EACH).handle(IDLE, |_, _| {
            println!("started");
            std::future::pending()
        });
        async { worker.build()?.run().await }
    });
    Ok(futures_util::future::try_join_all(workers).await.map(drop)?)
}

pub async fn run(Arguments { workers, idle: spare, only_connect, store }: Arguments) -> Result<()> {
    let (mut rig, leases) = (Rig::on(store, &[])?, workers * LEASES_EACH as usize);
    let (mut crews, empty) = (Vec::new(), rig.server.pid().memory());
    // A few crews at a time, since on a small machine they take the processor from the server.
    for first in (0..workers).step_by(5 * CREW) {
        crews.extend(start_crews(&rig, (5 * CREW).min(workers - first))?);
        all_connected(&rig, workers.min(first + 5 * CREW)).await?;
    }
    let cores = idle_cores(&rig).await?;
    let each = rig.server.pid().memory().saturating_sub(empty) as f64 / workers as f64;
    println!("{workers} workers are connected, on {store}");
    println!("{:44} {cores:9.3}", "server's CPU when idle, cores");
    println!("{:44} {:9.1}", "server's memory for each, KB", each / 1000.0);
    if only_connect {
        return Ok(());
    }
    rig.submit(&IDLE.task(&String::new()), leases).await?;
    rig.wait_for(TaskState::Running, leases).await?;
    crews.extend(start_crews(&rig, spare)?);
    all_connected(&rig, workers + spare).await?;
    println!("{workers} workers hold {leases} leases beside {spare} idle ones, on {store}");

    println!("{:44} {:9.3}", "server's CPU when idle, cores", idle_cores(&rig).await?);
    println!("{:44} {:9.0}", "server's peak memory, MiB", rig.server.pid().peak_memory() as f64 / MIB);

    let (began, mut rate) = (Instant::now(), 0.0);
    while began.elapsed() < WATCH {
        rate = rig.bench(&["bulk", "--tasks", "1000000"], "tasks_per_s")?;
    }
    println!("{:44} {rate:9.0}", "bulk beside them, tasks/s");
    println!("{:44} {:9}", "leases lost meanwhile", rig.metric("leasehold_leases_lost_total")?);

    rig.server.kill();
    let began = Instant::now();
    rig.server.restart();
    all_connected(&rig, workers + spare).await?;
    println!("{:44} {:9.1}", "all back after kill -9 of the server, s", began.elapsed().as_secs_f64());
    tokio::time::sleep(WATCH).await;
    println!("{:44} {:9}", "leases lost since", rig.metric("leasehold_leases_lost_total")?);
    let starts: usize = crews.iter().map(|crew| crew.log().matches("started").count()).sum();
    println!("{:44} {:9}", "reruns in all", starts - leases);
    Ok(())
}

async fn idle_cores(rig: &Rig) -> Result<f64> {
    let idle = rig.measure(async {
        tokio::time::sleep(WATCH).await;
        Ok(())
    });
    idle.await.map(|idle| idle.server_cpu.div_duration_f64(idle.time))
}

fn start_crews(rig: &Rig, workers: usize) -> Result<Vec<Process>> {
    let start = |first| {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["crew", &rig.server.url(), &CREW.min(workers - first).to_string()]);
        Ok(rig.cluster.spawn("crew", command))
    };
    (0..workers).step_by(CREW).map(start).collect()
}

async fn all_connected(rig: &Rig, count: usize) -> Result<()> {
    let began = Instant::now();
    loop {
        match rig.metric(r#"leasehold_workers{state="connected"}"#).unwrap_or_default() as usize {
            connected if connected >= count => return Ok(()),
            connected if began.elapsed() > 8 * WATCH => {
                return Err(format!("only {connected} workers connected").into());
            }
            _ => tokio::time::sleep(Duration::from_millis(250)).await,
        }
    }
}
