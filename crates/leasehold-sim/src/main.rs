//! Runs a range of seeds, or replays one.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use leasehold_sim::{simulate, survey};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Simulates a Leasehold cluster under faults, and checks its promises.
#[derive(Parser)]
struct Arguments {
    /// A range of seeds to check, like 0..1000, or one seed to replay with its trace
    #[arg(value_parser = parse_seeds)]
    seeds: Seeds,
    /// How many seeds to run at once [default: the number of cores]
    #[arg(long)]
    threads: Option<NonZeroUsize>,
    /// Stop after this many seeds have failed
    #[arg(long, default_value = "10")]
    failures: NonZeroUsize,
    /// Print how often each rare event was reached
    #[arg(long)]
    marks: bool,
}

#[derive(Clone)]
enum Seeds {
    One(u64),
    Range(Range<u64>),
}

fn parse_seeds(text: &str) -> Result<Seeds, String> {
    let seeds = match text.split_once("..") {
        Some((first, end)) => first.parse().ok().zip(end.parse().ok()).map(|(first, end)| first..end),
        None => return text.parse().map(Seeds::One).map_err(|_| "write a seed like 7, or 0..1000".into()),
    };
    seeds.filter(|seeds| !seeds.is_empty()).map(Seeds::Range).ok_or("write a range like 0..1000".into())
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let out = &mut io::stdout().lock();
    let passed = match arguments.seeds.clone() {
        Seeds::One(seed) => replay(out, seed),
        Seeds::Range(seeds) => check(out, seeds, &arguments),
    };
    if passed.unwrap_or(false) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn replay(out: &mut impl Write, seed: u64) -> io::Result<bool> {
    let outcome = simulate(seed, true);
    let verdict = outcome.violation.as_ref().map_or("passed".into(), ToString::to_string);
    writeln!(out, "{}seed {seed}, at {:?}: {verdict}", outcome.trace.unwrap_or_default(), outcome.elapsed)?;
    Ok(outcome.violation.is_none())
}

fn check(out: &mut impl Write, seeds: Range<u64>, arguments: &Arguments) -> io::Result<bool> {
    let threads =
        arguments.threads.or(std::thread::available_parallelism().ok()).unwrap_or(NonZeroUsize::MIN);
    let began = Instant::now();
    let survey = survey(seeds, threads, arguments.failures.get());
    for (mark, count) in survey.marks.iter().filter(|_| arguments.marks) {
        writeln!(out, "{count:>10} {mark:?}")?;
    }
    for (seed, violation) in &survey.violations {
        writeln!(out, "seed {seed}: {violation}")?;
    }
    let (failed, hours) = (survey.violations.len(), survey.elapsed.as_secs_f64() / 3600.0);
    writeln!(
        out,
        "{} seeds, {failed} failed: {hours:.1} h simulated in {:.1?}",
        survey.seeds,
        began.elapsed()
    )?;
    Ok(failed == 0)
}
