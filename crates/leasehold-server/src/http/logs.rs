//! A task's log as plain text.

use axum::body::Body;
use axum::response::IntoResponse;
use futures_util::TryStreamExt;
use http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use leasehold_api::{Follow, gap_in_log};
use leasehold_model::TaskId;

use super::extract::{Call, Named, Params};
use super::reply::Refused;

pub(super) async fn read(
    Call { api, principal }: Call,
    Named(id): Named<TaskId>,
    params: Params,
) -> Result<impl IntoResponse, Refused> {
    let params = params.only(&["attempt", "follow"])?;
    let attempt = params.get("attempt")?;
    let follow = match (params.flag("follow")?, attempt) {
        (false, _) => Follow::No,
        (true, Some(_)) => Follow::Attempt,
        (true, None) => Follow::Task,
    };
    let mut position = (0, 0);
    let text = api.read_log(&principal, id, attempt, 0, follow).await?.map_ok(move |(attempt, chunks)| {
        let mut text = Vec::new();
        for chunk in chunks {
            let cut = chunk.offset.saturating_sub(if position.0 == attempt { position.1 } else { 0 });
            if cut > 0 {
                text.extend(gap_in_log(cut, &chunk).into_bytes());
            }
            position = (attempt, chunk.offset + chunk.data.len() as u64);
            text.extend(chunk.data);
        }
        text
    });
    Ok((
        [(CONTENT_TYPE, "text/plain; charset=utf-8"), (X_CONTENT_TYPE_OPTIONS, "nosniff")],
        Body::from_stream(text),
    ))
}
