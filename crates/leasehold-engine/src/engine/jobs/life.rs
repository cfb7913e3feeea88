//! How a job comes into memory, new or from the store, and how it leaves.

use std::sync::Arc;

use leasehold_model::{JobId, Json, Overlap, Refusal, TaskSpec, TraceParent};
use leasehold_record::outline::{FanOut, Step};
use leasehold_record::plan::Plan;
use leasehold_record::{Firing, JobProgress, JobRecord, Member, Progress, TaskHead, TreeUser, Turn};

use super::{Job, Phase, outline_usage};
use crate::engine::clocks::Alarm;
use crate::engine::submit::Making;
use crate::engine::task::Scheduling;
use crate::engine::{Chore, Engine};

impl Engine {
    /// Makes a job, if there is room for it.
    pub(in crate::engine) fn create_job(
        &mut self,
        plan: Arc<Plan>,
        firing: Option<Arc<Firing>>,
        submitter: Option<TraceParent>,
    ) -> Result<JobId, Refusal> {
        let outline = plan.outline.clone();
        let schedulings = self.admit_outline(&outline, |briefs| {
            let of_step = |step: &Step| briefs[step.brief as usize].usage(true).times(step.initial_tasks());
            outline.steps.iter().map(of_step).fold(outline_usage(&outline), |sum, usage| sum + usage)
        })?;
        self.draft.add_weight(plan.weight());
        let id = self.ids.take_job();
        self.name_trees_of_plan(id.seq(), 1, &plan);
        let record = JobRecord { id, outline, revision: 1, firing, submitted_at: self.clocks.wall() };
        let deadline = record.outline.deadline.map(|span| self.clocks.wall() + span);
        let progress = JobProgress { trace: self.begin_trace(submitter), ..JobProgress::running(deadline) };
        self.insert_job(Job::new(record.clone(), progress, schedulings));
        let only_queues = matches!(record.outline.policy.series, None | Some((_, Overlap::Queue)));
        let turn = self.join_series(id.seq(), if only_queues { Turn::Waits } else { Turn::Unjudged });
        let write = self.set_job_progress(id.seq(), JobProgress { turn, ..progress });
        write.plans.push((record.revision, plan.clone()));
        write.created = Some(record);
        for ((position, step), content) in (0..).zip(&plan.outline.steps).zip(&plan.contents) {
            match step.each {
                None if step.is_ordinary() => self.make_tasks(id.seq(), position, None),
                Some(FanOut::Items { .. }) => {
                    self.make_tasks(id.seq(), position, Some(content.items.clone()))
                }
                None | Some(FanOut::From(_)) => {}
            }
        }
        self.work_out_steps(id.seq());
        Ok(id)
    }

    pub(super) fn name_trees_of_plan(&mut self, seq: u64, revision: u32, plan: &Plan) {
        self.name_trees(TreeUser::Plan(seq, revision), plan.tenant(), plan.specs().flat_map(TaskSpec::trees));
    }

    fn insert_job(&mut self, job: Job) {
        self.ledger.charge(job.tenant(), outline_usage(&job.record.outline));
        self.clocks.move_alarm(Alarm::Job(job.record.id.seq()), None, job.alarm());
        self.jobs.insert(job.record.id.seq(), job);
    }

    /// Forgets a job that is final, with its tasks.
    pub(in crate::engine) fn remove_job(&mut self, seq: u64) {
        let job = self.jobs.remove(&seq).expect("only a job in memory is evicted");
        job.tasks().for_each(|task| drop(self.remove_task(task)));
        self.ledger.refund(job.tenant(), outline_usage(&job.record.outline));
        self.release_all(&job.schedulings);
    }

    /// Creates a step's tasks: one for each item, or just one.
    pub(super) fn make_tasks(&mut self, seq: u64, step: u32, items: Option<Vec<Json>>) {
        let items = items.map_or_else(|| vec![None], |items| (0..).zip(items).map(Some).collect());
        let first = self.ids.upcoming_task().seq();
        let job = self.job_mut(seq);
        job.task_count += items.len();
        let run = &mut job.steps[step as usize];
        assert!(run.tasks.is_empty(), "a step's tasks are made once");
        (run.tasks, run.unfinished) = (first..first + items.len() as u64, items.len() as u32);
        let (JobRecord { id, revision, firing, .. }, scheduling) =
            (job.record.clone(), job.scheduling(step).clone());
        let trace = self.trace_under(self.context_of_job(seq));
        for item in items {
            let (index, item) = item.unzip();
            let making = Making::InJob { member: Member { job: id, step, index }, revision, item };
            let scheduling = scheduling.share(&mut self.ledger);
            self.create_task(making, scheduling, firing.clone(), trace);
        }
        if self.job(seq).step(step).1.unfinished > 0 {
            self.note_work(seq, step);
        }
    }

