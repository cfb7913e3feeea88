//! Measures what an attempt's processes use.
//!
//! The kernel gives the time of each process that has ended, exactly, and the peak of the largest one. What they have
//! together is known only from samples. A command that ends before the first sample costs none.

use std::time::Duration;

use leasehold_client::Usage;
use leasehold_client::internal::boot_time;

use crate::processes::{Process, descendants, own_peak};

/// The pause between two samples under a limit. Without one, it grows from that to the second.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A pause is also this many times as long as its sample took.
const REST: u32 = 20;

pub struct Meter {
    limit: Option<u64>,
    /// The time of the processes that the reaper has collected.
    collected: Duration,
    /// The time of all, as of the last sample.
    sampled: Duration,
    peak: u64,
    /// The most that a sample has found.
    sampled_peak: u64,
    began: Duration,
    pub sample_at: Duration,
}

impl Meter {
    pub fn new(limit: Option<u64>) -> Self {
        let (began, zero) = (boot_time(), Duration::ZERO);
        Self {
            limit,
            collected: zero,
            sampled: zero,
            peak: 0,
            sampled_peak: 0,
            began,
            sample_at: began + SHORTEST_PAUSE,
        }
    }

    pub fn usage(&self) -> Usage {
        Usage::new(self.collected.max(self.sampled).as_millis() as u64, self.peak.max(self.sampled_peak))
    }

    /// Adds a process that has ended, with all that it has collected itself.
    pub fn collect(&mut self, used: &libc::rusage) {
        let time = |it: libc::timeval| {
            Duration::from_secs(it.tv_sec as u64) + Duration::from_micros(it.tv_usec as u64)
        };
        self.collected += time(used.ru_utime) + time(used.ru_stime);
        let unit = if cfg!(target_vendor = "apple") { 1 } else { 1024 };
        let peak = used.ru_maxrss as u64 * unit;
        // The kernel counts in the size of this process, from before the `exec`. Below that, a sample knows better.
        if self.sampled_peak == 0 || peak > own_peak() {
            self.peak = self.peak.max(peak);
        }
    }

    /// Takes a sample if one is due. If that is past the limit, gives both.
    pub fn sample(&mut self, now: Duration) -> Option<(u64, u64)> {
        if now < self.sample_at {
            return None;
        }
        let mut processes = descendants(|_| false);
        self.sampled = self.sampled.max(self.collected + processes.iter().map(|it| it.cpu).sum::<Duration>());
        processes.retain(|process| !process.is_being_spawned(now));
        let total = |of: fn(Process) -> u64| processes.iter().copied().map(of).sum::<u64>();
        let mut memory = total(Process::memory);
        // A fork shares its parent's pages, which the cheap sum counts twice.
        if processes.len() > 1 && memory > self.sampled_peak {
            memory = total(Process::own_memory);
        }
        self.sampled_peak = self.sampled_peak.max(memory);
        let usual = if self.limit.is_some() {
            SHORTEST_PAUSE
        } else {
            ((now - self.began) / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
        };
        self.sample_at = now + usual.max(boot_time().saturating_sub(now) * REST);
        self.limit.filter(|limit| memory > *limit).map(|limit| (memory, limit))
    }
}

/// Has the kernel, when it runs out of memory, take what this process starts before the worker. That needs no privilege.
pub fn offer_to_the_kernel() {
    const FILE: &str = "/proc/self/oom_score_adj";
    if let Some(score) = std::fs::read_to_string(FILE).ok().and_then(|text| text.trim().parse::<i32>().ok()) {
        // Where it cannot be raised, all is as it would be without.
        let _ = std::fs::write(FILE, (score + 500).clamp(0, 1000).to_string());
    }
}
