//! A task's log as plain text.

use axum::body::Body;
use axum::response::IntoResponse;
use futures_util::TryStreamExt;
use http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use leasehold_api::{Follow, LogChunk, gap_in_log};
use leasehold_model::TaskId;

use crate::extract::{Call, Named, Params};
use crate::reply::Refused;

/// Names the attempt with which the text begins, so that a reader can ask for the rest of it by its offset.
const FIRST_ATTEMPT: &str = "leasehold-attempt";

pub(crate) async fn read(
    Call { api, principal }: Call,
    Named(id): Named<TaskId>,
    params: Params,
) -> Result<impl IntoResponse, Refused> {
    let params = params.only(&["attempt", "offset", "follow"])?;
    let (attempt, offset) = (params.get("attempt")?, params.get("offset")?);
    // Programs that were written before there were offsets expect only what the task printed.
    let (marks_attempts, offset) = (offset.is_some(), offset.unwrap_or(0));
    let follow = match (params.flag("follow")?, attempt) {
        (false, _) => Follow::No,
        (true, Some(_)) => Follow::Attempt,
        (true, None) => Follow::Task,
    };
    let (attempt, pieces) = api.read_log(&principal, id, attempt, offset, follow).await?;
    let mut position = Position { attempt, offset, marks_attempts, is_in_a_line: false };
    let text = pieces.map_ok(move |(attempt, chunks)| position.advance(attempt, chunks));
    Ok((
        [(CONTENT_TYPE, "text/plain; charset=utf-8"), (X_CONTENT_TYPE_OPTIONS, "nosniff")],
        [(FIRST_ATTEMPT, attempt.to_string())],
        Body::from_stream(text),
    ))
}

/// How far the text has come.
struct Position {
    attempt: u32,
    offset: u64,
    marks_attempts: bool,
    is_in_a_line: bool,
}

impl Position {
    /// The next pieces, with a line for the start of another attempt and for whatever is missing.
    fn advance(&mut self, attempt: u32, chunks: Vec<LogChunk>) -> Vec<u8> {
        let mut text = Vec::new();
        if attempt != self.attempt {
            if self.marks_attempts {
                let end_of_line = if self.is_in_a_line { "\n" } else { "" };
                text.extend(format!("{end_of_line}[attempt {attempt}]\n").bytes());
            }
            (self.attempt, self.offset) = (attempt, 0);
        }
        for chunk in chunks {
            if chunk.offset > self.offset {
                text.extend(gap_in_log(chunk.offset - self.offset, &chunk).bytes());
            }
            self.offset = chunk.offset + chunk.data.len() as u64;
            text.extend(chunk.data);
        }
        self.is_in_a_line = text.last().map_or(self.is_in_a_line, |last| *last != b'\n');
        text
    }
}
