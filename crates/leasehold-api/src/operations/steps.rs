//! A job step by step, for those who draw it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use leasehold_model::{
    JobId, JobSpec, JobState, JobStep, Json, Page, Refusal, Run, TaskSpec, TaskState, When, code,
};
use leasehold_record::JobProgress;
use leasehold_record::outline::{self, Rules, Trigger};
use leasehold_record::plan::{Plan, StepContent};
use leasehold_store::{JobSteps, StepSummary};

use crate::access::{Principal, Rule};
use crate::api::{Api, Scope};

/// The most steps that a route gives.
const LISTED_STEPS: usize = 1000;

/// The steps of a job.
pub struct Steps<T> {
    /// How many it has. That is unknown for a large job that the first release stored.
    pub count: Option<usize>,
    /// Those that are given. Each comes after those that it waits for.
    pub given: Vec<T>,
}

/// One entry of a job file, and how far its tasks have come.
pub struct Step {
    /// Its name.
    pub name: String,
    /// What makes it run.
    pub trigger: Trigger,
    /// The positions of the steps that it comes after.
    pub waits_for: Vec<u32>,
    /// Whether it has a task for each item of a list.
    pub fans_out: bool,
    /// The position of the step whose output is that list.
    pub source: Option<u32>,
    /// What becomes of its items. A step that follows another has the `source` and the other rules of that one.
    pub rules: Rules,
    /// Whether its tasks have an `if`.
    pub has_condition: bool,
    /// Whether what needs it goes on, once it is final. That is told from its counts.
    pub has_passed: bool,
    /// Whether its tasks are approvals.
    pub is_approval: bool,
    /// Where its tasks wait.
    pub queue: String,
    /// As [`JobStep::state`].
    pub state: TaskState,
    /// Its tasks.
    pub tasks: StepSummary,
}

impl Api {
    /// All the steps of a job, or none if they are more than `most`.
    pub async fn job_steps(
        &self,
        principal: &Principal,
        id: JobId,
        most: usize,
    ) -> Result<Steps<Step>, Refusal> {
        let scope = self.enter(principal, Rule::Look)?;
        // In this order, a job that is read as final has all its tasks.
        let job = scope.job(id).await?.progress;
        let found = scope.scan(async move |store| store.job_steps(id, most).await).await?;
        let JobSteps { count, outline, steps, .. } = found.ok_or_else(|| Refusal::no_such("job", id))?;
        let Some(outline) = outline else { return Ok(Steps { count, given: Vec::new() }) };
        let (mut given, mut lists) = (Vec::new(), HashMap::new());
        let failures = failures_in_chains(&outline.steps, &steps);
        for ((step, tasks), failures) in outline.steps.iter().zip(steps).zip(failures) {
            let state = match state_of_tasks(&tasks) {
                Some(state) => state,
                None => state_without_tasks(&scope, job, step, &given, &mut lists).await?,
            };
            let brief = outline.brief(step.brief);
            let (counts, has_condition) = (tasks.counts, brief.condition.is_some());
            let is_allowed = job.state == JobState::Succeeded
                || failures <= step.rules.may_fail.map_or(0, |it| it.of(counts.total()));
            let may_lapse = has_condition || step.rules.may_fail.is_some();
            let has_lapsed_harmlessly =
                may_lapse && counts[TaskState::Cancelled] == 0 && counts.total() > 0 && may_run(step, &given);
            let has_passed = match state {
                TaskState::Succeeded => is_allowed || step.rules.may_fail.is_none(),
                _ => is_allowed && has_lapsed_harmlessly,
            };
            given.push(Step {
                rules: step.rules,
                has_condition,
                has_passed: has_passed && state.is_final(),
                name: step.name.clone(),
                trigger: step.trigger,
                waits_for: step
                    .comes_after()
                    .filter(|&need| {
                        step.rules.follows.is_none()
                            || Some(need) != step.source()
                            || step.needs.contains(&need)
                    })
                    .collect(),
                fans_out: step.each.is_some(),
                source: step.source(),
                is_approval: brief.receive.is_some(),
                queue: outline.queue(step).into(),
                state,
                tasks,
            });
        }
        Ok(Steps { count, given })
    }

    /// The same as the routes give them.
    pub async fn list_steps(&self, principal: &Principal, id: JobId) -> Result<Page<JobStep>, Refusal> {
        let Steps { given, .. } = self.job_steps(principal, id, LISTED_STEPS).await?;
        if given.is_empty() {
            let message = format!(
                "job {id} is too large to sum up, as more than {LISTED_STEPS} entries are: list its tasks"
            );
            return Err(Refusal::new(code::TOO_LARGE, message));
        }
        let view =
            |step: Step| JobStep::new(step.name, step.state, step.fans_out, step.queue, step.tasks.counts);
        Ok(Page::new(given.into_iter().map(view).collect(), None))
    }
}

