//! The subcommands, a module each.

mod autoscale;
mod backup;
mod bench;
mod cancel;
mod check;
mod completions;
pub mod ctx;
mod delete;
mod events;
mod get;
mod hook;
mod keeper;
mod limit;
mod list;
mod local;
mod logs;
mod put;
mod queue;
mod relay;
mod retry;
mod run;
mod schedule;
mod send;
mod server;
mod servers;
mod show;
mod submit;
mod token;
mod wait;
mod why;
mod worker;
mod workers;

use futures_util::future::LocalBoxFuture;
use tokio::runtime::Builder;
use tracing::level_filters::LevelFilter;

use crate::connection::Connection;
use crate::exit::{Exit, Failure};
use crate::logging::Logging;
use crate::terminal::Format;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a job file or one command, and watch it; needs no server
    Run(run::Arguments),
    /// Schedule tasks, keeping them in a store
    Server(Service<server::Arguments>),
    /// Run tasks for a server
    Worker(Service<worker::Arguments>),
    /// Submit the rows of an outbox table in your own PostgreSQL as tasks
    Relay(Service<relay::Arguments>),
    /// Store a task, a batch or a job, and print the ids
    Submit(submit::Arguments),
    /// Check job files without running them
    Check(check::Arguments),
    /// List tasks or jobs, newest first
    List(list::Arguments),
    /// Show a task or a job
    Show(show::Arguments),
    /// Print a task's log, or its events
    Logs(logs::Arguments),
    /// Fetch the files that a task or a job has kept
    Get(get::Arguments),
    /// Send files to a server, for a task that is submitted over HTTP
    Put(put::Arguments),
    /// Watch a task or a job as `run` does; Ctrl-C leaves it running
    Watch(run::watch::Arguments),
    /// Wait for tasks or jobs to end; fails unless all succeed
    Wait(wait::Arguments),
    /// Say why a task or a job is waiting
    Why(why::Arguments),
    /// Send a message to a task, or approve one
    Send(send::Arguments),
    /// Cancel tasks or jobs
    Cancel(cancel::Arguments),
    /// Run a task or a job again, keeping what succeeded
    Retry(retry::Arguments),
    /// Erase tasks or jobs that are final
    Delete(delete::Arguments),
    /// Print what has happened, in order
    Events(events::Arguments),
    #[command(about = ctx::ABOUT)]
    Ctx(ctx::Arguments),
    /// Start tasks and jobs by cron, at an interval or at a time
    Schedule(Group<schedule::Action>),
    /// Run a command whenever a queue needs another worker
    Autoscale(Service<autoscale::Arguments>),
    /// List the workers, or drain and resume them
    Workers(workers::Arguments),
    /// List the servers and their roles
    Servers(servers::Arguments),
    /// List, pause and resume queues
    Queue(Group<queue::Action>),
    /// List, set and remove fleet-wide limits
    Limit(Group<limit::Action>),
    /// Have failures and other events posted to a URL
    Hook(Group<hook::Action>),
    /// Create, list and revoke tokens
    Token(Group<token::Action>),
    /// Measure a running server, with a worker of its own
    Bench(bench::Arguments),
    /// Copy a SQLite store, also while a server uses it
    Backup(backup::Arguments),
    /// Print a script that completes commands and options in a shell
    Completions(completions::Arguments),
    /// Serve the store in this folder with one worker, for as long as stdin is open. The SDKs start this
    #[command(hide = true)]
    Local(local::Arguments),
    #[command(name = leasehold_runner::KEEPER, hide = true)]
    Keeper(keeper::Arguments),
    #[command(name = leasehold_runner::REAPER, hide = true)]
    Reaper(keeper::Arguments),
}

