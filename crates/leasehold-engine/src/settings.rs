//! What an operator can tune.

use std::time::Duration;

use leasehold_wire::HEARTBEATS_PER_TTL;

/// How long an epoch check lets a server renew leases, counted from when the check began.
pub(crate) const EPOCH_CHECK_LASTS: Duration = Duration::from_secs(2);

/// The timings and bounds of a server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// How long a silent worker keeps its leases.
    pub lease_ttl: Duration,
    /// How long leases are reserved for a worker whose connection closed with no word.
    pub disconnect_grace: Duration,
    /// How long leases are reserved for a worker that lost its server.
    pub reconnect_grace: Duration,
    /// How long the store, the server and a worker may disagree before the sweep settles it.
    pub stale_after: Duration,
    /// How long a retry waits for a busy worker that has not failed it. The rests of workers are multiples of this, and
    /// zero turns both off.
    pub retry_patience: Duration,
    /// How long finished tasks and jobs are kept, with their logs.
    pub retain: Duration,
    /// How long an entry of the cache is kept after its last use.
    pub cache_retain: Duration,
    /// Whether to load the stored schedules. A server that only borrows a store leaves them to the next.
    pub loads_schedules: bool,
    /// Submits are refused while this many tasks are unfinished.
    pub max_unfinished: u64,
    /// They are also refused while unfinished work takes this much memory, beyond that of plain tasks.
    pub max_unfinished_bytes: u64,
    /// The percentage of each of those two that one tenant may use. The tenant `default` may use all.
    pub tenant_share: u8,
    /// How many plain tasks of one profile are in line before further ones are kept as ranges. `why` counts only
    /// those in line, and up to a thousand.
    pub warm_tasks: usize,
    /// Which work gets spans. Without this none does, and the context of a trace is only passed on.
    pub sampling: Option<Sampling>,
}

/// Which traces are recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sampling {
    /// Whether a submitter's own choice stands.
    pub follows_parent: bool,
    /// How many of the other traces, in a million.
    pub per_million: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            lease_ttl: Duration::from_secs(10),
            disconnect_grace: Duration::from_secs(2),
            reconnect_grace: Duration::from_secs(30),
            stale_after: Duration::from_secs(60),
            retry_patience: Duration::from_secs(30),
            retain: Duration::from_secs(7 * 86_400),
            cache_retain: Duration::from_secs(30 * 86_400),
            loads_schedules: true,
            max_unfinished: 10_000_000,
            max_unfinished_bytes: 768 << 20,
            tenant_share: 75,
            warm_tasks: 1000,
            sampling: None,
        }
    }
}

impl Settings {
    /// A worker that has been quiet for this long has missed two heartbeats.
    pub(crate) fn silent_after(&self) -> Duration {
        self.lease_ttl * 5 / (2 * HEARTBEATS_PER_TTL)
    }

    /// A disagreement is found within one period, and settled well within the next.
    pub(crate) fn sweep_period(&self) -> Duration {
        self.stale_after / 2
    }
}
