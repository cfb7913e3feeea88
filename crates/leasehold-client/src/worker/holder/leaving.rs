//! Draining, handing back, and deciding when the worker may exit.

use std::time::Duration;

use leasehold_wire::FromWorker;

use super::reports::{Disk, Ended};
use super::{Action, Fatal, Grant, Holder, Link};

/// How long a server has to close the session after a goodbye.
const GOODBYE_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    Working,
    Draining { until: Option<Duration> },
    HandingBack,
    Exited,
}

impl Mode {
    pub fn deadline(self) -> Option<Duration> {
        match self {
            Self::Draining { until } => until,
            _ => None,
        }
    }
}

impl<G: Grant> Holder<G> {
    /// Takes no more work, and exits when what is running has ended.
    pub fn drain(&mut self, now: Duration) {
        self.begin_drain(now);
        self.leave_if_done(now);
    }

    /// Takes no more work, stops what is running, and exits.
    pub fn hand_back(&mut self, now: Duration) {
        self.begin_drain(now);
        if let Mode::Draining { .. } = self.mode {
            self.mode = Mode::HandingBack;
            self.stop_all();
        }
        self.leave_if_done(now);
    }

    /// Whether it is to exit as soon as it can.
    pub fn is_handing_back(&self) -> bool {
        self.mode == Mode::HandingBack
    }

    /// How many results would be lost if the process ended now.
    pub fn results_at_risk(&self) -> usize {
        self.ended.values().filter(|ended| ended.disk != Disk::Saved).count()
    }

    /// How many results wait in the folder for a server.
    pub fn results_saved(&self) -> usize {
        self.ended.len() - self.results_at_risk()
    }

    fn begin_drain(&mut self, now: Duration) {
        if self.mode == Mode::Working {
            self.mode = Mode::Draining { until: self.config.drain_timeout.map(|t| now.saturating_add(t)) };
            if self.link.is_open() {
                self.send(FromWorker::Drain);
            }
            self.tend_ahead(now);
        }
    }

    pub(super) fn give_up(&mut self, now: Duration, fatal: Fatal) {
        self.fatal = Some(fatal);
        self.link = Link::Closed;
        self.hand_back(now);
    }

    pub(super) fn leave_if_done(&mut self, now: Duration) {
        if matches!(self.mode, Mode::Working | Mode::Exited) || !self.running.is_empty() {
            return;
        }
        match self.link {
            Link::Open(_) if self.ended.is_empty() => {
                self.send(FromWorker::Goodbye);
                self.link = Link::Parting { give_up_at: now + GOODBYE_PATIENCE };
            }
            Link::Open(_) | Link::Parting { .. } => {}
            _ if self.may_leave_unheard() => {
                if matches!(self.link, Link::Connecting { .. } | Link::Greeting { .. }) {
                    self.actions.push_back(Action::HangUp);
                }
                (self.link, self.mode) = (Link::Closed, Mode::Exited);
                self.save_times.clear();
                self.context_times.clear();
                self.actions.push_back(Action::Exit(self.fatal.take().map_or(Ok(()), Err)));
            }
            _ => {}
        }
    }

    /// A result that is left behind is of use only if the worker is started again in time, so a drain waits.
    fn may_leave_unheard(&self) -> bool {
        let may_be_left = |ended: &Ended| self.mode == Mode::HandingBack && ended.disk != Disk::Saving;
        (matches!(self.link, Link::Closed) || self.dialer.has_tried_all())
            && self.ended.values().all(may_be_left)
            && !self.contexts.values().any(|context| context.notes.is_appending())
    }
}
