//! `leasehold show`.

mod saved;
mod task;

use std::process::ExitCode;

use console::style;
use leasehold_client::{Client, Job, Page};

use crate::connection::Connection;
use crate::exit::{Exit, Failure};
use crate::id::Id;
use crate::job_tasks::Results;
use crate::terminal::{Format, Table, print, print_json, text};
use crate::{items, sending};

#[derive(clap::Args)]
pub struct Arguments {
    /// A task or a job
    id: String,
    /// List all that a task has saved: its steps, values, waits and children
    #[arg(long)]
    steps: bool,
    /// Print what a task has saved under this name, as JSON
    #[arg(long, value_name = "NAME", conflicts_with = "steps")]
    value: Option<String>,
    /// List every item of a job's fan-outs, with its state, time and output
    #[arg(long, conflicts_with_all = ["steps", "value"])]
    items: bool,
    /// The same as CSV, for a spreadsheet
    #[arg(long, conflicts_with_all = ["steps", "value", "json"])]
    csv: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Arguments { id, steps, value, items, csv, format, connection }: Arguments) -> Exit {
    let id = Id::parse(&id)?;
    let reader = connection.reader(false).await?;
    let (client, options) = (&reader.client, connection.options_to_repeat());
    match (id, value) {
        (Id::Task(_), _) if items || csv => Err(Failure::usage("--items and --csv take a job")),
        (Id::Job(id), _) if items || csv => {
            let items = items::fetch(client, client.job(id).await?.id).await?;
            let text = || if csv { items::csv(&items) } else { items::table(&items).to_string() };
            format.print(&Page::new(Vec::from_iter(&items), None), text)
        }
        (Id::Task(id), Some(name)) => saved::print_value(client, id, &name, format).await,
        (Id::Task(id), None) if steps => saved::print_all(client, id, format).await,
        (Id::Job(id), value) if steps || value.is_some() => Err(Failure::usage(format!(
            "--steps and --value take a task: `leasehold show {id}{options}` lists the job's tasks"
        ))),
        (Id::Task(id), _) if format.json => print_json(&client.task(id).await?),
        (Id::Job(id), _) if format.json => print_json(&client.job(id).await?),
        (Id::Task(id), _) => task::show(client, client.task(id).await?, &options).await,
        (Id::Job(id), _) => show_job(client, client.job(id).await?, &options).await,
    }?;
    Ok(ExitCode::SUCCESS)
}

/// Named values, one under the other.
#[derive(Default)]
pub(super) struct Fields(pub Vec<[String; 2]>);

impl Fields {
    /// Adds a user's text, on as many rows as it has lines.
    pub(super) fn text(&mut self, name: &str, value: Option<impl ToString>) {
        let lines = text::safe_lines(&value.map(|value| value.to_string()).unwrap_or_default(), "");
        for (number, line) in lines.lines().enumerate() {
            self.styled(if number == 0 { name } else { "" }, line);
        }
    }

    pub(super) fn styled(&mut self, name: &str, value: impl ToString) {
        self.0.push([style(name).dim().to_string(), value.to_string()]);
    }
}

async fn show_job(client: &Client, job: Job, options: &str) -> Result<(), Failure> {
    let results = Results::fetch(client, job.id).await?;
    let (table, mut fields) = (results.table(client, &job, options).await?, Fields::default());
    fields.styled("job", job.id);
    fields.styled("state", text::state(job.state));
    if !job.is_final() {
        fields.text("why", client.why_job(job.id).await.ok().as_ref().map(text::why));
    }
    fields.text("name", job.name);
    fields.text("schedule", job.schedule);
    fields.text("scheduled at", job.scheduled_at);
    fields.text("tenant", Some(job.tenant));
    fields.text("key", job.key);
    fields.text("params", Some(text::pairs(&job.params)));
    fields.text("serial", job.serial);
    fields.text("trace", job.trace_id);
    fields.text("meta", Some(text::pairs(&job.meta)));
    fields.text("tasks", Some(results.counts(&job.counts)));
    fields.text("submitted", Some(job.submitted_at));
    fields.text("deadline at", job.deadline_at);
    fields.text("finished", job.finished_at);
    fields.text("error", job.error.map(|error| error.message));
    print(format_args!("{}\n{table}", Table::bare(fields.0)))?;
    print_section(sending::instructions_for_some(&results.receiving, options))
}

/// Prints lines after an empty one, if there are any.
fn print_section(lines: impl ToString) -> Result<(), Failure> {
    let lines = lines.to_string();
    if lines.is_empty() { Ok(()) } else { print(format_args!("\n{lines}")) }
}
