//! The processes of one attempt, as its reaper sees them.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};

use super::meter::Meter;
use crate::processes::{LISTED, descendants, kill_all};

/// A command and its descendants. The reaper runs nothing else, so all its children belong here.
pub struct Tree {
    /// The command's own process, which leads a process group.
    leader: Pid,
    status: Option<ExitStatus>,
    gone: bool,
    pub meter: Meter,
}

impl Tree {
    pub fn of(leader: Pid, memory_limit: Option<u64>) -> Self {
        Self { leader, status: None, gone: false, meter: Meter::new(memory_limit) }
    }

    /// How the command's own process ended, as of the last [`reap`](Self::reap).
    pub fn status(&self) -> Option<ExitStatus> {
        self.status
    }

    /// Collects the processes that have ended, and says whether that was all of them.
    pub fn reap(&mut self) -> bool {
        loop {
            match collect() {
                Ok(Some((pid, status, used))) => {
                    self.status = self.status.or((pid == self.leader).then_some(status));
                    self.meter.collect(&used);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Ok(None) => return false,
                // A subreaper with no children has no descendants.
                Err(_) => {
                    self.gone = LISTED || test_kill_process_group(self.leader).is_err();
                    return self.gone;
                }
            }
        }
    }

    /// Asks every process to end, and wakes those that are suspended so that they can.
    pub fn terminate(&self) {
        self.signal(&[Signal::TERM, Signal::CONT]);
    }

    /// Returns false if nothing is left that this user may kill. All are frozen first, so that none sees another
    /// end and acts on that.
    pub fn kill(&self) -> bool {
        self.signal(&[Signal::STOP, Signal::KILL])
    }

    /// No process gets a signal twice: many take a second SIGTERM as an order to skip their cleanup.
    fn signal(&self, signals: &[Signal]) -> bool {
        // A group's signal also reaches a child that is being forked just then. But once the leader has been
        // reaped, the group's number may pass to a stranger.
        let group = (self.status.is_none() || !LISTED).then_some(self.leader);
        let mut others = descendants(|_| false);
        others.retain(|process| process.group != group);
        let mut reached = false;
        for &signal in signals {
            reached |= group.is_some_and(|group| kill_process_group(group, signal).is_ok());
            for process in &others {
                reached |= process.signal(signal);
            }
        }
        reached
    }
}

/// A child that has ended, if there is one, with what it has used.
#[expect(unsafe_code, reason = "no safe call gives what one child has used")]
fn collect() -> io::Result<Option<(Pid, ExitStatus, libc::rusage)>> {
    let mut status = 0;
    // SAFETY: `rusage` holds only numbers, for which zero is a value.
    let mut used: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: both pointers are to values of the right types that outlive the call.
    match unsafe { libc::wait4(-1, &mut status, libc::WNOHANG, &mut used) } {
        ..0 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid).map(|pid| (pid, ExitStatus::from_raw(status), used))),
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        if !self.gone {
            self.kill();
            kill_all(|| descendants(|_| false));
            self.reap();
        }
    }
}
