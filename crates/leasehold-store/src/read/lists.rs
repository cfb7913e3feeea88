//! Lists tasks, newest first.

use leasehold_record::TaskDetail;

use super::tallies::{Journal, Search};
use super::tasks::{LISTED, Wanted, details};
use crate::database::Snapshot;
use crate::layout::PAGE_TASKS;
use crate::layout::tally::{Scope, Which};
use crate::{Result, TaskFilter};

/// The most pages that are in memory at once.
const PAGES_AT_ONCE: usize = 64;

pub(crate) fn tasks(snapshot: &dyn Snapshot, filter: &TaskFilter) -> Result<Vec<TaskDetail>> {
    let TaskFilter { state, queue, tenant, job, before, limit } = filter;
    let (queue, tenant, before) = (queue.as_deref(), tenant.as_deref(), before.unwrap_or(u64::MAX));
    let (scope, counted_queue) = match (job, tenant, queue) {
        (Some(job), ..) => (Scope::Job(job.seq()), None),
        (None, Some(tenant), _) => (Scope::Tenant(tenant), queue),
        (None, None, Some(_)) => (Scope::Queues, queue),
        (None, None, None) => (Scope::All, None),
    };
    let which = Which::states(|other| state.is_none_or(|state| state == other));
    let search = Search { scope, queue: counted_queue, which, pages: 0..=before / PAGE_TASKS };

    let mut listed = Vec::new();
    let mut spans = search.run(snapshot, &Journal::read(snapshot)?)?;
    while listed.len() < *limit
        && let Some(mut pages) = spans.next_back().transpose()?
    {
        while listed.len() < *limit && !pages.is_empty() {
            let (mut chosen, mut expected) = (Vec::new(), listed.len() as u64);
            while expected < *limit as u64
                && chosen.len() < PAGES_AT_ONCE
                && let Some((page, tasks)) = pages.pop()
            {
                chosen.push(page);
                expected += tasks;
            }
            let found = details(snapshot, &Wanted::pages(chosen), LISTED, |head, progress| {
                head.id.seq() < before
                    && job.is_none_or(|job| head.job() == Some(job))
                    && state.is_none_or(|state| progress.state == state)
            })?;
            listed.extend(found.into_iter().rev().filter(|task| {
                queue.is_none_or(|queue| task.record.spec.queue_or_default() == queue)
                    && tenant.is_none_or(|tenant| task.record.spec.tenant_or_default() == tenant)
            }));
        }
    }
    listed.truncate(*limit);
    Ok(listed)
}
