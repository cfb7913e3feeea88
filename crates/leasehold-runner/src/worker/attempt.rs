//! One attempt of a command, from the worker's side.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use leasehold_client::internal::{Assignment, Ending, Execution, Executor, Fence, LogWriter, Verbs};
use leasehold_client::{Failure, Run, code};
use leasehold_model::TraceParent;
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval_at};
use tokio_util::sync::CancellationToken;

use super::capture::Capture;
use super::confinement::Confinement;
use super::description::{describe, variables};
use super::fitness::Fitness;
use super::invocation::invocation;
use super::reapers::{Reaper, Reapers};
use super::socket::Socket;
use super::starting::{NotBegun, begin, unstartable};
use crate::context::CONTEXT_VARIABLE;
use crate::own_program::OwnProgram;
use crate::protocol::{Finished, FirstFence, FromReaper, Invocation, ToReaper, Verdict};

const REAPER: &str = "the worker's process that watched over the command";
const PING_EVERY: Duration = Duration::from_secs(1);
/// A reaper that leaves this many pings unanswered is killed with its command. That costs the attempt, so one
/// that is not wanted to stop has time to get over a machine's swapping.
const PINGS_WHEN_STOPPING: u32 = 3;
const PINGS: u32 = 60;

#[derive(Clone)]
pub struct Commands {
    pub reapers: Arc<Reapers>,
    pub fitness: Fitness,
    pub socket: Arc<Socket>,
    pub own_program: Option<OwnProgram>,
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
        Box::pin(run(self.clone(), execution))
    }
}

async fn run(commands: Commands, execution: Execution) -> Ending {
    let Execution { mut assignment, worker_name, log, stop, fence, context } = execution;
    let (task, condition) = (describe(&mut assignment, &context), assignment.condition.take());
    // A handler does not start among the task's files, or a submitter would choose its code.
    if let Some(folder) = task.files.as_ref().filter(|_| commands.script.is_none()) {
        let within = |workdir| Path::new(folder).join(workdir).to_string_lossy().into_owned();
        assignment.workdir = Some(assignment.workdir.take().map_or_else(|| folder.clone(), within));
    }
    let condition =
        condition.map(|script| Assignment { run: Some(Run::Shell(script)), ..(*assignment).clone() });
    let mut facts = Vec::from_iter(variables(&task, commands.confinement.is_some()));
    // A command has it among its own variables.
    let traceparent = task.traceparent.clone().filter(|_| commands.script.is_some());
    facts.extend(traceparent.map(|value| (TraceParent::VARIABLE.into(), value)));
    let pass = commands.socket.issue(context.clone(), task);
    facts.push((CONTEXT_VARIABLE.into(), pass.variable()));
    let run = async |assignment| {
        let Some(mut invocation) = invocation(assignment, commands.script.clone(), &worker_name, &log) else {
            return failed(Failure::new(code::SPAWN_FAILED, "the task has no command"), None);
        };
        invocation.env.extend(facts.clone());
        invoke(&commands, invocation, &log, &stop, &context, fence.clone()).await
    };
    if let Some(condition) = condition
        && let Some(ending) = unless_met(run(condition).await)
    {
        return ending;
    }
    run(*assignment).await
}

/// How an attempt ends whose `if` has ended like this, unless its command is to run.
fn unless_met(ending: Ending) -> Option<Ending> {
    match ending {
        Ending::Succeeded { .. } | Ending::Failed { exit_code: Some(0), .. } => None,
        Ending::Failed { error, exit_code, retry } => {
            let is_false = error.code == code::EXIT_STATUS && exit_code == Some(1);
            let code = if is_false { code::CONDITION } else { &error.code };
            Some(Ending::Failed {
                error: Failure::new(code, format!("its `if` {}", error.message)),
                exit_code,
                retry,
            })
        }
        other => Some(other),
    }
}

