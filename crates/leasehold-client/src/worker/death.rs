//! What a keeper tells the server once its worker has died.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use leasehold_model::WorkerId;
use leasehold_proto::v1;
use leasehold_proto::v1::scheduler_client::SchedulerClient;
use tokio::time::{Instant, sleep, timeout};
use tonic::Status;

use super::error::with_causes;
use super::folder::is_left_to;
use super::log::{CHUNK_BYTES, Chunk};
use super::results::{self, Saved};
use super::shipping::{append, is_final};
use crate::Client;
use crate::transport::Transport;

/// With no result at stake, the lease times or the next incarnation do the same job after this.
const PATIENCE: Duration = Duration::from_secs(3);
/// How long one server may take to answer one call, beyond the time for its bytes on the slowest link.
const CALL_TIMEOUT: Duration = Duration::from_secs(1);
const SLOWEST_BYTES_PER_SECOND: u32 = 8 << 10;
/// The pause between rounds, at first and once [`PATIENCE`] has passed.
const ROUND_PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(1)];
/// Results of up to this many bytes go several at a time.
const LIGHT_BYTES: usize = 1 << 10;
const RESULTS_AT_ONCE: usize = 16;

/// Delivers the results that a dead worker had saved, with their logs, and only then reports its death,
/// which frees its other tasks. Call it once the worker's processes have ended.
///
/// It tries for three seconds, and beyond that for as long as there are results that no later incarnation has
/// taken over. It takes no lock on the folder, so it keeps none out.
pub async fn report_death(client: &Client, dir: &Path, worker: WorkerId, incarnation: u64) {
    let (began, mut has_complained) = (Instant::now(), false);
    loop {
        let mut cause = String::new();
        for server in 0..client.addresses().len() {
            match tell(client, server, dir, worker, incarnation).await {
                Ok(()) => return,
                Err(status) => cause = status.message().into(),
            }
        }
        let is_late = began.elapsed() >= PATIENCE;
        if is_late {
            let has_results = files_up_to(dir, incarnation).is_ok_and(|files| !files.is_empty());
            if !has_results || !is_left_to(dir, worker, incarnation) {
                return tracing::warn!("could not report the worker's death: {cause}");
            }
            if !std::mem::replace(&mut has_complained, true) {
                tracing::warn!(
                    "cannot yet deliver the dead worker's results: {cause}; its keeper goes on trying"
                );
            }
        }
        sleep(ROUND_PAUSES[usize::from(is_late)]).await;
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
    let tell_death = async |incarnation| {
        let death = v1::Death { worker: worker.to_bytes().into(), incarnation };
        conclude(0, SchedulerClient::new(transport.clone()).report_death(death)).await
    };
    for path in files_up_to(dir, incarnation)? {
        let saved = match results::read(&path) {
            // The next incarnation sets it aside.
            Err(error) if error.kind() == ErrorKind::InvalidData => continue,
            read => read?,
        };
        let (light, heavy): (Vec<_>, Vec<_>) =
            saved.into_iter().partition(|saved| weight(saved) <= LIGHT_BYTES);
        let deliveries = stream::iter(light).map(|saved| deliver(transport.clone(), saved));
        deliveries.buffer_unordered(RESULTS_AT_ONCE).try_collect::<()>().await?;
        for saved in heavy {
            // This has the leases reserved meanwhile, and keeps a frozen server from getting a slow link's time.
            tell_death(0).await?;
            deliver(transport.clone(), saved).await?;
        }
        results::remove(&path);
    }
    tell_death(incarnation).await
}

fn weight(saved: &Saved) -> usize {
    saved.report.weight() + saved.log.iter().map(|chunk| chunk.bytes.len()).sum::<usize>()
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
            conclude(
                bytes.len(),
                append(transport.clone(), report.token, Chunk { offset, bytes: bytes.into() }),
            )
            .await?;
        }
    }
    conclude(report.weight(), SchedulerClient::new(transport).deliver(v1::Report::from(report))).await
}

/// Makes a call. A refusal for good ends the matter as well as success does.
async fn conclude<T>(bytes: usize, call: impl Future<Output = Result<T, Status>>) -> Result<(), Status> {
    let crossing = Duration::from_secs(bytes as u64) / SLOWEST_BYTES_PER_SECOND;
    match timeout(CALL_TIMEOUT + crossing, call).await {
        Ok(Err(status)) if !is_final(&status) => Err(status),
        Ok(_) => Ok(()),
        Err(_) => Err(Status::deadline_exceeded("the server did not answer")),
    }
}
