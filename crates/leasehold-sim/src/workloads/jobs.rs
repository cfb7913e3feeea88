//! Submits jobs of random shapes.

use std::sync::Arc;

use leasehold_engine::Request;
use leasehold_model::{Each, JobSpec, Json, StepSpec, When};
use leasehold_record::plan::Plan;

use super::specs::{Features, request_id};
use super::{Workload, pipelines};
use crate::env::Env;
use crate::store::Store;

pub struct Jobs(pub Features);

impl Jobs {
    /// A job with no name, key or tenant.
    pub fn graph(&self, env: &mut Env) -> JobSpec {
        let mut job = JobSpec::default();
        for number in 0..env.dice.roll(1..=5) {
            job.tasks.push((format!("step{number}"), self.step(env, &job.tasks)));
        }
        job.deadline = env.dice.percent(self.0.deadline).then(|| env.dice.millis(500..=120_000));
        job.commit = env.dice.percent(50).then(|| self.0.task(env));
        job.cleanup = env.dice.percent(50).then(|| self.0.task(env));
        if self.0.pipelines {
            pipelines::add_to(&mut job, &mut env.dice);
        }
        job
    }

    fn step(&self, env: &mut Env, earlier: &[(String, StepSpec)]) -> StepSpec {
        let mut step = StepSpec::default();
        step.task = self.0.task(env);
        let dice = &mut env.dice;
        let names = earlier.iter().map(|(name, _)| name.clone());
        step.needs = names.clone().filter(|_| dice.percent(45)).collect();
        if !step.needs.is_empty() && dice.percent(25) {
            step.when = When::Always;
        }
        step.each = match dice.roll(0..=5) {
            0 => Some(Each::Items((0..dice.roll(0..=3)).flat_map(|item| Json::from_value(&item)).collect())),
            1 | 2 => dice.choose(names).map(Each::From),
            _ => None,
        };
        step
    }
}

impl Workload for Jobs {
    fn most_requests(&self) -> u32 {
        6
    }

    fn next(&mut self, env: &mut Env, _: &Store) -> Option<Request> {
        let mut job = self.graph(env);
        job.name = Some(format!("n{}", env.fresh_id()));
        job.tenant = self.0.tenant(&mut env.dice);
        (job.on_failure, job.retain) = (self.0.follow_up(env), self.0.retain(&mut env.dice));
        job.key = env.dice.percent(self.0.keys).then(|| format!("k{}", env.dice.roll(0..=3)));
        let plan = Plan::of(&job).expect("the job is valid");
        Some(Request::SubmitJob(Arc::new(plan), self.0.trace(&mut env.dice), request_id(env)))
    }
}
