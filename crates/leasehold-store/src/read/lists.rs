//! Lists tasks, newest first.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use leasehold_model::TaskId;
use leasehold_record::{Progress, TaskDetail, TaskHead};

use super::View;
use super::index::Candidates;
use super::packs::Wanted;
use super::specs::Depth;
use super::tallies::{Journal, Search};
use super::tasks::{Tasks, job_of};
use crate::aside::Record;
use crate::database::values;
use crate::layout::PAGE_TASKS;
use crate::layout::pack::Part;
use crate::layout::tally::{Scope, Which};
use crate::layout::terms::BLOCK_PAGES;
use crate::weight::{self, Budget};
use crate::{Criteria, LISTED_ATTEMPTS, Listing, Result, TaskFilter};

/// The most pages that are in memory at once.
const PAGES_AT_ONCE: usize = 16;
/// The most children that are looked at at once.
const CHILDREN_AT_ONCE: u64 = 1024;

/// A search by criteria reads this many pages in one request, unless that takes longer than this.
const SEARCHED_PAGES: usize = 2048;
const SEARCH_TIME: Duration = Duration::from_secs(2);

/// Also says whether it has had to read many pages that are not indexed.
pub(crate) fn tasks(view: View, filter: &TaskFilter) -> Result<(Listing<TaskDetail>, bool)> {
    let budget = Budget::new(filter.most_bytes);
    let mut list = List { view, filter, items: Vec::new(), budget, paused_at: None, unindexed_pages: 0 };
    let is_whole = match filter.parent {
        _ if filter.limit == 0 => true,
        Some(parent) => list.add_children(parent)?,
        None => list.add_counted()?,
    };
    let next = list.paused_at.or(list.items.last().filter(|_| !is_whole).map(|last| last.record.id.seq()));
    Ok((Listing { items: list.items, next }, list.unindexed_pages > 2 * BLOCK_PAGES))
}

/// The search of the tallies that comes closest to a filter.
fn search(filter: &TaskFilter, pages: RangeInclusive<u64>) -> Search<'_> {
    let (scope, queue) = match (filter.job, filter.tenant.as_deref(), filter.queue.as_deref()) {
        (Some(job), ..) => (Scope::Job(job.seq()), None),
        (None, Some(tenant), queue) => (Scope::Tenant(tenant), queue),
        (None, None, Some(queue)) => (Scope::Queues, Some(queue)),
        (None, None, None) => (Scope::All, None),
    };
    let which = Which::states(|state| filter.has_state(state));
    Search { scope, queue, which, pages }
}

struct List<'a> {
    view: View<'a>,
    filter: &'a TaskFilter,
    items: Vec<TaskDetail>,
    budget: Budget,
    /// Where a search is to go on that has read as much as it may.
    paused_at: Option<u64>,
    unindexed_pages: u64,
}

