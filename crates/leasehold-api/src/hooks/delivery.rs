//! One hook's way through the feed.

use std::time::Duration;

use leasehold_model::{FeedEvent, Refusal, Timestamp};
use leasehold_record::{HookProgress, HookRecord};
use leasehold_store::{FeedFilter, FeedPage};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::pace::Pace;
use super::post::Fault;
use super::{MESSAGE_EVENTS, Message, PAUSE, Poster, filter_of};
use crate::api::Scope;
use crate::scheduler::{Subject, question};

/// A hook that has nothing to deliver moves its cursor on this often, so that it keeps no events from expiring.
const IDLE_EVERY: Duration = Duration::from_secs(10);
/// After it has found nothing it rests for this long, so that others' commits cost it little.
const REST: Duration = Duration::from_millis(100);
/// The pause after a failure doubles from the first of these to the second.
const BACKOFF: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(30)];

struct Delivery {
    scope: Scope,
    hook: HookRecord,
    dashboard: String,
    poster: Option<Poster>,
    /// What the store has of its progress, and since when.
    stored: (HookProgress, Instant),
    /// The most events in a message. A receiver that finds one too large gets fewer from then on.
    most_events: usize,
}

/// Runs until it is dropped.
pub(super) async fn run(scope: Scope, hook: HookRecord, dashboard: String) {
    let mut news = scope.scheduler().watch(Subject::of_events(filter_of(&hook).interests));
    let stored = (hook.progress.clone(), Instant::now());
    let mut delivery = Delivery { scope, hook, dashboard, poster: None, stored, most_events: MESSAGE_EVENTS };
    let (mut pace, mut is_behind) = (Pace::new(Instant::now()), false);
    loop {
        sleep_until(pace.next(is_behind)).await;
        let Ok(FeedPage { items, start, upto, end }) = delivery.read().await else {
            sleep(PAUSE).await;
            continue;
        };
        is_behind = upto < end;
        if start != delivery.hook.progress.cursor {
            delivery.pass_over(start).await;
        } else if !items.is_empty() {
            if delivery.deliver(items).await {
                pace.note(Instant::now());
                delivery.hook.progress.cursor = upto;
                delivery.store().await;
            }
        } else {
            delivery.hook.progress.cursor = upto;
            if delivery.stored.1.elapsed() >= IDLE_EVERY {
                delivery.store().await;
            }
            if !is_behind {
                let _ = tokio::join!(sleep(REST), timeout(IDLE_EVERY, news.changed()));
            }
        }
    }
}

impl Delivery {
    async fn read(&self) -> Result<FeedPage, Refusal> {
        let filter = FeedFilter { limit: self.most_events, ..filter_of(&self.hook) };
        self.scope.read(async move |store| store.feed(filter).await).await
    }

    /// If this fails, the next time tries again. At worst another server repeats some messages.
    async fn store(&mut self) {
        let HookRecord { id, spec, progress, .. } = &self.hook;
        let question = question::advance_hook(spec.name.clone(), *id, progress.clone());
        if *progress == self.stored.0 || self.scope.ask(question).await.is_ok() {
            self.stored = (progress.clone(), Instant::now());
        }
    }

    /// The events up to this cursor have expired.
    async fn pass_over(&mut self, cursor: u64) {
        let progress = &mut self.hook.progress;
        let count = cursor.saturating_sub(progress.cursor);
        tracing::warn!(hook = ?self.hook.spec.name, count, "events have expired before a hook came to them");
        (progress.cursor, progress.expired) = (cursor, progress.expired + count);
        self.store().await;
    }

    /// Posts one message until it is accepted. It gives false if the events are to go in smaller ones.
    async fn deliver(&mut self, events: Vec<FeedEvent>) -> bool {
        let (count, mut pause) = (events.len(), BACKOFF[0]);
        let message = Message::of(&self.hook, &self.dashboard, events);
        loop {
            let Err(Fault { cause, is_too_large, retry_after }) = self.post(&message).await else {
                (self.hook.progress.delivered_at, self.hook.progress.error) = (Some(Timestamp::now()), None);
                // The events that were too large together may have been unusual ones.
                if count == self.most_events {
                    self.most_events = (count + count.div_ceil(8)).min(MESSAGE_EVENTS);
                }
                return true;
            };
            if is_too_large && count > 1 {
                self.most_events = count.div_ceil(4);
                return false;
            }
            if self.hook.progress.error.is_none() {
                tracing::warn!(hook = ?self.hook.spec.name, cause, "a hook's message did not arrive; trying again");
            }
            self.hook.progress.error = Some(cause);
            self.store().await;
            sleep(pause.max(retry_after)).await;
            pause = (2 * pause).min(BACKOFF[1]);
        }
    }

    async fn post(&mut self, message: &Message) -> Result<(), Fault> {
        let poster = match self.poster.take() {
            Some(poster) => poster,
            None => Poster::new(&self.hook).await?,
        };
        self.poster.insert(poster).post(message).await
    }
}
