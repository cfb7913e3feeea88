//! The active role: group commit, the epoch check, and the clock that times leases.

use std::time::Duration;

use leasehold_model::{Refusal, code};
use leasehold_record::Epoch;

use super::{Outbox, refuse};
use crate::engine::{Effect, Engine};
use crate::io::Purpose;
use crate::settings::EPOCH_CHECK_LASTS;
use crate::{Call, Input, Now, StoreCall, StoreReply};

const BEAT_EVERY: Duration = Duration::from_millis(500);
/// While it times a lease the node asks to be polled this often, so that a longer gap shows a stall.
const TICK: Duration = Duration::from_millis(100);
/// No gap between two readings of the clock counts against a lease for more than this.
const LONGEST_STEP: Duration = Duration::from_millis(250);

pub(super) struct Active {
    pub(super) epoch: Epoch,
    pub(super) engine: Engine,
    /// When it began to serve.
    pub(super) since: Duration,
    /// The latest reading of the monotonic clock.
    now: Duration,
    /// When the last successful check of the epoch began.
    checked: Duration,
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
            next_beat: Some(now),
            held: None,
            next_prune: None,
            prune_pause,
        }
    }

    /// Whether no successor can have been serving for longer than it allows for.
    pub(super) fn is_checked(&self) -> bool {
        self.now < self.checked + EPOCH_CHECK_LASTS
    }

    /// Moves the engine's clock on by the time in which workers could have been heard.
    pub(super) fn advance(&mut self, now: Now, outbox: &mut Outbox) {
        let was_checked = self.is_checked();
        let step = now.mono.saturating_sub(self.now).min(LONGEST_STEP);
        self.now = self.now.max(now.mono);
        self.engine.set_time(if self.is_checked() { step } else { Duration::ZERO }, now.wall);
        if was_checked && !self.is_checked() {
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
        if self.next_prune.take_if(|at| *at <= now.mono).is_some() {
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
            return self.next_beat;
        }
        let tick = self.engine.times_a_lease().then_some(TICK);
        let wake = tick.into_iter().chain(self.engine.next_timer()).map(|wait| self.now + wait);
        let prune = self.next_prune.filter(|_| self.held.is_none());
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
    use crate::{Action, Caller, Request, Settings, Tally};

    /// A server thaws after it has been replaced, and a worker sends it the log of an attempt that the
    /// successor granted. Told that the lease was lost, the worker would throw the log away.
    #[test]
    fn a_server_that_may_have_been_replaced_judges_no_token() {
        let (rng, wall) = (SeedableRng::seed_from_u64(0), Timestamp::default());
        let engine = Engine::new(Settings::default(), rng, Tally::default(), wall, Recovery::default());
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
