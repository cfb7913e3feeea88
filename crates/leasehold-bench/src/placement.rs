//! How much dispatch slows down when the ready tasks are awkward.
//!
//! The tasks do nothing and are submitted to a paused queue. The clock runs from its resumption until
//! the store shows that all have succeeded.

use std::sync::Arc;
use std::time::Duration;

use leasehold_client::{Kind, LimitSpec, TaskSpec, TaskState, Worker};
use tokio::sync::Semaphore;

use crate::Result;
use crate::rig::{Cost, Rig};

const NOTHING: Kind<(), ()> = Kind::new("nothing");
const BATCH: usize = 5000;
const BLOCKED: usize = 100_000;
const TENANTS: usize = 10_000;
const SHAPES: usize = 1000;
const MANY_SLOTS: u32 = 1000;
/// How many tasks run at once in the cases where room is scarce.
const FEW: u32 = 32;
const MIB: u64 = 1 << 20;
/// The shapes ask for between this much memory and `SHAPES` MiB more.
const LEAST_MEMORY: u64 = 1000 * MIB;

#[derive(clap::Args)]
pub struct Arguments {
    /// How many tasks to time in each case
    #[arg(long, value_name = "N", default_value_t = 100_000)]
    tasks: usize,
    /// How often to run each case; the median is shown
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
}

#[derive(Clone, Copy)]
struct Case {
    name: &'static str,
    task: fn(usize) -> TaskSpec,
    /// How many tasks of a higher priority can never start: half for a limit, half for a label.
    blocked: usize,
    slots: u32,
    memory: u64,
}

fn shaped(number: usize) -> TaskSpec {
    // The stride is prime, so that neighbours in the queue differ widely and every shape comes up.
    NOTHING.task(&()).resource("memory", LEAST_MEMORY + (number * 617 % SHAPES) as u64 * MIB)
}

const PLAIN: Case =
    Case { name: "plain", task: |_| NOTHING.task(&()), blocked: 0, slots: MANY_SLOTS, memory: 1 << 50 };

/// The first case of each group is what the others are compared with.
const GROUPS: [&[Case]; 2] = [
    &[
        PLAIN,
        Case { name: "100,000 blocked tasks", blocked: BLOCKED, ..PLAIN },
        Case {
            name: "10,000 tenants",
            task: |number| NOTHING.task(&()).tenant(format!("tenant-{}", number % TENANTS)),
            ..PLAIN
        },
        Case { name: "1,000 shapes", task: shaped, ..PLAIN },
    ],
    &[
        Case { name: "plain, 32 slots", slots: FEW, ..PLAIN },
        Case {
            name: "1,000 shapes, memory for 32",
            task: shaped,
            memory: FEW as u64 * (LEAST_MEMORY + SHAPES as u64 / 2 * MIB),
            ..PLAIN
        },
    ],
];

pub async fn run(Arguments { tasks, rounds }: Arguments) -> Result<()> {
    println!("{:28} {:>9} {:>9} {:>20}", "case", "tasks/s", "of plain", "server CPU, µs/task");
    for group in GROUPS {
        // The cases alternate, so that a slow spell of the machine does not fall on one alone.
        let mut costs = vec![Vec::new(); group.len()];
        for _ in 0..rounds {
            for (case, costs) in group.iter().zip(&mut costs) {
                costs.push(measure(case, tasks).await?);
            }
        }
        let medians: Vec<Cost> = costs.into_iter().map(median).collect();
        for (case, cost) in group.iter().zip(&medians) {
            let rate = tasks as f64 / cost.time.as_secs_f64();
            let share = medians[0].time.div_duration_f64(cost.time);
            let cpu = cost.server_cpu.as_micros() as f64 / tasks as f64;
            println!("{:28} {rate:9.0} {share:9.2} {cpu:20.1}", case.name);
        }
    }
    Ok(())
}

fn median(mut costs: Vec<Cost>) -> Cost {
    costs.sort_by_key(|cost| cost.time);
    costs[costs.len() / 2]
}

async fn measure(case: &Case, tasks: usize) -> Result<Cost> {
    let mut rig = Rig::start()?;
    let client = rig.client.clone();
    client.pause_queue("default").await?;
    let mut closed = LimitSpec::default();
    closed.concurrency = Some(0);
    client.set_limit("closed", closed).await?;
    let blocked = (0..case.blocked).map(|number| {
        let task = NOTHING.task(&()).priority(1);
        if number % 2 == 0 { task.limit("closed") } else { task.label("os", "none") }
    });
    for batch in blocked.chain((0..tasks).map(case.task)).collect::<Vec<_>>().chunks(BATCH) {
        client.submit_batch(batch).await?;
    }

    let runs = Arc::new(Semaphore::new(0));
    let counter = runs.clone();
    let worker = Worker::builder(&client).slots(case.slots).resource("memory", case.memory);
    rig.add_worker(worker.handle(NOTHING, move |_, ()| {
        counter.add_permits(1);
        async { Ok(()) }
    }))?;
    let dispatch = async {
        client.resume_queue("default").await?;
        runs.acquire_many(tasks.try_into()?).await?.forget();
        while client.stats().await?.tasks[TaskState::Succeeded] < tasks as u64 {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        Ok(())
    };
    let cost = rig.measure(dispatch).await?;
    match runs.available_permits() {
        0 => Ok(cost),
        extra => Err(format!("{}: {extra} more runs than tasks", case.name).into()),
    }
}
