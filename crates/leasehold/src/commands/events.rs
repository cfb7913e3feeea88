//! `leasehold events`.

use std::process::ExitCode;

use leasehold_client::{EventType, FeedEvent, FeedQuery};

use crate::connection::Connection;
use crate::exit::{Exit, Failure};
use crate::log_output;
use crate::pages::PAGE;
use crate::terminal::{Format, text};

#[derive(clap::Args)]
pub struct Arguments {
    /// Go on as more happens
    #[arg(long, short)]
    follow: bool,
    /// Start after the event with this cursor, or with `now` after the last so far [default: at the oldest]
    #[arg(long, value_name = "CURSOR")]
    after: Option<String>,
    /// Only those of these types or families, like task.failed or 'job.*'
    #[arg(long = "type", value_name = "TYPE", value_delimiter = ',', value_parser = event_types)]
    types: Vec<String>,
    /// Only those of this tenant
    #[arg(long)]
    tenant: Option<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

pub fn event_types(pattern: &str) -> Result<String, String> {
    EventType::matching(pattern).map(|_| pattern.into())
}

pub async fn run(Arguments { follow, after, types, tenant, format, connection }: Arguments) -> Exit {
    let mut query = types.iter().fold(FeedQuery::default().limit(PAGE), FeedQuery::of_type);
    query = after.into_iter().fold(query, FeedQuery::after);
    query = tenant.into_iter().fold(query, FeedQuery::tenant);
    query = if follow { query.follow() } else { query };
    let (reader, mut out) = (connection.reader(follow).await?, tokio::io::stdout());
    loop {
        let page = reader.client.feed(&query).await?;
        let lines: Result<String, Failure> = page.items.iter().map(|event| line(event, format)).collect();
        let is_read = log_output::write(&mut out, lines?.as_bytes()).await?;
        match page.next.filter(|_| is_read) {
            Some(next) => query = query.after(next),
            None => return Ok(ExitCode::SUCCESS),
        }
    }
}

fn line(event: &FeedEvent, format: Format) -> Result<String, Failure> {
    if format.json {
        return Ok(serde_json::to_string(event).map_err(Failure::failed)? + "\n");
    }
    let FeedEvent { cursor, at, kind, id, .. } = event;
    let name = event.name.iter().filter(|name| *name != id).map(|name| text::safe(name));
    let words = [cursor.to_string(), at.to_string(), format!("{kind:<15}"), text::safe(id)].into_iter();
    Ok(Vec::from_iter(words.chain(name).chain(event.error.as_ref().map(text::headline))).join("  ") + "\n")
}
