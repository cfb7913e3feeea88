//! The verbs that need a server's answer: `receive`, `spawn`, `join`, and the loading of what is saved.

use std::path::Path;
use std::time::Duration;

use leasehold_model::limits::{CHILDREN, VALUE_BYTES, WAIT_TOPICS};
use leasehold_model::mistake::Within;
use leasehold_model::{Json, Refusal, Saved, SavedKind, TaskId, TaskState, check, code};
use leasehold_wire::{Answer, Joined, Verb};
use tokio::sync::oneshot;

use super::waiting::{Awaited, Waiter};
use super::{Event, Verbs, ended};

/// The most bytes in all the fields of a child. A call that a server could not read would end every session.
const CHILD_BYTES: usize = 8 * VALUE_BYTES;

/// Withdraws a call that is dropped before its answer has come.
struct Asking<'a>(&'a Verbs, u64);

impl Drop for Asking<'_> {
    fn drop(&mut self) {
        let Self(verbs, call) = *self;
        if verbs.state().calls.remove(&call).is_some() {
            verbs.0.worker.events.send(Event::Withdrawn(verbs.0.token, call));
        }
    }
}

impl Verbs {
    /// Takes the oldest message of these topics, or with none of the topic that is the name. Gives its topic and its
    /// value, or nothing if the time is up. It does not return if the attempt is suspended.
    ///
    /// One that is dropped may just have taken a message, which is then saved under its name.
    pub async fn receive(
        &self,
        name: &str,
        topics: &[String],
        timeout: Option<Duration>,
    ) -> Result<Option<(String, Json)>, Refusal> {
        check::names(topics, WAIT_TOPICS).within("topics")?;
        let (reserved, saved) = self.reserve(name, SavedKind::Receiving).await?;
        let mut topics = if topics.is_empty() { vec![name.to_owned()] } else { topics.to_vec() };
        topics.sort_unstable();
        topics.dedup();
        let saved = match saved {
            Some(saved) if saved.kind != SavedKind::Receiving => saved,
            begun => {
                let until = match (begun.and_then(|begun| begun.until), timeout) {
                    (None, Some(timeout)) => Some(self.save_time(name, SavedKind::Receiving, timeout).await?),
                    (until, _) => until,
                };
                let waiter = Waiter::new(self, Awaited::Message(topics.clone()), until)?;
                let verb = |wait_ms| {
                    let timeout = until.map(|until| until.since(self.now()));
                    Verb::Receive { name: name.into(), topics: topics.clone(), timeout, wait_ms }
                };
                self.learn(waiter.poll(verb).await?)?
            }
        };
        reserved.spend();
        let is_message = saved.kind == SavedKind::Message;
        Ok(is_message.then(|| (saved.topic.unwrap_or_default(), saved.value.unwrap_or_default())))
    }

    /// Submits a child with these fields, unless one is saved under the name, and gives its id. Paths among its
    /// `files` are read as [`Self::save_files`] reads them.
    pub async fn spawn(&self, name: &str, task: Json, here: &Path) -> Result<TaskId, Refusal> {
        let (reserved, saved) = self.reserve(name, SavedKind::Child).await?;
        let saved = match saved {
            Some(saved) => saved,
            None if task.as_str().len() > CHILD_BYTES => {
                let message = format!(
                    "the child {name:?} has {} bytes, and the limit is {} MiB: give it large data among its \
                     `files`",
                    task.as_str().len(),
                    CHILD_BYTES >> 20
                );
                return Err(Refusal::new(code::TOO_LARGE, message));
            }
            None => {
                let _busy = self.busy();
                let mut tries_left = 3;
                loop {
                    let task = self.send_files_of(task.clone(), here).await?;
                    match self.ask_unless_stopping(Verb::Spawn { name: name.into(), task }).await {
                        // An outage between the two has outlasted the files.
                        Err(refusal) if refusal.code == code::FILES_MISSING && tries_left > 0 => {
                            tries_left -= 1
                        }
                        answer => break self.learn(answer?)?,
                    }
                }
            }
        };
        reserved.spend();
        saved.child.ok_or_else(unexpected)
    }

