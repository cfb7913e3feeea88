//! Pauses and resumes queues.

use leasehold_engine::Request;

use super::Workload;
use crate::env::Env;
use crate::scene::QUEUES;
use crate::store::Store;

pub struct Pauses;

impl Workload for Pauses {
    fn most_requests(&self) -> u32 {
        10
    }

    fn next(&mut self, env: &mut Env, store: &Store) -> Option<Request> {
        let queue = env.dice.pick(&QUEUES);
        Some(Request::Pause(queue.into(), !store.is_paused(queue)))
    }

    fn wind_down(&self, store: &Store) -> Option<Request> {
        QUEUES
            .into_iter()
            .find(|queue| store.is_paused(queue))
            .map(|queue| Request::Pause(queue.into(), false))
    }
}
