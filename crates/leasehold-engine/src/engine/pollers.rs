//! Workers on the HTTP routes that give an identity.
//!
//! Their leases live by token and ttl like those of any poll. The identity adds two things: the worker is
//! known between its polls, and a lease whose answer it never read can be taken back at no cost.
//!
//! For that it numbers its polls, makes one at a time, and lists in each the leases that it has. If poll 8
//! lacks a lease that went to poll 7, the worker has given up on the answer to 7, so it never starts that
//! attempt. A lease that went to poll 9 proves nothing: 8 may only have been delayed on its way.

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use leasehold_model::{Token, WorkerId};
use leasehold_record::PollId;
use leasehold_wire::Offer;

use super::Engine;
use crate::invariant::{Checked, ensure};
use crate::placement::{LeaseKey, Link, Worker};
use crate::{Caller, Identity};

/// Past this many bytes of offers, further workers are known only by their leases.
const MOST_BYTES: usize = 32 << 20;

/// What is known of a worker from its latest poll.
pub(super) struct Poller {
    /// It is in no crew, and its link is that poll, which may have been answered since.
    pub worker: Worker,
    /// The highest number that a poll of it has had.
    number: u64,
    weight: usize,
}

#[derive(Default)]
pub(super) struct Pollers {
    known: HashMap<WorkerId, Poller>,
    weight: usize,
    /// The open leases that went to a poll with an identity.
    leases: BTreeSet<(WorkerId, LeaseKey)>,
}

fn weight(offer: &Offer) -> usize {
    let names = offer.queues.iter().chain(&offer.kinds).chain(offer.labels.iter().flat_map(|(a, b)| [a, b]));
    1024 + names.map(|name| 2 * (32 + name.len())).sum::<usize>()
}

impl Pollers {
    pub(super) fn add_lease(&mut self, poll: PollId, lease: LeaseKey) {
        self.leases.insert((poll.worker, lease));
    }

    pub(super) fn remove_lease(&mut self, poll: PollId, lease: LeaseKey) {
        self.leases.remove(&(poll.worker, lease));
    }

    pub(super) fn leases_of(&self, id: WorkerId) -> impl Iterator<Item = LeaseKey> {
        let from = self.leases.range((id, LeaseKey { seq: 0, attempt: 0 })..);
        from.take_while(move |(other, _)| *other == id).map(|(_, lease)| *lease)
    }

    /// Notes a report, or the end of a poll.
    pub(super) fn heard_from(&mut self, id: WorkerId, now: Duration) {
        if let Some(poller) = self.known.get_mut(&id) {
            poller.worker.heard = now;
        }
    }

    fn remember(&mut self, id: WorkerId, number: u64, worker: Worker) {
        if let Some(before) = self.known.remove(&id) {
            self.weight -= before.weight;
        }
        let weight = weight(worker.offer());
        if self.weight + weight <= MOST_BYTES {
            self.weight += weight;
            self.known.insert(id, Poller { worker, number, weight });
        }
    }

    /// Compares the leases with the open attempts that went to a poll with an identity.
    pub(super) fn check(&self, open: &BTreeSet<(WorkerId, LeaseKey)>) -> Checked {
        ensure!(self.leases == *open, "the pollers' leases are {:?}, not {open:?}", self.leases);
        ensure!(
            self.weight == self.known.values().map(|it| it.weight).sum::<usize>(),
            "the pollers are misweighed"
        );
        Ok(())
    }
}

impl Engine {
    /// Takes note of who makes a poll, and says whether that poll may have leases.
    pub(super) fn identify(&mut self, caller: Caller, offer: &Offer, identity: &Identity) -> bool {
        let PollId { worker: id, number } = identity.poll;
        let last = self.pollers.known.get(&id).map(|poller| (poller.number, poller.worker.link()));
        if let Some(holding) = &identity.holding {
            match last {
                // The worker has given up on this one, so nobody would read its answer.
                Some((last, _)) if number < last => return false,
                Some((last, Link::Poll(earlier))) if last < number => self.answer_poll(earlier),
                _ => {}
            }
            let holding: HashSet<&Token> = holding.iter().collect();
            let never_read = |lease: &LeaseKey| {
                let task = self.task(lease.seq);
                let attempt = task.attempt(lease.attempt);
                attempt.poll.is_some_and(|poll| poll.number < number)
                    && !holding.contains(&task.token(attempt))
            };
            for lease in self.pollers.leases_of(id).filter(never_read).collect::<Vec<_>>() {
                self.take_back(lease);
            }
        }
        // It asks for what it has free, beside what it runs.
        let slots = offer.slots.saturating_add(self.pollers.leases_of(id).count() as u32);
        let offer = Offer { slots, ..offer.clone() };
        self.pollers.remember(id, number, Worker::new(None, offer, Link::Poll(caller), self.clocks.now()));
        true
    }

    fn is_polling(&self, poller: &Poller) -> bool {
        matches!(poller.worker.link(), Link::Poll(caller) if self.fleet.on_poll(caller).is_some())
    }

    fn is_present(&self, id: WorkerId, poller: &Poller) -> bool {
        self.is_polling(poller)
            || self.pollers.leases_of(id).next().is_some()
            || self.clocks.now() < poller.worker.heard + self.settings.lease_ttl
    }

    /// The workers that poll, have a lease, or were heard from within a ttl, in no order. Each comes with
    /// whether a poll of it is waiting.
    pub(super) fn present_pollers(&self) -> impl Iterator<Item = (WorkerId, &Worker, bool)> {
        let present = self.pollers.known.iter().filter(|(id, poller)| self.is_present(**id, poller));
        present.map(|(id, poller)| (*id, &poller.worker, self.is_polling(poller)))
    }

    /// The workers that are known only by their leases, as after a restart, each with one of those.
    pub(super) fn pollers_known_by_lease(&self) -> impl Iterator<Item = (WorkerId, LeaseKey)> {
        let mut last = None;
        let firsts =
            self.pollers.leases.iter().copied().filter(move |(id, _)| last.replace(*id) != Some(*id));
        firsts.filter(|(id, _)| !self.pollers.known.contains_key(id))
    }

    pub(super) fn forget_absent_pollers(&mut self) {
        let absent = self.pollers.known.iter().filter(|(id, poller)| !self.is_present(**id, poller));
        for id in absent.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.pollers.weight -= self.pollers.known.remove(&id).map_or(0, |poller| poller.weight);
        }
    }
}
