//! The subcommands, a module each.

mod keeper;
mod servers;
mod worker;

use tracing::level_filters::LevelFilter;

use crate::exit::{Exit, Failure};
use crate::logging;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run tasks for a server
    Worker(worker::Arguments),
    /// List the servers and their roles
    Servers(servers::Arguments),
    #[command(name = leasehold_runner::KEEPER, hide = true)]
    Keeper(keeper::Arguments),
    #[command(name = leasehold_runner::REAPER, hide = true)]
    Reaper(keeper::Arguments),
}

impl Command {
    /// Each command picks its runtime here, since the keeper must have none.
    pub fn run(self) -> Exit {
        match self {
            Self::Worker(arguments) => as_service(worker::run(arguments)),
            Self::Keeper(arguments) => keeper::keep(arguments),
            Self::Reaper(arguments) => keeper::reap(arguments),
            Self::Servers(arguments) => as_client(servers::run(arguments)),
        }
    }
}

/// Runs a command that mostly waits for a server: on one thread, and logging only warnings.
fn as_client(command: impl Future<Output = Exit>) -> Exit {
    block_on(tokio::runtime::Builder::new_current_thread(), LevelFilter::WARN, command)
}

/// Runs a server or a worker: on every core, and logging what happens.
fn as_service(command: impl Future<Output = Exit>) -> Exit {
    block_on(tokio::runtime::Builder::new_multi_thread(), LevelFilter::INFO, command)
}

fn block_on(
    mut builder: tokio::runtime::Builder,
    level: LevelFilter,
    command: impl Future<Output = Exit>,
) -> Exit {
    logging::start(level);
    let runtime = (builder.enable_all().build())
        .map_err(|error| Failure::failed(format!("cannot start the runtime: {error}")))?;
    let exit = runtime.block_on(command);
    // A blocking call, such as a name lookup, must not hold up the exit.
    runtime.shutdown_background();
    exit
}
