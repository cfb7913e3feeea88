//! The instants of a schedule.

use std::time::Duration;

use crate::cron::{Cron, Zone};
use crate::limits::SHORTEST_INTERVAL;
use crate::mistake::{Mistake, Within};
use crate::{MAX_DURATION, Timestamp, format_duration};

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
    /// Checks a schedule's fields. An interval is counted from the epoch.
    pub fn of(
        cron: Option<&str>,
        every: Option<Duration>,
        at: Option<Timestamp>,
        zone: &str,
    ) -> Result<Self, Mistake> {
        match (cron, every, at) {
            (Some(text), None, None) => {
                let cron = text.parse::<Cron>().map_err(|bad| Mistake::invalid(bad.to_string()));
                Ok(Self::Cron(cron.within("cron")?, Self::zone(zone)?))
            }
            (None, Some(interval), None) if (SHORTEST_INTERVAL..=MAX_DURATION).contains(&interval) => {
                Ok(Self::Every(interval, Timestamp::default()))
            }
            (None, Some(_), None) => {
                let cause = format!("must be from {} to 100 years", format_duration(SHORTEST_INTERVAL));
                Err(Mistake::invalid(cause).within("every"))
            }
            (None, None, Some(at)) => Ok(Self::At(at)),
            _ => Err(Mistake::invalid("a schedule needs exactly one of `cron`, `every` and `at`")),
        }
    }

    /// Checks a schedule's `timezone`.
    pub fn zone(name: &str) -> Result<Zone, Mistake> {
        name.parse().map_err(Mistake::invalid).within("timezone")
    }

    /// The same, with an interval that is also counted backwards from its origin, as far as this time.
    #[must_use]
    pub fn reaching_back_to(self, time: Timestamp) -> Self {
        let Self::Every(interval, origin) = self else { return self };
        let back = (periods(interval, time, origin) + 1) * interval.as_millis() as u64;
        Self::Every(interval, Timestamp::from_millis(origin.as_millis().saturating_sub_unsigned(back)))
    }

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
