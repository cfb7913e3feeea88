//! Whether memory and the store's size level off under a steady load and a short `--retain`.

use std::time::Duration;

use crate::Result;
use crate::figures::MIB;
use crate::rig::{IDLE, Rig, Store};

const BATCH: usize = 1000;
const BATCHES_PER_SECOND: u32 = 10;
const READINGS: u32 = 8;

#[derive(clap::Args)]
pub struct Arguments {
    /// How long each of the eight stretches lasts
    #[arg(long, value_name = "N", default_value_t = 10)]
    seconds: u32,
    #[arg(long, default_value = "sqlite")]
    store: Store,
}

fn store_bytes(rig: &Rig) -> Result<u64> {
    match &rig.postgres {
        Some(postgres) => {
            Ok(postgres.sql(&postgres.url(), "SELECT pg_database_size(current_database())").trim().parse()?)
        }
        None => std::fs::read_dir(rig.cluster.store())?.map(|file| Ok(file?.metadata()?.len())).sum(),
    }
}

pub async fn run(Arguments { seconds, store }: Arguments) -> Result<()> {
    let mut rig = Rig::on(store, &["--retain", "5s"])?;
    let worker = rig.idle_worker().0;
    rig.add_worker(worker)?;
    let (mut ticks, mut submitted) = (tokio::time::interval(Duration::from_secs(1) / BATCHES_PER_SECOND), 0);
    println!(
        "{:>7} {:>10} {:>9} {:>17} {:>11}",
        "seconds", "submitted", "retained", "peak memory, MiB", "store, MiB"
    );
    for reading in 1..=READINGS {
        for _ in 0..seconds * BATCHES_PER_SECOND {
            ticks.tick().await;
            rig.client
                .submit_batch(
                    (submitted..submitted + BATCH).map(|number| IDLE.task(&format!("{number:062}"))),
                )
                .await?;
            submitted += BATCH;
        }
        let (retained, memory) =
            (rig.client.stats().await?.tasks.total(), rig.server.pid().peak_memory() as f64 / MIB);
        println!(
            "{:7} {submitted:10} {retained:9} {memory:17.0} {:11.0}",
            reading * seconds,
            store_bytes(&rig)? as f64 / MIB
        );
    }
    Ok(())
}
