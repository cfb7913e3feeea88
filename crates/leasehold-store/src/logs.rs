//! The upkeep of logs, in the background: those of deleted tasks go, and the oldest once all are too many.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use leasehold_model::TaskId;
use leasehold_record::Epoch;
use tokio::sync::Mutex;

use crate::database::{Database, Lane, LogWrite, Step, Write, values};
use crate::layout::pack::seqs;
use crate::layout::{LOG_MOST_OFFSET, LOG_ROW_BYTES, LOG_ROW_COST};
use crate::{Options, Result};

/// The most rows that go in one transaction, which appends may have to wait for.
const STEP_ROWS: u64 = 1024;
/// The most pages of deleted tasks whose logs are looked for at once.
const STEP_PAGES: u64 = 64;

pub(crate) struct Logs {
    database: Arc<dyn Database>,
    most_bytes: u64,
    /// What is kept of the start of one log, and again of its end.
    pub half: u64,
    /// What the logs took when they were last measured, and all that has been appended since. Nothing is
    /// taken off for what goes by other means, so it errs on the high side.
    bytes: AtomicU64,
    /// Whether they have been measured since this server registered.
    is_measured: AtomicBool,
    /// Held while they are measured and trimmed.
    trimming: Arc<Mutex<()>>,
    /// Held while the logs of deleted tasks are dropped.
    clearing: Arc<Mutex<()>>,
}

impl Logs {
    pub fn new(database: Arc<dyn Database>, Options { log_bytes, log_half }: Options) -> Arc<Self> {
        Arc::new(Self {
            database,
            most_bytes: log_bytes,
            half: log_half,
            bytes: AtomicU64::new(0),
            is_measured: AtomicBool::new(false),
            trimming: Arc::default(),
            clearing: Arc::default(),
        })
    }

    /// Another server may have written logs.
    pub fn forget_size(&self) {
        self.is_measured.store(false, Ordering::Relaxed);
    }

    pub async fn append(
        self: &Arc<Self>,
        task: TaskId,
        attempt: u32,
        offset: Option<u64>,
        data: Vec<u8>,
    ) -> Result<()> {
        let added = data.len() as u64 + (data.len() as u64).div_ceil(LOG_ROW_BYTES) * LOG_ROW_COST;
        let offset = offset.map(|offset| offset.min(LOG_MOST_OFFSET));
        self.database.append_log(LogWrite { task, attempt, offset, data, half: self.half }).await?;
        let bytes = self.bytes.fetch_add(added, Ordering::Relaxed) + added;
        if bytes > self.most_bytes.saturating_add(self.most_bytes / 10) {
            // Appends are outrunning the trimming. Waiting here is what bounds the logs.
            let _turn = self.trimming.lock().await;
            self.trim().await;
        } else if self.needs_trimming()
            && let Ok(turn) = Arc::clone(&self.trimming).try_lock_owned()
        {
            let logs = Arc::clone(self);
            tokio::spawn(async move {
                logs.trim().await;
                drop(turn);
            });
        }
        Ok(())
    }

    fn needs_trimming(&self) -> bool {
        self.bytes.load(Ordering::Relaxed) > self.most_bytes || !self.is_measured.load(Ordering::Relaxed)
    }

    async fn trim(&self) {
        if self.needs_trimming()
            && let Err(error) = self.measure_and_trim().await
        {
            tracing::warn!(%error, "cannot drop the oldest logs");
        }
    }

    /// It goes down to nine tenths of the bound, so that the next measurement is a while off.
    async fn measure_and_trim(&self) -> Result<()> {
        let before = self.bytes.load(Ordering::Relaxed);
        let mut bytes = self.database.log_bytes().await?;
        let target = self.most_bytes - self.most_bytes / 10;
        while bytes > target {
            match self.database.drop_oldest_logs(bytes - target, STEP_ROWS).await? {
                0 => bytes = target,
                freed => bytes = bytes.saturating_sub(freed),
            }
        }
        // What has been appended meanwhile stays counted.
        self.bytes.fetch_add(bytes.wrapping_sub(before), Ordering::Relaxed);
        self.is_measured.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Begins to drop the logs of the tasks in `deleted`, unless that is under way.
    pub fn clear_deleted(self: &Arc<Self>, epoch: Epoch) {
        let Ok(turn) = Arc::clone(&self.clearing).try_lock_owned() else { return };
        let logs = Arc::clone(self);
        tokio::spawn(async move {
            if let Err(error) = logs.clear(epoch).await {
                tracing::debug!(%error, "the logs of deleted tasks are left for the next step of retention");
            }
            drop(turn);
        });
    }

    async fn clear(&self, epoch: Epoch) -> Result<()> {
        loop {
            let sql = "SELECT page, mask FROM deleted ORDER BY page, mask LIMIT ?1";
            let rows =
                self.database.read(Lane::Engine, move |snapshot| snapshot.query(sql, &values![STEP_PAGES]));
            let (mut tasks, mut done) = (Vec::new(), Write { frees_room: true, ..Write::default() });
            for mut row in rows.await? {
                let (page, mask) = (row.bits()?, row.bits()?);
                tasks.extend(seqs(page, mask));
                done.push(Step::DropDeleted, values![page.cast_signed(), mask.cast_signed()]);
            }
            if done.steps.is_empty() {
                return Ok(());
            }
            while self.database.drop_logs(tasks.clone(), STEP_ROWS).await? == STEP_ROWS {}
            self.database.write(Lane::Engine, epoch, done).await?;
        }
    }
}
