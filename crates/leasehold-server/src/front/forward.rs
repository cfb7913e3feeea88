//! A standby's passing of requests and streams to the active server.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::header::{CONNECTION, EXPECT, HOST, ORIGIN, TRANSFER_ENCODING};
use http::uri::Authority;
use http::{HeaderMap, HeaderValue, Request, Uri, Version};
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use leasehold_api::policy::{Policy, Reply};
use leasehold_api::{Principal, Role, Rule, shutting_down};
use leasehold_model::{Refusal, code};
use leasehold_proto::names::{self, Names};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;

use super::capacity::Load;
use super::tls::Tls;
use crate::config::authority_of;
use crate::headers::{FORWARDED, HUNG_UP};

/// The value of [`FORWARDED`] if the caller may not do everything, so that the active server has to check
/// the token too.
pub(super) const RESTRICTED: &str = "restricted";

/// HTTP/2's windows, on a client's connection and on one between replicas.
pub(super) const STREAM_WINDOW: u32 = 4 << 20;
pub(super) const CONNECTION_WINDOW: u32 = 64 << 20;
/// How long a worker's stream is kept open after the worker has gone, for that trailer to arrive.
const LINGER: Duration = Duration::from_secs(1);

/// Why a forwarded request has no answer.
pub(super) enum Undelivered {
    /// It has not left, and here it is.
    Unsent(Box<Request<Body>>, String),
    /// It may have been carried out.
    Cut(String),
}

impl Undelivered {
    pub(super) fn refusal(self) -> Refusal {
        let (Self::Unsent(_, reason) | Self::Cut(reason)) = self;
        Refusal::new(code::UNAVAILABLE, reason)
    }
}

pub(super) struct Forwarder {
    /// The connections that requests share, each with the role in which it was made. A connection carries
    /// only so many at once, so each kind of load has its own, and no renewal queues behind waits.
    shared: Mutex<BTreeMap<Load, (Role, SendRequest<Body>)>>,
    tls: Arc<Tls>,
    names: Names,
    stopping: CancellationToken,
}

impl Forwarder {
    pub(super) fn new(tls: Arc<Tls>, names: Names, stopping: CancellationToken) -> Self {
        Self { shared: Mutex::default(), tls, names, stopping }
    }

    /// Passes a request on. It is cut off when another server becomes active, as the one that has it
    /// may be frozen.
    pub(super) async fn send(
        &self,
        url: &str,
        request: Request<Body>,
        policy: Policy,
        role: watch::Receiver<Role>,
    ) -> Result<Response, Undelivered> {
        // A stream gets a connection of its own, so that a slow reader holds up nobody else.
        let is_work = policy.reply == Reply::Duplex;
        let streams = is_work || policy.reply == Reply::Stream;
        let shares = (!streams).then(|| Load::of(policy, request.uri()));
        let secure = url.starts_with("https:");
        let now = role.borrow().clone();
        let connected = match authority_of(url) {
            // The first look-up of a name has no deadline, but it must not keep a request from a successor.
            Some(authority) => tokio::select! {
                sender = self.connection(&authority, secure, now, shares) => {
                    sender.map(|sender| (authority.clone(), sender))
                }
                () = replaced(role.clone(), url.to_owned()) => Err(std::io::Error::other("it was replaced")),
            },
            None => Err(std::io::Error::other("that is not a URL")),
        };
        let (authority, mut sender) = match connected {
            Ok(connected) => connected,
            Err(error) => {
                let reason =
                    format!("cannot reach the active server at {url}: {error}; check its --advertise");
                return Err(Undelivered::Unsent(Box::new(request), reason));
            }
        };

        let mut request = readdress(request, authority, secure);
        if is_work {
            request = super::pulses::add_pulses(request)
                .map(|body| Body::new(FromWorker { body: Some(body), stopping: self.stopping.clone() }));
        }
        let mut replaced = replaced(role, url.to_owned()).boxed();
        let response = tokio::select! {
            response = sender.send_request(request) => {
                response.map_err(|error| Undelivered::Cut(format!("lost the connection to the active server: {error}")))?
            }
            () = &mut replaced => return Err(Undelivered::Cut("the active server was replaced".into())),
        };
        let stopping = self.stopping.clone();
        let cut = async move {
            tokio::select! {
                () = replaced => {}
                () = stopping.cancelled(), if streams => {}
            }
        };
        Ok(response
            .map(|body| Body::new(FromActive { body: Some(body), cut: cut.boxed(), lingers: is_work })))
    }

