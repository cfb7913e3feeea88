//! Jobs: an outline's steps, and how far each has come.
//!
//! Only a job's state and its tasks are stored. Where each step stands is worked out from those when
//! the job is loaded or retried, by the same code that moves a running job along.

mod advance;
mod chains;
mod check;
mod ending;
mod expand;
mod life;
mod needs;
mod retry;
mod series;
mod telling;
mod urgency;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use leasehold_model::{JobId, TaskState, Timestamp};
use leasehold_record::outline::{Outline, Step, Trigger};
use leasehold_record::{JobProgress, JobRecord, JobWrite, Member, Turn};

use self::chains::Chain;
pub(super) use self::expand::FanOuts;
pub(super) use self::retry::Saves;
pub(super) use self::series::JobSeries;
use self::urgency::Urgent;
use super::clocks::Alarm;
use super::ledger::{Ledger, Usage};
use super::schedules::{Run, RunId};
use super::task::{Scheduling, Task};
use super::{Chore, Engine};
use crate::Need;

pub(super) struct Job {
    record: JobRecord,
    pub progress: JobProgress,
    /// One for each brief of its outline.
    schedulings: Vec<Scheduling>,
    steps: Vec<StepRun>,
    /// How many steps are not done, leaving commit and cleanup aside.
    steps_left: usize,
    /// The positions of the steps that are expanding or open.
    under_way: BTreeSet<u32>,
    /// How many tasks its steps have.
    task_count: usize,
    /// Those of its tasks in line that may go before others of the job.
    urgent: BTreeSet<Urgent>,
    /// Present if it has changed since the last batch was sealed.
    pub unsaved: Option<JobWrite>,
}

#[derive(Default)]
struct StepRun {
    /// The sequence numbers of its tasks. Commit, cleanup and a fan-out over an output have none
    /// until their time comes.
    tasks: Range<u64>,
    phase: Phase,
    /// Once it is done, whether what needs it goes on: its tasks have succeeded, were left out, or were allowed to fail.
    has_passed: bool,
    /// As [`Need::lapses`], once it is done.
    lapses: Option<Arc<[(u32, TaskState)]>>,
    /// The steps that it waits for and that are not done. The step that it follows counts until that is open, and
    /// so does its job's turn.
    needs_left: u32,
    /// The position of the first step of its chain, which is its own unless it follows another.
    head: u32,
    /// The steps that follow it.
    followers: Vec<u32>,
    /// Whether a step with `when: always` follows it, directly or not.
    leads_to_always: bool,
    /// Present if it is the first step of a chain that has other steps, `parallel` or `may_fail`.
    chain: Option<Box<Chain>>,
    /// Among the job's tasks of one priority, those with the most go first.
    urgency: u32,
    /// Whether a step before it has had unfinished tasks since the steps were last worked out. If not, it is closed
    /// only until the lists of empty fan-outs have been read again.
    follows_work: bool,
    unfinished: u32,
    /// How many of its first tasks are final.
    finished_prefix: u32,
    /// The bytes of its tasks' outputs.
    output_weight: u64,
    dependants: Vec<u32>,
    /// What its tasks are told of their needs, with the bytes of that, once one has started.
    needs: Option<(Arc<[Need]>, usize)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    /// Its needs are not done.
    #[default]
    Closed,
    /// It fans out over an output, and has no tasks yet.
    Expanding(Expansion),
    /// Its tasks may run.
    Open,
    /// Its tasks are final. This is the worst of their states.
    Done(TaskState),
}

