//! The part of an attempt's log that no server has yet confirmed.

use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use leasehold_model::Token;
use leasehold_model::limits::LOG_HALF_BYTES;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::event::{Event, Events};
use super::mask::Masking;

/// Once this much is unsent in the whole worker, no log grows beyond [`ASSURED_BYTES`].
const WORKER_BYTES: usize = 256 << 20;
/// This much of the end of a log is kept however much the other logs hold.
const ASSURED_BYTES: usize = 16 << 10;
/// The most that one call to a server carries.
pub(super) const CHUNK_BYTES: usize = 256 << 10;

/// Consecutive bytes of a log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Chunk {
    /// How many bytes the attempt had printed before these.
    pub offset: u64,
    #[serde(with = "super::handover::as_base64")]
    pub bytes: Vec<u8>,
}

/// An open log, as it passes to the worker's next build.
#[derive(Serialize, Deserialize)]
pub(super) struct OpenLog {
    half: u64,
    head: Chunk,
    tail: Chunk,
    masking: Masking,
}

/// What the logs of one worker share.
pub(super) struct Logs {
    /// How many more bytes they may hold.
    room: AtomicUsize,
    events: Events,
}

impl Logs {
    pub fn new(events: Events) -> Arc<Self> {
        Arc::new(Self { room: AtomicUsize::new(WORKER_BYTES), events })
    }

    /// A log that sends [`Event::LogWritten`] when it comes to need sending. It keeps `half` bytes of its start,
    /// and as many of its end.
    pub fn open(self: &Arc<Self>, token: Token, half: u64) -> LogWriter {
        LogWriter(Arc::new(Log {
            owner: Some((token, self.clone())),
            unsent: Mutex::new(Unsent { half, ..Unsent::default() }),
            closing: Notify::new(),
        }))
    }

    /// Goes on with a log of the worker's last build.
    pub fn reopen(
        self: &Arc<Self>,
        token: Token,
        OpenLog { half, head, tail, masking }: OpenLog,
    ) -> LogWriter {
        let (writer, stretch) =
            (self.open(token, half), |Chunk { offset, bytes }| Stretch { offset, bytes: bytes.into() });
        writer.0.change(|unsent, _| {
            (unsent.head, unsent.tail, unsent.masking) = (stretch(head), stretch(tail), masking)
        });
        writer
    }

    /// How many bytes they hold.
    pub fn unsent_bytes(&self) -> usize {
        WORKER_BYTES.wrapping_sub(self.room.load(Relaxed))
    }

    /// The closed log of an earlier incarnation's attempt.
    pub fn restore(self: &Arc<Self>, token: Token, chunks: Vec<Chunk>) -> LogWriter {
        let writer = self.open(token, LOG_HALF_BYTES);
        writer.0.change(|unsent, _| {
            for Chunk { offset, bytes } in chunks {
                unsent.head = std::mem::replace(&mut unsent.tail, Stretch { offset, bytes: bytes.into() });
            }
            unsent.closed = true;
        });
        writer
    }
}

/// Takes an attempt's output.
#[derive(Clone, Default)]
pub struct LogWriter(Arc<Log>);

#[derive(Default)]
struct Log {
    owner: Option<(Token, Arc<Logs>)>,
    unsent: Mutex<Unsent>,
    closing: Notify,
}

struct Unsent {
    half: u64,
    /// Lies within the first `half` bytes.
    head: Stretch,
    /// Ends at the last byte written. It loses its start as it grows.
    tail: Stretch,
    /// From [`Event::LogWritten`] until the sender finds nothing left.
    sending: bool,
    closed: bool,
    masking: Masking,
}

impl Default for Unsent {
    fn default() -> Self {
        let (head, tail) = Default::default();
        Self { half: LOG_HALF_BYTES, head, tail, sending: false, closed: false, masking: Masking::default() }
    }
}

#[derive(Default)]
struct Stretch {
    offset: u64,
    bytes: VecDeque<u8>,
}

impl Stretch {
    fn end(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }

