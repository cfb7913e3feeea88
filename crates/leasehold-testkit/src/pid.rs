//! Looking at processes that are not the caller's own children, through Linux's `/proc`.

use std::fs;
use std::time::Duration;

use rustix::process::Signal;

use crate::wait_until;

/// One process. A later process with the same number is not taken for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pid {
    number: i32,
    /// `None` if it was gone before it was first looked at.
    started: Option<u64>,
}

struct Stat {
    state: String,
    parent: i32,
    started: u64,
    cpu_ticks: u64,
}

fn stat(number: i32) -> Option<Stat> {
    let text = fs::read_to_string(format!("/proc/{number}/stat")).ok()?;
    let fields: Vec<&str> = text.rsplit_once(')')?.1.split_whitespace().collect();
    let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
    let (state, parent) = ((*fields.first()?).to_owned(), fields.get(1)?.parse().ok()?);
    Some(Stat { state, parent, started: number(19)?, cpu_ticks: number(11)? + number(12)? })
}

impl Pid {
    /// Whichever process has that number now.
    pub fn of(number: i32) -> Self {
        Self { number, started: stat(number).map(|stat| stat.started) }
    }

    /// Its number.
    pub fn number(self) -> i32 {
        self.number
    }

    fn stat(self) -> Option<Stat> {
        stat(self.number).filter(|stat| Some(stat.started) == self.started)
    }

    /// A zombie is not alive.
    pub fn is_alive(self) -> bool {
        self.stat().is_some_and(|stat| !matches!(stat.state.as_str(), "Z" | "X"))
    }

    /// Waits until it is not alive.
    #[track_caller]
    pub fn wait_until_gone(self) {
        wait_until(&format!("process {} to end", self.number), || !self.is_alive());
    }

    /// Does nothing if it has ended.
    pub fn signal(self, signal: Signal) {
        if let Some(pid) = rustix::process::Pid::from_raw(self.number).filter(|_| self.is_alive()) {
            let _ = rustix::process::kill_process(pid, signal);
        }
    }

    /// Sends SIGSTOP, and waits until it has taken effect.
    pub fn freeze(self) {
        self.signal(Signal::STOP);
        wait_until("a process to stop", || {
            !self.is_alive() || self.stat().is_none_or(|stat| stat.state == "T")
        });
    }

    /// Sends SIGCONT.
    pub fn thaw(self) {
        self.signal(Signal::CONT);
    }

    /// Its children, zombies included.
    pub fn children(self) -> Vec<Self> {
        let threads = self.stat().and_then(|_| fs::read_dir(format!("/proc/{}/task", self.number)).ok());
        let lists = threads.into_iter().flatten().flatten().map(|thread| thread.path().join("children"));
        let numbers: String = lists.filter_map(|list| fs::read_to_string(list).ok()).collect();
        let child = |number| {
            let started = stat(number).filter(|stat| stat.parent == self.number)?.started;
            Some(Self { number, started: Some(started) })
        };
        numbers.split_whitespace().filter_map(|number| child(number.parse().ok()?)).collect()
    }

    /// Its children, theirs and so on, parents first.
    pub fn descendants(self) -> Vec<Self> {
        self.children().into_iter().flat_map(|child| [vec![child], child.descendants()].concat()).collect()
    }

    /// How many descriptors it has open.
    pub fn open_files(self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.number)).map_or(0, Iterator::count)
    }

    /// The processor time that it has used, to a hundredth of a second.
    pub fn cpu_time(self) -> Duration {
        // Linux reports these in hundredths on every architecture in use, whatever its own tick.
        Duration::from_millis(10 * self.stat().expect("a live process").cpu_ticks)
    }

    /// The most memory that it has had resident, in bytes.
    pub fn peak_memory(self) -> u64 {
        self.peak_memory_if_alive().expect("a live process")
    }

    /// The same for a process that may have ended.
    pub fn peak_memory_if_alive(self) -> Option<u64> {
        self.status_bytes("VmHWM:")
    }

    /// The bytes that it has resident now.
    pub fn memory(self) -> u64 {
        self.status_bytes("VmRSS:").expect("a live process")
    }

    fn status_bytes(self, field: &str) -> Option<u64> {
        self.stat()?;
        let status = fs::read_to_string(format!("/proc/{}/status", self.number)).ok()?;
        let line = status.lines().find_map(|line| line.strip_prefix(field))?;
        Some(line.trim().trim_end_matches(" kB").parse::<u64>().ok()? << 10)
    }
}
