//! Workers with a stream: their coming, their going, and what each does to their leases.
//!
//! A hello alone ends no reservation. After a restart thousands come at once, and a worker whose welcome is late
//! may hang up and dial again. Were that an ordinary hang-up, its 30 s would shrink to the 2 s of the disconnect
//! grace, just when the server is slowest. So the reservation stands until a second message shows that the
//! welcome has arrived. For the same reason a worker that promises such a message gets no grant before it.

use std::collections::BTreeSet;
use std::time::Duration;

use leasehold_model::{Refusal, Token, WorkerId, code, format_duration};
use leasehold_record::Grantee;
use leasehold_wire::{Abilities, FromWorker, Hello, Report, ToWorker};

use super::Engine;
use super::clocks::Timer;
use super::context::Asks;
use super::lookup::Asker;
use crate::placement::{Absence, LeaseKey, Link, Readiness, Worker, WorkerKey};
use crate::{Action, Closure, Incident, Reply, Request, SessionId};

fn superseded() -> Refusal {
    Refusal::new(code::CONFLICT, "a later connection of this worker has taken its place")
}

impl Engine {
    /// Acts on a worker's message. The answer to a heartbeat rests on no write, so it goes to `at_once`.
    pub(crate) fn message(&mut self, session: SessionId, message: FromWorker, at_once: &mut Vec<Action>) {
        let Some(key) = self.fleet.on_session(session) else {
            return match message {
                FromWorker::Hello(hello) => self.hello(session, *hello),
                _ => self.close(session, Refusal::new(code::UNAVAILABLE, "this session has ended")),
            };
        };
        self.heard_from(key);
        // A dead worker's last messages may come after its keeper's first.
        if self.fleet[key].reservation.is_some_and(|(_, absence)| absence != Absence::Delivering) {
            self.fleet.edit(key, |worker| worker.reservation = None);
        }
        match message {
            FromWorker::Hello(_) => {
                self.close(session, Refusal::new(code::INVALID, "a session has only one hello"));
                self.session_closed(session, Closure::Worker);
            }
            FromWorker::Heartbeat(number) => {
                at_once.push(Action::Send(session, ToWorker::HeartbeatAck(number)));
                self.audit_if_due(key);
            }
            FromWorker::Report(report) if Asks::of_report(&report).is_some() => {
                self.lookups.wait(Asker::Session(session), Request::Report(report));
            }
            FromWorker::Report(report) => self.report_on_session(session, report),
            FromWorker::Started(token) => self.started(key, token),
            FromWorker::Readiness(problem) => {
                self.fleet.edit(key, |worker| {
                    worker.readiness = problem.map_or(Readiness::Ready, Readiness::Unfit)
                });
                self.enlist_if_willing(key);
            }
            FromWorker::Upgrading => {
                self.fleet.edit(key, |worker| worker.readiness = Readiness::Upgrading);
                self.enlist_if_willing(key);
            }
            FromWorker::Usage(token, usage) => {
                if self.fleet[key].leases.contains(&token.into()) {
                    self.set_usage(token, usage);
                }
            }
            FromWorker::Progress(token, progress) => {
                if self.fleet[key].leases.contains(&token.into()) {
                    self.set_progress(token, progress);
                }
            }
            // The node's caller answers these, by way of requests.
            FromWorker::Call(_) => {}
            FromWorker::Drain => {
                self.fleet.edit(key, |worker| worker.draining = true);
                self.fleet.discharge(key);
            }
            FromWorker::Inventory(holdings) => self.inventory(key, holdings),
            FromWorker::Goodbye => {
                self.leases_of(key).into_iter().for_each(|lease| self.take_back(lease));
                self.dismiss(key, Refusal::new(code::UNAVAILABLE, "the worker has left"));
            }
        }
    }

