//! What a keeper tells the server once its worker has died.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use leasehold_model::{Digest, Refusal, Token, WorkerId, code};
use leasehold_proto::v1;
use leasehold_proto::v1::scheduler_client::SchedulerClient;
use leasehold_wire::{Call, Note, Verb};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tonic::{Code, Status};

use super::depot::deliveries::{send, send_kept};
use super::depot::outbox::Outbox;
use super::depot::{outbox_in, patient_link};
use super::error::with_causes;
use super::folder::{is_left_to, list};
use super::holder::{fit_in_write, is_in_doubt};
use super::journal::{self, NOTES, Run};
use super::log::{CHUNK_BYTES, Chunk};
use super::results::{self, RESULTS, Saved};
use super::shipping::{append, is_final};
use crate::Client;
use crate::files::{Courier, Owner};
use crate::transport::Transport;

/// With no result at stake, the lease times or the next incarnation do the same job after this.
const PATIENCE: Duration = Duration::from_secs(3);
/// How long one server may take to answer one call, beyond the time for its bytes on the slowest link.
const CALL_TIMEOUT: Duration = Duration::from_secs(1);
const SLOWEST_BYTES_PER_SECOND: u32 = 8 << 10;
/// The pause between rounds, at first and once [`PATIENCE`] has passed.
const ROUND_PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(1)];
/// How long a keeper sends files for. The dead worker's other tasks wait meanwhile, and what is not sent is run again.
const FILES_PATIENCE: Duration = Duration::from_secs(30);
const REMINDER_PAUSE: Duration = Duration::from_millis(500);
/// Results of up to this many bytes go several at a time.
const LIGHT_BYTES: usize = 1 << 10;
const RESULTS_AT_ONCE: usize = 16;

