//! A submitter and a worker on a queue of their own, with a score of what has run.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use leasehold_client::{Client, Control, Error, Kind, TaskState, Timestamp, Worker, WorkerError};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::exit::Failure;

const NO_OP: Kind<Payload, ()> = Kind::new("leasehold-bench");
const PAYLOAD_BYTES: usize = 64;
/// A benchmark in which nothing happens for this long has failed.
const STUCK: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(1);

#[derive(Serialize, Deserialize)]
struct Payload {
    number: usize,
    pad: String,
}

impl Payload {
    fn new(number: usize) -> Self {
        let used = r#"{"number":,"pad":""}"#.len() + number.checked_ilog10().unwrap_or(0) as usize + 1;
        Self { number, pad: "x".repeat(PAYLOAD_BYTES - used) }
    }
}

/// What the handler has seen.
struct Score {
    /// For each task, how often it ran.
    runs: Vec<AtomicU32>,
    handled: AtomicUsize,
    /// The value of `handled` that is being waited for.
    target: AtomicUsize,
    /// When it was last reached.
    reached: watch::Sender<Instant>,
}

impl Score {
    fn count(&self, number: usize) {
        if let Some(runs) = self.runs.get(number) {
            runs.fetch_add(1, SeqCst);
        }
        if self.handled.fetch_add(1, SeqCst) + 1 == self.target.load(SeqCst) {
            self.reached.send_replace(Instant::now());
        }
    }
}

pub struct Rig {
    client: Client,
    queue: String,
    score: Arc<Score>,
    submitted: Cell<usize>,
    control: Control,
    worker: JoinHandle<Result<(), WorkerError>>,
}

impl Rig {
    /// The worker has its own connection and runtime, so it shares only the score with the submitter.
    pub async fn start(client: Client, slots: u32, tasks: usize) -> Result<Self, Failure> {
        client.stats().await?;
        let queue = format!("bench-{}-{}", Timestamp::now().as_millis(), std::process::id());
        let score = Arc::new(Score {
            runs: (0..tasks).map(|_| AtomicU32::new(0)).collect(),
            handled: AtomicUsize::new(0),
            target: AtomicUsize::new(0),
            reached: watch::Sender::new(Instant::now()),
        });
        let counter = score.clone();
        let handler = move |_, payload: Payload| {
            counter.count(payload.number);
            std::future::ready(Ok(()))
        };
        let worker = Worker::builder(&client).name("bench").queue(&queue).slots(slots);
        let worker = worker.handle(NO_OP, handler).build()?;
        let control = worker.control();
        let worker = tokio::task::spawn_blocking(|| {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.map_err(WorkerError::System)?.block_on(worker.run())
        });
        Ok(Self { client, queue, score, submitted: Cell::new(0), control, worker })
    }

    /// Shares tasks among concurrent submitters, and gives the instant at which the last one started.
    pub async fn until_handled(
        &self,
        tasks: usize,
        submitters: usize,
        per_call: usize,
    ) -> Result<Instant, Failure> {
        let end = self.submitted.get() + tasks;
        let mut reached = self.score.reached.subscribe();
        self.score.target.store(end, SeqCst);
        let submitter = async || {
            while let first = self.submitted.get()
                && first < end
            {
                self.submitted.set(end.min(first + per_call));
                self.submit(first..self.submitted.get()).await?;
            }
            Ok::<_, Error>(())
        };
        try_join_all((0..submitters).map(|_| submitter())).await?;
        loop {
            let before = self.score.handled.load(SeqCst);
            if tokio::time::timeout(STUCK, reached.changed()).await.is_ok() {
                return Ok(*reached.borrow());
            }
            if self.score.handled.load(SeqCst) == before {
                return Err(Failure::failed(format!("only {before} of {end} tasks started")));
            }
        }
    }

    async fn submit(&self, numbers: Range<usize>) -> Result<(), Error> {
        let task = |number| NO_OP.task(&Payload::new(number)).queue(&self.queue);
        match numbers.len() {
            1 => self.client.submit(task(numbers.start)).await.map(drop),
            _ => self.client.submit_batch(numbers.map(task)).await.map(drop),
        }
    }

    /// As [`Self::until_handled`], but gives the time until the store shows every task completed.
    pub async fn until_completed(
        &self,
        tasks: usize,
        submitters: usize,
        per_call: usize,
    ) -> Result<Duration, Failure> {
        let began = Instant::now();
        self.until_handled(tasks, submitters, per_call).await?;
        Ok(self.completed().await? - began)
    }

    /// The instant at which the store was asked the question that it answered with yes.
    async fn completed(&self) -> Result<Instant, Failure> {
        let (began, all) = (Instant::now(), self.submitted.get() as u64);
        loop {
            let asked = Instant::now();
            let queue = self.client.queues().await?.into_iter().find(|queue| queue.name == self.queue);
            let succeeded = queue.map_or(0, |queue| queue.counts[TaskState::Succeeded]);
            if succeeded == all {
                return Ok(asked);
            }
            if began.elapsed() > STUCK {
                return Err(Failure::failed(format!(
                    "the store shows {succeeded} of {all} tasks as succeeded"
                )));
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Stops the worker, and fails unless each task ran exactly once.
    pub async fn finish(self) -> Result<(), Failure> {
        self.completed().await?;
        self.control.drain();
        self.worker.await.map_err(Failure::failed)??;
        match self.score.runs.iter().filter(|runs| runs.load(SeqCst) != 1).count() {
            0 => Ok(()),
            wrong => Err(Failure::failed(format!("{wrong} tasks did not run exactly once"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_payload_has_the_same_size() {
        for number in [0, 9, 10, 99_999, 100_000_499] {
            assert_eq!(serde_json::to_string(&Payload::new(number)).unwrap().len(), PAYLOAD_BYTES);
        }
    }
}
