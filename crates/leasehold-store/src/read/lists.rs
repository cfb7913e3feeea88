//! Lists tasks, newest first.

use leasehold_record::TaskDetail;

use super::View;
use super::packs::Wanted;
use super::specs::Depth;
use super::tallies::{Journal, Search};
use super::tasks::{Tasks, job_of};
use crate::aside::Record;
use crate::layout::PAGE_TASKS;
use crate::layout::pack::Part;
use crate::layout::tally::{Scope, Which};
use crate::weight::{self, Budget};
use crate::{LISTED_ATTEMPTS, Listing, Result, TaskFilter};

/// The most pages that are in memory at once.
const PAGES_AT_ONCE: usize = 16;

pub(crate) fn tasks(view: View, filter: &TaskFilter) -> Result<Listing<TaskDetail>> {
    let TaskFilter { state, queue, tenant, job, before, limit, most_bytes } = filter;
    let (queue, tenant, before) = (queue.as_deref(), tenant.as_deref(), before.unwrap_or(u64::MAX));
    let (scope, counted_queue) = match (job, tenant, queue) {
        (Some(job), ..) => (Scope::Job(job.seq()), None),
        (None, Some(tenant), _) => (Scope::Tenant(tenant), queue),
        (None, None, Some(_)) => (Scope::Queues, queue),
        (None, None, None) => (Scope::All, None),
    };
    let which = Which::states(|other| state.is_none_or(|state| state == other));
    let search = Search { scope, queue: counted_queue, which, pages: 0..=before / PAGE_TASKS };

    let mut list = List { view, filter, items: Vec::new(), budget: Budget::new(*most_bytes) };
    let mut spans = search.run(view.snapshot, &Journal::read(view.snapshot)?)?;
    while *limit > 0
        && let Some(mut pages) = spans.next_back().transpose()?
    {
        while !pages.is_empty() {
            let (mut chosen, mut expected) = (Vec::new(), list.items.len() as u64);
            while expected < *limit as u64
                && chosen.len() < PAGES_AT_ONCE
                && let Some((page, tasks)) = pages.pop()
            {
                chosen.push(page);
                expected += tasks;
            }
            if !list.add(&Wanted::pages(chosen))? {
                return Ok(Listing {
                    next: list.items.last().map(|last| last.record.id.seq()),
                    items: list.items,
                });
            }
        }
    }
    Ok(Listing { items: list.items, next: None })
}

struct List<'a> {
    view: View<'a>,
    filter: &'a TaskFilter,
    items: Vec<TaskDetail>,
    budget: Budget,
}

impl List<'_> {
    /// Adds the tasks of these pages that match, and says whether there is room for more.
    fn add(&mut self, pages: &Wanted) -> Result<bool> {
        let (TaskFilter { state, queue, tenant, job, before, limit, .. }, aside) =
            (self.filter, self.view.aside);
        let mut tasks = Tasks::find(
            self.view,
            pages,
            &[&[Part::Progress, Part::Archive, Part::Item], Depth::Listed.parts()],
        )?;
        let selected = tasks.select(|head, progress| {
            before.is_none_or(|before| head.id.seq() < before)
                && job.is_none_or(|job| job_of(head) == Some(job))
                && state.is_none_or(|state| progress.state == state)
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
