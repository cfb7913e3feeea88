//! Finds processes in `/proc` and signals them. A command that leaves nothing behind never gets here.

use std::collections::HashMap;
use std::time::Duration;

use rustix::process::{Pid, Signal};

use crate::mark::Mark;

/// Whether this system lists its processes. Where it does not, every search here finds none.
pub const LISTED: bool = cfg!(target_os = "linux");

const PF_FORKNOEXEC: u32 = 0x40;

/// A process as it was when it was listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: Pid,
    pub group: Option<Pid>,
    parent: Option<Pid>,
    /// Tells it from a later process with the same pid.
    started: u64,
    /// It only waits to be reaped.
    dead: bool,
    /// Its time on a processor, with that of the children that it has reaped.
    pub cpu: Duration,
    /// It has executed no program since it was forked.
    is_fork: bool,
}

impl Process {
    fn read(pid: Pid) -> Option<Self> {
        Self::parse(pid, &std::fs::read(format!("/proc/{}/stat", pid.as_raw_nonzero())).ok()?)
    }

    fn parse(pid: Pid, stat: &[u8]) -> Option<Self> {
        // The name, in brackets, may hold any bytes. proc_pid_stat(5) numbers the field after it 3.
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        let fields: Vec<&str> = std::str::from_utf8(after_name).ok()?.split_whitespace().collect();
        let field = |number: usize| fields.get(number - 3).copied();
        let pid_in = |number| Pid::from_raw(field(number)?.parse::<i32>().ok()?.max(0));
        Some(Self {
            pid,
            parent: pid_in(4),
            group: pid_in(5),
            started: field(22)?.parse().ok()?,
            // Linux counts a hundred ticks a second here, whatever its own rate.
            cpu: Duration::from_millis(
                10 * (14..=17).filter_map(|it| field(it)?.parse::<u64>().ok()).sum::<u64>(),
            ),
            is_fork: field(9)?.parse::<u32>().is_ok_and(|flags| flags & PF_FORKNOEXEC != 0),
            // A process whose first thread has ended shows as a zombie while its other threads run.
            dead: matches!(field(3)?, "Z" | "X") && matches!(field(20)?, "0" | "1"),
        })
    }

    /// Whether it may be between a `vfork` and its `exec`, when it shows all its parent's memory as its own. Such a process
    /// is young, and has done too little to have any. `now` is the time since the boot.
    pub fn is_being_spawned(self, now: Duration) -> bool {
        self.is_fork && self.cpu.is_zero() && now < Duration::from_millis(10 * self.started + 1000)
    }

    /// The bytes in memory that no file backs, and that the kernel therefore cannot take back.
    pub fn memory(self) -> u64 {
        self.sum_of("status", ["RssAnon:", "RssShmem:"]).unwrap_or(0)
    }

    /// The same, with only its share of what it has in common with others. That costs a walk of all its pages.
    pub fn own_memory(self) -> u64 {
        self.sum_of("smaps_rollup", ["Pss_Anon:", "Pss_Shmem:"]).unwrap_or_else(|| self.memory())
    }

    fn sum_of<const N: usize>(self, file: &str, fields: [&str; N]) -> Option<u64> {
        let bytes = std::fs::read(format!("/proc/{}/{file}", self.pid.as_raw_nonzero())).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let kib = |field| {
            text.lines()
                .find_map(|line| line.strip_prefix(field))?
                .split_whitespace()
                .next()?
                .parse::<u64>()
                .ok()
        };
        fields.into_iter().map(kib).sum::<Option<u64>>().map(|kib| kib << 10)
    }

    /// Returns false if it has ended or may not be signalled. Its pid's next owner is never hit.
    pub fn signal(self, signal: Signal) -> bool {
        // The descriptor is bound to whoever has the pid now, and the check then shows who that is.
        #[cfg(target_os = "linux")]
        let handle = rustix::process::pidfd_open(self.pid, rustix::process::PidfdFlags::empty());
        if Self::read(self.pid).is_none_or(|now| now.dead || now.started != self.started) {
            return false;
        }
        #[cfg(target_os = "linux")]
        if let Ok(handle) = handle {
            return rustix::process::pidfd_send_signal(handle, signal).is_ok();
        }
        rustix::process::kill_process(self.pid, signal).is_ok()
    }
}

