//! What a worker and a server say to each other, apart from how it is encoded.
//!
//! A session is one ordered stream in each direction. The worker sends [`Hello`] and then nothing
//! until it is welcomed. It takes no message from a session once it has begun a later one.
//!
//! This crate is a part of Leasehold and has no stable API of its own.

mod abilities;
mod context;
mod files;
mod pace;
mod rules;
mod totals;

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use leasehold_model::{
    Amount, Failure, JobId, Json, Refusal, Run, TaskProgress, Timestamp, Token, Usage, Worker, WorkerId,
    WorkerState,
};
use serde::{Deserialize, Serialize};

pub use self::abilities::Abilities;
pub use self::context::{
    About, Answer, BYTES_PER_WRITE, Call, Joined, NOTES_PER_WRITE, Note, Situation, Verb, Wait,
};
pub use self::files::{Files, Inherited, LEASE_HEADER, Missing, Received, SIZE_HEADER};
pub use self::pace::{Pace, Parcel};
pub use self::totals::{Totals, name_taken};

/// A worker sends this many heartbeats in the shortest ttl that it knows of.
pub const HEARTBEATS_PER_TTL: u32 = 5;

/// The disconnect grace of a server that does not say what its own is.
pub const USUAL_DISCONNECT_GRACE: Duration = Duration::from_secs(2);

/// The `stop_grace` of a task that names none.
pub const USUAL_STOP_GRACE: Duration = Duration::from_secs(5);

/// How long a lease that is granted ahead may wait on its worker for a slot. After that the worker gives it back.
pub const AHEAD_PATIENCE: Duration = Duration::from_millis(100);

/// Orders a worker's connections, so that a late copy of an old one cannot undo a newer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Dial {
    /// Grows with each start of the worker.
    pub incarnation: u64,
    /// Grows with each connection of that incarnation.
    pub number: u64,
}

/// What a worker can run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Offer {
    /// A label.
    pub name: String,
    /// How many attempts it runs at once.
    pub slots: u32,
    /// The queues that it serves, the first before the others.
    pub queues: Vec<String>,
    /// The kinds that it has handlers for.
    pub kinds: Vec<String>,
    /// Whether it runs commands.
    pub commands: bool,
    /// Whether it promises to stop an `exclusive` attempt before the lease runs out.
    pub exclusive: bool,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// What it has of each resource.
    pub resources: BTreeMap<String, Amount>,
    /// Resources whose units have names. They need no entry in `resources`.
    pub devices: BTreeMap<String, Vec<String>>,
    /// What it can do that the first release could not.
    pub abilities: Abilities,
    /// The only tenant whose tasks it gets. The server takes this from its token, never from the wire.
    pub tenant: Option<String>,
    /// Its release, if it says.
    pub version: Option<String>,
    /// The names of the secrets that it can give to tasks.
    pub secrets: Vec<String>,
    /// The only tenant whose tasks may have those.
    pub secrets_tenant: Option<String>,
}

impl Offer {
    /// Checks the names in an offer, and that it is of a size that the scheduler can hold.
    pub fn validate(&self) -> Result<(), Refusal> {
        Ok(rules::offer(self)?)
    }

    /// The worker that makes this offer, as the API returns it.
    pub fn into_view(self, id: WorkerId, state: WorkerState, running: u32) -> Worker {
        let mut view = Worker::new(id, state);
        (view.name, view.slots, view.running) = (self.name, self.slots, running);
        (view.queues, view.kinds, view.commands) = (self.queues, self.kinds, self.commands);
        (view.labels, view.resources, view.devices) = (self.labels, self.resources, self.devices);
        view.abilities = self.abilities.iter().map(String::from).collect();
        (view.tenant, view.version, view.secrets) = (self.tenant, self.version, self.secrets);
        view
    }
}

/// Every lease that a worker believes it has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Holdings {
    /// Attempts that have not ended. In a hello, each has started.
    pub running: Vec<Token>,
    /// Attempts that have ended, whose reports have not been acknowledged.
    pub ended: Vec<Token>,
}

/// Opens a session.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hello {
    /// Who it is.
    pub worker: WorkerId,
    /// Which connection this is. A new incarnation vouches that the last one's processes have ended.
    pub dial: Dial,
    /// What it can run.
    pub offer: Offer,
    /// Whether it has stopped taking work.
    pub draining: bool,
    /// What it holds. The server closes any other lease that it has on record for this worker.
    pub holdings: Holdings,
}

