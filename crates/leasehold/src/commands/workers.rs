//! `leasehold workers`.

use std::process::ExitCode;

use leasehold_client::{Page, WorkerInfo};
use leasehold_model::wording::resources;

use crate::connection::Connection;
use crate::exit::Exit;
use crate::terminal::{Format, Table, note, print, text};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Arguments { format, connection }: Arguments) -> Exit {
    let workers = Page::new(connection.client_or_run(false).await?.workers().await?, None);
    if workers.items.is_empty() && !format.json {
        note("No worker is connected. Start one with `leasehold worker`.");
        return Ok(ExitCode::SUCCESS);
    }
    let heading = ["NAME", "STATE", "RUNNING", "QUEUES", "RUNS", "RESOURCES", "LABELS"];
    format.print(&workers, || {
        Table::new(heading, workers.items.iter().map(row)).dispensing_with(&["LABELS", "RESOURCES"])
    })?;
    for worker in workers.items.iter().filter(|_| !format.json) {
        if let Some(problem) = &worker.problem {
            print(format_args!("{} takes no tasks: {}", text::safe(&worker.name), text::safe(problem)))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn row(worker: &WorkerInfo) -> [String; 7] {
    let commands = worker.commands.then_some("commands");
    let runs: Vec<_> = commands.into_iter().chain(worker.kinds.iter().map(String::as_str)).collect();
    [
        text::safe(&worker.name),
        text::state(worker.state).to_string(),
        format!("{}/{}", worker.running, worker.slots),
        text::clipped(&worker.queues.join(","), 40),
        text::clipped(&runs.join(","), 40),
        text::safe(&resources(&worker.resources).collect::<Vec<_>>().join(",")),
        text::pairs(&worker.labels),
    ]
    .map(|cell| text::or_dash(Some(cell)))
}
