//! Benchmarks of a real Leasehold server, through the public library. Linux only.
//!
//! ```sh
//! cargo build --release && target/release/leasehold-bench --help
//! ```
//!
//! Each starts its own servers on loopback, from the `leasehold` binary beside this one, and prints a table.

mod jobs;
mod placement;
mod rig;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Benchmarks of a real Leasehold server
#[derive(Parser)]
enum Benchmark {
    /// The rate of dispatch with many blocked tasks, tenants or resource shapes, against the plain rate
    Placement(placement::Arguments),
    /// The time and memory of a large job, against one a tenth of its size
    Jobs(jobs::Arguments),
}

#[tokio::main]
async fn main() -> Result<()> {
    match Benchmark::parse() {
        Benchmark::Placement(arguments) => placement::run(arguments).await,
        Benchmark::Jobs(arguments) => jobs::run(arguments).await,
    }
}
