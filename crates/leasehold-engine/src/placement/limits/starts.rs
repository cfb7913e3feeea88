//! The recent starts that count against a rate.

use std::collections::VecDeque;

use leasehold_model::{Rate, Timestamp};
use serde::{Deserialize, Serialize};

/// Starts that fall within this fraction of a rate's period are counted together, as of the latest.
/// That bounds the memory of a large rate, and can only make it stricter.
const BUCKETS: u32 = 64;

#[derive(Clone, Serialize, Deserialize)]
struct Bucket {
    first: Timestamp,
    last: Timestamp,
    count: u32,
}

/// Oldest first.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Starts(VecDeque<Bucket>);

impl Starts {
    /// As if any rate had just been used up.
    pub(super) fn spent(now: Timestamp) -> Self {
        Self([Bucket { first: now, last: now, count: u32::MAX }].into())
    }

    /// For those of the last server, whose clock may have been ahead of this one's.
    pub(super) fn no_later_than(mut self, now: Timestamp) -> Self {
        for bucket in &mut self.0 {
            (bucket.first, bucket.last) = (bucket.first.min(now), bucket.last.min(now));
        }
        self
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn count(&mut self, rate: Rate, now: Timestamp) {
        self.0.retain(|bucket| bucket.last + rate.per() > now);
        match self.0.back_mut() {
            Some(bucket) if now.since(bucket.first) <= rate.per() / BUCKETS => {
                bucket.last = bucket.last.max(now);
                bucket.count = bucket.count.saturating_add(1);
            }
            _ => self.0.push_back(Bucket { first: now, last: now, count: 1 }),
        }
    }

    /// From when the rate allows another start, if these are enough to use it up.
    pub(super) fn next_allowed(&self, rate: Rate) -> Option<Timestamp> {
        let mut counted = 0;
        let decisive = self.0.iter().rfind(|bucket| {
            counted += u64::from(bucket.count);
            counted >= u64::from(rate.starts())
        })?;
        Some(decisive.last + rate.per())
    }

    /// How many more the rate allows now.
    pub(super) fn left(&self, rate: Rate, now: Timestamp) -> u64 {
        let recent = self.0.iter().filter(|bucket| bucket.last + rate.per() > now);
        u64::from(rate.starts()).saturating_sub(recent.map(|bucket| u64::from(bucket.count)).sum())
    }

    /// When the last of them stops counting.
    pub(super) fn end(&self, rate: Rate) -> Option<Timestamp> {
        self.0.back().map(|bucket| bucket.last + rate.per())
    }
}
