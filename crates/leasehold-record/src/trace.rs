//! The place of a task or a job in a distributed trace, and the spans that it adds.
//!
//! The id of a span is a hash of what it stands for. So a server can end a span that an earlier one has handed out.

use std::sync::Arc;

use leasehold_model::{Digest, Failure, JobId, JobState, Outcome, TaskId, TaskState, Timestamp, TraceParent};
use serde::{Deserialize, Serialize};

/// What is stored of a trace. For a job this is its stored form too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trace {
    /// The trace's id.
    pub id: u128,
    /// The span that the work's own hangs under, or 0 if that is the root.
    pub parent: u64,
    /// As [`TraceParent::flags`].
    pub flags: u8,
    /// When the work was made or last retried, which is when its own span began.
    pub began: Timestamp,
    /// The same, or when its last attempt ended if that is later.
    pub waits_since: Timestamp,
}

impl Trace {
    /// That of work which is made now, under this span.
    pub const fn under(TraceParent { trace_id, span_id, flags }: TraceParent, now: Timestamp) -> Self {
        Self { id: trace_id, parent: span_id, flags, began: now, waits_since: now }
    }

    /// That of the same work, which is retried now.
    #[must_use]
    pub const fn anew(self, now: Timestamp) -> Self {
        Self { began: now, waits_since: now, ..self }
    }

    /// Whether its spans are wanted.
    pub const fn is_sampled(&self) -> bool {
        self.flags & TraceParent::SAMPLED != 0
    }

    /// The trace's id as users see it.
    pub fn id_as_text(&self) -> String {
        format!("{:032x}", self.id)
    }

    /// The id of one of the work's spans.
    pub fn span_id(&self, of: Spanned) -> u64 {
        let (sort, seq, salt, number) = match of {
            Spanned::Job(id) => (0, id.seq(), id.salt(), self.began.as_millis()),
            Spanned::Task(id) => (1, id.seq(), id.salt(), self.began.as_millis()),
            Spanned::Wait(id, after) => {
                (2, id.seq(), id.salt(), self.began.as_millis() ^ (i64::from(after) << 42))
            }
            Spanned::Attempt(id, number) => (3, id.seq(), id.salt(), number.into()),
        };
        let numbers = [self.id, sort, seq.into(), salt.into(), number.cast_unsigned().into()];
        Digest::of_parts(numbers.map(u128::to_le_bytes)).short().max(1)
    }
}

/// What a span stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spanned {
    /// A job, from its submit or retry to its end.
    Job(JobId),
    /// A task, likewise.
    Task(TaskId),
    /// The time after the attempt of this number, or 0, in which a task has none open.
    Wait(TaskId, u32),
    /// The attempt of this number.
    Attempt(TaskId, u32),
}

/// A span that has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    /// Its trace and its own id.
    pub context: TraceParent,
    /// The span that it hangs under, or 0.
    pub parent: u64,
    /// What it stands for.
    pub of: Spanned,
    /// Whose that is.
    pub tenant: Arc<str>,
    /// When it began.
    pub start: Timestamp,
    /// When it ended.
    pub end: Timestamp,
    /// How it ended.
    pub ending: SpanEnding,
    /// What went wrong, in one line.
    pub error: Option<Failure>,
}

/// How a span has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SpanEnding {
    /// A job is in this state.
    Job(JobState),
    /// A task of this queue is in this state.
    Task(Arc<str>, TaskState),
    /// A wait in this queue is over.
    Wait(Arc<str>),
    /// An attempt on this worker has this outcome.
    Attempt(Arc<str>, Outcome),
}
