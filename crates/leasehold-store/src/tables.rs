//! The [`Store`] on top of either database.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use leasehold_model::{JobId, Json, TaskId};
use leasehold_record::{
    Batch, Entry, EntryKind, Epoch, Found, JobSummary, Lookup, Recovery, ReloadPage, Seat, TaskDetail,
    TaskRecord,
};
use tokio::sync::Mutex;

use crate::database::{Database, Step, Value, Write, blocking};
use crate::layout::LOG_MOST_OFFSET;
use crate::write::prune::{self, Sweep};
use crate::write::{commit, fold};
use crate::{JobFilter, JobSteps, LogChunk, QueueCounts, Result, Retention, Store, TaskFilter, read};

/// The weight of journal at which a fold begins. Most reads go through the whole journal, while a
/// fold costs a row for each tenant in it.
const FOLD_WEIGHT: u64 = 2 << 20;
/// The weight of a journal row besides its bytes, which makes 256 small ones enough for a fold.
const ROW_WEIGHT: u64 = FOLD_WEIGHT / 256;
/// A batch of more tasks takes too long to encode on a thread that serves requests.
const INLINE_TASKS: usize = 4096;
/// The most rows of logs that a step of retention deletes.
const PRUNE_LOG_ROWS: u64 = 4096;

pub(crate) struct Tables<D> {
    database: Arc<D>,
    /// The weight of what has been added to the journal since the last fold began.
    unfolded: AtomicU64,
    /// Held while a fold runs.
    folding: Arc<Mutex<()>>,
    sweep: Mutex<Sweep>,
}

impl<D: Database> Tables<D> {
    pub fn store(database: D) -> Arc<dyn Store> {
        Arc::new(Self {
            database: Arc::new(database),
            unfolded: AtomicU64::new(0),
            folding: Arc::default(),
            sweep: Mutex::new(Sweep::START),
        })
    }

    async fn write(&self, epoch: Epoch, write: Write) -> Result<()> {
        let added = write.steps.get(&Step::AddJournal).map_or(0, |rows| match rows.values.last() {
            Some(Value::Bytes(moves)) => ROW_WEIGHT + moves.len() as u64,
            _ => ROW_WEIGHT,
        });
        self.database.write(epoch, write).await?;
        let unfolded = self.unfolded.fetch_add(added, Ordering::Relaxed) + added;
        let turn = if unfolded >= 2 * FOLD_WEIGHT {
            // Commits are outrunning the folds. Waiting here is what bounds the journal.
            Some(Arc::clone(&self.folding).lock_owned().await)
        } else if unfolded >= FOLD_WEIGHT {
            Arc::clone(&self.folding).try_lock_owned().ok()
        } else {
            None
        };
        if let Some(turn) = turn {
            self.unfolded.store(0, Ordering::Relaxed);
            let database = Arc::clone(&self.database);
            tokio::spawn(async move {
                if let Err(error) = Self::fold(&database, epoch).await {
                    tracing::debug!(%error, "the journal is left for the next fold");
                }
                drop(turn);
            });
        }
        Ok(())
    }

    async fn fold(database: &D, epoch: Epoch) -> Result<()> {
        match database.read(fold::rows).await? {
            Some(write) => database.write(epoch, write).await,
            None => Ok(()),
        }
    }
}

#[async_trait]
impl<D: Database> Store for Tables<D> {
    async fn observe(&self, url: &str) -> Result<Seat> {
        self.database.observe(url).await
    }

    async fn register(&self, seen: &Seat, url: &str) -> Result<Epoch> {
        let epoch = self.database.register(seen, url).await?;
        // Fold at the first commit, or servers that each commit little would let the journal grow.
        self.unfolded.store(FOLD_WEIGHT, Ordering::Relaxed);
        Ok(epoch)
    }

    async fn beat(&self, epoch: Epoch) -> Result<()> {
        self.database.beat(epoch).await
    }

    async fn resign(&self, epoch: Option<Epoch>, url: &str) -> Result<()> {
        self.database.resign(epoch, url).await
    }

    async fn servers(&self) -> Result<Vec<String>> {
        self.database.servers().await
    }