    /// If the session has ended since the report came, the worker repeats it in its next.
    pub(super) fn report_on_session(&mut self, session: SessionId, report: Report) {
        let Some(key) = self.fleet.on_session(session) else { return };
        let token = report.token;
        // Whether it stands or not, there is nothing more for the worker to do about it.
        if self.check_owner(self.fleet[key].offer().tenant.as_deref(), token).is_ok() {
            let _ = self.report(report);
        }
        if self.fleet[key].strays.contains(&token) {
            self.fleet.edit(key, |worker| worker.strays.remove(&token));
            self.lines.stir_for(&self.fleet, key);
        }
        self.tell(key, ToWorker::Ack(token));
    }

    fn heard_from(&mut self, key: WorkerKey) {
        if self.fleet[key].heard == self.clocks.now() {
            return;
        }
        if self.is_silent(&self.fleet[key]) {
            self.lines.stir_for(&self.fleet, key);
        }
        self.fleet.edit(key, |worker| worker.heard = self.clocks.now());
    }

    pub(super) fn is_silent(&self, worker: &Worker) -> bool {
        matches!(worker.link(), Link::Session(_))
            && self.clocks.now() > worker.heard + self.settings.silent_after()
    }

    fn hello(&mut self, session: SessionId, hello: Hello) {
        let Hello { worker: id, dial, offer, draining, holdings } = hello;
        let grantee = Some(Grantee { worker: id, dial });
        let key = match self.fleet.find(id) {
            Some(key) if self.fleet[key].grantee.is_some_and(|known| known.dial >= dial) => {
                return self.close(session, superseded());
            }
            Some(key) => {
                self.hang_up(key, superseded());
                key
            }
            None => self.fleet.insert(Worker::new(
                grantee,
                Default::default(),
                Link::Session(session),
                self.clocks.now(),
            )),
        };
        if let Link::Away { until, absence } = self.fleet[key].link() {
            self.fleet.edit(key, |worker| worker.reservation = Some((until, absence)));
        }
        self.fleet.set_link(key, Link::Session(session));
        self.give_up_room(key);
        self.fleet.discharge(key);
        let next_audit = self.clocks.now() + self.settings.sweep_period();
        self.fleet.edit(key, |worker| {
            let will_say = offer.abilities.has(Abilities::READINESS);
            worker.readiness = if will_say { Readiness::Unsaid } else { Readiness::Ready };
            worker.set_offer(offer);
            (worker.grantee, worker.heard, worker.draining) = (grantee, self.clocks.now(), draining);
            (worker.next_audit, worker.audit) = (next_audit, None);
        });
        self.set_bars(key);
        self.arm_worker(key);

        let held: BTreeSet<Token> = holdings.running.iter().chain(&holdings.ended).copied().collect();
        let mut died_with = Vec::new();
        for lease in self.leases_of(key) {
            let task = self.task(lease.seq);
            let attempt = task.attempt(lease.attempt);
            if held.contains(&task.token(attempt)) {
                self.rare_events.reconnected += 1;
            } else if attempt.grantee.is_some_and(|grantee| grantee.dial.incarnation < dial.incarnation) {
                died_with.push(lease);
            } else {
                self.take_back(lease);
            }
        }
        if !died_with.is_empty() {
            self.lose_worker(key, died_with, code::WORKER_DIED, "died and was started again");
        }
        self.roster.note_return(id, &self.fleet[key].name);
        for token in held {
            self.reclaim(token, Some((id, key)));
        }
        for &token in &holdings.running {
            if self.fleet[key].leases.contains(&token.into()) {
                self.confirm_start(token);
            }
        }
        self.stop_what_must_not_run(key, &holdings.running);
        let (ttl, grace) = (self.settings.lease_ttl, self.settings.disconnect_grace);
        self.tell(key, ToWorker::Welcome { ttl, grace, abilities: Abilities::of_sessions() });
        self.enlist_if_willing(key);
    }

    pub(super) fn leases_of(&self, key: WorkerKey) -> Vec<LeaseKey> {
        self.fleet[key].leases.iter().copied().collect()
    }

    pub(crate) fn session_closed(&mut self, session: SessionId, closure: Closure) {
        let Some(key) = self.fleet.on_session(session) else { return };
        match closure {
            Closure::Worker if self.fleet[key].readiness == Readiness::Upgrading => {
                self.await_return(key, Absence::Upgrading);
            }
            Closure::Worker => self.await_return(key, Absence::HungUp),
            Closure::Server => self.await_return(key, Absence::LostServer),
        }
    }

