//! What the parts of a worker tell its driver.

use leasehold_model::wire::{Assignment, Ending, ToWorker};
use leasehold_model::{Refusal, Token};
use tokio::sync::mpsc;

pub(super) enum Event {
    Connected { dial: u64 },
    Received { dial: u64, messages: Vec<ToWorker<Assignment>> },
    Closed { dial: u64, refusal: Option<Refusal>, cause: String },
    Ended(Token, Ending),
    LogWritten(Token),
    LogSent(Token),
    Saved { tokens: Vec<Token>, succeeded: bool },
    Drain,
    HandBack,
}

/// The way to the driver. No sender may wait, so the channel has no limit of its own: what is in it is
/// bounded by a few events for each slot.
#[derive(Clone)]
pub(super) struct Events(mpsc::UnboundedSender<Event>);

impl Events {
    pub fn channel() -> (Self, mpsc::UnboundedReceiver<Event>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), receiver)
    }

    /// Once the driver has ended, nothing that it could be told matters.
    pub fn send(&self, event: Event) {
        let _ = self.0.send(event);
    }
}
