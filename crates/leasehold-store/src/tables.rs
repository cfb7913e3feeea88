//! The [`Store`] on top of either database.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use leasehold_model::{Counts, Digest, JobId, Json, Message, Saved, TaskEvent, TaskId};
use leasehold_record::plan::Plan;
use leasehold_record::{
    AttemptRecord, Batch, CacheEntry, Entry, EntryKind, Epoch, Found, JobSummary, Key, Lookup, Recovery,
    ReloadPage, Seat, TaskDetail,
};
use tokio::sync::{Mutex, Notify, Semaphore};

use crate::aside::SetAside;
use crate::database::{
    Answer, CLIENT_CONNECTIONS, DATA_TIMEOUT, Database, ENGINE_CONNECTIONS, Lane, Step, Value, Write,
    blocking, fatal,
};
use crate::logs::Logs;
use crate::read::View;
use crate::write::prune::{self, Tour};
use crate::write::{commit, fold, index};
use crate::{
    ContextPage, FeedFilter, FeedPage, JobFilter, JobSteps, Listing, LogChunk, NamedTrees, Names, Options,
    QueueCounts, QueueFilter, Records, Result, Retention, Store, StoreError, Stretch, TaskFilter,
    TaskOutcome, TaskProgress, TreeCursor, read,
};

/// The weight of journal at which a fold begins. Most reads go through the whole journal, while a
/// fold costs a row for each tenant in it.
const FOLD_WEIGHT: u64 = 2 << 20;
/// The weight of a journal row besides its bytes, which makes 256 small ones enough for a fold.
const ROW_WEIGHT: u64 = FOLD_WEIGHT / 256;
/// The most children of a join that is read as a grant is.
const SMALL_JOIN: usize = 1024;

/// What a read is for, which decides what it may have to wait behind.
#[derive(Clone, Copy)]
enum Purpose {
    Retention,
    Engine,
    /// What an attempt needs. These leave a connection of their lane to the engine.
    Grant,
    /// A client's read of one thing.
    Item,
    /// A client's read of many things. These leave a connection of their lane to the others.
    List,
}

/// Work to do on a [`View`], on a thread that may block.
type Viewing = Box<dyn FnOnce(View) -> Result<Answer> + Send>;

pub(crate) struct Tables {
    database: Arc<dyn Database>,
    logs: Arc<Logs>,
    aside: Arc<SetAside>,
    grants: Arc<Semaphore>,
    lists: Arc<Semaphore>,
    /// The epoch that this server last registered with, or 0.
    epoch: AtomicU64,
    /// The weight of what has been added to the journal since the last fold began.
    unfolded: AtomicU64,
    /// Held while a fold runs.
    folding: Arc<Mutex<()>>,
    tour: Mutex<Tour>,
    /// The newest block that the tour of the index has yet to look at.
    next_block: Mutex<u64>,
    index_is_missed: Notify,
}

impl Tables {
    pub fn store(database: impl Database, options: Options) -> Arc<dyn Store> {
        let database: Arc<dyn Database> = Arc::new(database);
        Arc::new(Self {
            logs: Logs::new(Arc::clone(&database), options),
            database,
            aside: Arc::default(),
            grants: Arc::new(Semaphore::new(ENGINE_CONNECTIONS - 1)),
            lists: Arc::new(Semaphore::new(CLIENT_CONNECTIONS - 1)),
            epoch: AtomicU64::new(0),
            unfolded: AtomicU64::new(0),
            folding: Arc::default(),
            tour: Mutex::default(),
            next_block: Mutex::new(u64::MAX),
            index_is_missed: Notify::new(),
        })
    }

