//! What the checkers are shown.

use std::time::Duration;

use leasehold_engine::{Caller, Grant, Input, Reply, Request, SessionId, Settings};
use leasehold_model::{Digest, Refusal, Token};
use leasehold_record::{AttemptRecord, ContextWrite, Epoch, JobProgress};
use leasehold_wire::ToWorker;

use crate::env::Party;
use crate::runs::RunId;
use crate::store::{ContextRow, TaskRow};

pub enum Fact {
    /// A server has begun to serve under this epoch, or has resumed after it could not check it.
    Serving(Epoch, Settings),
    /// It has all unfinished work in memory. This follows every `Serving`, unless the server stops first.
    Reloaded(Epoch),
    /// The node of this epoch has taken an input from a client or a worker.
    Heard(Epoch, Input),
    /// It has answered a request.
    Answered(Epoch, Asked, Result<Reply, Refusal>),
    /// It has sent a message on a stream.
    Sent(Epoch, SessionId, ToWorker<Grant>),
    /// It has ended a stream.
    Dismissed(Epoch, SessionId),
    /// It has begun a rest of this length for the worker of this name.
    Rests(Epoch, leasehold_model::WorkerId, String, Duration),
    /// It has given out a span.
    Exported(Box<leasehold_record::Span>),
    /// The store has changed.
    Committed(Commit),
    /// A worker has started a process, perhaps for an attempt that had one before.
    Started { run: RunId, again: bool },
    /// A run has read all that its task has saved.
    Loaded(RunId),
    /// A worker has exited with so many results undelivered, though its drain had not been cut short.
    LeftEarly(Party, usize),
    /// A worker has become its next build, which takes a while to start.
    Upgraded(Party),
    /// A grant has vanished on a connection that is otherwise sound.
    Mislaid(Token, Party),
    /// A sweep has deleted a blob from the trash.
    Collected(Digest),
    /// A node has checked its indexes, and found this wrong.
    Inconsistent(String),
}

/// A request, as a node took it.
pub struct Asked {
    pub caller: Caller,
    pub request: Request,
    pub at: Duration,
    pub while_reloading: bool,
}

/// What is known of a batch apart from its writes.
#[derive(Clone, Copy, Default)]
pub struct Provenance {
    /// None of its decisions was made before this.
    pub decided_after: Duration,
    /// Whether the server had reloaded everything by then.
    pub reloaded: bool,
}

/// A batch that has landed. The store shows how things are after it.
pub struct Commit {
    pub provenance: Provenance,
    /// Each task that it wrote, and how that was before.
    pub tasks: Vec<(u64, Option<TaskRow>)>,
    pub jobs: Vec<(u64, Option<JobProgress>)>,
    /// Each change to a context, and how that was before.
    pub contexts: Vec<(ContextWrite, ContextRow)>,
    /// What it adds to the feed.
    pub events: Vec<leasehold_record::EventRecord>,
    /// Attempts that are new.
    pub granted: Vec<Token>,
    /// Attempts that were lost and are open again.
    pub reclaimed: Vec<Token>,
    /// Attempts that are gone from the record, as they were before.
    pub withdrawn: Vec<(Token, AttemptRecord)>,
    /// Attempts that have a new end.
    pub closed: Vec<(Token, AttemptRecord)>,
    /// The ways in which it broke the store's contract.
    pub flaws: Vec<String>,
}

impl Commit {
    pub fn opened(&self) -> impl Iterator<Item = Token> {
        self.granted.iter().chain(&self.reclaimed).copied()
    }

    /// How a task was before, if this has changed it.
    pub fn before(&self, seq: u64) -> Option<&TaskRow> {
        self.tasks.iter().find(|&&(written, _)| written == seq)?.1.as_ref()
    }

    pub fn wrote(&self, seq: u64) -> bool {
        self.tasks.iter().any(|&(written, _)| written == seq)
    }
}
