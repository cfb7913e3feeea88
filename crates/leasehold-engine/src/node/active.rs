//! The active role: group commit, the epoch check, and the clock that times leases.
//!
//! # The epoch check
//!
//! The store refuses the commits of a server that has been replaced. But to answer a heartbeat needs no
//! commit, so such a server could go on renewing leases that its successor is giving up on. For an
//! `exclusive` task that would be two attempts at once. So a server answers only within
//! [`EPOCH_CHECK_LASTS`] of the *start* of a beat or a commit that succeeded, which proves that at that
//! start no successor had registered. And a successor assumes that each lease that it finds was renewed that
//! long after it began to serve. With a ttl of 10 s:
//!
//! | time | |
//! |---|---|
//! | 0 s | A begins a beat, which succeeds. Then A is cut off from the store, but not from worker W. |
//! | 0.1 s | B registers and serves. It finds W's exclusive lease, and takes it as renewed at 2.1 s. |
//! | 1.9 s | A answers W's heartbeat, so W may run the attempt until 11.9 s at most. |
//! | 2 s | A's check lapses. It answers nobody, and ends W's stream. |
//! | 12.1 s | At the earliest, B starts the next attempt. |
//!
//! In practice B waits 3 s before it registers, and then `--reconnect-grace`. The argument needs neither.

use std::time::Duration;

use leasehold_model::{Refusal, code, format_duration};
use leasehold_record::Epoch;

use super::{Outbox, refuse};
use crate::engine::{Effect, Engine};
use crate::io::Purpose;
use crate::settings::EPOCH_CHECK_LASTS;
use crate::{Action, Call, Incident, Input, Now, StoreCall, StoreReply};

pub(super) const BEAT_EVERY: Duration = Duration::from_millis(500);
/// While it times a lease the node asks to be polled this often, so that a longer gap shows a stall.
const TICK: Duration = Duration::from_millis(100);
/// No gap between two readings of the clock counts against a lease for more than this.
const LONGEST_STEP: Duration = Duration::from_millis(250);
/// A node that is polled this much later than it asked for has not been running.
const LATE_BY: Duration = Duration::from_millis(500);

/// A time for which the process did not run.
#[derive(Clone, Copy)]
struct Freeze {
    lasted: Duration,
    ended: Duration,
}

pub(super) struct Active {
    pub(super) epoch: Epoch,
    pub(super) engine: Engine,
    /// When it began to serve.
    pub(super) since: Duration,
    /// The latest reading of the monotonic clock.
    now: Duration,
    /// When the last successful check of the epoch began.
    checked: Duration,
    last_freeze: Option<Freeze>,
    /// When to beat next. Absent while a beat is under way.
    next_beat: Option<Duration>,
    /// Present while the store is being written to: the effects that rest on that.
    held: Option<Vec<Effect>>,
    /// When to take the next step of retention. Absent from one step until a batch has had its turn.
    next_prune: Option<Duration>,
    /// How long after that turn the next step is due.
    prune_pause: Duration,
}

impl Active {
    pub(super) fn new(epoch: Epoch, engine: Engine, checked: Duration, now: Duration) -> Self {
        let prune_pause = engine.retention_period();
        Self {
            epoch,
            engine,
            since: now,
            now,
            checked,
            last_freeze: None,
            next_beat: Some(now),
            held: None,
            // On a full disk no commit can succeed until retention has made room.
            next_prune: Some(now),
            prune_pause,
        }
    }

    /// Whether the last check of the epoch still lets this server answer, as this module explains.
    pub(super) fn is_checked(&self) -> bool {
        self.now < self.checked + EPOCH_CHECK_LASTS
    }

    /// Its own freeze, if that is so recent that the store has not had the time of a check since.
    fn recent_freeze(&self) -> Option<Freeze> {
        self.last_freeze.filter(|freeze| self.now < freeze.ended + EPOCH_CHECK_LASTS)
    }

    /// Whether it is the store's fault that the check has lapsed.
    pub(super) fn is_let_down(&self) -> bool {
        !self.is_checked() && self.recent_freeze().is_none()
    }

    /// What kept it from checking its epoch in time, if anything has of late.
    pub(super) fn hindrance(&self) -> Option<String> {
        match self.recent_freeze() {
            Some(Freeze { lasted, .. }) => Some(format!(
                "this server did not run for {}: it was stopped, swapped out or short of processor time",
                format_duration(lasted)
            )),
            None if self.is_checked() => None,
            None => {
                Some(format!("the store has not answered for {}", format_duration(self.now - self.checked)))
            }
        }
    }

    /// Moves the engine's clock on by the time in which workers could have been heard.
    pub(super) fn advance(&mut self, now: Now, outbox: &mut Outbox) {
        let was_checked = self.is_checked();
        let gap = now.mono.saturating_sub(self.now);
        if gap > LATE_BY && self.deadline().is_some_and(|deadline| now.mono > deadline + LATE_BY) {
            self.last_freeze = Some(Freeze { lasted: gap, ended: now.mono });
        }
        let step = gap.min(LONGEST_STEP);
        self.now = self.now.max(now.mono);
        self.engine.set_time(if self.is_checked() { step } else { Duration::ZERO }, now.wall);
        if was_checked && !self.is_checked() {
            let cause = self.hindrance().unwrap_or_default();
            outbox.actions.push(Action::Log(Incident::Stalled { epoch: self.epoch, cause }));
            self.engine.stall(&unchecked(), &mut outbox.actions);
        }
    }