/// How an attempt ended, as its worker saw it. In every case its processes are gone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// It succeeded.
    Succeeded {
        /// Its output.
        output: Option<Json>,
        /// 0 for a command.
        exit_code: Option<i32>,
    },
    /// It failed.
    Failed {
        /// Why.
        error: Failure,
        /// The command's exit status.
        exit_code: Option<i32>,
        /// False if another attempt would be of no use.
        retry: bool,
    },
    /// The worker stopped it because it outlasted its `timeout`.
    TimedOut,
    /// The worker stopped it, or never started it: because it was told to, or to hand it back.
    Released {
        /// Whether it may have had effects.
        started: bool,
    },
    /// The worker stopped an `exclusive` attempt because it could not renew the lease.
    Fenced,
    /// The worker stopped it so that its task can wait without a slot. All its notes are stored.
    Suspended(Box<Wait>),
    /// It asked to be tried again later.
    Postponed {
        /// How much later.
        after: Duration,
        /// Why. It may be empty.
        message: String,
    },
    /// The worker could not start it or see it through, by no fault of the task's.
    Lost {
        /// What went wrong.
        error: Failure,
    },
}

/// The end of an attempt. A worker repeats it until it is acknowledged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// The lease.
    pub token: Token,
    /// What happened.
    pub ending: Ending,
    /// What its processes have used, if it had its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

/// A message from a worker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FromWorker {
    /// The first message of a session.
    Hello(Box<Hello>),
    /// Renews all its leases. The number comes back in the answer.
    Heartbeat(u64),
    /// An attempt that was granted ahead has got its slot. It is not repeated, since a hello says the same.
    Started(Token),
    /// An attempt has ended.
    Report(Report),
    /// Why it cannot start attempts just now, or nothing if it can. It is the first message after a welcome, and
    /// is repeated at each change.
    Readiness(Option<String>),
    /// An attempt's verb, for a server with the ability `context`. Calls are answered in any order.
    Call(Box<Call>),
    /// How far an attempt has come, for a server with the ability `context`. It is not repeated.
    Progress(Token, TaskProgress),
    /// What a running attempt has used so far. It is not repeated.
    Usage(Token, Usage),
    /// It is about to become another build, for a server with the ability `upgrade`. It takes no work, and its leases are
    /// held when its connection closes. The next `Readiness` calls that off.
    Upgrading,
    /// It takes no more work.
    Drain,
    /// The answer to [`ToWorker::Audit`].
    Inventory(Holdings),
    /// It runs nothing and is leaving. Any lease that it still has never reached it.
    Goodbye,
}

impl Report {
    /// Roughly its bytes on the wire.
    pub fn weight(&self) -> usize {
        48 + match &self.ending {
            Ending::Succeeded { output: Some(output), .. } => output.as_str().len(),
            Ending::Failed { error, .. } | Ending::Lost { error } => error.message.len(),
            Ending::Suspended(wait) => {
                20 * wait.children.len() + wait.topics.iter().map(String::len).sum::<usize>()
            }
            Ending::Postponed { message, .. } => message.len(),
            _ => 0,
        }
    }
}

impl FromWorker {
    /// The weight of a report or a call. Other messages are few, and count for nothing.
    pub fn weight(&self) -> usize {
        match self {
            Self::Report(report) => report.weight(),
            Self::Call(call) => call.weight(),
            _ => 0,
        }
    }
}

/// Why a worker must stop an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    /// The lease has passed on.
    Lost,
    /// The task was cancelled.
    Cancelled,
    /// The attempt outlasted its `timeout`.
    TimedOut,
    /// Another attempt succeeded first.
    Superseded,
}

impl StopReason {
    /// Every reason.
    pub const ALL: &[Self] = &[Self::Lost, Self::Cancelled, Self::TimedOut, Self::Superseded];

    /// The word that is sent and stored.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Lost => "lost",
            Self::Cancelled => "cancelled",
            Self::TimedOut => "timed_out",
            Self::Superseded => "superseded",
        }
    }
}

impl fmt::Display for StopReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for StopReason {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let known = Self::ALL.iter().find(|reason| reason.as_str() == text);
        known.copied().ok_or_else(|| format!("{text:?} is not a reason to stop"))
    }
}

