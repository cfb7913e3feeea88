//! Finding the job or the task that a run is to resume.

use std::collections::BTreeSet;

use leasehold_client::{
    Client, Job, JobId, JobQuery, JobSpec, JobState, Task, TaskId, TaskSpec, TaskState, code,
};

use super::Run;
use super::marks::{FILE, Given};
use super::single::Start;
use super::variables::Comparison;
use crate::exit::Failure;
use crate::id::Id;
use crate::pages::PAGE;
use crate::sweep;
use crate::terminal::{note, text};
use crate::work::Work;

/// What `--resume` asks for.
#[derive(Clone, Copy)]
pub enum Resume {
    /// The last job of the same file, key, parameters and variables.
    Last,
    Job(JobId),
    Task(TaskId),
}

/// What a run goes on with.
#[derive(Clone)]
pub enum Earlier {
    Job(Box<Job>),
    Task(Box<Task>),
}

impl Earlier {
    pub fn id(&self) -> Id {
        match self {
            Self::Job(job) => Id::Job(job.id),
            Self::Task(task) => Id::Task(task.id),
        }
    }

    pub fn has_succeeded(&self) -> bool {
        match self {
            Self::Job(job) => is_done(job),
            Self::Task(task) => task.state == TaskState::Succeeded,
        }
    }
}

/// Whether a job has succeeded with no failure that could be tried again.
fn is_done(job: &Job) -> bool {
    job.state == JobState::Succeeded && job.counts[TaskState::Failed] == 0
}

/// What a run is to do.
pub struct Order {
    /// Absent if something is to be resumed as it is stored.
    pub work: Option<Work>,
    pub resume: Option<Resume>,
    /// The task options of the command line, which have gone into the work.
    pub options: TaskSpec,
    /// The names of the parameters that it gives.
    pub params: BTreeSet<String>,
}

impl Order {
    /// What to go on with, if anything. `is_shared` says that others may be using the server.
    pub async fn find_earlier(
        &mut self,
        client: &Client,
        is_shared: bool,
    ) -> Result<Option<Earlier>, Failure> {
        let Some(Resume::Task(id)) = self.resume else {
            return Ok(self.find_job(client, is_shared).await?.map(|job| Earlier::Job(job.into())));
        };
        let task = client.task(id).await?;
        match task.job.map(Id::Job).or(task.parent.map(Id::Task)) {
            Some(whole) => {
                Err(Failure::usage(format!("task {id} is a part of {whole}: resume that instead")))
            }
            None => Ok(Some(Earlier::Task(task.into()))),
        }
    }

    async fn find_job(&mut self, client: &Client, is_shared: bool) -> Result<Option<Job>, Failure> {
        let spec = if let Some(Work::Job { job, .. }) = &mut self.work { Some(job) } else { None };
        match (self.resume, spec) {
            (Some(Resume::Job(id)), None) => Ok(Some(client.job(id).await?)),
            (Some(Resume::Job(id)), Some(spec)) => {
                let job = client.job(id).await?;
                if spec.key.is_some() && spec.key != job.key {
                    return Err(Failure::usage(format!(
                        "job {id} does not have this key: leave out one of the two"
                    )));
                }
                keep_params(&job, spec, &self.params)?;
                sweep::check_items(&job, spec)?;
                if !is_done(&job) {
                    Comparison::of(client, &job, spec, &self.options).await?.carry_over(spec)?;
                }
                Ok(Some(job))
            }
            (Some(Resume::Last), Some(spec)) => match find_last(client, spec, &self.options).await? {
                Some(Job { id, state: JobState::Running, .. }) if is_shared => Err(Failure::failed(format!(
                    "job {id} of this file is still running, perhaps for someone else\n\
                     To join it, say --resume {id}. Without --resume, a new job starts beside it."
                ))),
                None => {
                    note(
                        "This file has no earlier job of `run` with this key and these parameters and variables, so a new one starts.",
                    );
                    Ok(None)
                }
                Some(job) => sweep::check_items(&job, spec).map(|()| Some(job)),
            },
            (None | Some(Resume::Task(_)), _) | (Some(Resume::Last), None) => Ok(None),
        }
    }
}

