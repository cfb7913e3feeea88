//! One attempt of a command, from the worker's side.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use leasehold_client::internal::{Assignment, Ending, Execution, Executor, Fence, LogWriter};
use leasehold_client::{Failure, Run, Usage, code};
use leasehold_model::wording::size;
use leasehold_model::{Token, TraceParent};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};
use tokio_util::sync::CancellationToken;

use super::capture::{Capture, CarriedCapture};
use super::confinement::Confinement;
use super::description::{describe, variables};
use super::fitness::Fitness;
use super::heritage::Part;
use super::invocation::invocation;
use super::pause::{Member, Pause};
use super::reapers::{CarriedReaper, Reaper, Reapers};
use super::socket::{Pass, Socket};
use super::starting::{NotBegun, begin, unstartable};
use crate::context::{CONTEXT_VARIABLE, Description};
use crate::own_program::OwnProgram;
use crate::protocol::{Finished, FromReaper, Invocation, ToReaper, Verdict};

const REAPER: &str = "the worker's process that watched over the command";
const PING_EVERY: Duration = Duration::from_secs(1);
/// A reaper that leaves this many pings unanswered is killed with its command. That costs the attempt, so one
/// that is not wanted to stop has time to get over a machine's swapping.
const PINGS_WHEN_STOPPING: u32 = 3;
const PINGS: u32 = 60;
/// What a command has used goes to the server after its first ping, and then after every this many.
const PINGS_PER_USAGE: u64 = 5;

#[derive(Clone)]
pub struct Commands {
    pub reapers: Arc<Reapers>,
    pub fitness: Fitness,
    pub socket: Arc<Socket>,
    pub pause: Pause,
    pub own_program: Option<OwnProgram>,
    /// What runs in place of the task's own command.
    pub script: Option<String>,
    pub confinement: Option<Arc<Confinement>>,
    pub enforces_memory: bool,
    pub longest_grace: Option<Duration>,
    /// Fires when the worker begins to drain.
    pub draining: CancellationToken,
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

/// An attempt whose command has started, or is about to.
struct Attempt {
    commands: Commands,
    pass: Pass,
    member: Member,
    log: LogWriter,
    stop: CancellationToken,
    fence: Option<watch::Receiver<Fence>>,
    /// The task's own command, while its `if` runs.
    next: Option<Invocation>,
    /// What its `if` has used.
    used: Usage,
}

/// The same, as it passes to the worker's next build.
#[derive(Serialize, Deserialize)]
pub struct CarriedCommand {
    pub token: Token,
    secret: String,
    task: Description,
    reaper: CarriedReaper,
    capture: CarriedCapture,
    next: Option<Invocation>,
    used: Usage,
}

async fn run(commands: Commands, execution: Execution) -> Ending {
    let Execution { mut assignment, worker_name, log, stop, fence, context, secrets } = execution;
    assignment.memory.take_if(|_| !commands.enforces_memory);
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
    let pass = commands.socket.issue(context, task, None);
    facts.push((CONTEXT_VARIABLE.into(), pass.variable()));
    let prepare = |assignment| {
        let mut invocation = invocation(assignment, commands.script.clone(), &worker_name, &log)?;
        invocation.env.extend(secrets.clone().into_iter().chain(facts.clone()));
        Some(invocation)
    };
    let (first, next) = match (condition.and_then(prepare), prepare(*assignment)) {
        (_, None) => return failed(Failure::new(code::SPAWN_FAILED, "the task has no command"), None),
        (None, Some(command)) => (command, None),
        (Some(condition), command) => (condition, command),
    };
    let member = commands.pause.join();
    let mut attempt = Attempt { commands, pass, member, log, stop, fence, next, used: Usage::default() };
    let ending = attempt.invoke(first).await;
    attempt.go_on(ending).await
}

/// Goes on with a command of the worker's last build. Its callers are served from the moment that this returns.
pub fn take_over(
    commands: Commands,
    carried: CarriedCommand,
    execution: Execution,
) -> BoxFuture<'static, Ending> {
    let Execution { log, stop, mut fence, context, .. } = execution;
    let CarriedCommand { secret, task, reaper, capture, next, used, .. } = carried;
    // The last renewal may not have reached the reaper.
    fence.iter_mut().for_each(watch::Receiver::mark_changed);
    let (pass, member) = (commands.socket.issue(context, task, Some(secret)), commands.pause.join());
    let mut attempt = Attempt { commands, pass, member, log, stop, fence, next, used };
    Box::pin(async move {
        let ending = match (Capture::take_over(capture, attempt.log.clone()), Reaper::take_over(reaper)) {
            (Ok(capture), Ok(reaper)) => attempt.watch(capture, reaper).await,
            (Err(error), _) | (_, Err(error)) => {
                lost(format!("the worker could not take it over in its upgrade: {error}"))
            }
        };
        attempt.go_on(ending).await
    })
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

impl Attempt {
    /// Runs the task's own command, if what has ended was its `if` and allows that.
    async fn go_on(mut self, ending: Ending) -> Ending {
        let Some(command) = self.next.take() else { return ending };
        match unless_met(ending) {
            Some(ending) => ending,
            None => self.invoke(command).await,
        }
    }

