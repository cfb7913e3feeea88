//! One seed, from its first event to its verdict.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use crate::checkers::Checkers;
use crate::cluster::Cluster;
use crate::env::{Env, Event, trace};
use crate::faults::Faults;
use crate::marks::Marks;

const INSPECT_EVERY: Duration = Duration::from_millis(500);
/// More events than any seed needs: past this, something is spinning.
const MOST_EVENTS: u64 = 5_000_000;

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// The checker that saw it, or `panic`.
    pub checker: &'static str,
    /// What it saw.
    pub message: String,
}

impl std::fmt::Display for Violation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.checker, self.message)
    }
}

/// What came of a seed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// The first thing that went wrong, which ends the simulation.
    pub violation: Option<Violation>,
    /// The rare events that it reached.
    pub marks: Marks,
    /// How much time was simulated.
    pub elapsed: Duration,
    /// All that happened, if that was asked for.
    pub trace: Option<String>,
}

/// Simulates one seed. The same seed always goes the same way, with or without a trace.
pub fn simulate(seed: u64, traced: bool) -> Outcome {
    let mut env = Env::new(seed, traced);
    let faults = Faults::draw(&mut env.dice);
    trace!(env, "seed", "{seed}\n{}{faults:?}", env.scene);
    let first_fault = env.dice.span(100..=10_000);
    env.schedule(first_fault, Event::Fault);
    env.schedule(INSPECT_EVERY, Event::Inspect);
    let mut cluster = Cluster::new(env);
    let violation =
        catch_unwind(AssertUnwindSafe(|| run(&mut cluster, &faults).err())).unwrap_or_else(|panic| {
            let message =
                panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(|it| &**it));
            Some(Violation { checker: "panic", message: message.unwrap_or_default().into() })
        });
    let Env { marks, now, trace, .. } = cluster.env;
    Outcome { violation, marks, elapsed: now, trace }
}

fn run(cluster: &mut Cluster, faults: &Faults) -> Result<(), Violation> {
    let mut checkers = Checkers::default();
    for _ in 0..MOST_EVENTS {
        let env = &mut cluster.env;
        match env.advance() {
            Event::Arrival(end) => {
                env.arrive(end).into_iter().for_each(|(party, cue)| cluster.cue(party, cue))
            }
            Event::CallExpires(end) => env.expire(end),
            Event::Query(query) => cluster.service.serve(env, query),
            Event::Run(run) => env.tend_run(run),
            Event::Cue(party, cue) => cluster.cue(party, cue),
            Event::Fault => faults.strike(cluster),
            Event::ExtraFault => faults.strike_once(cluster),
            Event::Inspect => {
                env.schedule(env.now + INSPECT_EVERY, Event::Inspect);
                if checkers.inspect(cluster)? {
                    return Ok(());
                }
            }
        }
        checkers.observe(cluster)?;
    }
    Err(Violation { checker: "finishing", message: format!("time stands still after {MOST_EVENTS} events") })
}