    pub(in crate::engine) fn load_job(
        &mut self,
        record: JobRecord,
        progress: JobProgress,
        tasks: Vec<(TaskHead, Progress)>,
    ) {
        let (seq, outline) = (record.id.seq(), &record.outline);
        let briefs = 0..outline.briefs.len() as u32;
        let schedulings =
            briefs.map(|brief| Scheduling::acquire(&outline.brief(brief), &mut self.ledger)).collect();
        self.insert_job(Job::new(record, progress, schedulings));
        for (head, progress) in tasks {
            let (task, member) = (head.id.seq(), head.member.expect("a job's task is a member of it"));
            let job = self.jobs.get_mut(&seq).expect("it was inserted just now");
            job.task_count += 1;
            let range = &mut job.steps[member.step as usize].tasks;
            *range = if range.is_empty() { task } else { range.start }..task + 1;
            if self.tasks.contains_key(&task) {
                self.settle(task);
            } else {
                let scheduling = job.scheduling(member.step).share(&mut self.ledger);
                self.load_task(&head, scheduling, progress);
            }
        }
        if !progress.state.is_final() {
            let turn = self.join_series(seq, progress.turn);
            if turn != progress.turn {
                self.set_job_progress(seq, JobProgress { turn, ..progress });
            }
            self.work_out_steps(seq);
        }
    }

    /// Closes every step, then lets them open again in order, as far as their tasks' states allow.
    pub(super) fn work_out_steps(&mut self, seq: u64) {
        for position in 0..self.job(seq).steps.len() as u32 {
            self.set_phase(seq, position, Phase::Closed);
        }
        let job = self.jobs.get_mut(&seq).expect("only a job in memory is worked out");
        job.steps_left = 0;
        let outline = job.record.outline.clone();
        for (position, step) in (0..).zip(&outline.steps) {
            let needs_left = job.needs_left(step, |_| false, |_| false);
            let mut earlier = step.comes_after().map(|need| &job.steps[need as usize]);
            // An item that has no place must not keep its turn from those that have.
            let follows_work =
                step.rules.parallel.is_some() || earlier.any(|need| need.follows_work || need.unfinished > 0);
            drop(earlier);
            let run = &mut job.steps[position as usize];
            let tasks = || run.tasks.clone().map(|task| self.tasks[&task].progress());
            let unfinished = tasks().filter(|task| !task.state.is_final()).count();
            let finished_prefix = tasks().take_while(|task| task.state.is_final()).count();
            run.output_weight = tasks().map(|task| u64::from(task.output_weight)).sum();
            (run.unfinished, run.finished_prefix) = (unfinished as u32, finished_prefix as u32);
            (run.needs_left, run.follows_work) = (needs_left, follows_work);
            (run.needs, run.has_passed, run.lapses) = (None, false, None);
            if step.is_ordinary() {
                job.steps_left += 1;
                self.chores.extend((needs_left == 0).then_some(Chore::OpenStep(seq, position)));
            }
        }
        self.work_out_chains(seq);
        // A task may have failed before its job was reloaded, or be one that a retry leaves as it is.
        let tasks =
            self.job(seq).tasks().filter(|_| outline.policy.stops_on_failure).map(|task| self.task(task));
        let first =
            tasks.filter(|task| self.stops_its_job(task)).min_by_key(|task| task.progress().finished_at);
        if let Some(id) = first.map(|task| task.id) {
            self.chores.push_front(Chore::Stop(seq, id));
        }
    }

    /// Tells the steps after this one that it has got tasks, for which one that is suspended must give up its turn.
    fn note_work(&mut self, seq: u64, position: u32) {
        let job = self.jobs.get_mut(&seq).expect("a step's job is in memory");
        let run = &job.steps[position as usize];
        let mut after = [&*run.dependants, &run.followers].concat();
        while let Some(position) = after.pop() {
            let run = &mut job.steps[position as usize];
            if !std::mem::replace(&mut run.follows_work, true) {
                after.extend(run.dependants.iter().chain(&run.followers));
                let keeps_turn = |task: &u64| self.tasks[task].progress().course.keeps_turn;
                self.chores.extend(run.tasks.clone().filter(keeps_turn).map(Chore::Settle));
            }
        }
    }
}
