//! A server's role: watching the seat, taking it, serving, and giving it up.
//!
//! ```text
//! Standby -> Registering -> Recovering -> Active -> Leaving -> Stopped
//!    ^------------+--------------+----------+   any fault of the store
//! ```
//!
//! There is no other way to become active, so the code that starts a server is the code that
//! recovers one.

mod active;
mod standby;

use std::time::Duration;

use leasehold_model::{Refusal, code};
use leasehold_record::Epoch;
use rand::SeedableRng;
use rand::rngs::ChaCha12Rng;

use self::active::{Active, BEAT_EVERY};
use self::standby::Standby;
use crate::engine::Engine;
use crate::io::Purpose;
use crate::{
    Action, Call, Incident, Input, Meters, Now, RareEvents, Settings, StoreCall, StoreFault, StoreReply,
    Vitals,
};

/// What a server can do with a request now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    /// It schedules.
    Active(Epoch),
    /// It forwards to the active server, which is at this URL.
    Standby(Epoch, String),
    /// No server is known to be active, but one should be in a moment.
    Between,
    /// The store failed, for this reason. The server keeps trying.
    StoreDown(String),
    /// It has shut down, and has no call to the store outstanding.
    Stopped,
}

enum Phase {
    Standby(Standby),
    Registering,
    Recovering(Recovering),
    Active(Box<Active>),
    /// It has resigned, and awaits the answers to its calls.
    Leaving,
}

/// It has the seat, and reads what it needs to serve. That may take longer than a standby waits for a sign
/// of life, so it beats meanwhile.
struct Recovering {
    epoch: Epoch,
    /// When the last successful check of the epoch began. The registration was the first.
    checked: Duration,
    /// When to beat next. Absent while a beat is under way.
    next_beat: Option<Duration>,
}

/// The memory of an epoch that is over. To free a large one takes a good part of a second.
pub struct Retired {
    _memory: Box<Active>,
}

/// The actions that are ready for the caller.
#[derive(Default)]
struct Outbox {
    actions: Vec<Action>,
    term: u64,
    calls_outstanding: usize,
}

impl Outbox {
    fn call(&mut self, now: Now, purpose: Purpose, call: StoreCall) {
        self.calls_outstanding += 1;
        self.actions.push(Action::Store(Call { term: self.term, purpose, began: now.mono }, call));
    }
}

/// One server, without its I/O.
///
/// Call [`handle`](Self::handle) for each input that has arrived, then [`poll`](Self::poll), and
/// call `poll` again no later than [`deadline`](Self::deadline).
pub struct Node {
    settings: Settings,
    url: String,
    rng: ChaCha12Rng,
    phase: Phase,
    outbox: Outbox,
    shutting_down: bool,
    /// The last epoch that this node had.
    epoch: Option<Epoch>,
    /// The counts of earlier epochs.
    rare_events: RareEvents,
    meters: Meters,
    /// Why the store last failed, until it has worked again.
    fault: Option<String>,
    /// How often in a row this node has had to step down soon after registering.
    stumbles: u32,
    retired: Option<Retired>,
}

impl Node {
    /// A standby that other servers reach at `url`. The seed must be secret, since tokens come from it.
    pub fn new(settings: Settings, url: String, seed: [u8; 32]) -> Self {
        Self {
            settings,
            url,
            rng: ChaCha12Rng::from_seed(seed),
            phase: Phase::Standby(Standby::new(Duration::ZERO)),
            outbox: Outbox::default(),
            shutting_down: false,
            epoch: None,
            rare_events: RareEvents::default(),
            meters: Meters::default(),
            fault: None,
            stumbles: 0,
            retired: None,
        }
    }

    /// Applies an input.
    pub fn handle(&mut self, now: Now, input: Input) {
        if let Phase::Active(active) = &mut self.phase {
            active.advance(now, &mut self.outbox);
        }
        match (input, &mut self.phase) {
            (Input::Shutdown, _) => self.shutting_down = true,
            (Input::Stored(call, answer), _) => self.stored(now, call, answer),
            (input, Phase::Active(active)) if !self.shutting_down => active.handle(input, &mut self.outbox),
            (input, _) => refuse(input, self.refusal(), &mut self.outbox),
        }
    }

