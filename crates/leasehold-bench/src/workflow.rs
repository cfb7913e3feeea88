//! How near the order in which a job's tasks start comes to the best.
//!
//! Each task sleeps for its recorded time, of which the server knows nothing. No order can beat the longest path, nor
//! the whole work spread evenly over the slots, so the greater of those is the lower bound.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use leasehold_client::{JobSpec, JobState, Kind, StepSpec, Worker};
use serde::Deserialize;

use crate::Result;
use crate::rig::Rig;

const SLEEP: Kind<f64, ()> = Kind::new("sleep");

#[derive(clap::Args)]
pub struct Arguments {
    /// JSON like {"tasks": [{"name": "a", "needs": [], "runtime_s": 1.5}]}, with each task after its needs
    file: PathBuf,
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = clap::value_parser!(u32).range(1..))]
    slots: u32,
    /// Run it this many times as fast as it was recorded
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u32).range(1..))]
    speed: u32,
}

#[derive(Deserialize)]
struct Workflow {
    tasks: Vec<Recorded>,
}

#[derive(Deserialize)]
struct Recorded {
    name: String,
    needs: Vec<String>,
    runtime_s: f64,
}

fn lower_bound(tasks: &[Recorded], slots: u32) -> Result<f64> {
    let mut ends = HashMap::<&str, f64>::new();
    for task in tasks {
        Duration::try_from_secs_f64(task.runtime_s)
            .map_err(|_| format!("{} has no possible time", task.name))?;
        let end_of =
            |need: &String| ends.get(&**need).ok_or_else(|| format!("{} comes before {need}", task.name));
        let start =
            task.needs.iter().map(end_of).try_fold(0.0, |latest, end| end.map(|end| end.max(latest)))?;
        ends.insert(&task.name, start + task.runtime_s);
    }
    let work: f64 = tasks.iter().map(|task| task.runtime_s).sum();
    Ok(ends.into_values().fold(work / f64::from(slots), f64::max))
}

pub async fn run(Arguments { file, slots, speed }: Arguments) -> Result<()> {
    let Workflow { tasks } = serde_json::from_slice(&std::fs::read(file)?)?;
    let (speed, count) = (f64::from(speed), tasks.len());
    let bound = lower_bound(&tasks, slots)? / speed;
    let mut job = JobSpec::default();
    for Recorded { name, needs, runtime_s } in tasks {
        let mut step = StepSpec::default();
        (step.needs, step.task) = (needs, SLEEP.task(&(runtime_s / speed)));
        job.tasks.push((name, step));
    }

    let mut rig = Rig::start()?;
    let sleep = |_, seconds| async move {
        tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
        Ok(())
    };
    rig.add_worker(Worker::builder(&rig.client).slots(slots).handle(SLEEP, sleep))?;
    let began = Instant::now();
    let job = rig.client.wait_job(rig.client.submit_job(&job).await?.id).await?;
    if job.state != JobState::Succeeded {
        return Err(format!("the job did not succeed: {job:?}").into());
    }
    let time = began.elapsed().as_secs_f64();
    println!(
        "{count} tasks on {slots} slots: {time:.2} s, which is {:.3} times the bound of {bound:.2} s",
        time / bound
    );
    Ok(())
}
