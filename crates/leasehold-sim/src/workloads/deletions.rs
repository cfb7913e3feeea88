//! Deletes tasks and jobs that have ended, which others may be retrying just then.

use leasehold_engine::Request;

use super::Workload;
use crate::env::Env;
use crate::store::{Store, TaskRow};

pub struct Deletions;

impl Workload for Deletions {
    fn most_requests(&self) -> u32 {
        15
    }

    fn next(&mut self, env: &mut Env, store: &Store) -> Option<Request> {
        let alone = store.tasks.values().filter(|row| row.job().is_none() && row.parent.is_none());
        let tasks = alone.filter(|row| row.progress.state.is_final() && env.dice.percent(30));
        let tasks = Vec::from_iter(tasks.map(TaskRow::id));
        let jobs = store.jobs.values().filter(|row| row.progress.state.is_final() && env.dice.percent(30));
        let jobs = Vec::from_iter(jobs.map(|row| row.record.id));
        (!tasks.is_empty() || !jobs.is_empty()).then_some(Request::Delete(tasks, jobs))
    }
}
