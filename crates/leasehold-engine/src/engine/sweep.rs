//! The safety net: settling disagreements between the store, memory and workers that no event explains.
//!
//! It runs on `stale_after` alone. No task's `timeout` has a part in it.

use std::collections::BTreeSet;

use leasehold_model::{Token, code};
use leasehold_wire::{Holdings, StopReason, ToWorker};

use super::Engine;
use super::clocks::Timer;
use crate::placement::WorkerKey;

impl Engine {
    pub(super) fn schedule_sweep(&mut self) {
        let period = self.settings.sweep_period().max(std::time::Duration::from_millis(1));
        self.clocks.move_timer(Timer::Sweep, None, Some(self.clocks.now() + period));
    }

    /// Asks the store for its claimed tasks, so that any that memory lacks is loaded and watched.
    pub(super) fn sweep(&mut self) {
        self.lookups.ask_for_claims();
        self.forget_absent_pollers();
        self.forget_old_records();
        self.roster.forget_old(self.clocks.wall());
        self.requests.forget_old(self.clocks.wall());
        self.schedule_sweep();
    }

    /// Asks a worker what it holds. Each is asked on a heartbeat of its own, which spreads the work.
    ///
    /// The question follows on the stream every grant made so far, so the answer must cover those.
    pub(super) fn audit_if_due(&mut self, key: WorkerKey) {
        let worker = &self.fleet[key];
        if worker.audit.is_none() && worker.next_audit <= self.clocks.now() {
            let (leases, next) = (self.leases_of(key), self.clocks.now() + self.settings.sweep_period());
            self.fleet.edit(key, |worker| (worker.audit, worker.next_audit) = (Some(leases), next));
            self.tell(key, ToWorker::Audit);
        }
    }

    pub(super) fn inventory(&mut self, key: WorkerKey, holdings: Holdings) {
        let Some(expected) = self.fleet.edit(key, |worker| worker.audit.take()) else { return };
        let held: BTreeSet<&Token> = holdings.running.iter().chain(&holdings.ended).collect();
        for lease in expected {
            let is_orphan = self.fleet[key].leases.contains(&lease) && {
                let task = self.task(lease.seq);
                !held.contains(&task.token(task.attempt(lease.attempt)))
            };
            if is_orphan {
                self.rare_events.swept_closed += 1;
                self.lose(lease, code::ORPHANED, "was alive but did not hold the lease");
            }
        }
        let known = self.fleet[key].strays.clone();
        self.stop_what_must_not_run(key, &holdings.running);
        self.rare_events.swept_stopped += self.fleet[key].strays.difference(&known).count() as u64;
    }

    /// Tells a worker to stop each of its running attempts that has no lease, or is stopping.
    pub(super) fn stop_what_must_not_run(&mut self, key: WorkerKey, running: &[Token]) {
        let mut strays = BTreeSet::new();
        for &token in running {
            let attempt = self.open_attempt(token).filter(|_| self.fleet[key].leases.contains(&token.into()));
            let reason = attempt.map_or(Some(StopReason::Lost), |attempt| attempt.stopping);
            if attempt.is_none() {
                strays.insert(token);
            }
            if let Some(reason) = reason {
                self.tell(key, ToWorker::Stop(token, reason));
            }
        }
        self.fleet.edit(key, |worker| worker.strays = strays);
        self.lines.stir_for(&self.fleet, key);
    }
}
