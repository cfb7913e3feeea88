//! Recognizes a worker's processes after all their ancestors have been killed.
//!
//! Linux has had no use for the limit on file locks since 2.4.25, but it still hands the value down through
//! `fork`, `exec`, `setsid` and `env -i`, and shows it in `/proc`. So a reaper sets that limit to a huge
//! number that names it. Unlike a list of pids, the number needs no write for each command, and cannot come
//! to mean another process after a reboot. Unlike a cgroup, it needs no privilege.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use leasehold_client::WorkerId;
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

/// The low bits number a worker's reapers. The others name the worker.
const REAPER_MASK: u64 = (1 << 20) - 1;
/// Keeps a mark far above any limit that a person would set, and below "unlimited".
const HIGH_BIT: u64 = 1 << 62;

/// Names a worker, or one reaper of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark(u64);

impl Mark {
    /// The same for each incarnation. The folder's inode goes in, so that a worker on a copy of the folder
    /// does not take the original's commands for leftovers.
    pub fn of_worker(worker: WorkerId, dir: &Path) -> io::Result<Self> {
        let id = u128::from_be_bytes(worker.to_bytes()) as u64;
        let mixed = (id ^ dir.metadata()?.ino()).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Ok(Self(HIGH_BIT | (mixed >> 2) & !REAPER_MASK))
    }

    pub fn of_reaper(self, number: u64) -> Self {
        Self(self.0 | (number % REAPER_MASK + 1))
    }

    /// Whether the process has this mark or, if this is a worker's, the mark of one of its reapers.
    pub fn is_on(self, pid: Pid) -> bool {
        let limits = std::fs::read_to_string(format!("/proc/{}/limits", pid.as_raw_nonzero()));
        let found = limits.ok().and_then(|limits| {
            let line = limits.lines().find_map(|line| line.strip_prefix("Max file locks"))?;
            line.split_whitespace().next()?.parse::<u64>().ok()
        });
        found.is_some_and(|found| found == self.0 || found & !REAPER_MASK == self.0)
    }

    /// Marks this process and all that it will start.
    #[cfg(target_os = "linux")]
    pub fn apply(self) -> io::Result<()> {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

        Ok(setrlimit(Resource::Locks, Rlimit { current: Some(self.0), ..getrlimit(Resource::Locks) })?)
    }

    /// Only Linux has the limit.
    #[cfg(not(target_os = "linux"))]
    pub fn apply(self) -> io::Result<()> {
        Ok(())
    }
}
