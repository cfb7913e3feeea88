//! A job step by step, for those who draw it.

use leasehold_model::{JobId, JobSpec, Json, Refusal, Run, TaskSpec};
use leasehold_record::outline::Trigger;
use leasehold_record::plan::{Plan, StepContent};
use leasehold_store::StepSummary;

use crate::access::{Principal, Rule};
use crate::api::Api;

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
    /// The positions of the steps that must be final first.
    pub waits_for: Vec<u32>,
    /// Whether it has a task for each item of a list.
    pub fans_out: bool,
    /// The position of the step whose output is that list.
    pub source: Option<u32>,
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
        scope.job(id).await?;
        let found = scope.scan(async move |store| store.job_steps(id, most).await).await?;
        let found = found.ok_or_else(|| Refusal::no_such("job", id))?;
        let given =
            found.outline.iter().flat_map(|outline| &outline.steps).zip(found.steps).map(|(step, tasks)| {
                Step {
                    name: step.name.clone(),
                    trigger: step.trigger,
                    waits_for: step.waits_for().collect(),
                    fans_out: step.each.is_some(),
                    source: step.source(),
                    tasks,
                }
            });
        Ok(Steps { count: found.count, given: given.collect() })
    }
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
