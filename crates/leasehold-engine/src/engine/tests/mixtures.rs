//! Seeded mixtures of many demands, workers and tenants, with the engine's check of itself after each step.
//!
//! The simulator has too few lanes for gates to nest, and no workers that are confined to a tenant.

use leasehold_model::{Amount, LimitSpec, TaskSpec};
use leasehold_wire::{FromWorker, Offer};
use rand::rngs::ChaCha12Rng;
use rand::{RngExt, SeedableRng};

use super::{Rig, offer, success, task};
use crate::{Closure, Request, Settings};

const SET_LIMITS: [&str; 6] = ["db", "api", "*", "customer-*", "customer-1*", "customer-12"];

fn pick<T: Copy>(rng: &mut ChaCha12Rng, options: &[T]) -> T {
    options[rng.random_range(..options.len())]
}

fn any_task(rng: &mut ChaCha12Rng) -> TaskSpec {
    let mut task =
        task().tenant(pick(rng, &["red", "red", "blue"])).queue(pick(rng, &["default", "default", "other"]));
    task.priority = rng.random_bool(0.2).then_some(1);
    task.limits = ["db", "api"].into_iter().filter(|_| rng.random_bool(0.4)).map(String::from).collect();
    if rng.random_bool(0.5) {
        task = task.limit(format!("customer-{}", rng.random_range(0..30)));
    }
    for label in ["zone", "disk"] {
        if rng.random_bool(0.25) {
            task = task.label(label, pick(rng, &["a", "b"]));
        }
    }
    for resource in ["cpu", "memory"] {
        if rng.random_bool(0.5) {
            task = task.resource(resource, Amount::from_thousandths(rng.random_range(0..5000)));
        }
    }
    task
}

fn any_offer(rng: &mut ChaCha12Rng) -> Offer {
    let queues: &[&str] = pick(rng, &[&["default"], &["default", "other"], &["other", "default"]]);
    Offer {
        queues: queues.iter().map(ToString::to_string).collect(),
        labels: ["zone", "disk"].map(|label| (label.into(), pick(rng, &["a", "b"]).into())).into(),
        resources: ["cpu", "memory"].map(|name| (name.into(), rng.random_range(2..8_u64).into())).into(),
        tenant: rng.random_bool(0.3).then(|| "red".into()),
        ..offer(rng.random_range(1..6))
    }
}

fn play(seed: u64) {
    let rng = &mut ChaCha12Rng::seed_from_u64(seed);
    let (mut rig, mut sessions, mut ids) = (Rig::new(Settings::default()), Vec::new(), Vec::new());
    for step in 0..120 {
        match rng.random_range(0..20) {
            0..3 => ids.extend(
                rig.submit((0..rng.random_range(1..30)).map(|_| any_task(rng)).collect::<Vec<_>>()).unwrap(),
            ),
            3 if sessions.len() < 4 => sessions.push(rig.connect(any_offer(rng))),
            3 => {
                let session = sessions.remove(0);
                rig.say(session, FromWorker::Goodbye);
                rig.engine.session_closed(session, Closure::Worker);
                rig.granted.retain(|(other, _)| *other != session);
            }
            4 => {
                let mut limit = LimitSpec::default();
                limit.concurrency = Some(rng.random_range(0..4));
                let name = pick(rng, &SET_LIMITS);
                rig.ask(Request::SetLimit(name.into(), rng.random_bool(0.8).then_some(limit))).unwrap();
            }
            5 if !ids.is_empty() => {
                let id = ids.swap_remove(rng.random_range(..ids.len()));
                if rig.engine.find_task(id).is_some() {
                    rig.ask(Request::Cancel(id)).unwrap();
                }
            }
            6 => {
                for token in rig.poll(Offer { resources: Default::default(), ..any_offer(rng) }) {
                    rig.ask(Request::Report(success(token, None))).unwrap();
                }
            }
            _ if rig.granted.is_empty() => {}
            _ => {
                let first = rng.random_range(..rig.granted.len());
                rig.granted.swap(0, first);
                rig.finish_one();
            }
        }
        assert_eq!(rig.engine.check(), Ok(()), "at step {step} of seed {seed}");
    }

    // With room for all, nothing stays parked.
    for name in SET_LIMITS {
        rig.ask(Request::SetLimit(name.into(), None)).unwrap();
    }
    for labels in [["a", "a"], ["a", "b"], ["b", "a"], ["b", "b"]] {
        rig.connect(Offer {
            queues: vec!["default".into(), "other".into()],
            labels: [("zone".into(), labels[0].into()), ("disk".into(), labels[1].into())].into(),
            resources: ["cpu", "memory"].map(|name| (name.into(), 5_u64.into())).into(),
            ..offer(2)
        });
    }
    while !rig.granted.is_empty() {
        rig.finish_one();
    }
    assert_eq!((rig.engine.tasks.len(), rig.engine.unfinished_bytes()), (0, 0), "in seed {seed}");
}

#[test]
fn no_task_that_could_start_is_passed_over_and_all_end() {
    let seeds = std::env::var("LEASEHOLD_TEST_SEEDS").map_or(12, |seeds| seeds.parse().unwrap());
    (0..seeds).for_each(play);
}
