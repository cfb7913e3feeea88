//! Asks why tasks and jobs are waiting.

use leasehold_engine::Request;

use super::Workload;
use crate::env::Env;
use crate::store::Store;

pub struct Questions;

impl Workload for Questions {
    fn most_requests(&self) -> u32 {
        80
    }

    fn next(&mut self, env: &mut Env, store: &Store) -> Option<Request> {
        let dice = &mut env.dice;
        let task =
            if dice.percent(90) { dice.choose(store.live()) } else { dice.choose(store.tasks.values()) }?;
        Some(match (dice.roll(0..=9), task.job()) {
            (0, _) => Request::Workers,
            (1, _) => Request::Reserved(vec![task.id()]),
            (2 | 3, Some(job)) => Request::WhyJob(job),
            _ => Request::Why(task.id()),
        })
    }
}
