//! Making a reply count against its party's share until the client has taken it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use http_body::Body as _;
use http_body_util::BodyExt;
use leasehold_api::{Principal, Turn};
use leasehold_model::{Refusal, code};

use super::capacity::Capacity;
use super::outgoing::{Outgoing, Terms};
use super::places::Place;

/// A reply up to this size is bounded by its connection alone.
const SMALL_BYTES: usize = 16 << 10;
/// Once a connection has this many bytes of small replies unsent, further ones count as large.
const UNSENT_BYTES: usize = 1 << 20;

/// What a whole reply answers, which decides what becomes of it when there is no room.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// The client is told to try again.
    Read,
    /// The client is told that it cannot know the outcome.
    Change,
    /// It goes all the same, since it may hold leases.
    Workers,
}

/// Whom a reply goes to.
pub(super) struct Recipient<'a> {
    pub principal: &'a Principal,
    pub place: &'a Arc<Place>,
    pub is_grpc: bool,
    /// How long it may leave the reply unread.
    pub patience: Duration,
}

/// A small reply, which its connection counts until it has left.
struct Small {
    bytes: Bytes,
    place: Arc<Place>,
}

impl AsRef<[u8]> for Small {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Small {
    fn drop(&mut self) {
        self.place.unsent.fetch_sub(self.bytes.len(), Relaxed);
    }
}

impl Recipient<'_> {
    /// A reply that comes bit by bit, and keeps what its request `held` until it ends.
    pub(super) fn stream(&self, response: Response, held: impl Send + 'static) -> Response {
        response.map(|body| Outgoing::start(body, held, self.terms()))
    }

    /// A reply that is there already. One from the active server is taken over at once, so that a slow
    /// client does not hold up the connection that it shares with others.
    pub(super) async fn whole(
        &self,
        response: Response,
        kind: Kind,
        capacity: &Capacity,
    ) -> Result<Response, Refusal> {
        // Clients insist that a gRPC refusal, which is headers alone, ends its stream.
        if response.body().is_end_stream() {
            return Ok(response);
        }
        let (mut parts, body) = response.into_parts();
        let cut = |error| Refusal::new(code::UNAVAILABLE, format!("the reply was cut off: {error}"));
        let collected = body.collect().await.map_err(cut)?;
        let trailers = collected.trailers().cloned();
        let with_trailers = |bytes: Bytes| match trailers {
            Some(trailers) => Body::new(Body::from(bytes).with_trailers(async { Some(Ok(trailers)) })),
            None => Body::from(bytes),
        };
        let bytes = collected.to_bytes();
        let (size, party) = (bytes.len(), self.principal.party());
        if size <= SMALL_BYTES && self.place.unsent.load(Relaxed) < UNSENT_BYTES {
            self.place.unsent.fetch_add(size, Relaxed);
            let small = Small { bytes, place: self.place.clone() };
            return Ok(Response::from_parts(parts, with_trailers(Bytes::from_owner(small))));
        }
        let charge = match kind {
            Kind::Read => capacity.read_reply_bytes.take(party, size)?,
            Kind::Change => capacity.change_reply_bytes.take(party, size).map_err(|refusal| {
                let message = format!(
                    "the request may have been carried out, but its reply is dropped, since {refusal}"
                );
                Refusal::new(code::UNAVAILABLE, message)
            })?,
            Kind::Workers => capacity.worker_reply_bytes.overdraw(party, size),
        };
        let held = (charge, parts.extensions.remove::<Arc<Vec<Turn>>>(), self.place.clone().in_use());
        Ok(Response::from_parts(parts, Outgoing::start(with_trailers(bytes), held, self.terms())))
    }

    fn terms(&self) -> Terms {
        Terms {
            principal: self.principal.clone(),
            connection: self.place.dropped.clone(),
            is_grpc: self.is_grpc,
            patience: self.patience,
        }
    }
}
