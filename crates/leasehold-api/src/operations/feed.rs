//! Reading the feed.

use std::time::Duration;

use leasehold_model::{FeedEvent, Page, Refusal, code};
use leasehold_record::Interests;
use leasehold_store::{FeedFilter, FeedPage, LIST_BYTES};
use tokio::time::{Instant, sleep, timeout_at};

use crate::access::{Principal, Rule};
use crate::api::Api;
use crate::refusals::{invalid, shutting_down};
use crate::scheduler::Subject;
use crate::vigil::LONGEST_WAIT;

/// A reader that has found nothing of its own rests for this long, so that others' commits cost it little.
const REST: Duration = Duration::from_millis(50);

/// Where to begin in the feed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FeedStart {
    /// At the oldest event that is kept.
    #[default]
    Oldest,
    /// After the event with this cursor.
    After(u64),
    /// After the last event so far.
    Now,
}

/// Which events to read.
#[derive(Clone, Debug, Default)]
pub struct FeedQuery {
    /// Where to begin.
    pub start: FeedStart,
    /// Only those of these types or families, if there are any.
    pub types: Vec<String>,
    /// Only those of this tenant.
    pub tenant: Option<String>,
    /// At most this many.
    pub limit: usize,
}

impl Api {
    /// Events in the order of their commits. With `wait` it waits that long for one, and always gives a `next`.
    pub async fn read_feed(
        &self,
        principal: &Principal,
        FeedQuery { start, types, tenant, limit }: FeedQuery,
        wait: Option<Duration>,
    ) -> Result<Page<FeedEvent>, Refusal> {
        let scope = self.enter(principal, Rule::Look)?;
        let interests =
            Interests::named(&types, Interests::ALL).map_err(|cause| invalid(format!("type: {cause}")))?;
        let after = match start {
            FeedStart::Oldest => None,
            FeedStart::After(cursor) => Some(cursor),
            FeedStart::Now => Some(u64::MAX),
        };
        let tenant = scope.tenant(tenant)?;
        let mut filter =
            FeedFilter { after, interests, tenant, limit, most_bytes: LIST_BYTES / 2, with_names: true };
        let deadline = Instant::now() + wait.unwrap_or_default().min(LONGEST_WAIT);
        let mut watcher = scope.scheduler().watch(Subject::of_events(interests));
        loop {
            let asked = filter.clone();
            let page = scope.scan(async move |store| store.feed(asked).await).await?;
            if let Some(after) = filter.after.filter(|after| *after != page.start && *after != u64::MAX) {
                return Err(unknown_cursor(after, &page));
            }
            let is_at_end = page.upto >= page.end;
            if !page.items.is_empty() || Instant::now() >= deadline {
                return Ok(Page::new(
                    page.items,
                    (wait.is_some() || !is_at_end).then(|| page.upto.to_string()),
                ));
            }
            filter.after = Some(page.upto);
            if is_at_end {
                let news = timeout_at(deadline, async { tokio::join!(sleep(REST), watcher.changed()) });
                scope.stopping().run_until_cancelled(news).await.ok_or_else(shutting_down)?.ok();
            }
        }
    }
}

fn unknown_cursor(after: u64, FeedPage { start, end, .. }: &FeedPage) -> Refusal {
    let message = if after > *end {
        format!(
            "the feed ends at {end}, so the cursor {after} is of another store, or from after a backup that has been restored: begin again"
        )
    } else {
        format!(
            "the events after {after} have expired up to {start}: go on after {start}, and raise the server's --retain to keep more"
        )
    };
    Refusal::new(code::CURSOR_EXPIRED, message)
}
