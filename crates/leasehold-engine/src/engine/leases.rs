//! What the engine knows of each open attempt, beyond its record.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use leasehold_model::{SeqMap, TaskId, TaskProgress, Token, Usage};

use super::Engine;
use crate::invariant::{Checked, ensure};
use crate::placement::{Caution, LeaseKey, Profile, WorkerKey};

pub(super) struct Lease {
    /// The worker whose heartbeats keep it alive. A lease from a poll has none, and has `alone`.
    pub worker: Option<WorkerKey>,
    pub alone: Option<Alone>,
    pub hedge: Hedge,
    /// When its timer fires.
    pub timer: Option<Duration>,
    /// What it was charged as. A resumed job may have changed the task's since.
    pub profile: Arc<Profile>,
    pub caution: Caution,
    /// What its attempt last said of its progress. It is not stored.
    pub progress: Option<Box<TaskProgress>>,
    /// What its worker last said that it has used. That is stored when it ends.
    pub usage: Option<Box<Usage>>,
}

/// The life of a lease that is renewed by its token alone.
pub(super) struct Alone {
    pub expires: Duration,
    /// Whether its worker has not been heard from since it lost its server.
    pub reserved: bool,
    pub times_out: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Hedge {
    Never,
    At(Duration),
    Due,
}

impl Lease {
    /// Most leases have none of their own.
    pub(super) fn first_deadline(&self) -> Option<Duration> {
        let hedge = if let Hedge::At(at) = self.hedge { Some(at) } else { None };
        let alone = self.alone.iter().flat_map(|alone| [Some(alone.expires), alone.times_out]);
        alone.chain([hedge]).flatten().min()
    }
}

/// There is a lease exactly for each open attempt.
#[derive(Default)]
pub(super) struct Leases {
    all: SeqMap<LeaseKey, Lease>,
    /// Those of jobs' tasks, by job, whether or not the job is loaded.
    of_jobs: BTreeSet<(u64, LeaseKey)>,
}

impl std::ops::Index<LeaseKey> for Leases {
    type Output = Lease;

    fn index(&self, key: LeaseKey) -> &Lease {
        self.get(key).expect("an open attempt has a lease")
    }
}

impl Leases {
    pub(super) fn get(&self, key: LeaseKey) -> Option<&Lease> {
        self.all.get(&key)
    }

    pub(super) fn get_mut(&mut self, key: LeaseKey) -> Option<&mut Lease> {
        self.all.get_mut(&key)
    }

    /// In no order.
    pub(super) fn iter(&self) -> impl Iterator<Item = (LeaseKey, &Lease)> {
        self.all.iter().map(|(key, lease)| (*key, lease))
    }

    pub(super) fn insert(&mut self, key: LeaseKey, job: Option<u64>, lease: Lease) {
        let earlier = self.all.insert(key, lease);
        assert!(earlier.is_none(), "an attempt has one lease");
        if let Some(job) = job {
            self.of_jobs.insert((job, key));
        }
    }

    pub(super) fn remove(&mut self, key: LeaseKey, job: Option<u64>) -> Lease {
        if let Some(job) = job {
            self.of_jobs.remove(&(job, key));
        }
        self.all.remove(&key).expect("an open attempt has a lease")
    }

    pub(super) fn of_job(&self, job: u64) -> impl Iterator<Item = LeaseKey> {
        let from = self.of_jobs.range((job, LeaseKey { seq: 0, attempt: 0 })..);
        from.take_while(move |(other, _)| *other == job).map(|(_, key)| *key)
    }

    pub(super) fn any_of_job(&self, job: u64) -> bool {
        self.of_job(job).next().is_some()
    }

    /// Compares the leases with the open attempts, each given with its job.
    pub(super) fn check(&self, open: &BTreeSet<(Option<u64>, LeaseKey)>) -> Checked {
        ensure!(self.all.len() == open.len(), "there are {} leases for {open:?}", self.all.len());
        let of_jobs: BTreeSet<_> = open.iter().filter_map(|&(job, key)| Some((job?, key))).collect();
        ensure!(self.of_jobs == of_jobs, "the jobs' leases are {:?}, not {of_jobs:?}", self.of_jobs);
        Ok(())
    }
}

impl Engine {
    /// Notes how far an attempt has come, if it is open.
    pub(super) fn set_progress(&mut self, token: Token, progress: TaskProgress) {
        let is_open = self.open_attempt(token).is_some();
        if let Some(lease) = self.leases.get_mut(token.into()).filter(|_| is_open) {
            lease.progress = Some(Box::new(progress));
        }
    }

    /// Notes what an attempt has used, if it is open.
    pub(super) fn set_usage(&mut self, token: Token, usage: Usage) {
        let is_open = self.open_attempt(token).is_some();
        if let Some(lease) = self.leases.get_mut(token.into()).filter(|_| is_open) {
            lease.usage = Some(Box::new(usage));
        }
    }

    pub(super) fn usage_of(&self, ids: &[TaskId]) -> Vec<(TaskId, u32, Usage)> {
        let tasks = ids.iter().filter_map(|id| self.find_task(*id));
        let open =
            tasks.flat_map(|task| task.progress().open_attempts().map(|attempt| (task.id, attempt.number)));
        let used = |(id, attempt): (TaskId, u32)| {
            Some((id, attempt, *self.leases[LeaseKey { seq: id.seq(), attempt }].usage.as_deref()?))
        };
        open.filter_map(used).collect()
    }

    pub(super) fn progress_of(&self, ids: &[TaskId]) -> Vec<(TaskId, TaskProgress)> {
        let of_task = |&id: &TaskId| {
            let mut attempts = self.find_task(id)?.progress().open_attempts();
            let said = attempts.find_map(|attempt| {
                self.leases[LeaseKey { seq: id.seq(), attempt: attempt.number }].progress.as_deref()
            });
            Some((id, said?.clone()))
        };
        ids.iter().filter_map(of_task).collect()
    }
}