    pub(super) fn handle(&mut self, input: Input, outbox: &mut Outbox) {
        match input {
            // Its memory may be behind a successor's, so even an answer that needs no write could be wrong.
            Input::Message(..) | Input::Request(..) if !self.is_checked() => {
                refuse(input, unchecked(), outbox);
            }
            Input::Request(caller, request) => self.engine.request(caller, request),
            Input::Abandoned(caller) => self.engine.answer_poll(caller),
            Input::Message(session, message) => self.engine.message(session, message, &mut outbox.actions),
            Input::Closed(session, closure) => self.engine.session_closed(session, closure),
            Input::Stored(..) | Input::Shutdown => unreachable!("the node handles these in every role"),
        }
        self.engine.follow_up();
    }

    pub(super) fn stored(&mut self, now: Now, call: Call, reply: StoreReply, outbox: &mut Outbox) {
        match (call.purpose, reply) {
            (Purpose::Beat, StoreReply::Done) => {
                self.checked = self.checked.max(call.began);
                self.next_beat = Some(call.began + BEAT_EVERY);
            }
            (Purpose::Commit, StoreReply::Done) => {
                self.checked = self.checked.max(call.began);
                self.engine.meters.commits.observe(now.mono.saturating_sub(call.began));
                release(self.held.take().unwrap_or_default(), now, outbox);
            }
            (Purpose::Prune, StoreReply::Pruned(more)) => {
                self.held = None;
                self.prune_pause = if more { Duration::ZERO } else { self.engine.retention_period() };
            }
            (Purpose::Read, StoreReply::Page(page)) => self.engine.reloaded(page),
            (Purpose::Read, StoreReply::Found(found)) => self.engine.found(found),
            (purpose, reply) => unreachable!("the store answered a call for {purpose:?} with {reply:?}"),
        }
        self.engine.follow_up();
    }

    pub(super) fn decide(&mut self) {
        self.engine.decide();
    }

    /// Beats if it is time, and commits all that has been applied unless a commit is under way.
    pub(super) fn flush(&mut self, now: Now, outbox: &mut Outbox) {
        if self.next_beat.take_if(|at| *at <= now.mono).is_some() {
            outbox.call(now, Purpose::Beat, StoreCall::Beat(self.epoch));
        }
        if self.held.is_some() {
            return;
        }
        let has_expiry = self.engine.until_expiry() == Some(Duration::ZERO);
        if self.next_prune.take_if(|at| *at <= now.mono || has_expiry).is_some() {
            self.engine.forget_due_expiries();
            self.held = Some(Vec::new());
            return outbox.call(now, Purpose::Prune, StoreCall::Prune(self.epoch, self.engine.retention()));
        }
        self.next_prune.get_or_insert(now.mono + self.prune_pause);
        let (batch, effects) = self.engine.seal();
        if batch.is_empty() {
            release(effects, now, outbox);
        } else {
            self.held = Some(effects);
            outbox.call(now, Purpose::Commit, StoreCall::Commit(self.epoch, batch));
        }
    }

    /// Whether, just after a flush, all that was applied is stored and answered.
    pub(super) fn is_flushed(&self) -> bool {
        self.held.is_none()
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        if !self.is_checked() {
            let excused_until = self.recent_freeze().map(|freeze| freeze.ended + EPOCH_CHECK_LASTS);
            return self.next_beat.into_iter().chain(excused_until).min();
        }
        let tick = self.engine.times_a_lease().then_some(TICK);
        let wake = tick.into_iter().chain(self.engine.next_timer()).map(|wait| self.now + wait);
        // The wall clock counts whole milliseconds, so one more makes sure that it shows the time.
        let expiry = self.engine.until_expiry().map(|wait| self.now + wait + Duration::from_millis(1));
        let prune =
            self.next_prune.filter(|_| self.held.is_none()).map(|at| expiry.map_or(at, |soon| soon.min(at)));
        wake.chain(self.next_beat).chain(prune).chain([self.checked + EPOCH_CHECK_LASTS]).min()
    }
}

fn release(effects: Vec<Effect>, now: Now, outbox: &mut Outbox) {
    for effect in effects {
        match effect {
            Effect::Act(action) => outbox.actions.push(action),
            Effect::Read(call) => outbox.call(now, Purpose::Read, call),
        }
    }
}

fn unchecked() -> Refusal {
    Refusal::new(
        code::UNAVAILABLE,
        "the server cannot confirm with its store that it is still the active one",
    )
}

#[cfg(test)]
mod tests {
    use leasehold_model::{TaskId, Timestamp, Token};
    use leasehold_record::Recovery;
    use rand::SeedableRng;

    use super::*;
    use crate::{Caller, RareEvents, Request, Settings};

    /// A server thaws after it has been replaced, and a worker sends it the log of an attempt that the
    /// successor granted. Told that the lease was lost, the worker would throw the log away.
    #[test]
    fn a_server_that_may_have_been_replaced_judges_no_token() {
        let (rng, wall) = (SeedableRng::seed_from_u64(0), Timestamp::default());
        let engine = Engine::new(Settings::default(), rng, RareEvents::default(), wall, Recovery::default());
        let mut active = Active::new(Epoch(1), engine, Duration::ZERO, Duration::ZERO);
        let (mut outbox, thawed) = (Outbox::default(), Now { mono: Duration::from_secs(30), wall });
        let token = Token { task: TaskId::new(1, 0), attempt: 1, secret: [0; 16] };

        active.advance(thawed, &mut outbox);
        active.handle(Input::Request(Caller(1), Request::CheckLease(token)), &mut outbox);
        active.flush(thawed, &mut outbox);
        let refusal = outbox.actions.iter().find_map(|action| match action {
            Action::Reply(_, reply) => reply.as_ref().err(),
            _ => None,
        });
        assert_eq!(refusal.map(|refusal| refusal.code.as_str()), Some(code::UNAVAILABLE));
    }
}
