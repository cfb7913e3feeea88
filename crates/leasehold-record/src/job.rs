//! A stored job.

use std::collections::BTreeMap;
use std::sync::Arc;

use leasehold_model::{Counts, Failure, Job, JobId, JobState, TaskId, Timestamp, code};

use crate::outline::Outline;
use crate::{Firing, Trace};

/// The part of a job that its progress does not change.
#[derive(Clone, Debug, PartialEq)]
pub struct JobRecord {
    /// Its id. Jobs and tasks count separately.
    pub id: JobId,
    /// The outline of its plan's latest revision.
    pub outline: Arc<Outline>,
    /// That revision. A new job's is 1, each edit adds one, and 0 is a plan that schema 1 stored.
    pub revision: u32,
    /// The firing of a schedule that made it.
    pub firing: Option<Arc<Firing>>,
    /// When it was made.
    pub submitted_at: Timestamp,
}

/// The part of a job that changes. All else about its progress follows from its tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JobProgress {
    /// Where it stands.
    pub state: JobState,
    /// Whether it has been cancelled. It stays `running` until its cleanup has ended.
    pub cancelled: bool,
    /// When it became final.
    pub finished_at: Option<Timestamp>,
    /// When it fails unless it is final.
    pub deadline: Option<Timestamp>,
    /// Whether that has happened. It stays `running` until its cleanup has ended.
    pub expired: bool,
    /// What else has cut it short.
    pub cause: Option<Cause>,
    /// Where it stands among the jobs with its `serial` value.
    pub turn: Turn,
    /// Its place in a distributed trace.
    pub trace: Option<Trace>,
}

/// Why a job was cut short, apart from its deadline and a user's cancel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// It has `stop_on_failure`, and this task has failed.
    Failure(TaskId),
    /// This job has replaced it.
    Replaced(JobId),
    /// It has `overlap: skip`, and this job was unfinished.
    Overlap(JobId),
}

/// Whether a job may run, as far as its `serial` value goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// It may. So may every job without such a value.
    Has,
    /// It waits for other jobs.
    Waits,
    /// The same, and its `overlap` has yet to be applied.
    Unjudged,
}

impl JobProgress {
    /// What has cut the job short, apart from a user's cancel.
    pub fn error(&self) -> Option<Failure> {
        let cause = self.cause.map(|cause| match cause {
            Cause::Failure(task) => {
                Failure::new(code::STOPPED, format!("it was stopped because task {task} failed"))
            }
            Cause::Replaced(job) => Failure::new(code::REPLACED, format!("job {job} has replaced it")),
            Cause::Overlap(job) => Failure::new(
                code::OVERLAP,
                format!("it has `overlap: skip`, and job {job} with the same serial value was unfinished"),
            ),
        });
        let lateness = self.expired.then(|| Failure::new(code::DEADLINE, "it had not ended by its deadline"));
        cause.or(lateness).filter(|_| self.state != JobState::Succeeded)
    }

    /// That of a job that has just been made or retried.
    pub const fn running(deadline: Option<Timestamp>) -> Self {
        Self {
            state: JobState::Running,
            cancelled: false,
            finished_at: None,
            deadline,
            expired: false,
            cause: None,
            turn: Turn::Has,
            trace: None,
        }
    }
}

/// A job without its steps.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobSummary {
    /// Its id.
    pub id: JobId,
    /// Its label.
    pub name: Option<String>,
    /// Its tenant.
    pub tenant: String,
    /// Its key.
    pub key: Option<String>,
    /// The user's own strings.
    pub meta: BTreeMap<String, String>,
    /// The values of its parameters.
    pub params: BTreeMap<String, String>,
    /// Its `serial` value.
    pub serial: Option<String>,
    /// The firing of a schedule that made it.
    pub firing: Option<Arc<Firing>>,
    /// When it was made.
    pub submitted_at: Timestamp,
    /// Where it stands.
    pub progress: JobProgress,
    /// Its tasks in each state.
    pub counts: Counts,
}

impl JobSummary {
    /// The job as the API returns it.
    pub fn into_view(self) -> Job {
        let Self { id, name, tenant, key, meta, params, serial, firing, submitted_at, progress, counts } =
            self;
        let mut job = Job::new(id, progress.state, tenant, submitted_at);
        (job.name, job.key, job.meta, job.counts) = (name, key, meta, counts);
        (job.schedule, job.scheduled_at) = firing.map(|firing| (firing.schedule.clone(), firing.at)).unzip();
        (job.finished_at, job.deadline_at) = (progress.finished_at, progress.deadline);
        (job.params, job.serial) = (params, serial);
        job.error = progress.error();
        job.trace_id = progress.trace.map(|trace| trace.id_as_text());
        job
    }
}
