//! One attempt of a command, from the worker's side.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use leasehold_client::internal::{Ending, Execution, Executor, Fence};
use leasehold_client::{Failure, code};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::capture::Capture;
use super::confinement::Confinement;
use super::invocation::invocation;
use super::reapers::{Reaper, Reapers};
use crate::protocol::{Finished, FirstFence, ToReaper, Verdict};

/// A worker that cannot start commands keeps the slot this long, lest it use up the whole queue in a moment.
const UNFIT_PAUSE: Duration = Duration::from_secs(1);

pub struct Commands {
    pub reapers: Arc<Reapers>,
    /// What runs in place of the task's own command.
    pub script: Option<String>,
    pub confinement: Option<Arc<Confinement>>,
}

impl Executor for Commands {
    fn execute(&self, execution: Execution) -> BoxFuture<'static, Ending> {
        if let Some(confinement) = &self.confinement
            && let Err(error) = confinement.check(&execution.assignment)
        {
            // Another attempt would ask for the same.
            return Box::pin(std::future::ready(Ending::Failed { error, exit_code: None, retry: false }));
        }
        Box::pin(run(self.reapers.clone(), self.script.clone(), execution))
    }
}

async fn run(reapers: Arc<Reapers>, script: Option<String>, execution: Execution) -> Ending {
    let Execution { assignment, worker_name, log, stop, mut fence } = execution;
    let Some(mut invocation) = invocation(*assignment, script, &worker_name) else {
        return failed(Failure::new(code::SPAWN_FAILED, "the task has no command"), None);
    };
    if stop.is_cancelled() {
        return Ending::Released { started: false };
    }
    invocation.fence = fence.as_mut().map(|fence| FirstFence(*fence.borrow_and_update()));
    let started = async {
        let (capture, streams) = Capture::open(log.clone())?;
        io::Result::Ok((capture, start(&reapers, ToReaper::Start(Box::new(invocation)), streams).await?))
    };
    let (mut capture, mut reaper) = match started.await {
        Ok(started) => started,
        Err(error) => return unfit(format!("the worker cannot start another process: {error}")).await,
    };

    let finished = tokio::select! {
        finished = follow(&mut reaper, &stop, fence) => finished,
        never = capture.copy() => match never {},
    };
    let Ok(Finished { verdict, abandoned }) = finished else {
        reaper.bury().await;
        capture.finish();
        return lost("the worker's process that watched over the command was killed".to_owned());
    };
    let stderr = capture.finish();
    if abandoned {
        log.write(
            b"\nleasehold: the command left processes of another user, which the worker may not stop\n",
        );
    } else {
        reapers.put_back(reaper);
    }
    ending(verdict, &stderr).await
}

/// Hands the command to a reaper. One that has died while idle refuses it, and is passed over.
async fn start(reapers: &Reapers, message: ToReaper, streams: [OwnedFd; 2]) -> io::Result<Reaper> {
    let streams = streams.each_ref().map(AsFd::as_fd);
    while let Some(mut reaper) = reapers.take_idle() {
        if reaper.link.send(&message, &streams).await.is_ok() {
            return Ok(reaper);
        }
    }
    let mut reaper = reapers.start().await?;
    reaper.link.send(&message, &streams).await?;
    Ok(reaper)
}

/// Passes on a stop and each renewal, until the reaper has finished. Fails if the reaper has died.
async fn follow(
    reaper: &mut Reaper,
    stop: &CancellationToken,
    mut fence: Option<watch::Receiver<Fence>>,
) -> io::Result<Finished> {
    let mut stopping = false;
    loop {
        let renewed = async {
            let fence = fence.as_mut()?;
            fence.changed().await.ok()?;
            Some(*fence.borrow_and_update())
        };
        let message = tokio::select! {
            finished = reaper.link.receive() => return finished,
            Some(fence) = renewed => ToReaper::Fence(fence),
            () = stop.cancelled(), if !stopping => {
                stopping = true;
                ToReaper::Stop
            }
        };
        // If this fails, the next read tells whether the reaper had its last word first.
        let _ = reaper.link.send(&message, &[]).await;
    }
}

async fn ending(verdict: Verdict, stderr: &str) -> Ending {
    let failure = |code, summary: String| match stderr {
        "" => Failure::new(code, summary),
        _ => Failure::new(code, format!("{summary}: {stderr}")),
    };
    match verdict {
        Verdict::Succeeded(Ok(output)) => Ending::Succeeded { output, exit_code: Some(0) },
        Verdict::Succeeded(Err(error)) => failed(error, Some(0)),
        Verdict::Exited(status) => {
            failed(failure(code::EXIT_STATUS, format!("exited with status {status}")), Some(status))
        }
        Verdict::Signalled(number) => {
            let name = signal_hook::low_level::signal_name(number).map(|name| format!(" ({name})"));
            let summary = format!("killed by signal {number}{}", name.unwrap_or_default());
            // As a shell reports it, so that the status does not depend on whether one stood in between.
            failed(failure(code::SIGNAL, summary), Some(128 + number))
        }
        Verdict::NotStarted(error) => failed(error, None),
        Verdict::WorkerUnfit(message) => unfit(message).await,
        Verdict::Stopped => Ending::Released { started: true },
        Verdict::Fenced => Ending::Fenced,
    }
}

fn failed(error: Failure, exit_code: Option<i32>) -> Ending {
    Ending::Failed { error, exit_code, retry: true }
}

async fn unfit(message: String) -> Ending {
    tokio::time::sleep(UNFIT_PAUSE).await;
    lost(message)
}

/// The worker is at fault, not the task.
fn lost(message: String) -> Ending {
    tracing::warn!("{message}");
    Ending::Lost { error: Failure::new(code::WORKER_FAULT, message) }
}
