//! An argument that names a task or a job.

use std::fmt;
use std::process::ExitCode;

use leasehold_client::{Client, Error, JobId, TaskId, Why};

use crate::exit::{Exit, Failure};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Id {
    Task(TaskId),
    Job(JobId),
}

impl Id {
    /// Ids are opaque to users, so text that is no id fails as an unknown id does, not as bad usage.
    pub fn parse(text: &str) -> Result<Self, Failure> {
        let text = text.trim();
        (text.parse().map(Self::Task).or_else(|_| text.parse().map(Self::Job))).map_err(|_| {
            Failure::failed(format!("there is no task or job {text:?}: `leasehold list` shows their ids"))
        })
    }

    pub fn parse_all(texts: &[String]) -> Result<Vec<Self>, Failure> {
        texts.iter().map(|text| Self::parse(text)).collect()
    }

    pub async fn why(self, client: &Client) -> Result<Why, Error> {
        match self {
            Self::Task(id) => client.why(id).await,
            Self::Job(id) => client.why_job(id).await,
        }
    }
}

/// Acts on each of these in turn. One that is refused must not keep the others from their turn.
pub async fn act_on_each(texts: &[String], act: impl AsyncFn(Id) -> Result<(), Failure>) -> Exit {
    let mut status = ExitCode::SUCCESS;
    for text in texts {
        match async { act(Id::parse(text)?).await }.await {
            Err(failure @ Failure::Failed(_)) => status = failure.report(),
            other => other?,
        }
    }
    Ok(status)
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Task(id) => id.fmt(f),
            Self::Job(id) => id.fmt(f),
        }
    }
}
