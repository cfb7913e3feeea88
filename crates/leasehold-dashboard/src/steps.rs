//! A job's steps as the graph and the timeline show them.

use leasehold_api::{Step, StepSummary, Trigger};
use leasehold_model::{Job, JobState, TaskId, TaskState, When};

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
        let state = state_of_tasks(tasks).unwrap_or_else(|| state_without_tasks(job, step, &views));
        let running = Running::of(tasks.attempts.iter().copied(), tasks.sampled);
        views.push(StepView { step, tasks, state, running, link, is_chosen: chosen == Some(position) });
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

/// The busiest state while tasks are unfinished, and then the worst.
fn state_of_tasks(tasks: &StepSummary) -> Option<TaskState> {
    use TaskState::*;
    [Running, Ready, Waiting, Failed, Cancelled, Skipped, Succeeded]
        .into_iter()
        .find(|&state| tasks.counts[state] > 0)
}

/// Commit, cleanup and a fan-out over an output get tasks only if and when their time comes, and an
/// empty list gives none. The store keeps no state for a step, so it is told from those before.
fn state_without_tasks(job: &Job, step: &Step, earlier: &[StepView<'_>]) -> TaskState {
    let state = |need: u32| earlier[need as usize].state;
    let is_required = |need| step.trigger != Trigger::Needs(When::Always) || Some(need) == step.source;
    match step.trigger {
        Trigger::Needs(_) if job.state == JobState::Succeeded => TaskState::Succeeded,
        Trigger::Needs(_) if step.waits_for.iter().copied().all(|need| state(need).is_final()) => {
            let is_blocked = step
                .waits_for
                .iter()
                .copied()
                .any(|need| is_required(need) && state(need) != TaskState::Succeeded);
            if is_blocked { TaskState::Skipped } else { TaskState::Succeeded }
        }
        _ if job.state.is_final() => TaskState::Skipped,
        _ => TaskState::Waiting,
    }
}
