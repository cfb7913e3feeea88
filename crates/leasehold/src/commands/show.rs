//! `leasehold show`.

use std::process::ExitCode;

use console::style;
use leasehold_client::{Attempt, Client, Job, LeaseState, Task, TaskState};

use crate::connection::Connection;
use crate::exit::{Exit, Failure};
use crate::id::Id;
use crate::job_tasks::Results;
use crate::terminal::{Format, Table, note, print, print_json, text};

/// How much of an input or an output is shown. `--json` gives all of it.
const VALUE_COLUMNS: usize = 2000;

#[derive(clap::Args)]
pub struct Arguments {
    /// A task or a job
    id: String,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Arguments { id, format, connection }: Arguments) -> Exit {
    let id = Id::parse(&id)?;
    let reader = connection.reader(false).await?;
    let client = &reader.client;
    match id {
        Id::Task(id) if format.json => print_json(&client.task(id).await?),
        Id::Job(id) if format.json => print_json(&client.job(id).await?),
        Id::Task(id) => show_task(client, client.task(id).await?).await,
        Id::Job(id) => show_job(client, client.job(id).await?).await,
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

async fn show_task(client: &Client, mut task: Task) -> Result<(), Failure> {
    let mut fields = Fields::default();
    fields.styled("task", task.id);
    fields.styled("state", text::state(task.state));
    if matches!(task.state, TaskState::Waiting | TaskState::Ready) {
        fields.text("why", client.why(task.id).await.ok().as_ref().map(text::why));
    }
    fields.text("name", task.name);
    fields.text("job", task.job);
    fields.text("schedule", task.schedule);
    fields.text("scheduled at", task.scheduled_at);
    fields.text("queue", Some(task.queue));
    fields.text("tenant", Some(task.tenant));
    fields.text("run", task.spec.run.take().as_ref().map(text::command));
    for (name, value) in serde_json::json!(task.spec).as_object().into_iter().flatten() {
        fields.text(name, Some(value.as_str().map_or_else(|| value.to_string(), String::from)));
    }
    let output = task.output.filter(|output| output.as_str() != "null");
    for (name, value) in [("input", task.input), ("item", task.item), ("output", output)] {
        fields.text(name, value.map(|value| text::clipped(value.as_str(), VALUE_COLUMNS)));
    }
    fields.text("submitted", Some(task.submitted_at));
    fields.text("not before", task.not_before);
    fields.text("finished", task.finished_at);
    fields.text("error", task.error.map(|error| error.message));
    print(Table::bare(fields.0))?;
    if !task.attempts.is_empty() {
        let heading = ["ATTEMPT", "WORKER", "STATE", "STARTED", "TIME", "ERROR"];
        print(format_args!(
            "\n{}",
            Table::new(heading, task.attempts.iter().map(attempt_row)).dispensing_with(&["STARTED"])
        ))?;
    }
    if let Some(first) = task.attempts.first().filter(|first| first.number > 1) {
        note(format_args!("The attempts before number {} are left out.", first.number));
    }
    Ok(())
}

fn attempt_row(attempt: &Attempt) -> [String; 6] {
    let open = attempt.lease.map(|lease| if lease == LeaseState::Held { "running" } else { lease.as_str() });
    let outcome = attempt.outcome.map(text::state).or(open.map(text::state));
    [
        attempt.number.to_string(),
        text::safe(&attempt.worker),
        text::or_dash(outcome),
        attempt.started_at.to_string(),
        text::attempt_time(attempt),
        text::or_dash(attempt.error.as_ref().map(text::headline)),
    ]
}

async fn show_job(client: &Client, job: Job) -> Result<(), Failure> {
    let results = Results::fetch(client, job.id).await?;
    let mut fields = Fields::default();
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
    fields.text("meta", Some(text::pairs(&job.meta)));
    fields.text("tasks", Some(results.counts(&job.counts)));
    fields.text("submitted", Some(job.submitted_at));
    fields.text("finished", job.finished_at);
    print(format_args!("{}\n{results}", Table::bare(fields.0)))
}
