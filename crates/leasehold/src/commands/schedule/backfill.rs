//! `leasehold schedule backfill`.

use std::process::ExitCode;
use std::time::Duration;

use leasehold_client::{BackfillSpec, Client, Schedule, ScheduleName, Timestamp};
use leasehold_model::cron::Zone;

use super::{Named, report};
use crate::connection::Connection;
use crate::exit::{Exit, Failure};
use crate::terminal::{Format, note, text};

const LOOK: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    named: Named,
    /// The first day, like 2030-01-01, in the schedule's zone; or a time, like 2030-01-01T09:00:00Z
    #[arg(long, value_name = "WHEN", required_unless_present = "stop")]
    from: Option<String>,
    /// The last day or time, which is included
    #[arg(long, value_name = "WHEN", required_unless_present = "stop")]
    to: Option<String>,
    /// How many runs may be going at once [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    parallel: Option<u32>,
    /// Stay until its runs have ended, and fail unless all succeed
    #[arg(long)]
    wait: bool,
    /// Have the backfill start no more runs; those that are going go on
    #[arg(long, conflicts_with_all = ["from", "to", "parallel"])]
    stop: bool,
}

pub async fn run(arguments: Arguments, format: Format, connection: &Connection) -> Exit {
    let Arguments { named, from, to, parallel, wait, stop } = arguments;
    let (client, name) = (connection.patient_client()?, ScheduleName::from(named));
    let zone = report::zone(&client.schedule(name.clone()).await?);
    let mut schedule = match from.zip(to) {
        Some((from, to)) => {
            let spec = BackfillSpec::new(span("--from", &from, &zone)?.0, span("--to", &to, &zone)?.1);
            client
                .backfill_schedule(name.clone(), parallel.into_iter().fold(spec, BackfillSpec::parallel))
                .await?
        }
        None => client.stop_backfill(name.clone()).await?,
    };
    if wait {
        schedule = until_over(&client, name, schedule).await?;
    }
    let lines = report::backfill(&schedule).unwrap_or_else(|| "It has had no backfill.".into());
    format.print(&schedule, || text::safe_lines(&lines, ""))?;
    let Some(backfill) = &schedule.backfill else { return Ok(ExitCode::SUCCESS) };
    if !backfill.is_over() {
        let name = text::safe(&text::shell_word(&schedule.name));
        note(format_args!(
            "The server goes on by itself. `leasehold schedule show {name}` tells how far it has come."
        ));
    }
    let is_incomplete = backfill.failed > 0 || (backfill.stopped && !stop);
    Ok(if wait && is_incomplete { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// The first and the last instant that a day or a time stands for.
fn span(option: &str, text: &str, zone: &Zone) -> Result<(Timestamp, Timestamp), Failure> {
    let span = zone.day(text).or_else(|| text.parse().ok().map(|time| (time, time)));
    span.ok_or_else(|| {
        Failure::usage(format!(
            "{option}: {text:?} is no day or time: write it like 2030-01-31 or 2030-01-31T09:00:00Z"
        ))
    })
}

async fn until_over(
    client: &Client,
    name: ScheduleName,
    mut schedule: Schedule,
) -> Result<Schedule, Failure> {
    let mut told = None;
    while schedule.backfill.as_ref().is_some_and(|backfill| !backfill.is_over()) {
        let lines = report::backfill(&schedule);
        if lines != told {
            note(text::safe(lines.as_deref().and_then(|lines| lines.lines().next()).unwrap_or_default()));
            told = lines;
        }
        tokio::time::sleep(LOOK).await;
        schedule = client.schedule(name.clone()).await?;
    }
    Ok(schedule)
}
