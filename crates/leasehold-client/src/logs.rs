//! Reading a task's log, across restarts of the server.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use leasehold_model::TaskId;
use leasehold_proto::v1::read_log_request::Follow;
use leasehold_proto::v1::scheduler_client::SchedulerClient;
use leasehold_proto::{MESSAGE_BYTES, v1};
use tokio::time::Instant;

use crate::link::{Effect, Fault, Link};
use crate::{Client, Error};

/// A call that lasted this long before it broke was no part of the outage before it.
const HEALTHY: Duration = Duration::from_secs(1);
const REOPEN_PAUSE: Duration = Duration::from_millis(50);

impl Client {
    /// Begins to read a task's log: by default, what is stored now of its latest attempt.
    ///
    /// ```no_run
    /// # use std::io::Write;
    /// # use leasehold_client::{Client, TaskId};
    /// # async fn example(client: Client, id: TaskId) -> Result<(), Box<dyn std::error::Error>> {
    /// let mut log = client.logs(id).follow().stream();
    /// while let Some(chunk) = log.next().await {
    ///     std::io::stdout().write_all(&chunk?.data)?;
    /// }
    /// # Ok(()) }
    /// ```
    pub fn logs(&self, id: TaskId) -> LogQuery {
        let request = v1::ReadLogRequest { task: id.to_string(), ..Default::default() };
        LogQuery { link: self.link.clone(), request }
    }
}

/// What to read of a task's log.
#[derive(Clone, Debug)]
#[must_use]
pub struct LogQuery {
    link: Arc<Link>,
    request: v1::ReadLogRequest,
}

impl LogQuery {
    /// Starts at the attempt with this number.
    pub fn attempt(mut self, number: u32) -> Self {
        self.request.attempt = number;
        self
    }

    /// Goes on through later attempts, until the task is final and has stopped.
    pub fn follow(mut self) -> Self {
        self.request.set_follow(Follow::Task);
        self
    }

    /// Goes on until the attempt has ended.
    pub fn follow_attempt(mut self) -> Self {
        self.request.set_follow(Follow::Attempt);
        self
    }

    /// The log. After a restart or a takeover it goes on from the byte that it had reached.
    pub fn stream(self) -> LogStream {
        let reader = Reader { query: self, call: None, failing_since: None };
        let chunks = stream::try_unfold(reader, |mut reader| async {
            Ok(reader.next().await?.map(|chunk| (chunk, reader)))
        });
        LogStream(chunks.fuse().boxed())
    }
}

/// A piece of a log: what a command wrote to stdout and stderr, or what a handler logged.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogChunk {
    /// The number of the attempt that printed it.
    pub attempt: u32,
    /// How many bytes just before these were not kept, as in the middle of a long log.
    pub cut: u64,
    /// Whether those were dropped later, to make room for newer logs.
    pub dropped: bool,
    /// The bytes. They need not be text, and may end in mid-character.
    pub data: Vec<u8>,
}

/// The pieces of a log, in order. It ends after an error.
#[must_use]
pub struct LogStream(BoxStream<'static, Result<LogChunk, Error>>);

impl LogStream {
    /// The next piece. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Result<LogChunk, Error>> {
        self.0.next().await
    }
}

impl Stream for LogStream {
    type Item = Result<LogChunk, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(cx)
    }
}

impl fmt::Debug for LogStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LogStream").finish_non_exhaustive()
    }
}

struct Reader {
    /// Its request always asks for what has not been read yet.
    query: LogQuery,
    call: Option<(tonic::Streaming<v1::LogChunk>, Instant)>,
    failing_since: Option<Instant>,
}

impl Reader {
    async fn next(&mut self) -> Result<Option<LogChunk>, Error> {
        loop {
            let (chunks, opened) = match &mut self.call {
                Some(call) => call,
                None => self.call.insert((open(&self.query).await?, Instant::now())),
            };
            let cause = match chunks.message().await.map_err(Fault::from) {
                Ok(chunk) => return Ok(chunk.map(|chunk| self.advance(chunk))),
                Err(Fault::Final(error)) => return Err(error),
                Err(Fault::Broken(cause) | Fault::Unavailable(cause)) => cause,
            };
            if opened.elapsed() > HEALTHY {
                self.failing_since = None;
            }
            if self.failing_since.get_or_insert_with(Instant::now).elapsed() > self.query.link.retry_for {
                return Err(Error::Unreachable(cause));
            }
            self.call = None;
            tokio::time::sleep(REOPEN_PAUSE).await;
        }
    }

    fn advance(&mut self, chunk: v1::LogChunk) -> LogChunk {
        let request = &mut self.query.request;
        let expected = if chunk.attempt == request.attempt { request.offset } else { 0 };
        request.attempt = chunk.attempt;
        request.offset = chunk.offset.saturating_add(chunk.data.len() as u64);
        self.failing_since = None;
        LogChunk {
            attempt: chunk.attempt,
            cut: chunk.offset.saturating_sub(expected),
            dropped: chunk.dropped,
            data: chunk.data,
        }
    }
}

async fn open(query: &LogQuery) -> Result<tonic::Streaming<v1::LogChunk>, Error> {
    let call = query.link.call(Effect::Read, |transport, _| async {
        let mut scheduler = SchedulerClient::new(transport).max_decoding_message_size(MESSAGE_BYTES);
        Ok(scheduler.read_log(query.request.clone()).await?.into_inner())
    });
    call.await
}
