//! A worker's session: one task reads its stream, and the response writes to it.

use std::time::Duration;

use futures_util::{Stream, StreamExt};
use leasehold_api::{Api, Closure, Principal, SessionEnd, SessionInput, SessionOutput};
use leasehold_model::{Refusal, code};
use leasehold_proto::v1;
use leasehold_wire::{FromWorker, ToWorker};
use tokio::sync::oneshot;
use tokio_stream::wrappers::WatchStream;
use tonic::Streaming;

use crate::headers::HUNG_UP;

const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
/// How long what a worker has already sent is still read after the answer to it has ended.
const LAST_WORDS: Duration = Duration::from_secs(1);

pub(super) async fn open(
    api: &Api,
    principal: &Principal,
    mut inbound: Streaming<v1::WorkerMessages>,
    forwarded: bool,
) -> Result<impl Stream<Item = Result<v1::ServerMessages, Refusal>> + use<>, Refusal> {
    let first =
        tokio::time::timeout(HELLO_TIMEOUT, inbound.message()).await.ok().and_then(Result::ok).flatten();
    let first = read(first.ok_or_else(|| Refusal::new(code::UNAVAILABLE, "no hello came"))?)?;
    let (input, output) = api.open_session(principal, first).await?;
    let (fault, faulted) = oneshot::channel();
    tokio::spawn(listen(input, inbound, principal.clone(), forwarded, faulted));

    let heartbeats = WatchStream::from_changes(output.heartbeats())
        .map(|number| Ok(v1::ServerMessages { messages: vec![ToWorker::HeartbeatAck(number).into()] }));
    let ordered = futures_util::stream::try_unfold(Writer { output, fault }, Writer::next);
    Ok(futures_util::stream::select(heartbeats, ordered))
}

fn read(batch: v1::WorkerMessages) -> Result<Vec<FromWorker>, Refusal> {
    batch.messages.into_iter().filter_map(|message| message.into_model().transpose()).collect()
}

/// Passes on what the worker says, and then who ended the session. `faulted` gets a message if the
/// writer gave up for a reason of this server's, and is dropped when it ends in any other way.
async fn listen(
    mut input: SessionInput,
    mut inbound: Streaming<v1::WorkerMessages>,
    principal: Principal,
    forwarded: bool,
    faulted: oneshot::Receiver<()>,
) {
    let unexplained = if forwarded { Closure::Server } else { Closure::Worker };
    input.begin().await;
    let reading = async {
        while let Ok(Some(batch)) = inbound.message().await {
            if let Err(refusal) = async { input.deliver(read(batch)?).await }.await {
                tracing::warn!(%refusal, "ending the session of a worker");
                return Closure::Worker;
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
        _ = principal.revoked() => Closure::Worker,
        closure = written => closure,
        closure = reading => closure,
    };
    input.close(closure).await;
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
                v1::ServerMessages { messages: messages.into_iter().map(Into::into).collect() },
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
