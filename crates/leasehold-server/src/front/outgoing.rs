//! A reply on its way out, which is cut off when its token is revoked or its client stops reading.
//!
//! A connection that cannot write does not poll its bodies, so a body cannot end itself. Instead a task
//! watches it and takes away its content, and with that its charge. The connection is given only copies
//! of small pieces, so that what it has buffered keeps no large reply alive. If it still has any of them
//! some time after the cut, it is closed.

use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use axum::body::Body;
use bytes::{Buf, Bytes};
use http::HeaderMap;
use http_body::{Frame, SizeHint};
use leasehold_api::Principal;
use leasehold_model::limits::BLOB_BYTES;
use leasehold_model::{Refusal, code, format_duration};
use leasehold_proto::{FRAME_BYTES, status_from_refusal};
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

/// A piece becomes one frame, and a client hears nothing of a frame until it has all of it. So over a slow link a large
/// piece looks like silence.
const PIECE_BYTES: usize = 16 << 10;

/// A full blob is paced by its client, and travels in larger pieces, which cost less for each byte.
fn piece_bytes(body: &Body) -> usize {
    let is_full_blob = http_body::Body::size_hint(body).exact() == Some(BLOB_BYTES as u64);
    if is_full_blob { FRAME_BYTES as usize } else { PIECE_BYTES }
}

/// When and how a reply is cut off.
pub(super) struct Terms {
    pub principal: Principal,
    /// Closes its connection.
    pub connection: CancellationToken,
    pub is_grpc: bool,
    /// How long the client may leave it unread.
    pub patience: Duration,
}

pub(super) struct Outgoing {
    shared: Arc<Shared>,
    principal: Principal,
    is_grpc: bool,
    piece_bytes: usize,
}

/// It lasts until the body and all its pieces have been dropped.
struct Shared {
    state: Mutex<State>,
    _ends_watch: DropGuard,
}

enum State {
    Flowing(Flow),
    /// With the reason, until the client has been given that.
    Cut(Option<Refusal>),
}

struct Flow {
    body: Body,
    /// What is left of the body's last frame.
    rest: Bytes,
    awaits: Awaits,
    _held: Box<dyn Send>,
}

/// Whom the reply is waiting for.
enum Awaits {
    /// The client, which has had something to read since then.
    Client(Instant),
    /// The server, which has nothing to say yet.
    Server(Waker),
}

struct Piece {
    bytes: Box<[u8]>,
    _of: Arc<Shared>,
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Outgoing {
    /// `held` is kept until the reply has left or is cut off.
    pub(super) fn start(body: Body, held: impl Send + 'static, terms: Terms) -> Body {
        let piece_bytes = piece_bytes(&body);
        let flow =
            Flow { body, rest: Bytes::new(), awaits: Awaits::Client(Instant::now()), _held: Box::new(held) };
        let (gone, principal, is_grpc) = (CancellationToken::new(), terms.principal.clone(), terms.is_grpc);
        let shared =
            Arc::new(Shared { state: State::Flowing(flow).into(), _ends_watch: gone.clone().drop_guard() });
        let reply = Arc::downgrade(&shared);
        // `run_until_cancelled` would hold the future three times over, for as long as a worker's session lasts.
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = gone.cancelled() => {}
                () = watch(&reply, &terms) => {}
            }
        });
        Body::new(Self { shared, principal, is_grpc, piece_bytes })
    }

    fn farewell(&self, refusal: Refusal) -> Result<Frame<Bytes>, axum::Error> {
        if !self.is_grpc {
            return Err(axum::Error::new(refusal));
        }
        let mut trailers = HeaderMap::new();
        status_from_refusal(refusal).add_header(&mut trailers).map_err(axum::Error::new)?;
        Ok(Frame::trailers(trailers))
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn unread_since(&self) -> Option<Instant> {
        if let State::Flowing(Flow { awaits: Awaits::Client(since), .. }) = *self.state() {
            Some(since)
        } else {
            None
        }
    }

    fn cut(&self, refusal: Refusal) {
        let mut state = self.state();
        if matches!(*state, State::Cut(_)) {
            return;
        }
        let before = std::mem::replace(&mut *state, State::Cut(Some(refusal)));
        drop(state);
        if let State::Flowing(Flow { awaits: Awaits::Server(waker), .. }) = before {
            waker.wake();
        }
    }
}

async fn watch(reply: &Weak<Shared>, terms: &Terms) {
    let patience = terms.patience;
    let unread = async {
        loop {
            match reply.upgrade().and_then(|reply| reply.unread_since()) {
                Some(since) if since.elapsed() >= patience => break,
                since => tokio::time::sleep_until(since.unwrap_or_else(Instant::now) + patience).await,
            }
        }
        Refusal::new(
            code::UNAVAILABLE,
            format!("the reply was left unread for {}", format_duration(patience)),
        )
    };
    let refusal = tokio::select! {
        refusal = unread => refusal,
        refusal = terms.principal.revoked() => refusal,
    };
    if let Some(reply) = reply.upgrade() {
        reply.cut(refusal);
    }
    tokio::time::sleep(patience).await;
    terms.connection.cancel();
}

impl http_body::Body for Outgoing {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        // The revocation may be what ends the body, and the client should hear that rather than its effect.
        if let Some(refusal) = self.principal.revocation() {
            self.shared.cut(refusal);
        }
        let mut state = self.shared.state();
        let flow = match &mut *state {
            State::Flowing(flow) => flow,
            State::Cut(refusal) => return Poll::Ready(refusal.take().map(|refusal| self.farewell(refusal))),
        };
        flow.awaits = Awaits::Client(Instant::now());
        if flow.rest.is_empty() {
            match Pin::new(&mut flow.body).poll_frame(cx) {
                Poll::Ready(Some(Ok(frame))) if frame.is_data() => {
                    flow.rest = frame.into_data().unwrap_or_default()
                }
                Poll::Pending => {
                    flow.awaits = Awaits::Server(cx.waker().clone());
                    return Poll::Pending;
                }
                other => return other,
            }
        }
        let length = flow.rest.len().min(self.piece_bytes);
        let piece = Piece { bytes: flow.rest[..length].into(), _of: self.shared.clone() };
        flow.rest.advance(length);
        if flow.rest.is_empty() {
            // Even an empty view would keep the whole frame alive.
            flow.rest = Bytes::new();
        }
        Poll::Ready(Some(Ok(Frame::data(Bytes::from_owner(piece)))))
    }

    fn is_end_stream(&self) -> bool {
        match &*self.shared.state() {
            State::Flowing(flow) => flow.rest.is_empty() && flow.body.is_end_stream(),
            State::Cut(refusal) => refusal.is_none(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &*self.shared.state() {
            State::Flowing(Flow { body, rest, .. }) => body
                .size_hint()
                .exact()
                .map_or_else(SizeHint::new, |size| SizeHint::with_exact(size + rest.len() as u64)),
            State::Cut(_) => SizeHint::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_full_blob_leaves_in_large_pieces() {
        let pieces =
            [1 << 20, BLOB_BYTES, BLOB_BYTES + 5].map(|size| piece_bytes(&Body::from(vec![0; size])));
        assert_eq!(pieces, [16 << 10, 64 << 10, 16 << 10]);
    }
}
