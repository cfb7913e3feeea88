//! The lease table: going by what the server has heard, no lease ends early, and none is stranded.

use std::collections::BTreeMap;
use std::time::Duration;

use leasehold_engine::{Closure, Input, Request, SessionId};
use leasehold_model::{Outcome, Token, WorkerId, code};
use leasehold_record::{AttemptRecord, Epoch};
use leasehold_wire::{Dial, FromWorker, Hello, ToWorker};

use super::{Checker, SLACK, Verdict, View};
use crate::clock::{at_least, at_most};
use crate::env::Party;
use crate::facts::{Commit, Fact};
use crate::marks::{Mark, Marks};

/// A server counts up to a quarter of a second of a stall.
const PRECISION: Duration = Duration::from_millis(300);
/// How long a replaced server may go on renewing.
const OVERLAP: Duration = Duration::from_secs(2);

/// What keeps leases alive: a worker's heartbeats, or the renewals of one token.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Lifeline {
    Worker(WorkerId),
    Token(Token),
}

impl Lifeline {
    fn of(token: Token, attempt: &AttemptRecord) -> Self {
        attempt.grantee.map_or(Self::Token(token), |grantee| Self::Worker(grantee.worker))
    }
}

#[derive(Default)]
struct Contact {
    dial: Dial,
    session: Option<SessionId>,
    /// Its leases last at least until then.
    safe_until: Duration,
    /// When it was last heard of after that time had passed.
    lapsed_at: Option<Duration>,
    /// When something last happened to it, and the longest that its leases may last from then.
    latest: (Duration, Duration),
    /// Its `safe_until` and `latest` from before a hello, which stand until another message follows that.
    standing: Option<(Duration, (Duration, Duration))>,
    /// It has said on its session that it will hang up and come back as its next build.
    is_upgrading: bool,
}

impl Contact {
    fn allow(&mut self, now: Duration, allowed: Duration) {
        self.lapsed_at = self.lapsed_at.max((now >= self.safe_until).then_some(now));
        self.safe_until = (now + at_least(allowed)).saturating_sub(PRECISION);
        self.latest = (now, allowed);
        self.safe_until =
            self.safe_until.max(self.standing.map_or(Duration::ZERO, |(safe_until, _)| safe_until));
    }

    fn fresh(now: Duration, allowed: Duration) -> Self {
        let mut contact = Self { safe_until: Duration::MAX, ..Self::default() };
        contact.allow(now, allowed);
        contact
    }
}

#[derive(Default)]
pub struct LeaseTimes {
    epoch: Epoch,
    contacts: BTreeMap<Lifeline, Contact>,
    /// Each with its place in the order of arrival.
    hellos: BTreeMap<SessionId, (usize, Hello)>,
    /// No attempt was opened before its time here.
    opened: BTreeMap<Token, Duration>,
    mislaid: BTreeMap<Token, (Duration, Party)>,
}

impl LeaseTimes {
    fn begin_epoch(&mut self, view: &View) {
        self.epoch = view.history.epoch;
        self.contacts.clear();
        for (row, attempt) in view.store().open_attempts() {
            let contact = self.contacts.entry(Lifeline::of(row.token(attempt), attempt));
            let contact =
                contact.or_insert_with(|| Contact::fresh(view.now(), view.history.settings.reconnect_grace));
            contact.dial = contact.dial.max(attempt.grantee.map(|grantee| grantee.dial).unwrap_or_default());
        }
    }

    fn on_session(&mut self, session: SessionId) -> Option<&mut Contact> {
        let worker = Lifeline::Worker(self.hellos.get(&session)?.1.worker);
        self.contacts.get_mut(&worker).filter(|contact| contact.session == Some(session))
    }

