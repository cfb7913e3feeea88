//! Turns at the link to a server, for calls that carry bulk beside the session.
//!
//! They have a connection of their own, but share the wire with the heartbeats. Whatever sends much must ask here
//! how much, and when.

use std::sync::{Mutex, MutexGuard, PoisonError};

use leasehold_wire::{Pace, Parcel};
use tokio::sync::Notify;

use crate::worker::clock::boot_time;

/// Roughly what a call adds to its content.
const CALL_BYTES: usize = 128;

#[derive(Debug, Default)]
pub(crate) struct Uplink {
    pace: Mutex<Pace>,
    /// Held by the caller that is next, so that they take turns.
    next: tokio::sync::Mutex<()>,
    freed: Notify,
}

/// A call's bytes, which count as under way until this is dropped.
pub(crate) struct Passage<'a> {
    uplink: &'a Uplink,
    parcel: Option<Parcel>,
}

impl Uplink {
    /// One whose calls may grow to this size.
    pub fn for_calls_up_to(bytes: usize) -> Self {
        Self { pace: Pace::with_parcels_up_to(bytes).into(), ..Self::default() }
    }

    fn pace(&self) -> MutexGuard<'_, Pace> {
        self.pace.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for room, and says how many of these bytes may go.
    pub async fn admit_up_to(&self, bytes: usize) -> (usize, Passage<'_>) {
        let admitted = self.admit(|room| Some((room.min(bytes), room.min(bytes)))).await;
        admitted.expect("there is always something to send")
    }

    /// Waits for room. `cut` is told how many bytes may go, and gives what to send with its length.
    pub async fn admit<T>(&self, cut: impl FnOnce(usize) -> Option<(T, usize)>) -> Option<(T, Passage<'_>)> {
        let _next = self.next.lock().await;
        let room = loop {
            if let Some(room) = self.pace().room(boot_time()) {
                break room;
            }
            self.freed.notified().await;
        };
        let (content, bytes) = cut(room)?;
        let parcel = self.pace().send(boot_time(), bytes + CALL_BYTES);
        Some((content, Passage { uplink: self, parcel: Some(parcel) }))
    }
}

impl Passage<'_> {
    /// The call asked for bytes in place of sending them, and so many have come.
    pub fn brought(mut self, bytes: usize) {
        self.parcel.iter_mut().for_each(|parcel| self.uplink.pace().shrink(parcel, bytes + CALL_BYTES));
        self.arrived();
    }

    /// The server has answered the call.
    pub fn arrived(mut self) {
        if let Some(parcel) = self.parcel.take() {
            self.uplink.pace().arrived(boot_time(), parcel);
        }
    }
}

impl Drop for Passage<'_> {
    fn drop(&mut self) {
        if let Some(parcel) = self.parcel.take() {
            self.uplink.pace().lost(parcel);
        }
        self.uplink.freed.notify_one();
    }
}
