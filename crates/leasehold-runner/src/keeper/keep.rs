//! The keeper: starts the reapers, and outlives the worker just long enough to clean up after it.

use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use rustix::process::{Pid, WaitOptions};

use super::scratch::Scratch;
use super::standalone::Standalone;
use crate::channel::Channel;
use crate::mark::Mark;
use crate::own_program::OwnProgram;
use crate::processes::{self, descendants, kill_all, marked};
use crate::protocol::{Identity, ToKeeper};

/// Held for as long as processes of this worker may be running.
const LOCK_FILE: &str = "keeper.lock";
const LOCK_RETRY: Duration = Duration::from_millis(10);

/// Is the keeper of the worker in `dir`, until that has ended and none of its commands is left.
///
/// If the worker died, rather than left, this returns who it was, and the caller reports that.
pub fn keep(dir: &Path) -> io::Result<Option<Identity>> {
    let channel = Channel::from_stdin()?;
    let process = Standalone::become_one(c"leasehold-keep")?;
    let mut keeper = Keeper { dir, channel, process, reapers: HashMap::new() };
    let Ok(ToKeeper::Begin { identity, mark, first }) = keeper.channel.receive() else { return Ok(None) };
    let lock = match keeper.begin(mark, first) {
        Ok(lock) => lock,
        Err(error) => {
            // The worker says why. If it is gone, the lock may be a successor's, and so may the processes.
            let _ = keeper.channel.send(&Err::<(), _>(error.to_string()));
            return Ok(None);
        }
    };
    let died = keeper.serve().is_err();

    kill_all(|| descendants(|_| false));
    if !first {
        // These are the reapers of an earlier keeper, with their commands.
        kill_all(|| marked(mark));
    }
    // Where processes are not listed, each reaper kills its command's process group and then exits.
    let options = if processes::LISTED { WaitOptions::NOHANG } else { WaitOptions::empty() };
    while let Ok(Some(_)) = rustix::process::wait(options) {}
    Scratch::of(dir).clear();
    OwnProgram::withdraw(dir);
    drop(lock);
    Ok(died.then_some(identity))
}

struct Keeper<'a> {
    dir: &'a Path,
    channel: Channel,
    process: Standalone,
    /// A copy of each reaper's socket, so that the worker sees it close only when its orphans are gone too.
    reapers: HashMap<Pid, OwnedFd>,
}

impl Keeper<'_> {
    fn begin(&mut self, mark: Mark, first: bool) -> io::Result<File> {
        let lock = File::options().create(true).append(true).open(self.dir.join(LOCK_FILE))?;
        while let Err(error) = lock.try_lock() {
            let TryLockError::WouldBlock = error else { return Err(error.into()) };
            self.process.wait(&self.channel, Some(LOCK_RETRY))?;
            self.channel.try_receive::<ToKeeper>()?;
        }
        if first {
            let leftovers = kill_all(|| marked(mark));
            if leftovers > 0 {
                tracing::warn!("ended {leftovers} processes that this worker's last run left behind");
            }
            Scratch::of(self.dir).clear();
        }
        Ok(lock)
    }

    /// Fails when the worker is gone without a word.
    fn serve(&mut self) -> io::Result<()> {
        self.channel.send(&Ok::<(), String>(()))?;
        loop {
            while let Some(message) = self.channel.try_receive()? {
                let ToKeeper::StartReaper = message else { return Ok(()) };
                if let Err(error) = self.start_reaper() {
                    tracing::error!("cannot start a process to run commands: {error}");
                }
            }
            self.bury_reapers();
            self.process.wait(&self.channel, None)?;
        }
    }

    fn start_reaper(&mut self) -> io::Result<()> {
        let socket = self.channel.take_descriptor()?;
        let reaper = crate::this_program(crate::REAPER, self.dir)?.stdin(socket.try_clone()?).spawn()?;
        self.reapers.insert(Pid::from_child(&reaper), socket);
        Ok(())
    }

    /// The orphans of a dead reaper fall to the keeper, which ends them.
    fn bury_reapers(&mut self) {
        let mut sockets = Vec::new();
        while let Ok(Some((pid, _))) = rustix::process::wait(WaitOptions::NOHANG) {
            sockets.extend(self.reapers.remove(&pid));
        }
        if !sockets.is_empty() {
            kill_all(|| descendants(|child| self.reapers.contains_key(&child)));
        }
    }
}
