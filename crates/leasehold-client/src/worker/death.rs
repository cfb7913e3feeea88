//! What a keeper tells the server once its worker has died.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use leasehold_model::WorkerId;
use leasehold_proto::v1;
use leasehold_proto::v1::scheduler_client::SchedulerClient;
use tokio::time::{sleep, timeout};
use tonic::Status;

use super::error::with_causes;
use super::log::{CHUNK_BYTES, Chunk};
use super::results::{self, Saved};
use super::shipping::{append, is_final};
use crate::Client;
use crate::transport::Transport;

/// After this the lease times, or the next incarnation, do the same job.
const PATIENCE: Duration = Duration::from_secs(3);
/// How long one server may take to answer one call.
const CALL_TIMEOUT: Duration = Duration::from_secs(1);
const ROUND_PAUSE: Duration = Duration::from_millis(100);
const RESULTS_AT_ONCE: usize = 16;

/// Delivers the results that a dead worker had saved, with their logs, and only then reports its death,
/// which frees its other tasks. Call it once the worker's processes have ended. It gives up after three
/// seconds.
///
/// It takes no lock on the folder: the next incarnation may be delivering the same results.
pub async fn report_death(client: &Client, dir: &Path, worker: WorkerId, incarnation: u64) {
    let mut cause = String::from("no server answered");
    let trying = async {
        loop {
            for server in 0..client.addresses().len() {
                match tell(client, server, dir, worker, incarnation).await {
                    Ok(()) => return,
                    Err(status) => cause = status.message().into(),
                }
            }
            sleep(ROUND_PAUSE).await;
        }
    };
    if timeout(PATIENCE, trying).await.is_err() {
        tracing::warn!("could not report the worker's death: {cause}");
    }
}

async fn tell(
    client: &Client,
    server: usize,
    dir: &Path,
    worker: WorkerId,
    incarnation: u64,
) -> Result<(), Status> {
    let dialled = client.addresses().dial(server).await;
    let transport = dialled.map_err(|error| Status::unavailable(with_causes(&error)))?;
    for path in files_up_to(dir, incarnation)? {
        let saved = match results::read(&path) {
            // The next incarnation sets it aside.
            Err(error) if error.kind() == ErrorKind::InvalidData => continue,
            read => read?,
        };
        let deliveries = stream::iter(saved).map(|saved| deliver(transport.clone(), saved));
        deliveries.buffer_unordered(RESULTS_AT_ONCE).try_collect::<()>().await?;
        results::remove(&path);
    }
    let death = v1::Death { worker: worker.to_bytes().into(), incarnation };
    settle(SchedulerClient::new(transport).report_death(death)).await
}

fn files_up_to(dir: &Path, incarnation: u64) -> std::io::Result<Vec<PathBuf>> {
    let files = match results::list(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        listed => listed?,
    };
    Ok(files.into_iter().filter(|&(writer, _)| writer <= incarnation).map(|(_, path)| path).collect())
}

async fn deliver(transport: Transport, Saved { report, log }: Saved) -> Result<(), Status> {
    for stretch in log {
        for (bytes, offset) in stretch.bytes.chunks(CHUNK_BYTES).zip((stretch.offset..).step_by(CHUNK_BYTES))
        {
            settle(append(transport.clone(), report.token, Chunk { offset, bytes: bytes.into() })).await?;
        }
    }
    settle(SchedulerClient::new(transport).deliver(v1::Report::from(report))).await
}

/// Makes a call. A refusal for good settles the matter as well as success does.
async fn settle<T>(call: impl Future<Output = Result<T, Status>>) -> Result<(), Status> {
    match timeout(CALL_TIMEOUT, call).await {
        Ok(Err(status)) if !is_final(&status) => Err(status),
        Ok(_) => Ok(()),
        Err(_) => Err(Status::deadline_exceeded("the server did not answer")),
    }
}
