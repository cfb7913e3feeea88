//! A task's log, copied to the user as it is.

use leasehold_client::{LogChunk, LogStream};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::exit::Failure;
use crate::terminal::{note, still_open};

/// How a copy has gone.
#[derive(PartialEq, Eq)]
pub enum Copied {
    /// To the end of the log, which lacked this many bytes.
    ToTheEnd {
        missing: u64,
    },
    ReaderLeft,
}

pub async fn copy(mut log: LogStream, mut out: impl AsyncWrite + Unpin) -> Result<Copied, Failure> {
    let (mut attempt, mut missing) = (None, 0);
    while let Some(chunk) = log.next().await {
        let chunk = chunk?;
        if attempt.replace(chunk.attempt).is_some_and(|earlier| earlier != chunk.attempt) {
            note(format_args!("[attempt {}]", chunk.attempt));
        }
        missing += chunk.cut;
        if !write(&mut out, &with_gap(chunk)).await? {
            return Ok(Copied::ReaderLeft);
        }
    }
    Ok(Copied::ToTheEnd { missing })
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
