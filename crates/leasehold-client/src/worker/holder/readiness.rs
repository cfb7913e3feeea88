//! Taking no work while attempts cannot start, and taking it again afterwards.

use std::time::Duration;

use leasehold_wire::{Abilities, FromWorker};

use super::{Grant, Holder, Mode};

impl<G: Grant> Holder<G> {
    /// Says why the worker cannot start attempts, or that it can again. What is running goes on.
    pub fn set_problem(&mut self, now: Duration, problem: Option<String>) {
        if std::mem::replace(&mut self.problem, problem) == self.problem || !self.link.is_open() {
            return;
        }
        if self.problem.is_some() || self.server_abilities.has(Abilities::READINESS) {
            self.say_readiness(now);
        } else if self.mode == Mode::Working {
            // Only a new hello ends a drain.
            self.drop_link(now, false);
        }
    }

    /// A server of the first release can only be told that the worker is draining.
    pub(super) fn say_readiness(&mut self, now: Duration) {
        if self.server_abilities.has(Abilities::READINESS) {
            self.send(FromWorker::Readiness(self.problem.clone()));
        } else if self.problem.is_some() {
            self.send(FromWorker::Drain);
        }
        self.say_upgrading(now);
    }
}
