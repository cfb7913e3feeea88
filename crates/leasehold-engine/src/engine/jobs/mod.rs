//! Jobs: a plan's steps, and how far each has come.
//!
//! Only a job's state and its tasks are stored. Where each step stands is worked out from those when
//! the job is loaded or retried, by the same code that moves a running job along.

mod advance;
mod expand;
mod retry;

use std::ops::Range;
use std::sync::Arc;

use leasehold_model::{JobId, JobState, Json, TaskState, When};
use leasehold_record::plan::{FanOut, Plan, Step, Trigger};
use leasehold_record::{Firing, JobProgress, JobRecord, JobWrite, Member, Origin, Progress, TaskRecord};

use super::schedules::{Run, RunId};
use super::task::Task;
use super::why::some_of;
use super::{Chore, Engine};
use crate::Need;

pub(super) struct Job {
    record: JobRecord,
    pub progress: JobProgress,
    steps: Vec<StepRun>,
    /// How many steps are not done, leaving commit and cleanup aside.
    steps_left: usize,
    /// How many attempts of its tasks are open.
    pub leases: u32,
    /// Present if it has changed since the last batch was sealed.
    pub unsaved: Option<JobWrite>,
}

#[derive(Default)]
struct StepRun {
    /// The sequence numbers of its tasks. Commit, cleanup and a fan-out over an output have none
    /// until their time comes.
    tasks: Range<u64>,
    phase: Phase,
    needs_left: usize,
    unfinished: usize,
    dependants: Vec<u32>,
    /// What its tasks are told of their needs, once one has started.
    needs: Option<Arc<[Need]>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    /// Its needs are not done.
    #[default]
    Closed,
    /// The list that it fans out over is being read.
    Expanding,
    /// Its tasks may run.
    Open,
    /// Its tasks are final. This is the worst of their states.
    Done(TaskState),
}

/// How many tasks a job has from its start.
pub(super) fn initial_tasks(plan: &Plan) -> usize {
    let count = |step: &Step| match &step.each {
        None => 1,
        Some(FanOut::Items(items)) => items.len(),
        Some(FanOut::From(_)) => 0,
    };
    plan.steps.iter().filter(|step| is_ordinary(step)).map(count).sum()
}

fn is_ordinary(step: &Step) -> bool {
    matches!(step.trigger, Trigger::Needs(_))
}

impl Job {
    fn new(record: JobRecord, progress: JobProgress) -> Self {
        let mut steps: Vec<StepRun> = record.plan.steps.iter().map(|_| StepRun::default()).collect();
        for (position, step) in (0..).zip(&record.plan.steps).filter(|(_, step)| is_ordinary(step)) {
            for need in step.waits_for() {
                steps[need as usize].dependants.push(position);
            }
        }
        Self { record, progress, steps, steps_left: 0, leases: 0, unsaved: None }
    }

    pub(super) fn tasks(&self) -> impl Iterator<Item = u64> {
        self.steps.iter().flat_map(|step| step.tasks.clone())
    }

    fn run(&self) -> Option<Run> {
        let JobRecord { id, plan, firing, .. } = &self.record;
        Some(Run::new(RunId::Job(*id), &plan.tenant, firing.as_ref()?))
    }

    fn step(&self, position: u32) -> (&Step, &StepRun) {
        (&self.record.plan.steps[position as usize], &self.steps[position as usize])
    }

    /// The position of its commit or cleanup step.
    fn hook(&self, trigger: Trigger) -> Option<u32> {
        let steps = &self.record.plan.steps;
        (0..steps.len())
            .rev()
            .take(2)
            .find(|&position| steps[position].trigger == trigger)
            .map(|position| position as u32)
    }
}

impl Engine {
    fn job(&self, seq: u64) -> &Job {
        self.jobs.get(&seq).expect("only a job in memory is named by its sequence number")
    }

    pub(super) fn job_mut(&mut self, seq: u64) -> &mut Job {
        self.jobs.get_mut(&seq).expect("only a job in memory is named by its sequence number")
    }

    /// The job that someone outside has named, if it is in memory.
    pub(super) fn find_job(&self, id: JobId) -> Option<&Job> {
        self.jobs.get(&id.seq()).filter(|job| job.record.id == id)
    }

    /// The only way to change a job's progress, so that no change goes unsaved.
    fn set_job_progress(&mut self, seq: u64, progress: JobProgress) -> &mut JobWrite {
        let job = self.jobs.get_mut(&seq).expect("only a job in memory is changed");
        job.progress = progress;
        let write = job.unsaved.get_or_insert_with(|| {
            self.changed_jobs.push(seq);
            JobWrite { id: job.record.id, created: None, progress, revised: None }
        });
        write.progress = progress;
        write
    }

    pub(super) fn create_job(&mut self, plan: Arc<Plan>, firing: Option<Arc<Firing>>) -> JobId {
        self.last_job += 1;
        self.unsealed_bytes += plan.weight();
        let id = JobId::new(self.last_job, self.salt);
        let record = JobRecord { id, plan: plan.clone(), firing, submitted_at: self.wall };
        let progress = JobProgress { state: JobState::Running, cancelled: false, finished_at: None };
        self.jobs.insert(id.seq(), Job::new(record.clone(), progress));
        self.set_job_progress(id.seq(), progress).created = Some(record);
        for (position, step) in (0..).zip(&plan.steps).filter(|(_, step)| is_ordinary(step)) {
            match &step.each {
                None => self.make_tasks(id.seq(), position, None),
                Some(FanOut::Items(items)) => self.make_tasks(id.seq(), position, Some(items.clone())),
                Some(FanOut::From(_)) => {}
            }
        }
        self.work_out_steps(id.seq());
        id
    }

