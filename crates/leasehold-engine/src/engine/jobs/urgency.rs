//! Which of a job's tasks goes first: the one with the longest path of steps behind it.
//!
//! Within a chain it is the other way round, so that an item that has begun gets to its end. All its steps count
//! the path behind the first, and the later ones go before the earlier.

use std::cmp::Reverse;
use std::ops::Bound;

use leasehold_model::TaskState;
use leasehold_model::limits::CHAIN_STEPS;
use leasehold_record::outline::Outline;

use super::{Job, StepRun};
use crate::engine::Engine;
use crate::engine::task::Task;

/// A task looks this many steps over for a more urgent one that can start, so that a start has a bounded cost.
const STEPS_LOOKED_AT: usize = 16;

/// A task in line, by its priority, its urgency, its step and its sequence number. The most urgent come first.
pub(super) type Urgent = (Reverse<i32>, Reverse<u32>, u32, u64);

pub(super) fn assign(outline: &Outline, runs: &mut [StepRun]) {
    let steps = || outline.steps.iter().enumerate().filter(|(_, step)| step.is_ordinary());
    let mut behind = vec![0_u32; runs.len()];
    for (position, step) in steps().rev() {
        for earlier in step.comes_after() {
            behind[earlier as usize] = behind[earlier as usize].max(behind[position] + 1);
        }
    }
    for (position, step) in steps() {
        runs[position].urgency = match step.rules.follows {
            Some(earlier) => runs[earlier as usize].urgency.saturating_add(1),
            None => behind[position].saturating_mul(CHAIN_STEPS as u32),
        };
    }
}

impl Job {
    /// Nothing for a task that goes before no other, as all those of a plain fan-out do.
    pub(super) fn entry_of(&self, task: &Task) -> Option<Urgent> {
        let position = task.member()?.step;
        let urgency = self.steps[position as usize].urgency;
        (urgency > 0).then_some((Reverse(task.profile.priority), Reverse(urgency), position, task.id.seq()))
    }
}

impl Engine {
    /// A task has joined its line, or has left it.
    pub(in crate::engine) fn note_in_line(&mut self, seq: u64, is_in_line: bool) {
        let task = &self.tasks[&seq];
        let Some(job) = task.job().and_then(|job| self.jobs.get_mut(&job)) else { return };
        match job.entry_of(task) {
            Some(entry) if is_in_line => _ = job.urgent.insert(entry),
            Some(entry) => _ = job.urgent.remove(&entry),
            None => {}
        }
    }

    /// The first ready task of each of some steps that go before this task's, the most urgent first. Nothing goes
    /// before a task that has begun.
    pub(in crate::engine) fn tasks_before<'a>(&'a self, task: &'a Task) -> impl Iterator<Item = u64> {
        let member = task.member().filter(|_| task.progress().last_number() == 0);
        member.into_iter().flat_map(move |member| {
            let (job, priority) = (self.job(member.job.seq()), Reverse(task.profile.priority));
            let own = Reverse(job.step(member.step).1.urgency);
            let after =
                move |bound| job.urgent.range((Bound::Excluded(bound), Bound::Unbounded)).next().copied();
            let firsts = std::iter::successors(
                after((priority, Reverse(u32::MAX), 0, 0)),
                move |&(priority, urgency, step, _)| after((priority, urgency, step, u64::MAX)),
            );
            let firsts = firsts
                .take_while(move |&(its_priority, urgency, ..)| its_priority == priority && urgency < own);
            firsts
                .take(STEPS_LOOKED_AT)
                .map(|(.., seq)| seq)
                .filter(|&seq| self.task(seq).state() == TaskState::Ready)
        })
    }
}
