//! `leasehold limit`.

use std::process::ExitCode;

use leasehold_client::{Limit, LimitSpec, Page, Rate};

use super::Group;
use crate::exit::Exit;
use crate::terminal::{Table, note, text};

#[derive(clap::Subcommand)]
pub enum Action {
    /// List the limits that are set or in use
    List,
    /// Set a limit, replacing all that it allowed before
    #[command(group = clap::ArgGroup::new("allowance").required(true).multiple(true))]
    Set {
        /// A name, or a pattern like 'user:*' for each matching name that has no setting of its own
        name: String,
        /// How many attempts may run at once
        #[arg(long, value_name = "N", group = "allowance")]
        concurrency: Option<u32>,
        /// How often attempts may start, like 5/1s or 100/1h
        #[arg(long, value_name = "N/DURATION", group = "allowance")]
        rate: Option<Rate>,
    },
    /// Forget a limit's setting; tasks that name it then keep to a matching pattern, or else run one at a time
    Remove { name: String },
}

pub async fn run(Group { action, format, connection }: Group<Action>) -> Exit {
    let client = connection.client()?;
    match action {
        Action::List => {
            let limits = Page::new(client.limits().await?, None);
            for limit in &limits.items {
                if let Some(problem) = &limit.problem {
                    note(format_args!("{}: {}", text::safe(&limit.name), text::safe(problem)));
                }
            }
            format.print(&limits, || table(&limits.items))
        }
        Action::Set { name, concurrency, rate } => {
            let mut spec = LimitSpec::default();
            (spec.concurrency, spec.rate) = (concurrency, rate);
            let limit = client.set_limit(&name, spec).await?;
            format.print(&limit, || table([&limit]))
        }
        Action::Remove { name } => {
            client.remove_limit(&name).await?;
            format.print(&serde_json::Map::new(), || format!("removed {}", text::safe(&name)))
        }
    }?;
    Ok(ExitCode::SUCCESS)
}

fn table<'a>(limits: impl IntoIterator<Item = &'a Limit>) -> Table<4> {
    let rows = limits.into_iter().map(|limit| {
        let running = match &limit.pattern {
            Some(pattern) if *pattern == limit.name => {
                format!("{} (each matching name counts apart)", limit.running)
            }
            Some(pattern) => format!("{} (set by {})", limit.running, text::safe(pattern)),
            None => limit.running.to_string(),
        };
        [text::safe(&limit.name), text::or_dash(limit.concurrency), text::or_dash(limit.rate), running]
    });
    Table::new(["LIMIT", "CONCURRENCY", "RATE", "RUNNING"], rows)
}
