//! One end of a session's two streams, which sends no faster than the other end receives.
//!
//! A batch that is larger than its [`Pace`] allows goes in pieces. Every few KiB the sender asks for a receipt,
//! and it waits when too many are outstanding. Heartbeats and their answers go round the valve, so they are behind
//! one window at most, whatever buffers lie between the two ends.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker, ready};
use std::time::Instant;

use leasehold_model::Refusal;
use leasehold_wire::{Pace, Parcel};
use prost::bytes::Bytes;

use crate::{malformed, v1};

/// What one of a session's streams carries.
pub trait Batch: prost::Message + Default {
    /// The part that is the valve's own.
    fn flow(&mut self) -> &mut Option<v1::Flow>;
}

impl Batch for v1::WorkerMessages {
    fn flow(&mut self) -> &mut Option<v1::Flow> {
        &mut self.flow
    }
}

impl Batch for v1::ServerMessages {
    fn flow(&mut self) -> &mut Option<v1::Flow> {
        &mut self.flow
    }
}

/// Shared by the task that writes one stream and the task that reads the other.
#[derive(Default)]
pub struct Valve(Mutex<State>);

#[derive(Default)]
struct State {
    /// Present once the other end is known to have a valve too.
    pacing: Option<Pacing>,
    /// The pieces so far of the batch that is arriving.
    arriving: Vec<u8>,
    receipts_owed: u32,
    writer: Option<Waker>,
}

struct Pacing {
    pace: Pace,
    began: Instant,
    /// What is left of the batch that is going in pieces.
    rest: Bytes,
    /// Bytes sent since a receipt was last asked for.
    uncounted: usize,
    under_way: VecDeque<Parcel>,
    ending: bool,
    /// Something has been dropped, so nothing may follow.
    broken_off: bool,
}

impl Valve {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The other end has said that it takes pieces. Until then all goes whole and at once.
    pub fn engage(&self) {
        self.state().pacing.get_or_insert_with(|| Pacing {
            pace: Pace::default(),
            began: Instant::now(),
            rest: Bytes::new(),
            uncounted: 0,
            under_way: VecDeque::new(),
            ending: false,
            broken_off: false,
        });
    }

    /// The session is over, and the other end must hear of that soon. From the first batch that would have to
    /// wait, all are dropped.
    pub fn hasten_end(&self) {
        let mut state = self.state();
        if let Some(pacing) = &mut state.pacing {
            pacing.ending = true;
        }
        state.wake_writer();
    }

    /// The next thing to send. `source` is asked for a batch only once all of its last has been sent.
    pub fn poll_send<B: Batch, E>(
        &self,
        task: &mut Context<'_>,
        mut source: impl FnMut(&mut Context<'_>) -> Poll<Option<Result<B, E>>>,
    ) -> Poll<Option<Result<B, E>>> {
        loop {
            if let Some(own) = ready!(self.state().poll_own(task)) {
                let mut batch = B::default();
                *batch.flow() = Some(own);
                return Poll::Ready(Some(Ok(batch)));
            }
            let batch = match ready!(source(task)) {
                Some(Ok(batch)) => batch,
                end => return Poll::Ready(end),
            };
            let whole = match &mut self.state().pacing {
                Some(pacing) => pacing.admit(batch),
                None => Some(batch),
            };
            if let Some(batch) = whole {
                return Poll::Ready(Some(Ok(batch)));
            }
        }
    }

    /// Takes what has arrived, and gives the batch to act on, which is empty while pieces of it are missing.
    pub fn receive<B: Batch>(&self, mut batch: B, most_bytes: usize) -> Result<B, Refusal> {
        let Some(flow) = batch.flow().take() else { return Ok(batch) };
        let mut state = self.state();
        state.receipts_owed = state.receipts_owed.saturating_add(flow.wants_receipt.into());
        if let Some(Pacing { pace, began, under_way, .. }) = &mut state.pacing {
            let arrived = under_way.len().min(flow.receipts as usize);
            under_way.drain(..arrived).for_each(|parcel| pace.arrived(began.elapsed(), parcel));
        }
        state.wake_writer();
        if state.arriving.len() + flow.piece.len() > most_bytes {
            return Err(malformed(format_args!("its pieces have more than {most_bytes} bytes")));
        }
        state.arriving.extend_from_slice(&flow.piece);
        if !flow.is_last_piece {
            return Ok(batch);
        }
        let whole = std::mem::take(&mut state.arriving);
        drop(state);
        B::decode(whole.as_slice()).map_err(malformed)
    }
}

impl State {
    fn wake_writer(&mut self) {
        if let Some(writer) = self.writer.take() {
            writer.wake();
        }
    }

