//! Submits dozens of plain commands at once, as tasks or as a fan-out, with a few others among them.

use std::sync::Arc;

use leasehold_engine::Request;
use leasehold_model::{Each, JobSpec, Json, StepSpec, TaskSpec};
use leasehold_record::plan::Plan;

use super::Workload;
use super::specs::{Features, request_id};
use crate::env::Env;
use crate::store::Store;

pub struct Bursts(pub Features);

impl Workload for Bursts {
    fn most_requests(&self) -> u32 {
        5
    }

    fn next(&mut self, env: &mut Env, _: &Store) -> Option<Request> {
        let (count, mut plain) = (env.dice.roll(15..=45), TaskSpec::shell("true"));
        plain.queue = Some(env.dice.pick(&env.scene.workers[0].offer.queues));
        plain.lost_retries = env.dice.pick(&[None, Some(1)]);
        if env.dice.percent(25) {
            let (mut job, mut step) = (JobSpec::default(), StepSpec::default());
            step.task = plain;
            step.each = Some(Each::Items((0..count).flat_map(|item| Json::from_value(&item)).collect()));
            job.tasks.push(("step0".into(), step));
            (job.name, job.tenant) = (Some(format!("n{}", env.fresh_id())), self.0.tenant(&mut env.dice));
            return Some(Request::SubmitJob(
                Arc::new(Plan::of(&job).expect("it is valid")),
                None,
                request_id(env),
            ));
        }
        let task = |_| {
            let mut task = if env.dice.percent(8) { self.0.task(env) } else { plain.clone() };
            (task.name, task.tenant) = (Some(format!("n{}", env.fresh_id())), self.0.tenant(&mut env.dice));
            Arc::new(task)
        };
        Some(Request::Submit((0..count).map(task).collect(), None, request_id(env)))
    }
}
