//! One dial of a server, and the gRPC stream of its session.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use futures_util::{Stream, stream};
use http_body_util::BodyExt;
use leasehold_model::Refusal;
use leasehold_proto::v1::scheduler_client::SchedulerClient;
use leasehold_proto::{MESSAGE_BYTES, Valve, refusal_from_status, v1};
use leasehold_wire::{Abilities, FromWorker, ToWorker};
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;
use tower::ServiceExt;

use super::error::with_causes;
use super::event::{Event, Events};
use crate::Client;

/// A batch is closed once it is about this large.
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
    valve: Valve,
    heard: AtomicBool,
}

/// Holds no more than a report for each slot, the attempts' open calls, and a few other messages.
#[derive(Default)]
struct Outbox {
    messages: VecDeque<FromWorker>,
    /// Only the newest matters, and it waits behind no other message.
    heartbeat: Option<u64>,
    finished: bool,
    hung_up: bool,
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
            FromWorker::Heartbeat(number) => outbox.heartbeat = Some(number),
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
        outbox.hung_up = true;
        outbox.reader.take().into_iter().for_each(Waker::wake);
    }
}

impl Shared {
    fn outbox(&self) -> MutexGuard<'_, Outbox> {
        self.outbox.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn batches(self: Arc<Self>) -> impl Stream<Item = v1::WorkerMessages> {
        stream::poll_fn(move |task| {
            if let Poll::Ready(urgent) = self.outbox().poll_urgent(task) {
                return Poll::Ready(urgent);
            }
            let next = self.valve.poll_send(task, |_| self.outbox().poll_batch().map(|batch| batch.map(Ok)));
            next.map(|batch| batch.map(|Ok::<_, Infallible>(batch)| batch))
        })
    }
}

impl Outbox {
    /// What does not wait for the valve. Whatever is sent after this wakes the task.
    fn poll_urgent(&mut self, task: &Context<'_>) -> Poll<Option<v1::WorkerMessages>> {
        self.reader = Some(task.waker().clone());
        if self.hung_up {
            return Poll::Ready(None);
        }
        let Some(number) = self.heartbeat.take() else { return Poll::Pending };
        Poll::Ready(Some(v1::WorkerMessages {
            messages: vec![FromWorker::Heartbeat(number).into()],
            flow: None,
        }))
    }

    /// Whatever has gathered each time that the connection can take more. No timer is involved.
    fn poll_batch(&mut self) -> Poll<Option<v1::WorkerMessages>> {
        if self.messages.is_empty() {
            return if self.finished { Poll::Ready(None) } else { Poll::Pending };
        }
        let mut bytes = 0;
        let fits = |message: &&FromWorker| {
            let had_room = bytes < BATCH_BYTES;
            bytes += message.weight();
            had_room
        };
        let count = self.messages.iter().take_while(fits).count();
        let messages = self.messages.drain(..count).map(Into::into).collect();
        Poll::Ready(Some(v1::WorkerMessages { messages, flow: None }))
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
    let mut batches = grpc.work(shared.clone().batches()).await.map_err(broken)?.into_inner();
    // A server has taken the hello, though its welcome may have to wait for a commit.
    shared.heard.store(true, Relaxed);
    events.ring();
    let malformed = |refusal: Refusal| (None, refusal.message);
    while let Some(batch) = batches.message().await.map_err(broken)? {
        let batch = shared.valve.receive(batch, MESSAGE_BYTES).map_err(malformed)?;
        if batch.messages.is_empty() {
            continue;
        }
        let mut messages = Vec::with_capacity(batch.messages.len());
        for message in batch.messages {
            messages.extend(message.into_model().map_err(malformed)?);
        }
        if messages.iter().any(|message| matches!(message, ToWorker::Welcome { abilities, .. } if abilities.has(Abilities::PIECES))) {
            shared.valve.engage();
        }
        events.send(Event::Received { dial, messages });
    }
    Ok(())
}
