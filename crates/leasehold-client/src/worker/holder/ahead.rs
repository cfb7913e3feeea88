//! Leases that are granted ahead, and wait here for a slot.
//!
//! One that cannot start soon is given back, so that another worker can have it. While enough of them wait, the news
//! of short attempts is gathered for a moment, and a server then stores several results with one commit.

use std::collections::VecDeque;
use std::time::Duration;

use leasehold_model::Token;
use leasehold_wire::{AHEAD_PATIENCE, Ending, FromWorker, Report};

use super::{Action, Grant, Holder, Mode, Running};

/// How long news is gathered, and how many leases must be waiting for that.
const GATHERING: Duration = Duration::from_millis(8);
const ENOUGH_WAITING: usize = 8;

#[derive(Debug)]
pub(super) struct Ahead<G> {
    /// In the order of their arrival, each with the time at which it is given back. A server bounds their number.
    waiting: VecDeque<(Duration, G)>,
    /// When the gathered messages are sent, and those.
    gathered: Option<(Duration, Vec<FromWorker>)>,
}

impl<G> Default for Ahead<G> {
    fn default() -> Self {
        Self { waiting: VecDeque::new(), gathered: None }
    }
}

impl<G: Grant> Ahead<G> {
    pub fn tokens(&self) -> impl Iterator<Item = Token> {
        self.waiting.iter().map(|(_, grant)| grant.terms().token)
    }

    pub fn deadline(&self) -> Option<Duration> {
        let give_back_at = self.waiting.front().map(|(at, _)| *at);
        give_back_at.into_iter().chain(self.gathered.as_ref().map(|(at, _)| *at)).min()
    }
}

impl<G: Grant> Holder<G> {
    pub(super) fn send(&mut self, message: FromWorker) {
        match (&mut self.ahead.gathered, &message) {
            (Some((_, gathered)), FromWorker::Report(_) | FromWorker::Started(_)) => gathered.push(message),
            _ => {
                self.send_gathered();
                self.actions.push_back(Action::Send(message));
            }
        }
    }

    fn send_gathered(&mut self) {
        let gathered = self.ahead.gathered.take().into_iter().flat_map(|(_, messages)| messages);
        self.actions.extend(gathered.map(Action::Send));
    }

    /// Decides whether the report of an attempt that has just ended may wait. That of a long one never does, since it
    /// would be lost with the worker.
    pub(super) fn gather_after(&mut self, now: Duration, ended: &Running) {
        if ended.is_short_until.is_some_and(|until| now < until) && self.ahead.waiting.len() >= ENOUGH_WAITING
        {
            self.ahead.gathered.get_or_insert((now + GATHERING, Vec::new()));
        } else {
            self.send_gathered();
        }
    }

    pub(super) fn accept_ahead(&mut self, now: Duration, grant: G) {
        self.ahead.waiting.push_back((now + AHEAD_PATIENCE, grant));
        self.tend_ahead(now);
    }

    /// Starts the leases that have a slot, and gives back those that cannot wait for one.
    pub(super) fn tend_ahead(&mut self, now: Duration) {
        let takes_work = self.mode == Mode::Working && self.problem.is_none() && self.upgrade.is_none();
        while let Some(&(give_back_at, _)) = self.ahead.waiting.front() {
            let may_start = takes_work && now < give_back_at;
            if may_start && self.running.len() >= self.config.offer.slots as usize {
                break;
            }
            let (_, grant) = self.ahead.waiting.pop_front().expect("it was there just now");
            if may_start {
                self.send(FromWorker::Started(grant.terms().token));
                self.start(now, grant, None);
            } else {
                self.give_back(now, &grant);
            }
        }
        if self.ahead.gathered.as_ref().is_some_and(|(at, _)| *at <= now) {
            self.send_gathered();
        }
    }

    /// Gives a lease back, if it is waiting.
    pub(super) fn recall(&mut self, now: Duration, token: Token) {
        let position = self.ahead.tokens().position(|waiting| waiting == token);
        if let Some((_, grant)) = position.and_then(|position| self.ahead.waiting.remove(position)) {
            self.give_back(now, &grant);
        }
    }

    /// Reports a lease whose attempt will not start.
    pub(super) fn give_back(&mut self, now: Duration, grant: &G) {
        let (terms, ending) = (grant.terms(), Ending::Released { started: false });
        self.send_gathered();
        self.keep(now, Report { token: terms.token, ending, usage: None }, terms.ttl, false);
    }
}
