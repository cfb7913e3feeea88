//! Inflicts faults on real processes with default settings, and prints each figure beside its target.
//!
//! `cargo bench --bench drill` runs them all. Words after `--` pick the drills whose names hold them.
//! A module offers its drills in a `DRILLS` list, which goes into [`ALL`].

mod database_waits;
mod events;
mod figure;
mod file_speeds;
mod files;
mod link_faults;
mod replica_faults;
mod schedules;
mod server_faults;
mod steps;
mod worker_faults;

use std::process::ExitCode;

use leasehold_testkit::Cluster;

use crate::figure::Figure;

const ALL: &[&[Drill]] = &[
    worker_faults::DRILLS,
    link_faults::DRILLS,
    server_faults::DRILLS,
    replica_faults::DRILLS,
    database_waits::DRILLS,
    schedules::DRILLS,
    steps::DRILLS,
    files::DRILLS,
    file_speeds::DRILLS,
    events::DRILLS,
];

/// One fault.
struct Drill {
    name: &'static str,
    run: fn() -> Vec<Figure>,
}

fn cluster() -> Cluster {
    Cluster::new(env!("CARGO_BIN_EXE_leasehold"))
}

fn main() -> ExitCode {
    let (options, words): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|word| word.starts_with('-'));
    // `cargo test --all-targets` runs this too, without the option.
    if !options.iter().any(|option| option == "--bench") {
        return ExitCode::SUCCESS;
    }
    let picked = |drill: &&Drill| words.is_empty() || words.iter().any(|word| drill.name.contains(word));
    let drills: Vec<&Drill> = ALL.iter().copied().flatten().filter(picked).collect();
    if drills.is_empty() {
        eprintln!("no drill's name holds any of {words:?}");
        return ExitCode::FAILURE;
    }

    println!("{}", Figure::heading());
    let mut missed = 0;
    for drill in drills {
        println!("\n{}", drill.name);
        // The harness panics when something never happens, and has then printed the processes' logs.
        let figures = std::panic::catch_unwind(drill.run);
        for figure in figures.unwrap_or_else(|_| vec![Figure::count("drills that broke off", 1, 0)]) {
            println!("{figure}");
            missed += usize::from(!figure.is_met());
        }
    }
    if missed == 0 {
        println!("\nEvery target is met.");
        ExitCode::SUCCESS
    } else {
        println!("\nTargets missed: {missed}.");
        ExitCode::FAILURE
    }
}
