//! The worker's side of the lease protocol, as a pure state machine.
//!
//! [`Holder`] decides what to hold, resend, save, stop and report, and when to dial. It does no I/O and
//! reads no clock: `handle_*` takes what has happened, [`Holder::poll_action`] gives what to do, and
//! [`Holder::handle_time`] is due at [`Holder::next_deadline`]. Times are readings of one monotonic
//! clock that runs through suspend.
//!
//! The verbs of attempts come in by [`Holder::handle_note`], [`Holder::handle_call`], [`Holder::withdraw_call`] and
//! [`Holder::handle_progress`], and the journal's word by [`Holder::handle_journaled`] and [`Holder::restore_notes`].
//! All that comes of them is a [`ContextAction`].

mod ahead;
mod attempts;
mod calls;
mod dialer;
mod leaving;
mod notes;
mod readiness;
mod reports;
mod session;
#[cfg(test)]
mod tests;
mod upgrading;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use leasehold_model::{Digest, Refusal, SeqMap, Token, WorkerId};
use leasehold_wire::{Abilities, Answer, Assignment, FromWorker, Holdings, Note, Offer, Report, Terms};

use self::ahead::Ahead;
use self::attempts::Running;
use self::calls::{Asked, Context, Timer};
pub(super) use self::calls::{is_in_doubt, unsupported};
use self::dialer::Dialer;
use self::leaving::Mode;
pub(super) use self::notes::fit_in_write;
use self::reports::Ended;
use self::session::Link;
use self::upgrading::Upgrade;
pub use self::upgrading::{Hindrance, Leases};
use super::executor::Fence;

/// A new lease, with whatever its attempt needs.
pub trait Grant {
    /// What binds its holder.
    fn terms(&self) -> Terms;
}

impl Grant for Terms {
    fn terms(&self) -> Terms {
        *self
    }
}

impl Grant for Box<Assignment> {
    fn terms(&self) -> Terms {
        self.terms
    }
}

/// What is fixed for one incarnation of a worker.
#[derive(Clone, Debug)]
pub struct HolderConfig {
    /// Who it is.
    pub worker: WorkerId,
    /// Which start this is.
    pub incarnation: u64,
    /// What it can run.
    pub offer: Offer,
    /// How many addresses it has to dial.
    pub servers: usize,
    /// How long a drain lasts before what still runs is handed back.
    pub drain_timeout: Option<Duration>,
    /// Whether it has a folder to save results in.
    pub saves: bool,
    /// Seeds the jitter.
    pub seed: u64,
}

/// What the holder wants done, in order.
#[derive(Clone, Debug, PartialEq)]
pub enum Action<G> {
    /// Connect, then call [`Holder::handle_connected`] or [`Holder::handle_closed`].
    Dial {
        /// Names the connection in later calls.
        dial: u64,
        /// Which address.
        server: usize,
    },
    /// Drop the connection.
    HangUp,
    /// Send this on the connection.
    Send(FromWorker),
    /// Run an attempt, then call [`Holder::handle_ended`].
    Start {
        /// The lease.
        grant: G,
        /// When it must end, if it is `exclusive`.
        fence: Option<Fence>,
    },
    /// Ask an attempt to stop.
    Stop(Token),
    /// An `exclusive` attempt may run for longer.
    MoveFence(Token, Fence),
    /// Put a result on disk with its unsent log, then call [`Holder::handle_saved`].
    Save(Report),
    /// The lease is over: drop all that is kept for it.
    Forget {
        /// The lease.
        token: Token,
        /// Whether its result may be on disk.
        saved: bool,
    },
    /// Something for an attempt that has used a verb.
    Context(Token, ContextAction),
    /// The worker is done. Nothing is running, and no action follows.
    Exit(Result<(), Fatal>),
}

/// What the holder wants done about one attempt's verbs. Notes are named by their numbers, which count from 1.
#[derive(Clone, Debug, PartialEq)]
pub enum ContextAction {
    /// Append these notes to the journal and sync it, then call [`Holder::handle_journaled`].
    Journal {
        /// The number of the first. If it does not follow the last in the journal, all before it are stored.
        first: u64,
        /// The notes.
        notes: Vec<Note>,
    },
    /// The journal need no longer hold the notes up to this one.
    Trim(u64),
    /// Tell the attempt how far its notes have come.
    Confirm {
        /// The saves up to this one may return.
        confirmed: u64,
        /// A server has committed those up to this one.
        stored: u64,
    },
    /// Tell the attempt that the notes that are not stored never will be, nor any later one.
    Refuse(Refusal),
    /// Give the attempt the answer to its call of this number.
    Answer(u64, Result<Box<Answer>, Refusal>),
    /// Send the blobs of these trees, which a server lacks for the notes in this call of the holder's. Then call
    /// [`Holder::handle_files_sent`].
    SendFiles(u64, Vec<Digest>),
}

