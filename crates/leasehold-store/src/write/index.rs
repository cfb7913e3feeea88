//! Plans one step of the index, beside the commits and not in them.
//!
//! A block is indexed once all its tasks have been made. What can change after that is covered without it: a page with
//! live tasks is noted as unsettled, and a commit that revives or revises a task notes the page in `revived`. The step
//! deletes only those rows of `revived` that its snapshot has, so none is lost to a commit that crosses with it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::Result;
use crate::aside::Record;
use crate::database::{Step, Write, values};
use crate::layout::pack::{Part, seqs};
use crate::layout::tally::{Scope, Which};
use crate::layout::terms::{self, BLOCK_PAGES, BLOCK_TASKS, BUCKETS, Term, page_bit};
use crate::layout::{PAGE_TASKS, SPAN_PAGES};
use crate::read::View;
use crate::read::packs::Wanted;
use crate::read::specs::Depth;
use crate::read::tallies::{Journal, Search};
use crate::read::tasks::Tasks;
use crate::weight::Budget;

/// The most pages that are in memory at once.
const PAGES_AT_ONCE: usize = 16;
/// The most bytes of large specs that are read for one block. The pages of any further ones stay unread.
const LARGE_BYTES: usize = 64 << 20;
/// A task with more attempts than this leaves its page unread, instead of having them all read.
const MOST_ATTEMPTS: u32 = 1000;
/// The most blocks without tasks that one step drops.
const MOST_DROPPED: usize = 64;

/// What the tallies and the index say of a block. The masks have a bit for each page.
#[derive(Default)]
struct Block {
    present: u64,
    live: u64,
    /// Absent if it is not indexed.
    unsettled: Option<u64>,
    revived: Vec<i64>,
}

impl Block {
    /// Waiting until half have settled bounds how often a backlog is read.
    fn is_due(&self) -> bool {
        let has_settled = |mask: u64| mask != 0 && 2 * (mask & !self.live).count_ones() >= mask.count_ones();
        self.unsettled.is_none_or(has_settled) || !self.revived.is_empty()
    }
}

/// Indexes the newest block up to `from` that needs it, if there is one in the next span. Gives where to go on.
pub(crate) fn step(view: View, from: u64) -> Result<(Write, Option<u64>)> {
    let (mut write, journal) = (Write::default(), Journal::read(view.snapshot)?);
    let Some(last_whole) = ((journal.last_task + 1) / BLOCK_TASKS).checked_sub(1) else {
        return Ok((write, None));
    };
    let (range, blocks) = survey(view, &journal, from.min(last_whole))?;
    let mut dropped = 0;
    for (number, block) in blocks.into_iter().rev().filter(|(_, block)| block.present == 0 || block.is_due())
    {
        write.push(Step::DropIndexed, values![number]);
        (0..BUCKETS).for_each(|bucket| write.push(Step::DropTerms, values![bucket, number]));
        block.revived.iter().for_each(|&id| write.push(Step::DropRevived, values![id]));
        dropped += 1;
        if block.present != 0 {
            Gathering::of(view, &block, number)?.finish(number, &mut write);
        }
        if block.present != 0 || dropped == MOST_DROPPED {
            return Ok((write, number.checked_sub(1)));
        }
    }
    Ok((write, range.start().checked_sub(1)))
}

/// The blocks from the start of the newest span that has tasks, up to `last`.
fn survey(view: View, journal: &Journal, last: u64) -> Result<(RangeInclusive<u64>, BTreeMap<u64, Block>)> {
    let (snapshot, last_page) = (view.snapshot, (last + 1) * BLOCK_PAGES - 1);
    let search = |which, first| {
        Search { scope: Scope::All, queue: None, which, pages: first..=last_page }.run(snapshot, journal)
    };
    let is_of_use = |pages: &Result<Vec<_>>| !pages.as_ref().is_ok_and(Vec::is_empty);
    let present = search(Which::states(|_| true), 0)?.rfind(is_of_use).transpose()?.unwrap_or_default();
    let first_page = present.first().map_or(0, |(page, _)| page / SPAN_PAGES * SPAN_PAGES);
    let mut blocks = BTreeMap::<u64, Block>::new();
    for (page, _) in present {
        blocks.entry(page / BLOCK_PAGES).or_default().present |= page_bit(page);
    }
    let live = Which(Which::states(|state| !state.is_final()).0 | Which::CLAIMED.0);
    for (page, _) in search(live, first_page)?.collect::<Result<Vec<_>>>()?.concat() {
        blocks.entry(page / BLOCK_PAGES).or_default().live |= page_bit(page);
    }
    let range = first_page / BLOCK_PAGES..=last;
    let sql = "SELECT block, unsettled FROM indexed WHERE block BETWEEN ?1 AND ?2";
    for mut row in snapshot.query(sql, &values![*range.start(), last])? {
        let block = blocks.entry(row.bits()?).or_default();
        block.unsettled = Some(row.bits()?);
    }
    for mut row in snapshot
        .query("SELECT page, id FROM revived WHERE page BETWEEN ?1 AND ?2", &values![first_page, last_page])?
    {
        blocks.entry(row.bits()? / BLOCK_PAGES).or_default().revived.push(row.int()?);
    }
    Ok((range, blocks))
}

