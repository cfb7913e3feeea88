//! A reaper: runs one attempt at a time, and ends it on time even when the worker is frozen.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use leasehold_client::internal::{Fence, boot_time};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::ground;
use super::launch::launch;
use super::meter::offer_to_the_kernel;
use super::scratch::{Files, Scratch};
use super::spawn::Spawner;
use super::standalone::Standalone;
use super::tree::Tree;
use crate::channel::{Channel, is_hang_up};
use crate::protocol::{Finished, FromReaper, Input, Invocation, ToReaper, Verdict};

/// What a command leaves behind has this long to end by itself, as a `tee` of its output will.
const LEFTOVER_LINGER: Duration = Duration::from_millis(50);
/// From SIGTERM to SIGKILL, for what a command leaves behind.
const LEFTOVER_GRACE: Duration = Duration::from_millis(500);
/// After this long the reaper stops waiting for processes that it may not signal, such as `sudo`'s.
const ABANDON_AFTER: Duration = Duration::from_secs(5);
/// The longest sleep before a deadline. A sleep does not count the time that the machine is suspended.
const TICK: Duration = Duration::from_millis(100);

/// Is a reaper for the worker in `dir`, until the worker closes its socket or dies.
pub fn reap(dir: &Path) -> io::Result<()> {
    let channel = Channel::from_stdin()?;
    let process = Standalone::become_one(c"leasehold-reap")?;
    let mut reaper =
        Reaper { scratch: Scratch::of(dir), spawner: Spawner::new()?, channel, process, home: None };
    match reaper.serve() {
        Err(error) if !is_hang_up(&error) => Err(error),
        _ => Ok(()),
    }
}

struct Reaper {
    scratch: Scratch,
    spawner: Spawner,
    channel: Channel,
    process: Standalone,
    home: Option<PathBuf>,
}

/// The course of ending an attempt's processes, in readings of `boot_time`.
struct Shutdown {
    /// `None` if the command had ended by itself.
    verdict: Option<Verdict>,
    /// `None` once SIGTERM has been sent.
    terminate_at: Option<Duration>,
    kill_at: Duration,
}

impl Shutdown {
    fn of_leftovers(now: Duration) -> Self {
        let terminate_at = now + LEFTOVER_LINGER;
        Self { verdict: None, terminate_at: Some(terminate_at), kill_at: terminate_at + LEFTOVER_GRACE }
    }

    fn of_command(verdict: Verdict, now: Duration, grace: Duration) -> Self {
        Self { verdict: Some(verdict), terminate_at: Some(now), kill_at: now + grace }
    }

    fn at_once(verdict: Verdict, now: Duration) -> Self {
        Self { verdict: Some(verdict), terminate_at: None, kill_at: now }
    }
}

impl Reaper {
    fn serve(&mut self) -> io::Result<()> {
        loop {
            match self.channel.receive()? {
                ToReaper::Begin { mark, open_files, home } => {
                    self.home = home.map(Into::into);
                    offer_to_the_kernel();
                    if let Err(error) = mark.apply() {
                        tracing::warn!(
                            "cannot set the limit on file locks ({error}), so commands will run on if the \
                             worker and its keeper are killed together"
                        );
                    }
                    setrlimit(
                        Resource::Nofile,
                        Rlimit { current: open_files, ..getrlimit(Resource::Nofile) },
                    )?;
                    self.channel.send(&())?;
                }
                ToReaper::Start(invocation) => {
                    let finished = self.run(*invocation)?;
                    let abandoned = finished.abandoned;
                    self.channel.send(&FromReaper::Finished(finished))?;
                    if abandoned {
                        return Ok(());
                    }
                }
                // They crossed the end of their attempt.
                ToReaper::Stop | ToReaper::Halt | ToReaper::Fence(_) | ToReaper::Unfence | ToReaper::Ping => {
                }
            }
        }
    }

    fn prepare(&self, invocation: &Invocation) -> Result<Files, Verdict> {
        if invocation.workdir.as_ref().is_none_or(|workdir| Path::new(workdir).is_relative()) {
            ground::enter(self.home.as_deref()).map_err(Verdict::WorkerUnfit)?;
        }
        let write = |input: &Input, script: Option<&str>| {
            let mut files = self.scratch.prepare(&invocation.name, input)?;
            script.map_or(Ok(()), |script| files.add_script(script))?;
            ground::check_room(&files.input).map(|()| files)
        };
        // If it cost the task nothing, one large input could keep a worker from all others for ever.
        write(&invocation.input, invocation.script.as_deref()).map_err(|problem| {
            match write(&Input::of_trial(), None) {
                Ok(_) => Verdict::NoRoom(problem),
                Err(_) => Verdict::WorkerUnfit(problem),
            }
        })
    }

