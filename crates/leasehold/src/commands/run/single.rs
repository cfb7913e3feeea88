//! `leasehold run -- CMD`: one task, which behaves as nearly as it can as the command itself would.

use std::convert::Infallible;
use std::process::ExitCode;

use futures_util::{TryStreamExt, future};
use leasehold_client::{Error, SavedQuery, Task, TaskId, TaskState, code};
use leasehold_model::wording;

use super::Run;
use super::attendant::Attendant;
use super::stall::{QUIET, Stall};
use crate::exit::{Exit, Failure};
use crate::id::Id;
use crate::log_output::{self, Copied};
use crate::terminal::{note, print, print_json, text};

/// What shells give for a command that cannot be found, and for one whose reader has left.
const NOT_FOUND: u8 = 127;
const BROKEN_PIPE: u8 = 141;

/// How a run has come by its task.
#[derive(Clone, Copy)]
pub enum Start {
    Submitted,
    /// Another with its key was there.
    Found,
    /// A user has named it, to look on.
    Watched,
    /// It goes on after this many attempts that have ended.
    Resumed(u32),
}

pub async fn watch(run: &Run, id: TaskId, start: Start) -> Exit {
    let log = run.client.logs(id).follow();
    let (log, earlier) = match start {
        Start::Submitted => (log.attempt(1), 0),
        Start::Resumed(earlier) => (log.attempt(earlier.max(1)), earlier),
        Start::Watched => (log, 0),
        Start::Found => {
            note(format_args!("Task {id} has this key already, so nothing new was submitted."));
            (log, 0)
        }
    };
    let log = log.stream().try_filter(|chunk| future::ready(chunk.attempt > earlier));
    let copy = async {
        if run.format.json {
            log_output::copy(&run.client, id, log, tokio::io::stderr(), &run.screen).await
        } else {
            log_output::copy(&run.client, id, log, tokio::io::stdout(), &run.screen).await
        }
    };
    let mut attendant = Attendant::new(run, Id::Task(id));
    let copied = tokio::select! {
        copied = attendant.during(copy) => copied?,
        Err(error) = explain_waits(run, id) => return Err(error.into()),
    };
    let Copied::ToTheEnd { missing } = copied else {
        // A task that someone else started is not ours to stop.
        if !matches!(start, Start::Found | Start::Watched) {
            run.client.cancel(id).await?;
        }
        return Ok(BROKEN_PIPE.into());
    };
    let task = run.client.wait(id).await?;
    if task.has_children {
        attendant.see_children_out(&[id]).await?;
    }
    let answers = task.spec.run.is_none() && task.state == TaskState::Succeeded;
    if run.format.json {
        print_json(&task)?;
    } else if let Some(output) = task.output.as_ref().filter(|_| answers) {
        print(output)?;
    }
    if missing > 0 {
        let whose = if run.embedded.is_some() { "" } else { "the server's " };
        let failure = Failure::failed(format!(
            "{missing} bytes are missing from the output of task {id}, since a log keeps only its start and its \
             end: raise {whose}--log-limit, or have the command write to a file"
        ));
        // With --json, and for a handler, the log is not the result.
        let status = failure.report();
        if task.state == TaskState::Succeeded && !run.format.json && !answers {
            return Ok(status);
        }
    }
    if task.cached {
        note(format_args!(
            "Task {id} did not run: {}. --no-cache runs it.",
            text::safe(task.cache_note.as_deref().unwrap_or_default())
        ));
    }
    if let Some(kept) = &task.kept {
        note(format_args!(
            "It has kept {}: leasehold get {id} DIR{}",
            wording::kept(kept),
            run.options_to_repeat
        ));
    }
    let status = status(&task);
    offer_to_resume(run, &task).await;
    Ok(status)
}

/// A task that has saved nothing may as well be run anew.
async fn offer_to_resume(run: &Run, task: &Task) {
    if matches!(task.state, TaskState::Failed | TaskState::Cancelled)
        && let Ok(saved) = run.client.saved(task.id, &SavedQuery::default().limit(1)).await
        && !saved.items.is_empty()
    {
        let (id, options) = (task.id, &run.options_to_repeat);
        note(format_args!("To continue, keeping what it has saved:\n  leasehold run --resume {id}{options}"));
    }
}

async fn explain_waits(run: &Run, id: TaskId) -> Result<Infallible, Error> {
    let mut stall = Stall::new();
    loop {
        tokio::time::sleep(QUIET).await;
        stall.tell(run, "The task", &run.client.why(id).await?);
    }
}

fn status(task: &Task) -> ExitCode {
    if task.state == TaskState::Succeeded {
        return ExitCode::SUCCESS;
    }
    let own = task.attempts.last().and_then(|attempt| u8::try_from(attempt.exit_code?).ok());
    let own = own.filter(|&status| status != 0);
    match (&task.error, own) {
        // The command has said for itself what went wrong.
        (Some(error), Some(status)) if error.code == code::EXIT_STATUS => status.into(),
        (Some(error), _) if task.state == TaskState::Failed => {
            note(format_args!(
                "Task {} {}: {}",
                task.id,
                text::with_circumstances("failed", task),
                text::safe_lines(&error.message, "")
            ));
            ExitCode::from(if error.code == code::SPAWN_FAILED { NOT_FOUND } else { own.unwrap_or(1) })
        }
        _ if task.state == TaskState::Unknown => {
            note(text::ended_unknown(task.id));
            ExitCode::FAILURE
        }
        (Some(error), _) if wording::has_telling_error(task) => {
            note(format_args!("Task {} was {}: {}", task.id, task.state, text::headline(error)));
            ExitCode::FAILURE
        }
        _ => {
            note(format_args!("Task {} was {}.", task.id, task.state));
            ExitCode::FAILURE
        }
    }
}