impl Phase {
    /// Whether its step has got its tasks, if it is to get any.
    const fn has_opened(self) -> bool {
        matches!(self, Self::Open | Self::Done(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Expansion {
    /// Whether its list is being read. If not, it waits for room.
    is_reading: bool,
    /// How many items the list has, if an earlier reading found no room for them.
    items: Option<u32>,
}

/// What a job is charged for its outline, besides its profiles and its tasks.
fn outline_usage(outline: &Outline) -> Usage {
    const JOB_BYTES: usize = 1024;
    let of_step = |step: &Step| size_of::<(Step, StepRun)>() + 48 + step.name.len() + 8 * step.needs.len();
    let briefs = outline.briefs.iter().chain([&outline.defaults]);
    let of_briefs: usize = briefs.map(|brief| brief.weight() + size_of::<Scheduling>()).sum();
    let on_failure = outline.policy.on_failure.as_ref().map_or(0, |own| own.weight());
    Usage::bytes(JOB_BYTES + of_briefs + on_failure + outline.steps.iter().map(of_step).sum::<usize>())
}

impl Job {
    fn new(record: JobRecord, progress: JobProgress, schedulings: Vec<Scheduling>) -> Self {
        let mut steps: Vec<StepRun> = record.outline.steps.iter().map(|_| StepRun::default()).collect();
        for (position, step) in (0..).zip(&record.outline.steps).filter(|(_, step)| step.is_ordinary()) {
            for need in step.waits_for() {
                steps[need as usize].dependants.push(position);
            }
        }
        for (position, step) in (0..).zip(&record.outline.steps) {
            steps[position as usize].head = step.rules.follows.map_or(position, |earlier| {
                steps[earlier as usize].followers.push(position);
                steps[earlier as usize].head
            });
        }
        for (position, step) in record.outline.steps.iter().enumerate().rev() {
            let is_always = step.trigger == Trigger::Needs(leasehold_model::When::Always);
            if let Some(earlier) = step.rules.follows {
                steps[earlier as usize].leads_to_always |= is_always || steps[position].leads_to_always;
            }
        }
        urgency::assign(&record.outline, &mut steps);
        let (under_way, urgent) = Default::default();
        Self {
            record,
            progress,
            schedulings,
            steps,
            steps_left: 0,
            under_way,
            task_count: 0,
            urgent,
            unsaved: None,
        }
    }

    /// When its deadline passes, if that is still to come.
    pub(super) fn alarm(&self) -> Option<Timestamp> {
        let JobProgress { state, cancelled, deadline, expired, .. } = self.progress;
        deadline.filter(|_| !state.is_final() && !cancelled && !expired)
    }

    pub(super) fn is_backfilled(&self) -> bool {
        self.record.firing.as_ref().is_some_and(|firing| firing.is_backfill)
    }

    /// Whether it is to start nothing more but its cleanup.
    fn is_halted(&self) -> bool {
        self.progress.cancelled || self.progress.expired
    }

    /// Whether its steps stay closed until it has its turn.
    fn is_held(&self) -> bool {
        self.progress.turn != Turn::Has && !self.is_halted()
    }

    /// What [`StepRun::needs_left`] is, given how far the steps before it have come.
    fn needs_left(
        &self,
        step: &Step,
        is_done: impl Fn(u32) -> bool,
        has_opened: impl Fn(u32) -> bool,
    ) -> u32 {
        let needs = step.waits_for().filter(|&need| !is_done(need)).count();
        let follows = step.rules.follows.is_some_and(|earlier| !has_opened(earlier));
        (needs + usize::from(follows) + usize::from(self.is_held())) as u32
    }

    fn tenant(&self) -> &Arc<str> {
        &self.schedulings[0].profile.tenant
    }

    /// Counts off one of a step's needs, and says whether that was the last.
    fn meet_need(&mut self, position: u32) -> bool {
        let run = &mut self.steps[position as usize];
        run.needs_left -= 1;
        run.needs_left == 0
    }

    fn tasks(&self) -> impl Iterator<Item = u64> {
        self.steps.iter().flat_map(|step| step.tasks.clone())
    }

    /// Some of the tasks of the steps that are open: from the first that is unfinished on, and the last.
    pub(super) fn tasks_under_way(&self) -> impl Iterator<Item = u64> {
        const FROM_EACH_END: usize = 200;
        self.under_way.iter().flat_map(|&position| {
            let run = &self.steps[position as usize];
            let rest = run.tasks.start + u64::from(run.finished_prefix)..run.tasks.end;
            rest.clone().take(FROM_EACH_END).chain(rest.rev().take(FROM_EACH_END))
        })
    }

    fn run(&self) -> Option<Run> {
        Some(Run::new(RunId::Job(self.record.id), self.tenant(), self.record.firing.as_ref()?))
    }

    fn step(&self, position: u32) -> (&Step, &StepRun) {
        (&self.record.outline.steps[position as usize], &self.steps[position as usize])
    }

    fn scheduling(&self, position: u32) -> &Scheduling {
        &self.schedulings[self.step(position).0.brief as usize]
    }

    /// The position of its commit or cleanup step.
    fn hook(&self, trigger: Trigger) -> Option<u32> {
        let steps = &self.record.outline.steps;
        let mut last_two = (0..steps.len()).rev().take(2);
        last_two.find(|&position| steps[position].trigger == trigger).map(|position| position as u32)
    }

    /// Charges a ledger for all but its tasks, as the engine's has been.
    pub(super) fn charge_to(&self, ledger: &mut Ledger) {
        self.schedulings.iter().for_each(|scheduling| drop(scheduling.share(ledger)));
        ledger.charge(self.tenant(), outline_usage(&self.record.outline));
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

    /// Whether a task has been loaded ahead of its job.
    pub(super) fn lacks_job(&self, task: &Task) -> bool {
        task.job().is_some_and(|job| !self.jobs.contains_key(&job))
    }

    /// Whether a task is its job's commit or cleanup.
    pub(super) fn is_hook(&self, task: &Task) -> bool {
        let step = |member: Member| Some(self.jobs.get(&member.job.seq())?.step(member.step).0);
        task.member().and_then(step).is_some_and(|step| !step.is_ordinary())
    }

    pub(super) fn follows_work(&self, task: &Task) -> bool {
        let step = |member: Member| Some(self.jobs.get(&member.job.seq())?.step(member.step).1);
        task.member().and_then(step).is_some_and(|run| run.follows_work)
    }

    /// The only way to change a job's progress, so that no change goes unsaved.
    fn set_job_progress(&mut self, seq: u64, progress: JobProgress) -> &mut JobWrite {
        let job = self.jobs.get_mut(&seq).expect("only a job in memory is changed");
        let alarm = job.alarm();
        job.progress = progress;
        self.clocks.move_alarm(Alarm::Job(seq), alarm, job.alarm());
        let write = job.unsaved.get_or_insert_with(|| {
            self.draft.jobs.push(seq);
            JobWrite { id: job.record.id, created: None, progress, plans: Vec::new() }
        });
        write.progress = progress;
        write
    }

    /// The only way to change a step's phase, so that the indexes of phases stay true.
    fn set_phase(&mut self, seq: u64, position: u32, phase: Phase) {
        let job = self.jobs.get_mut(&seq).expect("only a job in memory is changed");
        let before = std::mem::replace(&mut job.steps[position as usize].phase, phase);
        match phase {
            Phase::Expanding(_) | Phase::Open => job.under_way.insert(position),
            Phase::Closed | Phase::Done(_) => job.under_way.remove(&position),
        };
        if phase.has_opened() && !before.has_opened() {
            for follower in job.steps[position as usize].followers.clone() {
                self.chores.extend(job.meet_need(follower).then_some(Chore::OpenStep(seq, follower)));
            }
            if job.step(position).0.rules.parallel.is_some() {
                self.chores.push_back(Chore::ReviewChain(seq, job.steps[position as usize].head));
            }
        }
        if let Phase::Expanding(Expansion { items: Some(items), .. }) = before {
            self.fan_outs.remove(job.tenant(), (items, seq, position));
        }
        if let Phase::Expanding(Expansion { items: Some(items), .. }) = phase {
            self.fan_outs.insert(job.tenant(), (items, seq, position));
        }
    }
}
