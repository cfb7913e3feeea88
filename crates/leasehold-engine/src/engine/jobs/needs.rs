//! What a task's job means for it: whether it may start, and what it is given.

use std::sync::Arc;

use leasehold_model::{Digest, Kept, TaskState, WaitReason, When, Why};
use leasehold_record::Member;
use leasehold_record::outline::{Step, Trigger};

use super::{Job, Phase};
use crate::Need;
use crate::engine::Engine;
use crate::engine::task::Task;
use crate::engine::why::some_of;

/// About what an item's state adds to its step's name.
const LAPSE_BYTES: usize = 24;
/// How many of a task's needs' tasks count in the choice of its worker.
const FIRST_INHERITED: usize = 16;

/// What a job adds to the grant of one of its tasks.
#[derive(Default)]
pub(in crate::engine) struct Given {
    pub needs: Option<Arc<[Need]>>,
    pub has_own_needs: bool,
    pub is_cleanup: bool,
    pub has_variables: bool,
    /// Roughly the bytes of its spec and of its needs' outputs.
    pub weight: usize,
}

/// What a task of this step is given of the files that one of its needs has kept. Those of a failure may be half
/// written, so only a task that runs whatever has happened gets them. A cleanup must not fail for any.
fn kept_for(step: &Step, need: &Task) -> Option<Kept> {
    need.progress().kept().filter(|_| match step.trigger {
        Trigger::Cleanup => false,
        Trigger::Needs(When::Always) => matches!(need.state(), TaskState::Succeeded | TaskState::Failed),
        _ => need.state() == TaskState::Succeeded,
    })
}

fn trees_passed<'a>(step: &Step, needs: impl Iterator<Item = &'a Task>) -> Option<Arc<[Digest]>> {
    let trees = Vec::from_iter(needs.filter_map(|need| Some(kept_for(step, need)?.tree)));
    (!trees.is_empty()).then(|| trees.into())
}

impl Job {
    /// What the tasks of a step are told of their needs, and roughly the bytes of that with the outputs.
    fn needs_of(&self, position: u32, engine: &Engine) -> (Arc<[Need]>, usize) {
        let (own, has_folder) = (self.step(position).0, self.scheduling(position).profile.has_folder);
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
            // A cleanup gets every step, and its grant has no room for the states of their items too.
            let lapses = run.lapses.clone().filter(|_| own.trigger != Trigger::Cleanup);
            weight += lapses.as_ref().map_or(0, |lapses| lapses.len() * (step.name.len() + LAPSE_BYTES));
            let state = self.tells_state(own, position).then_some(state);
            let tasks = run.tasks.clone().take_while(|_| has_folder).map(|task| engine.task(task));
            let kept = trees_passed(own, tasks);
            weight += kept.as_ref().map_or(0, |trees| trees.len() * Need::TREE_BYTES);
            Need {
                kept,
                name: step.name.clone(),
                tasks: run.tasks.clone(),
                fans_out: step.each.is_some(),
                state,
                lapses,
            }
        };
        (own.needs.iter().map(need).collect(), weight)
    }

    /// Whether the tasks of a step may run though this need has not succeeded, and so are told its state.
    fn tells_state(&self, step: &Step, need: u32) -> bool {
        matches!(step.trigger, Trigger::Needs(When::Always) | Trigger::Cleanup)
            || self.step(need).0.rules.may_fail.is_some()
            || self.scheduling(need).profile.demand.has_condition()
    }
}

impl Engine {
    /// They are not while its job has yet to be loaded.
    pub(in crate::engine) fn needs_are_met(&self, task: &Task) -> bool {
        task.member().is_none_or(|member| {
            let job = self.jobs.get(&member.job.seq());
            job.is_some_and(|job| {
                job.step(member.step).1.phase == Phase::Open && self.item_may_go(job, member)
            })
        })
    }

    pub(in crate::engine) fn given_to(&mut self, member: Member) -> Given {
        let job = self.job(member.job.seq());
        let (step, run) = job.step(member.step);
        let (spec_weight, is_cleanup) =
            (job.record.outline.spec_weight(step), step.trigger == Trigger::Cleanup);
        if !step.needs.is_empty() && run.needs.is_none() {
            let needs = job.needs_of(member.step, self);
            self.job_mut(member.job.seq()).steps[member.step as usize].needs = Some(needs);
        }
        let job = self.job(member.job.seq());
        let (step, run) = job.step(member.step);
        let (mut needs, weight) = run.needs.clone().unzip();
        let mut weight = spec_weight + weight.unwrap_or(0);
        let of_item = self.need_of_item(job, member);
        let has_own_needs = of_item.is_some();
        if let Some((need, bytes)) = of_item {
            needs = Some(needs.as_deref().unwrap_or_default().iter().cloned().chain([need]).collect());
            weight += bytes;
        }
        Given { needs, has_own_needs, is_cleanup, has_variables: step.rules.is_matrix, weight }
    }

    /// The task before this one in its chain, and the bytes of its output, unless that whole step is a need.
    fn need_of_item(&self, job: &Job, member: Member) -> Option<(Need, usize)> {
        let step = job.step(member.step).0;
        let earlier = step.rules.follows.filter(|earlier| !step.needs.contains(earlier))?;
        let task = self.task_of_item(job, earlier, member.index?)?;
        let (seq, bytes) = (task.id.seq(), task.progress().output_weight as usize);
        let need = Need {
            name: job.step(earlier).0.name.clone(),
            // Where there is no output, the store need not be asked for it.
            tasks: seq..seq + u64::from(bytes > 0),
            fans_out: false,
            state: job.tells_state(step, earlier).then(|| task.state()),
            lapses: None,
            kept: trees_passed(step, [task].into_iter()),
        };
        Some((need, bytes))
    }

    /// What the first few of a task's needs pass on to it.
    pub(in crate::engine) fn first_inherited(&self, task: &Task) -> Vec<Kept> {
        let Some(member) = task.member() else { return Vec::new() };
        let job = self.job(member.job.seq());
        let step = job.step(member.step).0;
        let of_item = step.rules.follows.and_then(|earlier| self.task_of_item(job, earlier, member.index?));
        let needs = step.needs.iter().take(FIRST_INHERITED).flat_map(|&need| job.step(need).1.tasks.clone());
        let tasks = of_item.into_iter().chain(needs.map(|need| self.task(need))).take(FIRST_INHERITED);
        tasks.filter_map(|need| kept_for(step, need)).collect()
    }

    /// Why the needs of a task are not met.
    pub(in crate::engine) fn explain_needs(&self, member: Member) -> Why {
        let job = self.job(member.job.seq());
        let is_open = job.step(member.step).1.phase == Phase::Open;
        (self.explain_turn(job)).or_else(|| is_open.then(|| self.explain_item(job, member))?).unwrap_or_else(
            || Why::new(WaitReason::Needs, format!("it waits for {}", self.unmet_needs(member))),
        )
    }

    /// Names what a task of a closed step waits for.
    fn unmet_needs(&self, member: Member) -> String {
        let job = self.job(member.job.seq());
        let (step, run) = job.step(member.step);
        let follows = step.rules.follows.filter(|&earlier| !job.step(earlier).1.phase.has_opened());
        let needs = step.waits_for().chain(follows).map(|need| job.step(need));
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
