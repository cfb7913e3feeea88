//! One dial of a server, and the gRPC stream of its session.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};

use futures_util::Stream;
use http_body_util::BodyExt;
use leasehold_model::Refusal;
use leasehold_proto::v1::scheduler_client::SchedulerClient;
use leasehold_proto::{MESSAGE_BYTES, refusal_from_status, v1};
use leasehold_wire::FromWorker;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;
use tower::ServiceExt;

use super::error::with_causes;
use super::event::{Event, Events};
use crate::Client;

/// A batch is closed once it is about this large, so that a heartbeat waits behind little.
const BATCH_BYTES: usize = 128 << 10;

/// A connection, which closes when this is dropped.
pub(super) struct Connection {
    pub dial: u64,
    pub server: usize,
    /// Why it ended, in words for the log.
    pub broke: Option<String>,
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Shared {
    outbox: Mutex<Outbox>,
    heard: AtomicBool,
}

/// Holds no more than a report for each slot, and a few other messages.
#[derive(Default)]
struct Outbox {
    messages: VecDeque<FromWorker>,
    finished: bool,
    reader: Option<Waker>,
}

impl Connection {
    /// Dials. What comes of it is told as events.
    pub fn open(client: &Client, dial: u64, server: usize, events: &Events) -> Self {
        let shared = Arc::<Shared>::default();
        let (client, events, task_shared) = (client.clone(), events.clone(), shared.clone());
        let task = tokio::spawn(async move {
            let (refusal, cause) = match converse(&client, dial, server, task_shared, &events).await {
                Ok(()) => (None, "the server ended the session".into()),
                Err(broken) => broken,
            };
            events.send(Event::Closed { dial, refusal, cause });
        });
        Self { dial, server, broke: None, shared, _task: AbortOnDropHandle::new(task) }
    }

    pub fn send(&self, message: FromWorker) {
        let mut outbox = self.shared.outbox();
        outbox.finished |= matches!(message, FromWorker::Goodbye);
        match message {
            // Only the newest heartbeat matters, and it must not wait behind large outputs.
            FromWorker::Heartbeat(_) => {
                if let Some(FromWorker::Heartbeat(_)) = outbox.messages.front() {
                    outbox.messages.pop_front();
                }
                outbox.messages.push_front(message);
            }
            _ => outbox.messages.push_back(message),
        }
        outbox.reader.take().into_iter().for_each(Waker::wake);
    }

    pub fn said_goodbye(&self) -> bool {
        self.shared.outbox().finished
    }

    /// Whether any bytes have arrived since this was last asked. A large grant can take longer to arrive
    /// than a silent server is waited for.
    pub fn take_heard(&self) -> bool {
        self.shared.heard.swap(false, Relaxed)
    }
}

/// Ends the request's stream, whose task would otherwise keep the connection open.
impl Drop for Connection {
    fn drop(&mut self) {
        let mut outbox = self.shared.outbox();
        outbox.messages.clear();
        outbox.finished = true;
        outbox.reader.take().into_iter().for_each(Waker::wake);
    }
}

impl Shared {
    fn outbox(&self) -> MutexGuard<'_, Outbox> {
        self.outbox.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whatever has gathered each time that the connection can take more. No timer is involved.
    fn batches(self: Arc<Self>) -> impl Stream<Item = v1::WorkerMessages> {
        futures_util::stream::poll_fn(move |task| {
            let mut outbox = self.outbox();
            if outbox.messages.is_empty() {
                outbox.reader = Some(task.waker().clone());
                return if outbox.finished { Poll::Ready(None) } else { Poll::Pending };
            }
            let mut bytes = 0;
            let fits = |message: &&FromWorker| {
                let had_room = bytes < BATCH_BYTES;
                bytes += message.weight();
                had_room
            };
            let count = outbox.messages.iter().take_while(fits).count();
            Poll::Ready(Some(v1::WorkerMessages {
                messages: outbox.messages.drain(..count).map(Into::into).collect(),
            }))
        })
    }
}

/// The server's reason if it gave one, and words for the log.
type Broken = (Option<Refusal>, String);

fn broken(status: Status) -> Broken {
    let cause = std::error::Error::source(&status).map_or_else(|| status.message().into(), with_causes);
    (refusal_from_status(&status), cause)
}

async fn converse(
    client: &Client,
    dial: u64,
    server: usize,
    shared: Arc<Shared>,
    events: &Events,
) -> Result<(), Broken> {
    let transport = client.addresses().dial(server).await.map_err(|error| (None, with_causes(&error)))?;
    events.send(Event::Connected { dial });
    let listener = shared.clone();
    let transport = transport.map_response(move |response| {
        response.map(|body| {
            body.map_frame(move |frame| {
                listener.heard.store(true, Relaxed);
                frame
            })
        })
    });
    let mut grpc = SchedulerClient::new(transport).max_decoding_message_size(MESSAGE_BYTES);
    let mut batches = grpc.work(shared.batches()).await.map_err(broken)?.into_inner();
    while let Some(batch) = batches.message().await.map_err(broken)? {
        let mut messages = Vec::with_capacity(batch.messages.len());
        for message in batch.messages {
            messages.extend(message.into_model().map_err(|malformed| (None, malformed.message))?);
        }
        events.send(Event::Received { dial, messages });
    }
    Ok(())
}
