//! Writing an attempt's log under its lease, and reading it as it grows.

use futures_util::Stream;
use leasehold_model::limits::LOG_HALF_BYTES;
use leasehold_model::{Refusal, TaskId, Token, code};
use leasehold_record::Progress;
use leasehold_store::{LogChunk, TaskProgress};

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

/// What stands in a log's text for bytes that are missing before a piece.
pub fn gap_in_log(bytes: u64, piece: &LogChunk) -> String {
    let fate = if piece.dropped { "dropped to make room for newer logs" } else { "cut" };
    format!("\n[... {bytes} bytes {fate} ...]\n")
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

    /// About the offset at which an attempt's log ends so far.
    pub async fn log_end(&self, principal: &Principal, task: TaskId, attempt: u32) -> Result<u64, Refusal> {
        let scope = self.enter(principal, Rule::Look)?;
        scope.task_progress(task).await?;
        scope.read(async move |store| store.log_end(task, attempt).await).await
    }

    /// The attempt at which a log is begun, by default the latest, and its pieces, each with its attempt's number.
    pub async fn read_log(
        &self,
        principal: &Principal,
        task: TaskId,
        attempt: Option<u32>,
        offset: u64,
        follow: Follow,
    ) -> Result<(u32, impl Stream<Item = Result<(u32, Vec<LogChunk>), Refusal>> + use<>), Refusal> {
        let scope = self.enter(principal, Rule::Look)?;
        let watchers = [Subject::Task(task.seq()), Subject::Log(task.seq())]
            .map(|subject| scope.scheduler().watch(subject));
        let TaskProgress { job, progress, .. } = scope.task_progress(task).await?;
        let latest = progress.last_number();
        if let Some(attempt) = attempt.filter(|attempt| *attempt > latest.max(1) || *attempt == 0) {
            return Err(Refusal::new(
                code::NOT_FOUND,
                format!("task {task} has no attempt {attempt}; it has had {latest}"),
            ));
        }
        let (attempt, offset) = (attempt.unwrap_or(latest.max(1)), offset.min(LAST_OFFSET));
        let reader = Reader {
            scope,
            task,
            attempt,
            offset,
            follow,
            progress,
            watchers,
            in_job: job.is_some(),
            preface: None,
        };
        let pieces = futures_util::stream::try_unfold(reader, |mut reader| async {
            Ok(reader.next().await?.map(|chunks| ((reader.attempt, chunks), reader)))
        });
        Ok((attempt, pieces))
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
    /// Only the log of a job's task can have a preface.
    in_job: bool,
    /// That of this attempt, once it is known. The offsets that a reader sees count it.
    preface: Option<Vec<u8>>,
}

impl Reader {
    async fn next(&mut self) -> Result<Option<Vec<LogChunk>>, Refusal> {
        loop {
            let chunks = self.read().await?;
            if let Some(last) = chunks.last() {
                self.offset = last.offset + last.data.len() as u64;
                return Ok(Some(chunks));
            }
            // A worker delivers its log before its report, so a log is whole once its attempt has ended.
            let (latest, is_over) = (self.progress.last_number(), !self.progress.standing().is_live());
            let has_ended = self.attempt <= latest
                && self.progress.open_attempts().all(|open| open.number != self.attempt);
            match self.follow {
                Follow::Task if has_ended && self.attempt < latest => {
                    (self.attempt, self.offset, self.preface) = (self.attempt + 1, 0, None)
                }
                Follow::Task if !is_over => self.wait().await?,
                Follow::Attempt if !has_ended && !is_over => self.wait().await?,
                _ => return Ok(None),
            }
        }
    }

    /// What is stored from the offset on.
    async fn read(&mut self) -> Result<Vec<LogChunk>, Refusal> {
        let Self { task, attempt, offset, .. } = *self;
        if self.in_job && self.preface.is_none() {
            // In this order: once the worker has written, no preface can follow.
            let has_begun = self.scope.read(async move |store| store.log_end(task, attempt).await).await? > 0;
            let preface = self.scope.log_preface(task, attempt).await?;
            if preface.is_empty() && !has_begun {
                return Ok(Vec::new());
            }
            self.preface = Some(preface);
        }
        let preface = self.preface.as_deref().unwrap_or_default();
        let shift = preface.len() as u64;
        if offset < shift {
            return Ok(vec![LogChunk { offset, data: preface[offset as usize..].to_vec(), dropped: false }]);
        }
        let mut chunks =
            self.scope.read(async move |store| store.read_log(task, attempt, offset - shift).await).await?;
        chunks.iter_mut().for_each(|chunk| chunk.offset += shift);
        Ok(chunks)
    }

    async fn wait(&mut self) -> Result<(), Refusal> {
        let [task, log] = &mut self.watchers;
        tokio::select! {
            biased;
            () = self.scope.stopping().cancelled() => return Err(shutting_down()),
            () = task.changed() => self.progress = self.scope.task_progress(self.task).await?.progress,
            () = log.changed() => {}
        }
        Ok(())
    }
}
