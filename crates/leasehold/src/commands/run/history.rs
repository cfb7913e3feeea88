//! How a run marks its work, and finds what earlier runs have left.

use leasehold_client::{Client, Job, JobId, JobQuery, JobSpec, JobState, TaskState, code};
use leasehold_model::limits::MAP_ENTRIES;

use super::Run;
use crate::exit::Failure;
use crate::pages::PAGE;
use crate::terminal::{note, text};
use crate::work::{self, Work};

/// In `meta`: the full path of the job's file.
const FILE: &str = "leasehold.file";
/// In `meta`: the run served this work itself, so nobody else is waiting for it.
pub const EMBEDDED: &str = "leasehold.embedded";

pub fn mark(work: &mut Work, embedded: bool) -> Result<(), Failure> {
    let (meta, path) = match work {
        Work::Task(task) => (&mut task.meta, None),
        Work::Job { file, job } if work::is_stdin(file) => (&mut job.meta, None),
        // A pipe, as of `<(generate)`, has no path that lasts.
        Work::Job { file, job } => (&mut job.meta, file.canonicalize().ok()),
    };
    meta.extend(path.map(|path| (FILE.into(), path.to_string_lossy().into_owned())));
    meta.extend(embedded.then(|| (EMBEDDED.into(), "true".into())));
    if meta.len() > MAP_ENTRIES {
        let most = MAP_ENTRIES - 2;
        return Err(Failure::usage(format!("`run` adds two entries to `meta`, so give it at most {most}")));
    }
    Ok(())
}

pub fn can_resume(spec: &JobSpec) -> bool {
    spec.meta.contains_key(FILE)
}

/// How a job begins.
pub enum Start {
    Afresh,
    Resume(Job),
    /// `--resume` found that the last job succeeded.
    Done(Job),
}

/// Finds the file's last job, if asked to resume. An older one never is: a later run has superseded it.
pub async fn find(client: &Client, work: &Work, resume: bool) -> Result<Start, Failure> {
    let (Work::Job { job: spec, .. }, true) = (work, resume) else { return Ok(Start::Afresh) };
    let file = spec.meta.get(FILE).ok_or_else(|| Failure::usage("--resume needs a file, not a pipe"))?;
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
        match (page.items.into_iter().find(|job| job.meta.get(FILE) == Some(file)), page.next) {
            (Some(job), _) if job.state == JobState::Succeeded => return Ok(Start::Done(job)),
            (Some(job), _) => return Ok(Start::Resume(job)),
            (None, Some(next)) => query = query.cursor(next),
            (None, None) => {
                note("This file has no earlier job to resume, so a new one starts.");
                return Ok(Start::Afresh);
            }
        }
    }
}

impl Start {
    pub fn resumed(&self) -> Option<&Job> {
        match self {
            Self::Resume(job) => Some(job),
            _ => None,
        }
    }

    pub async fn begin(self, run: &Run, spec: &JobSpec) -> Result<Job, Failure> {
        let (job, news) = match self {
            Self::Afresh => match run.client.submit_job(spec).await? {
                job if job.duplicate => (job, "has this key already, so nothing new was submitted".into()),
                job => (job, "started".into()),
            },
            Self::Resume(job) => {
                let kept = text::plural(job.counts[TaskState::Succeeded], "task");
                (resume(&run.client, job.id, spec).await?, format!("resumed, keeping {kept} that succeeded"))
            }
            Self::Done(job) => (job, "has succeeded, so there is nothing to resume".into()),
        };
        run.screen.note(format_args!("Job {} {news}.", job.id));
        Ok(job)
    }
}

async fn resume(client: &Client, id: JobId, spec: &JobSpec) -> Result<Job, Failure> {
    client.retry_job_with(id, spec).await.map_err(|error| match error.code() {
        Some(code::CONFLICT) => Failure::failed(format!("{error}\nWithout --resume, a new job starts.")),
        _ => error.into(),
    })
}
