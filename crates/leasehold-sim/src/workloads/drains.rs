//! Drains and resumes workers by their names.

use leasehold_engine::Request;

use super::Workload;
use crate::env::Env;
use crate::store::Store;

pub struct Drains;

impl Workload for Drains {
    fn most_requests(&self) -> u32 {
        10
    }

    fn next(&mut self, env: &mut Env, store: &Store) -> Option<Request> {
        let name = env.dice.choose(env.scene.offers().map(|offer| offer.name.clone()))?;
        let is_drained = store.is_drained(&name);
        Some(Request::Drain(name, !is_drained))
    }

    fn wind_down(&self, store: &Store) -> Option<Request> {
        store.drained().next().map(|name| Request::Drain(name.into(), false))
    }
}
