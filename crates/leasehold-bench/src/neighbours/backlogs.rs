//! Backlogs in which no two tasks are alike, and what a start costs behind them.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use leasehold_client::{Kind, WorkerBuilder};
use serde_json::{Value, json};

use super::loud::{Loud, UNSERVED};
use super::stage::Stage;
use crate::Result;

const TIMED: Kind<(), ()> = Kind::new("timed");
const QUEUE: &str = "backlog";
const SMALL: usize = 1000;
/// The large backlog at scale 1.
const LARGE: usize = 100_000;
/// A cost is the mean over this many starts or polls, or over those that fit in `LONGEST`.
const SAMPLES: usize = 200;
const LONGEST: Duration = Duration::from_secs(5);

pub struct StartCost {
    pub what: &'static str,
    pub small: Sample,
    pub large: Sample,
    /// Whether all of the large backlog was accepted, and in time.
    pub is_whole: bool,
}

#[derive(Clone, Copy)]
pub struct Sample {
    pub backlog: usize,
    pub cost: Duration,
}

/// Adds a handler for [`TIMED`], which tells when each of its tasks starts.
fn timed(worker: WorkerBuilder, starts: mpsc::Sender<Instant>) -> WorkerBuilder {
    worker.queue(QUEUE).handle(TIMED, move |_, ()| {
        let _ = starts.send(Instant::now());
        async { Ok(()) }
    })
}

/// Opens the queue for some starts, each of which has to wait for the end of the one before.
fn cost_of_a_start(stage: &Stage, starts: &mpsc::Receiver<Instant>) -> Duration {
    starts.try_iter().for_each(drop);
    let began = Instant::now();
    set_queue(stage, "resume");
    let next = || starts.recv_timeout(LONGEST.saturating_sub(began.elapsed())).ok();
    let seen: Vec<Instant> = std::iter::from_fn(next).take(SAMPLES).collect();
    set_queue(stage, "pause");
    let took = if seen.len() == SAMPLES { seen[SAMPLES - 1] - began } else { LONGEST };
    took / seen.len().max(1) as u32
}

/// Opens the queue until dispatch has tried each task once, as it does when a task comes to an open queue.
/// A poll is answered only after that.
fn first_look(stage: &Stage, backlog: usize) -> Result<()> {
    let began = Instant::now();
    set_queue(stage, "resume");
    poll(stage, UNSERVED)?;
    set_queue(stage, "pause");
    let took = began.elapsed().as_secs_f64();
    stage.loud.note(format!("the first look at {backlog} tasks took {took:.2} s"));
    Ok(())
}

fn poll(stage: &Stage, kind: &str) -> Result<()> {
    let take = json!({"worker": "poller", "kinds": [kind], "queues": [QUEUE]});
    let poller = stage.front().api().with_token(&stage.loud.worker_token);
    poller.request("POST", "/v1/leases", &[], Some(&take))?.parse::<Value>();
    Ok(())
}

fn set_queue(stage: &Stage, action: &str) {
    stage.admin.post::<Value>(&format!("/v1/queues/{QUEUE}/{action}"), &json!({}));
}

/// Adds tasks that can start, at the end of the queue.
fn add_plain_tasks(loud: &Loud) -> Result<()> {
    let tasks = vec![json!({"kind": TIMED.name(), "queue": QUEUE}); SAMPLES];
    loud.insist("POST", "/v1/tasks/batch", Some(&json!({"tasks": tasks}))).map(drop)
}

/// Takes some measurements behind a small backlog, and again once it has grown.
fn compare<const N: usize>(
    stage: &mut Stage,
    names: [&'static str; N],
    task: impl Fn(usize) -> Value + Sync,
    measure: impl Fn(&Stage) -> Result<[Duration; N]>,
) -> Result<()> {
    set_queue(stage, "pause");
    let few = stage.loud.fill(SMALL, &task)?;
    first_look(stage, few)?;
    let small = measure(stage)?.map(|cost| Sample { backlog: few, cost });
    let many =
        few + stage.loud.fill(stage.scaled(LARGE).saturating_sub(SMALL), |number| task(SMALL + number))?;
    first_look(stage, many)?;
    let large = measure(stage)?.map(|cost| Sample { backlog: many, cost });
    let is_whole = many >= stage.scaled(LARGE);
    for (index, what) in names.into_iter().enumerate() {
        stage.starts.push(StartCost { what, small: small[index], large: large[index], is_whole });
    }
    Ok(())
}

/// Every task counts against one busy limit, and against one of its own.
pub fn limits(stage: &mut Stage) -> Result<()> {
    stage.admin.request("PUT", "/v1/limits/db", &[], Some(&json!({"concurrency": 1})))?.parse::<Value>();
    let (sender, starts) = mpsc::channel();
    let _worker = stage.loud.work(|worker| timed(worker, sender).slots(8))?;
    let task = |number| json!({"kind": TIMED.name(), "queue": QUEUE, "limits": ["db", format!("customer-{number}")]});
    compare(stage, ["a start"], task, |stage| Ok([cost_of_a_start(stage, &starts)]))
}

/// Every task asks for a label of its own, which no worker has.
pub fn labels(stage: &mut Stage) -> Result<()> {
    let (sender, starts) = mpsc::channel();
    let _worker = stage.loud.work(|worker| timed(worker, sender).slots(1))?;
    let task =
        |number| json!({"kind": TIMED.name(), "queue": QUEUE, "labels": {"host": format!("h{number}")}});
    compare(stage, ["a start", "an empty poll"], task, |stage| {
        add_plain_tasks(&stage.loud)?;
        Ok([cost_of_a_start(stage, &starts), cost_of_a_poll(stage)?])
    })
}

fn cost_of_a_poll(stage: &Stage) -> Result<Duration> {
    set_queue(stage, "resume");
    let (began, mut polls) = (Instant::now(), 0);
    while polls < SAMPLES && began.elapsed() < LONGEST {
        poll(stage, TIMED.name())?;
        polls += 1;
    }
    let cost = began.elapsed() / polls as u32;
    set_queue(stage, "pause");
    Ok(cost)
}

/// Every task asks for its own amount of a resource that is used up, and behind them wait tasks that ask for none.
pub fn demands(stage: &mut Stage) -> Result<()> {
    const HOG: Kind<(), ()> = Kind::new("hog");
    const ALL: u64 = 1 << 40;
    let (sender, starts) = mpsc::channel();
    // One slot is the hog's, one is kept for the first demand, and one is left for the tasks that are timed.
    let _worker = stage.loud.work(|worker| {
        timed(worker, sender).slots(3).resource("memory", ALL).handle(HOG, |_, ()| std::future::pending())
    })?;
    let loud = &stage.loud;
    let hog = json!({"kind": HOG.name(), "queue": QUEUE, "resources": {"memory": ALL}});
    loud.insist("POST", "/v1/tasks", Some(&hog))?;
    if !loud.wait_until(|| Ok(loud.insist("GET", "/v1/stats", None)?["tasks"]["running"] == 1))? {
        return Err("the task that uses up the memory did not start".into());
    }
    let task =
        |number: usize| json!({"kind": TIMED.name(), "queue": QUEUE, "resources": {"memory": number + 1}});
    compare(stage, ["a start"], task, |stage| {
        add_plain_tasks(&stage.loud)?;
        Ok([cost_of_a_start(stage, &starts)])
    })
}
