//! When a hook's next message may go. What happens meanwhile goes into that one message, so a storm makes few.

use std::time::Duration;

use tokio::time::Instant;

/// The least time between two messages.
const SPACING: Duration = Duration::from_millis(500);
/// So many messages may go at that pace. After those, one more is allowed each period.
const BURST: u32 = 10;
const PERIOD: Duration = Duration::from_secs(10);

pub(super) struct Pace {
    /// When the spacing after the last message ends.
    spaced_at: Instant,
    /// When the whole burst is allowed again.
    rested_at: Instant,
}

impl Pace {
    pub(super) fn new(now: Instant) -> Self {
        Self { spaced_at: now, rested_at: now }
    }

    /// A hook that `is_behind` has had more than one message holds, and would gain nothing by waiting.
    pub(super) fn next(&self, is_behind: bool) -> Instant {
        let allowed_at = self.rested_at.checked_sub((BURST - 1) * PERIOD).filter(|_| !is_behind);
        allowed_at.map_or(self.spaced_at, |at| at.max(self.spaced_at))
    }

    /// A message has gone.
    pub(super) fn note(&mut self, now: Instant) {
        self.spaced_at = now + SPACING;
        self.rested_at = (self.rested_at.max(now) + PERIOD).min(now + BURST * PERIOD);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_hour_of_failures_makes_a_burst_and_then_a_message_each_period() {
        let start = Instant::now();
        let (mut pace, mut now, mut sent) = (Pace::new(start), start, Vec::new());
        while now < start + 360 * PERIOD {
            pace.note(now);
            sent.push(now - start);
            now = pace.next(false);
        }
        assert_eq!(sent[BURST as usize - 1], (BURST - 1) * SPACING);
        assert_eq!(sent.len() as u32, BURST + 359);
        assert_eq!(pace.next(true), start + *sent.last().unwrap() + SPACING);
    }

    #[test]
    fn after_a_quiet_time_a_message_goes_at_once() {
        let start = Instant::now();
        let mut pace = Pace::new(start);
        (0..100).for_each(|_| pace.note(start));
        assert_eq!(pace.next(false), start + PERIOD);
    }
}
