//! What a worker says to its keeper and its reapers.
//!
//! A keeper is always of the worker's build, and so is a reaper that is given a command. But a command outlasts upgrades
//! with its reaper. So whatever follows a `Start` must stay as it is, or else the version of the worker's handover must rise.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::Duration;

use leasehold_client::internal::Fence;
use leasehold_client::{Failure, Json, Usage, WorkerId};
use serde::{Deserialize, Serialize};

use crate::mark::Mark;
use crate::own_program::OwnProgram;

/// What a keeper needs in order to report its worker's death.
#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    /// The worker.
    pub worker: WorkerId,
    /// Which start of the worker this is.
    pub incarnation: u64,
    /// How to reach its servers, in a form of the caller's own. It may hold a secret, and so it travels by
    /// socket, never in arguments or variables.
    pub contact: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub enum ToKeeper {
    /// The first message. The answer is a `Result<(), String>`, once commands may start.
    Begin {
        identity: Identity,
        mark: Mark,
        /// False for a keeper that replaces another under a live worker, whose commands it must let be.
        first: bool,
    },
    /// Start a reaper on the socket that comes with this message.
    StartReaper,
    /// The worker is exiting in good order, so there is no death to report.
    Leave,
}

#[derive(Serialize, Deserialize)]
pub enum ToReaper {
    /// The first message. The answer is `()`, once the reaper is ready.
    Begin {
        mark: Mark,
        /// The soft limit on open files that commands get.
        open_files: Option<u64>,
        /// Where the worker was started, if that existed.
        home: Option<OsString>,
    },
    /// Comes with the command's stdout and stderr. The last answer is a [`Finished`].
    Start(Box<Invocation>),
    /// Stop the attempt. It may have ended already.
    Stop,
    /// The same with no warning and no grace, so that no handler of a signal can go on with the script.
    Halt,
    /// The attempt's lease was renewed.
    Fence(Fence),
    /// A host has no `exclusive` attempt any more.
    Unfence,
    /// Asks for a sign of life, if the attempt has not ended.
    Ping,
}

#[derive(Serialize, Deserialize)]
pub enum FromReaper {
    /// It is about to start the command. Without this, the command has not run.
    Launching,
    /// The answer to a ping, with what the command has used so far.
    Alive(Usage),
    Finished(Finished),
}

/// A command, and what it is given.
#[derive(Clone, Serialize, Deserialize)]
pub struct Invocation {
    /// Tells the attempt's files from those of other attempts.
    pub name: String,
    pub program: String,
    pub args: Vec<String>,
    /// It is written to a file, whose path becomes the last argument.
    pub script: Option<String>,
    pub env: BTreeMap<String, String>,
    /// It is added to `PATH`.
    pub own_program: Option<OwnProgram>,
    pub workdir: Option<String>,
    pub input: Input,
    /// The fence that an `exclusive` attempt starts with.
    pub fence: Option<Fence>,
    /// From SIGTERM to SIGKILL, if it is stopped.
    pub stop_grace: Duration,
    /// It is killed once it is seen to have more bytes than this.
    pub memory_limit: Option<u64>,
}

/// The content of the file that `LEASEHOLD_INPUT` names.
#[derive(Clone, Serialize, Deserialize)]
pub struct Input {
    pub input: Option<Json>,
    pub item: Option<Json>,
    pub needs: Json,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub states: Option<Json>,
}

impl Input {
    pub fn none() -> Self {
        let needs = Json::from_text("{}".into()).expect("it is JSON");
        Self { input: None, item: None, needs, states: None }
    }

    /// A worker that has no room for this is broken, whatever its tasks are.
    pub fn of_trial() -> Self {
        Self { input: Json::from_value(&" ".repeat(64 << 10)).ok(), ..Self::none() }
    }

    pub fn is_empty(&self) -> bool {
        let Self { input, item, needs, states } = self;
        input.is_none() && item.is_none() && needs.as_str() == "{}" && states.is_none()
    }
}

/// A reaper's last word on an attempt.
#[derive(Serialize, Deserialize)]
pub struct Finished {
    pub verdict: Verdict,
    /// Processes remain that this user may not signal. The reaper exits, to be rid of them.
    pub abandoned: bool,
    /// Absent if the command has not started.
    pub usage: Option<Usage>,
}

#[derive(Serialize, Deserialize)]
pub enum Verdict {
    /// It exited with status 0, and this is what its output file held.
    Succeeded(Result<Option<Json>, Failure>),
    Exited(i32),
    Signalled(i32),
    /// It could not start, for a reason of the task's own.
    NotStarted(Failure),
    /// It could not start, for a reason of the worker's.
    WorkerUnfit(String),
    /// It could not start, since the worker has room for an ordinary input but not for this one.
    NoRoom(String),
    Stopped,
    /// It was stopped, and had not ended when its grace had.
    Killed,
    Halted,
    /// It was killed for having this many bytes, past its limit.
    OutOfMemory {
        used: u64,
        limit: u64,
    },
    Fenced,
}

impl Verdict {
    /// The worker's problem, if that is what kept the command from starting.
    pub fn unfitness(self) -> Option<String> {
        if let Self::WorkerUnfit(problem) = self { Some(problem) } else { None }
    }
}
