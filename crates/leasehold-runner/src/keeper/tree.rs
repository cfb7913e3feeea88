//! The processes of one attempt, as its reaper sees them.

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, kill_process_group, test_kill_process_group};

use crate::processes::{LISTED, descendants, kill_all};

/// A command and its descendants. The reaper runs nothing else, so all its children belong here.
pub struct Tree {
    /// The command's own process, which leads a process group.
    leader: Pid,
    status: Option<WaitStatus>,
    gone: bool,
}

impl Tree {
    pub fn of(leader: Pid) -> Self {
        Self { leader, status: None, gone: false }
    }

    /// How the command's own process ended, as of the last [`reap`](Self::reap).
    pub fn status(&self) -> Option<WaitStatus> {
        self.status
    }

    /// Collects the processes that have ended, and says whether that was all of them.
    pub fn reap(&mut self) -> bool {
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.leader => self.status = self.status.or(Some(status)),
                Ok(Some(_)) | Err(Errno::INTR) => {}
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

impl Drop for Tree {
    fn drop(&mut self) {
        if !self.gone {
            self.kill();
            kill_all(|| descendants(|_| false));
            self.reap();
        }
    }
}