    /// Reserves the leases of a worker that has no session any more.
    fn await_return(&mut self, key: WorkerKey, absence: Absence) {
        let until = match absence {
            Absence::HungUp => self.clocks.now() + self.settings.disconnect_grace,
            Absence::LostServer | Absence::Delivering | Absence::Upgrading => {
                self.clocks.now() + self.settings.reconnect_grace
            }
            Absence::Silent => self.clocks.now(),
        };
        let standing = self.fleet.edit(key, |worker| worker.reservation.take());
        let (until, absence) = standing.filter(|&(longer, _)| longer > until).unwrap_or((until, absence));
        self.fleet.discharge(key);
        self.fleet.set_link(key, Link::Away { until, absence });
        if self.fleet[key].leases.is_empty() {
            if absence == Absence::HungUp {
                self.note_departure(key, &[], "lost its connection");
            }
            self.forget_worker(key);
        } else {
            self.arm_worker(key);
        }
    }

    /// The server has not been able to renew leases. That is not the workers' fault, and they may
    /// have a successor to find, so their streams end and their leases are reserved.
    pub(crate) fn stall(&mut self, refusal: &Refusal, at_once: &mut Vec<Action>) {
        self.clocks.note_outage();
        let workers: Vec<WorkerKey> = self.fleet.iter().map(|(key, _)| key).collect();
        for key in workers {
            match self.fleet[key].link() {
                Link::Session(session) => {
                    at_once.push(Action::Close(session, refusal.clone()));
                    self.session_closed(session, Closure::Server);
                }
                Link::Away { .. } => self.await_return(key, Absence::LostServer),
                Link::Poll(caller) => self.answer_poll(caller),
            }
        }
        self.reserve_all_alone();
    }

    pub(super) fn death(&mut self, id: WorkerId, incarnation: u64) -> Reply {
        let is_current = |key: &WorkerKey| {
            self.fleet[*key].grantee.is_some_and(|known| known.dial.incarnation <= incarnation)
        };
        if let Some(key) = self.fleet.find(id).filter(is_current) {
            self.lose_worker(key, self.leases_of(key), code::WORKER_DIED, "died");
            self.dismiss(key, Refusal::new(code::UNAVAILABLE, "the worker is reported dead"));
        } else if incarnation == 0 {
            self.await_keeper(id);
        } else if self.fleet.find(id).is_none() {
            self.roster.confirm_death(id);
        }
        Reply::Done
    }

    /// A keeper has a large result to deliver, and renews nothing meanwhile. Its word may overtake the closing
    /// of the dead worker's session.
    fn await_keeper(&mut self, id: WorkerId) {
        let Some(key) = self.fleet.find(id) else { return };
        if let Link::Away { .. } = self.fleet[key].link() {
            return self.await_return(key, Absence::Delivering);
        }
        let until = self.clocks.now() + self.settings.reconnect_grace;
        self.fleet.edit(key, |worker| worker.reservation = Some((until, Absence::Delivering)));
    }

    /// Sets a worker's timer for the next time at which it may lose something. Heartbeats do not
    /// move the timer: it is set again when it fires early.
    pub(super) fn arm_worker(&mut self, key: WorkerKey) {
        let worker = &self.fleet[key];
        let at = match worker.link() {
            Link::Session(_) => worker.heard + self.settings.lease_ttl,
            Link::Away { until, .. } if until > self.clocks.now() => until,
            Link::Away { .. } => worker
                .leases
                .iter()
                .map(|lease| self.safe_from(worker, *lease))
                .min()
                .unwrap_or(self.clocks.now()),
            Link::Poll(_) => return,
        };
        self.set_worker_timer(key, Some(at));
    }

    pub(super) fn set_worker_timer(&mut self, key: WorkerKey, at: Option<Duration>) {
        let before = self.fleet.edit(key, |worker| std::mem::replace(&mut worker.timer, at));
        self.clocks.move_timer(Timer::Worker(key), before, at);
    }