    /// Receipts or a piece to send, or nothing if there is room for a new batch.
    fn poll_own(&mut self, task: &Context<'_>) -> Poll<Option<v1::Flow>> {
        self.writer = Some(task.waker().clone());
        if self.receipts_owed > 0 {
            let receipts = std::mem::take(&mut self.receipts_owed);
            return Poll::Ready(Some(v1::Flow { receipts, ..v1::Flow::default() }));
        }
        self.pacing.as_mut().map_or(Poll::Ready(None), Pacing::poll_piece)
    }
}

impl Pacing {
    fn poll_piece(&mut self) -> Poll<Option<v1::Flow>> {
        if self.ending {
            self.broken_off |= !std::mem::take(&mut self.rest).is_empty();
            return Poll::Ready(None);
        }
        let Some(room) = self.pace.room(self.began.elapsed()) else { return Poll::Pending };
        if self.rest.is_empty() {
            return Poll::Ready(None);
        }
        let piece = self.rest.split_to(room.min(self.rest.len()));
        let (wants_receipt, is_last_piece) = (self.count(piece.len()), self.rest.is_empty());
        if is_last_piece {
            // An empty remainder would keep the whole batch's memory.
            self.rest = Bytes::new();
        }
        Poll::Ready(Some(v1::Flow { piece, is_last_piece, wants_receipt, receipts: 0 }))
    }

    /// Gives a batch back if it may go whole, and otherwise keeps it to go in pieces.
    fn admit<B: Batch>(&mut self, mut batch: B) -> Option<B> {
        let bytes = batch.encoded_len();
        if self.broken_off {
            return None;
        }
        if self.pace.room(self.began.elapsed()).is_none_or(|room| bytes > room) {
            self.rest = batch.encode_to_vec().into();
            return None;
        }
        if self.count(bytes) {
            *batch.flow() = Some(v1::Flow { wants_receipt: true, ..v1::Flow::default() });
        }
        Some(batch)
    }

    /// Counts bytes that are being sent, and says whether to ask for a receipt with them.
    fn count(&mut self, bytes: usize) -> bool {
        self.uncounted += bytes;
        let is_parcel = self.uncounted >= Pace::SMALLEST_PARCEL;
        if is_parcel {
            let parcel = self.pace.send(self.began.elapsed(), std::mem::take(&mut self.uncounted));
            self.under_way.push_back(parcel);
        }
        is_parcel
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    type Down = v1::ServerMessages;

    fn batch(bytes: usize) -> Down {
        let message = Some(v1::server_message::Message::Ack(vec![7; bytes]));
        Down { messages: vec![v1::ServerMessage { message }], flow: None }
    }

    fn engaged() -> Valve {
        let valve = Valve::default();
        valve.engage();
        valve
    }

    /// All that a valve will send now.
    fn drain(valve: &Valve, source: &mut VecDeque<Down>) -> Vec<Down> {
        let mut task = Context::from_waker(Waker::noop());
        let mut source = |_: &mut Context<'_>| Poll::Ready(source.pop_front().map(Ok::<_, ()>));
        std::iter::from_fn(|| match valve.poll_send(&mut task, &mut source) {
            Poll::Ready(Some(Ok(batch))) => Some(batch),
            _ => None,
        })
        .collect()
    }

    #[test]
    fn batches_arrive_whole_and_in_order_and_little_is_sent_ahead_of_the_receipts() {
        let (sender, receiver) = (engaged(), engaged());
        let batches = [10, 1 << 20, 4000, 4096, 10, 70_000].map(batch);
        let (mut source, mut arrived) = (VecDeque::from(batches.clone()), Vec::new());
        let mut sent = drain(&sender, &mut source);
        assert!(sent.iter().map(Message::encoded_len).sum::<usize>() < 20 << 10);
        while !sent.is_empty() {
            arrived.extend(sent.into_iter().map(|sent| receiver.receive(sent, 2 << 20).unwrap()));
            for receipt in drain(&receiver, &mut VecDeque::new()) {
                sender.receive(receipt, 0).unwrap();
            }
            sent = drain(&sender, &mut source);
        }
        arrived.retain(|batch| !batch.messages.is_empty());
        assert!(arrived == batches);
    }

    #[test]
    fn an_end_without_a_valve_gets_everything_whole() {
        let batches = [1 << 20, 1 << 20].map(batch);
        assert!(drain(&Valve::default(), &mut batches.clone().into()) == batches);
    }

    #[test]
    fn the_end_of_a_session_waits_for_no_receipt_and_nothing_follows_a_gap() {
        let (sender, mut source) = (engaged(), [1 << 20, 10].map(batch).into());
        drain(&sender, &mut source);
        sender.hasten_end();
        assert!(drain(&sender, &mut source).is_empty() && source.is_empty());
    }

    #[test]
    fn pieces_are_bounded_and_receipts_for_nothing_are_harmless() {
        let flow = v1::Flow { piece: vec![0; 600].into(), receipts: u32::MAX, ..v1::Flow::default() };
        let (valve, piece) = (engaged(), Down { messages: Vec::new(), flow: Some(flow) });
        assert!(valve.receive(piece.clone(), 1000).is_ok());
        assert!(valve.receive(piece, 1000).is_err());
    }
}
