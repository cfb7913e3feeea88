//! The events of the feed, and the hooks that read it.

use std::sync::Arc;

use leasehold_model::{EventType, Failure, HookSpec, JobId, TaskId, Timestamp, WorkerId, code};
use serde::{Deserialize, Serialize};

/// The types by their stored codes. A new one goes at the end.
const TYPES: [EventType; 14] = [
    EventType::TaskSucceeded,
    EventType::TaskFailed,
    EventType::TaskCancelled,
    EventType::TaskSkipped,
    EventType::TaskRetried,
    EventType::AttemptFailed,
    EventType::AttemptLost,
    EventType::JobSucceeded,
    EventType::JobFailed,
    EventType::JobCancelled,
    EventType::JobRetried,
    EventType::ScheduleMissed,
    EventType::ScheduleStuck,
    EventType::WorkerDied,
];

/// An event as the engine tells it. The names of tasks and jobs are added when it is read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventRecord {
    /// What has happened.
    pub kind: EventType,
    /// When.
    pub at: Timestamp,
    /// Whose it is.
    pub tenant: Option<Arc<str>>,
    /// What it has happened to.
    pub about: About,
    /// What went wrong.
    pub error: Option<Box<Failure>>,
}

/// What an event has happened to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum About {
    /// A task, and its job.
    Task(TaskId, Option<JobId>),
    /// The same, with the number of an attempt and the name of its worker.
    Attempt(TaskId, Option<JobId>, u32, Arc<str>),
    /// A job.
    Job(JobId),
    /// The schedule of this name.
    Schedule(Arc<str>),
    /// A worker, and its name.
    Worker(WorkerId, Arc<str>),
}

impl EventRecord {
    /// The stored code of a type.
    pub fn code_of(kind: EventType) -> u32 {
        TYPES.iter().position(|known| *known == kind).expect("every type has a code") as u32
    }

    /// The type that has a stored code.
    pub fn type_of(code: u32) -> Option<EventType> {
        TYPES.get(code as usize).copied()
    }

    /// The interests that it meets.
    pub fn interests(&self) -> Interests {
        let needs_a_person = match self.kind {
            EventType::TaskFailed => matches!(self.about, About::Task(_, None)),
            EventType::JobFailed => !self.error.as_deref().is_some_and(is_called_off),
            EventType::ScheduleMissed | EventType::ScheduleStuck | EventType::WorkerDied => true,
            _ => false,
        };
        Interests(Interests::of(self.kind).0 | if needs_a_person { Interests::NEEDS_A_PERSON.0 } else { 0 })
    }
}

/// Whether a job with this error has failed only because some of its tasks were cancelled or replaced.
pub fn is_called_off(error: &Failure) -> bool {
    [code::CANCELLED, code::REPLACED].contains(&error.code.as_str())
}

/// A set of sorts of events, with a bit for each. The bits are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Interests(pub u64);

impl Interests {
    /// A failed job, a failed task outside a job, a schedule that has missed instants or is stuck, a dead worker.
    pub const NEEDS_A_PERSON: Self = Self(1 << 62);
    /// Every event.
    pub const ALL: Self = Self(u64::MAX >> 1);

    /// The events of one type.
    pub fn of(kind: EventType) -> Self {
        Self(1 << EventRecord::code_of(kind))
    }

    /// Those that some types or families name, or else `otherwise`.
    pub fn named(patterns: &[String], otherwise: Self) -> Result<Self, String> {
        let mut all = if patterns.is_empty() { otherwise.0 } else { 0 };
        for pattern in patterns {
            EventType::matching(pattern)?.into_iter().for_each(|kind| all |= Self::of(kind).0);
        }
        Ok(Self(all))
    }

    /// Whether the two have any in common.
    pub const fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

/// A hook. This is its stored form too.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HookRecord {
    /// Tells it from an earlier hook of its name.
    pub id: u64,
    /// What its user has said.
    pub spec: HookSpec,
    /// What its messages are signed with.
    pub secret: String,
    /// When it was added.
    pub created_at: Timestamp,
    /// How far it has come.
    pub progress: HookProgress,
}

/// The part of a hook that changes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct HookProgress {
    /// Every event up to this one has been delivered, is not for it, or has expired.
    pub cursor: u64,
    /// When a message was last accepted.
    pub delivered_at: Option<Timestamp>,
    /// Why the last try failed.
    pub error: Option<String>,
    /// How many events have expired before it came to them.
    pub expired: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_has_a_stored_code() {
        for &kind in EventType::ALL {
            assert_eq!(EventRecord::type_of(EventRecord::code_of(kind)), Some(kind));
        }
    }
}