    fn drop_before(&mut self, offset: u64) {
        let count = offset.saturating_sub(self.offset).min(self.bytes.len() as u64);
        self.bytes.drain(..count as usize);
        self.offset += count;
    }

    fn first(&self, most: usize) -> Option<Chunk> {
        let (front, back) = self.bytes.as_slices();
        let front = &front[..front.len().min(most)];
        let bytes = [front, &back[..back.len().min(most - front.len())]].concat();
        (!bytes.is_empty()).then_some(Chunk { offset: self.offset, bytes })
    }
}

impl Unsent {
    fn len(&self) -> usize {
        self.head.bytes.len() + self.tail.bytes.len()
    }

    fn append(&mut self, mut bytes: &[u8], mut room: usize) {
        if self.tail.bytes.is_empty() && self.head.end() == self.tail.offset {
            let count = bytes.len().min(room).min(self.half.saturating_sub(self.head.end()) as usize);
            self.head.bytes.extend(&bytes[..count]);
            self.tail.offset += count as u64;
            bytes = &bytes[count..];
            room -= count;
        }
        let most = (self.tail.bytes.len() + room).min(self.half as usize).max(ASSURED_BYTES);
        self.tail.drop_before((self.tail.end() + bytes.len() as u64).saturating_sub(most as u64));
        let skipped = bytes.len().saturating_sub(most);
        self.tail.offset += skipped as u64;
        self.tail.bytes.extend(&bytes[skipped..]);
    }
}

impl Log {
    fn lock(&self) -> MutexGuard<'_, Unsent> {
        self.unsent.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes a change, given the room that is left, and tells the worker what follows from it.
    fn change(&self, change: impl FnOnce(&mut Unsent, usize)) {
        let mut unsent = self.lock();
        let Some((token, logs)) = &self.owner else { return change(&mut unsent, WORKER_BYTES) };
        let before = unsent.len();
        // What is assured can overdraw the room, which then wraps around.
        change(&mut unsent, logs.room.load(Relaxed).cast_signed().max(0).cast_unsigned());
        logs.room.fetch_add(before.wrapping_sub(unsent.len()), Relaxed);
        if unsent.len() > 0 && !std::mem::replace(&mut unsent.sending, true) {
            logs.events.send(Event::LogWritten(*token));
        }
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        if let Some((_, logs)) = &self.owner {
            logs.room.fetch_add(self.lock().len(), Relaxed);
        }
    }
}

impl LogWriter {
    /// Adds to the log, and never waits for a server.
    pub fn write(&self, bytes: &[u8]) {
        self.0.change(|unsent, room| {
            if !unsent.closed {
                let shown = unsent.masking.pass(bytes);
                unsent.append(&shown, room);
            }
        });
    }

    /// What hides the attempt's secrets in one of several streams that go to the log, before they are mixed.
    pub fn masking(&self) -> Masking {
        self.0.lock().masking.fresh()
    }

    pub(super) fn set_masking(&self, masking: Masking) {
        self.0.lock().masking = masking;
    }

    /// The text without the attempt's secrets, if that has any.
    pub(super) fn hide_in(&self, text: &str) -> Option<String> {
        self.0.lock().masking.hide_in(text)
    }

    /// How many bytes the attempt has printed.
    pub(super) fn length(&self) -> u64 {
        self.0.lock().tail.end()
    }

    pub(super) fn carry(&self) -> OpenLog {
        let unsent = self.0.lock();
        let whole =
            |it: &Stretch| it.first(usize::MAX).unwrap_or(Chunk { offset: it.offset, bytes: Vec::new() });
        OpenLog {
            half: unsent.half,
            head: whole(&unsent.head),
            tail: whole(&unsent.tail),
            masking: unsent.masking.clone(),
        }
    }

    /// What has not been sent: all that is kept, for a writer made by `default`.
    pub fn unsent(&self) -> Vec<u8> {
        self.chunks().into_iter().flat_map(|chunk| chunk.bytes).collect()
    }

    pub(super) fn chunks(&self) -> Vec<Chunk> {
        let unsent = self.0.lock();
        [&unsent.head, &unsent.tail].into_iter().filter_map(|stretch| stretch.first(usize::MAX)).collect()
    }

