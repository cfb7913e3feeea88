//! What `cancel`, `retry` and `delete` act on: some ids, or all that a filter finds once the user has seen the count.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use leasehold_client::{Acted, Action, Client};

use crate::exit::{Exit, Failure};
use crate::filters::{Filters, Query};
use crate::terminal::{Format, text, warn};

#[derive(clap::Args)]
pub struct Selection {
    /// Tasks or jobs; or give filters
    #[arg(value_name = "ID")]
    pub ids: Vec<String>,
    /// Act on all that the filters find, without asking first
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    filters: Filters,
}

impl Selection {
    /// The query to act on, unless there are ids.
    pub fn query(&self) -> Result<Option<Query>, Failure> {
        match (self.ids.is_empty(), self.filters.find_all()) {
            (true, true) => Err(Failure::usage(
                "give the ID of a task or a job, or a filter such as --state, --name or --meta",
            )),
            (true, false) => self.filters.query().map(Some),
            (false, true) => Ok(None),
            (false, false) => Err(Failure::usage("give ids or filters, not both")),
        }
    }

    pub async fn act(&self, client: &Client, action: Action, query: Query, format: Format) -> Exit {
        let noun = if matches!(query, Query::Jobs(_)) { "job" } else { "task" };
        let acted = if self.yes {
            carry_out(client, action, &query, None).await?
        } else {
            let counted = match &query {
                Query::Tasks(query) => client.count_tasks_for(action, query).await?,
                Query::Jobs(query) => client.count_jobs_for(action, query).await?,
            };
            if counted.count > 0 {
                confirm(&format!("{action} {}", text::plural(counted.count, noun))).await?;
                carry_out(client, action, &query, counted.start).await?
            } else {
                counted
            }
        };
        let done = match action {
            Action::Cancel => "cancelled",
            Action::Retry => "retried",
            _ => "deleted",
        };
        format.print(&acted, || format!("{done} {}", text::plural(acted.count, noun)))?;
        let Some(reason) = &acted.reason else { return Ok(ExitCode::SUCCESS) };
        warn(format_args!("{} could not be {done}. The first: {reason}", text::plural(acted.left, noun)));
        Ok(ExitCode::FAILURE)
    }
}

/// From `start` on, it leaves alone what has been submitted since the count.
async fn carry_out(
    client: &Client,
    action: Action,
    query: &Query,
    start: Option<String>,
) -> Result<Acted, Failure> {
    Ok(match query {
        Query::Tasks(query) => {
            client
                .act_on_tasks(action, &start.into_iter().fold(query.clone(), |it, at| it.cursor(at)))
                .await?
        }
        Query::Jobs(query) => {
            client.act_on_jobs(action, &start.into_iter().fold(query.clone(), |it, at| it.cursor(at))).await?
        }
    })
}

async fn confirm(what: &str) -> Result<(), Failure> {
    if !io::stdin().is_terminal() {
        return Err(Failure::usage(format!(
            "this would {what}, and there is no terminal to ask on: add --yes"
        )));
    }
    let _ = write!(io::stderr(), "This will {what}. Go on? [y/N] ");
    let answer = tokio::task::spawn_blocking(|| io::stdin().lines().next()?.ok()).await;
    match answer.ok().flatten().unwrap_or_default().trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Failure::failed("nothing was done")),
    }
}