/// Why a worker cannot go on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fatal {
    /// The server will not have it as it is.
    Refused(Refusal),
    /// Another process keeps connecting under its id.
    Duplicate,
}

/// Holds the leases of one incarnation of a worker.
#[derive(Debug)]
pub struct Holder<G> {
    config: HolderConfig,
    dialer: Dialer,
    link: Link,
    /// From the last welcome.
    server_abilities: Abilities,
    mode: Mode,
    /// Why it cannot start attempts just now.
    problem: Option<String>,
    upgrade: Option<Upgrade>,
    fatal: Option<Fatal>,
    /// When the last hello or heartbeat that has been answered was sent.
    renewed_at: Option<Duration>,
    /// The server grants little more than the worker has slots for, which bounds these two.
    running: SeqMap<Token, Running>,
    ended: SeqMap<Token, Ended>,
    ahead: Ahead<G>,
    /// When running attempts are to be stopped, for their timeout or their fence.
    stop_times: BTreeSet<(Duration, Token)>,
    /// When results are to be saved, unless they are acknowledged first.
    save_times: BTreeSet<(Duration, Token)>,
    /// The attempts, running or ended, that have used a verb.
    contexts: BTreeMap<Token, Context>,
    /// Their unanswered calls, by number. The attempts' side bounds these and their notes.
    calls: BTreeMap<u64, Asked>,
    last_call: u64,
    context_times: BTreeSet<(Duration, Timer)>,
    actions: VecDeque<Action<G>>,
}

impl<G: Grant> Holder<G> {
    /// A holder that dials at the first call of [`Self::handle_time`].
    pub fn new(config: HolderConfig, now: Duration) -> Self {
        Self {
            dialer: Dialer::new(config.servers, config.seed, now),
            config,
            link: Link::Down { dial_at: now },
            server_abilities: Abilities::default(),
            mode: Mode::Working,
            problem: None,
            upgrade: None,
            fatal: None,
            renewed_at: None,
            running: SeqMap::default(),
            ended: SeqMap::default(),
            ahead: Ahead::default(),
            stop_times: BTreeSet::new(),
            save_times: BTreeSet::new(),
            contexts: BTreeMap::new(),
            calls: BTreeMap::new(),
            last_call: 0,
            context_times: BTreeSet::new(),
            actions: VecDeque::new(),
        }
    }

    /// The next thing to do.
    pub fn poll_action(&mut self) -> Option<Action<G>> {
        self.actions.pop_front()
    }

    /// When [`Self::handle_time`] next has something to do.
    pub fn next_deadline(&self) -> Option<Duration> {
        let first = |times: &BTreeSet<(Duration, Token)>| times.first().map(|&(at, _)| at);
        [self.link.deadline(), self.mode.deadline(), first(&self.stop_times), first(&self.save_times)]
            .into_iter()
            .flatten()
            .chain(self.context_times.first().map(|&(at, _)| at))
            .chain(self.ahead.deadline())
            .min()
    }

    /// Does all that is due. Calling it early is harmless.
    pub fn handle_time(&mut self, now: Duration) {
        self.stop_overdue(now);
        self.tend_ahead(now);
        self.tend_contexts(now);
        self.save_overdue(now);
        if self.mode.deadline().is_some_and(|at| at <= now) {
            self.hand_back(now);
        }
        self.tend_link(now);
        self.leave_if_done(now);
    }

    fn holdings(&self) -> Holdings {
        let mut running = in_order(self.running.keys());
        running.extend(self.ahead.tokens());
        Holdings { running, ended: in_order(self.ended.keys()) }
    }
}

/// The order of a hash map must not reach an action, or a simulation would not replay.
fn in_order<'a>(tokens: impl Iterator<Item = &'a Token>) -> Vec<Token> {
    let mut tokens: Vec<Token> = tokens.copied().collect();
    tokens.sort_unstable();
    tokens
}
