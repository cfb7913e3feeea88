//! `leasehold run`: submit work and watch it, serving it too if no server is there.

mod history;
mod leftovers;
mod local;
mod progress;
mod report;
mod screen;
mod single;
mod stall;

use std::path::Path;
use std::process::ExitCode;

use leasehold_client::Client;
use tokio::sync::SetOnce;

use self::history::Start;
use self::local::Local;
use self::screen::Screen;
use crate::connection::Connection;
use crate::exit::{Exit, Failure};
use crate::id::Id;
use crate::signals::Interrupts;
use crate::terminal::{Format, note, text};
use crate::work::{Work, WorkArguments};

#[derive(clap::Args)]
pub struct Arguments {
    /// Continue the file's last job, keeping the tasks that succeeded
    #[arg(long, requires = "file", conflicts_with = "command")]
    resume: bool,
    /// With no server: how many tasks to run at once [default: the number of cores]
    #[arg(long, env = "LEASEHOLD_SLOTS", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    slots: Option<u32>,
    #[command(flatten)]
    work: WorkArguments,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

/// What the parts of one run share.
struct Run {
    client: Client,
    format: Format,
    screen: Screen,
    /// The URL of the server in this process, if that is the one in use.
    embedded: Option<String>,
    /// What an interrupt cancels.
    started: SetOnce<Id>,
    /// The exit status that an interrupt has called for.
    interrupted: SetOnce<ExitCode>,
}

pub async fn run(Arguments { resume, slots, work: mut given, format, connection }: Arguments) -> Exit {
    let alone = connection.is_alone().await;
    if alone && let Some(workdir) = &mut given.options.workdir {
        *workdir = local::absolute(Path::new(workdir))?;
    }
    let mut work = given.read()?;
    history::mark(&mut work, alone)?;

    if alone {
        run_here(work, resume, slots, format).await
    } else {
        run_on(&connection, work, resume, format).await
    }
}

async fn run_on(connection: &Connection, work: Work, resume: bool, format: Format) -> Exit {
    let client = connection.patient_client()?;
    client.servers().await?;
    note(format_args!("Using the server at {} and its workers.", text::safe(&connection.urls())));
    let start = history::find(&client, &work, resume).await?;
    Run::new(client, format, None).carry_out(work, start, async { Ok(()) }).await
}

async fn run_here(mut work: Work, resume: bool, slots: Option<u32>, format: Format) -> Exit {
    let mut local = Local::serve(&mut work).await?;
    let start = history::find(&local.client, &work, resume).await?;
    let survey = leftovers::survey(&local.client, start.resumed()).await?;
    if survey.foreign > 0 {
        local = local.reserve_old_leases().await?;
    }
    let run = Run::new(local.client.clone(), format, Some(local.url()));
    let main = async {
        let queues = leftovers::clear_the_way(&run, &mut work, start.resumed(), survey).await?;
        // The worker comes last, so that it gets a resumed job's tasks only as they have been edited.
        run.carry_out(work, start, local.start_worker(queues, slots)).await
    };
    let status = tokio::select! {
        exit = main => exit?,
        failure = local.failed() => return Err(failure),
    };
    local.shutdown().await?;
    Ok(status)
}

impl Run {
    fn new(client: Client, format: Format, embedded: Option<String>) -> Self {
        let (started, interrupted) = Default::default();
        Self { client, format, screen: Screen::new(), embedded, started, interrupted }
    }

    /// `once_stored` is awaited between submitting the work and watching it.
    async fn carry_out(
        &self,
        work: Work,
        start: Start,
        once_stored: impl Future<Output = Result<(), Failure>>,
    ) -> Exit {
        let mut interrupts = Interrupts::catch()?;
        let main = async {
            match work {
                Work::Task(task) => {
                    let submitted = self.client.submit(task).await?;
                    let _ = self.started.set(Id::Task(submitted.id));
                    once_stored.await?;
                    single::watch(self, submitted).await
                }
                Work::Job { job: spec, .. } => {
                    let job = start.begin(self, &spec).await?;
                    let _ = self.started.set(Id::Job(job.id));
                    once_stored.await?;
                    let job = progress::watch(self, job).await?;
                    report::print(self, &job, history::can_resume(&spec)).await
                }
            }
        };
        tokio::select! {
            exit = main => exit.map(|status| self.interrupted.get().copied().unwrap_or(status)),
            failure = self.cancel_on_interrupt(&mut interrupts) => Err(failure),
        }
    }

    /// Ends only if the run must be left before its work has stopped.
    async fn cancel_on_interrupt(&self, interrupts: &mut Interrupts) -> Failure {
        let _ = self.interrupted.set(interrupts.next().await);
        self.screen.note("Cancelling, and waiting for the work to stop. Ctrl-C again leaves at once.");
        let cancel = async {
            match *self.started.wait().await {
                Id::Task(id) => self.client.cancel(id).await.map(drop),
                Id::Job(id) => self.client.cancel_job(id).await.map(drop),
            }
        };
        tokio::select! {
            Err(error) = cancel => error.into(),
            status = interrupts.next() => Failure::Interrupted(status),
        }
    }
}
