//! What a task's job means for it: whether it may start, and what it is given.

use std::sync::Arc;

use leasehold_model::{TaskState, When};
use leasehold_record::Member;
use leasehold_record::outline::Trigger;

use super::{Job, Phase};
use crate::Need;
use crate::engine::Engine;
use crate::engine::task::Task;
use crate::engine::why::some_of;

/// What a job adds to the grant of one of its tasks.
#[derive(Default)]
pub(in crate::engine) struct Given {
    pub needs: Option<Arc<[Need]>>,
    pub is_cleanup: bool,
    /// Roughly the bytes of its spec and of its needs' outputs.
    pub weight: usize,
}

impl Job {
    /// What the tasks of a step are told of their needs, and roughly the bytes of that with the outputs.
    fn needs_of(&self, position: u32) -> (Arc<[Need]>, usize) {
        let step = self.step(position).0;
        let sees_states = matches!(step.trigger, Trigger::Needs(When::Always) | Trigger::Cleanup);
        let mut weight = 0;
        let need = |&position: &u32| {
            let (step, run) = self.step(position);
            let state = match run.phase {
                Phase::Done(state) => state,
                // After a restart an empty list is read again, while what needs it goes on.
                Phase::Expanding(_) => TaskState::Succeeded,
                Phase::Closed | Phase::Open => TaskState::Waiting,
            };
            let nulls = "null,".len() as u64 * (run.tasks.end - run.tasks.start);
            weight += 2 * step.name.len() + (run.output_weight + nulls) as usize;
            let (name, tasks) = (step.name.clone(), run.tasks.clone());
            Need { name, tasks, fans_out: step.each.is_some(), state: sees_states.then_some(state) }
        };
        (step.needs.iter().map(need).collect(), weight)
    }
}

impl Engine {
    /// They are not while its job has yet to be loaded.
    pub(in crate::engine) fn needs_are_met(&self, task: &Task) -> bool {
        task.member().is_none_or(|member| {
            self.jobs.get(&member.job.seq()).is_some_and(|job| job.step(member.step).1.phase == Phase::Open)
        })
    }

    pub(in crate::engine) fn given_to(&mut self, member: Member) -> Given {
        let job = self.job_mut(member.job.seq());
        let (step, run) = job.step(member.step);
        let (spec_weight, is_cleanup) =
            (job.record.outline.spec_weight(step), step.trigger == Trigger::Cleanup);
        if !step.needs.is_empty() && run.needs.is_none() {
            job.steps[member.step as usize].needs = Some(job.needs_of(member.step));
        }
        let (needs, weight) = job.step(member.step).1.needs.clone().unzip();
        Given { needs, is_cleanup, weight: spec_weight + weight.unwrap_or(0) }
    }

    /// Names what a task of a closed step waits for.
    pub(in crate::engine) fn unmet_needs(&self, member: Member) -> String {
        let job = self.job(member.job.seq());
        let (step, run) = job.step(member.step);
        let needs = step.waits_for().map(|need| job.step(need));
        let unmet = needs.filter(|(_, run)| !matches!(run.phase, Phase::Done(_)));
        let names = unmet.map(|(need, run)| match run.tasks.end - run.tasks.start {
            0 => format!("{} (not fanned out yet)", need.name),
            1 => format!("{} ({})", need.name, self.task(run.tasks.start).state()),
            all => format!("{} ({} of {all} unfinished)", need.name, run.unfinished),
        });
        match step.trigger {
            Trigger::Commit => "all the job's tasks to succeed".into(),
            Trigger::Cleanup => "the job to fail or be cancelled".into(),
            Trigger::Needs(_) => some_of(names, run.needs_left as usize),
        }
    }

    /// A task's name within its job, and its id.
    pub(in crate::engine) fn label(&self, task: &Task) -> String {
        let Some(member) = task.member().filter(|_| !self.lacks_job(task)) else {
            return task.id.to_string();
        };
        let name = &self.job(member.job.seq()).step(member.step).0.name;
        let index = member.index.map(|index| format!("[{index}]")).unwrap_or_default();
        format!("{name}{index} ({})", task.id)
    }
}
