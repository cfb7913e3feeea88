//! The part of an attempt's log that no server has yet confirmed.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use leasehold_model::limits::LOG_HALF_BYTES;

/// Once this much is unsent in the whole worker, no log grows beyond [`ASSURED_BYTES`].
const WORKER_BYTES: usize = 256 << 20;
/// This much of the end of a log is kept however much the other logs hold.
const ASSURED_BYTES: usize = 16 << 10;

/// Takes an attempt's output.
#[derive(Clone, Default)]
pub struct LogWriter(Arc<Mutex<Unsent>>);

/// Consecutive bytes of a log.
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
}

#[derive(Default)]
struct Unsent {
    /// Lies within the first `LOG_HALF_BYTES`.
    head: Stretch,
    /// Ends at the last byte written. It loses its start as it grows.
    tail: Stretch,
    worker_total: Arc<AtomicUsize>,
}

impl Unsent {
    fn len(&self) -> usize {
        self.head.bytes.len() + self.tail.bytes.len()
    }

    fn append(&mut self, mut bytes: &[u8]) {
        let before = self.len();
        let mut room = WORKER_BYTES.saturating_sub(self.worker_total.load(Relaxed));
        if self.tail.bytes.is_empty() && self.head.end() == self.tail.offset {
            let count = bytes.len().min(room).min((LOG_HALF_BYTES - self.head.end()) as usize);
            self.head.bytes.extend(&bytes[..count]);
            self.tail.offset += count as u64;
            bytes = &bytes[count..];
            room -= count;
        }
        let most = (self.tail.bytes.len() + room).clamp(ASSURED_BYTES, LOG_HALF_BYTES as usize);
        let keep_from = (self.tail.end() + bytes.len() as u64).saturating_sub(most as u64);
        self.tail.drop_before(keep_from);
        let skipped = bytes.len().saturating_sub(most);
        self.tail.offset += skipped as u64;
        self.tail.bytes.extend(&bytes[skipped..]);
        self.worker_total.fetch_add(self.len() - before, Relaxed);
    }
}

impl LogWriter {
    /// Adds to the log, and never waits for a server.
    pub fn write(&self, bytes: &[u8]) {
        self.lock().append(bytes);
    }

    /// What has not been sent: all that was written, for a writer made by `default`.
    pub fn unsent(&self) -> Vec<u8> {
        let unsent = self.lock();
        unsent.head.bytes.iter().chain(&unsent.tail.bytes).copied().collect()
    }

    fn lock(&self) -> MutexGuard<'_, Unsent> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
