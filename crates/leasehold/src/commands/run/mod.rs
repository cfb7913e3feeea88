//! `leasehold run`: submit work and watch it, serving it too if no server is there.

mod aftermath;
mod attendant;
mod history;
mod leftovers;
mod local;
mod marks;
mod progress;
mod questions;
mod report;
mod single;
mod stall;
mod variables;
pub mod watch;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use leasehold_client::{Client, Job, TaskId, TaskSpec};
use leasehold_model::limits::LOG_HALF_BYTES;
use tokio::sync::SetOnce;
use tokio::sync::watch::Sender;

use self::attendant::Attendant;
use self::history::{Earlier, Order, Resume};
use self::local::Local;
use self::single::Start;
use crate::connection::Connection;
use crate::embedded::Store;
use crate::exit::{Exit, Failure};
use crate::id::Id;
use crate::job_options::JobOptions;
use crate::job_tasks::Results;
use crate::settings;
use crate::sight::Sight;
use crate::signals::Interrupts;
use crate::terminal::{Format, Screen, note, text};
use crate::transfer;
use crate::work::{Work, WorkArguments};

/// The log of one command is also its way to the terminal, which may lag this far behind it.
const COMMAND_LOG_BYTES: u64 = 256 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// Continue this job or task, or the last job of the same file, key, parameters and variables, keeping what is done
    #[arg(long, value_name = "ID")]
    resume: Option<Option<String>>,
    #[command(flatten)]
    equipment: local::Equipment,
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
    options_to_repeat: String,
    /// What the attendant last saw.
    sight: Sender<Arc<Sight>>,
    /// What an interrupt cancels.
    started: SetOnce<Id>,
    /// The exit status that an interrupt has called for.
    interrupted: SetOnce<ExitCode>,
}

/// Work that has been submitted or resumed.
enum Started {
    Task(TaskId, Start),
    /// See [`report::print`] for `can_repeat`.
    Job {
        job: Box<Job>,
        can_repeat: bool,
    },
}

pub async fn run(Arguments { resume, equipment, log_limit, work, format, connection }: Arguments) -> Exit {
    let alone = connection.is_alone().await;
    let order = read_order(resume, work, alone)?;
    if alone {
        let is_one_task =
            matches!(order.work, Some(Work::Task(_))) || matches!(order.resume, Some(Resume::Task(_)));
        let usual = if is_one_task { COMMAND_LOG_BYTES } else { 2 * LOG_HALF_BYTES };
        run_here(&connection, order, equipment, log_limit.unwrap_or(usual), format).await
    } else {
        run_on(&connection, order, format).await
    }
}