    /// Does what is due, and returns what the caller must do.
    pub fn poll(&mut self, now: Now) -> Vec<Action> {
        match &mut self.phase {
            Phase::Standby(_) if self.shutting_down => self.leave(now),
            Phase::Standby(standby) => standby.poll(now, &mut self.outbox),
            Phase::Active(active) => {
                active.advance(now, &mut self.outbox);
                if !self.shutting_down {
                    active.decide();
                }
                active.flush(now, &mut self.outbox);
                if self.shutting_down && active.is_flushed() {
                    self.leave(now);
                }
            }
            Phase::Recovering(_) if self.shutting_down => self.leave(now),
            Phase::Recovering(recovering) => {
                if recovering.next_beat.take_if(|at| *at <= now.mono).is_some() {
                    self.outbox.call(now, Purpose::Beat, StoreCall::Beat(recovering.epoch));
                }
            }
            Phase::Registering | Phase::Leaving => {}
        }
        std::mem::take(&mut self.outbox.actions)
    }

    /// What the last epoch has left, for the caller to drop where that holds up no takeover.
    pub fn take_retired(&mut self) -> Option<Retired> {
        self.retired.take()
    }

    /// The monotonic time by which to poll again, if no input comes first.
    pub fn deadline(&self) -> Option<Duration> {
        match &self.phase {
            Phase::Standby(standby) => standby.deadline(),
            Phase::Recovering(recovering) => recovering.next_beat,
            Phase::Active(active) if !self.shutting_down => active.deadline(),
            _ => None,
        }
    }

    /// What the server can do with a request, as of the last poll.
    pub fn role(&self) -> Role {
        match (&self.phase, &self.fault) {
            (Phase::Leaving, _) if self.outbox.calls_outstanding == 0 => Role::Stopped,
            (Phase::Active(active), _) if active.is_checked() && !self.shutting_down => {
                Role::Active(active.epoch)
            }
            (Phase::Active(active), _) if active.is_let_down() => {
                Role::StoreDown("it does not answer".into())
            }
            (_, Some(fault)) => Role::StoreDown(fault.clone()),
            (Phase::Standby(standby), _) => match standby.active() {
                Some((epoch, url)) if url != self.url => Role::Standby(epoch, url.to_owned()),
                _ => Role::Between,
            },
            _ => Role::Between,
        }
    }

    /// Counts of rare events since this node was made.
    pub fn rare_events(&self) -> RareEvents {
        match &self.phase {
            Phase::Active(active) => active.engine.rare_events,
            _ => self.rare_events,
        }
    }

    /// All that it has measured.
    pub fn vitals(&self) -> Vitals {
        let Phase::Active(active) = &self.phase else {
            return Vitals {
                rare_events: self.rare_events,
                meters: self.meters.clone(),
                ..Vitals::default()
            };
        };
        let engine = &active.engine;
        Vitals {
            rare_events: engine.rare_events,
            meters: engine.meters.clone(),
            oldest_ready: engine.oldest_ready(),
            unfinished_bytes: engine.unfinished_bytes(),
            suspended: engine.suspended(),
        }
    }

    /// Rebuilds every index of the engine from its tasks, and says what differs. This takes time in
    /// proportion to all the work in memory, so it is for the simulator and for tests.
    #[cfg(feature = "self-check")]
    pub fn check(&self) -> Result<(), String> {
        match &self.phase {
            Phase::Active(active) => active.engine.check(),
            _ => Ok(()),
        }
    }

    /// Whether it is active and has reloaded all unfinished work.
    pub fn is_reloaded(&self) -> bool {
        matches!(&self.phase, Phase::Active(active) if !active.engine.is_reloading())
    }

    fn stored(&mut self, now: Now, call: Call, answer: Result<StoreReply, StoreFault>) {
        self.outbox.calls_outstanding -= 1;
        if call.term != self.outbox.term {
            return;
        }
        match (&mut self.phase, answer) {
            (Phase::Leaving, _) => {}
            (Phase::Standby(standby), Ok(StoreReply::Seat(seat))) => {
                let ours = self.epoch == Some(seat.epoch);
                if standby.observed(call.began, now.mono, &seat, ours) && !self.shutting_down {
                    self.enter(Phase::Registering);
                    self.outbox.call(now, Purpose::Role, StoreCall::Register(seat));
                } else if standby.active().is_some() && !ours {
                    self.fault = None;
                }
            }
            (Phase::Standby(standby), Err(fault)) => {
                standby.failed(now.mono);
                self.note(fault);
            }
            (Phase::Registering, Ok(StoreReply::Registered(epoch))) => {
                self.epoch = Some(epoch);
                self.enter(Phase::Recovering(Recovering { epoch, checked: call.began, next_beat: None }));
                self.outbox.call(now, Purpose::Role, StoreCall::Recover);
                self.outbox.call(now, Purpose::Beat, StoreCall::Beat(epoch));
            }
            (Phase::Recovering(recovering), Ok(StoreReply::Done)) => {
                (recovering.checked, recovering.next_beat) = (call.began, Some(call.began + BEAT_EVERY));
            }
            (
                &mut Phase::Recovering(Recovering { epoch, checked, .. }),
                Ok(StoreReply::Recovery(recovery)),
            ) => {
                let rng = ChaCha12Rng::from_rng(&mut self.rng);
                let mut engine =
                    Engine::new(self.settings.clone(), rng, self.rare_events, now.wall, recovery);
                engine.meters = std::mem::take(&mut self.meters);
                self.fault = None;
                self.enter(Phase::Active(Box::new(Active::new(epoch, engine, checked, now.mono))));
            }
            (Phase::Active(active), Ok(reply)) => active.stored(now, call, reply, &mut self.outbox),
            (_, Err(fault)) => self.step_down(now, call.purpose, fault),
            (_, Ok(reply)) => unreachable!("the store gave an answer that fits no call: {reply:?}"),
        }
    }

