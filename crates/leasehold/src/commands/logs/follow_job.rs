//! Following the logs of all a job's tasks at once, with a task's name before each of its lines.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use futures_util::stream::{self, Stream, StreamExt, TryStreamExt};
use leasehold_client::{Client, Error, JobId, LogChunk, Task};

use crate::exit::Failure;
use crate::terminal::text;
use crate::{job_tasks, log_output};

const LOOK: Duration = Duration::from_millis(200);
/// The logs of further tasks follow as these end.
const LOGS_AT_ONCE: usize = 64;
/// A line that is longer is broken, so that one without an end is neither hidden nor kept in memory.
const LINE_BYTES: usize = 64 << 10;

pub async fn follow(client: &Client, job: JobId) -> Result<(), Failure> {
    let logs = started(client, job).map_ok(|(task, attempt)| Box::pin(lines(client, &task, attempt)));
    let mut text = std::pin::pin!(Box::pin(logs).try_flatten_unordered(LOGS_AT_ONCE));
    let mut out = tokio::io::stdout();
    while let Some(lines) = text.try_next().await?
        && log_output::write(&mut out, &lines).await?
    {}
    Ok(())
}

/// Each task once it has started, with the attempt to begin at, until the job is final.
fn started(client: &Client, job: JobId) -> impl Stream<Item = Result<(Task, u32), Error>> {
    let watch = Watch { client, job, seen: HashSet::new(), pause: None, is_over: false };
    let looks = stream::try_unfold(watch, |mut watch| async move {
        Ok::<_, Error>(if watch.is_over { None } else { Some((watch.look().await?, watch)) })
    });
    looks.map_ok(|tasks| stream::iter(tasks).map(Ok)).try_flatten()
}

struct Watch<'a> {
    client: &'a Client,
    job: JobId,
    seen: HashSet<u64>,
    /// How long to wait before the next look, unless that is the first.
    pause: Option<Duration>,
    is_over: bool,
}

impl Watch<'_> {
    async fn look(&mut self) -> Result<Vec<(Task, u32)>, Error> {
        tokio::time::sleep(self.pause.unwrap_or_default()).await;
        let (began, mut new) = (Instant::now(), Vec::new());
        self.is_over = self.client.job(self.job).await?.is_final();
        job_tasks::visit(self.client, self.job, |task| {
            if !task.attempts.is_empty() && self.seen.insert(task.id.seq()) {
                // As for one task, attempts that were over before the first look are left out.
                let attempt = if self.pause.is_none() { text::attempt_count(&task) } else { 1 };
                new.push((task, attempt));
            }
        })
        .await?;
        // A look at a large job is costly, and must not keep its server busy.
        self.pause = Some(LOOK.max(began.elapsed() * 4));
        new.reverse();
        Ok(new)
    }
}

/// A task's log in whole lines, so that none is mixed with another task's.
fn lines<'a>(
    client: &'a Client,
    task: &Task,
    attempt: u32,
) -> impl Stream<Item = Result<Vec<u8>, Error>> + use<'a> {
    let mut lines = Lines { prefix: format!("{} | ", text::label(task)), unfinished: Vec::new() };
    let (id, mut last) = (task.id, attempt);
    let pieces = client.logs(id).attempt(attempt).follow().stream().and_then(move |chunk| {
        let is_new = std::mem::replace(&mut last, chunk.attempt) != chunk.attempt;
        async move {
            let mark = if is_new { Some(log_output::mark(client, id, chunk.attempt).await) } else { None };
            Ok(Some((mark, chunk)))
        }
    });
    pieces.chain(stream::iter([Ok(None)])).map_ok(move |piece| lines.take(piece))
}

struct Lines {
    prefix: String,
    unfinished: Vec<u8>,
}

impl Lines {
    /// The lines that this piece completes. It has a mark if it begins an attempt. With no piece, the log has ended.
    fn take(&mut self, piece: Option<(Option<String>, LogChunk)>) -> Vec<u8> {
        let mut text = Vec::new();
        if piece.as_ref().is_none_or(|(mark, _)| mark.is_some()) && !self.unfinished.is_empty() {
            self.end_line(&mut text);
        }
        let Some((mark, chunk)) = piece else { return text };
        if let Some(mark) = mark {
            text.extend(format!("{}{mark}\n", self.prefix).bytes());
        }
        for piece in log_output::with_gap(chunk).split_inclusive(|byte| *byte == b'\n') {
            self.unfinished.extend(piece.strip_suffix(b"\n").unwrap_or(piece));
            if piece.ends_with(b"\n") || self.unfinished.len() >= LINE_BYTES {
                self.end_line(&mut text);
            }
        }
        text
    }

    /// Of a progress bar only the last frame is shown, since each would draw over the task's name.
    fn end_line(&mut self, text: &mut Vec<u8>) {
        let line = std::mem::take(&mut self.unfinished);
        let frame = line.rsplit(|byte| *byte == b'\r').find(|frame| !frame.is_empty());
        text.extend([self.prefix.as_bytes(), frame.unwrap_or_default(), b"\n"].concat());
    }
}
