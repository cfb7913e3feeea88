//! `leasehold workers`.

use std::process::ExitCode;
use std::time::Duration;

use leasehold_client::{Client, Page, WorkerInfo};
use leasehold_model::wording::{self, resources};

use crate::connection::Connection;
use crate::exit::{Exit, Failure};
use crate::terminal::{Format, Table, note, print, text};

/// How often `drain --wait` looks.
const LOOK_EVERY: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    /// Also list those that have died in the last day, and those that are drained and absent
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Give the workers of this name no more tasks, even after a restart; their running tasks go on
    Drain {
        name: String,
        /// Return only once they run nothing
        #[arg(long)]
        wait: bool,
    },
    /// Give the workers of this name tasks again, after a drain or during a rest
    Resume { name: String },
}

pub async fn run(Arguments { action, all, format, connection }: Arguments) -> Exit {
    let workers = match action {
        None if all => connection.client_or_run(false).await?.known_workers().await?,
        None => connection.client_or_run(false).await?.workers().await?,
        Some(Action::Resume { name }) => {
            let workers = connection.client()?.resume_workers(&name).await?;
            if workers.is_empty() && !format.json {
                note(format_args!("{} is resumed, and is not connected.", text::safe(&name)));
                return Ok(ExitCode::SUCCESS);
            }
            workers
        }
        Some(Action::Drain { name, wait }) => {
            let workers = connection.client()?.drain_workers(&name).await?;
            if wait { until_empty(&connection.patient_client()?, &name, workers).await? } else { workers }
        }
    };
    let workers = Page::new(workers, None);
    if workers.items.is_empty() && !format.json {
        note("No worker is connected. Start one with `leasehold worker`.");
        return Ok(ExitCode::SUCCESS);
    }
    let heading = ["NAME", "STATE", "RUNNING", "QUEUES", "RUNS", "RESOURCES", "LABELS"];
    format.print(&workers, || {
        Table::new(heading, workers.items.iter().map(row)).dispensing_with(&["LABELS", "RESOURCES"])
    })?;
    for worker in workers.items.iter().filter(|_| !format.json) {
        let name = text::safe(&worker.name);
        if let Some(problem) = &worker.problem {
            print(format_args!("{name} takes no tasks: {}", text::safe(problem)))?;
        }
        if let Some(gone) = &worker.gone {
            print(format_args!("{}: {name} {}", gone.at, text::safe(&wording::departure(gone))))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn until_empty(
    client: &Client,
    name: &str,
    mut workers: Vec<WorkerInfo>,
) -> Result<Vec<WorkerInfo>, Failure> {
    let mut told = 0;
    loop {
        if !workers.iter().any(|worker| worker.drained) {
            return Err(Failure::failed(format!("{} has been resumed meanwhile", text::safe(name))));
        }
        let running: u64 = workers.iter().map(|worker| u64::from(worker.running)).sum();
        if running == 0 {
            return Ok(workers);
        }
        if std::mem::replace(&mut told, running) != running {
            note(format_args!("Waiting for {} on {}.", text::plural(running, "task"), text::safe(name)));
        }
        tokio::time::sleep(LOOK_EVERY).await;
        workers = client.known_workers().await?;
        workers.retain(|worker| worker.name == name);
    }
}

fn row(worker: &WorkerInfo) -> [String; 7] {
    let commands = worker.commands.then_some("commands");
    let runs: Vec<_> = commands.into_iter().chain(worker.kinds.iter().map(String::as_str)).collect();
    [
        text::safe(&worker.name),
        text::state(wording::standing(worker)).to_string(),
        format!("{}/{}", worker.running, worker.slots),
        text::clipped(&worker.queues.join(","), 40),
        text::clipped(&runs.join(","), 40),
        text::safe(&resources(&worker.resources).collect::<Vec<_>>().join(",")),
        text::pairs(&worker.labels),
    ]
    .map(|cell| text::or_dash(Some(cell)))
}
