//! A job step by step, for those who draw it.

use leasehold_model::{JobId, JobSpec, Json, Refusal, TaskSpec};
use leasehold_record::plan::{self, Plan, Trigger};
use leasehold_store::StepSummary;

use crate::access::{Principal, Rule};
use crate::api::Api;

/// The steps of a job.
pub struct Steps<T> {
    /// How many it has.
    pub count: usize,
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
        scope.check_job(id).await?;
        let found = scope.scan(async move |store| store.job_steps(id, most).await).await?;
        let found = found.ok_or_else(|| Refusal::no_such("job", id))?;
        let given = found.plan.steps.iter().zip(found.steps.unwrap_or_default()).map(|(step, tasks)| Step {
            name: step.name().into(),
            trigger: step.trigger,
            waits_for: step.waits_for().collect(),
            fans_out: step.each.is_some(),
            source: step.source(),
            tasks,
        });
        Ok(Steps { count: found.plan.steps.len(), given: given.collect() })
    }
}

/// The first steps of a schedule's job, each with only its `name`, `run` and `kind`.
pub fn work_of_steps(job: &Json, most: usize) -> Option<Steps<TaskSpec>> {
    let plan = Plan::of(&job.parse::<JobSpec>().ok()?).ok()?;
    let work = |step: &plan::Step| {
        let mut work = TaskSpec::default().name(step.name());
        (work.run, work.kind) = (step.spec.run.clone(), step.spec.kind.clone());
        work
    };
    Some(Steps { count: plan.steps.len(), given: plan.steps.iter().take(most).map(work).collect() })
}
