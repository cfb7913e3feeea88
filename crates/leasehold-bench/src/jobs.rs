//! Whether a job's cost grows with its size, and no faster.
//!
//! The clock runs from the submit until the job is final. Memory is how far the server's peak resident
//! size rises meanwhile.

use clap::ValueEnum;
use leasehold_client::{JobBuilder, JobSpec, JobState, Kind, Step, TaskState, Worker};

use crate::Result;
use crate::rig::{Cost, Rig};

const RANGE: Kind<u64, Vec<u64>> = Kind::new("range");
const NEXT: Kind<u64, u64> = Kind::new("next");
const SUM: Kind<Vec<u64>, u64> = Kind::new("sum");
const SLOTS: u32 = 1000;

#[derive(clap::Args)]
pub struct Arguments {
    /// The jobs to run [default: all]
    graphs: Vec<Graph>,
    /// The size of the larger job
    #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = clap::value_parser!(u64).range(100..))]
    tasks: u64,
}

#[derive(Clone, Copy, ValueEnum)]
enum Graph {
    /// A list, a task for each item, and a sum
    FanOut,
    /// A list, a task for each item, a task for each of their outputs, and a sum
    EachIntoEach,
    /// Each task takes the output of the one before
    Chain,
    /// A list, a chain of three tasks for each item, and a sum
    ItemChains,
    /// The same, with 1,000 items under way at a time
    BoundedChains,
}

impl Graph {
    fn job(self, tasks: u64) -> Result<JobSpec> {
        let mut job = JobBuilder::new("bench");
        if let Self::Chain = self {
            let first = job.task("0", NEXT, &0);
            (1..tasks).fold(first, |last, number| job.task(number.to_string(), NEXT, &last));
        } else if let Self::ItemChains | Self::BoundedChains = self {
            let list = job.task("list", RANGE, &(tasks / 3 - 1));
            let step =
                if let Self::ItemChains = self { Step::new(NEXT) } else { Step::new(NEXT).parallel(SLOTS) };
            let first = job.each("stage-0", step, &list);
            let last =
                (1..3).fold(first, |earlier, stage| job.then_each(format!("stage-{stage}"), NEXT, &earlier));
            job.task("sum", SUM, &last);
        } else {
            let stages = if let Self::FanOut = self { 1 } else { 2 };
            let list = job.task("list", RANGE, &((tasks - 2) / stages));
            let last = (0..stages).fold(list, |list, stage| job.each(format!("stage-{stage}"), NEXT, &list));
            job.task("sum", SUM, &last);
        }
        Ok(job.build()?)
    }
}

pub async fn run(Arguments { graphs, tasks }: Arguments) -> Result<()> {
    println!("{:15} {:>8} {:>8} {:>14} {:>12}", "job", "tasks", "time, s", "server CPU, s", "memory, MiB");
    for graph in if graphs.is_empty() { Graph::value_variants() } else { &graphs } {
        let name = graph.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
        let mut rows = Vec::new();
        for size in [tasks / 10, tasks] {
            let (Cost { time, server_cpu }, memory) = measure(graph.job(size)?).await?;
            let row @ [time, cpu, memory] = [time.as_secs_f64(), server_cpu.as_secs_f64(), memory];
            println!("{name:15} {size:8} {time:8.2} {cpu:14.2} {memory:12.1}");
            rows.push(row);
        }
        let [time, cpu, memory] = [0, 1, 2].map(|column| rows[1][column] / rows[0][column]);
        println!("{name:15} {:>8} {time:8.1} {cpu:14.1} {memory:12.1}", "ratio");
    }
    Ok(())
}

async fn measure(job: JobSpec) -> Result<(Cost, f64)> {
    let mut rig = Rig::start()?;
    let worker = Worker::builder(&rig.client)
        .slots(SLOTS)
        .handle(RANGE, |_, count| async move { Ok((0..count).collect()) })
        .handle(NEXT, |_, number| async move { Ok(number + 1) })
        .handle(SUM, |_, numbers| async move { Ok(numbers.iter().sum()) });
    rig.add_worker(worker)?;
    let idle = rig.server.pid().peak_memory();
    let whole_job = async {
        let job = rig.client.wait_job(rig.client.submit_job(&job).await?.id).await?;
        let succeeded =
            job.state == JobState::Succeeded && job.counts[TaskState::Succeeded] == job.counts.total();
        if succeeded { Ok(()) } else { Err(format!("the job did not succeed: {job:?}").into()) }
    };
    let cost = rig.measure(whole_job).await?;
    Ok((cost, (rig.server.pid().peak_memory() - idle) as f64 / f64::from(1 << 20)))
}
