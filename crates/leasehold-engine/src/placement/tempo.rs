//! How quickly a worker has lately got through commands.

use std::collections::VecDeque;
use std::time::Duration;

/// A command that runs for less than this is short.
const SHORT: Duration = Duration::from_millis(50);
/// So many short ones must succeed in a row before anything is granted ahead.
const STREAK: u8 = 8;
/// A worker is granted as many ahead as it has finished within this time, so they start within about as long.
const WINDOW: Duration = Duration::from_millis(30);
const MOST_AHEAD: usize = 64;

#[derive(Default)]
pub(crate) struct Tempo {
    streak: u8,
    /// When the latest of the streak have ended, on the lease clock.
    ends: VecDeque<Duration>,
}

impl Tempo {
    /// A command has ended. A quick failure is no reason to feed a worker faster, nor to stop doing so.
    pub(crate) fn note_end(&mut self, now: Duration, lasted: Duration, has_succeeded: bool) {
        if lasted >= SHORT {
            *self = Self::default();
        } else if has_succeeded {
            self.streak = self.streak.saturating_add(1);
            if self.ends.len() == MOST_AHEAD {
                self.ends.pop_front();
            }
            self.ends.push_back(now);
        }
    }

    /// How many leases it may have beyond its slots.
    pub(crate) fn depth(&self, now: Duration) -> usize {
        let old = self.ends.partition_point(|end| *end + WINDOW < now);
        if self.streak < STREAK { 0 } else { self.ends.len() - old }
    }
}
