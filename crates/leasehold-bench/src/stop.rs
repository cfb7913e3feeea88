//! How long a job with `stop_on_failure` takes to end.
//!
//! The clock runs from the moment that one handler fails until the job is final, which is after all the others have
//! stopped.

use std::sync::Arc;
use std::time::Instant;

use leasehold_client::{Context, HandlerError, JobBuilder, JobState, Kind, TaskState, Worker};
use tokio::sync::Semaphore;

use crate::Result;
use crate::rig::{Rig, Store};

const LINGER: Kind<u32, ()> = Kind::new("linger");
const FAIL: Kind<u32, ()> = Kind::new("fail");

#[derive(clap::Args)]
pub struct Arguments {
    /// How many are running when one more fails
    #[arg(long, value_name = "N", default_value_t = 1000)]
    tasks: u32,
    #[arg(long, default_value = "sqlite")]
    store: Store,
}

pub async fn run(Arguments { tasks, store }: Arguments) -> Result<()> {
    let mut rig = Rig::on(store, &[])?;
    let (started, gate) = (Arc::new(Semaphore::new(0)), Arc::new(Semaphore::new(0)));
    let (counter, waiter) = (started.clone(), gate.clone());
    let linger = move |context: Context, _| {
        counter.add_permits(1);
        async move {
            context.stopped().await;
            Err(HandlerError::permanent("it was stopped"))
        }
    };
    let fail = move |_, _| {
        let gate = waiter.clone();
        async move {
            drop(gate.acquire().await);
            Err(HandlerError::permanent("it fails on purpose"))
        }
    };
    rig.add_worker(Worker::builder(&rig.client).slots(tasks + 1).handle(LINGER, linger).handle(FAIL, fail))?;

    let mut job = JobBuilder::new("stop");
    job.stop_on_failure().task("fail", FAIL, &0);
    job.each("linger", LINGER, &Vec::from_iter(0..tasks));
    let id = rig.client.submit_job(job.build()?).await?.id;
    drop(started.acquire_many(tasks).await?);

    let began = Instant::now();
    gate.add_permits(1);
    let job = rig.client.wait_job(id).await?;
    if (job.state, job.counts[TaskState::Cancelled]) != (JobState::Failed, tasks.into()) {
        return Err(format!("the job was not stopped: {job:?}").into());
    }
    println!(
        "on {store}, {tasks} running tasks had stopped {:.3} s after the failure",
        began.elapsed().as_secs_f64()
    );
    Ok(())
}
