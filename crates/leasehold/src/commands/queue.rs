//! `leasehold queue`.

use std::process::ExitCode;

use leasehold_client::TaskState::{Failed, Ready, Running, Succeeded, Waiting};
use leasehold_client::{Page, Queue};

use super::Group;
use crate::exit::Exit;
use crate::terminal::{Table, text};

#[derive(clap::Subcommand)]
pub enum Action {
    /// List the queues with their counts
    List,
    /// Keep a queue's tasks from starting; those that are running go on
    Pause { queue: String },
    /// Let a paused queue's tasks start
    Resume { queue: String },
}

pub async fn run(Group { action, format, connection }: Group<Action>) -> Exit {
    let client = connection.client()?;
    let one = |queue: Queue| format.print(&queue, || table([&queue]));
    match action {
        Action::List => {
            let queues = Page::new(client.queues().await?, None);
            format.print(&queues, || table(&queues.items))
        }
        Action::Pause { queue } => one(client.pause_queue(&queue).await?),
        Action::Resume { queue } => one(client.resume_queue(&queue).await?),
    }?;
    Ok(ExitCode::SUCCESS)
}

fn table<'a>(queues: impl IntoIterator<Item = &'a Queue>) -> Table<8> {
    let rows = queues.into_iter().map(|queue| {
        let [waiting, ready, running, succeeded, failed] =
            [Waiting, Ready, Running, Succeeded, Failed].map(|state| queue.counts[state].to_string());
        let state = text::state(if queue.paused { "paused" } else { "active" }).to_string();
        [
            text::safe(&queue.name),
            state,
            waiting,
            ready,
            running,
            succeeded,
            failed,
            queue.startable.to_string(),
        ]
    });
    Table::new(["QUEUE", "STATE", "WAITING", "READY", "RUNNING", "SUCCEEDED", "FAILED", "STARTABLE"], rows)
}
