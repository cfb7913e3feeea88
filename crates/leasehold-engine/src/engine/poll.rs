//! Workers without a stream, whose leases live by token and ttl alone.

use std::time::Duration;

use leasehold_model::{Refusal, Token, code, format_duration};
use leasehold_wire::{Offer, StopReason};

use super::Engine;
use super::clocks::Timer;
use super::leases::Hedge;
use crate::placement::{LeaseKey, Link, Worker, WorkerKey};
use crate::{Caller, Grant, Identity, Reply};

impl Engine {
    /// A poll is a worker for as long as it waits, so that it is placed by the same code as any other.
    pub(super) fn open_poll(
        &mut self,
        caller: Caller,
        offer: Offer,
        wait: Duration,
        identity: Option<Identity>,
    ) {
        if identity.as_ref().is_some_and(|identity| !self.identify(caller, &offer, identity)) {
            return self.draft.reply(caller, Ok(Reply::Grants(Vec::new())));
        }
        let mut worker = Worker::new(None, offer, Link::Poll(caller), self.clocks.now());
        worker.poll = identity.map(|identity| identity.poll);
        let key = self.fleet.insert(worker);
        self.set_worker_timer(key, Some(self.clocks.now() + wait));
        self.set_bars(key);
        self.enlist_if_willing(key);
    }

    /// Adds a lease, whose task has about this many bytes, to the answer of a poll.
    pub(super) fn add_to_poll(&mut self, key: WorkerKey, grant: Grant, weight: usize) {
        self.fleet.edit(key, |worker| worker.add_grant(grant, weight));
        if let Link::Poll(caller) = self.fleet[key].link() {
            self.fleet.make_due(caller);
        }
    }

    pub(super) fn answer_polls(&mut self) {
        for caller in self.fleet.due_polls() {
            let is_empty = self.fleet.on_poll(caller).is_some_and(|key| self.fleet[key].busy_slots() == 0);
            // Until dispatch has caught up, it is too soon to say that there is nothing.
            if !(is_empty && self.lines.is_behind()) {
                self.answer_poll(caller);
            }
        }
    }

    pub(crate) fn answer_poll(&mut self, caller: Caller) {
        if let Some(key) = self.fleet.on_poll(caller) {
            let worker = self.forget_worker(key);
            if let Some(poll) = worker.poll {
                self.pollers.heard_from(poll.worker, self.clocks.now());
            }
            self.draft.reply(caller, Ok(Reply::Grants(worker.into_grants())));
        }
    }

    /// Renews what may go on, and returns what must stop. A lease that is stopping is not renewed.
    pub(super) fn renew(&mut self, tokens: Vec<Token>) -> Vec<(Token, StopReason)> {
        let mut stops = Vec::new();
        for token in tokens {
            self.reclaim(token, None);
            match self.open_attempt(token).map(|attempt| (attempt.stopping, attempt.ttl)) {
                None => stops.push((token, StopReason::Lost)),
                Some((Some(reason), _)) => stops.push((token, reason)),
                Some((None, ttl)) => {
                    let Some(alone) =
                        self.leases.get_mut(token.into()).and_then(|lease| lease.alone.as_mut())
                    else {
                        continue;
                    };
                    self.rare_events.reconnected += u64::from(alone.reserved);
                    (alone.expires, alone.reserved) = (self.clocks.now() + ttl, false);
                    self.arm_lease(token.into());
                }
            }
        }
        stops
    }

    pub(super) fn show_lease(&self, token: Token) -> Result<Reply, Refusal> {
        self.check_lease(token)?;
        let times_out = self.leases.get(token.into()).and_then(|lease| lease.alone.as_ref()?.times_out);
        Ok(Reply::Lease(times_out.map(|at| at.saturating_sub(self.clocks.now()))))
    }

    pub(super) fn reserve_alone(&mut self, key: LeaseKey, until: Duration) {
        if let Some(alone) = self.leases.get_mut(key).and_then(|lease| lease.alone.as_mut()) {
            (alone.expires, alone.reserved) = (alone.expires.max(until), true);
            self.arm_lease(key);
        }
    }

    pub(super) fn reserve_all_alone(&mut self) {
        // Each lease is changed apart from the others, so their order does not matter.
        let keys: Vec<LeaseKey> = self.leases.iter().map(|(key, _)| key).collect();
        for key in keys {
            self.reserve_alone(key, self.clocks.now() + self.settings.reconnect_grace);
        }
    }

    /// Sets a lease's timer for the first of its own deadlines.
    pub(super) fn arm_lease(&mut self, key: LeaseKey) {
        let lease = self.leases.get_mut(key).expect("only an open lease is timed");
        let at = lease.first_deadline();
        self.clocks.move_timer(Timer::Lease(key), std::mem::replace(&mut lease.timer, at), at);
    }

    pub(super) fn lease_timer(&mut self, key: LeaseKey) {
        let now = self.clocks.now();
        let lease = self.leases.get_mut(key).expect("a lease's timer ends with it");
        if matches!(lease.hedge, Hedge::At(at) if at <= now) {
            lease.hedge = Hedge::Due;
        }
        if let Some(alone) = &mut lease.alone {
            let expired = alone.expires <= now;
            if alone.times_out.take_if(|at| *at <= now).is_some() {
                self.stop_attempt(key, StopReason::TimedOut);
            }
            if expired {
                let ttl = format_duration(self.task(key.seq).attempt(key.attempt).ttl);
                return self.lose(key, code::LEASE_EXPIRED, &format!("did not renew the lease within {ttl}"));
            }
        }
        self.arm_lease(key);
        self.settle(key.seq);
    }
}
