//! One HTTP/2 connection, which carries gRPC calls and JSON requests alike.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::TryFutureExt;
use futures_util::future::BoxFuture;
use http::header::AUTHORIZATION;
use http::uri::{Authority, Scheme};
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::BodyExt;
use hyper::body::{Bytes, Frame, Incoming};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::Instant;
use tonic::body::Body;

/// These bound what a server can send ahead of a slow reader.
const STREAM_WINDOW: u32 = 4 << 20;
const CONNECTION_WINDOW: u32 = 64 << 20;
const PING_AFTER: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(2);
const LONGEST_PING_TIMEOUT: Duration = Duration::from_secs(128);
/// On a slow link, a ping can be late behind this many bytes of requests.
const UPLOAD_BYTES: usize = 32 << 10;
/// A connection that gives its pings more time is slow to notice a silent server, so it is not kept much longer.
const PATIENT_LIFE: Duration = Duration::from_secs(30);

/// Who notices a server that has fallen silent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Watch {
    /// The connection does, by pings that must be answered in this time, and then fails its calls.
    Pings(Duration),
    /// The caller does, as a worker does by its heartbeats.
    Caller,
}

impl Default for Watch {
    fn default() -> Self {
        Self::Pings(PING_TIMEOUT)
    }
}

impl Watch {
    /// How to watch the connection that replaces one of this age. If that has failed amid an upload, its ping may only
    /// have been waiting behind that, and with no more time the same would happen for ever.
    fn next(self, age: Duration, is_uploading: bool) -> Self {
        match self {
            Self::Pings(timeout) if is_uploading && age < timeout => self,
            Self::Pings(timeout) if is_uploading => Self::Pings((timeout * 2).min(LONGEST_PING_TIMEOUT)),
            _ => Self::default(),
        }
    }

    fn is_outdated(self, age: Duration, is_uploading: bool) -> bool {
        matches!(self, Self::Pings(timeout) if timeout > PING_TIMEOUT) && age > PATIENT_LIFE && !is_uploading
    }
}

/// What comes before the route in every request's URL.
#[derive(Clone, Debug)]
pub(crate) struct Base {
    pub scheme: Scheme,
    pub authority: Authority,
    /// Empty, or a path with no slash at its end.
    pub prefix: Arc<str>,
}

/// A connection. It never redials, and it closes once its clones and their calls are gone.
#[derive(Clone, Debug)]
pub(crate) struct Transport {
    sender: http2::SendRequest<Body>,
    base: Base,
    authorization: Option<HeaderValue>,
    watch: Watch,
    opened_at: Instant,
    /// The bytes of the requests that have had no answer.
    unanswered: Arc<AtomicUsize>,
}

impl Transport {
    pub(crate) async fn over(
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        base: Base,
        authorization: Option<HeaderValue>,
        watch: Watch,
    ) -> io::Result<Self> {
        Ok(Self {
            sender: handshake(socket, watch).await?,
            base,
            authorization,
            watch,
            opened_at: Instant::now(),
            unanswered: Arc::default(),
        })
    }

    pub(crate) fn authorization(&self) -> Option<&HeaderValue> {
        self.authorization.as_ref()
    }

    fn is_uploading(&self) -> bool {
        self.unanswered.load(Relaxed) >= UPLOAD_BYTES
    }

    /// How to watch the connection that replaces this one.
    pub(crate) fn next_watch(&self) -> Watch {
        self.watch.next(self.opened_at.elapsed(), self.is_uploading())
    }

    /// Whether further calls should go on a new connection.
    pub(crate) fn is_spent(&self) -> bool {
        self.is_closed() || self.watch.is_outdated(self.opened_at.elapsed(), self.is_uploading())
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }
}

async fn handshake(
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    watch: Watch,
) -> io::Result<http2::SendRequest<Body>> {
    let ping_timeout = if let Watch::Pings(timeout) = watch { Some(timeout) } else { None };
    let (sender, connection) = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(leasehold_proto::FRAME_BYTES)
        .keep_alive_interval(ping_timeout.and(Some(PING_AFTER)))
        .keep_alive_timeout(ping_timeout.unwrap_or(PING_TIMEOUT))
        .handshake(TokioIo::new(socket))
        .await
        .map_err(io::Error::other)?;
    tokio::spawn(connection);
    Ok(sender)
}

impl tower::Service<Request<Body>> for Transport {
    type Response = Response<Incoming>;
    type Error = hyper::Error;
    type Future = BoxFuture<'static, hyper::Result<Self::Response>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<hyper::Result<()>> {
        self.sender.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        let mut parts = std::mem::take(request.uri_mut()).into_parts();
        let Base { scheme, authority, prefix } = &self.base;
        (parts.scheme, parts.authority) = (Some(scheme.clone()), Some(authority.clone()));
        if let Some(route) = parts.path_and_query.as_mut().filter(|_| !prefix.is_empty()) {
            // A path that the prefix makes too long for a URL becomes one that has no route.
            let whole = format!("{prefix}{route}").try_into().or_else(|_| format!("{prefix}/-").try_into());
            *route = whole.expect("the prefix came out of a longer URL");
        }
        *request.uri_mut() = Uri::from_parts(parts).expect("every request of this crate has a path");
        request.headers_mut().extend(self.authorization.clone().map(|value| (AUTHORIZATION, value)));
        if self.watch == Watch::Caller {
            return Box::pin(self.sender.send_request(request));
        }
        let (unanswered, own) = (self.unanswered.clone(), Arc::<AtomicUsize>::default());
        let counts = [unanswered.clone(), own.clone()];
        let count = move |frame: Frame<Bytes>| {
            let bytes = frame.data_ref().map_or(0, Bytes::len);
            counts.iter().for_each(|count| _ = count.fetch_add(bytes, Relaxed));
            frame
        };
        let answer = self.sender.send_request(request.map(|body| Body::new(body.map_frame(count))));
        Box::pin(answer.inspect_ok(move |_| _ = unanswered.fetch_sub(own.load(Relaxed), Relaxed)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pings_get_more_time_only_after_an_upload_has_outlasted_one_and_only_for_a_while() {
        let (usual, patient) = (Watch::default(), Watch::Pings(2 * PING_TIMEOUT));
        let (young, old) = (PING_TIMEOUT / 2, 2 * PATIENT_LIFE);
        assert_eq!(
            [usual.next(young, true), usual.next(old, false), usual.next(old, true)],
            [usual, usual, patient]
        );
        assert_eq!([patient.next(young, true), patient.next(young, false)], [patient, usual]);
        assert!(patient.is_outdated(old, false));
        assert!(!patient.is_outdated(old, true) && !patient.is_outdated(young, false));
        assert!(!usual.is_outdated(old, false));
    }
}
