//! `leasehold local`: the server and the worker that a program with an SDK brings with it when there is no other.

use std::io::Write;
use std::num::NonZeroU32;
use std::process::ExitCode;

use leasehold_client::internal::Folder;
use leasehold_client::{Client, Json, Worker};
use leasehold_model::limits::LOG_HALF_BYTES;
use leasehold_runner::{Confinement, HostCommand};
use serde::Serialize;
use tokio::sync::oneshot;

use crate::command_worker::{CommandWorker, LOCAL_CACHE_BYTES, Repertoire};
use crate::connection::PATIENCE;
use crate::embedded::{RunServer, Store};
use crate::exit::{Exit, Failure};
use crate::signals::Interrupts;

#[derive(clap::Args)]
pub struct Arguments {
    /// The command that starts a host
    #[arg(long, value_name = "SHELL_COMMAND")]
    host: String,
    /// How many hosts there are
    #[arg(long, value_name = "N", default_value = "1", value_parser = super::worker::processes)]
    processes: NonZeroU32,
    /// How many tasks run at once [default: the number of cores]
    #[arg(long, value_name = "N")]
    slots: Option<NonZeroU32>,
    /// A folder with a file for each secret that tasks may ask for
    #[arg(long, env = "LEASEHOLD_SECRETS", value_name = "DIR", value_parser = crate::settings::path)]
    secrets: Option<std::path::PathBuf>,
}

/// The one line on stdout.
#[derive(Serialize)]
struct Announcement<'a> {
    server: &'a str,
    token: &'a str,
    store: String,
    /// Whether another process serves the store, so that this one has started nothing.
    joined: bool,
}

fn announce(server: &str, token: &str, store: Store, joined: bool) -> Result<(), Failure> {
    let announcement = Announcement { server, token, store: store.to_string(), joined };
    let line = serde_json::to_string(&announcement).map_err(Failure::failed)?;
    writeln!(std::io::stdout(), "{line}").map_err(Failure::failed)
}

/// Ends when stdin does, as it does however the program that has started this one ends.
fn end_of_stdin() -> oneshot::Receiver<()> {
    let (ended, end) = oneshot::channel();
    // A runtime would wait for a read of its own before it let the process exit.
    std::thread::spawn(move || {
        let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        drop(ended);
    });
    end
}

pub async fn run(arguments: Arguments) -> Exit {
    let store = Store::apart_from_servers();
    let started = match store.running_url() {
        None => RunServer::start(store, 2 * LOG_HALF_BYTES).await,
        Some(_) => {
            Err(Failure::failed(format!("the process that was serving {store} has just ended: try again")))
        }
    };
    let server = match (started, store.running_url()) {
        (Ok(server), _) => server,
        (Err(_), Some(url)) => {
            return announce(&url, &store.token()?, store, true).map(|()| ExitCode::SUCCESS);
        }
        (Err(failure), None) => return Err(failure),
    };
    let served = work_for(&server, arguments).await;
    server.server.shutdown().await;
    served.map(|()| ExitCode::SUCCESS)
}

async fn work_for(
    server: &RunServer,
    Arguments { host, processes, slots, secrets }: Arguments,
) -> Result<(), Failure> {
    let (url, token, store) = (server.server.url(), server.token.as_str(), server.store);
    let connection =
        Json::from_value(&serde_json::json!({"server": url, "token": token})).map_err(Failure::failed)?;
    let repertoire = Repertoire {
        // Commands that `leasehold run` has left in the store are not this program's to run.
        confinement: Some(Confinement::allowing([])),
        hosts: Some(HostCommand { taken_kinds: Vec::new(), script: host, processes, connection }),
        follows_hosts: true,
        ..Repertoire::default()
    };
    let builder = Worker::builder(&Client::builder(url).token(token).retry_for(PATIENCE).build()?)
        .work_apart()
        .cache_size(LOCAL_CACHE_BYTES);
    let builder = slots.into_iter().fold(builder, |builder, slots| builder.slots(slots.get()));
    let builder = secrets.into_iter().fold(builder, |builder, folder| builder.secrets(folder));
    let (mut interrupts, end_of_stdin) = (Interrupts::catch()?, end_of_stdin());
    let mut told_to_end = std::pin::pin!(async {
        tokio::select! {
            _ = interrupts.next() => Ok(()),
            _ = end_of_stdin => Ok(()),
            cause = server.server.failed() => Err(Failure::failed(cause)),
        }
    });
    let worker = tokio::select! {
        worker = CommandWorker::start(builder, Folder::open(store.path("worker"))?, repertoire, None) => worker?,
        ended = &mut told_to_end => return ended,
    };
    let control = worker.control();
    let mut working = std::pin::pin!(worker.run(Worker::run));
    let ended = match announce(url, token, store, false) {
        Ok(()) => tokio::select! {
            ended = &mut working => return ended,
            ended = &mut told_to_end => ended,
        },
        unheard => unheard,
    };
    control.stop();
    ended.and(working.await)
}