    fn heard(&mut self, view: &View, input: &Input, marks: &mut Marks) -> Option<()> {
        let (now, settings) = (view.now(), &view.history.settings);
        match input {
            Input::Message(session, FromWorker::Hello(hello)) => {
                self.hellos.insert(*session, (self.hellos.len(), (**hello).clone()));
                let contact = self.contacts.entry(Lifeline::Worker(hello.worker)).or_default();
                if hello.dial > contact.dial {
                    if contact.session.is_none()
                        && contact.standing.is_none_or(|(safe_until, _)| safe_until < contact.safe_until)
                    {
                        contact.standing = Some((contact.safe_until, contact.latest));
                    }
                    (contact.dial, contact.session) = (hello.dial, Some(*session));
                    contact.is_upgrading = false;
                    contact.allow(now, settings.lease_ttl);
                } else if contact.session.is_none() {
                    // A server that has forgotten the worker cannot know that this hello is stale.
                    contact.latest = (now, settings.lease_ttl + settings.reconnect_grace);
                }
            }
            Input::Message(session, message) => {
                let contact = self.on_session(*session)?;
                if matches!(message, FromWorker::Upgrading | FromWorker::Readiness(_)) {
                    contact.is_upgrading = matches!(message, FromWorker::Upgrading);
                }
                contact.standing = None;
                contact.allow(now, settings.lease_ttl);
            }
            Input::Closed(session, closure) => {
                let contact = self.on_session(*session)?;
                contact.session = None;
                let outlasts = |(safe_until, _)| safe_until > now + settings.disconnect_grace;
                marks.hit_if(contact.standing.is_some_and(outlasts), Mark::ReservationOutlivedHello);
                let hung_up = *closure == Closure::Worker && !contact.is_upgrading;
                contact
                    .allow(now, if hung_up { settings.disconnect_grace } else { settings.reconnect_grace });
            }
            &Input::Request(_, Request::Death(worker, incarnation)) => {
                let contact = self.contacts.get_mut(&Lifeline::Worker(worker))?;
                if contact.dial.incarnation <= incarnation {
                    (contact.session, contact.standing) = (None, None);
                    contact.allow(now, Duration::ZERO);
                }
            }
            Input::Request(_, Request::Renew(tokens)) => {
                let attempts = tokens.iter().filter_map(|&token| Some((token, view.store().attempt(token)?)));
                for (token, attempt) in attempts.filter(|(_, attempt)| attempt.stopping.is_none()) {
                    self.contacts.entry(Lifeline::Token(token)).or_default().allow(now, attempt.ttl);
                }
            }
            _ => {}
        }
        Some(())
    }

    /// By the time of a welcome, what the worker does not hold has been taken back.
    fn check_welcome(&self, view: &View, session: SessionId) -> Verdict {
        let (place, Hello { worker, dial, holdings, .. }) = &self.hellos[&session];
        // A stale hello may follow in the same batch, once the server has forgotten the worker, and get leases.
        // It may also bring back an attempt that it holds.
        let came_later = |stale: Dial, token: Token| {
            let later = self.hellos.values().filter(|(at, hello)| at > place && hello.worker == *worker);
            later.map(|(_, hello)| hello).any(|hello| {
                hello.dial == stale || (hello.dial < *dial && hello.holdings.running.contains(&token))
            })
        };
        for (row, attempt) in view.store().open_attempts() {
            let token = row.token(attempt);
            let is_earlier = attempt.grantee.is_some_and(|grantee| {
                grantee.worker == *worker && grantee.dial < *dial && !came_later(grantee.dial, token)
            });
            let is_held = holdings.running.contains(&token) || holdings.ended.contains(&token);
            ensure!(!is_earlier || is_held, "{token:?} stays open though its worker came back without it");
        }
        Ok(())
    }

    fn check_not_early(&self, view: &View, token: Token, attempt: &AttemptRecord) -> Verdict {
        let Some(run) = view.env.runs.of(token).filter(|run| !run.orphaned) else { return Ok(()) };
        if run.ending.is_some() && view.env.blobs.spoiled.contains(&token) {
            return Ok(());
        }
        let fenced = run.grant.terms.exclusive && run.ending.is_some();
        let unreported = run.ending.is_none() || (attempt.outcome() == Some(Outcome::Lost) && !fenced);
        // A lease that stands alone is no longer renewed once it is stopping.
        if !unreported || (attempt.grantee.is_none() && attempt.stopping.is_some()) {
            return Ok(());
        }
        let contact = self.contacts.get(&Lifeline::of(token, attempt));
        let has_run_out = contact.is_none_or(|contact| {
            view.now() >= contact.safe_until || contact.lapsed_at >= Some(self.opened[&token])
        });
        ensure!(has_run_out, "{token:?} was closed before its lease had run out: {:?}", attempt.end);
        Ok(())
    }
}

