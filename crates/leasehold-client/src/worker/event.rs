//! What the parts of a worker tell its driver.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use leasehold_model::{Digest, Refusal, Token};
use leasehold_wire::{Assignment, Ending, Note, ToWorker, Verb};
use tokio::sync::Notify;

use super::depot::outbox::Outbox;
use super::handover::UpgradeRequest;

pub(super) enum Event {
    Connected { dial: u64 },
    Received { dial: u64, messages: Vec<ToWorker<Box<Assignment>>> },
    Closed { dial: u64, refusal: Option<Refusal>, cause: String },
    Ended(Token, Ending),
    LogWritten(Token),
    LogSent(Token),
    Packed(Token, Box<(Digest, Outbox)>),
    KeptSent(Token),
    SavedSent(u64, Result<(), Box<Refusal>>),
    Saved { tokens: Vec<Token>, succeeded: bool },
    Journaled { tokens: Vec<Token>, succeeded: bool },
    Note(Token, Box<Note>),
    Call(Token, u64, Box<Verb>),
    Withdrawn(Token, u64),
    Progress(Token),
    Usage(Token),
    Upgrade(Box<UpgradeRequest>),
    Drain,
    HandBack,
}

/// The way to the driver. No sender may wait, so the queue has no limit of its own: what is in it is
/// bounded by a few events for each slot, the backlog of notes, and the calls that attempts are waiting in.
#[derive(Clone, Default)]
pub(super) struct Events(Arc<Queue>);

#[derive(Default)]
struct Queue {
    events: Mutex<VecDeque<Event>>,
    bell: Notify,
}

impl Events {
    fn queue(&self) -> MutexGuard<'_, VecDeque<Event>> {
        self.0.events.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn send(&self, event: Event) {
        self.post(event);
        self.ring();
    }

    /// Adds an event without waking the driver, and says whether it is the only one. Then the caller must ring.
    pub fn post(&self, event: Event) -> bool {
        let mut queue = self.queue();
        queue.push_back(event);
        queue.len() == 1
    }

    pub fn ring(&self) {
        self.0.bell.notify_one();
    }

    /// Waits until there may be something to take.
    pub async fn rung(&self) {
        tokio::task::coop::cooperative(self.0.bell.notified()).await;
    }

    /// Moves the oldest events into `taken`.
    pub fn take(&self, most: usize, taken: &mut Vec<Event>) {
        let mut queue = self.queue();
        let count = queue.len().min(most);
        taken.extend(queue.drain(..count));
        if !queue.is_empty() {
            self.ring();
        }
    }
}
