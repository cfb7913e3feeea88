//! What a node has measured, for an operator's metrics.

use std::time::Duration;

use leasehold_model::Counts;

use crate::RareEvents;

/// A reading of a node's instruments.
#[derive(Clone, Debug, Default)]
pub struct Vitals {
    /// Rare events since the server started.
    pub rare_events: RareEvents,
    /// Common ones.
    pub meters: Meters,
    /// For the 1,000 queues whose oldest task in line has been ready for longest, how long. Empty on a standby.
    pub oldest_ready: Vec<(String, Duration)>,
    /// The bytes that count against [`Settings::max_unfinished_bytes`](crate::Settings::max_unfinished_bytes).
    pub unfinished_bytes: u64,
    /// The tasks that are suspended, and the approvals whose turn has come.
    pub suspended: u64,
}

/// Measures of the work that a server has done since it started.
#[derive(Clone, Debug, Default)]
pub struct Meters {
    /// The tasks that have become final, by state.
    pub finished: Counts,
    /// How often dispatch has tried to start a task.
    pub tries: u64,
    /// The leases that have been granted ahead.
    pub granted_ahead: u64,
    /// Those of them that have come back without a start.
    pub withdrawn: u64,
    /// The values that attempts have saved, by any verb.
    pub saves: u64,
    /// The messages that have been sent.
    pub messages: u64,
    /// The tasks that have taken their result from the cache.
    pub cache_hits: u64,
    /// Those with `cache` that were to run.
    pub cache_misses: u64,
    /// From a task's being ready to the start of an attempt.
    pub waits: Histogram,
    /// From the start of an attempt to its end.
    pub runs: Histogram,
    /// From the start of a commit to its end.
    pub commits: Histogram,
}

/// Durations, counted in buckets that each reach four times as far as the one before.
#[derive(Clone, Debug, Default)]
pub struct Histogram {
    counts: [u64; Self::BOUNDED + 1],
    sum: Duration,
}

impl Histogram {
    /// The bounds run from a quarter of a millisecond to 18 hours.
    const BOUNDED: usize = 15;

    fn bound(bucket: usize) -> Duration {
        Duration::from_micros(250 << (2 * bucket))
    }

    pub(crate) fn observe(&mut self, duration: Duration) {
        let bucket = (0..Self::BOUNDED).find(|&bucket| duration <= Self::bound(bucket));
        self.counts[bucket.unwrap_or(Self::BOUNDED)] += 1;
        self.sum = self.sum.saturating_add(duration);
    }

    /// The upper bound of each bucket, which the last lacks, with the count in that bucket alone.
    pub fn buckets(&self) -> impl Iterator<Item = (Option<Duration>, u64)> {
        (0..).map(|bucket| (bucket < Self::BOUNDED).then(|| Self::bound(bucket))).zip(self.counts)
    }

    /// All the durations together.
    pub fn sum(&self) -> Duration {
        self.sum
    }
}
