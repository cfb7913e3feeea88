//! What the worker watches in an attempt: its signs of life, and what it has used.

use std::time::Duration;

use leasehold_model::Usage;

use super::{Event, Verbs};

/// While this lives, the attempt waits for the worker to move its files.
pub(super) struct MovingFiles(Verbs);

impl Drop for MovingFiles {
    fn drop(&mut self) {
        self.0.state().moving_files -= 1;
    }
}

impl Verbs {
    pub(super) fn moving_files(&self) -> MovingFiles {
        self.state().moving_files += 1;
        MovingFiles(self.clone())
    }

    /// The attempt has shown that it lives.
    pub fn note_sign(&self) {
        self.state().signs += 1;
    }

    /// A number that grows with each use of a verb. There is none while the attempt waits for the worker or a server.
    pub(in crate::worker) fn signs_of_life(&self) -> Option<u64> {
        let state = self.state();
        let is_held_up = state.is_loading
            || !state.calls.is_empty()
            || !state.waits.is_empty()
            || state.moving_files > 0
            || (state.stored < state.last_note && state.broken.is_none());
        (!is_held_up).then_some(state.signs)
    }

    /// Stops the attempt as a timeout does, and has it fail for having been idle for this long.
    pub(in crate::worker) fn fail_as_idle(&self, limit: Duration) {
        let mut state = self.state();
        if !self.0.stop.is_cancelled() && !state.has_ended {
            state.idle_for = Some(limit);
            self.0.stop.cancel();
            self.0.changed.notify_waiters();
        }
    }

    /// Says what the attempt's processes have used, for its report.
    pub fn set_usage(&self, usage: Usage) {
        self.state().usage = Some(usage);
    }

    /// Tells the server of that now. It may be lost.
    pub fn show_usage(&self) {
        self.0.worker.events.send(Event::Usage(self.0.token));
    }

    pub(in crate::worker) fn usage(&self) -> Option<Usage> {
        self.state().usage
    }
}
