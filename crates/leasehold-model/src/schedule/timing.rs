//! The instants of a schedule.

use std::time::Duration;

use crate::Timestamp;
use crate::cron::{Cron, Zone};

/// A series of instants. No question about it takes time in the number of its instants.
#[derive(Clone, Debug)]
pub enum Timing {
    /// Whenever an expression matches.
    Cron(Cron, Zone),
    /// At every multiple of an interval, which is not zero, after an origin.
    Every(Duration, Timestamp),
    /// Once.
    At(Timestamp),
}

impl Timing {
    /// The first instant that is later than `after`.
    pub fn next(&self, after: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Cron(cron, zone) => cron.next(zone, after),
            Self::Every(interval, origin) => {
                let since = (periods(*interval, *origin, after) + 1) * interval.as_millis() as u64;
                Some(*origin + Duration::from_millis(since))
            }
            Self::At(at) => Some(*at),
        }
        .filter(|next| *next > after)
    }

    /// The instants that are later than `after`, in order.
    pub fn after(&self, after: Timestamp) -> impl Iterator<Item = Timestamp> {
        std::iter::successors(self.next(after), |last| self.next(*last))
    }

    /// How many instants are later than `after` and no later than `until`.
    pub fn count(&self, after: Timestamp, until: Timestamp) -> u64 {
        match self {
            Self::Cron(cron, zone) => cron.count(zone, after, until),
            Self::Every(interval, origin) => {
                periods(*interval, *origin, until).saturating_sub(periods(*interval, *origin, after))
            }
            Self::At(at) => u64::from(after < *at && *at <= until),
        }
    }

    /// The instant that has `later` of them after it, among those that [`count`](Self::count) counts.
    pub fn nth_last(&self, after: Timestamp, until: Timestamp, later: u64) -> Option<Timestamp> {
        let is_before_it = |millis| self.count(Timestamp::from_millis(millis), until) > later;
        // It is near the end of what may be centuries, so the search widens from there before it narrows.
        let (mut low, mut high, mut stride) = (until.as_millis(), until.as_millis(), 1000);
        while !is_before_it(low) {
            if low <= after.as_millis() {
                return None;
            }
            (low, high, stride) = ((low - stride).max(after.as_millis()), low, stride * 2);
        }
        while high - low > 1 {
            let middle = low.midpoint(high);
            *(if is_before_it(middle) { &mut low } else { &mut high }) = middle;
        }
        Some(Timestamp::from_millis(high))
    }
}

fn periods(interval: Duration, origin: Timestamp, time: Timestamp) -> u64 {
    (time.since(origin).as_millis() / interval.as_millis()) as u64
}
