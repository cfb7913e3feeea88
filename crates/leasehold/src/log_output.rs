//! A task's log, copied to the user as it is.

use leasehold_client::LogStream;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::exit::Failure;
use crate::terminal::{note, still_open};

/// Copies until the log ends, and says whether the reader stayed that long.
pub async fn copy(mut log: LogStream, mut out: impl AsyncWrite + Unpin) -> Result<bool, Failure> {
    let mut attempt = None;
    while let Some(chunk) = log.next().await {
        let mut chunk = chunk?;
        if attempt.replace(chunk.attempt).is_some_and(|earlier| earlier != chunk.attempt) {
            note(format_args!("[attempt {}]", chunk.attempt));
        }
        if chunk.cut > 0 {
            let fate = if chunk.dropped { "dropped to make room for newer logs" } else { "cut" };
            chunk.data.splice(..0, format!("\n[... {} bytes {fate} ...]\n", chunk.cut).into_bytes());
        }
        if !still_open(out.write_all(&chunk.data).await)? || !still_open(out.flush().await)? {
            return Ok(false);
        }
    }
    Ok(true)
}
