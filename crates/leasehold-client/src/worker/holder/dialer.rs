//! Which server to dial next, when, and how long to wait for it.

use std::time::Duration;

use rand::rngs::Xoshiro128PlusPlus;
use rand::{RngExt, SeedableRng};

/// The time between the starts of two rounds of dials doubles from the first of these to the second.
const SHORTEST_ROUND: Duration = Duration::from_millis(50);
const LONGEST_ROUND: Duration = Duration::from_secs(1);

/// How long a dial may take to be welcomed, in successive rounds of dials that hang. Most are well
/// within the disconnect grace, so that a server that hangs does not cost the leases held at another.
/// The long one gets through to a server that is merely slow.
const PATIENCE_MILLIS: [u64; 4] = [700, 1400, 1400, 5000];

/// This many conflicts, each within [`CONFLICT_MEMORY`] of the last, are no accident.
const CONFLICTS: u32 = 5;
const CONFLICT_MEMORY: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) struct Dialer {
    servers: usize,
    /// The number of the latest dial.
    pub number: u64,
    /// The server of the dial in progress, or else of the next.
    pub server: usize,
    /// Dials that have failed since the last welcome, and those of them that hung.
    failures: usize,
    hangs: usize,
    round_began: Duration,
    down_since: Duration,
    conflicts: u32,
    last_conflict: Duration,
    jitter: Xoshiro128PlusPlus,
}

impl Dialer {
    pub fn new(servers: usize, seed: u64, now: Duration) -> Self {
        Self {
            servers: servers.max(1),
            number: 0,
            server: 0,
            failures: 0,
            hangs: 0,
            round_began: now,
            down_since: now,
            conflicts: 0,
            last_conflict: now,
            jitter: Xoshiro128PlusPlus::seed_from_u64(seed),
        }
    }

    /// Begins a dial, and says when to give it up.
    pub fn begin(&mut self, now: Duration) -> Duration {
        self.number += 1;
        if self.failures.is_multiple_of(self.servers) {
            self.round_began = now;
        }
        now + Duration::from_millis(PATIENCE_MILLIS[self.hangs / self.servers % PATIENCE_MILLIS.len()])
    }

    pub fn welcomed(&mut self) {
        (self.failures, self.hangs) = (0, 0);
    }

    /// A dial was not welcomed. Says when to make the next.
    pub fn failed(&mut self, now: Duration, hung: bool) -> Duration {
        self.failures += 1;
        self.hangs += usize::from(hung);
        self.server = (self.server + 1) % self.servers;
        if self.failures.is_multiple_of(self.servers) { self.next_round(now) } else { now }
    }

    /// A session has ended. Says when to dial: at once, unless it had only just begun.
    pub fn lost(&mut self, now: Duration, silent: bool) -> Duration {
        self.down_since = now;
        // A broken connection says little against its server, but silence does.
        if silent {
            self.server = (self.server + 1) % self.servers;
        }
        self.next_round(now)
    }

    fn next_round(&mut self, now: Duration) -> Duration {
        let doublings = (self.failures / self.servers).min(8);
        let most = (SHORTEST_ROUND * (1 << doublings)).min(LONGEST_ROUND);
        now.max(self.round_began + self.jitter.random_range(most / 2..=most))
    }

    /// For how long there has been no session, once every server has been tried.
    pub fn unreachable_for(&self, now: Duration) -> Option<Duration> {
        (self.failures >= self.servers).then(|| now.saturating_sub(self.down_since))
    }

    /// Notes that a server preferred another connection with this worker's id. Says whether that persists.
    pub fn conflict_persists(&mut self, now: Duration) -> bool {
        self.conflicts = if now < self.last_conflict + CONFLICT_MEMORY { self.conflicts + 1 } else { 1 };
        self.last_conflict = now;
        self.conflicts >= CONFLICTS
    }
}
