//! Tests of the `leasehold` binary as real processes.
//!
//! A test shortens only the timing that it is about, and sets the others beyond its own patience. So where a
//! task moves "at once", no clock can have moved it, and no test needs to measure time.
#![cfg(target_os = "linux")]

mod access;
mod balancers;
mod broken_workers;
mod cancelling;
mod cli;
mod client;
mod commands;
mod confinement;
mod dashboard;
mod dead_workers;
mod deploy;
mod draining;
mod durability;
mod handler_progress;
mod handlers;
mod hosts;
mod http_clients;
mod jobs;
mod keeper;
mod names;
mod operations;
mod outages;
mod partitions;
mod process_trees;
mod proxy;
mod python;
mod relay;
mod released;
mod renewal;
mod replicas;
mod schedules;
mod scripts;
mod secured;
mod short_commands;
mod slow_links;
mod storage;
mod upgrades;

use std::time::Duration;

use leasehold_model::{Outcome, Task, TaskState};
use leasehold_testkit::Cluster;

const PROGRAM: &str = env!("CARGO_BIN_EXE_leasehold");
/// The ttl in tests where leases must be able to run out.
const SHORT_TTL: Duration = Duration::from_secs(2);
const SHORT_LEASES: [&str; 2] = ["--lease-ttl", "2s"];

fn cluster() -> Cluster {
    Cluster::new(PROGRAM)
}

/// Server options: those given, and an hour for every other timing.
fn patient<'a>(options: &[&'a str]) -> Vec<&'a str> {
    let timings = ["--lease-ttl", "--disconnect-grace", "--reconnect-grace", "--stale-after"];
    let others = timings.into_iter().filter(|timing| !options.contains(timing));
    others.flat_map(|timing| [timing, "1h"]).chain(options.iter().copied()).collect()
}

/// For stories in which the passing of time is itself the fault.
fn let_lease_lengths_pass(count: u32) {
    std::thread::sleep(SHORT_TTL * count);
}

/// Checks that the task is in this state, after attempts with these outcomes.
#[track_caller]
fn assert_history(task: &Task, state: TaskState, outcomes: &[Outcome]) {
    let found: Vec<_> = task.attempts.iter().filter_map(|attempt| attempt.outcome).collect();
    assert_eq!((task.state, found.as_slice()), (state, outcomes), "{task:#?}");
}

#[track_caller]
fn assert_succeeded_first_time(task: &Task) {
    assert_history(task, TaskState::Succeeded, &[Outcome::Succeeded]);
}

/// The code of the error of the attempt with this number.
#[track_caller]
fn error_code(task: &Task, attempt: usize) -> &str {
    &task.attempts[attempt - 1].error.as_ref().expect("an error").code
}

/// The task's output, as JSON text.
fn output(task: &Task) -> &str {
    task.output.as_ref().map_or("null", |output| output.as_str())
}