    async fn connection(
        &self,
        authority: &Authority,
        secure: bool,
        role: Role,
        shares: Option<Load>,
    ) -> std::io::Result<SendRequest<Body>> {
        let Some(load) = shares else { return self.connect(authority, secure).await };
        let mut shared = self.shared.lock().await;
        match shared.get(&load) {
            Some((made_in, sender)) if *made_in == role && !sender.is_closed() => Ok(sender.clone()),
            _ => self
                .connect(authority, secure)
                .await
                .inspect(|sender| _ = shared.insert(load, (role, sender.clone()))),
        }
    }

    async fn connect(&self, authority: &Authority, secure: bool) -> std::io::Result<SendRequest<Body>> {
        let host = authority.host().trim_matches(['[', ']']);
        let port = authority.port_u16().unwrap_or(if secure { 443 } else { 80 });
        let socket = names::connect(&self.names.addresses(host, port).await?).await?;
        if secure { handshake(self.tls.secure(host, socket).await?).await } else { handshake(socket).await }
    }
}

/// Waits until some other server is known to be active. Doubt about this one is not enough.
async fn replaced(mut role: watch::Receiver<Role>, url: String) {
    let is_other = |role: &Role| {
        matches!(role, Role::Active(_)) || matches!(role, Role::Standby(_, active) if *active != url)
    };
    if role.wait_for(is_other).await.is_err() {
        std::future::pending::<()>().await;
    }
}

async fn handshake(
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> std::io::Result<SendRequest<Body>> {
    let (sender, connection) = Builder::new(TokioExecutor::new())
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .handshake(TokioIo::new(socket))
        .await
        .map_err(std::io::Error::other)?;
    tokio::spawn(connection);
    Ok(sender)
}

/// Makes a request one to the active server. This server has already checked its `Host` and `Origin`.
fn readdress(request: Request<Body>, authority: Authority, secure: bool) -> Request<Body> {
    let (mut parts, body) = request.into_parts();
    let path = parts.uri.path_and_query().map_or("/", |path| path.as_str());
    let scheme = if secure { "https" } else { "http" };
    if let Ok(uri) = Uri::builder().scheme(scheme).authority(authority).path_and_query(path).build() {
        parts.uri = uri;
    }
    parts.version = Version::HTTP_2;
    for name in [HOST, ORIGIN, CONNECTION, TRANSFER_ENCODING, EXPECT] {
        parts.headers.remove(name);
    }
    let is_restricted =
        parts.extensions.get().is_some_and(|caller: &Principal| caller.check(Rule::Operate).is_err());
    parts.headers.insert(FORWARDED, HeaderValue::from_static(if is_restricted { RESTRICTED } else { "1" }));
    Request::from_parts(parts, body)
}

type Polled = Poll<Option<Result<Frame<Bytes>, axum::Error>>>;

/// What a worker sends, ending with the trailer that says so unless this server is to blame.
struct FromWorker {
    body: Option<Body>,
    stopping: CancellationToken,
}

impl http_body::Body for FromWorker {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        if let Some(Ok(data)) =
            ready!(Pin::new(body).poll_frame(cx)).and_then(Result::ok).map(Frame::into_data)
        {
            return Poll::Ready(Some(Ok(Frame::data(data))));
        }
        self.body = None;
        let trailers = HeaderMap::from_iter([(
            HUNG_UP.try_into().expect("a valid name"),
            HeaderValue::from_static("1"),
        )]);
        Poll::Ready((!self.stopping.is_cancelled()).then(|| Ok(Frame::trailers(trailers))))
    }
}

/// What the active server answers, until `cut`.
struct FromActive {
    body: Option<Incoming>,
    cut: BoxFuture<'static, ()>,
    lingers: bool,
}

impl http_body::Body for FromActive {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let Self { body: Some(body), cut, .. } = &mut *self else { return Poll::Ready(None) };
        if cut.poll_unpin(cx).is_ready() {
            self.body = None;
            return Poll::Ready(Some(Err(axum::Error::new(shutting_down()))));
        }
        Pin::new(body).poll_frame(cx).map_err(axum::Error::new)
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Incoming::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map(Incoming::size_hint).unwrap_or_default()
    }
}

impl Drop for FromActive {
    fn drop(&mut self) {
        if let Some((mut body, runtime)) =
            self.body.take().filter(|_| self.lingers).zip(tokio::runtime::Handle::try_current().ok())
        {
            runtime.spawn(tokio::time::timeout(LINGER, async move {
                while let Some(Ok(_)) = body.frame().await {}
            }));
        }
    }
}
