//! `leasehold logs --events`.

use futures_util::StreamExt;
use leasehold_client::{Client, TaskEvent, TaskId};

use crate::exit::Failure;
use crate::log_output;
use crate::terminal::text;

/// As many as have arrived, up to this, go out in one write.
const EVENTS_PER_WRITE: usize = 1000;

pub async fn print(client: &Client, id: TaskId, after: u64, follow: bool, json: bool) -> Result<(), Failure> {
    let query = client.events(id).after(after);
    let mut batches = if follow { query.follow() } else { query }.stream().ready_chunks(EVENTS_PER_WRITE);
    let mut out = tokio::io::stdout();
    while let Some(batch) = batches.next().await {
        let mut lines = String::new();
        for event in batch.iter().flatten() {
            lines += &line(event, json)?;
        }
        if !log_output::write(&mut out, lines.as_bytes()).await? {
            break;
        }
        batch.into_iter().try_for_each(|event| event.map(drop))?;
    }
    Ok(())
}

/// A value is kept as it was written, perhaps on several lines. In JSON, a space does as well as any of these.
fn line(event: &TaskEvent, json: bool) -> Result<String, Failure> {
    let flatten = |json: &str| json.replace(['\n', '\r', '\t'], " ");
    Ok(if json {
        flatten(&serde_json::to_string(event).map_err(Failure::failed)?) + "\n"
    } else {
        format!(
            "{}  attempt {}  {}\n",
            event.cursor,
            event.attempt,
            text::safe(&flatten(event.value.as_str()))
        )
    })
}
