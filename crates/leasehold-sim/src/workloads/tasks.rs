//! Submits tasks, alone and in batches.

use std::sync::Arc;

use leasehold_engine::Request;

use super::Workload;
use super::specs::{Features, request_id};
use crate::env::Env;
use crate::store::Store;

pub struct Tasks(pub Features);

impl Workload for Tasks {
    fn most_requests(&self) -> u32 {
        25
    }

    fn next(&mut self, env: &mut Env, _: &Store) -> Option<Request> {
        let count = env.dice.pick(&[1, 1, 1, 3, 8]);
        // Tasks that are alike compete for the same places, which puts their order to the test.
        let alike = env.dice.percent(50).then(|| self.0.task(env));
        let task = |_| {
            let mut task = alike.clone().unwrap_or_else(|| self.0.task(env));
            task.name = Some(format!("n{}", env.fresh_id()));
            task.tenant = self.0.tenant(&mut env.dice);
            task.on_failure = self.0.follow_up(env).map(Box::new);
            task.retain = self.0.retain(&mut env.dice);
            task.key = env.dice.percent(self.0.keys).then(|| format!("k{}", env.dice.roll(0..=9)));
            Arc::new(task)
        };
        Some(Request::Submit((0..count).map(task).collect(), self.0.trace(&mut env.dice), request_id(env)))
    }
}