impl List<'_> {
    /// Goes through the pages that the tallies lead to, and says whether there is room for more.
    fn add_counted(&mut self) -> Result<bool> {
        let (snapshot, before) = (self.view.snapshot, self.filter.before.unwrap_or(u64::MAX));
        let (range, began) = (self.filter.from / PAGE_TASKS..=before / PAGE_TASKS, Instant::now());
        let is_search = self.filter.criteria != Criteria::default();
        let candidates = match is_search {
            true => Candidates::find(snapshot, &self.filter.criteria, *range.end())?,
            false => Candidates::default(),
        };
        let (journal, mut searched) = (Journal::read(snapshot)?, 0);
        let mut spans = search(self.filter, range)
            .run_in(snapshot, &journal, &|span| candidates.has_any_of_span(span))?;
        while let Some(mut pages) = spans.next_back().transpose()? {
            pages.retain(|(page, _)| candidates.has_page(*page));
            while let Some(&(newest, _)) = pages.last() {
                if searched >= SEARCHED_PAGES || (searched > PAGES_AT_ONCE && began.elapsed() > SEARCH_TIME) {
                    self.paused_at = Some((newest + 1) * PAGE_TASKS);
                    return Ok(false);
                }
                let (mut chosen, mut expected) = (Vec::new(), self.items.len() as u64);
                // Once a search has found fewer than it has read, the tallies say little of how many it will find.
                while (expected < self.filter.limit as u64 || searched > 0)
                    && chosen.len() < PAGES_AT_ONCE
                    && let Some((page, tasks)) = pages.pop()
                {
                    chosen.push(page);
                    expected += tasks;
                }
                if is_search {
                    searched += chosen.len();
                    self.unindexed_pages +=
                        chosen.iter().filter(|&&page| !candidates.is_indexed(page)).count() as u64;
                }
                if !self.add(&Wanted::pages(chosen))? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Goes through a task's children, and says whether there is room for more.
    fn add_children(&mut self, parent: TaskId) -> Result<bool> {
        let (snapshot, mut before) = (self.view.snapshot, self.filter.before.unwrap_or(u64::MAX));
        let sql = "SELECT child FROM children WHERE parent = ?1 AND child < ?2 ORDER BY child DESC LIMIT ?3";
        let journal = Journal::read(snapshot)?;
        loop {
            let rows = snapshot.query(sql, &values![parent.seq(), before, CHILDREN_AT_ONCE])?;
            let mut children = rows.into_iter().map(|mut row| row.bits()).collect::<Result<Vec<_>>>()?;
            let (Some(&newest), Some(&oldest)) = (children.first(), children.last()) else { return Ok(true) };
            before = oldest;
            // The tallies rule out most children of the wrong state or tenant, without their packs being read.
            let spans =
                search(self.filter, oldest / PAGE_TASKS..=newest / PAGE_TASKS).run(snapshot, &journal)?;
            let pages = spans.collect::<Result<Vec<_>>>()?.concat();
            let pages: BTreeSet<u64> = pages.into_iter().map(|(page, _)| page).collect();
            children.retain(|child| pages.contains(&(child / PAGE_TASKS)));
            let mut rest = children.as_slice();
            // It doubles, so that a short list reads little and a rare state takes few queries.
            let mut at_once = self.filter.limit - self.items.len();
            while let Some(chosen) =
                rest.split_off(..at_once.min(rest.len())).filter(|chosen| !chosen.is_empty())
            {
                if !self.add(&Wanted::seqs(chosen.iter().copied()))? {
                    return Ok(false);
                }
                at_once = at_once.saturating_mul(2);
            }
        }
    }

    /// Adds the tasks of these pages that match, and says whether there is room for more.
    fn add(&mut self, pages: &Wanted) -> Result<bool> {
        let (TaskFilter { queue, tenant, job, parent, from, before, limit, criteria, .. }, aside) =
            (self.filter, self.view.aside);
        let mut tasks = Tasks::find(
            self.view,
            pages,
            &[&[Part::Progress, Part::Archive, Part::Item], Depth::Listed.parts()],
        )?;
        let selected = tasks.select(|head, progress| {
            before.is_none_or(|before| head.id.seq() < before)
                && job.is_none_or(|job| job_of(head) == Some(job))
                && parent.is_none_or(|parent| head.parent.is_some_and(|own| own.id == parent))
                && head.id.seq() >= *from
                && self.filter.has_state(progress.state)
                && criteria.admits_origin(head.submitted_at, head.firing.as_deref())
                && job_of(head).is_none_or(|job| !aside.has(&Record::Job(job.seq())))
        })?;
        tasks.packs.backwards = true;
        tasks.find_plans(selected.iter().rev().map(|(head, _)| head), Depth::Listed)?;
        for (head, progress) in selected.into_iter().rev() {
            if queue.is_some() || tenant.is_some() {
                let Some(brief) = tasks.brief(&head)? else { continue };
                if queue.as_deref().is_some_and(|queue| brief.queue_or_default() != queue)
                    || tenant.as_deref().is_some_and(|tenant| brief.tenant_or_default() != tenant)
                {
                    continue;
                }
            }
            let is_match = meets(&mut tasks, &head, &progress, criteria);
            if aside.skip(Record::Task(head.id.seq()), is_match)? != Some(true) {
                continue;
            }
            let (seq, large) = (head.id.seq(), tasks.large_bytes(&head, Depth::Listed));
            if !self.budget.fits(large) {
                return Ok(false);
            }
            let read = tasks.record(head, Depth::Listed).and_then(|record| {
                let archived = tasks.latest_archived(seq, &progress, LISTED_ATTEMPTS)?;
                Ok(TaskDetail { record, progress, archived, output: None })
            });
            let Some(task) = aside.skip(Record::Task(seq), read)? else { continue };
            let attempts = weight::of_progress(&task.progress) + weight::of_attempts(&task.archived);
            let item = weight::of_json(task.record.origin.item.as_ref());
            if !self.budget.take(task.record.spec.weight().max(large) + attempts + item) {
                return Ok(false);
            }
            self.items.push(task);
            if self.items.len() == *limit {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Whether a task meets those criteria that its head does not answer.
fn meets(tasks: &mut Tasks, head: &TaskHead, progress: &Progress, criteria: &Criteria) -> Result<bool> {
    if criteria.name.is_some() || criteria.kind.is_some() {
        let (brief, index) = (tasks.spec(head, Depth::Brief)?, head.member.and_then(|member| member.index));
        let is_named = |wanted: &String| {
            let rest = brief.name.as_deref().and_then(|name| wanted.strip_prefix(name));
            rest.is_some_and(|rest| {
                rest.is_empty() || index.is_some_and(|index| rest == format!("[{index}]"))
            })
        };
        if !criteria.name.as_ref().is_none_or(is_named)
            || (criteria.kind.is_some() && criteria.kind != brief.kind)
        {
            return Ok(false);
        }
    }
    if !criteria.meta.is_empty() && !criteria.admits_meta(&tasks.spec(head, Depth::Listed)?.meta) {
        return Ok(false);
    }
    let Some(wanted) = criteria.worker.as_deref() else { return Ok(true) };
    Ok(tasks.workers(head.id.seq(), progress)?.iter().any(|worker| **worker == *wanted))
}
