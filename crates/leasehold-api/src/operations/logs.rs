//! Writing an attempt's log under its lease, and reading it as it grows.

use futures_util::Stream;
use leasehold_model::limits::LOG_HALF_BYTES;
use leasehold_model::{Refusal, TaskId, Token, code};
use leasehold_record::Progress;
use leasehold_store::LogChunk;

use crate::access::{Principal, Rule};
use crate::api::{Api, Scope};
use crate::refusals::shutting_down;
use crate::scheduler::{Subject, Watcher, question};

/// The stores hold offsets as signed integers.
const LAST_OFFSET: u64 = 1 << 60;

/// How far to read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Follow {
    /// What is stored now.
    No,
    /// Until the attempt has ended.
    Attempt,
    /// Through later attempts, until the task is final and has stopped.
    Task,
}

impl Api {
    /// Adds to the log of a lease's attempt at `offset`, or at its end.
    pub async fn append_log(
        &self,
        principal: &Principal,
        token: Token,
        offset: Option<u64>,
        data: Vec<u8>,
    ) -> Result<(), Refusal> {
        let scope = self.enter(principal, Rule::Work)?;
        if data.len() as u64 > LOG_HALF_BYTES || offset.is_some_and(|offset| offset > LAST_OFFSET) {
            let message =
                format!("one write to a log has at most {} MiB: send it in pieces", LOG_HALF_BYTES >> 20);
            return Err(Refusal::new(code::TOO_LARGE, message));
        }
        scope.ask(question::check_lease(token)).await?;
        scope.write_log(token.task, token.attempt, offset, data).await
    }

    /// The offset at which an attempt's log ends so far.
    pub async fn log_end(&self, principal: &Principal, task: TaskId, attempt: u32) -> Result<u64, Refusal> {
        let scope = self.enter(principal, Rule::Look)?;
        scope.check_task(task).await?;
        scope.read(async move |store| store.log_end(task, attempt).await).await
    }

    /// The pieces of a log, each with its attempt's number. Without `attempt` it starts at the latest.
    pub async fn read_log(
        &self,
        principal: &Principal,
        task: TaskId,
        attempt: Option<u32>,
        offset: u64,
        follow: Follow,
    ) -> Result<impl Stream<Item = Result<(u32, Vec<LogChunk>), Refusal>> + use<>, Refusal> {
        let scope = self.enter(principal, Rule::Look)?;
        let watchers = [Subject::Task(task.seq()), Subject::Log(task.seq())]
            .map(|subject| scope.scheduler().watch(subject));
        let progress = scope.task(task).await?.progress;
        let latest = latest_attempt(&progress);
        if let Some(attempt) = attempt.filter(|attempt| *attempt > latest.max(1) || *attempt == 0) {
            return Err(Refusal::new(
                code::NOT_FOUND,
                format!("task {task} has no attempt {attempt}; it has had {latest}"),
            ));
        }
        let (attempt, offset) = (attempt.unwrap_or(latest.max(1)), offset.min(LAST_OFFSET));
        let reader = Reader { scope, task, attempt, offset, follow, progress, watchers };
        Ok(futures_util::stream::try_unfold(reader, |mut reader| async {
            Ok(reader.next().await?.map(|chunks| ((reader.attempt, chunks), reader)))
        }))
    }
}

struct Reader {
    scope: Scope,
    task: TaskId,
    attempt: u32,
    offset: u64,
    follow: Follow,
    /// The task as it was before the log was last read.
    progress: Progress,
    watchers: [Watcher; 2],
}

fn latest_attempt(progress: &Progress) -> u32 {
    progress.attempts.last().map_or(0, |attempt| attempt.number)
}

impl Reader {
    async fn next(&mut self) -> Result<Option<Vec<LogChunk>>, Refusal> {
        loop {
            let Self { task, attempt, offset, .. } = *self;
            let chunks =
                self.scope.read(async move |store| store.read_log(task, attempt, offset).await).await?;
            if let Some(last) = chunks.last() {
                self.offset = last.offset + last.data.len() as u64;
                return Ok(Some(chunks));
            }
            // A worker delivers its log before its report, so a log is whole once its attempt has ended.
            let (latest, is_over) = (latest_attempt(&self.progress), !self.progress.standing().is_live());
            let has_ended = self.attempt <= latest
                && self.progress.open_attempts().all(|open| open.number != self.attempt);
            match self.follow {
                Follow::Task if has_ended && self.attempt < latest => {
                    (self.attempt, self.offset) = (self.attempt + 1, 0)
                }
                Follow::Task if !is_over => self.wait().await?,
                Follow::Attempt if !has_ended && !is_over => self.wait().await?,
                _ => return Ok(None),
            }
        }
    }

    async fn wait(&mut self) -> Result<(), Refusal> {
        let [task, log] = &mut self.watchers;
        tokio::select! {
            biased;
            () = self.scope.stopping().cancelled() => return Err(shutting_down()),
            () = task.changed() => self.progress = self.scope.task(self.task).await?.progress,
            () = log.changed() => {}
        }
        Ok(())
    }
}