/// Runs one command of an attempt, until none of its processes is left.
async fn invoke(
    Commands { reapers, fitness, own_program, .. }: &Commands,
    mut invocation: Invocation,
    log: &LogWriter,
    stop: &CancellationToken,
    context: &Verbs,
    mut fence: Option<watch::Receiver<Fence>>,
) -> Ending {
    if stop.is_cancelled() {
        return Ending::Released { started: false };
    }
    invocation.own_program = own_program.clone();
    invocation.fence = fence.as_mut().map(|fence| FirstFence(*fence.borrow_and_update()));
    let started = async {
        let (capture, streams) =
            Capture::open(log.clone()).map_err(|error| NotBegun::Unfit(unstartable(error)))?;
        Ok((capture, begin(reapers, invocation, streams, stop.cancelled()).await?))
    };
    let (mut capture, mut reaper) = match started.await {
        Ok(started) => started,
        Err(NotBegun::Unfit(problem)) => return unfit(fitness, problem),
        Err(NotBegun::Refused(Verdict::Fenced)) => return Ending::Released { started: false },
        Err(NotBegun::Refused(verdict)) => return ending(verdict, "", fitness),
    };

    let finished = tokio::select! {
        finished = follow(&mut reaper, stop, context, fence) => finished,
        never = capture.copy() => match never {},
    };
    let Finished { verdict, abandoned } = match finished {
        Ok(finished) => finished,
        Err(error) => {
            reaper.bury().await;
            capture.finish();
            return match error.kind() {
                io::ErrorKind::TimedOut if stop.is_cancelled() => Ending::Released { started: true },
                io::ErrorKind::TimedOut => lost(format!("{REAPER} stopped answering")),
                _ => lost(format!("{REAPER} was killed")),
            };
        }
    };
    let stderr = capture.finish();
    if matches!(verdict, Verdict::Killed) {
        log.write(
            b"\nleasehold: the command was still running at the end of its `stop_grace`, and was killed\n",
        );
    }
    if abandoned {
        log.write(
            b"\nleasehold: the command left processes of another user, which the worker may not stop\n",
        );
    } else {
        reapers.put_back(reaper);
    }
    ending(verdict, &stderr, fitness)
}

/// Passes on a stop and each renewal, until the reaper has finished. Fails if it has died or is frozen.
async fn follow(
    reaper: &mut Reaper,
    stop: &CancellationToken,
    verbs: &Verbs,
    mut fence: Option<watch::Receiver<Fence>>,
) -> io::Result<Finished> {
    let (mut stopping, mut unanswered) = (false, 0);
    let mut pings = interval_at(Instant::now() + PING_EVERY, PING_EVERY);
    pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let message = tokio::select! {
            word = reaper.link.receive() => match word? {
                FromReaper::Finished(finished) => return Ok(finished),
                FromReaper::Alive | FromReaper::Launching => {
                    unanswered = 0;
                    continue;
                }
            },
            _ = pings.tick() => {
                if unanswered >= if stopping { PINGS_WHEN_STOPPING } else { PINGS } {
                    return Err(io::ErrorKind::TimedOut.into());
                }
                unanswered += 1;
                ToReaper::Ping
            }
            Some(fence) = renewed(&mut fence) => ToReaper::Fence(fence),
            () = stop.cancelled(), if !stopping => {
                stopping = true;
                if verbs.stop_cause().is_some() { ToReaper::Halt } else { ToReaper::Stop }
            }
        };
        // If this fails, the next read tells whether the reaper had its last word first.
        let _ = reaper.link.send(&message, &[]).await;
    }
}

fn ending(verdict: Verdict, stderr: &str, fitness: &Fitness) -> Ending {
    let failure = |code, summary: String| match stderr {
        "" => Failure::new(code, summary),
        _ => Failure::new(code, format!("{summary}: {stderr}")),
    };
    match verdict {
        Verdict::Succeeded(Ok(output)) => Ending::Succeeded { output, exit_code: Some(0) },
        // The work has been done, and doing it again would give the same output.
        Verdict::Succeeded(Err(error)) => Ending::Failed { error, exit_code: Some(0), retry: false },
        Verdict::Exited(status) => {
            failed(failure(code::EXIT_STATUS, format!("exited with status {status}")), Some(status))
        }
        Verdict::Signalled(number) => {
            // As a shell reports it, so that the status does not depend on whether one stood in between.
            failed(failure(code::SIGNAL, killed_by(number)), Some(128 + number))
        }
        Verdict::NotStarted(error) => failed(error, None),
        Verdict::WorkerUnfit(problem) => unfit(fitness, problem),
        Verdict::NoRoom(problem) => lost(format!("the task's input is too large for this worker: {problem}")),
        Verdict::Stopped | Verdict::Killed | Verdict::Halted => Ending::Released { started: true },
        Verdict::Fenced => Ending::Fenced,
    }
}

pub fn killed_by(signal: i32) -> String {
    let name = signal_hook::low_level::signal_name(signal).map(|name| format!(" ({name})"));
    format!("killed by signal {signal}{}", name.unwrap_or_default())
}

/// Waits for the next renewal of an `exclusive` attempt's lease. It gives nothing if none can come.
pub async fn renewed(fence: &mut Option<watch::Receiver<Fence>>) -> Option<Fence> {
    let fence = fence.as_mut()?;
    fence.changed().await.ok()?;
    Some(*fence.borrow_and_update())
}

fn failed(error: Failure, exit_code: Option<i32>) -> Ending {
    Ending::Failed { error, exit_code, retry: true }
}

/// The task goes back as it came.
fn unfit(fitness: &Fitness, problem: String) -> Ending {
    fitness.fail(problem);
    Ending::Released { started: false }
}

/// The worker is at fault, not the task.
fn lost(message: String) -> Ending {
    tracing::warn!("{message}");
    Ending::Lost { error: Failure::new(code::WORKER_FAULT, message) }
}
