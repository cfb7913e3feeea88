//! A worker's session: one task reads its stream, and the response writes to it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use leasehold_api::{Api, Closure, Principal, SessionEnd, SessionInput, SessionOutput};
use leasehold_model::limits::REQUEST_BYTES;
use leasehold_model::{Refusal, code};
use leasehold_proto::{Valve, v1};
use leasehold_wire::{Abilities, FromWorker, ToWorker};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};
use tokio_stream::wrappers::WatchStream;
use tonic::Streaming;
use tonic::metadata::MetadataMap;

use super::FRAMING_BYTES;
use crate::headers::{FORWARDED, HUNG_UP, PULSE_INTERVAL, PULSES};

const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
/// How long what a worker has already sent is still read after the answer to it has ended.
const LAST_WORDS: Duration = Duration::from_secs(1);
/// A standby that has missed this many pulses is taken for frozen.
const MISSED_PULSES: u32 = 4;
/// How often the scheduler hears that a worker is alive, while only pieces come from it.
const PIECES_RENEW_EVERY: Duration = Duration::from_millis(250);

/// How a worker's stream reaches this server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Route {
    Direct,
    /// Through a standby of the first release.
    Forwarded,
    /// Through a standby that shows that it is alive.
    Pulsed,
}

impl Route {
    pub(super) fn of(headers: &MetadataMap) -> Self {
        match (headers.contains_key(FORWARDED), headers.contains_key(PULSES)) {
            (false, _) => Self::Direct,
            (true, false) => Self::Forwarded,
            (true, true) => Self::Pulsed,
        }
    }

    /// Who is to blame for a stream that ends without a word.
    fn unexplained(self) -> Closure {
        if self == Self::Direct { Closure::Worker } else { Closure::Server }
    }
}

pub(super) async fn open(
    api: &Api,
    principal: &Principal,
    mut inbound: Streaming<v1::WorkerMessages>,
    route: Route,
) -> Result<impl Stream<Item = Result<v1::ServerMessages, Refusal>> + use<>, Refusal> {
    let first = timeout(HELLO_TIMEOUT, inbound.message()).await.ok().and_then(Result::ok).flatten();
    let first = read(first.ok_or_else(|| Refusal::new(code::UNAVAILABLE, "no hello came"))?)?;
    let valve = Arc::new(Valve::default());
    if matches!(first.first(), Some(FromWorker::Hello(hello)) if hello.offer.abilities.has(Abilities::PIECES))
    {
        valve.engage();
    }
    let (mut input, output) = api.open_session(principal, first).await?;
    let (fault, faulted) = oneshot::channel();
    let mut reader =
        Reader { inbound, route, valve: valve.clone(), heartbeat: 0, delivered_at: Instant::now() };
    let principal = principal.clone();
    // The boxes keep large futures out of a session that is idle.
    tokio::spawn(async move {
        Box::pin(input.begin()).await;
        let closure = listen(&mut input, &mut reader, &principal, faulted).await;
        Box::pin(input.close(closure)).await;
    });

    // The answers to heartbeats end when the scheduler ends the session.
    let ending = valve.clone();
    let heartbeats = WatchStream::from_changes(output.heartbeats())
        .map(|number| {
            Ok(v1::ServerMessages { messages: vec![ToWorker::HeartbeatAck(number).into()], flow: None })
        })
        .chain(stream::poll_fn(move |_| {
            ending.hasten_end();
            std::task::Poll::Ready(None)
        }));
    let mut ordered = stream::try_unfold(Writer { output, fault }, Writer::next).boxed();
    let paced = stream::poll_fn(move |task| valve.poll_send(task, |task| ordered.poll_next_unpin(task)));
    Ok(stream::select(heartbeats, paced))
}

fn read(batch: v1::WorkerMessages) -> Result<Vec<FromWorker>, Refusal> {
    batch.messages.into_iter().filter_map(|message| message.into_model().transpose()).collect()
}