    /// Drops the memory, since it may be ahead of the store, and starts over.
    fn step_down(&mut self, now: Now, purpose: Purpose, fault: StoreFault) {
        const STEADY_AFTER: Duration = Duration::from_secs(10);
        const FIRST_PAUSE: Duration = Duration::from_millis(125);

        let pause = match (&self.phase, &fault) {
            (Phase::Registering, _) | (_, StoreFault::Deposed) => FIRST_PAUSE,
            (phase, _) => {
                let was_steady =
                    matches!(phase, Phase::Active(active) if now.mono >= active.since + STEADY_AFTER);
                self.stumbles = if was_steady { 0 } else { self.stumbles + 1 };
                // The longest pause is long enough for a healthier standby to take the seat.
                FIRST_PAUSE * (1 << self.stumbles.min(5))
            }
        };
        self.report_loss(purpose, &fault);
        self.note(fault);
        self.enter(Phase::Standby(Standby::new(now.mono + pause)));
    }

    /// Says why it loses its epoch, if it has one.
    fn report_loss(&mut self, purpose: Purpose, fault: &StoreFault) {
        let (epoch, hindrance) = match &self.phase {
            Phase::Active(active) => (active.epoch, active.hindrance()),
            Phase::Recovering(recovering) => (recovering.epoch, None),
            _ => return,
        };
        let call = match purpose {
            Purpose::Role => "its recovery",
            Purpose::Beat => "a beat",
            Purpose::Commit => "a commit",
            Purpose::Prune => "a step of retention",
            Purpose::Read => "a read",
        };
        let mut cause = match fault {
            StoreFault::Deposed => "another server has taken over".to_owned(),
            StoreFault::Failed(reason) => format!("{call} failed: {reason}"),
        };
        if let Some(hindrance) = hindrance {
            cause += &format!("; {hindrance}");
        }
        self.outbox.actions.push(Action::Log(Incident::RoleLost { epoch, cause }));
    }

    fn note(&mut self, fault: StoreFault) {
        self.fault = match fault {
            StoreFault::Deposed => None,
            StoreFault::Failed(reason) => Some(reason),
        };
    }

    fn leave(&mut self, now: Now) {
        self.enter(Phase::Leaving);
        self.outbox.call(now, Purpose::Role, StoreCall::Resign(self.epoch));
    }

    fn enter(&mut self, phase: Phase) {
        self.outbox.term += 1;
        if let Phase::Active(mut active) = std::mem::replace(&mut self.phase, phase) {
            (self.rare_events, self.meters) =
                (active.engine.rare_events, std::mem::take(&mut active.engine.meters));
            self.retired = Some(Retired { _memory: active });
            let Refusal { code, message, .. } = self.refusal();
            let message = format!("{message}; a request that was under way may or may not have been stored");
            self.outbox.actions.push(Action::DropAll(Refusal::new(code, message)));
        }
    }

    fn refusal(&self) -> Refusal {
        let message = match &self.fault {
            _ if self.shutting_down => "the server is shutting down".to_owned(),
            Some(fault) => format!("the store is unavailable: {fault}"),
            None => "this server is not the active one".to_owned(),
        };
        Refusal::new(code::UNAVAILABLE, message)
    }
}

fn refuse(input: Input, refusal: Refusal, outbox: &mut Outbox) {
    match input {
        Input::Request(caller, _) => outbox.actions.push(Action::Reply(caller, Err(refusal))),
        Input::Message(session, _) => outbox.actions.push(Action::Close(session, refusal)),
        Input::Abandoned(_) | Input::Closed(..) | Input::Stored(..) | Input::Shutdown => {}
    }
}
