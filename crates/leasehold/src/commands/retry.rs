//! `leasehold retry`.

use leasehold_client::{Client, JobState};

use crate::connection::Connection;
use crate::exit::{Exit, Failure};
use crate::id::{Id, act_on_each};
use crate::terminal::{Format, text};

#[derive(clap::Args)]
pub struct Arguments {
    /// Tasks or jobs that ended without success
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Arguments { ids, format, connection }: Arguments) -> Exit {
    let client = connection.client()?;
    act_on_each(&ids, async |id| retry(&client, id, format).await).await
}

async fn retry(client: &Client, id: Id, format: Format) -> Result<(), Failure> {
    match id {
        Id::Task(id) => {
            let task = client.retry(id).await?;
            format.print(&task, || format!("{id} {}", text::state(task.state)))
        }
        Id::Job(id) => {
            let job = client.retry_job(id).await?;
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