    async fn commit(&self, epoch: Epoch, batch: Batch) -> Result<()> {
        let inline = batch.tasks.len() <= INLINE_TASKS;
        let encode = move || Ok(commit::rows(&batch));
        self.write(epoch, if inline { encode()? } else { blocking(encode).await? }).await
    }

    async fn prune(&self, epoch: Epoch, rule: Retention) -> Result<bool> {
        let mut sweep = self.sweep.lock().await;
        let from = *sweep;
        let step = self.database.read(move |snapshot| prune::plan(snapshot, epoch, &rule, from)).await?;
        // Logs go first, since nothing leads to them once their task is gone.
        if !step.tasks.is_empty()
            && self.database.drop_logs(step.tasks, PRUNE_LOG_ROWS).await? == PRUNE_LOG_ROWS
        {
            return Ok(true);
        }
        if !step.write.steps.is_empty() {
            self.write(epoch, step.write).await?;
        }
        *sweep = step.next.unwrap_or(Sweep::START);
        Ok(step.next.is_some())
    }

    async fn recover(&self) -> Result<Recovery> {
        self.database.read(read::load::recover).await
    }

    async fn reload_tasks(&self, after: u64, last: u64) -> Result<ReloadPage> {
        self.database.read(move |snapshot| read::load::reload_tasks(snapshot, after, last)).await
    }

    async fn reload_jobs(&self, after: u64, last: u64) -> Result<ReloadPage> {
        self.database.read(move |snapshot| read::load::reload_jobs(snapshot, after, last)).await
    }

    async fn entries(&self, kind: EntryKind) -> Result<Vec<Entry>> {
        self.database.read(move |snapshot| read::load::entries(snapshot, kind)).await
    }

    async fn lookup(&self, lookup: Lookup) -> Result<Found> {
        self.database.read(move |snapshot| read::load::lookup(snapshot, lookup)).await
    }

    async fn records(&self, seqs: Vec<u64>) -> Result<Vec<TaskRecord>> {
        self.database.read(move |snapshot| read::tasks::records(snapshot, seqs)).await
    }

    async fn outputs(
        &self,
        ranges: Vec<Range<u64>>,
        most_bytes: usize,
    ) -> Result<Option<Vec<Vec<Option<Json>>>>> {
        self.database.read(move |snapshot| read::outputs::outputs(snapshot, &ranges, most_bytes)).await
    }

    async fn task(&self, id: TaskId) -> Result<Option<TaskDetail>> {
        self.database.read(move |snapshot| read::tasks::task(snapshot, id)).await
    }

    async fn tasks(&self, filter: TaskFilter) -> Result<Vec<TaskDetail>> {
        self.database.read(move |snapshot| read::lists::tasks(snapshot, &filter)).await
    }

    async fn job(&self, id: JobId) -> Result<Option<JobSummary>> {
        self.database.read(move |snapshot| read::jobs::job(snapshot, id)).await
    }

    async fn job_steps(&self, id: JobId, most_steps: usize) -> Result<Option<JobSteps>> {
        self.database.read(move |snapshot| read::steps::job_steps(snapshot, id, most_steps)).await
    }

    async fn jobs(&self, filter: JobFilter) -> Result<Vec<JobSummary>> {
        self.database.read(move |snapshot| read::jobs::list(snapshot, &filter)).await
    }

    async fn counts(&self, tenant: Option<String>) -> Result<Vec<QueueCounts>> {
        self.database.read(move |snapshot| read::tallies::counts(snapshot, tenant.as_deref())).await
    }

    async fn append_log(&self, task: TaskId, attempt: u32, offset: Option<u64>, data: Vec<u8>) -> Result<()> {
        self.database.append_log(task, attempt, offset.map(|offset| offset.min(LOG_MOST_OFFSET)), data).await
    }

    async fn log_end(&self, task: TaskId, attempt: u32) -> Result<u64> {
        self.database.read_logs(move |snapshot| read::logs::end(snapshot, task, attempt)).await
    }

    async fn read_log(&self, task: TaskId, attempt: u32, offset: u64) -> Result<Vec<LogChunk>> {
        self.database.read_logs(move |snapshot| read::logs::read(snapshot, task, attempt, offset)).await
    }
}
