//! `leasehold cancel`.

use leasehold_client::{Action, Client, JobState, TaskState};

use crate::connection::Connection;
use crate::exit::{Exit, Failure};
use crate::id::{Id, act_on_each};
use crate::selection::Selection;
use crate::terminal::{Format, text};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Arguments { selection, format, connection }: Arguments) -> Exit {
    let (query, client) = (selection.query()?, connection.client_or_run(false).await?);
    match query {
        Some(query) => selection.act(&client, Action::Cancel, query, format).await,
        None => act_on_each(&selection.ids, async |id| cancel(&client, id, format).await).await,
    }
}

async fn cancel(client: &Client, id: Id, format: Format) -> Result<(), Failure> {
    match id {
        Id::Task(id) => {
            let task = client.cancel(id).await?;
            format.print(&task, || match task.state {
                TaskState::Cancelled => format!("{id} {}", text::state(task.state)),
                state => format!("{id} {} (it had already ended)", text::state(state)),
            })
        }
        Id::Job(id) => {
            let job = client.cancel_job(id).await?;
            format.print(&job, || match job.state {
                JobState::Cancelled => format!("{id} {}", text::state(job.state)),
                JobState::Running => format!("{id} {}", text::state("stopping")),
                state => format!("{id} {} (it had already ended)", text::state(state)),
            })
        }
    }
}
