//! Reading the events that a task has emitted, across restarts of the server.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use leasehold_model::{Page, TaskEvent, TaskId};
use tokio::time::Instant;

use crate::lifecycle::{LONG_POLL, POLL_SPACING};
use crate::link::Link;
use crate::request::Request;
use crate::{Client, Error};

const EVENTS_PER_PAGE: u32 = 1000;

impl Client {
    /// Begins to read the events that a task's attempts have emitted: by default, all that are stored now.
    ///
    /// ```no_run
    /// # use leasehold_client::{Client, TaskId};
    /// # async fn example(client: Client, id: TaskId) -> Result<(), leasehold_client::Error> {
    /// let mut events = client.events(id).follow().stream();
    /// while let Some(event) = events.next().await {
    ///     let event = event?;
    ///     println!("attempt {}: {}", event.attempt, event.value);
    /// }
    /// # Ok(()) }
    /// ```
    pub fn events(&self, id: TaskId) -> EventQuery {
        EventQuery { link: self.link.clone(), id, after: 0, follows: false }
    }
}

/// What to read of a task's events.
#[derive(Clone, Debug)]
#[must_use]
pub struct EventQuery {
    link: Arc<Link>,
    id: TaskId,
    after: u64,
    follows: bool,
}

impl EventQuery {
    /// Starts after the event that has this `cursor`.
    pub fn after(self, cursor: u64) -> Self {
        Self { after: cursor, ..self }
    }

    /// Goes on through waits and later attempts, until the task is final and has stopped.
    pub fn follow(self) -> Self {
        Self { follows: true, ..self }
    }

    /// The events. After a restart or a takeover it goes on from the one that it had reached.
    pub fn stream(self) -> EventStream {
        let pages = stream::try_unfold(Some(self), |query| async {
            let Some(query) = query else { return Ok::<_, Error>(None) };
            let page = query.read().await?;
            let bad_cursor = |_| Error::Protocol("the cursor of a page of events is no number".into());
            let next = page.next.map(|next| next.parse().map_err(bad_cursor)).transpose()?;
            let events = stream::iter(page.items.into_iter().map(Ok));
            Ok(Some((events, next.map(|after| query.after(after)))))
        });
        EventStream(pages.try_flatten().fuse().boxed())
    }

    async fn read(&self) -> Result<Page<TaskEvent>, Error> {
        let request = Request::get(&["tasks", &self.id.to_string(), "events"])
            .query("after", Some(self.after))
            .query("limit", Some(EVENTS_PER_PAGE))
            .query("wait", self.follows.then_some(LONG_POLL));
        let asked = Instant::now();
        let page: Page<TaskEvent> = request.send(&self.link).await?;
        if page.items.is_empty() && page.next.is_some() {
            tokio::time::sleep_until(asked + POLL_SPACING).await;
        }
        Ok(page)
    }
}

/// A task's events, in order. It ends after an error.
#[must_use]
pub struct EventStream(BoxStream<'static, Result<TaskEvent, Error>>);

impl EventStream {
    /// The next event. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Result<TaskEvent, Error>> {
        self.0.next().await
    }
}

impl Stream for EventStream {
    type Item = Result<TaskEvent, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(cx)
    }
}

impl fmt::Debug for EventStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EventStream").finish_non_exhaustive()
    }
}