/// Gives `spec` the job's parameters and its `serial` value, which a resume cannot change.
fn keep_params(job: &Job, spec: &mut JobSpec, given: &BTreeSet<String>) -> Result<(), Failure> {
    spec.serial = spec.serial.take().or_else(|| job.serial.clone());
    for (name, value) in &mut spec.params {
        let before = job.params.get(name);
        if before.is_none() || (given.contains(name) && value.as_ref() != before) {
            let had = before.map_or("no such parameter".into(), |before| format!("the value {before:?}"));
            return Err(Failure::usage(text::safe(&format!(
                "{name}: job {} has had {had}, and a resume cannot change that. Without --resume, a new job starts.",
                job.id
            ))));
        }
        *value = before.cloned();
    }
    Ok(())
}

/// An older job of the same work is never resumed: a later run has superseded it.
async fn find_last(client: &Client, spec: &JobSpec, options: &TaskSpec) -> Result<Option<Job>, Failure> {
    let file = spec.meta.get(FILE);
    let file =
        file.ok_or_else(|| Failure::usage("a pipe has no last job: name one, as in --resume JOB_ID"))?;
    let (now, mut of_another_command) = (Given::by(options), None);
    let mut query = JobQuery::default().tenant(spec.tenant.as_deref().unwrap_or("default")).limit(PAGE);
    loop {
        let page = match client.jobs(&query).await {
            // A token that is confined to a tenant submits as that tenant, and lists only its jobs.
            Err(error) if error.code() == Some(code::FORBIDDEN) && spec.tenant.is_none() => {
                query = JobQuery::default().limit(PAGE);
                client.jobs(&query).await?
            }
            page => page?,
        };
        // A key names one job, wherever that was submitted from.
        let is_of_this_file =
            |job: &Job| job.key == spec.key && (job.key.is_some() || job.meta.get(FILE) == Some(file));
        let was_given_the_same =
            |job: &Job| Given::to(job).is_none_or(|then| (&then.env, &then.input) == (&now.env, &now.input));
        let has_the_params = |job: &Job| {
            job.params
                .iter()
                .map(|(name, value)| (name, Some(value)))
                .eq(spec.params.iter().map(|(name, value)| (name, value.as_ref())))
        };
        for job in
            page.items.into_iter().filter(is_of_this_file).filter(has_the_params).filter(was_given_the_same)
        {
            if !sweep::has_same_command(&job, spec) {
                of_another_command.get_or_insert(job.id);
            } else if Comparison::of(client, &job, spec, options).await?.is_alike() {
                return Ok(Some(job));
            }
        }
        let Some(next) = page.next else { break };
        query = query.cursor(next);
    }
    of_another_command.map_or(Ok(None), |id| {
        Err(Failure::failed(format!(
            "the last sweep of this file, job {id}, has run another command\n\
             To give its unfinished items this one, say --resume {id}. Without --resume, a new job runs them all."
        )))
    })
}

pub async fn submit(run: &Run, spec: &JobSpec) -> Result<Job, Failure> {
    let job = run.client.submit_job(spec).await?;
    let news = if job.duplicate { "has this key already, so nothing new was submitted" } else { "started" };
    run.screen.note(format_args!("Job {} {news}.", job.id));
    Ok(job)
}

/// Runs what has not succeeded, as `edited` has it if there is a file.
pub async fn resume(run: &Run, job: Job, edited: Option<&JobSpec>) -> Result<Job, Failure> {
    let id = job.id;
    if is_done(&job) {
        run.screen.note(format_args!("Job {id} has succeeded, so there is nothing to resume."));
        return Ok(job);
    }
    let resumed = match edited {
        Some(spec) => run.client.retry_job_with(id, spec).await,
        None => run.client.retry_job(id).await,
    };
    let resumed = resumed.map_err(|error| match error.code() {
        Some(code::CONFLICT) => Failure::failed(format!("{error}\nWithout --resume, a new job starts.")),
        _ => error.into(),
    })?;
    let kept = text::plural(job.counts[TaskState::Succeeded], "task");
    run.screen.note(format_args!("Job {id} resumed, keeping {kept} that succeeded."));
    Ok(resumed)
}

/// Runs a task again, or joins one that is unfinished.
pub async fn resume_task(run: &Run, id: TaskId) -> Result<Start, Failure> {
    let task = run.client.task(id).await?;
    let ended = task.attempts.iter().rfind(|attempt| attempt.ended_at.is_some());
    let start = Start::Resumed(ended.map_or(0, |attempt| attempt.number));
    if task.state == TaskState::Succeeded {
        run.screen.note(format_args!("Task {id} has succeeded, so there is nothing to resume."));
        return Ok(start);
    }
    if task.is_final() {
        run.client.retry(id).await?;
    }
    run.screen.note(format_args!("Task {id} resumed, keeping what it has saved."));
    Ok(start)
}
