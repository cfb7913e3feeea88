//! A fresh server on an empty store, with default settings.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt};
use leasehold_client::{Client, Kind, TaskSpec, TaskState, Worker, WorkerBuilder};
use leasehold_testkit::{Cluster, Postgres, Server};
use tokio::task::JoinSet;

use crate::Result;

/// Does nothing with its input.
pub const IDLE: Kind<String, ()> = Kind::new("idle");
const BATCH: usize = 1000;
/// Work that makes no progress for this long has failed.
const STUCK: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Store {
    Sqlite,
    Postgres,
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Sqlite { "SQLite" } else { "PostgreSQL" })
    }
}

/// Everything in it ends when it is dropped.
pub struct Rig {
    pub client: Client,
    workers: JoinSet<()>,
    pub server: Server,
    pub cluster: Cluster,
    pub postgres: Option<Postgres>,
}

/// What some work took.
#[derive(Clone, Copy)]
pub struct Cost {
    pub time: Duration,
    /// This suffers less than `time` from whatever else the machine is doing.
    pub server_cpu: Duration,
}

/// The `leasehold` binary beside this one.
pub fn program() -> Result<PathBuf> {
    let program = std::env::current_exe()?.with_file_name("leasehold");
    if !program.exists() {
        return Err(format!("there is no {}: build the whole workspace first", program.display()).into());
    }
    Ok(program)
}

/// A database with the settings that the peers get.
pub fn start_postgres() -> Result<Postgres> {
    let postgres = Postgres::start().ok_or("PostgreSQL is not installed")?;
    for (name, value) in [("max_wal_size", "4GB"), ("jit", "off")] {
        postgres.set(name, value);
    }
    postgres.sql(&postgres.url(), "ALTER SYSTEM SET shared_buffers = '512MB'");
    postgres.stop();
    postgres.resume();
    Ok(postgres)
}

impl Rig {
    pub fn start() -> Result<Self> {
        Self::on(Store::Sqlite, &[])
    }

    pub fn on(store: Store, options: &[&str]) -> Result<Self> {
        let postgres = (store == Store::Postgres).then(start_postgres).transpose()?;
        let mut cluster = Cluster::on_sqlite(program()?);
        if let Some(postgres) = &postgres {
            cluster = cluster.with_store(postgres.url());
        }
        let server = cluster.server(options);
        Ok(Self { client: Client::new(&server.url())?, workers: JoinSet::new(), server, cluster, postgres })
    }

    /// Runs a worker in this process.
    pub fn spawn_worker(&mut self, worker: WorkerBuilder) -> Result<String> {
        let name = format!("bench-{}", self.workers.len());
        let worker = worker.name(&name).build()?;
        self.workers.spawn(async move { worker.run().await.expect("a worker to run") });
        Ok(name)
    }

    /// Runs a worker in this process, and waits until the server lists it.
    pub fn add_worker(&mut self, worker: WorkerBuilder) -> Result<()> {
        let name = self.spawn_worker(worker)?;
        self.server.wait_for_worker(&name);
        Ok(())
    }

    /// A worker for [`IDLE`] tasks, and the count of those that it has run.
    pub fn idle_worker(&self) -> (WorkerBuilder, Arc<AtomicUsize>) {
        let runs = Arc::new(AtomicUsize::new(0));
        let counter = runs.clone();
        let worker = Worker::builder(&self.client).slots(4000).handle(IDLE, move |_, _| {
            counter.fetch_add(1, Relaxed);
            std::future::ready(Ok(()))
        });
        (worker, runs)
    }

    /// Submits copies of a task in batches, two at a time.
    pub async fn submit(&self, task: &TaskSpec, count: usize) -> Result<()> {
        let sizes = (0..count).step_by(BATCH).map(|first| BATCH.min(count - first));
        let calls = futures_util::stream::iter(sizes)
            .map(|size| self.client.submit_batch(std::iter::repeat_n(task, size)));
        Ok(calls.buffer_unordered(2).try_for_each(async |_| Ok(())).await?)
    }

    pub async fn count(&self, state: TaskState) -> Result<usize> {
        Ok(self.client.stats().await?.tasks[state].try_into()?)
    }

    /// Waits until the store shows this many tasks in a state.
    pub async fn wait_for(&self, state: TaskState, count: usize) -> Result<()> {
        let (began, first) = (Instant::now(), self.count(state).await?);
        let (mut seen, mut since) = (first, began);
        loop {
            match self.count(state).await? {
                now if now >= count => return Ok(()),
                now if now != seen => (seen, since) = (now, Instant::now()),
                _ if since.elapsed() > STUCK => {
                    return Err(format!("only {seen} of {count} tasks are {state}").into());
                }
                _ => {}
            }
            // Each question takes processor time from what is measured, so they come often only near the end.
            let left =
                began.elapsed().mul_f64((count - seen) as f64 / seen.saturating_sub(first).max(1) as f64);
            tokio::time::sleep((left / 4).clamp(Duration::from_millis(5), Duration::from_millis(200))).await;
        }
    }

    pub async fn measure(&self, work: impl Future<Output = Result<()>>) -> Result<Cost> {
        let (began, cpu) = (Instant::now(), self.server.pid().cpu_time());
        work.await?;
        Ok(Cost { time: began.elapsed(), server_cpu: self.server.pid().cpu_time() - cpu })
    }

    /// One figure of a run of `leasehold bench`.
    pub fn bench(&self, arguments: &[&str], figure: &str) -> Result<f64> {
        let mut command = self.cluster.command(&["bench", "--json", "--server", &self.server.url()]);
        crate::figures::from_json(command.args(arguments), figure)
    }

    /// One series of the server's metrics.
    pub fn metric(&self, series: &str) -> Result<f64> {
        let text = self.server.api().request("GET", "/metrics", &[], None)?.text();
        let value = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        Ok(value.ok_or_else(|| format!("there is no metric {series}"))?.parse()?)
    }
}
