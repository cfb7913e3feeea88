//! Making the node's calls to the store, each in a task of its own.

use std::sync::Arc;

use leasehold_engine::{Call, Input, StoreCall, StoreFault, StoreReply};
use leasehold_model::EventType;
use leasehold_record::{Batch, EntryKind};
use leasehold_store::{Store, StoreError};
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::changes::{Changes, Subject};
use super::handle::Event;

#[derive(Clone)]
pub(super) struct Calls {
    pub store: Arc<dyn Store>,
    pub url: Arc<str>,
    pub changes: Arc<Changes>,
    pub answers: mpsc::Sender<Event>,
    /// Set while a commit is under way.
    pub commit_began: watch::Sender<Option<Instant>>,
    /// Set when the store cannot be used until someone acts.
    pub failure: watch::Sender<Option<String>>,
}

impl Calls {
    pub(super) fn start(&self, call: Call, what: StoreCall) {
        let calls = self.clone();
        tokio::spawn(async move {
            let answer = calls.make(what).await.map_err(|error| calls.fault(error));
            let _ = calls.answers.send(Event::Input(Input::Stored(call, answer))).await;
        });
    }

    async fn make(&self, what: StoreCall) -> Result<StoreReply, StoreError> {
        let Self { store, url, .. } = self;
        let done = |()| StoreReply::Done;
        match what {
            StoreCall::Observe => store.observe(url).await.map(StoreReply::Seat),
            StoreCall::Register(seen) => store.register(&seen, url).await.map(StoreReply::Registered),
            StoreCall::Recover => store.recover().await.map(StoreReply::Recovery),
            StoreCall::Beat(epoch) => store.beat(epoch).await.map(done),
            StoreCall::Prune(epoch, rule) => {
                let has_more = store.prune(epoch, rule).await?;
                self.changes.announce([Subject::Pruned]);
                Ok(StoreReply::Pruned(has_more))
            }
            StoreCall::Resign(epoch) => store.resign(epoch, url).await.map(done),
            StoreCall::ReloadJobs { after, last } => {
                store.reload_jobs(after, last).await.map(StoreReply::Page)
            }
            StoreCall::ReloadTasks { after, last } => {
                store.reload_tasks(after, last).await.map(StoreReply::Page)
            }
            StoreCall::Lookup(lookup) => store.lookup(lookup).await.map(StoreReply::Found),
            StoreCall::Commit(epoch, batch) => {
                let changed = subjects(&batch);
                let began = Some(Instant::now());
                self.commit_began.send_replace(began);
                let committed = store.commit(epoch, batch).await;
                // A commit of an earlier epoch may end after one of this epoch has begun.
                self.commit_began
                    .send_if_modified(|latest| latest.take_if(|at| Some(*at) == began).is_some());
                committed?;
                self.changes.announce(changed);
                Ok(StoreReply::Done)
            }
        }
    }

    fn fault(&self, error: StoreError) -> StoreFault {
        match error {
            StoreError::Deposed => StoreFault::Deposed,
            StoreError::Unavailable(reason) | StoreError::Unreadable(reason) => StoreFault::Failed(reason),
            StoreError::Unusable(reason) => {
                self.failure.send_replace(Some(reason.clone()));
                StoreFault::Failed(reason)
            }
        }
    }
}

/// What a batch changes that someone may be watching. Nobody knows the id of a new task yet.
fn subjects(batch: &Batch) -> Vec<Subject> {
    let mut subjects = Vec::new();
    for write in batch.tasks.iter().filter(|write| write.created.is_none()) {
        subjects.push(Subject::Task(write.id.seq()));
        if write.progress.state.is_final() {
            subjects.push(Subject::TaskEnd(write.id.seq()));
        }
    }
    let ended = batch.jobs.iter().filter(|write| write.progress.state.is_final());
    subjects.extend(ended.map(|write| Subject::JobEnd(write.id.seq())));
    let wider = [
        (Subject::Anything, true),
        (Subject::AnyTask, !batch.tasks.is_empty()),
        (Subject::Feed, !batch.events.is_empty()),
        (Subject::RareEvent, batch.events.iter().any(|event| event.kind != EventType::TaskSucceeded)),
        (Subject::Hooks, batch.entries.iter().any(|entry| entry.kind == EntryKind::Hook)),
    ];
    subjects.extend(wider.into_iter().filter_map(|(subject, has_changed)| has_changed.then_some(subject)));
    subjects
}
