//! Telling the user why, when nothing has started for a while.

use std::time::{Duration, Instant};

use leasehold_client::{WaitReason, Why};

use super::Run;
use crate::terminal::text;

/// How long work may stand still before the scheduler is asked why, and again between askings.
pub const QUIET: Duration = Duration::from_secs(3);

/// Remembers what has been said, since a message that counts down must not be repeated.
pub struct Stall {
    since: Instant,
    told: Option<String>,
}

impl Stall {
    pub fn new() -> Self {
        Self { since: Instant::now(), told: None }
    }

    /// Something has started or ended.
    pub fn moved(&mut self) {
        self.since = Instant::now();
    }

    /// Whether it is time to ask. If so, the wait for the next time begins.
    pub fn is_due(&mut self) -> bool {
        let due = self.since.elapsed() >= QUIET;
        if due {
            self.moved();
        }
        due
    }

    /// Prints the reason, unless it is no wait or is the one that was printed last.
    pub fn tell(&mut self, run: &Run, who: &str, why: &Why) {
        let Some(line) = describe(run, who, why) else { return };
        let key = Some(format!("{who} {}", why.reason));
        if self.told != key {
            run.screen.note(line);
            self.told = key;
        }
    }
}

pub fn describe(run: &Run, who: &str, why: &Why) -> Option<String> {
    use WaitReason::{Children, Final, Receiving, Running, Sleeping};
    let reason = why.reason.parse();
    // A task that waits by its own wish is not held up, and the attendant says what it waits for.
    if matches!(reason, Ok(Running | Final | Sleeping | Receiving | Children)) {
        return None;
    }
    let mut line = format!("{who} is waiting ({}): {}", text::safe(&why.reason), text::safe(&why.message));
    if let (Ok(WaitReason::NoWorker), Some((url, store))) = (reason, &run.embedded) {
        line += &format!(
            "\nTo add a worker that fits: leasehold worker --server {url} --token-file {}",
            store.token_file().display()
        );
    }
    Some(line)
}
