//! Counts the primes below a million with a job whose edges the compiler checks.

use std::ops::Range;

use leasehold_client::{Client, DEFAULT_SERVER, JobBuilder, JobState, Kind, TaskQuery, Worker};

const SPLIT: Kind<u32, Vec<Range<u32>>> = Kind::new("split-range");
const COUNT: Kind<Range<u32>, usize> = Kind::new("count-primes");
const SUM: Kind<Vec<usize>, usize> = Kind::new("sum");

fn split(end: u32) -> Vec<Range<u32>> {
    const PART: u32 = 100_000;
    (0..end.div_ceil(PART)).map(|part| part * PART..end.min((part + 1).saturating_mul(PART))).collect()
}

fn count_primes(range: Range<u32>) -> usize {
    range.filter(|&n| n >= 2 && (2..n.isqrt() + 1).all(|divisor| n % divisor != 0)).count()
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = std::env::var("LEASEHOLD_SERVER").unwrap_or(DEFAULT_SERVER.into());
    let client = Client::new(&url)?;

    let worker = Worker::builder(&client)
        .handle(SPLIT, |_, end| async move { Ok(split(end)) })
        .handle(COUNT, |_, range| async { Ok(tokio::task::spawn_blocking(|| count_primes(range)).await?) })
        .handle(SUM, |_, counts| async move { Ok(counts.iter().sum()) })
        .build()?;
    tokio::spawn(worker.run());

    let mut job = JobBuilder::new("primes");
    let ranges = job.task("split", SPLIT, &1_000_000);
    let counts = job.each("count", COUNT, &ranges);
    job.task("sum", SUM, &counts);

    let job = client.submit_job(job.build()?).await?;
    if client.wait_job(job.id).await?.state != JobState::Succeeded {
        return Err(format!("the job did not succeed: see `leasehold show {}`", job.id).into());
    }
    let mut query = TaskQuery::default().job(job.id);
    let sum = loop {
        let page = client.tasks(&query).await?;
        match page.items.into_iter().find(|task| task.name.as_deref() == Some("sum")) {
            Some(sum) => break sum,
            None => query = query.cursor(page.next.ok_or("no task is named sum")?),
        }
    };
    println!("{} primes", client.task(sum.id).await?.output.unwrap_or_default());
    Ok(())
}
