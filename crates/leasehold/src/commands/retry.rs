//! `leasehold retry`.

use leasehold_client::{Action, Client, JobId, JobState};

use crate::connection::Connection;
use crate::exit::{Exit, Failure};
use crate::id::{Id, act_on_each};
use crate::selection::Selection;
use crate::terminal::{Format, text};

#[derive(clap::Args)]
pub struct Arguments {
    /// Drop what a task has saved under this name, so that the step runs again; may be repeated
    #[arg(long, value_name = "NAME", conflicts_with = "fresh")]
    forget: Vec<String>,
    /// Drop all that the tasks which run again have saved
    #[arg(long)]
    fresh: bool,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Arguments { forget, fresh, selection, format, connection }: Arguments) -> Exit {
    if let Some(query) = selection.query()? {
        if fresh || !forget.is_empty() {
            return Err(Failure::usage("--forget and --fresh take ids, and no filters"));
        }
        return selection.act(&connection.client()?, Action::Retry, query, format).await;
    }
    let ids = selection.ids;
    let job = ids.iter().find_map(|id| id.trim().parse::<JobId>().ok());
    if let Some(job) = job.filter(|_| !forget.is_empty()) {
        return Err(Failure::usage(format!(
            "--forget takes a task: `leasehold show {job}` lists the job's tasks"
        )));
    }
    let client = connection.client()?;
    act_on_each(&ids, async |id| retry(&client, id, &forget, fresh, format).await).await
}

async fn retry(
    client: &Client,
    id: Id,
    forget: &[String],
    fresh: bool,
    format: Format,
) -> Result<(), Failure> {
    match id {
        Id::Task(id) => {
            let task = match forget {
                [] if fresh => client.retry_fresh(id).await?,
                [] => client.retry(id).await?,
                names => client.retry_forgetting(id, names).await?,
            };
            format.print(&task, || format!("{id} {}", text::state(task.state)))
        }
        Id::Job(id) => {
            let job = if fresh { client.retry_job_fresh(id).await? } else { client.retry_job(id).await? };
            format.print(&job, || format!("{id} {}", text::state(job.state)))?;
            if job.state == JobState::Failed {
                return Err(Failure::failed(format!(
                    "{id} has failed again at once: see `leasehold show {id}`"
                )));
            }
            Ok(())
        }
    }
}