    async fn read<T: Send + 'static>(
        &self,
        purpose: Purpose,
        reading: impl FnOnce(View) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run(purpose, Box::new(|view| reading(view).map(Answer::new))).await.map(Answer::take)
    }

    async fn run(&self, purpose: Purpose, reading: Viewing) -> Result<Answer> {
        let (lane, turns) = match purpose {
            Purpose::Retention => (Lane::Commits, None),
            Purpose::Engine => (Lane::Engine, None),
            Purpose::Grant => (Lane::Engine, Some(&self.grants)),
            Purpose::Item => (Lane::Clients, None),
            Purpose::List => (Lane::Clients, Some(&self.lists)),
        };
        let mut turn = None;
        if let Some(turns) = turns {
            let waited = tokio::time::timeout(DATA_TIMEOUT, Arc::clone(turns).acquire_owned()).await;
            turn = Some(
                waited.map_err(|_| StoreError::Unavailable("the store is busy with other reads".into()))?,
            );
        }
        let aside = Arc::clone(&self.aside);
        let read = self.database.read(lane, move |snapshot| {
            // The turn lasts as long as the work, which goes on if the caller gives up.
            let _turn = turn;
            match reading(View { snapshot, aside: &aside }) {
                // That is an answer, and the connection is as good as before.
                Err(error @ StoreError::Unreadable(_)) => Ok(Err(error)),
                other => other.map(Ok),
            }
        });
        match purpose {
            // These set aside every record that they can name.
            Purpose::Retention | Purpose::Engine => read.await?.map_err(fatal),
            Purpose::Grant | Purpose::Item | Purpose::List => read.await?,
        }
    }

    /// A read for the engine that may load jobs, and so convert plans of schema 1.
    async fn load<T: Send + 'static>(
        &self,
        loading: impl FnOnce(View, &mut Write) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let epoch = Epoch(self.epoch.load(Ordering::Relaxed));
        let read = self.read(Purpose::Engine, |view| {
            let mut conversion = Write::default();
            Ok((loading(view, &mut conversion)?, conversion))
        });
        let (loaded, conversion) = read.await?;
        if !conversion.steps.is_empty()
            && epoch != Epoch(0)
            && let Err(error) = self.database.write(Lane::Engine, epoch, conversion).await
        {
            tracing::debug!(%error, "plans of schema 1 are left as they are");
        }
        Ok(loaded)
    }

    async fn write(&self, epoch: Epoch, write: Write) -> Result<()> {
        let added = write.steps.get(&Step::AddJournal).map_or(0, |rows| match rows.values.last() {
            Some(Value::Bytes(moves)) => ROW_WEIGHT + moves.len() as u64,
            _ => ROW_WEIGHT,
        });
        self.database.write(Lane::Commits, epoch, write).await?;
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
                if let Err(error) = Self::fold(&*database, epoch).await {
                    tracing::debug!(%error, "the journal is left for the next fold");
                }
                drop(turn);
            });
        }
        Ok(())
    }

    async fn fold(database: &dyn Database, epoch: Epoch) -> Result<()> {
        match database.read(Lane::Commits, fold::rows).await? {
            Some(write) => database.write(Lane::Commits, epoch, write).await,
            None => Ok(()),
        }
    }
}

#[async_trait]
impl Store for Tables {
    async fn observe(&self, url: &str) -> Result<Seat> {
        self.database.observe(url).await
    }

    async fn register(&self, seen: &Seat, url: &str) -> Result<Epoch> {
        let epoch = self.database.register(seen, url).await?;
        self.epoch.store(epoch.0, Ordering::Relaxed);
        self.logs.forget_size();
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
        let is_heavy = commit::is_heavy(&batch);
        let encode = move || Ok(commit::rows(&batch));
        self.write(epoch, if is_heavy { blocking(encode).await? } else { encode()? }).await
    }

    async fn prune(&self, epoch: Epoch, rule: Retention) -> Result<bool> {
        let mut tour = self.tour.lock().await;
        let from = tour.clone();
        let step = self.read(Purpose::Retention, move |view| prune::plan(view, epoch, &rule, from)).await?;
        if !step.write.steps.is_empty()
            && let Err(error) = self.write(epoch, step.write).await
        {
            tour.fail(step.next);
            return Err(error);
        }
        if step.leaves_logs {
            self.logs.clear_deleted(epoch);
        }
        let more = step.next.is_some();
        *tour = step.next.unwrap_or_else(|| tour.anew());
        Ok(more)
    }

