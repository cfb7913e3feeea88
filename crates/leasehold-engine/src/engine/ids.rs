//! Giving out the ids of tasks and jobs.

use leasehold_model::{JobId, TaskId};

/// Sequence numbers only grow. If an epoch's last ones were never stored, the next epoch gives them out
/// again, with another salt.
pub(super) struct Ids {
    salt: u32,
    last_task: u64,
    last_job: u64,
}

impl Ids {
    pub(super) fn new(salt: u32, last_task: u64, last_job: u64) -> Self {
        Self { salt, last_task, last_job }
    }

    pub(super) fn last_task(&self) -> u64 {
        self.last_task
    }

    /// The id that the next task will have.
    pub(super) fn upcoming_task(&self) -> TaskId {
        TaskId::new(self.last_task + 1, self.salt)
    }

    pub(super) fn take_task(&mut self) -> TaskId {
        self.last_task += 1;
        TaskId::new(self.last_task, self.salt)
    }

    pub(super) fn take_job(&mut self) -> JobId {
        self.last_job += 1;
        JobId::new(self.last_job, self.salt)
    }
}