    /// Gives the outputs of these children once all are final. If one did not succeed, it fails with `child_failed`.
    /// It does not return if the attempt is suspended.
    pub async fn join(&self, children: &[TaskId]) -> Result<Vec<Json>, Refusal> {
        self.ready().await?;
        if children.len() > CHILDREN as usize {
            let message = format!("a join of {} is past the limit of {CHILDREN} children", children.len());
            return Err(Refusal::new(code::TOO_LARGE, message));
        }
        if children.is_empty() {
            return Ok(Vec::new());
        }
        let waiter = Waiter::new(self, Awaited::Children(children.to_vec()), None)?;
        match waiter.poll(|wait_ms| Verb::Join { children: children.to_vec(), wait_ms }).await? {
            Answer::Joined(joined) if joined.len() == children.len() => outputs(joined),
            _ => Err(unexpected()),
        }
    }

    /// Fetches all that earlier attempts have saved. The other verbs wait for this.
    pub(in crate::worker) async fn load_all(self) {
        let loaded = self.load_pages().await;
        self.state().is_loading = false;
        match loaded {
            Ok(()) => self.0.changed.notify_waiters(),
            Err(refusal) => self.handle_refused(refusal),
        }
    }

    async fn load_pages(&self) -> Result<(), Refusal> {
        let mut after = 0;
        loop {
            let Answer::Loaded { saved, next, totals } = self.ask(Verb::Load { after }).await? else {
                return Err(unexpected());
            };
            let mut memory = self.memory();
            memory.totals = totals;
            saved.into_iter().for_each(|saved| memory.keep(saved, 0, &self.0.worker.spill_in));
            match next {
                Some(next) if next > after => after = next,
                Some(_) => return Err(unexpected()),
                None => return Ok(()),
            }
        }
    }

    /// Takes in what the server has saved for a call.
    fn learn(&self, answer: Answer) -> Result<Saved, Refusal> {
        let Answer::Saved(saved) = answer else { return Err(unexpected()) };
        let mut memory = self.memory();
        // The server has applied the bounds, so this only keeps count.
        let _ = memory.count(&mut saved.clone());
        memory.keep(saved.clone(), 0, &self.0.worker.spill_in);
        Ok(saved)
    }

    pub(super) async fn ask_unless_stopping(&self, verb: Verb) -> Result<Answer, Refusal> {
        self.unless_stopping(self.ask(verb)).await
    }

    pub(super) async fn unless_stopping<T>(
        &self,
        work: impl Future<Output = Result<T, Refusal>>,
    ) -> Result<T, Refusal> {
        match self.0.stop.run_until_cancelled(work).await {
            Some(answer) if !self.0.stop.is_cancelled() => answer,
            _ => Err(self.stopping().await),
        }
    }

    async fn ask(&self, verb: Verb) -> Result<Answer, Refusal> {
        let (caller, answer) = oneshot::channel();
        let _asking = {
            let mut state = self.state();
            if state.has_ended {
                return Err(ended());
            }
            state.last_call += 1;
            let call = state.last_call;
            state.calls.insert(call, caller);
            self.0.worker.events.send(Event::Call(self.0.token, call, Box::new(verb)));
            Asking(self, call)
        };
        answer.await.unwrap_or_else(|_| Err(ended()))
    }
}

fn outputs(joined: Vec<Joined>) -> Result<Vec<Json>, Refusal> {
    let mut failed = joined.iter().filter(|child| child.state != TaskState::Succeeded);
    let Some(Joined { id, state, error, .. }) = failed.next() else {
        return Ok(joined.into_iter().map(|child| child.output.unwrap_or_default()).collect());
    };
    let others = match failed.count() {
        0 => String::new(),
        others => format!(", and {others} more did not succeed"),
    };
    let cause = error.as_ref().map_or_else(String::new, |error| format!(": {}", error.headline()));
    Err(Refusal::new(code::CHILD_FAILED, format!("the child {id} ended as {state}{others}{cause}")))
}

fn unexpected() -> Refusal {
    Refusal::new(code::WORKER_FAULT, "the server's answer does not fit the call: upgrade this worker")
}