    async fn recover(&self) -> Result<Recovery> {
        self.read(Purpose::Engine, read::load::recover).await
    }

    async fn reload_tasks(&self, after: u64, last: u64) -> Result<ReloadPage> {
        self.read(Purpose::Engine, move |view| read::load::reload_tasks(view, after, last)).await
    }

    async fn reload_jobs(&self, after: u64, last: u64) -> Result<ReloadPage> {
        self.load(move |view, conversion| read::load::reload_jobs(view, after, last, conversion)).await
    }

    async fn entries(&self, kind: EntryKind) -> Result<Vec<Entry>> {
        self.read(Purpose::Item, move |view| read::load::entries(view, kind)).await
    }

    async fn lookup(&self, lookup: Lookup) -> Result<Found> {
        self.load(move |view, conversion| read::load::lookup(view, lookup, conversion)).await
    }

    async fn records(&self, seqs: Vec<u64>, most_bytes: usize) -> Result<Records> {
        self.read(Purpose::Grant, move |view| read::details::records(view, seqs, most_bytes)).await
    }

    async fn outputs(
        &self,
        ranges: Vec<Range<u64>>,
        most_bytes: usize,
    ) -> Result<Option<Vec<Vec<Option<Json>>>>> {
        self.read(Purpose::Grant, move |view| read::outputs::outputs(view, &ranges, most_bytes)).await
    }

    async fn task(&self, id: TaskId) -> Result<Option<TaskDetail>> {
        self.read(Purpose::Item, move |view| read::details::task(view, id)).await
    }

    async fn task_progress(&self, id: TaskId) -> Result<Option<TaskProgress>> {
        self.read(Purpose::Item, move |view| read::details::progress(view, id)).await
    }

    async fn attempts(&self, id: TaskId, before: u32, limit: usize) -> Result<Option<Vec<AttemptRecord>>> {
        self.read(Purpose::List, move |view| read::details::attempts(view, id, before, limit)).await
    }

    async fn tasks(&self, filter: TaskFilter) -> Result<Listing<TaskDetail>> {
        let (listing, has_missed_index) =
            self.read(Purpose::List, move |view| read::lists::tasks(view, &filter)).await?;
        if has_missed_index {
            self.index_is_missed.notify_one();
        }
        Ok(listing)
    }

    async fn task_by_key(&self, key: Key) -> Result<Option<TaskId>> {
        self.read(Purpose::Item, move |view| read::load::task_by_key(view, key)).await
    }

    async fn job_by_key(&self, key: Key) -> Result<Option<JobId>> {
        self.read(Purpose::Item, move |view| read::load::job_by_key(view, key)).await
    }

    async fn outcomes(
        &self,
        ids: Vec<TaskId>,
        most_bytes: usize,
    ) -> Result<Option<Vec<Option<TaskOutcome>>>> {
        // A large join takes as long as many lists, and must not hold up grants.
        let purpose = if ids.len() > SMALL_JOIN { Purpose::List } else { Purpose::Grant };
        self.read(purpose, move |view| read::outputs::outcomes(view, &ids, most_bytes)).await
    }

    async fn saved(&self, id: TaskId, stretch: Stretch, with_values: bool) -> Result<ContextPage<Saved>> {
        let purpose = if with_values { Purpose::Grant } else { Purpose::List };
        self.read(purpose, move |view| read::contexts::saved(view, id, stretch, with_values)).await
    }

    async fn saved_by_name(&self, id: TaskId, name: String) -> Result<Option<Saved>> {
        self.read(Purpose::Item, move |view| read::contexts::saved_by_name(view, id, &name)).await
    }

