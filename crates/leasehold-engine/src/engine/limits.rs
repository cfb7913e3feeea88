//! Setting a limit, and the upkeep of the names that patterns stand for.

use std::sync::Arc;
use std::time::Duration;

use leasehold_model::LimitSpec;

use super::Engine;
use crate::Reply;

/// A pattern may stand for a million names. They are looked at a part at a time, so that heartbeats are answered.
const NAMES_PER_STEP: usize = 2000;

impl Engine {
    pub(super) fn set_limit(&mut self, name: Arc<str>, spec: Option<LimitSpec>) -> Reply {
        for affected in self.limits.set(&name, spec) {
            self.stir_limit(&affected);
        }
        Reply::Limits(vec![self.limits.view(&name)])
    }

    /// Looks again at names whose pattern has changed, and forgets those that are idle.
    pub(super) fn tend_limits(&mut self) {
        for _ in 0..NAMES_PER_STEP {
            if let Some(name) = self.limits.next_to_review() {
                self.stir_limit(&name);
            } else if !self.limits.fade_one(self.clocks.wall()) {
                break;
            }
        }
    }

    /// How long until [`tend_limits`](Self::tend_limits) has something to do.
    pub(super) fn until_limits_need_tending(&self) -> Option<Duration> {
        if self.limits.is_reviewing() {
            return Some(Duration::ZERO);
        }
        self.limits.next_fade().map(|at| at.since(self.clocks.wall()))
    }
}
