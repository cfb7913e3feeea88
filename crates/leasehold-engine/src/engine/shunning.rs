//! Keeping a retry away from the workers that have failed it.
//!
//! A machine that fails everything at once always has a free slot, so it would get every retry and use them all up.
//! So a retry waits for a worker that has not failed it, however busy, as long as there is one. It waits for one
//! `retry_patience`, and goes on waiting, up to a bound, only while a worker that has failed it fails all else too.
//!
//! None of this is stored. A new server knows only where a task's last attempt ran, and prefers another free worker.

use std::collections::BTreeSet;
use std::time::Duration;

use leasehold_model::{SeqMap, TaskState, WorkerId};

use super::Engine;
use super::clocks::Timer;
use super::resting::Lapse;
use super::task::Task;
use crate::invariant::{Checked, ensure};
use crate::placement::{Bars, Shunned, Worker};

/// A retry waits for at most this many times `retry_patience`.
const MOST_SPELLS: u32 = 30;

/// The unfinished tasks that a known worker has failed.
pub(super) type Retries = SeqMap<u64, Retry>;

#[derive(Default)]
pub(super) struct Retry {
    /// The latest failure on each of the last few workers, oldest first.
    lapses: Vec<Lapse>,
    wait: Wait,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Wait {
    /// The task has not been ready since its last failure.
    #[default]
    Undecided,
    Until {
        timer: Duration,
        spell: u32,
    },
    Over,
}

impl Retry {
    fn shunned(&self) -> Shunned {
        Shunned::of(self.lapses.iter().map(|lapse| lapse.worker))
    }
}

impl Engine {
    /// An attempt of an unfinished task has just failed on this worker.
    pub(super) fn note_failure(&mut self, seq: u64, worker: WorkerId) {
        if self.settings.retry_patience.is_zero() {
            return;
        }
        let lapse = self.note_lapse(worker);
        self.end_shunning(seq);
        let retry = self.retries.entry(seq).or_default();
        retry.lapses.retain(|earlier| earlier.worker != worker);
        retry.lapses.push(lapse);
        retry.lapses.drain(..retry.lapses.len().saturating_sub(Shunned::MOST));
        retry.wait = Wait::Undecided;
    }

    /// A task has become final, or an attempt of it has succeeded. Gives its failures so far.
    pub(super) fn forget_failures(&mut self, seq: u64) -> Vec<Lapse> {
        if self.retries.is_empty() {
            return Vec::new();
        }
        self.end_shunning(seq);
        self.retries.remove(&seq).map(|retry| retry.lapses).unwrap_or_default()
    }

    /// The workers that a task keeps away from now.
    pub(super) fn shunned_by(&self, seq: u64) -> Shunned {
        let retry = if self.retries.is_empty() { None } else { self.retries.get(&seq) };
        retry.filter(|retry| matches!(retry.wait, Wait::Until { .. })).map(Retry::shunned).unwrap_or_default()
    }

    /// For how long it does so at the least, and at the most.
    pub(super) fn shunning_left(&self, seq: u64) -> Option<(Duration, Duration)> {
        let Wait::Until { timer, spell } = self.retries.get(&seq)?.wait else { return None };
        let left = timer.saturating_sub(self.clocks.now());
        Some((left, left + self.settings.retry_patience * (MOST_SPELLS - spell)))
    }

    /// Begins the wait of a retry that has become ready, and ends that of one which no longer is.
    pub(super) fn settle_shunning(&mut self, seq: u64) {
        let Some(retry) = self.retries.get(&seq) else { return };
        let task = self.task(seq);
        match (retry.wait, task.state() == TaskState::Ready) {
            (Wait::Undecided, true) if self.has_other_worker(task, retry.shunned()) => self.shun(seq, 1),
            (Wait::Undecided, true) => self.set_wait(seq, Wait::Over),
            (Wait::Until { .. }, false) => self.end_shunning(seq),
            _ => {}
        }
    }

    /// The caller settles the task, or has taken it out of its line.
    pub(super) fn end_shunning(&mut self, seq: u64) {
        if !self.shunned_by(seq).is_empty() {
            self.set_wait(seq, Wait::Over);
        }
    }

    pub(super) fn retry_timer(&mut self, seq: u64) {
        let retry = &self.retries[&seq];
        let is_suspect = retry.lapses.iter().any(|lapse| self.fails_everything(lapse.worker));
        match retry.wait {
            Wait::Until { spell, .. }
                if spell < MOST_SPELLS
                    && is_suspect
                    && self.has_other_worker(self.task(seq), retry.shunned()) =>
            {
                self.shun(seq, spell + 1);
            }
            _ => {
                self.set_wait(seq, Wait::Over);
                self.settle(seq);
            }
        }
    }

    fn shun(&mut self, seq: u64, spell: u32) {
        self.set_wait(seq, Wait::Until { timer: self.clocks.now() + self.settings.retry_patience, spell });
    }

    fn set_wait(&mut self, seq: u64, wait: Wait) {
        let retry = self.retries.get_mut(&seq).expect("only a task that has failed has a wait");
        let timer = |wait| if let Wait::Until { timer, .. } = wait { Some(timer) } else { None };
        self.clocks.move_timer(
            Timer::Retry(seq),
            timer(std::mem::replace(&mut retry.wait, wait)),
            timer(wait),
        );
    }

    /// Whether a worker that is none of these could run the task, now or once it has room.
    fn has_other_worker(&self, task: &Task, shunned: Shunned) -> bool {
        let (queue, tenant, demand) = (&*task.profile.queue, &*task.profile.tenant, &task.profile.demand);
        let mut crews = self.fleet.crew(queue, Some(tenant)).chain(self.fleet.crew(queue, None));
        let is_in_crew = crews.any(|key| {
            let worker = &self.fleet[key];
            !shunned.has(worker.id()) && !self.is_silent(worker) && worker.unsuited(demand).is_none()
        });
        let could_run = |id: Option<WorkerId>, worker: &Worker| {
            !shunned.has(id)
                && worker.preference(queue).is_some()
                && worker.offer().tenant.as_deref().is_none_or(|own| own == tenant)
                && worker.unsuited(demand).is_none()
                && self.bars_for(id, &worker.name) == Bars::default()
        };
        is_in_crew
            || self.present_pollers().any(|(id, worker, _)| could_run(Some(id), worker))
            || self.fleet.iter().any(|(_, worker)| worker.is_upgrading() && could_run(worker.id(), worker))
    }

    /// Adds the timers that should be set.
    pub(super) fn check_retries(&self, timers: &mut BTreeSet<(Duration, Timer)>) -> Checked {
        for (&seq, retry) in &self.retries {
            let state = self.tasks.get(&seq).map(|task| task.state()).filter(|state| !state.is_final());
            ensure!(state.is_some(), "the failures of task {seq} are kept, though it has ended");
            if let Wait::Until { timer, .. } = retry.wait {
                ensure!(
                    state == Some(TaskState::Ready),
                    "task {seq} waits for another worker, and is not ready"
                );
                timers.insert((timer, Timer::Retry(seq)));
            }
        }
        Ok(())
    }
}
