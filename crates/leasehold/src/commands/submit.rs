//! `leasehold submit`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use leasehold_client::internal::Consignment;
use leasehold_client::{Client, JobId, TaskSpec};
use leasehold_model::mistake::Within;
use leasehold_model::read_batch_with;
use serde_json::json;

use crate::advice::Advice;
use crate::connection::Connection;
use crate::exit::{Exit, Failure};
use crate::terminal::{Format, note, print, print_json, text};
use crate::transfer;
use crate::work::{self, Work, WorkArguments};

#[derive(clap::Args)]
pub struct Arguments {
    /// A task on each line, as JSON, stored all or none; task options fill in what a line leaves out
    #[arg(long, value_name = "FILE.jsonl", conflicts_with_all = ["file", "command", "key", "each", "JobOptions"])]
    batch: Option<PathBuf>,
    /// A new job like this earlier one; --param gives it other values
    #[arg(long, value_name = "JOB", conflicts_with_all = ["batch", "file", "command", "each", "job_serial", "stop_on_failure", "no_cache", "TaskOptions"])]
    again: Option<JobId>,
    #[command(flatten)]
    work: WorkArguments,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Arguments { batch, again, work, format, connection }: Arguments) -> Exit {
    if let Some(id) = again {
        let job = connection.client()?.submit_job_again(id, &work.job.params.into_iter().collect()).await?;
        return format.print(&job, || job.id).map(|()| ExitCode::SUCCESS);
    }
    match batch {
        Some(file) => {
            submit_batch(&connection, &file, &work.options.into_spec(), work.no_cache, format).await?
        }
        None => submit(work.read()?, &connection.client()?, format).await?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn submit(mut work: Work, client: &Client, format: Format) -> Result<(), Failure> {
    transfer::send_files(client, &mut work).await?;
    match work {
        Work::Job { job, .. } => {
            let job = client.submit_job(job).await?;
            if job.duplicate {
                note("A job with this key exists, so nothing new was submitted.");
            }
            format.print(&job, || job.id)
        }
        Work::Task(task) => {
            let submitted = client.submit(task).await?;
            if submitted.duplicate {
                note("A task with this key exists, so nothing new was submitted.");
            }
            if !format.json {
                return print(submitted.id);
            }
            let mut task = client.task(submitted.id).await?;
            task.duplicate = submitted.duplicate;
            print_json(&task)
        }
    }
}

async fn submit_batch(
    connection: &Connection,
    file: &Path,
    options: &TaskSpec,
    no_cache: bool,
    format: Format,
) -> Result<(), Failure> {
    let bytes = work::read_file(file, "")?;
    let tasks = read_batch_with(&work::shown(file), &bytes, |task| task.or_defaults(options));
    let mut tasks = tasks.map_err(Failure::usage)?;
    Advice::on_tasks(&tasks).give();
    tasks.iter_mut().filter(|_| no_cache).for_each(work::bypass_cache);
    let (client, mut consignment, folder) =
        (connection.client()?, Consignment::default(), work::folder_of(file));
    for (position, task) in tasks.iter_mut().enumerate() {
        consignment.add_task(task, &folder).within(position).within("tasks").map_err(transfer::as_usage)?;
    }
    transfer::send(&client, consignment).await?;
    let submitted = client.submit_batch(tasks).await?;
    match submitted.iter().filter(|task| task.duplicate).count() as u64 {
        0 => {}
        count => note(format_args!("{} existed already, by key.", text::plural(count, "task"))),
    }
    let ids: Vec<_> = submitted.iter().map(|task| task.id.to_string()).collect();
    format.print(&json!({"ids": ids}), || ids.join("\n"))
}
