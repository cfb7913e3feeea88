//! Sets, changes and removes limits.

use leasehold_engine::Request;
use leasehold_model::{LimitSpec, Rate};

use super::Workload;
use crate::dice::Dice;
use crate::env::Env;
use crate::store::Store;

/// The first has a concurrency that keeps changing. The second gets one rate, and keeps it.
pub const LIMITS: [&str; 2] = ["pool", "api"];

pub struct Limits(Rate);

impl Limits {
    pub fn draw(dice: &mut Dice) -> Self {
        Self(dice.pick(&["1/1s", "3/2s", "5/10s"]).parse().expect("a rate"))
    }
}

impl Workload for Limits {
    fn most_requests(&self) -> u32 {
        10
    }

    fn next(&mut self, env: &mut Env, store: &Store) -> Option<Request> {
        let [pool, api] = LIMITS;
        let mut spec = LimitSpec::default();
        if store.limit(api).1.is_none() {
            spec.rate = Some(self.0);
            return Some(Request::SetLimit(api.into(), Some(spec)));
        }
        spec.concurrency = Some(env.dice.roll(0..=3));
        Some(Request::SetLimit(pool.into(), env.dice.percent(80).then_some(spec)))
    }

    fn wind_down(&self, store: &Store) -> Option<Request> {
        let closed = LIMITS.into_iter().find(|name| store.limit(name).0 == Some(0))?;
        Some(Request::SetLimit(closed.into(), None))
    }
}