/// The arguments of a command that has several actions on a server.
#[derive(clap::Args)]
pub struct Group<A: clap::Subcommand> {
    #[command(subcommand)]
    action: A,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

/// The arguments of a command that runs for long.
#[derive(clap::Args)]
pub struct Service<A: clap::Args> {
    #[command(flatten)]
    arguments: A,
    #[command(flatten)]
    logging: Logging,
}

impl Command {
    /// Each command picks its runtime here, since the keeper must have none.
    pub fn run(self) -> Exit {
        match self {
            Self::Run(arguments) => as_host(run::run(arguments)),
            Self::Server(Service { arguments, logging }) => {
                as_service(logging, Builder::new_multi_thread(), server::run(arguments))
            }
            Self::Autoscale(Service { arguments, logging }) => {
                as_service(logging, Builder::new_current_thread(), autoscale::run(arguments))
            }
            Self::Worker(Service { arguments, logging }) => {
                as_service(logging, Builder::new_current_thread(), worker::run(arguments))
            }
            Self::Relay(Service { arguments, logging }) => {
                as_service(logging, Builder::new_current_thread(), relay::run(arguments))
            }
            Self::Submit(arguments) => as_client(submit::run(arguments)),
            Self::Check(arguments) => check::run(arguments),
            Self::List(arguments) => as_client(list::run(arguments)),
            Self::Show(arguments) => as_client(show::run(arguments)),
            Self::Logs(arguments) => as_client(logs::run(arguments)),
            Self::Get(arguments) => as_client(get::run(arguments)),
            Self::Put(arguments) => as_client(put::run(arguments)),
            Self::Watch(arguments) => as_client(run::watch::run(arguments)),
            Self::Wait(arguments) => as_client(wait::run(arguments)),
            Self::Why(arguments) => as_client(why::run(arguments)),
            Self::Send(arguments) => as_client(send::run(arguments)),
            Self::Cancel(arguments) => as_client(cancel::run(arguments)),
            Self::Retry(arguments) => as_client(retry::run(arguments)),
            Self::Delete(arguments) => as_client(delete::run(arguments)),
            Self::Events(arguments) => as_client(events::run(arguments)),
            Self::Hook(arguments) => as_client(hook::run(arguments)),
            Self::Ctx(arguments) => ctx::run(arguments),
            Self::Schedule(arguments) => as_client(schedule::run(arguments)),
            Self::Workers(arguments) => as_client(workers::run(arguments)),
            Self::Servers(arguments) => as_client(servers::run(arguments)),
            Self::Queue(arguments) => as_client(queue::run(arguments)),
            Self::Limit(arguments) => as_client(limit::run(arguments)),
            Self::Token(arguments) => as_client(token::run(arguments)),
            Self::Bench(arguments) => as_client(bench::run(arguments)),
            Self::Backup(arguments) => as_client(backup::run(arguments)),
            Self::Completions(arguments) => completions::run(arguments),
            Self::Local(arguments) => as_host(local::run(arguments)),
            Self::Keeper(arguments) => keeper::keep(arguments),
            Self::Reaper(arguments) => keeper::reap(arguments),
        }
    }
}

/// Runs a command that mostly waits for a server: on one thread, and logging only warnings.
fn as_client(command: impl Future<Output = Exit>) -> Exit {
    Logging::default().start(LevelFilter::WARN);
    block_on(Builder::new_current_thread(), Box::pin(command))
}

/// Runs a command that may bring its own server and worker: on every core, and logging only warnings.
fn as_host(command: impl Future<Output = Exit>) -> Exit {
    Logging::default().start(LevelFilter::WARN);
    block_on(Builder::new_multi_thread(), Box::pin(command))
}

/// Runs a server or a worker, logging what happens. A worker leaves the cores to its commands.
fn as_service(logging: Logging, runtime: Builder, command: impl Future<Output = Exit>) -> Exit {
    logging.start(LevelFilter::INFO);
    block_on(runtime, Box::pin(command))
}

/// With the box, the runtime's own loop is compiled once, and not again for each command.
fn block_on(mut builder: Builder, command: LocalBoxFuture<'_, Exit>) -> Exit {
    let runtime = (builder.enable_all().build())
        .map_err(|error| Failure::failed(format!("cannot start the runtime: {error}")))?;
    let exit = runtime.block_on(command);
    // A blocking call, such as a name lookup, must not hold up the exit.
    runtime.shutdown_background();
    exit
}
