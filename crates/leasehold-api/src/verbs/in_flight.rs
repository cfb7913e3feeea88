//! The calls of one session, from their arrival until their answers have been sent.
//!
//! Each runs in a task of its own, so neither a wait nor a read holds up the heartbeats behind it. For the same
//! reason a call that finds no room does not wait for any: it is refused as `overloaded`, and the worker repeats it.

use std::sync::Arc;

use futures_channel::mpsc;
use leasehold_model::limits::{REQUEST_BYTES, SLOTS};
use leasehold_model::{Refusal, code};
use leasehold_wire::{Assignment, Call, ToWorker, Verb};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Answered;
use crate::api::Scope;
use crate::shares::{Turn, Turns};

/// The most calls in flight. Once half are taken a call may not wait in place, so that waits cannot keep saves out.
const CALLS: usize = 8192;
/// The most bytes in them.
const CALL_BYTES: usize = REQUEST_BYTES;
/// The most bytes in the large answers that are not yet sent, unless one alone has more.
const ANSWER_BYTES: u32 = 8 << 20;
/// A worker that leaves this many answers and refusals unread is taken to have hung up.
const UNREAD: usize = CALLS + 2 * SLOTS as usize;

/// Takes a session's calls. When it is dropped, those in flight are given up.
pub(crate) struct Calls {
    scope: Scope,
    places: Arc<Semaphore>,
    bytes: Arc<Semaphore>,
    answer_room: Arc<Turns>,
    replies: mpsc::Sender<Reply>,
    ended: CancellationToken,
    _ends: DropGuard,
}

/// Gives their answers, in any order.
pub(crate) struct Answers {
    replies: mpsc::Receiver<Reply>,
    /// The first that has not been given out.
    next: Option<Reply>,
    /// The room for those that were last given out.
    room: Vec<Turn>,
}

/// A call's number and its answer. One that had no place has none, so that many of those take little memory.
struct Reply(u64, Option<Box<(Result<Answered, Refusal>, OwnedSemaphorePermit)>>);

pub(crate) fn in_flight(scope: &Scope) -> (Calls, Answers) {
    let ((sender, receiver), ended) = (mpsc::channel(UNREAD), CancellationToken::new());
    let calls = Calls {
        scope: scope.clone(),
        places: Arc::new(Semaphore::new(CALLS)),
        bytes: Arc::new(Semaphore::new(CALL_BYTES)),
        answer_room: Turns::new(ANSWER_BYTES, ANSWER_BYTES),
        replies: sender,
        _ends: ended.clone().drop_guard(),
        ended,
    };
    (calls, Answers { replies: receiver, next: None, room: Vec::new() })
}

impl Calls {
    /// Begins a call, or the refusal of one that could not be read. It fails if the session should end.
    pub(crate) fn begin(&mut self, number: u64, call: Result<Call, Refusal>) -> Result<(), Refusal> {
        let weight = call.as_ref().map_or(0, Call::weight).min(CALL_BYTES);
        let (Ok(place), Ok(bytes), Ok(charge)) = (
            self.places.clone().try_acquire_owned(),
            self.bytes.clone().try_acquire_many_owned(weight as u32),
            self.scope.charge_for_call(weight),
        ) else {
            return match self.replies.try_send(Reply(number, None)) {
                Err(error) if error.is_full() => {
                    Err(Refusal::new(code::OVERLOADED, "the worker does not read the answers to its calls"))
                }
                _ => Ok(()),
            };
        };
        let is_crowded = self.places.available_permits() < CALLS / 2;
        let (scope, room, mut replies) = (self.scope.clone(), self.answer_room.clone(), self.replies.clone());
        let ended = self.ended.clone();
        let serve = async move || {
            let answer = async {
                let Call { token, mut verb, .. } = call?;
                if let Verb::Receive { wait_ms, .. } | Verb::Join { wait_ms, .. } = &mut verb
                    && is_crowded
                {
                    *wait_ms = 0;
                }
                super::answer(&scope, token, verb, Some(&room)).await
            };
            let answer = answer.await.map_err(|refusal| match &*refusal.code {
                // This ends the session, and is no verdict on the verb.
                code::UNAUTHENTICATED => Refusal::new(code::UNAVAILABLE, refusal.message),
                _ => refusal,
            });
            drop((bytes, charge));
            // Each sender has room for one message. The place that goes with it is what bounds these.
            let _ = replies.try_send(Reply(number, Some(Box::new((answer, place)))));
        };
        // `run_until_cancelled` would hold the future three times over, which is much for thousands of calls.
        tokio::spawn(async move {
            tokio::select! {
                () = serve() => {}
                () = ended.cancelled() => {}
            }
        });
        Ok(())
    }
}

impl Answers {
    /// Those that were last given out have been sent.
    pub(crate) fn release(&mut self) {
        self.room.clear();
    }

    /// Waits until there is one to give out. Dropping the future loses nothing.
    pub(crate) async fn ready(&mut self) {
        if self.next.is_none() {
            self.next = self.replies.recv().await.ok();
        }
        if self.next.is_none() {
            std::future::pending().await
        }
    }

    /// Gives out those that are ready, until they have this many bytes.
    pub(crate) fn take(&mut self, enough_bytes: usize) -> Vec<ToWorker<Box<Assignment>>> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while bytes < enough_bytes
            && let Some(Reply(number, reply)) = self.next.take().or_else(|| self.replies.try_recv().ok())
        {
            let busy = || Refusal::new(code::OVERLOADED, "too many calls are under way: try again shortly");
            let answer = reply.map_or_else(|| Err(busy()), |reply| reply.0).map(|answered| {
                self.room.extend(answered.room);
                Box::new(answered.answer)
            });
            bytes += answer.as_ref().map_or_else(|refusal| refusal.message.len(), |answer| answer.weight());
            batch.push(ToWorker::Answer(number, answer));
        }
        batch
    }
}
