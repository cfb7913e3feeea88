//! The options by which `list`, `cancel`, `retry` and `delete` find tasks or jobs.

use std::str::FromStr;

use clap::builder::NonEmptyStringValueParser as Filled;
use leasehold_client::{JobQuery, TaskQuery, Timestamp};
use leasehold_model::parse_past;

use crate::exit::Failure;
use crate::id::Id;
use crate::task_options::pair;

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// Jobs instead of tasks
    #[arg(long, conflicts_with_all = ["queue", "job", "parent", "kind", "worker"])]
    jobs: bool,
    /// Only those in one of these states: waiting, ready, running, succeeded, failed, cancelled or skipped
    #[arg(long, value_delimiter = ',')]
    state: Vec<String>,
    /// Only the tasks in this queue
    #[arg(long, short)]
    queue: Option<String>,
    /// Only those of this tenant
    #[arg(long)]
    tenant: Option<String>,
    /// Only the tasks of this job
    #[arg(long, value_name = "ID")]
    job: Option<String>,
    /// Only the children of this task
    #[arg(long, value_name = "ID")]
    parent: Option<String>,
    /// Only the one with this key
    #[arg(long)]
    key: Option<String>,
    /// Only those with this name
    #[arg(long, value_parser = Filled::new())]
    name: Option<String>,
    /// Only the tasks of this kind
    #[arg(long, value_parser = Filled::new())]
    kind: Option<String>,
    /// Only those with this entry in their meta; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    meta: Vec<(String, String)>,
    /// Only the tasks with an attempt on this worker
    #[arg(long, value_name = "NAME", value_parser = Filled::new())]
    worker: Option<String>,
    /// Only the runs of this schedule
    #[arg(long, value_name = "NAME", value_parser = Filled::new())]
    schedule: Option<String>,
    /// Only those submitted from then on: a time, a date in UTC, or like 2h for that long ago
    #[arg(long, value_name = "TIME", value_parser = past)]
    since: Option<Timestamp>,
    /// Only those submitted before then
    #[arg(long, value_name = "TIME", value_parser = past)]
    until: Option<Timestamp>,
}

pub enum Query {
    Tasks(TaskQuery),
    Jobs(JobQuery),
}

fn past(text: &str) -> Result<Timestamp, String> {
    parse_past(text, Timestamp::now())
}

/// The two queries have these methods alike, and share no trait.
macro_rules! with_shared_filters {
    ($query:ident, $filters:expr) => {{
        let (filters, mut query) = ($filters, $query::default());
        if !filters.state.is_empty() {
            query = query.states(filters.states()?);
        }
        query = filters.tenant.iter().fold(query, $query::tenant);
        query = filters.key.iter().fold(query, $query::key);
        query = filters.name.iter().fold(query, $query::name);
        query = filters.schedule.iter().fold(query, $query::schedule);
        query = filters.since.into_iter().fold(query, $query::since);
        query = filters.until.into_iter().fold(query, $query::until);
        filters.meta.iter().fold(query, |query, (name, value)| query.meta(name, value))
    }};
}

impl Filters {
    /// Whether they would find every task, or every job.
    pub fn find_all(&self) -> bool {
        *self == Self { jobs: self.jobs, ..Self::default() }
    }

    fn states<T: FromStr<Err = String>>(&self) -> Result<Vec<T>, Failure> {
        let states: Result<_, String> = self.state.iter().map(|word| word.parse()).collect();
        states.map_err(|error| Failure::usage(format!("--state: {error}")))
    }

    pub fn query(&self) -> Result<Query, Failure> {
        if self.jobs {
            return Ok(Query::Jobs(with_shared_filters!(JobQuery, self)));
        }
        let mut query = with_shared_filters!(TaskQuery, self);
        query = self.queue.iter().fold(query, TaskQuery::queue);
        query = self.kind.iter().fold(query, TaskQuery::kind);
        query = self.worker.iter().fold(query, TaskQuery::worker);
        match self.job.as_deref().map(Id::parse).transpose()? {
            Some(Id::Job(job)) => query = query.job(job),
            Some(task) => return Err(Failure::usage(format!("--job: {task} is a task, not a job"))),
            None => {}
        }
        match self.parent.as_deref().map(Id::parse).transpose()? {
            Some(Id::Task(parent)) => query = query.parent(parent),
            Some(job) => {
                return Err(Failure::usage(format!("--parent: {job} is a job; use --job for its tasks")));
            }
            None => {}
        }
        Ok(Query::Tasks(query))
    }
}
