//! Moving a job along: opening and closing its steps.

use std::sync::Arc;

use leasehold_model::{Failure, TaskState, When, code};
use leasehold_record::Member;
use leasehold_record::outline::Trigger;

use super::{Job, Phase, StepRun};
use crate::engine::task::Task;
use crate::engine::{Chore, Engine};

/// Whether a step that has opened without items is to succeed. It may have yet to close.
fn had_an_empty_list(run: &StepRun) -> bool {
    run.tasks.is_empty() && matches!(run.phase, Phase::Open | Phase::Done(TaskState::Succeeded))
}

impl Job {
    /// Why the tasks of an ordinary step are skipped, if they are, once all its needs are done.
    pub(super) fn obstacle_to(&self, position: u32) -> Option<Failure> {
        let step = self.step(position).0;
        let always = step.trigger == Trigger::Needs(When::Always);
        // Even with `when: always` a fan-out needs its list.
        let mut required = step.waits_for().filter(|&need| !always || Some(need) == step.source());
        required.find_map(|need| {
            let (step, run) = self.step(need);
            // Branches of a chain may each be within the allowance, and past it together.
            let is_past_allowance = step.rules.may_fail.is_some() && self.is_past_allowance(need);
            let how = if is_past_allowance {
                "has more failures than `may_fail` allows"
            } else {
                "did not succeed"
            };
            (is_past_allowance || !run.has_passed)
                .then(|| Failure::new(code::NEED_FAILED, format!("it needs {}, which {how}", step.name)))
        })
    }
}

impl Engine {
    /// All of a step's needs are done, and the step that it follows has opened.
    pub(in crate::engine) fn open_step(&mut self, seq: u64, position: u32) {
        let job = self.job(seq);
        let (step, run) = job.step(position);
        let (tasks, source) = (run.tasks.clone(), step.source());
        let always = step.trigger == Trigger::Needs(When::Always);
        let obstacle = job.obstacle_to(position);
        if tasks.is_empty() {
            let itemless = step.rules.follows.filter(|&earlier| self.item_count(job, earlier) == 0);
            if self.hands_items_on(job, position) {
                return self.read_list(seq, position, None);
            }
            let state = match itemless {
                _ if job.is_halted() || (job.progress.cause.is_some() && !always) => TaskState::Cancelled,
                _ if obstacle.is_some() => TaskState::Skipped,
                Some(earlier) if !had_an_empty_list(job.step(earlier).1) => TaskState::Skipped,
                None if source.is_some() => return self.read_list(seq, position, None),
                _ => TaskState::Succeeded,
            };
            return self.end_step(seq, position, state, state == TaskState::Succeeded);
        }
        if let Some(error) = obstacle {
            for task in tasks {
                self.skip_if_waiting(task, &error);
            }
        }
        self.let_run(seq, position);
    }

    /// Whether a stage gets its tasks even if they are not to run, so that a later one with `when: always` has its items.
    pub(super) fn hands_items_on(&self, job: &Job, position: u32) -> bool {
        let (step, run) = job.step(position);
        run.leads_to_always
            && !job.is_halted()
            && step.source().is_some_and(|source| job.step(source).1.has_passed)
            && step.rules.follows.is_some_and(|earlier| self.item_count(job, earlier) > 0)
    }

    /// Opens a step that has its tasks.
    pub(super) fn let_run(&mut self, seq: u64, position: u32) {
        let (step, run) = self.job(seq).step(position);
        let tasks = run.tasks.clone();
        if step.rules.follows.is_some() {
            tasks.clone().for_each(|task| self.skip_if_item_is_lost(task));
        }
        self.set_phase(seq, position, Phase::Open);
        let run = &mut self.job_mut(seq).steps[position as usize];
        run.needs = None;
        if run.unfinished == 0 {
            self.chores.push_back(Chore::CloseStep(seq, position));
        }
        for task in tasks {
            self.settle(task);
        }
    }