    /// When an absent worker's attempt may be replaced. An exclusive one must have been stopped by then,
    /// since its worker counts the ttl from a heartbeat that it sent before this server last heard from it.
    pub(super) fn safe_from(&self, worker: &Worker, lease: LeaseKey) -> Duration {
        let task = self.task(lease.seq);
        if task.profile.demand.is_exclusive() {
            worker.heard + task.attempt(lease.attempt).ttl
        } else {
            self.clocks.now()
        }
    }

    pub(super) fn worker_timer(&mut self, key: WorkerKey) {
        let worker = &self.fleet[key];
        match worker.link() {
            Link::Poll(caller) => self.fleet.make_due(caller),
            Link::Session(_) if self.clocks.now() >= worker.heard + self.settings.lease_ttl => {
                self.hang_up(key, Refusal::new(code::UNAVAILABLE, "no heartbeat came in time"));
                if self.fleet[key].leases.is_empty() {
                    let what = format!("sent no heartbeat for {}", format_duration(self.settings.lease_ttl));
                    self.lose_worker(key, Vec::new(), code::LEASE_EXPIRED, &what);
                }
                self.await_return(key, Absence::Silent);
            }
            Link::Away { until, absence } if self.clocks.now() >= until => self.give_up_on(key, absence),
            _ => self.arm_worker(key),
        }
    }

    fn give_up_on(&mut self, key: WorkerKey, absence: Absence) {
        let Self { settings, .. } = &*self;
        let (code, what, waited) = match absence {
            Absence::HungUp => (
                code::WORKER_DISCONNECTED,
                "lost its connection and was not back within",
                settings.disconnect_grace,
            ),
            Absence::LostServer => (
                code::WORKER_DISCONNECTED,
                "lost its server and was not back within",
                settings.reconnect_grace,
            ),
            Absence::Delivering => (
                code::WORKER_DIED,
                "died, and its keeper had not delivered its results within",
                settings.reconnect_grace,
            ),
            Absence::Upgrading => (
                code::WORKER_DISCONNECTED,
                "began an upgrade and was not back within",
                settings.reconnect_grace,
            ),
            Absence::Silent => (code::LEASE_EXPIRED, "sent no heartbeat for", settings.lease_ttl),
        };
        let what = format!("{what} {}", format_duration(waited));
        let mut lost = self.leases_of(key);
        lost.retain(|&lease| self.safe_from(&self.fleet[key], lease) <= self.clocks.now());
        if !lost.is_empty() {
            self.lose_worker(key, lost, code, &what);
        }
        if self.fleet[key].leases.is_empty() {
            self.forget_worker(key);
        } else {
            self.arm_worker(key);
        }
    }

    /// Closes these attempts of a worker as lost. `what` goes after the worker's name.
    fn lose_worker(&mut self, key: WorkerKey, leases: Vec<LeaseKey>, code: &str, what: &str) {
        if let Worker { grantee: Some(grantee), name, .. } = &self.fleet[key] {
            let (id, name, attempts) = (grantee.worker, name.clone(), leases.len());
            self.draft.log(Incident::WorkerLost { id, name, attempts, cause: what.into() });
            self.announce_death(id, key, &leases, code, what);
            self.note_departure(key, &leases, what);
        }
        leases.into_iter().for_each(|lease| self.lose(lease, code, what));
    }

    fn close(&mut self, session: SessionId, refusal: Refusal) {
        self.draft.act(Action::Close(session, refusal));
    }

    /// Ends a worker's session, if it has one. The caller gives it another link, or forgets it.
    fn hang_up(&mut self, key: WorkerKey, refusal: Refusal) {
        if let Link::Session(session) = self.fleet[key].link() {
            self.close(session, refusal);
        }
    }

    fn dismiss(&mut self, key: WorkerKey, refusal: Refusal) {
        self.hang_up(key, refusal);
        self.forget_worker(key);
    }

    pub(super) fn forget_worker(&mut self, key: WorkerKey) -> Worker {
        self.set_worker_timer(key, None);
        self.ahead.forget_worker(key);
        self.give_up_room(key);
        self.fleet.remove(key)
    }
}
