//! What every actor shares: true time, the agenda of events, chance, the network and the trace.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::fmt::{self, Write as _};
use std::time::Duration;

use leasehold_engine::{Call, StoreFault, StoreReply};
use leasehold_model::Token;
use leasehold_wire::{Note, Report};

use crate::actors::Chore;
use crate::blobs::Blobs;
use crate::dice::Dice;
use crate::facts::Fact;
use crate::marks::Marks;
use crate::network::{End, Network, Packet};
use crate::programs::Programs;
use crate::runs::{RunId, Runs};
use crate::scene::Scene;
use crate::store::Query;

/// A process that has connections and timers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Party {
    Server(usize),
    Worker(usize),
    /// The keeper of the worker of this number.
    Keeper(usize),
    /// A worker on the HTTP routes.
    Poller(usize),
    Client(usize),
}

impl Party {
    /// The party whose machine, and so whose network, this one shares.
    pub fn machine(self) -> Self {
        match self {
            Self::Keeper(number) => Self::Worker(number),
            party => party,
        }
    }
}

impl fmt::Display for Party {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Server(number) => write!(f, "server{number}"),
            Self::Worker(number) => write!(f, "worker{number}"),
            Self::Keeper(number) => write!(f, "keeper{number}"),
            Self::Poller(number) => write!(f, "poller{number}"),
            Self::Client(number) => write!(f, "client{number}"),
        }
    }
}

#[expect(clippy::large_enum_variant, reason = "most events are cues")]
pub enum Event {
    /// The next packet for this end of a connection is due.
    Arrival(End),
    /// The caller at this end has waited long enough.
    CallExpires(End),
    /// A call reaches the store.
    Query(Box<Query>),
    /// A run may have ended.
    Run(RunId),
    Cue(Party, Cue),
    Fault,
    /// One that no other follows from.
    ExtraFault,
    /// Time to look for what is overdue.
    Inspect,
}

/// Something for one party to handle, as soon as it is not frozen.
pub enum Cue {
    /// Start the process, unless it is running.
    Start,
    Alarm,
    Packet(End, Packet),
    /// Try this errand again.
    Retry(u64),
    Ended(RunId),
    /// A run with a program may be able to go on.
    Proceed(RunId),
    /// The store's answer to one life of a server.
    Stored {
        life: u64,
        call: Call,
        was_commit: bool,
        answer: Result<StoreReply, StoreFault>,
    },
    /// The disk has dealt with a write by one life of a worker.
    Saved {
        life: u64,
        report: Report,
    },
    /// The same for notes, of which the first has this number.
    Journaled {
        life: u64,
        token: Token,
        first: u64,
        notes: Vec<Note>,
    },
    /// One life of a server goes on with something beside its node.
    Chore {
        life: u64,
        chore: Chore,
    },
    /// One life of a worker has sent the files for this call of its holder's.
    FilesSent {
        life: u64,
        call: u64,
    },
    /// SIGTERM.
    Terminate,
    /// SIGHUP.
    Upgrade,
}

pub struct Env {
    /// True time, which no party can read.
    pub now: Duration,
    pub dice: Dice,
    pub scene: Scene,
    pub network: Network,
    pub runs: Runs,
    pub blobs: Blobs,
    pub programs: Programs,
    pub marks: Marks,
    /// What has happened since the checkers last looked.
    pub facts: Vec<Fact>,
    pub frozen_until: BTreeMap<Party, Duration>,
    /// Kept only when a seed is replayed.
    pub trace: Option<String>,
    /// When each event is due, its place among those due then, and its slot.
    agenda: BinaryHeap<Reverse<(Duration, u64, usize)>>,
    slots: Vec<Option<Event>>,
    free_slots: Vec<usize>,
    last_id: u64,
}

impl Env {
    pub fn new(seed: u64, traced: bool) -> Self {
        let mut dice = Dice::new(seed);
        Self {
            now: Duration::ZERO,
            scene: Scene::draw(&mut dice, seed),
            dice,
            network: Network::default(),
            runs: Runs::default(),
            blobs: Blobs::default(),
            programs: Programs::default(),
            marks: Marks::default(),
            facts: Vec::new(),
            frozen_until: BTreeMap::new(),
            trace: traced.then(String::new),
            agenda: BinaryHeap::new(),
            slots: Vec::new(),
            free_slots: Vec::new(),
            last_id: 0,
        }
    }

    /// A number that has not been given out before.
    pub fn fresh_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    /// Whether faults and new work are still coming.
    pub fn is_stormy(&self) -> bool {
        self.now < self.scene.storm
    }

    pub fn schedule(&mut self, at: Duration, event: Event) {
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[slot] = Some(event);
        let place = self.fresh_id();
        self.agenda.push(Reverse((at.max(self.now), place, slot)));
    }

    pub fn cue(&mut self, party: Party, after: Duration, cue: Cue) {
        self.schedule(self.now + after, Event::Cue(party, cue));
    }

    /// Moves time on to the next event.
    pub fn advance(&mut self) -> Event {
        let Reverse((at, _, slot)) = self.agenda.pop().expect("an inspection is always due");
        self.now = at;
        self.free_slots.push(slot);
        self.slots[slot].take().expect("a slot on the agenda is filled")
    }

    /// When a party that is frozen now gets to something. What has piled up comes in any order.
    pub fn thaw_of(&mut self, party: Party) -> Option<Duration> {
        let until = *self.frozen_until.get(&party).filter(|&&until| until > self.now)?;
        Some(until + self.dice.up_to(Duration::from_millis(2)))
    }

    pub fn write_trace(&mut self, who: impl fmt::Display, what: fmt::Arguments<'_>) {
        if let Some(trace) = &mut self.trace {
            let (seconds, micros) = (self.now.as_secs(), self.now.subsec_micros());
            let _ = writeln!(trace, "{seconds:4}.{micros:06} {:8} {what}", who.to_string());
        }
    }
}

/// Adds a line to the trace, and costs nothing when none is kept.
macro_rules! trace {
    ($env:expr, $who:expr, $($what:tt)*) => {
        if $env.trace.is_some() {
            let what = format!($($what)*);
            $env.write_trace($who, format_args!("{what}"));
        }
    };
}
pub(crate) use trace;

/// A party's one timer. It may go off early.
#[derive(Default)]
pub struct Alarm(Option<Duration>);

impl Alarm {
    pub fn set(&mut self, env: &mut Env, party: Party, at: Duration) {
        if self.0.is_none_or(|set| at < set || set <= env.now) {
            self.0 = Some(at);
            env.schedule(at, Event::Cue(party, Cue::Alarm));
        }
    }
}