/// A message from a server. `G` describes a new lease: an [`Assignment`] on the wire, and only its
/// [`Terms`] where the task's content does not matter.
#[derive(Clone, Debug, PartialEq)]
pub enum ToWorker<G> {
    /// Accepts the [`Hello`], and renews as a heartbeat sent at the same time would. Before it comes a
    /// `Stop` for each running attempt that the worker may not keep.
    Welcome {
        /// How long the server waits for a heartbeat.
        ttl: Duration,
        /// How long it keeps the leases of a worker whose connection has closed.
        grace: Duration,
        /// What the server can do that the first release could not.
        abilities: Abilities,
    },
    /// Answers the heartbeat of this number.
    HeartbeatAck(u64),
    /// A new lease.
    Grant(G),
    /// The report for this lease is stored, or refused for good. The worker forgets the lease.
    Ack(Token),
    /// The worker must stop this attempt, and then report its end.
    Stop(Token, StopReason),
    /// The worker must give back this lease, which was granted ahead, unless its attempt has started.
    Recall(Token),
    /// Answers the call of this number.
    Answer(u64, Result<Box<Answer>, Refusal>),
    /// Asks what the worker holds.
    Audit,
}

impl<G> ToWorker<G> {
    /// The same message with another description of a new lease.
    pub fn map_grant<H>(self, map: impl FnOnce(G) -> H) -> ToWorker<H> {
        match self {
            Self::Welcome { ttl, grace, abilities } => ToWorker::Welcome { ttl, grace, abilities },
            Self::HeartbeatAck(number) => ToWorker::HeartbeatAck(number),
            Self::Grant(grant) => ToWorker::Grant(map(grant)),
            Self::Ack(token) => ToWorker::Ack(token),
            Self::Stop(token, reason) => ToWorker::Stop(token, reason),
            Self::Recall(token) => ToWorker::Recall(token),
            Self::Audit => ToWorker::Audit,
            Self::Answer(number, answer) => ToWorker::Answer(number, answer),
        }
    }
}

/// What binds the holder of a lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// The proof of the lease.
    pub token: Token,
    /// How long a renewal lasts.
    pub ttl: Duration,
    /// How long the attempt may run. On a session, the worker alone enforces this.
    pub timeout: Option<Duration>,
    /// Whether the attempt must have ended within `ttl` of the sending of the last renewal that was answered.
    pub exclusive: bool,
    /// Whether it is granted ahead, and so may have to wait for a slot.
    #[serde(default)]
    pub is_ahead: bool,
}

/// A lease with all that its attempt needs.
#[derive(Clone, Debug, PartialEq)]
pub struct Assignment {
    /// The lease.
    pub terms: Terms,
    /// The command. A task has either this or a `kind`.
    pub run: Option<Run>,
    /// What runs a script that has no `#!` line, if not `sh`.
    pub shell: Option<String>,
    /// A script to run first. If it exits with 1, the attempt fails with the code `condition`.
    pub condition: Option<String>,
    /// The handler.
    pub kind: Option<String>,
    /// The task's input.
    pub input: Option<Json>,
    /// Its element of an `each`.
    pub item: Option<Json>,
    /// An object with the output of each of its needs, if it has any.
    pub needs: Option<Json>,
    /// An object with the state of each of its needs, for `when: always` and for cleanup.
    pub states: Option<Json>,
    /// Variables for a command.
    pub env: BTreeMap<String, String>,
    /// The folder for a command.
    pub workdir: Option<String>,
    /// The task's tenant.
    pub tenant: String,
    /// The task's job.
    pub job: Option<JobId>,
    /// The instant of the schedule that started it.
    pub scheduled_at: Option<Timestamp>,
    /// The units of each device that are this attempt's.
    pub devices: BTreeMap<String, Vec<String>>,
    /// How long the attempt has to end once it is told to stop.
    pub stop_grace: Duration,
    /// How long it may print, save and report nothing.
    pub idle_timeout: Option<Duration>,
    /// The names of the worker's secrets that it gets.
    pub secrets: Vec<String>,
    /// The bytes of `memory` that its task has reserved.
    pub memory: Option<u64>,
    /// How much the server keeps of the start of the attempt's log, and again of its end.
    pub log_half: u64,
    /// What the engine says of the attempt.
    pub situation: Situation,
    /// The rest of its task.
    pub about: About,
    /// Present if it runs in a fresh folder.
    pub files: Option<Box<Files>>,
}

impl Assignment {
    /// A lease with nothing to run, as for an attempt that is running already.
    pub fn bare(terms: Terms, tenant: String, situation: Situation) -> Self {
        Self {
            terms,
            run: None,
            shell: None,
            condition: None,
            kind: None,
            input: None,
            item: None,
            needs: None,
            states: None,
            env: BTreeMap::new(),
            workdir: None,
            tenant,
            job: None,
            scheduled_at: None,
            devices: BTreeMap::new(),
            stop_grace: USUAL_STOP_GRACE,
            idle_timeout: None,
            secrets: Vec::new(),
            memory: None,
            log_half: leasehold_model::limits::LOG_HALF_BYTES,
            situation,
            about: About::default(),
            files: None,
        }
    }
}
