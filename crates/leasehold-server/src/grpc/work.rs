//! A worker's session: one task reads its stream, and the response writes to it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use leasehold_engine::{Closure, SessionId};
use leasehold_model::{Refusal, code};
use leasehold_proto::v1;
use leasehold_wire::{FromWorker, ToWorker};
use prost::Message;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::WatchStream;
use tonic::{Request, Streaming};

use crate::access::{Principal, Revocation};
use crate::app::{App, within_limits};
use crate::assignment::{Assembler, Granted};
use crate::commit_loop::Outbound;
use crate::front::{FORWARDED, HUNG_UP};

const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
/// How long what a worker has already sent is still read after the answer to it has ended.
const LAST_WORDS: Duration = Duration::from_secs(1);
/// A message is sent once it has this much, so that an answer to a heartbeat can go between two.
const MESSAGE_BYTES: usize = 256 << 10;
/// How many tasks are read from the store at once. Each may have a megabyte of input.
const GRANTS_PER_READ: usize = 256;

/// Who is at the other end of a stream.
struct Peer {
    principal: Principal,
    revocation: Revocation,
    forwarded: bool,
}

pub(super) async fn open(
    app: Arc<App>,
    request: Request<Streaming<v1::WorkerMessages>>,
) -> Result<impl Stream<Item = Result<v1::ServerMessages, Refusal>>, Refusal> {
    let peer = Peer {
        principal: super::caller(&request),
        revocation: request.extensions().get().cloned().unwrap_or_default(),
        forwarded: request.metadata().contains_key(FORWARDED),
    };
    let mut inbound = request.into_inner();
    let first =
        tokio::time::timeout(HELLO_TIMEOUT, inbound.message()).await.ok().and_then(Result::ok).flatten();
    let first =
        read(&peer.principal, first.ok_or_else(|| Refusal::new(code::UNAVAILABLE, "no hello came"))?)?;
    if !matches!(first.first(), Some(FromWorker::Hello(_))) {
        return Err(Refusal::new(code::INVALID, "a session begins with a hello"));
    }

    let (session, Outbound { messages, heartbeats, end }) = app.scheduler.open_session().await?;
    let (fault, faulted) = oneshot::channel();
    tokio::spawn(listen(app.clone(), session, first, inbound, peer, faulted));

    let writer = Writer { assembler: Assembler::new(app), messages, pending: VecDeque::new(), end, fault };
    let ordered = futures_util::stream::try_unfold(writer, Writer::next);
    let heartbeats = WatchStream::from_changes(heartbeats)
        .map(|number| Ok(v1::ServerMessages { messages: vec![ToWorker::HeartbeatAck(number).into()] }));
    Ok(futures_util::stream::select(heartbeats, ordered))
}

fn read(principal: &Principal, batch: v1::WorkerMessages) -> Result<Vec<FromWorker>, Refusal> {
    let mut messages = Vec::with_capacity(batch.messages.len());
    for message in batch.messages {
        messages.extend(match message.into_model()? {
            Some(FromWorker::Hello(mut hello)) => {
                (hello.worker, hello.offer.tenant) =
                    (principal.worker_id(hello.worker), principal.scope(None)?);
                hello.offer.validate().map(|()| Some(FromWorker::Hello(hello)))?
            }
            Some(FromWorker::Report(report)) => Some(FromWorker::Report(within_limits(report))),
            other => other,
        });
    }
    Ok(messages)
}

/// Passes on what the worker says, and then who ended the session. `faulted` gets a message if the
/// writer gave up for a reason of this server's, and is dropped when it ends in any other way.
async fn listen(
    app: Arc<App>,
    session: SessionId,
    first: Vec<FromWorker>,
    mut inbound: Streaming<v1::WorkerMessages>,
    Peer { principal, revocation, forwarded }: Peer,
    faulted: oneshot::Receiver<()>,
) {
    let unexplained = if forwarded { Closure::Server } else { Closure::Worker };
    app.scheduler.deliver(session, first).await;
    let reading = async {
        while let Ok(Some(batch)) = inbound.message().await {
            match read(&principal, batch) {
                Ok(messages) => app.scheduler.deliver(session, messages).await,
                Err(refusal) => {
                    tracing::warn!(%refusal, "ending the session of a worker");
                    return Closure::Worker;
                }
            }
        }
        let trailers = inbound.trailers().await.ok().flatten();
        if trailers.is_some_and(|trailers| trailers.contains_key(HUNG_UP)) {
            Closure::Worker
        } else {
            unexplained
        }
    };
    let written = async {
        if faulted.await.is_ok() {
            return Closure::Server;
        }
        tokio::time::sleep(LAST_WORDS).await;
        unexplained
    };
    let closure = tokio::select! {
        biased;
        // A worker that has stopped reading would never get to the end of its reply.
        _ = revocation.wait() => Closure::Worker,
        closure = written => closure,
        closure = reading => closure,
    };
    app.scheduler.close_session(session, closure).await;
}

/// Turns the engine's messages into the wire's, in order.
struct Writer {
    assembler: Assembler,
    messages: mpsc::Receiver<Vec<ToWorker<Granted>>>,
    pending: VecDeque<ToWorker<Granted>>,
    end: oneshot::Receiver<Refusal>,
    fault: oneshot::Sender<()>,
}

impl Writer {
    async fn next(mut self) -> Result<Option<(v1::ServerMessages, Self)>, Refusal> {
        if self.pending.is_empty() {
            let Some(messages) = self.messages.recv().await else {
                return Err(self
                    .end
                    .await
                    .unwrap_or_else(|_| Refusal::new(code::UNAVAILABLE, "the session has ended")));
            };
            self.pending = messages.into();
        }
        match self.encode().await {
            Ok(messages) => Ok(Some((v1::ServerMessages { messages }, self))),
            Err(refusal) => {
                // The worker will come back without the lease, and the task is then ready again.
                let _ = self.fault.send(());
                Err(Refusal::new(code::UNAVAILABLE, refusal.message))
            }
        }
    }

    async fn encode(&mut self) -> Result<Vec<v1::ServerMessage>, Refusal> {
        let (mut encoded, mut bytes) = (Vec::with_capacity(self.pending.len()), 0);
        while bytes < MESSAGE_BYTES {
            if matches!(self.pending.front(), Some(ToWorker::Grant(Granted { record: None, .. }))) {
                let grants = self.pending.iter_mut().filter_map(|message| match message {
                    ToWorker::Grant(granted) => Some(granted),
                    _ => None,
                });
                self.assembler.fetch(grants.take(GRANTS_PER_READ)).await?;
            }
            let message: v1::ServerMessage = match self.pending.pop_front() {
                Some(ToWorker::Grant(granted)) => match self.assembler.assemble(granted).await? {
                    Some(assignment) => ToWorker::Grant(assignment).into(),
                    None => continue,
                },
                Some(other) => other.map_grant(|_| unreachable!("grants are matched above")).into(),
                None => break,
            };
            bytes += message.encoded_len();
            encoded.push(message);
        }
        Ok(encoded)
    }
}