/// The most that the caller has had in memory, and a little more, since the kernel's counts are not exact.
pub fn own_peak() -> u64 {
    let own = Process::read(rustix::process::getpid());
    own.and_then(|own| own.sum_of("status", ["VmHWM:"])).map_or(0, |peak| peak + (1 << 20))
}

/// The processes that `is_root` picks, with all their descendants, parents first. Never the caller.
fn trees(is_root: impl Fn(&Process) -> bool) -> Vec<Process> {
    let own = rustix::process::getpid();
    let entries = LISTED.then(|| std::fs::read_dir("/proc").ok()).flatten().into_iter().flatten();
    let pids = entries.filter_map(|entry| Pid::from_raw(entry.ok()?.file_name().to_str()?.parse().ok()?));
    let mut found = Vec::new();
    let mut children = HashMap::<_, Vec<_>>::new();
    for process in pids.filter(|&pid| pid != own).filter_map(Process::read) {
        if is_root(&process) { &mut found } else { children.entry(process.parent).or_default() }
            .push(process);
    }
    with_descendants(found, |parent| children.remove(&Some(parent)).unwrap_or_default())
}

fn with_descendants(mut found: Vec<Process>, mut children: impl FnMut(Pid) -> Vec<Process>) -> Vec<Process> {
    let mut visited = 0;
    while let Some(parent) = found.get(visited) {
        found.extend(children(parent.pid));
        visited += 1;
    }
    found
}

/// The descendants of this process, less the children that are `spared` and all below those.
pub fn descendants(spared: impl Fn(Pid) -> bool) -> Vec<Process> {
    let own = rustix::process::getpid();
    // Most kernels list a process's children, so the cost need not grow with all else that the machine runs.
    if !std::path::Path::new("/proc/thread-self/children").exists() {
        return trees(|process| process.parent == Some(own) && !spared(process.pid));
    }
    let mut roots = children(own);
    roots.retain(|child| !spared(child.pid));
    with_descendants(roots, children)
}

fn children(parent: Pid) -> Vec<Process> {
    let threads = std::fs::read_dir(format!("/proc/{}/task", parent.as_raw_nonzero())).into_iter().flatten();
    let lists =
        threads.filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("children")).ok());
    let numbers: String = lists.collect();
    let listed =
        numbers.split_whitespace().filter_map(|number| Process::read(Pid::from_raw(number.parse().ok()?)?));
    listed.filter(|process| process.parent == Some(parent)).collect()
}

/// The processes that have the mark, and their descendants.
pub fn marked(mark: Mark) -> Vec<Process> {
    trees(|process| mark.is_on(process.pid))
}

/// Kills what `find` gives until nothing is left of it that can be killed. Returns how many it found at first.
pub fn kill_all(find: impl Fn() -> Vec<Process>) -> usize {
    const LONGEST_PAUSE: Duration = Duration::from_millis(500);
    let round = || find().into_iter().filter(|process| process.signal(Signal::KILL)).count();
    let mut first = None;
    let mut pause = Duration::from_millis(1);
    loop {
        // A listing is no snapshot: it misses a process whose parent ends meanwhile. So none is said twice.
        let killed = Some(round()).filter(|&killed| killed > 0).unwrap_or_else(round);
        let first = *first.get_or_insert(killed);
        if killed == 0 {
            return first;
        }
        std::thread::sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pass_for_other_fields() {
        let stat = b"7 (\xff) Z 1 1) S 5 6 0 0 0 0 0 0 0 0 0 0 0 0 20 0 1 0 99 0";
        let process = Process::parse(Pid::from_raw(7).unwrap(), stat).unwrap();
        assert_eq!((process.parent, process.group), (Pid::from_raw(5), Pid::from_raw(6)));
        assert_eq!((process.started, process.dead), (99, false));
    }

    #[test]
    fn a_process_that_has_taken_over_a_pid_is_not_signalled() {
        let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let process = Process::read(Pid::from_child(&child)).unwrap();
        let earlier_owner = Process { started: process.started - 1, ..process };
        let hit = (earlier_owner.signal(Signal::KILL), process.signal(Signal::KILL));
        child.wait().unwrap();
        assert_eq!(hit, (false, true));
    }
}