fn read_order(
    resume: Option<Option<String>>,
    mut given: WorkArguments,
    alone: bool,
) -> Result<Order, Failure> {
    let resume = match resume.map(|word| word.map(|word| (Id::parse(&word), word))) {
        Some(Some((Ok(Id::Job(id)), _))) => Some(Resume::Job(id)),
        Some(Some((Ok(Id::Task(id)), _))) if !given.is_a_job() => Some(Resume::Task(id)),
        Some(Some((_, word))) if given.is_a_job() => {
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
    let has_folder = !given.options.files.is_empty() || !given.options.keep.is_empty();
    if alone
        && !has_folder
        && let Some(workdir) = &mut given.options.workdir
    {
        *workdir = local::absolute(Path::new(workdir))?;
    }
    let options = given.options.clone().into_spec();
    let params = given.job.params.iter().map(|(name, _)| name.clone()).collect();
    let is_bare =
        options == TaskSpec::default() && given.job == JobOptions::default() && given.command.is_empty();
    if resume.is_some() && given.file.is_some() && !given.command.is_empty() {
        return Err(Failure::usage("--resume takes a job's FILE or an id, and no command"));
    }
    let work = match (resume, given.is_a_job()) {
        (Some(Resume::Job(_) | Resume::Task(_)), false) if is_bare => None,
        (Some(_), false) => {
            return Err(Failure::usage("--resume takes a job's FILE, or an id and no task option"));
        }
        // The job has the values of its parameters.
        (Some(Resume::Job(_)), true) => Some(given.read_unfilled()?),
        _ => Some(given.read()?),
    };
    let mut order = Order { work, resume, options, params };
    order.work.as_mut().map_or(Ok(()), |work| marks::add(work, &order.options, alone))?;
    Ok(order)
}

async fn run_on(connection: &Connection, mut order: Order, format: Format) -> Exit {
    let client = connection.patient_client()?;
    client.servers().await?;
    note(format_args!(
        "Using the server at {}. Commands run on its workers; --local runs them here.",
        text::safe(&connection.urls())
    ));
    let earlier = order.find_earlier(&client, true).await?;
    Run::new(client, format, None, connection).carry_out(order.work, earlier, async { Ok(()) }).await
}

async fn run_here(
    connection: &Connection,
    mut order: Order,
    equipment: local::Equipment,
    log_limit: u64,
    format: Format,
) -> Exit {
    let store = connection.store();
    order.work.as_mut().map_or(Ok(()), |work| equipment.check(work))?;
    let mut local = Local::serve(store, order.work.as_mut(), log_limit).await?;
    let earlier = order.find_earlier(&local.client, false).await?;
    let resumed = earlier.clone().filter(|earlier| !earlier.has_succeeded());
    let survey = leftovers::survey(&local.client, store, resumed.as_ref()).await?;
    if survey.foreign > 0 {
        local = local.reserve_old_leases().await?;
    }
    let run = Run::new(local.client.clone(), format, Some((local.url(), store)), connection);
    let main = async {
        let queues =
            leftovers::clear_the_way(&run, store, &equipment, order.work.as_mut(), resumed.as_ref(), survey)
                .await?;
        // The worker comes last, so that it gets a resumed job's tasks only as they have been edited.
        run.carry_out(order.work, earlier, local.start_worker(queues, equipment)).await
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
        let (sight, started, interrupted) = Default::default();
        let (screen, options_to_repeat) = (Screen::new(), connection.options_to_repeat());
        Self { client, format, screen, embedded, options_to_repeat, sight, started, interrupted }
    }

    fn sight(&self) -> Arc<Sight> {
        self.sight.borrow().clone()
    }

    /// What a command needs to reach this run's server from another shell, in any folder. It starts with a space.
    fn options_from_anywhere(&self) -> String {
        let Some((url, store)) = &self.embedded else { return self.options_to_repeat.clone() };
        let token_file =
            local::absolute(&store.token_file()).unwrap_or_else(|_| store.token_file().display().to_string());
        format!(" --server {url} --token-file {}", text::safe(&text::shell_word(&token_file)))
    }

    /// `once_stored` is awaited between submitting the work and watching it.
    async fn carry_out(
        &self,
        mut work: Option<Work>,
        earlier: Option<Earlier>,
        once_stored: impl Future<Output = Result<(), Failure>>,
    ) -> Exit {
        let mut interrupts = Interrupts::catch()?;
        // What is resumed by its id may have one too.
        let mut may_have_aftermath = work.is_none() && self.embedded.is_some();
        work.iter_mut().for_each(|work| work.for_each_on_failure(|_| may_have_aftermath = true));
        let main = async {
            let started = self.start(work, earlier).await?;
            let _ = self.started.set(match &started {
                Started::Task(id, _) => Id::Task(*id),
                Started::Job { job, .. } => Id::Job(job.id),
            });
            once_stored.await?;
            let status = match started {
                Started::Task(id, start) => single::watch(self, id, start).await,
                Started::Job { job, can_repeat } => self.watch_job(*job, can_repeat).await,
            }?;
            if may_have_aftermath {
                aftermath::see_out(self, *self.started.wait().await).await?;
            }
            Ok(status)
        };
        tokio::select! {
            exit = main => exit.map(|status| self.interrupted.get().copied().unwrap_or(status)),
            failure = self.cancel_on_interrupt(&mut interrupts) => Err(failure),
        }
    }

    async fn start(&self, mut work: Option<Work>, earlier: Option<Earlier>) -> Result<Started, Failure> {
        if let Some(work) = &mut work {
            transfer::send_files(&self.client, work).await?;
        }
        let spec = match work {
            Some(Work::Task(task)) => {
                let task = self.client.submit(task).await?;
                return Ok(Started::Task(
                    task.id,
                    if task.duplicate { Start::Found } else { Start::Submitted },
                ));
            }
            Some(Work::Job { job, .. }) => Some(job),
            None => None,
        };
        let job = match (earlier, &spec) {
            (Some(Earlier::Task(task)), _) => {
                return Ok(Started::Task(task.id, history::resume_task(self, task.id).await?));
            }
            (Some(Earlier::Job(job)), _) => history::resume(self, *job, spec.as_deref()).await?,
            (None, Some(spec)) => history::submit(self, spec).await?,
            (None, None) => unreachable!("an order has work, or names what to resume"),
        };
        Ok(Started::Job {
            job: job.into(),
            can_repeat: spec.is_none_or(|spec| spec.meta.contains_key(marks::FILE)),
        })
    }

    async fn watch_job(&self, job: Job, can_repeat: bool) -> Exit {
        let mut attendant = Attendant::new(self, Id::Job(job.id));
        let job = attendant.during(progress::watch(self, job)).await?;
        let results = Results::fetch(&self.client, job.id).await?;
        attendant.see_children_out(&results.parents).await?;
        report::print(self, &job, &results, can_repeat).await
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