    /// Runs one command, until none of its processes is left.
    async fn invoke(&mut self, mut invocation: Invocation) -> Ending {
        let Commands { reapers, fitness, own_program, .. } = &self.commands;
        if self.stop.is_cancelled() {
            return Ending::Released { started: false };
        }
        invocation.own_program = own_program.clone();
        invocation.stop_grace =
            invocation.stop_grace.min(self.commands.longest_grace.unwrap_or(Duration::MAX));
        invocation.fence = self.fence.as_mut().map(|fence| *fence.borrow_and_update());
        let started = async {
            let (capture, streams) =
                Capture::open(self.log.clone()).map_err(|error| NotBegun::Unfit(unstartable(error)))?;
            Ok((capture, begin(reapers, invocation, streams, self.stop.cancelled()).await?))
        };
        match started.await {
            Ok((capture, reaper)) => self.watch(capture, reaper).await,
            Err(NotBegun::Unfit(problem)) => unfit(fitness, problem),
            Err(NotBegun::Refused(Verdict::Fenced)) => Ending::Released { started: false },
            Err(NotBegun::Refused(verdict)) => ending(verdict, "", fitness),
        }
    }

    async fn watch(&mut self, mut capture: Capture, mut reaper: Reaper) -> Ending {
        let finished = loop {
            let finished = tokio::select! {
                finished = self.follow(&mut reaper) => finished,
                never = capture.copy() => match never {},
            };
            match finished.transpose() {
                Some(finished) => break finished,
                None => self.member.rest(self.carry(&capture, &reaper)).await,
            }
        };
        let Finished { verdict, abandoned, usage } = match finished {
            Ok(finished) => finished,
            Err(error) => {
                reaper.bury().await;
                capture.finish();
                return match error.kind() {
                    io::ErrorKind::TimedOut if self.stop.is_cancelled() => Ending::Released { started: true },
                    io::ErrorKind::TimedOut => lost(format!("{REAPER} stopped answering")),
                    _ => lost(format!("{REAPER} was killed")),
                };
            }
        };
        if let Some(usage) = usage {
            self.used = self.used.then(usage);
            self.pass.served.verbs.set_usage(self.used);
        }
        let stderr = capture.finish();
        if matches!(verdict, Verdict::Killed) {
            self.log.write(b"\nleasehold: the command was still running at the end of its `stop_grace`, and was killed\n");
        }
        if abandoned {
            self.log.write(
                b"\nleasehold: the command left processes of another user, which the worker may not stop\n",
            );
        } else {
            self.commands.reapers.put_back(reaper);
        }
        if self.was_evicted(&verdict).await {
            self.log
                .write(b"\nleasehold: the command got SIGTERM along with its worker, and is handed back\n");
            return Ending::Released { started: true };
        }
        ending(verdict, &stderr, &self.commands.fitness)
    }

    /// A batch system or a shutdown sends SIGTERM to every process, in any order. That is no failure of the task.
    async fn was_evicted(&self, verdict: &Verdict) -> bool {
        const SIGTERM: i32 = 15;
        const AS_A_SHELL_TELLS_IT: i32 = 128 + SIGTERM;
        matches!(verdict, Verdict::Signalled(SIGTERM) | Verdict::Exited(AS_A_SHELL_TELLS_IT))
            && timeout(Duration::from_millis(500), self.commands.draining.cancelled()).await.is_ok()
    }

    fn carry(&self, capture: &Capture, reaper: &Reaper) -> io::Result<Part> {
        Ok(Part::Command(Box::new(CarriedCommand {
            token: self.pass.served.verbs.token(),
            secret: self.pass.secret.clone(),
            task: self.pass.served.task.clone(),
            reaper: reaper.carry()?,
            capture: capture.carry()?,
            next: self.next.clone(),
            used: self.used,
        })))
    }

    /// Passes on a stop and each renewal, until the reaper has finished or a pause is asked for. Fails if the reaper has
    /// died or is frozen.
    async fn follow(&mut self, reaper: &mut Reaper) -> io::Result<Option<Finished>> {
        let (verbs, mut stopping, mut unanswered, mut answered) = (&self.pass.served.verbs, false, 0, 0_u64);
        let mut pings = interval_at(Instant::now() + PING_EVERY, PING_EVERY);
        pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let message = tokio::select! {
                biased;
                word = reaper.link.receive() => match word? {
                    FromReaper::Finished(finished) => return Ok(Some(finished)),
                    FromReaper::Launching => continue,
                    FromReaper::Alive(usage) => {
                        verbs.set_usage(self.used.then(usage));
                        if answered.is_multiple_of(PINGS_PER_USAGE) {
                            verbs.show_usage();
                        }
                        (unanswered, answered) = (0, answered + 1);
                        continue;
                    }
                },
                Some(fence) = renewed(&mut self.fence) => ToReaper::Fence(fence),
                () = self.stop.cancelled(), if !stopping => {
                    stopping = true;
                    if verbs.stop_cause().is_some() { ToReaper::Halt } else { ToReaper::Stop }
                }
                _ = pings.tick() => {
                    if unanswered >= if stopping { PINGS_WHEN_STOPPING } else { PINGS } {
                        return Err(io::ErrorKind::TimedOut.into());
                    }
                    unanswered += 1;
                    ToReaper::Ping
                }
                () = self.member.asked(), if !stopping => return Ok(None),
            };
            // If this fails, the next read tells whether the reaper had its last word first.
            let _ = reaper.link.send(&message, &[]).await;
        }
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
        Verdict::OutOfMemory { used, limit } => {
            let (used, limit) = (size(used), size(limit));
            let message = format!(
                "it had {used} in memory, past the {limit} that it reserved: raise `memory` in its `resources`"
            );
            failed(Failure::new(code::OUT_OF_MEMORY, message), None)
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