/// Passes on what the worker says, and gives who ended the session. `faulted` gets a message if the
/// writer gave up for a reason of this server's, and is dropped when it ends in any other way.
async fn listen(
    input: &mut SessionInput,
    reader: &mut Reader,
    principal: &Principal,
    faulted: oneshot::Receiver<()>,
) -> Closure {
    let unexplained = reader.route.unexplained();
    let written = async {
        if faulted.await.is_ok() {
            return Closure::Server;
        }
        tokio::time::sleep(LAST_WORDS).await;
        unexplained
    };
    tokio::select! {
        biased;
        // A worker that has stopped reading would never get to the end of its reply.
        _ = principal.revoked() => Closure::Worker,
        closure = written => closure,
        closure = reader.pass_on(input) => closure,
    }
}

/// Takes what the worker says off the wire.
struct Reader {
    inbound: Streaming<v1::WorkerMessages>,
    route: Route,
    valve: Arc<Valve>,
    /// The number of the latest.
    heartbeat: u64,
    delivered_at: Instant,
}

impl Reader {
    async fn pass_on(&mut self, input: &mut SessionInput) -> Closure {
        loop {
            let next = self.inbound.message();
            let next = match self.route {
                Route::Pulsed => timeout(PULSE_INTERVAL * MISSED_PULSES, next).await,
                _ => Ok(next.await),
            };
            let batch = match next {
                Ok(Ok(Some(batch))) => batch,
                Ok(_) => break,
                Err(_) => return Closure::Server,
            };
            // The box keeps this large future out of a session that is idle.
            if let Err(refusal) = Box::pin(self.deliver(input, batch)).await {
                tracing::warn!(%refusal, "ending the session of a worker");
                return Closure::Worker;
            }
        }
        let trailers = self.inbound.trailers().await.ok().flatten();
        if trailers.is_some_and(|trailers| trailers.contains_key(HUNG_UP)) {
            Closure::Worker
        } else {
            self.route.unexplained()
        }
    }

    async fn deliver(&mut self, input: &mut SessionInput, batch: v1::WorkerMessages) -> Result<(), Refusal> {
        let is_piece = batch.flow.as_ref().is_some_and(|flow| !flow.piece.is_empty());
        let mut messages = Vec::new();
        for message in self.valve.receive(batch, REQUEST_BYTES + FRAMING_BYTES)?.messages {
            let call = match &message.message {
                Some(v1::worker_message::Message::Call(call)) => Some(call.number),
                _ => None,
            };
            match (message.into_model(), call) {
                (Err(refusal), Some(number)) => input.refuse_call(number, refusal)?,
                (message, _) => messages.extend(message?),
            }
        }
        for message in &messages {
            if let FromWorker::Heartbeat(number) = message {
                self.heartbeat = *number;
            }
        }
        // A link that has just slowed down may hold heartbeats up behind a wide window. Repeating the last one
        // keeps the leases, and moves no fence, since the worker counts from when it sent that.
        if messages.is_empty() && is_piece && self.delivered_at.elapsed() > PIECES_RENEW_EVERY {
            messages.push(FromWorker::Heartbeat(self.heartbeat));
        }
        if messages.is_empty() {
            return Ok(());
        }
        self.delivered_at = Instant::now();
        input.deliver(messages).await
    }
}

/// Puts what the worker is to be told on the wire.
struct Writer {
    output: SessionOutput,
    fault: oneshot::Sender<()>,
}

impl Writer {
    async fn next(mut self) -> Result<Option<(v1::ServerMessages, Self)>, Refusal> {
        match self.output.next().await {
            Ok(messages) => Ok(Some((
                v1::ServerMessages { messages: messages.into_iter().map(Into::into).collect(), flow: None },
                self,
            ))),
            Err(SessionEnd::Closed(refusal)) => Err(refusal),
            Err(SessionEnd::Fault(refusal)) => {
                let _ = self.fault.send(());
                Err(refusal)
            }
        }
    }
}
