//! Submitting tasks, with concurrent submits gathered into few calls.

use std::borrow::Borrow;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use leasehold_model::{Refusal, TaskId, TaskSpec, Timestamp, TraceParent};
use leasehold_proto::v1::scheduler_client::SchedulerClient;
use leasehold_proto::{MESSAGE_BYTES, v1};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::link::{Effect, Fault, Link};
use crate::request::{check_size, encode};
use crate::{Client, Error};

/// Enough that one call is on its way while the server commits another.
const CALLS_IN_FLIGHT: usize = 3;
const SUBMITS_PER_CALL: usize = 1000;
const BYTES_PER_CALL: usize = 4 << 20;
/// Past this, a submit waits for room. It holds the largest request.
const OUTBOX_BYTES: usize = 64 << 20;
/// What a submit is charged besides its text, so that their number is bounded too.
const BYTES_PER_SUBMIT: usize = 4096;

/// A task that is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Submitted {
    /// Its id.
    pub id: TaskId,
    /// Its `key` was taken, and `id` is the task that has it.
    pub duplicate: bool,
}

impl Client {
    /// Stores a task. Concurrent submits share calls and commits, and none waits for a timer.
    ///
    /// If the future is dropped, the task may or may not be stored.
    ///
    /// ```no_run
    /// # use leasehold_client::{Client, TaskSpec};
    /// # async fn example(client: Client) -> Result<(), leasehold_client::Error> {
    /// let submitted = client.submit(TaskSpec::shell("make test").retries(2)).await?;
    /// println!("{}", client.wait(submitted.id).await?.state);
    /// # Ok(()) }
    /// ```
    pub async fn submit(&self, task: impl Borrow<TaskSpec>) -> Result<Submitted, Error> {
        let json = encode_task(task.borrow())?;
        check_size(json.len())?;
        Ok(receipt(self.outbox.submit(json, self.trace).await?, 1)?[0])
    }

    /// Stores up to 10,000 tasks, all or none. The answers are in the order of the tasks.
    ///
    /// ```no_run
    /// # use leasehold_client::{Client, TaskSpec};
    /// # async fn example(client: Client) -> Result<(), leasehold_client::Error> {
    /// let tasks = ["a.log", "b.log"].map(|file| TaskSpec::command(["gzip", file]));
    /// let submitted = client.submit_batch(tasks).await?;
    /// # Ok(()) }
    /// ```
    pub async fn submit_batch(
        &self,
        tasks: impl IntoIterator<Item: Borrow<TaskSpec>>,
    ) -> Result<Vec<Submitted>, Error> {
        let tasks: Vec<_> =
            tasks.into_iter().map(|task| encode_task(task.borrow())).collect::<Result<_, _>>()?;
        let count = tasks.len();
        if count == 0 {
            return Ok(Vec::new());
        }
        check_size(tasks.iter().map(Bytes::len).sum())?;
        receipt(call_alone(&self.link, submission(tasks, self.trace)).await?.remove(0), count)
    }
}

/// A name for a request. Later ones sort after earlier ones, so that storing them appends.
pub(crate) fn request_id() -> String {
    format!("{:012x}{:020x}", Timestamp::now().as_millis(), rand::random::<u128>() >> 48)
}

fn submission(tasks_json: Vec<Bytes>, trace: Option<TraceParent>) -> v1::Submission {
    let traceparent = trace.map(|trace| trace.to_string()).unwrap_or_default();
    v1::Submission { tasks_json, request_id: request_id(), first_try: true, traceparent }
}

/// It is not generic, so that it is compiled once, with this crate's optimisation.
fn encode_task(task: &TaskSpec) -> Result<Bytes, Error> {
    encode(task)
}

/// The box does the same for the gRPC client.
fn call_alone(link: &Link, submission: v1::Submission) -> BoxFuture<'_, Result<Vec<v1::Submitted>, Error>> {
    Box::pin(call(link, vec![submission]))
}

