//! A job's steps as the graph and the timeline show them.

use leasehold_api::{Step, StepSummary};
use leasehold_model::{Job, TaskId, TaskState};

use super::address::{self, Address};
use super::running::Running;

pub(super) struct StepView<'a> {
    pub step: &'a Step,
    pub tasks: &'a StepSummary,
    pub state: TaskState,
    pub running: Running,
    /// Its one task, or the list of its tasks. Absent while it has none.
    pub link: Option<String>,
    /// Whether the job's list of tasks is narrowed to it.
    pub is_chosen: bool,
}

impl StepView<'_> {
    pub(super) fn fans_out(&self) -> bool {
        self.step.fans_out
    }

    pub(super) fn has(&self, task: TaskId) -> bool {
        self.tasks.tasks.contains(&task.seq())
    }
}

/// `chosen` is the position of the step that the page is narrowed to.
pub(super) fn views<'a>(job: &Job, steps: &'a [Step], chosen: Option<usize>) -> Vec<StepView<'a>> {
    let mut views = Vec::<StepView<'a>>::new();
    for (position, step) in steps.iter().enumerate() {
        let tasks = &step.tasks;
        let link = tasks.first.first().map(|first| match step.fans_out {
            false => address::task(first.id),
            true => Address::new(address::job(job.id)).with("step", Some(position)).at("tasks").to_string(),
        });
        let running = Running::of(tasks.attempts.iter().copied(), tasks.sampled);
        views.push(StepView {
            step,
            tasks,
            state: step.state,
            running,
            link,
            is_chosen: chosen == Some(position),
        });
    }
    views
}

/// The position of the step that a drawing opens at, if it is too large to be seen whole.
pub(super) fn of_interest(steps: &[StepView<'_>], cause: Option<TaskId>) -> Option<usize> {
    let in_state = |state| steps.iter().position(|view| view.state == state);
    (steps.iter().position(|view| view.is_chosen))
        .or_else(|| steps.iter().position(|view| cause.is_some_and(|task| view.has(task))))
        .or_else(|| in_state(TaskState::Running))
        .or_else(|| in_state(TaskState::Ready))
}
