//! The time for which something ran, as against the time that has passed since it began.

use std::time::Duration;

use leasehold_api::StepAttempt;
use leasehold_model::Timestamp;

use crate::widgets::lasted;

/// A time during which some attempt or other was open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stretch {
    pub start: Timestamp,
    /// Absent while it goes on.
    pub end: Option<Timestamp>,
    /// Whether it begins with a task being tried again.
    pub is_retry: bool,
}

/// The stretches of some attempts, in order and apart.
pub(super) struct Running {
    pub stretches: Vec<Stretch>,
    is_sampled: bool,
}

impl Running {
    /// Between the first attempts of a sample, the tasks that it leaves out are taken to have run.
    pub(super) fn of(attempts: impl IntoIterator<Item = StepAttempt>, is_sampled: bool) -> Self {
        let stretches = attempts.into_iter().map(|attempt| Stretch {
            start: attempt.started_at,
            end: attempt.ended_at,
            is_retry: attempt.number > 1,
        });
        Self { stretches: merge(stretches.collect(), is_sampled), is_sampled }
    }

    /// When any of these ran.
    pub(super) fn together<'a>(parts: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let stretches = parts.clone().flat_map(|part| part.stretches.iter().copied()).collect();
        Self { stretches: merge(stretches, false), is_sampled: parts.into_iter().any(|part| part.is_sampled) }
    }

    pub(super) fn total(&self, now: Timestamp) -> Duration {
        self.stretches.iter().map(|stretch| stretch.end.unwrap_or(now).since(stretch.start)).sum()
    }

    /// The total in words, if anything has run.
    pub(super) fn describe(&self, now: Timestamp) -> Option<String> {
        let (start, has_ended) = (self.stretches.first()?.start, self.stretches.last()?.end.is_some());
        let (about, end) = (if self.is_sampled { "~" } else { "" }, start + self.total(now));
        Some(format!("{about}{}", lasted(start, has_ended.then_some(end), end)))
    }
}

fn merge(mut stretches: Vec<Stretch>, is_sampled: bool) -> Vec<Stretch> {
    stretches.sort_by_key(|stretch| stretch.start);
    stretches.dedup_by(|next, last| {
        let joins = last.end.is_none_or(|end| next.start <= end) || (is_sampled && !next.is_retry);
        if joins {
            last.end = last.end.zip(next.end).map(|(one, other)| one.max(other));
        }
        joins
    });
    stretches
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub(crate) fn second(second: i64) -> Timestamp {
        Timestamp::from_millis(second * 1000)
    }

    /// Each attempt is its number, its start and its end.
    pub(crate) fn running(attempts: &[(u32, i64, Option<i64>)], is_sampled: bool) -> Running {
        let attempt = |&(number, start, end): &(u32, i64, Option<i64>)| StepAttempt {
            number,
            started_at: second(start),
            ended_at: end.map(second),
        };
        Running::of(attempts.iter().map(attempt), is_sampled)
    }

    #[test]
    fn time_counts_once_and_only_while_an_attempt_is_open() {
        let words = |attempts, is_sampled| running(attempts, is_sampled).describe(second(4000));
        assert_eq!(words(&[], false), None);
        let retried = [(2, 3600, Some(3605)), (1, 0, Some(10)), (1, 2, Some(4)), (1, 20, Some(25))];
        assert_eq!(words(&retried, false).unwrap(), "20s");
        assert_eq!(words(&retried, true).unwrap(), "~30s");
        assert_eq!(words(&[(1, 0, Some(10)), (2, 3990, None), (3, 3991, Some(3992))], false).unwrap(), "20s");
    }
}