    /// The next bytes to send.
    pub(super) fn peek(&self, most: usize) -> Option<Chunk> {
        let unsent = self.0.lock();
        unsent.head.first(most).or_else(|| unsent.tail.first(most))
    }

    /// Lets go of all before this offset.
    pub(super) fn confirm(&self, offset: u64) {
        self.0.change(|Unsent { head, tail, .. }, _| {
            for stretch in [head, tail] {
                stretch.drop_before(offset);
                if stretch.bytes.is_empty() {
                    stretch.bytes.shrink_to_fit();
                }
            }
        });
    }

    /// Ends the sending, unless there is more to send.
    pub(super) fn rest(&self) -> bool {
        let mut unsent = self.0.lock();
        unsent.sending = unsent.len() > 0;
        !unsent.sending
    }

    /// Ignores later writes.
    pub(super) fn close(&self) {
        let mut is_sending = false;
        self.0.change(|unsent, room| {
            let held = unsent.masking.finish();
            if !std::mem::replace(&mut unsent.closed, true) && !held.is_empty() {
                unsent.append(&held, room);
            }
            is_sending = unsent.sending || unsent.len() > 0;
        });
        if is_sending {
            self.0.closing.notify_one();
        }
    }

    pub(super) async fn closed(&self) {
        while !self.is_closed() {
            self.0.closing.notified().await;
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.0.lock().closed
    }

    pub(super) fn is_sending(&self) -> bool {
        self.0.lock().sending
    }
}

#[cfg(test)]
mod tests {
    use leasehold_model::TaskId;

    use super::*;

    const HALF: usize = LOG_HALF_BYTES as usize;
    const TOKEN: Token = Token { task: TaskId::new(1, 0), attempt: 1, secret: [0; 16] };

    fn extents(log: &LogWriter) -> Vec<(usize, usize)> {
        log.chunks().iter().map(|chunk| (chunk.offset as usize, chunk.bytes.len())).collect()
    }

    #[test]
    fn an_unsent_log_keeps_its_start_and_its_end() {
        let log = LogWriter::default();
        log.write(b"start");
        for _ in 0..30 {
            log.write(&vec![b'.'; 1 << 20]);
        }
        log.write(b"end");
        assert_eq!(extents(&log), [(0, HALF), ((30 << 20) + 8 - HALF, HALF)]);
        let chunks = log.chunks();
        assert!(chunks[0].bytes.starts_with(b"start") && chunks[1].bytes.ends_with(b"end"));
    }

    #[test]
    fn offsets_run_on_across_what_has_been_sent() {
        let (events, mut told) = (Events::default(), Vec::new());
        let log = Logs::new(events.clone()).open(TOKEN, LOG_HALF_BYTES);
        log.write(b"one ");
        log.write(b"two ");
        log.confirm(4);
        assert_eq!(log.peek(CHUNK_BYTES), Some(Chunk { offset: 4, bytes: b"two ".into() }));
        assert!(!log.rest());
        log.confirm(8);
        assert!(log.rest());
        log.write(b"three");
        log.close();
        log.write(b" too late");
        assert_eq!(log.peek(CHUNK_BYTES), Some(Chunk { offset: 8, bytes: b"three".into() }));
        events.take(usize::MAX, &mut told);
        assert_eq!(told.len(), 2, "once for each spell of sending");
    }

    #[test]
    fn a_full_worker_keeps_only_the_end_of_each_further_log() {
        let logs = Logs::new(Events::default());
        logs.room.store(1000, Relaxed);
        let (first, second) = (logs.open(TOKEN, LOG_HALF_BYTES), logs.open(TOKEN, LOG_HALF_BYTES));
        first.write(&[1; 100_000]);
        second.write(&[2; 100_000]);
        assert_eq!(extents(&first), [(0, 1000), (100_000 - ASSURED_BYTES, ASSURED_BYTES)]);
        assert_eq!(extents(&second), [(100_000 - ASSURED_BYTES, ASSURED_BYTES)]);
        drop((first, second));
        assert_eq!(logs.room.load(Relaxed), 1000);
    }
}