    fn run(&mut self, invocation: Invocation) -> io::Result<Finished> {
        let not_started = |verdict| Ok(Finished { verdict, abandoned: false, usage: None });
        let streams = [self.channel.take_descriptor()?, self.channel.take_descriptor()?];
        let files = match self.prepare(&invocation) {
            Ok(files) => files,
            Err(verdict) => return not_started(verdict),
        };
        let fence = invocation.fence;
        if fence.is_some_and(|fence| boot_time() >= fence.stop_at) {
            return not_started(Verdict::Fenced);
        }
        self.channel.send(&FromReaper::Launching)?;
        let mut tree = match launch(&self.spawner, &invocation, &files, streams) {
            Ok(leader) => Tree::of(leader, invocation.memory_limit),
            Err(verdict) => return not_started(verdict),
        };
        let grace = invocation.stop_grace;
        drop(invocation);
        let (stopped, abandoned) = self.watch(&mut tree, fence, grace)?;
        let verdict = stopped.unwrap_or_else(|| match tree.status().and_then(|status| status.code()) {
            Some(0) => Verdict::Succeeded(files.read_output()),
            Some(code) => Verdict::Exited(code),
            None => Verdict::Signalled(tree.status().and_then(|status| status.signal()).unwrap_or(0)),
        });
        Ok(Finished { verdict, abandoned, usage: Some(tree.meter.usage()) })
    }

    /// Waits until the tree is gone. Returns why it was stopped, if it was, and whether some was abandoned.
    fn watch(
        &mut self,
        tree: &mut Tree,
        mut fence: Option<Fence>,
        grace: Duration,
    ) -> io::Result<(Option<Verdict>, bool)> {
        let mut shutdown: Option<Shutdown> = None;
        let abandoned = loop {
            let (mut told_to_stop, mut told_to_halt) = (false, false);
            while let Some(message) = self.channel.try_receive()? {
                match message {
                    ToReaper::Fence(renewed) => fence = Some(renewed),
                    ToReaper::Unfence => fence = None,
                    ToReaper::Ping => self.channel.send(&FromReaper::Alive(tree.meter.usage()))?,
                    ToReaper::Halt => told_to_halt = true,
                    _ => told_to_stop = true,
                }
            }
            if tree.reap() {
                break false;
            }
            let now = boot_time();
            let excess = tree.meter.sample(now);
            shutdown = shutdown.or_else(|| {
                if tree.status().is_some() {
                    Some(Shutdown::of_leftovers(now))
                } else if told_to_halt {
                    Some(Shutdown::at_once(Verdict::Halted, now))
                } else if let Some((used, limit)) = excess {
                    Some(Shutdown::at_once(Verdict::OutOfMemory { used, limit }, now))
                } else if fence.is_some_and(|fence| now >= fence.stop_at) {
                    Some(Shutdown::of_command(Verdict::Fenced, now, grace))
                } else {
                    told_to_stop.then(|| Shutdown::of_command(Verdict::Stopped, now, grace))
                }
            });
            let mut next = fence.map(|fence| fence.stop_at);
            if let Some(shutdown) = &mut shutdown {
                if shutdown.terminate_at.take_if(|at| now >= *at).is_some() {
                    tree.terminate();
                }
                let kill_at = fence.map_or(shutdown.kill_at, |fence| fence.kill_at.min(shutdown.kill_at));
                if now >= shutdown.kill_at && matches!(shutdown.verdict, Some(Verdict::Stopped)) {
                    shutdown.verdict = Some(Verdict::Killed);
                }
                let out_of_reach = now >= kill_at && !tree.kill();
                // An exclusive attempt is never declared over while any of it runs.
                if out_of_reach
                    && tree.status().is_some()
                    && fence.is_none()
                    && now >= kill_at + ABANDON_AFTER
                {
                    break true;
                }
                let kill_at = if now >= kill_at { now + TICK } else { kill_at };
                next = Some(shutdown.terminate_at.map_or(kill_at, |at| at.min(kill_at)));
            }
            let left = |at: Duration| at.saturating_sub(boot_time());
            let sleep = next.map_or(Duration::MAX, |at| left(at).min(TICK)).min(left(tree.meter.sample_at));
            self.process.wait(&self.channel, Some(sleep))?;
        };
        Ok((shutdown.and_then(|shutdown| shutdown.verdict), abandoned))
    }
}
