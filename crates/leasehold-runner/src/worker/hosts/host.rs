//! A host that is ready, as its attempts see it: where their frames go, and come from.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use leasehold_client::internal::{LogWriter, Masking};
use tokio::net::unix::OwnedWriteHalf;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::frames::{self, Frame, FromHost, ToHost};
use crate::context::Reply;
use crate::worker::pause::{Member, Pause};

/// The room that the buffer of outgoing frames keeps after a large one.
const KEPT_BYTES: usize = 256 << 10;
/// While this much waits behind the frames that are being written, its attempts' calls do not go on.
const UNREAD_BYTES: usize = 8 << 20;

/// Why a host is gone.
pub enum Gone {
    /// The worker has killed it, or its reaper has at a fence.
    Killed,
    /// It ended by itself, or could not go on. `how` follows "the host", and `last_lines` are those that it printed.
    Crashed { how: String, last_lines: String },
}

impl Gone {
    pub fn crashed(how: impl Into<String>) -> Self {
        Self::Crashed { how: how.into(), last_lines: String::new() }
    }
}

/// A change to the time at which an `exclusive` attempt must be dead.
pub struct FenceMove {
    pub berth: u64,
    pub from: Option<Duration>,
    pub to: Option<Duration>,
    /// Dropped once the reaper has been told.
    pub _told: oneshot::Sender<()>,
}

pub struct Host {
    /// Tells it from the worker's other hosts, through upgrades too.
    pub id: u64,
    pause: Pause,
    /// Whether its reader is at rest, so that its attempts get no more frames.
    pub is_unread: watch::Sender<bool>,
    /// Fires when it is to get no more attempts.
    pub retiring: CancellationToken,
    has_emptied: Notify,
    outgoing: Mutex<Vec<u8>>,
    /// The frames before those, and how many of their bytes have been written.
    writing: Mutex<(Vec<u8>, usize)>,
    has_outgoing: Notify,
    has_room: Notify,
    berths: Mutex<Berths>,
    fence_moves: mpsc::UnboundedSender<FenceMove>,
    /// Hides all the secrets that it has been given, in what it prints itself.
    masking: Mutex<Masking>,
    /// Fired to have it killed.
    pub condemned: CancellationToken,
    /// Set once none of its processes is left.
    pub gone: OnceLock<Gone>,
}

#[derive(Default)]
struct Berths {
    last: u64,
    taken: HashMap<u64, (LogWriter, mpsc::UnboundedSender<Frame>)>,
    /// Those of them whose attempts have been reported as ended, though the host has not answered.
    strays: HashSet<u64>,
}

impl Host {
    pub fn new(
        id: u64,
        retiring: CancellationToken,
        pause: Pause,
    ) -> (Arc<Self>, mpsc::UnboundedReceiver<FenceMove>) {
        let (fence_moves, moves) = mpsc::unbounded_channel();
        let host = Self {
            id,
            pause,
            is_unread: watch::Sender::new(false),
            retiring,
            has_emptied: Notify::new(),
            outgoing: Mutex::default(),
            writing: Mutex::default(),
            has_outgoing: Notify::new(),
            has_room: Notify::new(),
            berths: Mutex::default(),
            fence_moves,
            masking: Mutex::default(),
            condemned: CancellationToken::new(),
            gone: OnceLock::new(),
        };
        (Arc::new(host), moves)
    }

    fn berths(&self) -> MutexGuard<'_, Berths> {
        self.berths.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn masking(&self) -> MutexGuard<'_, Masking> {
        self.masking.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn outgoing(&self) -> MutexGuard<'_, Vec<u8>> {
        self.outgoing.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn writing(&self) -> MutexGuard<'_, (Vec<u8>, usize)> {
        self.writing.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// All that has been sent to it, and not yet written.
    pub fn unwritten(&self) -> Vec<u8> {
        let (batch, written) = &*self.writing();
        [&batch[*written..], &self.outgoing()].concat()
    }

    /// Goes on where the worker's last build has stopped.
    pub fn go_on(&self, last_berth: u64, unwritten: Vec<u8>) {
        (self.berths().last, *self.outgoing()) = (last_berth, unwritten);
        self.has_outgoing.notify_one();
    }

    /// Waits until it is retired and has no attempt.
    pub async fn spent(&self) {
        self.retiring.cancelled().await;
        while !self.berths().taken.is_empty() {
            self.has_emptied.notified().await;
        }
    }

    /// Whether it seems to be blocked, and how many attempts it has.
    pub fn load(&self) -> (bool, usize) {
        let berths = self.berths();
        (!berths.strays.is_empty(), berths.taken.len())
    }

    /// The number of the latest attempt that it has been given.
    pub fn last_berth(&self) -> u64 {
        self.berths().last
    }

