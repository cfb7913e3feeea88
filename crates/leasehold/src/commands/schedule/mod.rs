//! `leasehold schedule`.

mod add;
mod apply;
mod backfill;
mod difference;
mod import;
mod next;
mod report;

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;

use futures_util::{StreamExt, TryStreamExt, stream};
use leasehold_client::{
    Client, Missed, Overlap, Page, Schedule, ScheduleName, ScheduleQuery, ScheduleSpec, code,
};
use leasehold_model::cron::Zone;

pub use self::apply::check_schedule;
use super::Group;
use crate::exit::{Exit, Failure};
use crate::task_options::pair;
use crate::terminal::{Format, note, text};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Add a schedule, or update the one of this name
    Add(Box<add::Arguments>),
    /// List the schedules, each with its next time and its last result
    List {
        /// Only those of this tenant
        #[arg(long)]
        tenant: Option<String>,
    },
    /// Show a schedule, with its latest runs and what it skipped and missed
    Show(Named),
    /// Keep a schedule from firing; its runs go on
    Pause(Named),
    /// Let a paused schedule fire again, from its next instant on
    Resume(Named),
    /// Run a schedule now, and print the id of the run
    Trigger {
        #[command(flatten)]
        named: Named,
        /// Another value for one of its job's `params`, for this run
        #[arg(long = "param", short, value_name = "NAME=VALUE", value_parser = pair)]
        params: Vec<(String, String)>,
    },
    /// Have the server run a schedule's past instants, each once
    Backfill(backfill::Arguments),
    /// Make the schedules match the job files of a folder, all or none
    Apply(apply::Arguments),
    /// Remove a schedule; its runs go on
    Remove(Named),
    /// Make a schedule of each command in a crontab, all or none
    Import(Box<import::Arguments>),
    /// Print the next times of a cron expression; needs no server
    Next(next::Arguments),
}

#[derive(clap::Args)]
pub struct Named {
    /// The schedule's name
    name: String,
    /// Whose it is [default: default]
    #[arg(long)]
    tenant: Option<String>,
}

impl From<Named> for ScheduleName {
    fn from(Named { name, tenant }: Named) -> Self {
        tenant.into_iter().fold(Self::new(name), Self::tenant)
    }
}

#[derive(clap::Args)]
struct Policies {
    /// The IANA zone that cron times are in, like Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<Zone>,
    /// It is read among the task options, which have one of the same name.
    #[arg(skip)]
    overlap: Option<Overlap>,
    /// Which instants to make up for after an outage: latest, skip or all [default: latest]
    #[arg(long, value_name = "POLICY")]
    missed: Option<Missed>,
}

impl Policies {
    /// Describes the task option `--overlap` as the schedule's.
    fn overlap_option(option: clap::Arg) -> clap::Arg {
        let help = "While the last run is still going: skip, queue, allow or replace [default: skip]";
        option.help(help).help_heading(None).display_order(3)
    }

    fn apply_to(&self, spec: &mut ScheduleSpec) {
        spec.timezone = spec.timezone.take().or_else(|| Some(self.timezone.as_ref()?.name().into()));
        (spec.overlap, spec.missed) = (self.overlap, self.missed);
    }

    /// Points out a default that someone whose own clock is not on UTC may not expect.
    fn note_default_zone(&self) {
        let is_utc = |zone: &Zone| matches!(zone.name(), "UTC" | "Etc/UTC");
        if let Some(local) = Zone::local().filter(|local| self.timezone.is_none() && !is_utc(local)) {
            note(format_args!("Times are in UTC. For this machine's, add --timezone {}.", local.name()));
        }
    }
}

pub async fn run(Group { action, format, connection }: Group<Action>) -> Exit {
    match action {
        Action::Add(arguments) => add::run(*arguments, format, &connection).await,
        Action::Import(arguments) => import::run(*arguments, format, &connection).await,
        Action::Next(arguments) => next::run(arguments, format),
        Action::List { tenant } => {
            let page = Page::new(all(&connection.client()?, tenant.as_deref()).await?, None);
            format.print(&page, || report::table(&page.items))
        }
        Action::Show(named) => {
            let schedule = connection.client()?.schedule(named).await?;
            format.print(&schedule, || report::details(&schedule))
        }
        Action::Pause(named) => print_row(&connection.client()?.pause_schedule(named).await?, format),
        Action::Resume(named) => print_row(&connection.client()?.resume_schedule(named).await?, format),
        Action::Apply(arguments) => apply::run(arguments, format, &connection).await,
        Action::Backfill(arguments) => return backfill::run(arguments, format, &connection).await,
        Action::Trigger { named, params } => {
            let event = match params.is_empty() {
                true => connection.client()?.trigger_schedule(named).await?,
                false => {
                    connection.client()?.trigger_schedule_with(named, &params.into_iter().collect()).await?
                }
            };
            let run = report::run_id(&event);
            if run.is_none() {
                note("Queued: it starts once the run before it has ended.");
            }
            format.print(&event, || run.unwrap_or_default())
        }
        Action::Remove(named) => {
            let shown = text::safe(&named.name);
            connection.client()?.remove_schedule(named).await?;
            format.print(&serde_json::Map::new(), || format!("removed {shown}"))
        }
    }?;
    Ok(ExitCode::SUCCESS)
}

fn print_row(schedule: &Schedule, format: Format) -> Result<(), Failure> {
    format.print(schedule, || report::table([schedule]))
}

async fn all(client: &Client, tenant: Option<&str>) -> Result<Vec<Schedule>, Failure> {
    let mut query = tenant.into_iter().fold(ScheduleQuery::default().limit(1000), ScheduleQuery::tenant);
    let mut schedules = Vec::new();
    loop {
        let page = client.schedules(&query).await?;
        schedules.extend(page.items);
        match page.next {
            Some(cursor) => query = query.cursor(cursor),
            None => return Ok(schedules),
        }
    }
}

/// By name, the schedules of a tenant that have a prefix, with what they run.
/// Without a tenant they are those of the token's, or else of the default one.
async fn in_full(
    client: &Client,
    tenant: Option<&str>,
    prefix: &str,
) -> Result<BTreeMap<String, Schedule>, Failure> {
    const REQUESTS_AT_ONCE: usize = 16;
    let names =
        BTreeSet::from_iter(all(client, tenant).await?.into_iter().map(|schedule| schedule.name)).into_iter();
    let fetch = async |name: String| match client
        .schedule(tenant.into_iter().fold(ScheduleName::new(&name), ScheduleName::tenant))
        .await
    {
        Err(error) if error.code() == Some(code::NOT_FOUND) => Ok(None),
        found => found.map(|schedule| Some((name, schedule))),
    };
    let found = stream::iter(names.filter(|name| name.starts_with(prefix))).map(fetch);
    let found: Vec<_> = found.buffer_unordered(REQUESTS_AT_ONCE).try_collect().await?;
    Ok(found.into_iter().flatten().collect())
}
