//! Sends logs to the server of the session, on a connection apart from it, so that no heartbeat or
//! report waits behind them. The [`Uplink`] sees to it that they do not fill the link either.

use std::sync::Arc;
use std::time::Duration;

use leasehold_model::{Token, code};
use leasehold_proto::v1::scheduler_client::SchedulerClient;
use leasehold_proto::{refusal_from_status, v1};
use tokio::sync::{Mutex, Semaphore, watch};
use tokio::time::timeout;
use tonic::Status;

use super::error::with_causes;
use super::event::{Event, Events};
use super::log::{CHUNK_BYTES, Chunk, LogWriter};
use crate::Client;
use crate::transport::Transport;
use crate::uplink::Uplink;

/// Calls under way at once, for all the logs of a worker.
const CALLS: usize = 32;
const CALL_TIMEOUT: Duration = Duration::from_secs(15);
/// An attempt that prints a little at a time makes no more than one call in this time.
const GATHER: Duration = Duration::from_millis(25);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// An ended attempt's log is given up after this many failures in a row that the session survived.
const FAILURES: u32 = 8;

#[derive(Clone)]
pub(super) struct Shipping {
    client: Client,
    events: Events,
    route: watch::Sender<Option<Arc<Route>>>,
    calls: Arc<Semaphore>,
}

/// The way to the server of one session. It is dialled when first needed, and again after a failure.
struct Route {
    server: usize,
    transport: Mutex<Option<Transport>>,
    uplink: Uplink,
}

impl Shipping {
    pub fn new(client: Client, events: Events) -> Self {
        Self { client, events, route: watch::Sender::new(None), calls: Arc::new(Semaphore::new(CALLS)) }
    }

    /// A session has begun with this server, or has ended.
    pub fn follow(&self, server: Option<usize>) {
        self.route.send_replace(server.map(|server| {
            Arc::new(Route { server, transport: Mutex::new(None), uplink: Uplink::default() })
        }));
    }

    /// Sends a log until nothing of it is unsent, then tells of that with [`Event::LogSent`].
    pub async fn ship(self, token: Token, log: LogWriter) {
        let mut routes = self.route.subscribe();
        let mut failures = 0;
        while !log.rest() {
            let route = routes.wait_for(Option::is_some).await.ok().and_then(|route| route.clone());
            let Some(route) = route else { continue };
            let sent = tokio::select! {
                sent = self.send_next(&route, token, &log) => sent,
                _ = routes.changed() => continue,
            };
            match sent {
                Ok(true) => failures = 0,
                Ok(false) => {
                    failures = 0;
                    let _ = timeout(GATHER, log.closed()).await;
                }
                Err(status) if is_final(&status) => {
                    log.close();
                    log.confirm(u64::MAX);
                }
                Err(status) if failures >= FAILURES && log.is_closed() => {
                    tracing::warn!("giving up the rest of the log of {token:?}: {}", status.message());
                    log.confirm(u64::MAX);
                }
                // A failure that the end of the session explains does not count.
                Err(_) => failures += u32::from(timeout(RETRY_PAUSE, routes.changed()).await.is_err()),
            }
        }
        self.events.send(Event::LogSent(token));
    }

    /// Sends one chunk, and says whether it was as large as it was allowed to be.
    async fn send_next(&self, route: &Route, token: Token, log: &LogWriter) -> Result<bool, Status> {
        let _turn = self.calls.acquire().await;
        let transport = in_time(self.transport(route)).await?;
        let cut = |room: usize| {
            let most = room.min(CHUNK_BYTES);
            let chunk = log.peek(most)?;
            let length = chunk.bytes.len();
            Some(((chunk, length == most), length))
        };
        let Some(((chunk, is_full), passage)) = route.uplink.admit(cut).await else { return Ok(false) };
        let end = chunk.offset + chunk.bytes.len() as u64;
        let sent = in_time(append(transport, token, chunk)).await;
        match &sent {
            Ok(()) => {
                passage.arrived();
                log.confirm(end);
            }
            Err(status) if refusal_from_status(status).is_none() => *route.transport.lock().await = None,
            Err(_) => {}
        }
        sent.map(|()| is_full)
    }

    async fn transport(&self, route: &Route) -> Result<Transport, Status> {
        let mut transport = route.transport.lock().await;
        if let Some(transport) = &*transport {
            return Ok(transport.clone());
        }
        let dialled = self.client.addresses().dial(route.server).await;
        Ok(transport.insert(dialled.map_err(|error| Status::unavailable(with_causes(&error)))?).clone())
    }
}

async fn in_time<T>(call: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
    timeout(CALL_TIMEOUT, call).await.map_err(|_| Status::deadline_exceeded("the server did not answer"))?
}

pub(super) async fn append(transport: Transport, token: Token, chunk: Chunk) -> Result<(), Status> {
    let request =
        v1::AppendLogRequest { token: token.to_bytes().into(), offset: chunk.offset, data: chunk.bytes };
    SchedulerClient::new(transport).append_log(request).await.map(drop)
}

/// Whether a server has said that it will never take this write.
pub(super) fn is_final(status: &Status) -> bool {
    refusal_from_status(status)
        .is_some_and(|refusal| [code::LEASE_LOST, code::NOT_FOUND, code::INVALID].contains(&&*refusal.code))
}
