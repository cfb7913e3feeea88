//! A task's log, copied to the user as it is.

use std::pin::pin;

use futures_util::{Stream, TryStreamExt};
use leasehold_client::{Client, Error, LogChunk, TaskId};
use leasehold_model::wording::follows_a_wait;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::exit::Failure;
use crate::terminal::{Screen, still_open};

/// How a copy has gone.
#[derive(PartialEq, Eq)]
pub enum Copied {
    /// To the end of the log, which lacked this many bytes.
    ToTheEnd {
        missing: u64,
    },
    ReaderLeft,
}

pub async fn copy(
    client: &Client,
    task: TaskId,
    log: impl Stream<Item = Result<LogChunk, Error>>,
    mut out: impl AsyncWrite + Unpin,
    screen: &Screen,
) -> Result<Copied, Failure> {
    let (mut log, mut attempt, mut missing) = (pin!(log), None, 0);
    while let Some(chunk) = log.try_next().await? {
        if attempt.replace(chunk.attempt).is_some_and(|earlier| earlier != chunk.attempt) {
            screen.note(mark(client, task, chunk.attempt).await);
        }
        missing += chunk.cut;
        let bytes = with_gap(chunk);
        screen.lend();
        if !write(&mut out, &bytes).await? {
            return Ok(Copied::ReaderLeft);
        }
        if bytes.ends_with(b"\n") {
            screen.take_back();
        }
    }
    Ok(Copied::ToTheEnd { missing })
}

/// What stands before the log of a later attempt. One that follows a wait is no retry, yet may print the same again.
pub async fn mark(client: &Client, task: TaskId, attempt: u32) -> String {
    match client.task(task).await {
        Ok(task) if follows_a_wait(&task, attempt) => {
            format!("[attempt {attempt}: after a wait it starts from the top, and skips its saved steps]")
        }
        _ => format!("[attempt {attempt}]"),
    }
}

/// A piece's bytes, after a line for any that are missing before them.
pub fn with_gap(mut chunk: LogChunk) -> Vec<u8> {
    if chunk.cut > 0 {
        let fate = if chunk.dropped { "dropped to make room for newer logs" } else { "cut" };
        chunk.data.splice(..0, format!("\n[... {} bytes {fate} ...]\n", chunk.cut).into_bytes());
    }
    chunk.data
}

/// Says whether the reader is still there.
pub async fn write(out: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> Result<bool, Failure> {
    Ok(still_open(out.write_all(bytes).await)? && still_open(out.flush().await)?)
}
