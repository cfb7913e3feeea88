//! Roughly the bytes that things take, in memory or in a reply, and a budget to spend them from.

use leasehold_model::{Failure, Json};
use leasehold_record::{AttemptRecord, Progress};

pub(crate) fn of_json(json: Option<&Json>) -> usize {
    json.map_or(0, |json| json.as_str().len())
}

fn of_failure(failure: Option<&Failure>) -> usize {
    failure.map_or(0, |failure| failure.code.len() + failure.message.len())
}

pub(crate) fn of_attempts(attempts: &[AttemptRecord]) -> usize {
    let of_attempt = |attempt: &AttemptRecord| {
        let devices: usize =
            attempt.devices.values().flatten().map(|unit| size_of::<String>() + unit.len()).sum();
        let error = of_failure(attempt.end.as_ref().and_then(|end| end.error.as_ref()));
        size_of::<AttemptRecord>() + attempt.worker.len() + devices + error
    };
    attempts.iter().map(of_attempt).sum()
}

pub(crate) fn of_progress(progress: &Progress) -> usize {
    let suspension = progress.course.suspension.as_ref().map_or(0, |suspension| {
        let topics = suspension.topics.iter().map(|topic| size_of::<String>() + topic.len());
        topics.sum::<usize>() + size_of_val(suspension.children.as_slice())
    });
    size_of::<Progress>()
        + of_attempts(&progress.attempts)
        + of_failure(progress.error.as_deref())
        + suspension
}

/// What a saved value, a message or an event takes besides its name, its topic and its value.
pub(crate) const CONTEXT_ITEM: usize = 160;

/// Room for some bytes. The first item always fits, so whoever goes on from where it ended gets further.
pub(crate) struct Budget {
    left: usize,
    is_untouched: bool,
}

impl Budget {
    pub const fn new(bytes: usize) -> Self {
        Self { left: bytes, is_untouched: true }
    }

    pub const fn fits(&self, bytes: usize) -> bool {
        self.is_untouched || bytes <= self.left
    }

    pub const fn spend(&mut self, bytes: usize) {
        (self.left, self.is_untouched) = (self.left.saturating_sub(bytes), false);
    }

    /// Spends the bytes if they fit.
    pub const fn take(&mut self, bytes: usize) -> bool {
        let fits = self.fits(bytes);
        if fits {
            self.spend(bytes);
        }
        fits
    }
}