    async fn messages(&self, id: TaskId, stretch: Stretch) -> Result<ContextPage<Message>> {
        self.read(Purpose::List, move |view| read::contexts::messages(view, id, stretch)).await
    }

    async fn events(&self, id: TaskId, stretch: Stretch) -> Result<ContextPage<TaskEvent>> {
        self.read(Purpose::List, move |view| read::contexts::events(view, id, stretch)).await
    }

    async fn job(&self, id: JobId) -> Result<Option<JobSummary>> {
        self.read(Purpose::Item, move |view| read::jobs::job(view, id)).await
    }

    async fn job_steps(&self, id: JobId, most_steps: usize) -> Result<Option<JobSteps>> {
        self.read(Purpose::List, move |view| read::steps::job_steps(view, id, most_steps)).await
    }

    async fn plan(&self, id: JobId) -> Result<Option<Plan>> {
        self.read(Purpose::List, move |view| read::whole_plan::plan(view, id)).await
    }

    async fn jobs(&self, filter: JobFilter) -> Result<Listing<JobSummary>> {
        self.read(Purpose::List, move |view| read::jobs::list(view, &filter)).await
    }

    async fn counts(&self, filter: QueueFilter) -> Result<Listing<QueueCounts, String>> {
        self.read(Purpose::List, move |view| read::counts::queues(view.snapshot, &filter)).await
    }

    async fn totals(&self, tenant: Option<String>) -> Result<Counts> {
        let purpose = if tenant.is_some() { Purpose::List } else { Purpose::Item };
        self.read(purpose, move |view| read::counts::totals(view.snapshot, tenant)).await
    }

    async fn cached(
        &self,
        keys: Vec<(String, Digest)>,
        most_bytes: usize,
    ) -> Result<Vec<Option<CacheEntry>>> {
        self.read(Purpose::Grant, move |view| read::files::cached(view, &keys, most_bytes)).await
    }

    async fn named_trees(&self, after: TreeCursor) -> Result<Listing<NamedTrees, TreeCursor>> {
        self.read(Purpose::List, move |view| read::files::named_trees(view, after)).await
    }

    async fn feed(&self, filter: FeedFilter) -> Result<FeedPage> {
        self.read(Purpose::List, move |view| read::feed::read(view, &filter)).await
    }

    async fn names(&self, tasks: Vec<u64>, jobs: Vec<u64>) -> Result<Names> {
        self.read(Purpose::List, move |view| read::names::read(view, tasks, jobs)).await
    }

    async fn is_deleting(&self) -> Result<bool> {
        self.read(Purpose::Item, prune::is_deleting).await
    }

    async fn index(&self, epoch: Epoch) -> Result<bool> {
        let mut next_block = self.next_block.lock().await;
        let from = std::mem::replace(&mut *next_block, u64::MAX);
        let (write, next) = self.read(Purpose::List, move |view| index::step(view, from)).await?;
        if !write.steps.is_empty() {
            self.database.write(Lane::Engine, epoch, write).await?;
        }
        *next_block = next.unwrap_or(u64::MAX);
        Ok(next.is_some())
    }

    async fn index_is_missed(&self) {
        self.index_is_missed.notified().await;
    }

    fn set_aside(&self) -> u64 {
        self.aside.count()
    }

    async fn append_log(&self, task: TaskId, attempt: u32, offset: Option<u64>, data: Vec<u8>) -> Result<()> {
        self.logs.append(task, attempt, offset, data).await
    }

    async fn log_end(&self, task: TaskId, attempt: u32) -> Result<u64> {
        self.database.read_logs(move |snapshot| read::logs::end(snapshot, task, attempt)).await
    }

    async fn read_log(&self, task: TaskId, attempt: u32, offset: u64) -> Result<Vec<LogChunk>> {
        let half = self.logs.half;
        self.database.read_logs(move |snapshot| read::logs::read(snapshot, task, attempt, offset, half)).await
    }
}
