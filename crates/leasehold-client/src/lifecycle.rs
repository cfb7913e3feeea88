//! Waiting and retrying, which go alike for tasks and jobs.

use std::time::Duration;

use leasehold_model::{Job, Task, Timestamp};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use crate::Error;
use crate::link::{Effect, Link};
use crate::request::Request;

/// Shorter than the minute after which load balancers tend to cut a quiet request.
pub(crate) const LONG_POLL: &str = "30s";
/// Keeps a server that answers early, as one that is shutting down does, from being asked in a spin.
pub(crate) const POLL_SPACING: Duration = Duration::from_millis(100);

/// A task or a job.
pub(crate) trait Work: DeserializeOwned {
    const ROUTE: &str;

    fn is_final(&self) -> bool;

    /// Changes when it is retried, even if it has ended again since.
    fn run_marker(&self) -> (Option<Timestamp>, u32);
}

impl Work for Task {
    const ROUTE: &str = "tasks";

    fn is_final(&self) -> bool {
        Task::is_final(self)
    }

    fn run_marker(&self) -> (Option<Timestamp>, u32) {
        (self.finished_at, self.attempts.last().map_or(0, |attempt| attempt.number))
    }
}

impl Work for Job {
    const ROUTE: &str = "jobs";

    fn is_final(&self) -> bool {
        Job::is_final(self)
    }

    fn run_marker(&self) -> (Option<Timestamp>, u32) {
        (self.finished_at, 0)
    }
}

pub(crate) async fn wait<T: Work>(link: &Link, id: &str) -> Result<T, Error> {
    let request = Request::get(&[T::ROUTE, id]).query("wait", Some(LONG_POLL));
    loop {
        let asked = Instant::now();
        let work: T = request.send(link).await?;
        if work.is_final() {
            return Ok(work);
        }
        tokio::time::sleep_until(asked + POLL_SPACING).await;
    }
}

/// Sends a retry. A second copy could run the work twice, so when an answer is lost this looks at
/// whether the first copy took effect.
pub(crate) async fn retry<T: Work>(link: &Link, id: &str, request: &Request) -> Result<T, Error> {
    let look = &Request::get(&[T::ROUTE, id]);
    let before = look.send::<T>(link).await?;
    let before = before.is_final().then(|| before.run_marker());
    link.call(Effect::Write, |transport, repeat| async move {
        if repeat && let Some(before) = before {
            let now: T = look.send_once(transport.clone()).await?;
            if now.run_marker() != before {
                return Ok(now);
            }
        }
        request.send_once(transport).await
    })
    .await
}
