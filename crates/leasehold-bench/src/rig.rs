//! A fresh server on an empty embedded store, with default settings.

use std::time::{Duration, Instant};

use leasehold_client::{Client, WorkerBuilder};
use leasehold_testkit::{Cluster, Server};
use tokio::task::JoinSet;

use crate::Result;

/// Everything in it ends when it is dropped.
pub struct Rig {
    pub client: Client,
    workers: JoinSet<()>,
    pub server: Server,
    _cluster: Cluster,
}

/// What some work took.
#[derive(Clone, Copy)]
pub struct Cost {
    pub time: Duration,
    /// This suffers less than `time` from whatever else the machine is doing.
    pub server_cpu: Duration,
}

impl Rig {
    pub fn start() -> Result<Self> {
        let program = std::env::current_exe()?.with_file_name("leasehold");
        if !program.exists() {
            return Err(format!("there is no {}: build the whole workspace first", program.display()).into());
        }
        let cluster = Cluster::new(program);
        let server = cluster.server(&[]);
        Ok(Self { client: Client::new(&server.url())?, workers: JoinSet::new(), server, _cluster: cluster })
    }

    /// Runs a worker in this process, and waits until the server lists it.
    pub fn add_worker(&mut self, worker: WorkerBuilder) -> Result<()> {
        let name = format!("bench-{}", self.workers.len());
        let worker = worker.name(&name).build()?;
        self.workers.spawn(async move { worker.run().await.expect("a worker to run") });
        self.server.wait_for_worker(&name);
        Ok(())
    }

    pub async fn measure(&self, work: impl Future<Output = Result<()>>) -> Result<Cost> {
        let (began, cpu) = (Instant::now(), self.server.pid().cpu_time());
        work.await?;
        Ok(Cost { time: began.elapsed(), server_cpu: self.server.pid().cpu_time() - cpu })
    }
}