    /// Creates a step's tasks: one for each item, or just one.
    fn make_tasks(&mut self, seq: u64, step: u32, items: Option<Vec<Json>>) {
        let JobRecord { id: job, plan, firing, .. } = self.job(seq).record.clone();
        let items = items.map_or_else(|| vec![None], |items| (0..).zip(items).map(Some).collect());
        let first = self.last_task + 1;
        let run = &mut self.job_mut(seq).steps[step as usize];
        (run.tasks, run.unfinished) = (first..first + items.len() as u64, items.len());
        for item in items {
            let (index, item) = item.unzip();
            let origin = Origin { member: Some(Member { job, step, index }), item, firing: firing.clone() };
            self.create_task(plan.steps[step as usize].spec.clone(), origin);
        }
    }

    pub(super) fn load_job(
        &mut self,
        record: JobRecord,
        progress: JobProgress,
        tasks: Vec<(TaskRecord, Progress)>,
    ) {
        let seq = record.id.seq();
        self.jobs.insert(seq, Job::new(record, progress));
        for (record, progress) in tasks {
            let member = record.origin.member.expect("a job's task is a member of it");
            let range = &mut self.job_mut(seq).steps[member.step as usize].tasks;
            *range = if range.is_empty() { record.id.seq() } else { range.start }..record.id.seq() + 1;
            self.load_task(&record, progress);
        }
        if !progress.state.is_final() {
            self.work_out_steps(seq);
        }
    }

    /// Closes every step, then lets them open again in order, as far as their tasks' states allow.
    fn work_out_steps(&mut self, seq: u64) {
        let job = self.jobs.get_mut(&seq).expect("only a job in memory is worked out");
        job.steps_left = 0;
        for ((position, step), run) in (0..).zip(&job.record.plan.steps).zip(&mut job.steps) {
            (run.phase, run.needs_left, run.needs) = (Phase::Closed, step.waits_for().count(), None);
            run.unfinished = run.tasks.clone().filter(|task| !self.tasks[task].state().is_final()).count();
            if is_ordinary(step) {
                job.steps_left += 1;
                self.chores.extend((run.needs_left == 0).then_some(Chore::OpenStep(seq, position)));
            }
        }
    }

    pub(super) fn needs_are_met(&self, task: &Task) -> bool {
        task.member().is_none_or(|member| self.job(member.job.seq()).step(member.step).1.phase == Phase::Open)
    }

    pub(super) fn is_cleanup(&self, member: Member) -> bool {
        self.job(member.job.seq()).hook(Trigger::Cleanup) == Some(member.step)
    }

    /// What a task of a job is told of its needs.
    pub(super) fn needs_of(&mut self, member: Member) -> Option<Arc<[Need]>> {
        let job = self.job_mut(member.job.seq());
        let (step, run) = job.step(member.step);
        if step.needs.is_empty() || run.needs.is_some() {
            return run.needs.clone();
        }
        let sees_states = matches!(step.trigger, Trigger::Needs(When::Always) | Trigger::Cleanup);
        let needs: Arc<[Need]> = (step.needs.iter())
            .map(|&need| {
                let (step, run) = job.step(need);
                let state = match run.phase {
                    Phase::Done(state) => state,
                    // After a restart an empty list is read again, while what needs it goes on.
                    Phase::Expanding => TaskState::Succeeded,
                    Phase::Closed | Phase::Open => TaskState::Waiting,
                };
                let name = step.name().to_owned();
                Need {
                    name,
                    tasks: run.tasks.clone(),
                    fans_out: step.each.is_some(),
                    state: sees_states.then_some(state),
                }
            })
            .collect();
        job.steps[member.step as usize].needs = Some(needs.clone());
        Some(needs)
    }

    /// Names what a task of a closed step waits for.
    pub(super) fn unmet_needs(&self, member: Member) -> String {
        let job = self.job(member.job.seq());
        let (step, _) = job.step(member.step);
        let unmet = step
            .waits_for()
            .map(|need| job.step(need))
            .filter(|(_, run)| !matches!(run.phase, Phase::Done(_)));
        match step.trigger {
            Trigger::Commit => "all the job's tasks to succeed".into(),
            Trigger::Cleanup => "the job to fail or be cancelled".into(),
            Trigger::Needs(_) => some_of(unmet.map(|(need, run)| match run.tasks.end - run.tasks.start {
                0 => format!("{} (not fanned out yet)", need.name()),
                1 => format!("{} ({})", need.name(), self.task(run.tasks.start).state()),
                all => format!("{} ({} of {all} unfinished)", need.name(), run.unfinished),
            })),
        }
    }

    /// A task's name within its job, and its id.
    pub(super) fn label(&self, task: &Task) -> String {
        let Some(member) = task.member() else { return task.id.to_string() };
        let name = self.job(member.job.seq()).step(member.step).0.name();
        let index = member.index.map(|index| format!("[{index}]")).unwrap_or_default();
        format!("{name}{index} ({})", task.id)
    }
}
