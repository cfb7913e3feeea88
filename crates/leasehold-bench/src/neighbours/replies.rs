//! Replies and grants that could be of any size.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use leasehold_client::{HandlerError, Kind};
use serde_json::{Value, json};

use super::loud::{Loud, MB, UNSERVED, Working, text};
use super::stage::Stage;
use crate::Result;

const LARGE_OUTPUT: Kind<(), String> = Kind::new("large-output");
const FAIL: Kind<(), ()> = Kind::new("fail");

/// Runs [`LARGE_OUTPUT`] and [`FAIL`], and counts the failures.
fn worker(loud: &Loud) -> Result<(Working, Arc<AtomicUsize>)> {
    let failures = Arc::new(AtomicUsize::new(0));
    let counter = failures.clone();
    let working = loud.work(|worker| {
        let worker = worker.slots(8).handle(LARGE_OUTPUT, |_, ()| async { Ok("x".repeat(MB)) });
        worker.handle(FAIL, move |_, ()| {
            counter.fetch_add(1, Relaxed);
            std::future::ready(Err(HandlerError::from(std::io::Error::other("x".repeat(4000)))))
        })
    })?;
    Ok((working, failures))
}

fn large_outputs(count: usize) -> Value {
    json!({"kind": LARGE_OUTPUT.name(), "each": vec![0; count]})
}

/// Workers over HTTP that ask for many tasks at once, each with 30 MB of needs.
pub fn large_needs(stage: &mut Stage) -> Result<()> {
    let (loud, count) = (&stage.loud, stage.scaled(200));
    let _worker = worker(loud)?;
    let sink = json!({"kind": "sink", "needs": "source", "each": vec![0; count]});
    loud.insist("POST", "/v1/jobs", Some(&json!({"tasks": {"source": large_outputs(30), "sink": sink}})))?;
    let take = json!({"worker": "greedy", "kinds": ["sink"], "max": count.min(1000), "wait": "10s"});
    let leases = AtomicUsize::new(0);
    loud.repeat("requests for leases", stage.scaled(4), 4, |_| {
        let Some(reply) = loud.post("/v1/leases", &take)? else { return Ok(false) };
        for lease in reply["leases"].as_array().into_iter().flatten() {
            leases.fetch_add(1, Relaxed);
            loud.post("/v1/leases/release", &json!({"token": lease["token"]}))?;
        }
        Ok(true)
    })?;
    loud.note(format!("leases given: {}", leases.load(Relaxed)));
    if leases.into_inner() == 0 { Err("no task with large needs was given out".into()) } else { Ok(()) }
}

/// One list on an idle server must be answered. After that come many at once.
fn list(stage: &Stage) -> Result<()> {
    stage.loud.insist("GET", "/v1/tasks", None)?;
    stage.loud.read("/v1/tasks?limit=1000", stage.scaled(10), 8)
}

pub fn large_commands(stage: &mut Stage) -> Result<()> {
    let loud = &stage.loud;
    loud.repeat("tasks of 3 MB", stage.scaled(100), 2, |number| {
        let task = json!({"run": format!("# {number} {}", "x".repeat(3 * MB)), "queue": UNSERVED});
        Ok(loud.post("/v1/tasks/batch", &json!({"tasks": [task]}))?.is_some())
    })?;
    list(stage)
}

pub fn many_attempts(stage: &mut Stage) -> Result<()> {
    let (loud, count) = (&stage.loud, stage.scaled(2122));
    let (working, failures) = worker(loud)?;
    let task = json!({"kind": FAIL.name(), "retries": count - 1, "backoff": 0});
    let task = loud.insist("POST", "/v1/tasks", Some(&task))?;
    loud.wait_until(|| Ok(failures.load(Relaxed) >= count))?;
    drop(working);
    loud.note(format!("failed attempts: {} of {count}", failures.load(Relaxed)));
    loud.read(&format!("/v1/tasks/{}", text(&task, "id")), stage.scaled(10), 8)?;
    list(stage)
}

/// A job that fails with more outputs than one task may be given. Its cleanup must run all the same.
pub fn cleanup(stage: &mut Stage) -> Result<()> {
    const CLEAN: Kind<(), ()> = Kind::new("clean");
    let loud = &stage.loud;
    let cleanups = Arc::new(AtomicUsize::new(0));
    let counter = cleanups.clone();
    let _worker = worker(loud)?;
    let _cleaner = loud.work(|worker| {
        worker.handle(CLEAN, move |_, ()| {
            counter.fetch_add(1, Relaxed);
            async { Ok(()) }
        })
    })?;
    let outputs = stage.scaled(34).max(34);
    // The last task fails, if not by itself then for the size of its needs.
    let tasks = json!({"part": large_outputs(outputs), "last": {"kind": FAIL.name(), "needs": "part"}});
    let job =
        loud.insist("POST", "/v1/jobs", Some(&json!({"tasks": tasks, "cleanup": {"kind": CLEAN.name()}})))?;
    let path = format!("/v1/jobs/{}", text(&job, "id"));
    loud.wait_until(|| Ok(loud.get(&path)?.is_some_and(|job| job["state"] != "running")))?;
    if cleanups.load(Relaxed) != 1 {
        return Err(format!("the cleanup of a job with {outputs} MB of outputs did not run once").into());
    }
    loud.note(format!("the cleanup ran after {outputs} MB of outputs"));
    Ok(())
}
