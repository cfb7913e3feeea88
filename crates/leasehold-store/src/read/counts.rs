//! Counts the retained tasks, from tallies alone.

use std::collections::BTreeMap;

use leasehold_model::Counts;

use super::tallies::Journal;
use crate::database::{Snapshot, values};
use crate::layout::tally::{Counters, Scope};
use crate::layout::{PAGE_TASKS, SPAN_PAGES};
use crate::{Listing, QueueCounts, QueueFilter, Result};

/// The most queues whose tallies [`totals`] has in memory at once.
const QUEUES_AT_ONCE: usize = 4096;

pub(crate) fn queues(snapshot: &dyn Snapshot, filter: &QueueFilter) -> Result<Listing<QueueCounts, String>> {
    page(snapshot, &Journal::read(snapshot)?, filter)
}

fn page(
    snapshot: &dyn Snapshot,
    journal: &Journal,
    filter: &QueueFilter,
) -> Result<Listing<QueueCounts, String>> {
    // No queue has an empty name.
    let (tenant, after) = (filter.tenant.as_deref(), filter.after.as_deref().unwrap_or_default());
    let mut pending = BTreeMap::<&str, Counters>::new();
    journal.visit(|next, tasks| {
        if tenant.is_none_or(|tenant| tenant == next.tenant) && next.queue > after {
            *pending.entry(next.queue).or_default() += next.change(tasks);
        }
    })?;
    let mut queues: BTreeMap<String, Counters> =
        pending.into_iter().map(|(queue, counters)| (queue.to_owned(), counters)).collect();

    // The first names of all spans together are among the first of each.
    let (scope, most) =
        (tenant.map_or(Scope::Queues, Scope::Tenant).to_string(), filter.limit.saturating_add(1));
    let sql = "SELECT span FROM tallies WHERE scope = ?1 ORDER BY span LIMIT 1";
    if let Some(mut oldest) = snapshot.query(sql, &values![&*scope])?.pop() {
        let spans = oldest.int()?..=journal.last_task / PAGE_TASKS / SPAN_PAGES;
        let sql = "SELECT queue, totals FROM tallies WHERE scope = ?1 AND span = ?2 AND queue > ?3
            ORDER BY queue LIMIT ?4";
        for mut row in
            snapshot.query_each(sql, spans.map(|span| values![&*scope, span, after, most as u64]))?
        {
            *queues.entry(row.text()?).or_default() += Counters::of_totals(&row.bytes()?)?;
        }
    }
    let more = queues.len() > filter.limit;
    let queues = queues.into_iter().take(filter.limit);
    let mut items: Vec<_> =
        queues.map(|(queue, counters)| QueueCounts { queue, counts: counters.counts() }).collect();
    let next = items.last().filter(|_| more).map(|last| last.queue.clone());
    items.retain(|queue| queue.counts.total() > 0);
    Ok(Listing { items, next })
}

pub(crate) fn totals(snapshot: &dyn Snapshot, tenant: Option<String>) -> Result<Counts> {
    let journal = Journal::read(snapshot)?;
    if tenant.is_none() {
        let mut totals = Counters::default();
        journal.visit(|next, tasks| totals += next.change(tasks))?;
        let scope = Scope::All.to_string();
        for mut row in snapshot.query("SELECT totals FROM tallies WHERE scope = ?1", &values![&*scope])? {
            totals += Counters::of_totals(&row.bytes()?)?;
        }
        return Ok(totals.counts());
    }
    let (mut totals, mut filter) =
        (Counts::default(), QueueFilter { tenant, after: None, limit: QUEUES_AT_ONCE });
    loop {
        let Listing { items, next } = page(snapshot, &journal, &filter)?;
        for (state, count) in items.iter().flat_map(|queue| queue.counts.iter()) {
            totals[state] += count;
        }
        if next.is_none() {
            return Ok(totals);
        }
        filter.after = next;
    }
}
