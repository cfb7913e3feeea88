//! The tasks that `on_failure` has made. With no server, nothing would run them once the run has left.

use std::time::Duration;

use leasehold_client::{Task, TaskQuery, TaskState, WaitReason};
use leasehold_model::ON_FAILURE_OF;

use super::Run;
use crate::exit::Failure;
use crate::id::Id;
use crate::pages::{self, PAGE};
use crate::terminal::text;

/// How often it asks whether such a task can start at all.
const LOOK: Duration = Duration::from_secs(1);

/// Waits for those that this run serves, and names the others.
pub async fn see_out(run: &Run, work: Id) -> Result<(), Failure> {
    let query = TaskQuery::default().meta(ON_FAILURE_OF, work.to_string());
    for task in pages::tasks(&run.client, query, PAGE).await?.items.into_iter().rev() {
        let task = if run.embedded.is_some() { outlast(run, task).await? } else { task };
        let (id, options) = (task.id, &run.options_to_repeat);
        let remark =
            task.error.as_ref().map(|error| format!(" ({})", text::headline(error))).unwrap_or_default();
        let state = if task.is_final() { task.state.to_string() } else { format!("is {}", task.state) };
        run.screen.note(format_args!("The on_failure task {state}{remark}: leasehold logs {id}{options}"));
    }
    Ok(())
}

async fn outlast(run: &Run, mut task: Task) -> Result<Task, Failure> {
    while !task.is_final() {
        if let Ok(ended) = tokio::time::timeout(LOOK, run.client.wait(task.id)).await {
            return Ok(ended?);
        }
        task = run.client.task(task.id).await?;
        let is_unserved = task.state == TaskState::Ready
            && run.client.why(task.id).await?.reason == WaitReason::NoWorker.as_str();
        if is_unserved || run.interrupted.get().is_some() {
            task = run.client.cancel(task.id).await?;
        }
    }
    Ok(task)
}