/// Delivers the notes and then the results that a dead worker had saved, with their logs and files, and only then reports its
/// death, which frees its other tasks. Call it once the worker's processes have ended.
///
/// It tries for three seconds, and beyond that for as long as there are any of those that no later incarnation has
/// taken over. It takes no lock on the folder, so it keeps none out.
pub async fn report_death(client: &Client, dir: &Path, worker: WorkerId, incarnation: u64) {
    let (began, mut has_complained) = (Instant::now(), false);
    // What one round has delivered, the next need not.
    let mut notes = None;
    loop {
        let mut cause = String::new();
        for server in 0..client.addresses().len() {
            match tell(client, server, dir, worker, incarnation, &mut notes).await {
                Ok(()) => return,
                Err(status) => cause = status.message().into(),
            }
        }
        let is_late = began.elapsed() >= PATIENCE;
        if is_late {
            let has = |sort| files_up_to(dir, sort, incarnation).is_ok_and(|files| !files.is_empty());
            if !(has(RESULTS) || has(NOTES)) || !is_left_to(dir, worker, incarnation) {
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
    notes: &mut Option<Vec<Run>>,
) -> Result<(), Status> {
    let dialled = client.addresses().dial(server).await;
    let transport = dialled.map_err(|error| Status::unavailable(with_causes(&error)))?;
    let tell_death = async |incarnation| {
        let death = v1::Death { worker: worker.to_bytes().into(), incarnation };
        conclude(0, SchedulerClient::new(transport.clone()).report_death(death)).await
    };
    let journal = files_up_to(dir, NOTES, incarnation)?;
    let runs = match notes {
        Some(runs) => runs,
        None => notes.insert(read_notes(&journal)?),
    };
    let mut give_up_at = None;
    // It fails only if the server does. Files that cannot be sent are missed by whatever names them.
    let mut send_files = async |token: Token, saved: &[Digest], kept: Option<Digest>| {
        let courier =
            Courier { link: patient_link(client), lanes: Arc::default(), owner: Owner::Lease(token) };
        let outboxes = Outbox::left_by(token, &outbox_in(dir));
        let sending = async {
            match kept {
                Some(tree) => send_kept(&courier, token, tree, outboxes, &Default::default()).await,
                None => send(&courier, saved, outboxes, &Default::default()).await,
            }
        };
        let mut sending =
            pin!(timeout_at(*give_up_at.get_or_insert_with(|| Instant::now() + FILES_PATIENCE), sending));
        loop {
            tokio::select! {
                _ = &mut sending => return Ok::<(), Status>(()),
                told = async { tell_death(0).await?; sleep(REMINDER_PAUSE).await; Ok::<(), Status>(()) } => told?,
            }
        }
    };
    for run in runs.iter() {
        let trees = Vec::from_iter(run.notes.iter().filter_map(Note::tree));
        if !trees.is_empty() {
            send_files(run.token, &trees, None).await?;
        }
    }
    while !runs.is_empty() {
        // As for a large result, below. Each attempt's notes go in order, and many attempts go together.
        tell_death(0).await?;
        let writes: Vec<_> =
            runs.iter_mut().take(RESULTS_AT_ONCE).map(|run| (next_write(run), run)).collect();
        let bytes = writes.iter().map(|((call, _), _)| call.weight()).sum();
        let writes =
            writes.into_iter().map(|(write, run)| deliver_notes(transport.clone(), write, run, bytes));
        let written = try_join_all(writes).await;
        runs.retain(|run| !run.notes.is_empty());
        written?;
    }
    journal.iter().for_each(|path| results::remove(path));
    for path in files_up_to(dir, RESULTS, incarnation)? {
        let saved = match results::read(&path) {
            // The next incarnation sets it aside.
            Err(error) if error.kind() == ErrorKind::InvalidData => continue,
            read => read?,
        };
        for result in saved.iter().filter(|result| result.kept.is_some()) {
            send_files(result.report.token, &[], result.kept).await?;
        }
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

fn files_up_to(dir: &Path, extension: &str, incarnation: u64) -> std::io::Result<Vec<PathBuf>> {
    let files = match list(dir, extension) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        listed => listed?,
    };
    Ok(files.into_iter().filter(|&(writer, _)| writer <= incarnation).map(|(_, path)| path).collect())
}

fn read_notes(files: &[PathBuf]) -> std::io::Result<Vec<Run>> {
    let mut runs = Vec::new();
    for path in files {
        runs.extend(journal::read(path)?);
    }
    Ok(journal::merge(runs))
}

/// The call for the first notes of a run, and how many it has.
fn next_write(run: &Run) -> (Call, usize) {
    let count = fit_in_write(run.notes.iter());
    let verb = Verb::Write { first: Some(run.first), notes: run.notes[..count].to_vec() };
    (Call { number: run.first, token: run.token, verb }, count)
}

/// Makes that call, which shares the link with so many bytes, and takes what is settled off the run.
async fn deliver_notes(
    transport: Transport,
    (call, count): (Call, usize),
    run: &mut Run,
    bytes: usize,
) -> Result<(), Status> {
    let refusal = match in_time(bytes, SchedulerClient::new(transport).ask(v1::Call::from(call))).await {
        Ok(answer) => answer.into_inner().into_model().err(),
        Err(status) if is_final(&status) || status.code() == Code::Unimplemented => {
            Some(Refusal::new(code::INVALID, status.message()))
        }
        Err(status) => return Err(status),
    };
    match refusal {
        None => {
            run.notes.drain(..count);
            run.first += count as u64;
        }
        Some(refusal) if is_in_doubt(&refusal) => return Err(Status::unavailable(refusal.message)),
        Some(refusal) => {
            let Token { task, attempt, .. } = run.token;
            tracing::warn!("giving up what attempt {attempt} of {task} left to save: {refusal}");
            run.notes.clear();
        }
    }
    Ok(())
}

async fn deliver(transport: Transport, Saved { report, log, .. }: Saved) -> Result<(), Status> {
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
    match in_time(bytes, call).await {
        Err(status) if !is_final(&status) => Err(status),
        _ => Ok(()),
    }
}

async fn in_time<T>(bytes: usize, call: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
    let crossing = Duration::from_secs(bytes as u64) / SLOWEST_BYTES_PER_SECOND;
    let answer = timeout(CALL_TIMEOUT + crossing, call).await;
    answer.unwrap_or_else(|_| Err(Status::deadline_exceeded("the server did not answer")))
}
