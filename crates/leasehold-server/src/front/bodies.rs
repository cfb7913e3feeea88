//! Reading a request's body and sending a reply's, within the bounds on bytes and time.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::HeaderMap;
use http_body::{Body as _, Frame};
use http_body_util::BodyExt;
use leasehold_api::{Principal, Rule};
use leasehold_model::limits::{REQUEST_BYTES, VALUE_BYTES};
use leasehold_model::{Refusal, code};
use leasehold_proto::status_from_refusal;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::capacity::{Capacity, Pool};

/// A body up to this size is bounded by the count of requests alone.
const SMALL_BYTES: usize = 16 << 10;
/// The same for a worker, so that there is room for every report whose output is within the limit.
const SMALL_REPORT_BYTES: usize = 2 * VALUE_BYTES;
/// A body may take this many times as long as it may pause.
const PAUSES_PER_BODY: u32 = 30;

/// A request's body. Its bytes count against their bound until this is dropped.
pub(super) struct Received {
    pub bytes: Bytes,
    _charges: Vec<OwnedSemaphorePermit>,
}

/// Bytes are charged as they arrive, so that a client holds no more of the bound than it has sent.
/// `framing` is what the encoding may add to the largest request.
pub(super) async fn receive(
    mut body: Body,
    rule: Rule,
    framing: usize,
    capacity: &Capacity,
    patience: Duration,
) -> Result<Received, Refusal> {
    let (most, mut covered, pool) = match rule {
        Rule::Anyone => (SMALL_BYTES, SMALL_BYTES, &capacity.client_bytes),
        Rule::Work => (REQUEST_BYTES + framing, SMALL_REPORT_BYTES, &capacity.worker_bytes),
        _ => (REQUEST_BYTES + framing, SMALL_BYTES, &capacity.client_bytes),
    };
    let (mut bytes, mut charges) = (Vec::new(), Vec::new());
    let deadline = Instant::now() + patience * PAUSES_PER_BODY;
    while !body.is_end_stream() {
        let frame = tokio::time::timeout_at(deadline.min(Instant::now() + patience), body.frame()).await;
        let too_slow =
            |_| Refusal::new(code::UNAVAILABLE, "the request's body did not arrive in time: try again");
        let Some(frame) = frame.map_err(too_slow)? else { break };
        let broken =
            |error| Refusal::new(code::INVALID, format!("the request's body did not arrive: {error}"));
        let Ok(data) = frame.map_err(broken)?.into_data() else { continue };
        let length = bytes.len() + data.len();
        if length > most {
            return Err(too_large(rule));
        }
        if length > covered {
            let more = (length - covered).max(SMALL_BYTES);
            charges.push(pool.take(more)?);
            covered += more;
        }
        if bytes.is_empty() && body.is_end_stream() {
            return Ok(Received { bytes: data, _charges: charges });
        }
        bytes.extend_from_slice(&data);
    }
    Ok(Received { bytes: bytes.into(), _charges: charges })
}

fn too_large(rule: Rule) -> Refusal {
    let message = match rule {
        Rule::Anyone => format!("this route takes at most {} KiB", SMALL_BYTES >> 10),
        _ => format!("the request has more than {} MiB: send it in smaller batches", REQUEST_BYTES >> 20),
    };
    Refusal::new(code::TOO_LARGE, message)
}

/// Makes a large reply count against `pool` until the client has taken it.
pub(super) async fn charge_reply(response: Response, pool: &Pool) -> Result<Response, Refusal> {
    struct Charged {
        bytes: Bytes,
        _charge: OwnedSemaphorePermit,
    }
    impl AsRef<[u8]> for Charged {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }

    let size = response.body().size_hint().exact().and_then(|size| usize::try_from(size).ok());
    let Some(size) = size.filter(|size| *size > SMALL_BYTES) else { return Ok(response) };
    let _charge = pool.take(size)?;
    let (parts, body) = response.into_parts();
    let cut = |error| Refusal::new(code::UNAVAILABLE, format!("the reply was cut off: {error}"));
    let bytes = body.collect().await.map_err(cut)?.to_bytes();
    Ok(Response::from_parts(parts, Bytes::from_owner(Charged { bytes, _charge }).into()))
}

/// A streamed reply, which keeps what its request holds, and ends when its token is revoked.
pub(super) struct Streamed {
    body: Option<Body>,
    revoked: BoxFuture<'static, Refusal>,
    is_grpc: bool,
    _held: Box<dyn Send>,
}

impl Streamed {
    pub(super) fn wrap(body: Body, principal: &Principal, is_grpc: bool, held: impl Send + 'static) -> Body {
        Body::new(Self {
            body: Some(body),
            revoked: principal.revoked().boxed(),
            is_grpc,
            _held: Box::new(held),
        })
    }
}

impl http_body::Body for Streamed {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let Self { body: Some(body), revoked, .. } = &mut *self else { return Poll::Ready(None) };
        let Poll::Ready(refusal) = revoked.poll_unpin(cx) else { return Pin::new(body).poll_frame(cx) };
        self.body = None;
        if !self.is_grpc {
            return Poll::Ready(Some(Err(axum::Error::new(refusal))));
        }
        let mut trailers = HeaderMap::new();
        let written = status_from_refusal(refusal).add_header(&mut trailers);
        Poll::Ready(Some(written.map(|()| Frame::trailers(trailers)).map_err(axum::Error::new)))
    }

    /// A gRPC refusal is headers alone, and clients insist that those end the stream.
    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
    }
}
