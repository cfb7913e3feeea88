//! What a quiet tenant sees while a loud one does the costliest things that the API allows.
//!
//! Each case gets fresh servers, two tenants with tokens of their own, and a bounded time.

mod backlogs;
mod loud;
mod quiet;
mod reads;
mod replies;
mod sizes;
mod stage;
mod stores;

use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use self::backlogs::StartCost;
use self::quiet::Quiet;
use self::stage::{Setup, Stage};
use crate::Result;
use crate::figures::MIB;

const SLOWEST_SUBMIT: Duration = Duration::from_millis(500);
const MOST_MEMORY: u64 = 1 << 30;
/// How many times as much a start may cost behind the large backlog as behind the small one.
const MOST_GROWTH: f64 = 3.0;
/// Admits the large backlog where the default bound does not.
const ROOM: [&str; 2] = ["--max-unfinished-bytes", "64GiB"];

#[derive(clap::Args)]
pub struct Arguments {
    /// Run only these cases [default: all]
    #[arg(value_name = "CASE", value_parser = CASES.iter().map(|case| case.name).collect::<Vec<_>>())]
    cases: Vec<String>,
    /// Multiplies the size of each case. At 1 it is a size that was seen to harm the first release
    #[arg(long, value_name = "FACTOR", default_value_t = 10.0)]
    scale: f64,
    /// How long the loud tenant may go on building up one case, in seconds
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    patience: u16,
}

struct Case {
    name: &'static str,
    setup: Setup,
    /// What the loud tenant does. An error is a miss.
    act: fn(&mut Stage) -> Result<()>,
}

const fn case(name: &'static str, setup: Setup, act: fn(&mut Stage) -> Result<()>) -> Case {
    Case { name, setup, act }
}

const CASES: &[Case] = &[
    case("merged-env", Setup::Defaults, sizes::merged_env),
    case("takeover", Setup::Replicas, stores::takeover),
    case("shared-input", Setup::Defaults, sizes::shared_input),
    case("shared-env", Setup::Defaults, sizes::shared_env),
    case("fan-out", Setup::FewUnfinished, sizes::fan_out),
    case("retry", Setup::FewUnfinished, sizes::retry),
    case("queues", Setup::Defaults, sizes::queues),
    case("tenants", Setup::Defaults, sizes::tenants),
    case("large-needs", Setup::Defaults, replies::large_needs),
    case("large-commands", Setup::Defaults, replies::large_commands),
    case("many-attempts", Setup::Defaults, replies::many_attempts),
    case("limits", Setup::SharedWorkers, backlogs::limits),
    case("own-limits", Setup::Defaults, backlogs::limits),
    case("labels", Setup::SharedWorkers, backlogs::labels),
    case("own-labels", Setup::Defaults, backlogs::labels),
    case("demands", Setup::SharedWorkers, backlogs::demands),
    case("own-demands", Setup::Defaults, backlogs::demands),
    case("why", Setup::Defaults, reads::why),
    case("lists", Setup::ShortRetention, reads::lists),
    case("waits", Setup::Defaults, reads::waits),
    case("unread", Setup::Defaults, reads::unread),
    case("full-disk", Setup::SmallDisk, stores::full_disk),
    case("cleanup", Setup::Defaults, replies::cleanup),
];

pub fn run(arguments: &Arguments) -> Result<()> {
    let chosen =
        |case: &&Case| arguments.cases.is_empty() || arguments.cases.iter().any(|name| name == case.name);
    let (mut missed, mut starts) = (Vec::new(), Vec::new());
    println!(
        "{:15} {:>8} {:>17} {:>11} {:>16} {:>7}  target",
        "case", "submits", "slowest submit, s", "leases lost", "peak memory, MiB", "took, s"
    );
    for case in CASES.iter().filter(chosen) {
        // The testkit panics where a server does not start or answer, which must not hide the other cases.
        let measured = std::panic::catch_unwind(AssertUnwindSafe(|| measure(case, arguments, &mut starts)));
        match measured.unwrap_or_else(|_| Err("a server did not start or answer".into())) {
            Ok(true) => {}
            Ok(false) => missed.push(case.name.to_owned()),
            Err(error) => {
                println!("{:15} NOT MEASURED: {error}", case.name);
                missed.push(case.name.to_owned());
            }
        }
    }
    if !starts.is_empty() {
        println!(
            "\n{:26} {:>8} {:>9} {:>9} {:>9} {:>6}  target",
            "cost of", "behind", "ms", "behind", "ms", "times"
        );
    }
    for (case, StartCost { what, small, large, is_whole }) in starts {
        let name = format!("{case}: {what}");
        let growth = large.cost.div_duration_f64(small.cost);
        let [few, many] = [small.cost, large.cost].map(|cost| cost.as_secs_f64() * 1000.0);
        let met = is_whole && growth <= MOST_GROWTH;
        println!(
            "{name:26} {:8} {few:9.2} {:9} {many:9.2} {growth:6.1}  {}",
            small.backlog,
            large.backlog,
            verdict(met)
        );
        if !met {
            missed.push(name);
        }
    }
    if !missed.is_empty() {
        eprintln!("\nMissed: {}", missed.join("; "));
        // Every case has ended its processes by now.
        std::process::exit(1);
    }
    Ok(())
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}

/// Runs a case and prints its row. Returns whether it met the target.
fn measure(case: &Case, arguments: &Arguments, starts: &mut Vec<(&'static str, StartCost)>) -> Result<bool> {
    let began = Instant::now();
    let patience = Duration::from_secs(arguments.patience.into());
    let mut stage = Stage::set(case.setup, &[], arguments.scale, patience)?;
    let quiet = Quiet::start(&stage)?;
    let acted = (case.act)(&mut stage);
    let seen = quiet.finish();
    let memory = stage.peak_memory();

    let faults: Vec<String> =
        acted.err().map(|error| error.to_string()).into_iter().chain(seen.fault).collect();
    let met = faults.is_empty() && seen.slowest <= SLOWEST_SUBMIT && seen.lost == 0 && memory < MOST_MEMORY;
    println!(
        "{:15} {:8} {:17.3} {:11} {:16.0} {:7.0}  {}",
        case.name,
        seen.submits,
        seen.slowest.as_secs_f64(),
        seen.lost,
        memory as f64 / MIB,
        began.elapsed().as_secs_f64(),
        verdict(met)
    );
    for note in stage.loud.notes() {
        println!("    {note}");
    }
    for fault in faults {
        println!("    FAULT: {fault}");
    }
    if stage.starts.iter().any(|cost| !cost.is_whole) {
        println!("    the cost of a start is from a second run, alone and with {}", ROOM.join(" "));
        drop(stage);
        stage = Stage::set(case.setup, &ROOM, arguments.scale, patience)?;
        (case.act)(&mut stage)?;
    }
    starts.extend(stage.starts.drain(..).map(|cost| (case.name, cost)));
    Ok(met)
}
