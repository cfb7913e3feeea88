//! How large a batch may be and how long it may take, which follow the speed of the links.

use std::time::Duration;

const LEAST_BYTES: usize = 64 << 10;
const MOST_BYTES: usize = 4 << 20;
const LEAST_PATIENCE: Duration = Duration::from_secs(5);
const MOST_PATIENCE: Duration = Duration::from_secs(40);
/// After a batch that the server has answered within this, the next may be twice as large.
const QUICK: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Pace {
    /// A batch has at most this much, unless its first row alone has more.
    pub bytes: usize,
    /// How long a batch waits for the server. Its open transaction holds back the user's vacuum.
    pub patience: Duration,
}

impl Pace {
    pub const FULL: Self = Self { bytes: MOST_BYTES, patience: LEAST_PATIENCE };

    /// Takes account of how long a batch has waited for the server, with or without an answer.
    pub fn note_wait(&mut self, waited: Duration) {
        self.patience = (waited * 2).clamp(LEAST_PATIENCE, MOST_PATIENCE);
        if waited < QUICK {
            self.bytes = (self.bytes * 2).min(MOST_BYTES);
        }
    }

    /// A link that is too slow for a batch looks like an outage, and would be too slow for it again.
    pub fn note_failure(&mut self) {
        self.bytes = LEAST_BYTES;
    }
}
