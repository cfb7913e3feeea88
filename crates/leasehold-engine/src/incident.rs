//! What an operator should find in a server's log.

use std::sync::Arc;

use leasehold_model::{Failure, TaskId, WorkerId};
use leasehold_record::Epoch;

/// Something that went wrong, with its cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Incident {
    /// An attempt has been stored as `lost`.
    AttemptLost {
        /// Its task.
        task: TaskId,
        /// Its number.
        attempt: u32,
        /// Its worker's name.
        worker: Arc<str>,
        /// Why.
        error: Failure,
    },
    /// A worker is dead, or has been given up on.
    WorkerLost {
        /// Its identity.
        id: WorkerId,
        /// Its name.
        name: Arc<str>,
        /// How many attempts were lost with it.
        attempts: usize,
        /// What happened, worded to follow its name.
        cause: String,
    },
    /// A worker gets no tasks for a time, having failed what others then succeeded at.
    WorkerRests {
        /// Its identity.
        id: WorkerId,
        /// Its name.
        name: Arc<str>,
        /// For how long.
        length: std::time::Duration,
    },
    /// The server holds the seat, but has stopped serving until it has confirmed that.
    Stalled {
        /// Its epoch.
        epoch: Epoch,
        /// Why it could not confirm it in time.
        cause: String,
    },
    /// The server has given up an epoch, and starts over as a standby.
    RoleLost {
        /// The epoch that it had.
        epoch: Epoch,
        /// Why.
        cause: String,
    },
    /// A stored setting cannot be read.
    Unreadable {
        /// Which one.
        what: String,
        /// What the server does about it, and what the operator can.
        consequence: String,
    },
}
