//! Sends what attempts have kept and saved, for the driver. A report or a note waits until that is done.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use leasehold_model::{Digest, Refusal, Token, code};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::outbox::{Outbox, is_of};
use super::{Depot, children, in_background, remove_folder};
use crate::Error;
use crate::files::{Courier, Tally, blocking};
use crate::worker::event::{Event, Events};

/// How often a server that has no room is asked again.
const ROOM_PAUSE: Duration = Duration::from_secs(2);
/// How long files may still take once the worker is handing its attempts back.
const LAST_PATIENCE: Duration = Duration::from_secs(10);

pub(in crate::worker) struct Deliveries {
    depot: Arc<Depot>,
    events: Events,
    by_attempt: BTreeMap<Token, Delivery>,
    /// Fires when all are given up.
    too_late: CancellationToken,
    is_hurried: bool,
}

#[derive(Default)]
struct Delivery {
    /// The tree that the attempt has kept.
    kept: Option<Digest>,
    /// That of the tree, and for an attempt of an earlier incarnation those of its checkpoints too.
    outboxes: Vec<Arc<Outbox>>,
    keeping: Option<AbortOnDropHandle<()>>,
    saving: Option<AbortOnDropHandle<()>>,
    is_stopped: CancellationToken,
    /// Fires when checkpoints are to wait for room no longer.
    is_stopping: CancellationToken,
    /// The same for the tree that it has kept.
    has_failed: CancellationToken,
}

/// Sends trees. While the server has no room for them it waits, until `impatience` fires.
pub(in crate::worker) async fn send(
    courier: &Courier,
    trees: &[Digest],
    outboxes: Vec<Arc<Outbox>>,
    impatience: &CancellationToken,
) -> Result<(), Error> {
    let (stock, mut has_complained) = (Arc::new(outboxes), false);
    loop {
        match courier.send(trees, stock.clone(), &Tally::default()).await {
            Err(error) if error.code() == Some(code::NO_ROOM) && !impatience.is_cancelled() => {
                if !std::mem::replace(&mut has_complained, true) {
                    tracing::warn!("an attempt's files wait in this worker's folder, because {error}");
                }
                sleep(ROOM_PAUSE).await;
            }
            sent => return sent,
        }
    }
}

/// Sends a tree, and has it noted as what the attempt has kept.
pub(in crate::worker) async fn send_kept(
    courier: &Courier,
    token: Token,
    tree: Digest,
    outboxes: Vec<Arc<Outbox>>,
    impatience: &CancellationToken,
) -> Result<(), Error> {
    let mut tries_left = 3;
    loop {
        send(courier, &[tree], outboxes.clone(), impatience).await?;
        tries_left -= 1;
        match courier.keep(token, tree).await {
            // Another server has taken over in between, and has swept.
            Err(error) if error.code() == Some(code::FILES_MISSING) && tries_left > 0 => {}
            kept => return kept.map(drop),
        }
    }
}

pub(in crate::worker) fn as_refusal(error: Error) -> Refusal {
    match error {
        Error::Refused(refusal) => refusal,
        Error::Invalid(message) => Refusal::new(code::INVALID, message),
        other => Refusal::new(code::WORKER_FAULT, other.to_string()),
    }
}

impl Deliveries {
    /// Takes on the outboxes of these attempts of earlier incarnations, and removes all else that those have left.
    pub fn new(depot: Arc<Depot>, events: Events, inherited: &[Token], in_use: &[&std::path::Path]) -> Self {
        let (mut by_attempt, mut leftovers) = (BTreeMap::<Token, Delivery>::new(), depot.leftovers());
        leftovers.retain(|folder| !in_use.contains(&folder.as_path()));
        for folder in children(&depot.outbox) {
            match inherited.iter().find(|&&token| is_of(&folder, token)) {
                Some(&token) => {
                    let outbox = Outbox::open(folder, None, Some(depot.clone()));
                    by_attempt.entry(token).or_default().outboxes.push(outbox.into());
                }
                None => leftovers.push(folder),
            }
        }
        if !leftovers.is_empty() {
            in_background(move || leftovers.iter().for_each(|folder| remove_folder(folder)));
        }
        Self { depot, events, by_attempt, too_late: CancellationToken::new(), is_hurried: false }
    }