/// For each step, how many tasks have failed in its whole chain if that has `may_fail`, and else in the step itself.
/// An item that has failed in two branches counts twice here, and once in the engine.
fn failures_in_chains(steps: &[outline::Step], summaries: &[StepSummary]) -> Vec<u64> {
    let (mut heads, mut failures) = (Vec::new(), vec![0; steps.len()]);
    for (position, (step, tasks)) in steps.iter().zip(summaries).enumerate() {
        let follows = step.rules.follows.filter(|_| step.rules.may_fail.is_some());
        let head = follows.map_or(position, |earlier| heads[earlier as usize]);
        heads.push(head);
        failures[head] += tasks.counts[TaskState::Failed];
    }
    heads.into_iter().map(|head| failures[head]).collect()
}

/// Whether the steps before this one have ended in a way that lets it run.
fn may_run(step: &outline::Step, earlier: &[Step]) -> bool {
    let lets_go = |need: u32| match &earlier[need as usize] {
        before if step.trigger == Trigger::Needs(When::Always) && Some(need) != step.source() => {
            before.state.is_final()
        }
        before => before.has_passed,
    };
    step.comes_after().all(lets_go)
}

/// The busiest state while tasks are unfinished, and then the worst.
fn state_of_tasks(tasks: &StepSummary) -> Option<TaskState> {
    use TaskState::{Cancelled, Failed, Ready, Running, Skipped, Succeeded, Waiting};
    [Running, Ready, Waiting, Failed, Cancelled, Skipped, Succeeded]
        .into_iter()
        .find(|&state| tasks.counts[state] > 0)
}

/// Commit, cleanup and a fan-out over an output get tasks only if and when their time comes, and an empty list
/// gives none. The store keeps no state for a step, so it is told from those before. `lists` remembers
/// for each source whether its list is empty.
async fn state_without_tasks(
    scope: &Scope,
    job: JobProgress,
    step: &outline::Step,
    earlier: &[Step],
    lists: &mut HashMap<u32, bool>,
) -> Result<TaskState, Refusal> {
    if !step.is_ordinary() {
        return Ok(if job.state.is_final() { TaskState::Skipped } else { TaskState::Waiting });
    }
    let is_due = step.comes_after().all(|need| earlier[need as usize].state.is_final());
    let may_run = may_run(step, earlier);
    let is_done = match step.source() {
        _ if job.state == JobState::Succeeded => true,
        Some(source) if may_run => match lists.entry(source) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => *new.insert(gave_an_empty_list(scope, &earlier[source as usize]).await?),
        },
        _ => may_run,
    };
    Ok(if is_done {
        TaskState::Succeeded
    } else if job.cancelled || (job.cause.is_some() && step.trigger != Trigger::Needs(When::Always)) {
        TaskState::Cancelled
    } else if job.state.is_final() || (is_due && !may_run) {
        TaskState::Skipped
    } else {
        TaskState::Waiting
    })
}

async fn gave_an_empty_list(scope: &Scope, source: &Step) -> Result<bool, Refusal> {
    /// A longer output is not read to see whether it is all blanks.
    const MOST_BYTES: usize = 64;
    if source.tasks.counts[TaskState::Succeeded] == 0 {
        return Ok(true);
    }
    let Some(task) = source.tasks.first.first().filter(|_| !source.fans_out) else { return Ok(false) };
    let tasks = task.id.seq()..task.id.seq() + 1;
    let outputs = scope.scan(async move |store| store.outputs(vec![tasks], MOST_BYTES).await).await?;
    let output = outputs.into_iter().flatten().flatten().flatten().next();
    Ok(output.is_some_and(|output| output.parse::<[(); 0]>().is_ok()))
}

/// The first steps of a schedule's job, each with only its `name`, its `kind` and the start of its `run`.
pub fn work_of_steps(job: &Json, most: usize) -> Option<Steps<TaskSpec>> {
    let plan = Plan::of(&job.parse::<JobSpec>().ok()?).ok()?;
    let work = |StepContent { own, .. }: &StepContent| {
        let mut work = TaskSpec::default();
        let source = if own.run.is_some() || own.kind.is_some() { own } else { &plan.defaults };
        (work.name, work.run, work.kind) =
            (own.name.clone(), source.run.as_ref().map(clipped), source.kind.clone());
        work
    };
    Some(Steps {
        count: Some(plan.contents.len()),
        given: plan.contents.iter().take(most).map(work).collect(),
    })
}

/// The start of a command. Every step may inherit the same large one.
fn clipped(run: &Run) -> Run {
    const MOST: usize = 256;
    let clip = |text: &String| text.chars().take(MOST).collect();
    match run {
        Run::Shell(line) => Run::Shell(clip(line)),
        Run::Args(args) => Run::Args(args.iter().take(MOST).map(clip).collect()),
    }
}
