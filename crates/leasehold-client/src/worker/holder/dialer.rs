//! Which server to dial next, when, and how long to wait for it.

use std::time::Duration;

use rand::rngs::Xoshiro128PlusPlus;
use rand::{RngExt, SeedableRng};

/// The time between the starts of two rounds of dials doubles from the first of these to the second.
const SHORTEST_ROUND: Duration = Duration::from_millis(50);
const LONGEST_ROUND: Duration = Duration::from_secs(1);
/// Rounds close in on the end of the disconnect grace, down to this far apart.
const LAST_ROUNDS: Duration = Duration::from_millis(25);

/// How long a dial may take to be welcomed, in successive rounds of dials that hang. Most are well
/// within the disconnect grace, so that a server that hangs does not cost the leases held at another.
/// The long one gets through to a server that is merely slow.
const PATIENCE: [Duration; 4] =
    [Duration::from_millis(700), Duration::from_millis(1400), Duration::from_millis(1400), LONGEST_PATIENCE];
pub(super) const LONGEST_PATIENCE: Duration = Duration::from_secs(5);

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
    /// The last server's disconnect grace, and when that ends for the last session.
    grace: Duration,
    grace_ends: Duration,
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
            grace: Duration::ZERO,
            grace_ends: now,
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
        now + self.patience(now)
    }

    /// With no other server to try and no grace to meet, hanging up would only add to a busy server's load.
    fn patience(&self, now: Duration) -> Duration {
        if self.servers == 1 && now >= self.grace_ends {
            return LONGEST_PATIENCE;
        }
        PATIENCE[self.hangs / self.servers % PATIENCE.len()]
    }

    pub fn welcomed(&mut self, grace: Duration) {
        (self.failures, self.hangs, self.grace) = (0, 0, grace);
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
        self.grace_ends = now.saturating_add(self.grace);
        // A broken connection says little against its server, but silence does.
        if silent {
            self.server = (self.server + 1) % self.servers;
        }
        self.next_round(now)
    }

    fn next_round(&mut self, now: Duration) -> Duration {
        let doublings = (self.failures / self.servers).min(8);
        let mut most = (SHORTEST_ROUND * (1 << doublings)).min(LONGEST_ROUND);
        // Whenever within the grace the way is open again, a dial must still follow within it.
        if now < self.grace_ends && self.failures > 0 {
            most = most.min(((self.grace_ends - self.round_began) / 2).max(LAST_ROUNDS));
        }
        now.max(self.round_began + self.jitter.random_range(most / 2..=most))
    }

    /// Whether every server has been tried since the last session.
    pub fn has_tried_all(&self) -> bool {
        self.failures >= self.servers
    }

    /// Notes that a server preferred another connection with this worker's id. Says whether that persists.
    pub fn conflict_persists(&mut self, now: Duration) -> bool {
        self.conflicts = if now < self.last_conflict + CONFLICT_MEMORY { self.conflicts + 1 } else { 1 };
        self.last_conflict = now;
        self.conflicts >= CONFLICTS
    }
}
