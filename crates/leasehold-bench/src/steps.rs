//! Tasks that keep their progress: the rate of steps, and how a task's time grows with its steps and its waits.

use std::time::{Duration, Instant};

use leasehold_client::{Context, HandlerError, Kind, TaskSpec, TaskState, Worker};

use crate::Result;
use crate::rig::{Rig, Store};

const STEPS: Kind<usize, ()> = Kind::new("steps");
const MESSAGES: Kind<usize, ()> = Kind::new("messages");
const RETURNS: Kind<usize, ()> = Kind::new("returns");
const WAKES: Kind<usize, f64> = Kind::new("wakes");
const RESULT_BYTES: usize = 200;

#[derive(clap::Args)]
pub struct Arguments {
    /// The steps of the largest task. It is compared with one a tenth as large
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    steps: usize,
    /// The same for waits
    #[arg(long, value_name = "N", default_value_t = 1000)]
    waits: usize,
    #[arg(long, default_value = "sqlite")]
    store: Store,
}

async fn take_steps(context: Context, count: usize) -> std::result::Result<(), HandlerError> {
    for step in 0..count {
        context.step(format!("step/{step}"), async || Ok(format!("{step:0>RESULT_BYTES$}"))).await?;
    }
    Ok(())
}

/// A conversation whose answers come at once, so that each wait is in place.
async fn converse(context: Context, count: usize) -> std::result::Result<(), HandlerError> {
    for turn in 0..count {
        context.emit(&turn).await?;
        context.receive::<String>(format!("turn/{turn}"), "answer", None).await?;
    }
    Ok(())
}

/// Each wait ends the attempt, and the next one loads and passes all the steps so far. Asking to be tried again
/// does that as a suspension does, but without the two seconds in place.
async fn come_back(context: Context, count: usize) -> std::result::Result<(), HandlerError> {
    let attempt = context.attempt() as usize;
    take_steps(context, attempt).await?;
    if attempt < count { Err(HandlerError::retry_after(Duration::ZERO, "")) } else { Ok(()) }
}

/// Takes its steps in one attempt, and gives the seconds that the next needs to load and pass them.
async fn wake(context: Context, count: usize) -> std::result::Result<f64, HandlerError> {
    let (began, attempt) = (Instant::now(), context.attempt());
    take_steps(context, count).await?;
    if attempt == 1 {
        Err(HandlerError::retry_after(Duration::ZERO, ""))
    } else {
        Ok(began.elapsed().as_secs_f64())
    }
}

pub async fn run(Arguments { steps, waits, store }: Arguments) -> Result<()> {
    let mut rig = Rig::on(store, &[])?;
    let worker = Worker::builder(&rig.client).slots(100).dir(rig.cluster.dir().join("worker"));
    let worker = worker.handle(STEPS, take_steps).handle(MESSAGES, converse);
    rig.add_worker(worker.handle(RETURNS, come_back).handle(WAKES, wake))?;
    println!(
        "{:36} {:>7} {:>8} {:>9} {:>9}",
        format!("on {store}"),
        "count",
        "time, s",
        "each, ms",
        "a second"
    );
    let row = |what: &str, count: usize, time: Duration| {
        let (seconds, each) = (time.as_secs_f64(), time.as_secs_f64() / count as f64);
        println!("{what:36} {count:7} {seconds:8.2} {:9.3} {:9.0}", each * 1000.0, 1.0 / each);
    };
    for count in [steps / 10, steps] {
        row("steps of one task", count, time(&rig, STEPS.task(&count), 1).await?);
    }
    row("steps of 100 tasks at once", steps * 10, time(&rig, STEPS.task(&(steps / 10)), 100).await?);
    for count in [waits / 10, waits] {
        row("waits for a message, in place", count, answer(&rig, count).await?);
    }
    for count in [waits / 10, waits] {
        row("waits that end the attempt", count, time(&rig, RETURNS.task(&count), 1).await?);
    }
    for count in [steps / 10, steps] {
        let task = rig.client.wait(rig.client.submit(WAKES.task(&count)).await?.id).await?;
        let seconds = task.output.ok_or("a task that was woken has no output")?.parse()?;
        row("steps passed after a wake-up", count, Duration::from_secs_f64(seconds));
    }
    Ok(())
}

async fn time(rig: &Rig, task: TaskSpec, copies: usize) -> Result<Duration> {
    let began = Instant::now();
    for submitted in rig.client.submit_batch(std::iter::repeat_n(task, copies)).await? {
        let task = rig.client.wait(submitted.id).await?;
        if task.state != TaskState::Succeeded {
            return Err(format!("a task has {}: {:?}", task.state, task.error).into());
        }
    }
    Ok(began.elapsed())
}

async fn answer(rig: &Rig, count: usize) -> Result<Duration> {
    let (began, text) = (Instant::now(), "x".repeat(RESULT_BYTES));
    let id = rig.client.submit(MESSAGES.task(&count)).await?.id;
    let mut questions = rig.client.events(id).follow().stream();
    while questions.next().await.transpose()?.is_some() {
        rig.client.send(id, "answer", &text).await?;
    }
    Ok(began.elapsed())
}