    pub(super) fn skip_if_waiting(&mut self, task: u64, error: &Failure) {
        if self.task(task).state() == TaskState::Waiting {
            self.finish(task, TaskState::Skipped, Some(error.clone()));
        }
    }

    pub(in crate::engine) fn member_finished(&mut self, member: Member, task: u64) {
        let seq = member.job.seq();
        // A job that is loaded later counts its tasks then.
        let Some(job) = self.jobs.get_mut(&seq) else { return };
        let run = &mut job.steps[member.step as usize];
        run.unfinished -= 1;
        run.output_weight += u64::from(self.tasks[&task].progress().output_weight);
        let rest = run.tasks.start + u64::from(run.finished_prefix)..run.tasks.end;
        run.finished_prefix += rest.take_while(|task| self.tasks[task].state().is_final()).count() as u32;
        let closes = run.unfinished == 0 && run.phase == Phase::Open;
        self.count_in_chain(member, task);
        // It goes first, so that nothing more is made ready.
        if self.stops_its_job(self.task(task)) {
            self.chores.push_front(Chore::Stop(seq, self.task(task).id));
        }
        self.chores.extend(closes.then_some(Chore::CloseStep(seq, member.step)));
    }

    /// Whether a step of a job that was cut short has attempts that have yet to stop. It stays open for those, so
    /// that a task with `when: always` does not tear down what they are using.
    pub(super) fn is_winding_down(&self, job: &Job, position: u32) -> bool {
        let tasks = &job.step(position).1.tasks;
        job.progress.cause.is_some()
            && self.leases.of_job(job.record.id.seq()).any(|lease| tasks.contains(&lease.seq))
    }

    /// Closes an open step, if all its tasks have ended.
    pub(in crate::engine) fn close_step(&mut self, seq: u64, position: u32) {
        let job = self.job(seq);
        let (step, run) = job.step(position);
        if run.phase != Phase::Open || run.unfinished > 0 || self.is_winding_down(job, position) {
            return;
        }
        let tasks = || run.tasks.clone().map(|task| self.task(task));
        // A step counts as left out only if all its tasks were.
        let severity = |task: &&Task| match task.state() {
            _ if task.is_left_out() => 0,
            TaskState::Skipped => 2,
            TaskState::Cancelled => 3,
            TaskState::Failed => 4,
            _ => 1,
        };
        let state = tasks().max_by_key(severity).map_or(TaskState::Succeeded, Task::state);
        let lapsed = || tasks().filter(|task| !task.has_passed());
        let has_passed = lapsed().all(|task| task.has_fallen() && !self.carries_only_an_error(task))
            && lapsed().count() as u64 <= job.allowance(position);
        let lapse = |task: &Task| {
            Some((task.member()?.index?, task.state())).filter(|_| task.state() != TaskState::Succeeded)
        };
        let may_lapse = step.rules.may_fail.is_some() || tasks().any(Task::is_left_out);
        let lapses = may_lapse.then(|| tasks().filter_map(lapse).collect::<Arc<[_]>>());
        self.end_step(seq, position, state, has_passed);
        self.job_mut(seq).steps[position as usize].lapses = lapses;
    }

    pub(super) fn end_step(&mut self, seq: u64, position: u32, state: TaskState, has_passed: bool) {
        self.set_phase(seq, position, Phase::Done(state));
        let job = self.jobs.get_mut(&seq).expect("a step's job is in memory");
        job.steps[position as usize].has_passed = has_passed;
        job.steps_left -= usize::from(job.step(position).0.is_ordinary());
        for index in 0..job.steps[position as usize].dependants.len() {
            let dependant = job.steps[position as usize].dependants[index];
            self.chores.extend(job.meet_need(dependant).then_some(Chore::OpenStep(seq, dependant)));
        }
        if job.steps_left == 0 {
            self.chores.push_back(Chore::ReviewJob(seq));
        }
    }
}
