//! Cancels and retries tasks and jobs, in whatever state they are.

use std::sync::Arc;

use leasehold_engine::{Forget, Request};
use leasehold_model::TaskState;
use leasehold_record::plan::Plan;

use super::Workload;
use crate::env::Env;
use crate::store::{Store, TaskRow};

pub struct Cancels;

impl Workload for Cancels {
    fn most_requests(&self) -> u32 {
        30
    }

    fn next(&mut self, env: &mut Env, store: &Store) -> Option<Request> {
        let dice = &mut env.dice;
        let cancel = dice.percent(50);
        let fitting: &[_] = match cancel {
            _ if dice.percent(30) => TaskState::ALL,
            true => &[TaskState::Running, TaskState::Waiting][..dice.roll(1..=2)],
            false => &[TaskState::Failed, TaskState::Cancelled],
        };
        let task = dice.choose(store.tasks.values().filter(|row| fitting.contains(&row.progress.state)))?;
        Some(match task.job().filter(|_| dice.percent(60)) {
            None if cancel => Request::Cancel(task.id()),
            None if dice.percent(70) => Request::Retry(task.id()),
            None => {
                let names =
                    store.context(task.id().seq()).into_iter().flat_map(|context| context.saved.keys());
                let name = dice.choose(names).filter(|_| dice.percent(60));
                Request::RetryForgetting(
                    task.id(),
                    name.map_or(Forget::All, |name| Forget::Names(vec![name.clone()])),
                )
            }
            Some(job) if cancel => Request::CancelJob(job),
            Some(job) if dice.percent(30) => {
                let members = store.members(store.job(job)?).filter(|row| !row.progress.course.has_children);
                let others = members.filter(|row| fitting.contains(&row.progress.state) && dice.percent(70));
                Request::RetryMembers(job, others.map(TaskRow::id).collect())
            }
            Some(job) => {
                let plan = store.job(job)?.plan();
                let edited = dice.percent(30).then(|| edit(plan, dice.index(plan.contents.len())));
                if dice.percent(80) {
                    Request::RetryJob(job, edited)
                } else {
                    Request::RetryJobAfresh(job, edited)
                }
            }
        })
    }
}

/// The plan with one step changed, as when a job is resumed from an edited file.
fn edit(plan: &Plan, step: usize) -> Arc<Plan> {
    let mut plan = plan.clone();
    let spec = &mut plan.contents[step].own;
    spec.retries = Some(spec.retries.unwrap_or(0) + 1);
    spec.priority = Some(spec.priority.unwrap_or(0) + 1);
    spec.labels.clear();
    Arc::new(plan.outlined_again())
}
