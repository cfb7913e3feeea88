//! Accepting connections, each of which may speak HTTP/1 or HTTP/2.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Front;
use super::forward::{CONNECTION_WINDOW, STREAM_WINDOW};
use super::places::{Place, Places};
use super::router::router;
use crate::config::Bounds;

/// Pings only free the sockets of vanished peers. Leases are timed by heartbeats.
const PING_EVERY: Duration = Duration::from_secs(60);
const HEADERS_TIMEOUT: Duration = Duration::from_secs(30);
/// It bounds a request's headers too.
const HTTP1_BUFFER: usize = 128 << 10;
/// The first byte of a TLS connection, and of no HTTP request.
const TLS_HANDSHAKE: u8 = 0x16;
/// A failure to accept, such as a lack of descriptors, would otherwise spin.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);

/// The settings of HTTP/1 and HTTP/2, which all connections share.
pub(super) struct Protocols(Builder<TokioExecutor>);

impl Protocols {
    pub(super) fn new(bounds: &Bounds) -> Self {
        let mut builder = Builder::new(TokioExecutor::new());
        builder
            .http1()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADERS_TIMEOUT)
            .max_buf_size(HTTP1_BUFFER);
        (builder.http2())
            .timer(TokioTimer::new())
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(leasehold_proto::FRAME_BYTES)
            .max_concurrent_streams(bounds.per_connection)
            .keep_alive_interval(PING_EVERY)
            .keep_alive_timeout(PING_EVERY);
        Self(builder)
    }
}

impl Front {
    /// Accepts until the server begins to stop. Connections then finish what they have, until `halt`.
    ///
    /// It is no `async fn`, which would be compiled with the crate that awaits it: see `Cargo.toml`.
    pub(crate) fn listen(
        self: Arc<Self>,
        listener: TcpListener,
        connections: &TaskTracker,
        halt: CancellationToken,
    ) {
        connections.spawn(self.accept(listener, connections.clone(), halt));
    }

    async fn accept(
        self: Arc<Self>,
        listener: TcpListener,
        connections: TaskTracker,
        halt: CancellationToken,
    ) {
        let (router, places) = (router(&self), Places::new(self.bounds.connections));
        let accept = || async { (places.room().await, listener.accept().await) };
        while let Some((room, accepted)) = self.api.stopping().run_until_cancelled(accept()).await {
            match accepted {
                Ok((socket, _)) => {
                    let place = places.place(room, &halt);
                    let (front, router) = (self.clone(), router.clone());
                    // `run_until_cancelled` would hold the future three times over, for as long as a connection lasts.
                    connections.spawn(async move {
                        let dropped = place.dropped.clone();
                        tokio::select! {
                            biased;
                            () = front.greet(router, place, socket) => {}
                            () = dropped.cancelled() => {}
                        }
                    });
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                }
            }
        }
    }

    async fn greet(self: Arc<Self>, router: Router, place: Arc<Place>, socket: TcpStream) {
        let _ = socket.set_nodelay(true);
        match self.tls.acceptor() {
            None => self.converse(Some(router), place, socket).await,
            // The box keeps the state of TLS out of a connection that has none.
            Some(acceptor) => Box::pin(self.secure(acceptor, router, place, socket)).await,
        }
    }

    async fn secure(
        self: Arc<Self>,
        acceptor: TlsAcceptor,
        router: Router,
        place: Arc<Place>,
        socket: TcpStream,
    ) {
        let (patience, mut first) = (self.bounds.patience, [0]);
        if !matches!(timeout(patience, socket.peek(&mut first)).await, Ok(Ok(1))) {
            return;
        }
        if first != [TLS_HANDSHAKE] {
            return Box::pin(self.converse(None, place, socket)).await;
        }
        let conversation = match Box::pin(timeout(patience, acceptor.accept(socket))).await {
            Ok(Ok(secured)) => Box::pin(self.converse(Some(router), place, secured)),
            Ok(Err(error)) => return tracing::debug!(%error, "a TLS handshake failed"),
            Err(_) => return tracing::debug!("a TLS handshake took too long"),
        };
        conversation.await;
    }

    /// Without a router the connection should have had TLS, and every request is told so.
    async fn converse(
        self: Arc<Self>,
        router: Option<Router>,
        place: Arc<Place>,
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) {
        let service = hyper::service::service_fn(|mut request: http::Request<Incoming>| {
            let (front, router) = (self.clone(), router.clone());
            request.extensions_mut().insert(place.clone());
            // Unboxed, this large future would take up room for as long as a connection or a stream lasts.
            Box::pin(async move { Ok::<_, Infallible>(front.handle(router, request.map(Body::new)).await) })
        });
        let mut connection = std::pin::pin!(self.protocols.0.serve_connection(TokioIo::new(socket), service));
        tokio::select! {
            outcome = &mut connection => {
                return outcome.unwrap_or_else(|error| tracing::debug!(%error, "a connection ended with an error"));
            }
            () = self.api.stopping().cancelled() => {}
            () = place.dismissed.cancelled() => {}
            () = place.unused(self.bounds.patience, self.bounds.idle) => {}
        }
        connection.as_mut().graceful_shutdown();
        tokio::select! {
            _ = connection => {}
            () = place.unused(self.bounds.patience, self.bounds.patience) => {}
        }
    }
}
