//! Benchmarks of a real Leasehold server, through the public library. Linux only.
//!
//! ```sh
//! cargo build --release && target/release/leasehold-bench --help
//! ```
//!
//! Each starts its own servers on loopback, from the `leasehold` binary beside this one, and prints a table.

mod backlog;
mod beanstalkd;
mod bounds;
mod figures;
mod fleet;
mod history;
mod jobs;
mod neighbours;
mod peers;
mod placement;
mod rig;
mod steady;
mod steps;
mod stop;
mod suspended;
mod workflow;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Benchmarks of a real Leasehold server
#[derive(Parser)]
enum Benchmark {
    /// Leasehold on each store against the fastest peer for each workload
    Peers(peers::Arguments),
    /// Memory, the first lease after a crash, and dispatch, with a million ready tasks
    Backlog(backlog::Arguments),
    /// Start-up, dispatch and queries, with ten million finished tasks
    History(history::Arguments),
    /// Thousands of workers that hold leases: idle, beside a full load, and through a crash
    Fleet(fleet::Arguments),
    /// Memory and the store's size, under a steady load and a short retention
    Steady(steady::Arguments),
    /// The rate of dispatch with many blocked tasks, tenants or resource shapes, against the plain rate
    Placement(placement::Arguments),
    /// The time and memory of a large job, against one a tenth of its size
    Jobs(jobs::Arguments),
    /// How long a job with `stop_on_failure` takes to end its running tasks
    Stop(stop::Arguments),
    /// The time of a recorded workflow, against the least that any order of its tasks could take
    Workflow(workflow::Arguments),
    /// Steps a second, and how a task's time grows with its steps and its waits
    Steps(steps::Arguments),
    /// Memory and idle cost, with a million suspended tasks
    Suspended(suspended::Arguments),
    /// One task filled to each bound of its context and read back; exits with 1 if anything is lost
    Bounds(bounds::Arguments),
    /// What one tenant sees while another does its worst; exits with 1 if a target is missed
    Neighbours(neighbours::Arguments),
    /// Some of the workers of `fleet`
    #[command(hide = true)]
    Crew(fleet::CrewArguments),
}

#[tokio::main]
async fn main() -> Result<()> {
    match Benchmark::parse() {
        Benchmark::Peers(arguments) => peers::run(arguments).await,
        Benchmark::Backlog(arguments) => backlog::run(arguments).await,
        Benchmark::History(arguments) => history::run(arguments).await,
        Benchmark::Fleet(arguments) => fleet::run(arguments).await,
        Benchmark::Steady(arguments) => steady::run(arguments).await,
        Benchmark::Crew(arguments) => fleet::crew(arguments).await,
        Benchmark::Placement(arguments) => placement::run(arguments).await,
        Benchmark::Neighbours(arguments) => tokio::task::block_in_place(|| neighbours::run(&arguments)),
        Benchmark::Jobs(arguments) => jobs::run(arguments).await,
        Benchmark::Stop(arguments) => stop::run(arguments).await,
        Benchmark::Workflow(arguments) => workflow::run(arguments).await,
        Benchmark::Steps(arguments) => steps::run(arguments).await,
        Benchmark::Suspended(arguments) => suspended::run(arguments).await,
        Benchmark::Bounds(arguments) => bounds::run(arguments).await,
    }
}
