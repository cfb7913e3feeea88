//! `leasehold schedule add`.

use std::time::Duration;

use leasehold_client::{ScheduleSpec, parse_duration};
use leasehold_record::schedule::Definition;

use super::{Policies, report};
use crate::connection::Connection;
use crate::exit::Failure;
use crate::terminal::{Format, warn};
use crate::transfer;
use crate::work::{Work, WorkArguments};

// The task option `--at` is the schedule's here, since its runs cannot have one. So is `--overlap`.
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("timing").args(["cron", "every", "at"]).required(true),
    mut_arg("at", |at| at.help("Fire once, at a time like 2030-01-31T09:00:00Z").help_heading(None).display_order(1)),
    mut_arg("delay", |delay| delay.help("Start each run this long after its instant")),
    mut_arg("overlap", Policies::overlap_option),
    mut_arg("key", |key| key.hide(true)),
)]
pub struct Arguments {
    /// The schedule's name, which is unique within its tenant
    #[arg(value_name = "NAME")]
    schedule: String,
    /// Fire whenever this matches, like '30 6 * * mon-fri' or @daily
    #[arg(long, value_name = "EXPR")]
    cron: Option<String>,
    /// Fire at this interval, like 90s or 1h30m, counted from now
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    every: Option<Duration>,
    #[command(flatten)]
    policies: Policies,
    #[command(flatten)]
    work: WorkArguments,
}

pub async fn run(arguments: Arguments, format: Format, connection: &Connection) -> Result<(), Failure> {
    let Arguments { schedule: name, cron, every, mut policies, mut work } = arguments;
    policies.overlap = work.options.overlap.take();
    let mut spec = ScheduleSpec::default();
    (spec.cron, spec.every, spec.at) = (cron, every, work.options.at.take());
    policies.apply_to(&mut spec);
    let with = |work: &Work| match work {
        Work::Task(task) => spec.clone().task((**task).clone()),
        Work::Job { job, .. } => spec.clone().job((**job).clone()),
    };
    let mut work = work.read()?;
    let unsent = with(&work);
    Definition::new(unsent.clone(), unsent.tenant_or(None), &name).map_err(Failure::usage)?;

    let client = connection.client()?;
    transfer::send_files(&client, &mut work).await?;
    let schedule = client.set_schedule(name, with(&work)).await?;
    format.print(&schedule, || report::summary(&schedule))?;
    schedule.warnings.iter().for_each(warn);
    if schedule.cron.is_some() {
        policies.note_default_zone();
    }
    Ok(())
}
