//! Making the node's calls to the store, each in a task of its own.

use std::sync::Arc;

use leasehold_engine::{Call, Input, StoreCall, StoreFault, StoreReply};
use leasehold_store::{Store, StoreError};
use tokio::sync::{mpsc, watch};

use super::changes::{Changes, Subject};
use super::handle::Event;

#[derive(Clone)]
pub(super) struct Calls {
    pub store: Arc<dyn Store>,
    pub url: Arc<str>,
    pub changes: Arc<Changes>,
    pub answers: mpsc::Sender<Event>,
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
            StoreCall::Prune(epoch, rule) => store.prune(epoch, rule).await.map(StoreReply::Pruned),
            StoreCall::Resign(epoch) => store.resign(epoch, url).await.map(done),
            StoreCall::ReloadJobs { after, last } => {
                store.reload_jobs(after, last).await.map(StoreReply::Page)
            }
            StoreCall::ReloadTasks { after, last } => {
                store.reload_tasks(after, last).await.map(StoreReply::Page)
            }
            StoreCall::Lookup(lookup) => store.lookup(lookup).await.map(StoreReply::Found),
            StoreCall::Commit(epoch, batch) => {
                let tasks = batch.tasks.iter().filter(|write| write.created.is_none());
                let tasks = tasks.map(|write| Subject::Task(write.id.seq()));
                let changed: Vec<Subject> =
                    tasks.chain(batch.jobs.iter().map(|write| Subject::Job(write.id.seq()))).collect();
                store.commit(epoch, batch).await?;
                self.changes.announce(changed);
                Ok(StoreReply::Done)
            }
        }
    }

    fn fault(&self, error: StoreError) -> StoreFault {
        match error {
            StoreError::Deposed => StoreFault::Deposed,
            StoreError::Unavailable(reason) => StoreFault::Failed(reason),
            StoreError::Unusable(reason) => {
                self.failure.send_replace(Some(reason.clone()));
                StoreFault::Failed(reason)
            }
        }
    }
}