    /// Whether any attempt up to this one is still under way, and so may be what blocks it.
    pub fn has_attempt_up_to(&self, last: u64) -> bool {
        let berths = self.berths();
        berths.taken.keys().any(|number| *number <= last && !berths.strays.contains(number))
    }

    /// Gives an attempt a place, unless the host is gone. One from the worker's last build has its number.
    pub fn berth(self: Arc<Self>, log: LogWriter, number: Option<u64>) -> Option<Berth> {
        let (sender, frames) = mpsc::unbounded_channel();
        let number = {
            let mut berths = self.berths();
            if self.gone.get().is_some() {
                return None;
            }
            berths.last += u64::from(number.is_none());
            let number = number.unwrap_or(berths.last);
            berths.taken.insert(number, (log, sender));
            number
        };
        Some(Berth { member: self.pause.join(), host: self, number, frames, kill_at: None })
    }

    /// It never waits. What a host has not read is bounded by its attempts, and by [`room`](Self::room).
    pub fn send(&self, head: &ToHost<'_>, body: impl FnOnce(&mut Vec<u8>)) {
        frames::write(&mut self.outgoing(), head, body);
        self.has_outgoing.notify_one();
    }

    /// Waits until it has read enough to be sent another reply.
    pub async fn room(&self) {
        loop {
            let has_room = self.has_room.notified();
            if self.outgoing().len() < UNREAD_BYTES {
                return;
            }
            has_room.await;
        }
    }

    /// Writes all that is sent, many frames at a time. A host that hangs up is noticed by its reader.
    pub async fn write_to(&self, socket: OwnedWriteHalf) -> Infallible {
        loop {
            self.has_outgoing.notified().await;
            std::mem::swap(&mut self.writing().0, &mut self.outgoing());
            self.has_room.notify_waiters();
            while socket.writable().await.is_ok() && self.write_some(&socket) {}
            let (batch, written) = &mut *self.writing();
            *written = 0;
            batch.clear();
            batch.shrink_to(KEPT_BYTES);
        }
    }

    /// Says whether there is more to write.
    fn write_some(&self, socket: &OwnedWriteHalf) -> bool {
        let (batch, written) = &mut *self.writing();
        match socket.try_write(&batch[*written..]) {
            Ok(count) => *written += count,
            Err(error) => return error.kind() == std::io::ErrorKind::WouldBlock,
        }
        *written < batch.len()
    }

    /// Gives a frame to its attempt. One whose attempt has ended is dropped.
    pub fn deliver(&self, frame: Frame) {
        let (FromHost::Call { attempt, .. }
        | FromHost::Withdraw { attempt, .. }
        | FromHost::Log { attempt }
        | FromHost::Stopping { attempt }
        | FromHost::Succeeded { attempt }
        | FromHost::Failed { attempt, .. }
        | FromHost::Postponed { attempt, .. }
        | FromHost::Stopped { attempt }) = frame.head
        else {
            return;
        };
        let berths = self.berths();
        let Some((log, frames)) = berths.taken.get(&attempt) else { return };
        if let FromHost::Log { .. } = frame.head {
            log.write(&frame.body);
            if frame.is_cut() {
                log.write(b"\nleasehold: the rest of one very long write is left out\n");
            }
        } else {
            let _ = frames.send(frame);
        }
    }

    /// Ends the frames of every attempt.
    pub fn close(&self, gone: Gone) {
        let mut berths = self.berths();
        let _ = self.gone.set(gone);
        berths.taken.clear();
    }
}

/// One attempt's place in a host.
pub struct Berth {
    pub host: Arc<Host>,
    pub number: u64,
    pub member: Member,
    /// What the host says of the attempt, apart from its log. It ends when the host is gone.
    pub frames: mpsc::UnboundedReceiver<Frame>,
    kill_at: Option<Duration>,
}

impl Berth {
    pub fn reply(&self, call: u64, reply: &Reply) {
        self.host.send(&ToHost::Reply { attempt: self.number, call }, |body| frames::write_line(body, reply));
    }

    pub fn mark_as_stray(&self) {
        self.host.berths().strays.insert(self.number);
    }

    /// Has the host's reaper kill it at this reading of `boot_time`, even if the worker is frozen by then.
    /// What it gives ends once the reaper has been told.
    pub fn move_fence(&mut self, to: Option<Duration>) -> oneshot::Receiver<()> {
        let (from, (_told, told)) = (std::mem::replace(&mut self.kill_at, to), oneshot::channel());
        let _ = self.host.fence_moves.send(FenceMove { berth: self.number, from, to, _told });
        told
    }
}

impl Drop for Berth {
    fn drop(&mut self) {
        {
            let mut berths = self.host.berths();
            berths.taken.remove(&self.number);
            berths.strays.remove(&self.number);
            if berths.taken.is_empty() {
                self.host.has_emptied.notify_one();
            }
        }
        if self.kill_at.is_some() {
            self.move_fence(None);
        }
    }
}
