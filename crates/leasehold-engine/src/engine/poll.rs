//! Workers without a stream, whose leases live by token and ttl alone.

use std::time::Duration;

use leasehold_model::{Token, code, format_duration};
use leasehold_wire::{Offer, StopReason};

use super::Engine;
use super::lease::Hedge;
use super::timers::Timer;
use crate::placement::{LeaseKey, Link, Worker, WorkerKey};
use crate::{Caller, Grant, Reply};

impl Engine {
    /// A poll is a worker for as long as it waits, so that it is placed by the same code as any other.
    pub(super) fn open_poll(&mut self, caller: Caller, offer: Offer, wait: Duration) {
        let key = self.fleet.insert(Worker::new(
            None,
            offer,
            Link::Poll { caller, grants: Vec::new() },
            self.clock,
        ));
        self.polls.insert(caller, key);
        self.set_worker_timer(key, Some(self.clock + wait));
        self.enlist(key);
    }

    pub(super) fn add_to_poll(&mut self, key: WorkerKey, grant: Grant) {
        self.fleet.edit(key, |worker| {
            if let Link::Poll { caller, grants } = &mut worker.link {
                grants.push(grant);
                self.ripe_polls.insert(*caller);
            }
        });
    }

    /// Has a poll answered after the next dispatch.
    pub(super) fn ripen_poll(&mut self, caller: Caller) {
        self.ripe_polls.insert(caller);
    }

    pub(super) fn answer_polls(&mut self) {
        for caller in std::mem::take(&mut self.ripe_polls) {
            self.answer_poll(caller);
        }
    }

    pub(crate) fn answer_poll(&mut self, caller: Caller) {
        let poll = self.polls.remove(&caller).map(|key| self.forget_worker(key).link);
        if let Some(Link::Poll { grants, .. }) = poll {
            self.reply(caller, Ok(Reply::Grants(grants)));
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
                        self.leases.get_mut(&token.into()).and_then(|lease| lease.alone.as_mut())
                    else {
                        continue;
                    };
                    self.tally.reconnected += u64::from(alone.reserved);
                    (alone.expires, alone.reserved) = (self.clock + ttl, false);
                    self.arm_lease(token.into());
                }
            }
        }
        stops
    }

    pub(super) fn reserve_alone(&mut self, key: LeaseKey, until: Duration) {
        if let Some(alone) = self.leases.get_mut(&key).and_then(|lease| lease.alone.as_mut()) {
            (alone.expires, alone.reserved) = (alone.expires.max(until), true);
            self.arm_lease(key);
        }
    }

    pub(super) fn reserve_all_alone(&mut self) {
        // Each lease is changed apart from the others, so their order does not matter.
        let keys: Vec<LeaseKey> = self.leases.keys().copied().collect();
        for key in keys {
            self.reserve_alone(key, self.clock + self.settings.reconnect_grace);
        }
    }

    /// Sets a lease's timer for the first of its own deadlines. Most leases have none.
    pub(super) fn arm_lease(&mut self, key: LeaseKey) {
        let lease = self.leases.get_mut(&key).expect("only an open lease is timed");
        let hedge = if let Hedge::At(at) = lease.hedge { Some(at) } else { None };
        let alone = lease.alone.iter().flat_map(|alone| [Some(alone.expires), alone.times_out]);
        let at = alone.chain([hedge]).flatten().min();
        std::mem::replace(&mut lease.timer, at)
            .map(|before| self.timers.remove(&(before, Timer::Lease(key))));
        self.timers.extend(at.map(|at| (at, Timer::Lease(key))));
    }

    pub(super) fn lease_timer(&mut self, key: LeaseKey) {
        let now = self.clock;
        let lease = self.leases.get_mut(&key).expect("a lease's timer ends with it");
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
