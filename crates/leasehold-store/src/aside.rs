//! The records that could not be read.
//!
//! Nothing is written about them: each server finds them anew, so a repair takes only a restart.

use std::collections::HashSet;
use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::{Result, StoreError};

/// What is set aside as a whole. Tasks and jobs go by sequence number, since the rest of an id may be lost.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Record {
    Task(u64),
    /// With its plan and all its tasks.
    Job(u64),
    /// Anything else, as a message names it.
    Other(String),
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Task(seq) => write!(f, "task t{seq}"),
            Self::Job(seq) => write!(f, "job j{seq}"),
            Self::Other(name) => f.write_str(name),
        }
    }
}

#[derive(Default)]
pub(crate) struct SetAside(Mutex<HashSet<Record>>);

impl SetAside {
    fn records(&self) -> MutexGuard<'_, HashSet<Record>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn count(&self) -> u64 {
        self.records().len() as u64
    }

    pub fn has(&self, record: &Record) -> bool {
        self.records().contains(record)
    }

    /// Sets a record aside, logs that the first time, and returns the message.
    pub fn note(&self, record: Record, cause: &str) -> String {
        // A decoder's words can quote a value of any length.
        let cause: String = cause.chars().take(200).collect();
        let message = format!(
            "{record} is damaged in the store ({cause}) and is set aside: make it again, or restore the store \
             from a backup"
        );
        if self.records().insert(record) {
            tracing::error!("{message}");
        }
        message
    }

    /// For a read of the record alone: sets it aside if it was unreadable, and says so in the error.
    pub fn explain<T>(&self, record: Record, read: Result<T>) -> Result<T> {
        match read {
            Err(StoreError::Unreadable(cause)) => Err(StoreError::Unreadable(self.note(record, &cause))),
            other => other,
        }
    }

    /// For a read of many: sets the record aside if it was unreadable, and gives nothing in its place.
    pub fn skip<T>(&self, record: Record, read: Result<T>) -> Result<Option<T>> {
        match self.explain(record, read) {
            Err(StoreError::Unreadable(_)) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Fails if a job has been set aside.
    pub fn check_job(&self, seq: u64) -> Result<()> {
        let job = Record::Job(seq);
        if self.has(&job) {
            return Err(StoreError::Unreadable(self.note(job, "the server's log has the cause")));
        }
        Ok(())
    }
}
