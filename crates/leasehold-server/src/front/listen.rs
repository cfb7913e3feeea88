//! Accepting connections, each of which may speak HTTP/1 or HTTP/2.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Front;

pub(super) const STREAM_WINDOW: u32 = 4 << 20;
pub(super) const CONNECTION_WINDOW: u32 = 64 << 20;
const STREAMS_PER_CONNECTION: u32 = 10_000;
/// Pings only free the sockets of vanished peers. Leases are timed by heartbeats.
const PING_EVERY: Duration = Duration::from_secs(60);
const HEADERS_TIMEOUT: Duration = Duration::from_secs(30);
/// A failure to accept, such as a lack of descriptors, would otherwise spin.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);

impl Front {
    /// Accepts until the server begins to stop. Connections then finish what they have, until `halt`.
    pub(crate) async fn listen(
        self: Arc<Self>,
        listener: TcpListener,
        connections: TaskTracker,
        halt: CancellationToken,
    ) {
        let router = crate::http::router(self.app.clone(), &self);
        while let Some(accepted) = self.app.stopping.run_until_cancelled(listener.accept()).await {
            match accepted {
                Ok((socket, _)) => {
                    _ = connections.spawn(
                        halt.clone().run_until_cancelled_owned(self.clone().converse(router.clone(), socket)),
                    )
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                }
            }
        }
    }

    async fn converse(self: Arc<Self>, router: Router, socket: TcpStream) {
        let _ = socket.set_nodelay(true);
        let mut builder = Builder::new(TokioExecutor::new());
        builder.http1().timer(TokioTimer::new()).header_read_timeout(HEADERS_TIMEOUT);
        (builder.http2())
            .timer(TokioTimer::new())
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_concurrent_streams(STREAMS_PER_CONNECTION)
            .keep_alive_interval(PING_EVERY)
            .keep_alive_timeout(PING_EVERY);
        let service = hyper::service::service_fn(|request: http::Request<Incoming>| {
            let (front, router) = (self.clone(), router.clone());
            async move { Ok::<_, Infallible>(front.handle(router, request.map(Body::new)).await) }
        });
        let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(socket), service));
        let outcome = match self.app.stopping.run_until_cancelled(&mut connection).await {
            Some(outcome) => outcome,
            None => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        };
        if let Err(error) = outcome {
            tracing::debug!(%error, "a connection ended with an error");
        }
    }
}
