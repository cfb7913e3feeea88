//! `leasehold keeper` and `leasehold reaper`, which only a worker starts.

use std::path::PathBuf;
use std::process::ExitCode;

use leasehold_client::internal::report_death;
use leasehold_runner::Identity;
use tracing::level_filters::LevelFilter;

use crate::connection::Connection;
use crate::exit::{Exit, Failure};
use crate::logging::Logging;

#[derive(clap::Args)]
pub struct Arguments {
    /// The worker's folder
    dir: PathBuf,
    #[command(flatten)]
    logging: Logging,
}

pub fn keep(Arguments { dir, logging }: Arguments) -> Exit {
    logging.start(LevelFilter::WARN);
    let dead = leasehold_runner::keep(&dir).map_err(Failure::failed)?;
    if let Some(Identity { worker, incarnation, contact: Some(contact) }) = dead {
        let client = serde_json::from_str::<Connection>(&contact).map_err(Failure::failed)?.client()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(Failure::failed)?;
        runtime.block_on(report_death(&client, &dir, worker, incarnation));
        runtime.shutdown_background();
    }
    Ok(ExitCode::SUCCESS)
}

pub fn reap(Arguments { dir, logging }: Arguments) -> Exit {
    logging.start(LevelFilter::WARN);
    leasehold_runner::reap(&dir).map_err(Failure::failed)?;
    Ok(ExitCode::SUCCESS)
}
