//! Two sorts of idleness: an attempt's, which fails it, and the worker's, which may end it.

use std::collections::BTreeMap;
use std::time::Duration;

use leasehold_model::{Token, format_duration};
use serde::{Deserialize, Serialize};

use super::{Driver, LONGEST_SLEEP};
use crate::worker::event::Event;

/// An attempt is looked at this many times within its `idle_timeout`, and at least once a second.
const LOOKS: u32 = 10;
/// An idle worker stays this long after its start, so that whoever has started it sees it join.
const LEAST_STAY: Duration = Duration::from_secs(3);

/// For how long an attempt with an `idle_timeout` has shown no sign of life.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(in crate::worker) struct Quiet {
    limit: Duration,
    so_far: Duration,
    looked_at: Duration,
    /// The length of its log and the count of its verbs, as of then.
    signs: Option<(u64, u64)>,
}

impl Quiet {
    pub fn new(limit: Duration, now: Duration) -> Self {
        Self { limit, so_far: Duration::ZERO, looked_at: now, signs: Some((0, 0)) }
    }

    fn period(&self) -> Duration {
        (self.limit / LOOKS).clamp(Duration::from_millis(1), LONGEST_SLEEP)
    }

    /// Says whether the limit has passed.
    fn look(&mut self, now: Duration, signs: Option<(u64, u64)>) -> bool {
        // While the worker itself was held up, it could not have read what the attempt printed.
        let watched = now.saturating_sub(std::mem::replace(&mut self.looked_at, now)).min(2 * self.period());
        let is_unchanged = std::mem::replace(&mut self.signs, signs) == signs && signs.is_some();
        self.so_far = if is_unchanged { self.so_far + watched } else { Duration::ZERO };
        self.so_far >= self.limit
    }
}

#[derive(Default)]
pub(super) struct Idleness {
    pub attempts: BTreeMap<Token, Quiet>,
    /// When one of those is next to be looked at.
    pub look_at: Duration,
    /// For how long the worker may have nothing to do, and since when that has been so.
    pub exit_after: Option<Duration>,
    pub since: Option<Duration>,
    pub began: Duration,
}

impl Idleness {
    pub fn watch(&mut self, token: Token, quiet: Quiet) {
        self.look_at = self.look_at.min(quiet.looked_at + quiet.period());
        self.attempts.insert(token, quiet);
    }

    fn exit_at(&self) -> Option<Duration> {
        Some(self.since?.saturating_add(self.exit_after?).max(self.began + LEAST_STAY))
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.exit_at().into_iter().chain((!self.attempts.is_empty()).then_some(self.look_at)).min()
    }
}

impl Driver {
    pub(super) fn watch_idleness(&mut self, now: Duration) {
        if !self.idleness.attempts.is_empty() && now >= self.idleness.look_at {
            self.look_at_attempts(now);
        }
        let Some(after) = self.idleness.exit_after else { return };
        let is_idle = self.attempts.is_empty() && !self.holder.is_upgrading();
        self.idleness.since = is_idle.then(|| self.idleness.since.unwrap_or(now));
        if self.idleness.exit_at().is_some_and(|at| now >= at) {
            tracing::info!("leaving, with nothing to do for {}", format_duration(after));
            self.idleness.exit_after = None;
            self.events.send(Event::Drain);
        }
    }

    fn look_at_attempts(&mut self, now: Duration) {
        let Idleness { attempts, look_at, .. } = &mut self.idleness;
        attempts.retain(|token, quiet| {
            let Some((log, Some(verbs))) = self.attempts.get(token).map(|it| (&it.log, &it.verbs)) else {
                return false;
            };
            let is_overdue = now >= quiet.looked_at + quiet.period()
                && quiet.look(now, verbs.signs_of_life().map(|count| (log.length(), count)));
            if is_overdue {
                tracing::info!(
                    "stopping attempt {} of {}: it has been idle for too long",
                    token.attempt,
                    token.task
                );
                verbs.fail_as_idle(quiet.limit);
            }
            !is_overdue
        });
        *look_at =
            attempts.values().map(|quiet| quiet.looked_at + quiet.period()).min().unwrap_or(Duration::MAX);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn only_time_that_the_worker_has_watched_counts() {
        let mut quiet = Quiet::new(10 * SECOND, Duration::ZERO);
        let mut first_overdue =
            |times: std::ops::Range<u32>, signs| times.into_iter().find(|at| quiet.look(*at * SECOND, signs));
        assert_eq!(first_overdue(1..10, Some((0, 0))), None);
        // It prints, and then waits for a server.
        assert_eq!(first_overdue(10..19, Some((5, 0))), None);
        assert_eq!(first_overdue(19..100, None), None);
        assert_eq!(first_overdue(100..102, Some((5, 1))), None);
        // The worker is frozen for a long time, which counts as two looks.
        assert_eq!(first_overdue(1000..1100, Some((5, 1))), Some(1007));
    }
}