impl Checker for LeaseTimes {
    fn committed(&mut self, view: &View, commit: &Commit, marks: &mut Marks) -> Verdict {
        let decided_after = commit.provenance.decided_after;
        self.opened.extend(commit.opened().map(|token| (token, decided_after)));
        // A verb gives a lost attempt back as a renewal does, and may have waited long for its lookup.
        for &token in &commit.reclaimed {
            let attempt = view.store().lease(token).1;
            if attempt.grantee.is_none() {
                self.contacts.entry(Lifeline::Token(token)).or_default().allow(view.now(), attempt.ttl);
            }
        }
        for &token in &commit.granted {
            let attempt = view.store().lease(token).1;
            if attempt.grantee.is_none() {
                let contact = Contact {
                    latest: (view.now(), attempt.ttl),
                    ..Contact::fresh(decided_after, attempt.ttl)
                };
                self.contacts.insert(Lifeline::Token(token), contact);
            }
        }
        // A renewal that came after a stop was decided, but before that was stored, has not ended a reservation.
        for row in commit.tasks.iter().map(|(seq, _)| &view.store().tasks[seq]) {
            for attempt in row.progress.open_attempts().filter(|attempt| attempt.stopping.is_some()) {
                if let Some(contact) = self.contacts.get_mut(&Lifeline::Token(row.token(attempt)))
                    && contact.latest.0 >= decided_after
                {
                    contact.latest.1 = contact.latest.1.max(view.history.settings.reconnect_grace);
                }
            }
        }
        for (token, attempt) in &commit.closed {
            self.check_not_early(view, *token, attempt)?;
            match attempt.end.as_ref().and_then(|end| end.error.as_ref()).map(|error| error.code.as_str()) {
                Some(code::WORKER_DIED) => marks.hit(Mark::LostByDeath),
                Some(code::WORKER_DISCONNECTED) => marks.hit(Mark::LostByHangUp),
                Some(code::LEASE_EXPIRED) => marks.hit(Mark::LostBySilence),
                Some(code::ORPHANED) => marks.hit(Mark::SweepClosedAttempt),
                _ => {}
            }
        }
        Ok(())
    }

    fn observe(&mut self, view: &View, fact: &Fact, marks: &mut Marks) -> Verdict {
        let is_current = |epoch: Epoch| epoch == self.epoch && epoch == view.store().seat.epoch;
        match *fact {
            Fact::Serving(epoch, _) if epoch > self.epoch => self.begin_epoch(view),
            Fact::Heard(epoch, ref input) if is_current(epoch) => _ = self.heard(view, input, marks),
            Fact::Sent(epoch, session, ToWorker::Welcome { .. }) if is_current(epoch) => {
                return self.check_welcome(view, session);
            }
            Fact::Dismissed(epoch, session) if is_current(epoch) => {
                if let Some(contact) = self.on_session(session) {
                    contact.session = None;
                    contact.latest = (view.now(), view.history.settings.reconnect_grace);
                }
            }
            Fact::Mislaid(token, worker) => _ = self.mislaid.insert(token, (view.now(), worker)),
            _ => {}
        }
        Ok(())
    }

    fn inspect(&mut self, view: &View, marks: &mut Marks) -> Verdict {
        let (steady_since, settings) = (view.steady_since(), &view.history.settings);
        marks.hit_if(
            view.servers.iter().any(|server| server.rare_events().reconnected > 0),
            Mark::ReservedLeaseResumed,
        );
        for (row, attempt) in view.store().open_attempts().filter(|_| steady_since < view.now()) {
            let token = row.token(attempt);
            let contact = self.contacts.get(&Lifeline::of(token, attempt));
            let contact = contact.ok_or_else(|| format!("{token:?} is open for nobody"))?;
            let ends = |(since, mut allowed): (Duration, Duration)| {
                if since <= steady_since {
                    allowed = allowed.max(settings.reconnect_grace);
                }
                if !allowed.is_zero() && (row.is_exclusive() || attempt.grantee.is_none()) {
                    allowed = allowed.max(attempt.ttl + OVERLAP);
                }
                since.max(steady_since) + at_most(allowed)
            };
            let due =
                ends(contact.latest).max(contact.standing.map_or(Duration::ZERO, |(_, latest)| ends(latest)));
            ensure!(view.now() <= due + SLACK, "{token:?} is still open, and was due to end at {due:?}");

            if let Some(&(since, worker)) = self.mislaid.get(&token) {
                // The worker may vanish just as it is asked what it holds.
                let allowed = settings
                    .stale_after
                    .max(settings.stale_after / 2 + settings.reconnect_grace + settings.lease_ttl * 2);
                let busy_until = view.env.network.slow.busy_until(worker);
                let waited = view.now().saturating_sub(since.max(steady_since).max(busy_until));
                ensure!(
                    waited <= at_most(allowed) + SLACK,
                    "{token:?} has been open and unheld for {waited:?}"
                );
            }
        }
        Ok(())
    }
}
