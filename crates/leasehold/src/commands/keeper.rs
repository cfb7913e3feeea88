//! `leasehold keeper` and `leasehold reaper`, which only a worker starts.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use leasehold_client::internal::report_death;
use leasehold_runner::Identity;
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;

use crate::connection::Connection;
use crate::exit::{Exit, Failure};
use crate::logging::Logging;

/// A service manager signals what is left of a dead worker at once, and that must not cut the report short.
const STAYS_FOR: Duration = Duration::from_secs(3);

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
        runtime.block_on(async {
            tokio::select! {
                () = report_death(&client, &dir, worker, incarnation) => {}
                Some(()) = told_to_stop() => tracing::warn!("leaving the dead worker's results in {}", dir.display()),
            }
        });
        runtime.shutdown_background();
    }
    Ok(ExitCode::SUCCESS)
}

/// A keeper may wait long for a server, and must then be as easy to stop as any process.
async fn told_to_stop() -> Option<()> {
    let mut terminate = signal(SignalKind::terminate()).ok()?;
    tokio::time::sleep(STAYS_FOR).await;
    terminate.recv().await
}

pub fn reap(Arguments { dir, logging }: Arguments) -> Exit {
    logging.start(LevelFilter::WARN);
    leasehold_runner::reap(&dir).map_err(Failure::failed)?;
    Ok(ExitCode::SUCCESS)
}
