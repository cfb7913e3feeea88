//! `leasehold wait`.

use std::collections::HashSet;
use std::convert::Infallible;
use std::process::ExitCode;
use std::time::Duration;

use leasehold_client::{Client, JobState, Task, TaskState, parse_duration};
use leasehold_model::wording::has_telling_error;
use tokio::time::Instant;

use crate::connection::Connection;
use crate::exit::{Exit, Failure};
use crate::id::Id;
use crate::sending;
use crate::terminal::{Format, note, text};

const STOP_LOOK: Duration = Duration::from_millis(100);
/// The pause before the first look for a message that is missing. It doubles, up to the second.
const FIRST_LOOK: Duration = Duration::from_secs(1);
const SLOWEST_LOOK: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Arguments {
    /// Tasks or jobs
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
    /// Give up after this long, with status 1; the work goes on
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Arguments { ids, timeout, format, connection }: Arguments) -> Exit {
    let ids = Id::parse_all(&ids)?;
    let client = connection.patient_client()?;
    let deadline = timeout.map(|timeout| Instant::now() + timeout);
    let options = connection.options_to_repeat();
    let mut all_succeeded = true;
    for id in ids {
        // The plain look comes first: it shows the client that this is a server worth waiting for.
        let mut ended = print_if_final(&client, id, false, format).await?;
        if ended.is_none() {
            let waiting = async {
                tokio::select! {
                    ended = print_if_final(&client, id, true, format) => ended,
                    never = point_out_messages(&client, id, &options) => match never {},
                }
            };
            ended = match deadline {
                Some(deadline) => tokio::time::timeout_at(deadline, waiting).await.unwrap_or(Ok(None))?,
                None => waiting.await?,
            };
        }
        let late = || Failure::failed(format!("{id} did not end in time: see `leasehold why {id}{options}`"));
        all_succeeded &= ended.ok_or_else(late)?;
    }
    Ok(if all_succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Says once of each task that holds the work up for a message, since no other wait may need the user to act.
async fn point_out_messages(client: &Client, id: Id, options: &str) -> Infallible {
    let (mut told, mut pause) = (HashSet::new(), FIRST_LOOK);
    loop {
        tokio::time::sleep(pause).await;
        pause = SLOWEST_LOOK.min(pause * 2);
        // An error that lasts is for the wait itself to report.
        let look = async { sending::holding_up(client, id, &id.why(client).await?).await };
        for task in look.await.unwrap_or_default().iter() {
            if told.insert((task.id, task.suspensions)) {
                note(sending::instructions(task, options));
            }
        }
    }
}

/// Whether it succeeded, if it is final.
async fn print_if_final(
    client: &Client,
    id: Id,
    wait: bool,
    format: Format,
) -> Result<Option<bool>, Failure> {
    match id {
        Id::Task(id) => {
            let mut task = if wait { client.wait(id).await? } else { client.task(id).await? };
            // A task that is cancelled or past its deadline is final at once, but may still be writing its checkpoint.
            let is_stopping = |task: &Task| {
                matches!(task.state, TaskState::Cancelled | TaskState::Failed)
                    && task.attempts.iter().any(|it| it.ended_at.is_none())
            };
            while wait && is_stopping(&task) {
                tokio::time::sleep(STOP_LOOK).await;
                task = client.wait(id).await?;
            }
            if !task.is_final() || is_stopping(&task) {
                return Ok(None);
            }
            let cause = task
                .error
                .as_ref()
                .filter(|_| task.state != TaskState::Cancelled || has_telling_error(&task));
            let cause = cause.map(|error| format!(": {}", text::headline(error))).unwrap_or_default();
            format.print(&task, || format!("{id} {}{cause}", text::state(task.state)))?;
            if task.state == TaskState::Unknown {
                note(text::ended_unknown(id));
            }
            Ok(Some(task.state == TaskState::Succeeded))
        }
        Id::Job(id) => {
            let job = if wait { client.wait_job(id).await? } else { client.job(id).await? };
            if !job.is_final() {
                return Ok(None);
            }
            let cause =
                job.error.as_ref().map(|error| format!("; {}", text::headline(error))).unwrap_or_default();
            format.print(&job, || {
                format!("{id} {}: {}{cause}", text::state(job.state), text::counts(&job.counts))
            })?;
            if job.state == JobState::Unknown {
                note(text::ended_unknown(id));
            }
            Ok(Some(job.state == JobState::Succeeded))
        }
    }
}
