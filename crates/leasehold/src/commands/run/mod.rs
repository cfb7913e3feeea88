//! `leasehold run`: submit work and watch it, serving it too if no server is there.

mod history;
mod leftovers;
mod local;
mod marks;
mod progress;
mod report;
mod screen;
mod single;
mod stall;
mod variables;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use leasehold_client::{Client, Job, JobState, TaskSpec};
use leasehold_model::limits::LOG_HALF_BYTES;
use tokio::sync::SetOnce;

use self::history::{Order, Resume};
use self::local::Local;
use self::screen::Screen;
use crate::connection::Connection;
use crate::embedded::Store;
use crate::exit::{Exit, Failure};
use crate::id::Id;
use crate::settings;
use crate::signals::Interrupts;
use crate::terminal::{Format, note, text};
use crate::work::{Work, WorkArguments};

/// The log of one command is also its way to the terminal, which may lag this far behind it.
const COMMAND_LOG_BYTES: u64 = 256 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// Continue this job, or the last one of the same file, key and variables, keeping the tasks that succeeded
    #[arg(long, value_name = "JOB_ID", conflicts_with = "command")]
    resume: Option<Option<String>>,
    /// With no server: how many tasks to run at once [default: the number of cores]
    #[arg(long, env = "LEASEHOLD_SLOTS", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    slots: Option<u32>,
    /// With no server: keep this much of one attempt's log [default: 16MiB in a job, and else 256MiB]
    #[arg(long, env = "LEASEHOLD_LOG_LIMIT", value_name = "SIZE", value_parser = settings::log_limit)]
    log_limit: Option<u64>,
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
    /// The URL and the store of the server in this process, if that is the one in use.
    embedded: Option<(String, Store)>,
    /// As [`Connection::options_to_repeat`].
    options_to_repeat: &'static str,
    /// What an interrupt cancels.
    started: SetOnce<Id>,
    /// The exit status that an interrupt has called for.
    interrupted: SetOnce<ExitCode>,
}

pub async fn run(Arguments { resume, slots, log_limit, work, format, connection }: Arguments) -> Exit {
    let alone = connection.is_alone().await;
    let order = read_order(resume, work, alone)?;
    if alone {
        let usual =
            if matches!(order.work, Some(Work::Task(_))) { COMMAND_LOG_BYTES } else { 2 * LOG_HALF_BYTES };
        run_here(&connection, order, slots, log_limit.unwrap_or(usual), format).await
    } else {
        run_on(&connection, order, format).await
    }
}

fn read_order(
    resume: Option<Option<String>>,
    mut given: WorkArguments,
    alone: bool,
) -> Result<Order, Failure> {
    let resume = match resume.map(|word| word.map(|word| (word.trim().parse(), word))) {
        Some(Some((Ok(id), _))) => Some(Resume::Job(id)),
        Some(Some((_, word))) if given.file.is_some() => {
            return Err(Failure::usage(format!("--resume: {word:?} is not the id of a job")));
        }
        // In `--resume job.yaml`, the option has no value.
        Some(Some((_, file))) => {
            given.file = Some(PathBuf::from(file));
            Some(Resume::Last)
        }
        Some(None) => Some(Resume::Last),
        None => None,
    };
    if alone && let Some(workdir) = &mut given.options.workdir {
        *workdir = local::absolute(Path::new(workdir))?;
    }
    let options = given.options.clone().into_spec();
    let work = match (resume, &given.file) {
        (Some(Resume::Job(_)), None) if options == TaskSpec::default() => None,
        (Some(_), None) => {
            return Err(Failure::usage("--resume takes a job's FILE, or its id and no task option"));
        }
        _ => Some(given.read()?),
    };
    let mut order = Order { work, resume, options };
    order.work.as_mut().map_or(Ok(()), |work| marks::add(work, &order.options, alone))?;
    Ok(order)
}

async fn run_on(connection: &Connection, mut order: Order, format: Format) -> Exit {
    let client = connection.patient_client()?;
    client.servers().await?;
    note(format_args!(
        "Using the server at {}. Commands run on its workers, in their folders; --local runs them here.",
        text::safe(&connection.urls())
    ));
    let earlier = order.find_earlier(&client, true).await?;
    Run::new(client, format, None, connection).carry_out(order.work, earlier, async { Ok(()) }).await
}

async fn run_here(
    connection: &Connection,
    mut order: Order,
    slots: Option<u32>,
    log_limit: u64,
    format: Format,
) -> Exit {
    let store = connection.store();
    let mut local = Local::serve(store, order.work.as_mut(), log_limit).await?;
    let earlier = order.find_earlier(&local.client, false).await?;
    let resumed = earlier.clone().filter(|job| job.state != JobState::Succeeded);
    let survey = leftovers::survey(&local.client, store, resumed.as_ref()).await?;
    if survey.foreign > 0 {
        local = local.reserve_old_leases().await?;
    }
    let run = Run::new(local.client.clone(), format, Some((local.url(), store)), connection);
    let main = async {
        let queues =
            leftovers::clear_the_way(&run, store, order.work.as_mut(), resumed.as_ref(), survey).await?;
        // The worker comes last, so that it gets a resumed job's tasks only as they have been edited.
        run.carry_out(order.work, earlier, local.start_worker(queues, slots)).await
    };
    let status = tokio::select! {
        exit = main => exit?,
        failure = local.failed() => return Err(failure),
    };
    local.shutdown().await?;
    Ok(status)
}

impl Run {
    fn new(
        client: Client,
        format: Format,
        embedded: Option<(String, Store)>,
        connection: &Connection,
    ) -> Self {
        let (started, interrupted) = Default::default();
        let options_to_repeat = connection.options_to_repeat();
        Self { client, format, screen: Screen::new(), embedded, options_to_repeat, started, interrupted }
    }

    /// `once_stored` is awaited between submitting the work and watching it.
    async fn carry_out(
        &self,
        work: Option<Work>,
        earlier: Option<Job>,
        once_stored: impl Future<Output = Result<(), Failure>>,
    ) -> Exit {
        let mut interrupts = Interrupts::catch()?;
        let main = async {
            let spec = match work {
                Some(Work::Task(task)) => {
                    let submitted = self.client.submit(task).await?;
                    let _ = self.started.set(Id::Task(submitted.id));
                    once_stored.await?;
                    return single::watch(self, submitted).await;
                }
                Some(Work::Job { job, .. }) => Some(job),
                None => None,
            };
            let job = match (earlier, &spec) {
                (Some(job), _) => history::resume(self, job, spec.as_deref()).await?,
                (None, Some(spec)) => history::submit(self, spec).await?,
                (None, None) => unreachable!("an order has work, or names a job"),
            };
            let _ = self.started.set(Id::Job(job.id));
            once_stored.await?;
            let job = progress::watch(self, job).await?;
            report::print(self, &job, spec.is_none_or(|spec| spec.meta.contains_key(marks::FILE))).await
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