/// What the tasks of a block can be found by.
struct Gathering {
    buckets: [Vec<u32>; BUCKETS as usize],
    unsettled: u64,
    unread: u64,
    earliest: i64,
    latest: i64,
    budget: Budget,
}

impl Gathering {
    fn of(view: View, block: &Block, number: u64) -> Result<Self> {
        let (buckets, budget) = (Default::default(), Budget::new(LARGE_BYTES));
        let mut gathering =
            Self { buckets, unsettled: block.live, unread: 0, earliest: i64::MAX, latest: 0, budget };
        // A block has as many pages as a page has tasks.
        for pages in Vec::from_iter(seqs(number, block.present)).chunks(PAGES_AT_ONCE) {
            gathering.add_pages(view, pages)?;
        }
        Ok(gathering)
    }

    fn add(&mut self, term: Term, page: u64) {
        self.buckets[term.bucket() as usize].push(term.entry(page));
    }

    fn add_pages(&mut self, view: View, pages: &[u64]) -> Result<()> {
        let parts = [&[Part::Progress, Part::Archive], Depth::Listed.parts()];
        let mut tasks = Tasks::find(view, &Wanted::pages(pages.iter().copied()), &parts)?;
        let (selected, mut unread) = (tasks.select(|_, _| true)?, tasks.packs.present.clone());
        tasks.find_plans(selected.iter().map(|(head, _)| head), Depth::Listed)?;
        // Neighbours mostly share these, which are then hashed once.
        let (mut last_spec, mut last_workers) = (None, None);
        for (head, progress) in selected {
            let (seq, page) = (head.id.seq(), head.id.seq() / PAGE_TASKS);
            let at = head.submitted_at.as_millis();
            (self.earliest, self.latest) = (self.earliest.min(at), self.latest.max(at));
            let large = tasks.large_bytes(&head, Depth::Listed);
            if large > 0 && !self.budget.take(large) || progress.last_number() > MOST_ATTEMPTS {
                continue;
            }
            let read =
                tasks.spec(&head, Depth::Listed).and_then(|spec| Ok((spec, tasks.workers(seq, &progress)?)));
            let Some((spec, workers)) = view.aside.skip(Record::Task(seq), read)? else { continue };
            if !last_spec.as_ref().is_some_and(|(of, last)| *of == page && Arc::ptr_eq(last, &spec)) {
                Term::of_spec(&spec).for_each(|term| self.add(term, page));
                last_spec = Some((page, spec));
            }
            if !last_workers.as_ref().is_some_and(|(of, last)| *of == page && *last == workers) {
                workers.iter().for_each(|worker| self.add(Term::worker(worker), page));
                last_workers = Some((page, workers));
            }
            if let Some(firing) = &head.firing {
                self.add(Term::schedule(&firing.schedule), page);
            }
            unread.0.entry(page).and_modify(|mask| *mask &= !crate::layout::pack::bit(seq));
        }
        unread.0.iter().filter(|(_, mask)| **mask != 0).for_each(|(&page, _)| self.unread |= page_bit(page));
        Ok(())
    }

    fn finish(self, block: u64, write: &mut Write) {
        let (unsettled, unread) = (self.unsettled.cast_signed(), self.unread.cast_signed());
        write.push(Step::AddIndexed, values![block, unsettled, unread, self.earliest, self.latest]);
        for (bucket, entries) in (0_u64..).zip(self.buckets).filter(|(_, entries)| !entries.is_empty()) {
            write.push(Step::AddTerms, values![bucket, block, terms::encode(block, bucket, entries)]);
        }
    }
}
