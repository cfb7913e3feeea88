//! One HTTP/2 connection, which carries gRPC calls and JSON requests alike.

use std::io;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::header::AUTHORIZATION;
use http::uri::{Authority, Scheme};
use http::{HeaderValue, Request, Response, Uri};
use hyper::body::Incoming;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use leasehold_proto::tls::Connector;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tonic::body::Body;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const TLS_TIMEOUT: Duration = Duration::from_secs(3);
/// These bound what a server can send ahead of a slow reader.
const STREAM_WINDOW: u32 = 4 << 20;
const CONNECTION_WINDOW: u32 = 64 << 20;
const PING_AFTER: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(2);

/// Who notices a server that has fallen silent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Watch {
    /// The connection does, by pings, and then fails its calls.
    Pings,
    /// The caller does, as a worker does by its heartbeats.
    Caller,
}

/// A connection. It never redials, and it closes once its clones and their calls are gone.
#[derive(Clone, Debug)]
pub(crate) struct Transport {
    sender: http2::SendRequest<Body>,
    scheme: Scheme,
    authority: Authority,
    authorization: Option<HeaderValue>,
}

impl Transport {
    pub(crate) async fn connect(
        authority: &Authority,
        tls: Option<&Connector>,
        authorization: Option<HeaderValue>,
        watch: Watch,
    ) -> io::Result<Self> {
        let (scheme, port) = if tls.is_some() { (Scheme::HTTPS, 443) } else { (Scheme::HTTP, 80) };
        let host = authority.host().trim_matches(['[', ']']);
        // A slow name server is not a dead scheduler, so the timeout covers each address alone.
        let mut outcome = Err(io::Error::other("the name has no address"));
        for address in tokio::net::lookup_host((host, authority.port_u16().unwrap_or(port))).await? {
            outcome = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(address))
                .await
                .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
            if outcome.is_ok() {
                break;
            }
        }
        let socket = outcome?;
        socket.set_nodelay(true)?;
        let sender = match tls {
            None => handshake(socket, watch).await?,
            // A frozen server takes connections, and must not hold up the search for another.
            Some(tls) => {
                handshake(tokio::time::timeout(TLS_TIMEOUT, tls.secure(host, socket)).await??, watch).await?
            }
        };
        Ok(Self { sender, scheme, authority: authority.clone(), authorization })
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }
}

async fn handshake(
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    watch: Watch,
) -> io::Result<http2::SendRequest<Body>> {
    let (sender, connection) = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .keep_alive_interval((watch == Watch::Pings).then_some(PING_AFTER))
        .keep_alive_timeout(PING_TIMEOUT)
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
        parts.scheme = Some(self.scheme.clone());
        parts.authority = Some(self.authority.clone());
        *request.uri_mut() = Uri::from_parts(parts).expect("every request of this crate has a path");
        request.headers_mut().extend(self.authorization.clone().map(|value| (AUTHORIZATION, value)));
        Box::pin(self.sender.send_request(request))
    }
}