    /// Begins to send what an attempt has kept. An [`Event::KeptSent`] follows.
    pub fn keep(&mut self, token: Token, tree: Digest, outbox: Option<Outbox>) {
        let (delivery, outbox) = (self.by_attempt.entry(token).or_default(), outbox.map(Arc::new));
        delivery.kept = Some(tree);
        delivery.outboxes.extend(outbox.clone());
        let (courier, outboxes) = (self.depot.courier(token, true), delivery.outboxes.clone());
        let impatience = delivery.has_failed.clone();
        let sending = unless(self.too_late.clone(), delivery.is_stopped.clone(), async move {
            send_kept(&courier, token, tree, outboxes, &impatience).await
        });
        let events = self.events.clone();
        delivery.keeping = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            match sending.await {
                // Before the report, so that a task which needs this one finds them in the cache.
                Ok(()) => blocking(move || outbox.iter().for_each(|outbox| outbox.empty())).await,
                Err(refusal) if refusal.code == code::LEASE_LOST => {}
                Err(refusal) => tracing::warn!(
                    "giving up the files of attempt {} of {}: {refusal}",
                    token.attempt,
                    token.task
                ),
            }
            events.send(Event::KeptSent(token));
        })));
    }

    /// Sends the trees that a server has found missing from a call. An [`Event::SavedSent`] follows.
    pub fn save(&mut self, token: Token, call: u64, trees: Vec<Digest>, mut outboxes: Vec<Arc<Outbox>>) {
        let delivery = self.by_attempt.entry(token).or_default();
        outboxes.extend(delivery.outboxes.iter().cloned());
        let (courier, events) = (self.depot.courier(token, true), self.events.clone());
        let impatience = delivery.is_stopping.clone();
        let sending = unless(self.too_late.clone(), delivery.is_stopped.clone(), async move {
            send(&courier, &trees, outboxes, &impatience).await
        });
        // An attempt has one such call at a time, so this takes the place of one that a new session has repeated.
        delivery.saving = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            events.send(Event::SavedSent(call, sending.await.map_err(Box::new)));
        })));
    }

    pub fn kept(&self, token: Token) -> Option<Digest> {
        self.by_attempt.get(&token)?.kept
    }

    /// Whether the attempt's report must wait.
    pub fn is_keeping(&self, token: Token) -> bool {
        self.by_attempt.get(&token).is_some_and(|delivery| delivery.keeping.is_some())
    }

    pub fn handle_kept_sent(&mut self, token: Token) {
        self.by_attempt.entry(token).and_modify(|delivery| delivery.keeping = None);
    }

    /// The server wants nothing more of this attempt.
    pub fn stop(&self, token: Token) {
        self.by_attempt.get(&token).into_iter().for_each(|delivery| delivery.is_stopped.cancel());
    }

    /// The attempt has been asked to stop, as at its timeout, so none of its files wait for room.
    pub fn handle_stopping(&mut self, token: Token) {
        self.by_attempt.entry(token).or_default().is_stopping.cancel();
        self.handle_failed(token);
    }

    /// What a failure has left is not worth holding up its retry for.
    pub fn handle_failed(&self, token: Token) {
        self.by_attempt.get(&token).into_iter().for_each(|delivery| delivery.has_failed.cancel());
    }

    /// The worker is to leave soon.
    pub fn hurry(&mut self) {
        if !std::mem::replace(&mut self.is_hurried, true) {
            let too_late = self.too_late.clone();
            tokio::spawn(async move {
                sleep(LAST_PATIENCE).await;
                too_late.cancel();
            });
        }
    }

    /// The session has ended, so what is here may have long to wait.
    pub fn sync_all(&self) {
        for outbox in self.by_attempt.values().flat_map(|delivery| delivery.outboxes.clone()) {
            in_background(move || outbox.sync());
        }
    }

    pub fn forget(&mut self, token: Token) {
        self.by_attempt.remove(&token);
    }
}

async fn unless(
    too_late: CancellationToken,
    is_stopped: CancellationToken,
    sending: impl Future<Output = Result<(), Error>>,
) -> Result<(), Refusal> {
    tokio::select! {
        sent = sending => sent.map_err(as_refusal),
        () = too_late.cancelled() => Err(Refusal::new(code::FILES_MISSING, "the worker has left before its files were sent")),
        () = is_stopped.cancelled() => Err(Refusal::new(code::LEASE_LOST, "the attempt has been told to stop")),
    }
}
