//! `leasehold autoscale`. It only starts workers. They leave by themselves, with `--exit-when-idle`.

mod plan;

use std::io;
use std::process::{ExitCode, ExitStatus, Stdio};
use std::time::Duration;

use leasehold_client::{Client, Error, WorkerInfo, code, parse_duration};
use leasehold_model::format_duration;
use leasehold_model::wording::plural;
use tokio::process::Command;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use self::plan::{Finding, Plan};
use crate::connection::Connection;
use crate::exit::{Exit, Failure};
use crate::signals::Interrupts;

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// After an outage workers need a moment to come back, and must not be taken for missing meanwhile.
const SETTLING: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[command(
    after_help = "The command gets LEASEHOLD_SERVER, LEASEHOLD_QUEUE, LEASEHOLD_SLOTS and a new LEASEHOLD_NAME, which `leasehold worker` reads. It may \
                        exit once it has asked for a worker, as sbatch does, or be the worker."
)]
pub struct Arguments {
    /// The queue whose tasks need workers
    #[arg(long, value_parser = one_queue)]
    queue: String,
    /// The most workers that the queue may have, counting those that have yet to join
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max: u32,
    /// The shell command that starts one worker
    #[arg(long, value_name = "SHELL_COMMAND", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    start: String,
    /// How many tasks one such worker runs at once [default: as the first that joins]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    slots: Option<u32>,
    /// How long a worker may take to join, after which its start counts as failed
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = parse_duration)]
    join_timeout: Duration,
    #[command(flatten)]
    connection: Connection,
}

/// A worker would take a name with a comma for several.
fn one_queue(text: &str) -> Result<String, &'static str> {
    if text.contains(',') { Err("run one autoscale for each queue") } else { Ok(text.trim().into()) }
}

struct Scaler {
    arguments: Arguments,
    client: Client,
    plan: Plan,
    began: Instant,
    /// The commands that are running. Each ends with its worker's name.
    commands: JoinSet<(String, io::Result<ExitStatus>)>,
}

pub async fn run(arguments: Arguments) -> Exit {
    let (client, mut interrupts) = (arguments.connection.client()?, Interrupts::catch()?);
    let plan = Plan::new(arguments.max.into(), arguments.slots.map(u64::from), arguments.join_timeout);
    tracing::info!("watching the queue {:?}, for up to {}", arguments.queue, plural(plan.most, "worker"));
    let mut scaler = Scaler { arguments, client, plan, began: Instant::now(), commands: JoinSet::new() };
    // The commands that it has started go on.
    tokio::select! {
        failure = scaler.serve() => Err(failure),
        _ = interrupts.next() => Ok(ExitCode::SUCCESS),
    }
}

impl Scaler {
    async fn serve(&mut self) -> Failure {
        let (mut next_look, mut is_out_of_touch, mut has_settled) = (Instant::now(), false, false);
        loop {
            tokio::select! {
                biased;
                Some(Ok((name, ended))) = self.commands.join_next() => {
                    self.note_end(&name, ended);
                    continue;
                }
                () = sleep_until(next_look) => next_look = Instant::now() + LOOK_EVERY,
            }
            match self.read().await {
                Err(error) if is_final(&error) => return error.into(),
                Err(error) if !std::mem::replace(&mut is_out_of_touch, true) => {
                    tracing::warn!("starting no workers until a server answers: {error}");
                }
                Err(_) => {}
                // A slow answer may have waited out an outage. If the next is slow too, that is the link.
                Ok(_)
                    if std::mem::take(&mut is_out_of_touch)
                        || (Instant::now() > next_look && !has_settled) =>
                {
                    (next_look, has_settled) = (Instant::now() + SETTLING, true);
                }
                Ok((workers, startable)) => {
                    has_settled = false;
                    self.act(workers, startable);
                }
            }
        }
    }

    /// The workers come first. One that joins between the two is then still counted on, and what it takes is not.
    async fn read(&self) -> Result<(Vec<WorkerInfo>, u64), Error> {
        let (queue, mut workers) = (&self.arguments.queue, self.client.known_workers().await?);
        workers.retain(|worker| worker.queues.contains(queue));
        Ok((workers, self.client.queue_demand(queue).await?.startable))
    }

    fn act(&mut self, workers: Vec<WorkerInfo>, startable: u64) {
        let (gone, workers): (Vec<_>, Vec<_>) = workers.into_iter().partition(|worker| worker.gone.is_some());
        for WorkerInfo { name, .. } in gone {
            if self.plan.awaits(&name) {
                self.plan.note_failure(&name, self.began.elapsed());
                tracing::warn!("{name:?} has died as soon as it joined");
            }
        }
        let Finding { joined, overdue, wanted } = self.plan.look(&workers, startable, self.began.elapsed());
        joined.iter().for_each(|name| tracing::info!("{name:?} has joined"));
        for name in overdue {
            tracing::warn!("{name:?} has not joined within --join-timeout, and is no longer counted on");
        }
        for _ in 0..wanted {
            let stem = String::from_iter(self.arguments.queue.chars().take(40));
            let name = format!("{stem}-{:08x}", rand::random::<u32>());
            tracing::info!("starting {name:?}, since {} could start", plural(startable, "task"));
            self.start(name);
        }
    }

    fn start(&mut self, name: String) {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", "--", &self.arguments.start]).stdin(Stdio::null()).process_group(0);
        command.env("LEASEHOLD_NAME", &name).env("LEASEHOLD_QUEUE", &self.arguments.queue);
        command.env("LEASEHOLD_SERVER", self.arguments.connection.urls());
        command.envs(self.arguments.slots.map(|slots| ("LEASEHOLD_SLOTS", slots.to_string())));
        self.plan.note_start(name.clone(), self.began.elapsed());
        self.commands.spawn(async move { (name, command.status().await) });
    }

    fn note_end(&mut self, name: &str, ended: io::Result<ExitStatus>) {
        let cause = match ended {
            Ok(status) if status.success() => return,
            Ok(status) => status.to_string(),
            Err(error) => error.to_string(),
        };
        let pause = Duration::from_secs(
            self.plan.note_failure(name, self.began.elapsed()).as_secs_f64().ceil() as u64,
        );
        tracing::warn!(
            "--start has failed for {name:?} ({cause}); the next start is in {}",
            format_duration(pause)
        );
    }
}

/// Whether waiting would not help.
fn is_final(error: &Error) -> bool {
    matches!(error, Error::Invalid(_))
        || matches!(
            error.code(),
            Some(code::UNAUTHENTICATED | code::FORBIDDEN | code::INVALID | code::NOT_FOUND)
        )
}
