//! Leasehold on each store against the fastest peer for each workload, back to back.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use leasehold_client::{TaskSpec, TaskState};

use crate::figures::{from_json, median};
use crate::rig::{Rig, Store};
use crate::{Result, beanstalkd};

const COMMANDS: usize = 5000;

#[derive(clap::Args)]
pub struct Arguments {
    /// The workloads to run [default: all]
    workloads: Vec<Workload>,
    /// How often to run each; the median is shown
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Workload {
    Bulk,
    Single,
    Latency,
    Commands,
    /// The same with four slots, so that a slot's wait for a commit leaves no core idle
    Commands4,
}

#[derive(Clone, Copy)]
enum Subject {
    /// One that `peers/run` knows.
    Node(&'static str),
    Beanstalkd,
    Xargs,
    Leasehold(Store),
}

impl Workload {
    /// Its name, the figure that it gives, and its peers. Ratios are to the first.
    fn describe(self) -> (&'static str, &'static str, &'static [Subject]) {
        match self {
            Self::Bulk => ("bulk", "tasks_per_s", &[Subject::Node("graphile")]),
            Self::Single => ("single", "tasks_per_s", &[Subject::Node("bullmq")]),
            Self::Latency => ("latency", "p50_ms", &[Subject::Node("bullmq"), Subject::Beanstalkd]),
            Self::Commands4 => ("commands, 4 slots", "tasks_per_s", &[Subject::Xargs]),
            Self::Commands => ("commands, 2 slots", "tasks_per_s", &[Subject::Xargs]),
        }
    }
}

impl Subject {
    fn name(self) -> String {
        match self {
            Self::Node(peer) => peer.into(),
            Self::Beanstalkd => "beanstalkd".into(),
            Self::Xargs => "xargs -P2".into(),
            Self::Leasehold(store) => format!("Leasehold, {store}"),
        }
    }

    async fn measure(self, workload: Workload) -> Result<f64> {
        let (name, figure, _) = workload.describe();
        match (self, workload) {
            (Self::Node(peer), _) => {
                let run = Path::new(env!("CARGO_MANIFEST_DIR")).join("peers/run");
                from_json(Command::new(run).args([peer, name]), figure)
            }
            (Self::Beanstalkd, _) => beanstalkd::median_latency_ms(),
            (Self::Xargs, _) => xargs(),
            (Self::Leasehold(store), Workload::Commands) => commands(Rig::on(store, &[])?, "2").await,
            (Self::Leasehold(store), Workload::Commands4) => commands(Rig::on(store, &[])?, "4").await,
            (Self::Leasehold(store), _) => Rig::on(store, &[])?.bench(&[name], figure),
        }
    }
}

pub async fn run(Arguments { mut workloads, rounds }: Arguments) -> Result<()> {
    if workloads.is_empty() {
        workloads = <Workload as clap::ValueEnum>::value_variants().into();
    }
    for workload in workloads {
        let (name, figure, peers) = workload.describe();
        let subjects = [peers, &[Store::Sqlite, Store::Postgres].map(Subject::Leasehold)].concat();
        // The subjects alternate, so that a slow spell of the machine does not fall on one alone.
        let mut runs = vec![Vec::new(); subjects.len()];
        for _ in 0..rounds {
            for (subject, runs) in subjects.iter().zip(&mut runs) {
                runs.push(subject.measure(workload).await?);
            }
        }
        println!("{name:24} {figure:>12} {:>7}  runs", "ratio");
        let (peer, digits) = (median(runs[0].clone()), if figure == "p50_ms" { 3 } else { 0 });
        for (subject, runs) in subjects.iter().zip(runs) {
            let all = format!("{runs:.digits$?}");
            let value = median(runs);
            println!("  {:22} {value:12.digits$} {:7.2}  {all}", subject.name(), value / peer);
        }
    }
    Ok(())
}

fn xargs() -> Result<f64> {
    let began = Instant::now();
    let status = Command::new("sh").args(["-c", &format!("seq {COMMANDS} | xargs -P2 -n1 true")]).status()?;
    status.success().then(|| COMMANDS as f64 / began.elapsed().as_secs_f64()).ok_or("xargs failed".into())
}

/// From the first submit until the store shows every task succeeded.
async fn commands(rig: Rig, slots: &str) -> Result<f64> {
    let _worker = rig.cluster.worker(&rig.server, "commands", &["--slots", slots]);
    let began = Instant::now();
    rig.submit(&TaskSpec::command(["true"]), COMMANDS).await?;
    rig.wait_for(TaskState::Succeeded, COMMANDS).await?;
    Ok(COMMANDS as f64 / began.elapsed().as_secs_f64())
}