/// Gives one result for each submission.
async fn call(link: &Link, submissions: Vec<v1::Submission>) -> Result<Vec<v1::Submitted>, Error> {
    let count = submissions.len();
    link.call(Effect::Write, |transport, repeat| {
        let mut submissions = submissions.clone();
        submissions.iter_mut().for_each(|submission| submission.first_try = !repeat);
        async move {
            let mut scheduler = SchedulerClient::new(transport).max_decoding_message_size(MESSAGE_BYTES);
            let results = scheduler.submit(v1::SubmitRequest { submissions }).await?.into_inner().results;
            if results.len() != count {
                return Err(Fault::Final(Error::Protocol("a submission has no result".into())));
            }
            // Repeating those that were stored is harmless, so one that met a takeover repeats them all.
            let mut faults = results.iter().filter_map(refusal).map(Fault::from);
            faults.find(|fault| matches!(fault, Fault::Unavailable(_))).map_or(Ok(results), Err)
        }
    })
    .await
}

fn refusal(result: &v1::Submitted) -> Option<Refusal> {
    result.refusal.as_ref().map(|refusal| Refusal::new(&refusal.code, &refusal.message))
}

/// Gives exactly `count` answers.
fn receipt(result: v1::Submitted, count: usize) -> Result<Vec<Submitted>, Error> {
    if let Some(refusal) = refusal(&result) {
        return Err(refusal.into());
    }
    let read = || {
        let ids = result.ids.iter().map(|id| Some(Submitted { id: id.parse().ok()?, duplicate: false }));
        let mut tasks: Vec<_> = ids.collect::<Option<_>>()?;
        for &position in &result.duplicates {
            tasks.get_mut(position as usize)?.duplicate = true;
        }
        (tasks.len() == count).then_some(tasks)
    };
    read().ok_or_else(|| Error::Protocol("the ids do not match the tasks".into()))
}

/// Single submits on their way. One leaves at once if a call is free, and otherwise with the next.
#[derive(Debug)]
pub(crate) struct Outbox {
    link: Arc<Link>,
    room: Arc<Semaphore>,
    waiting: Mutex<VecDeque<Waiting>>,
    calls: Arc<Semaphore>,
}

#[derive(Debug)]
struct Waiting {
    json: Bytes,
    trace: Option<TraceParent>,
    reply: oneshot::Sender<Result<v1::Submitted, Error>>,
    _room: OwnedSemaphorePermit,
}

impl Outbox {
    pub(crate) fn new(link: Arc<Link>) -> Self {
        Self {
            link,
            room: Arc::new(Semaphore::new(OUTBOX_BYTES)),
            waiting: Mutex::default(),
            calls: Arc::new(Semaphore::new(CALLS_IN_FLIGHT)),
        }
    }

    fn waiting(&self) -> MutexGuard<'_, VecDeque<Waiting>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn submit(
        self: &Arc<Self>,
        json: Bytes,
        trace: Option<TraceParent>,
    ) -> Result<v1::Submitted, Error> {
        let room = self.room.clone().acquire_many_owned((json.len() + BYTES_PER_SUBMIT) as u32).await;
        let (reply, answer) = oneshot::channel();
        self.post(Waiting { json, trace, reply, _room: room.expect("the semaphore is never closed") });
        answer.await.unwrap_or_else(|_| Err(Error::Unreachable("the runtime is shutting down".into())))
    }

    fn post(self: &Arc<Self>, submit: Waiting) {
        self.waiting().push_back(submit);
        if let Ok(call) = self.calls.clone().try_acquire_owned() {
            // On a task of its own, so that dropping one submit does not fail the others in the call.
            tokio::spawn(self.clone().drain(call));
        }
    }

    async fn drain(self: Arc<Self>, permit: OwnedSemaphorePermit) {
        loop {
            let group = {
                let mut waiting = self.waiting();
                if waiting.is_empty() {
                    // Under the lock, or a submit could find no call free and none coming for it.
                    return drop(permit);
                }
                take_group(&mut waiting)
            };
            let submissions =
                group.iter().map(|submit| submission(vec![submit.json.clone()], submit.trace)).collect();
            let results = match call(&self.link, submissions).await {
                Ok(results) => results.into_iter().map(Ok).collect(),
                Err(error) => vec![Err(error); group.len()],
            };
            for (submit, result) in group.into_iter().zip(results) {
                let _ = submit.reply.send(result);
            }
        }
    }
}

/// The oldest submits that fit in one call, and at least one.
fn take_group(waiting: &mut VecDeque<Waiting>) -> Vec<Waiting> {
    let mut bytes = 0;
    let fitting = waiting.iter().take(SUBMITS_PER_CALL).take_while(|submit| {
        bytes += submit.json.len();
        bytes <= BYTES_PER_CALL
    });
    let count = fitting.count().max(1);
    waiting.drain(..count).collect()
}
