//! Plans one step of retention.
//!
//! A tour goes through the old requests, the unused entries of the cache, the old events, the old jobs and the old tasks that are
//! in no job. It keeps
//! its place between steps, so what it has to leave is looked at once in a tour, not once in a step.
//! Whenever there are discarded rows or expiries that have come, it sees to those before it goes on.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

use leasehold_model::Timestamp;
use leasehold_record::{Epoch, Progress, TaskHead};

use super::erase::Eraser;
use super::expire::{self, has_outlived};
use super::jobs::{Judgement, condemn};
use super::{discarded, feed};
use crate::database::{Snapshot, Step, Write, values};
use crate::layout::job::{PRUNING, REMAINS, UNFINISHED};
use crate::layout::tally::{Scope, Which};
use crate::layout::{PAGE_TASKS, SPAN_PAGES};
use crate::read::View;
use crate::read::packs::Wanted;
use crate::read::tallies::{Journal, Search};
use crate::read::tasks::{Tasks, job_of};
use crate::weight::Budget;
use crate::{Result, Retention, StoreError};

/// Roughly the most bytes of tasks and plans that a step deletes, unless one task alone has more.
const STEP_BYTES: usize = 8 << 20;
/// After a step has failed, as on a full disk, the next is this many times smaller.
const SHRINK: usize = 8;
/// The smallest step is this many times smaller than a whole one.
const MOST_DIVISOR: usize = 512;
/// The most pages of tasks that a step looks at, for jobs and again for other tasks.
const STEP_PAGES: usize = 32;
/// The most jobs that a step begins to delete, and again that it goes on deleting.
const STEP_JOBS: u64 = 256;
/// The most requests that a step deletes, and again entries of the cache.
const STEP_REQUESTS: u64 = 2048;

/// How far a tour has come. Each cursor is `None` once it is through.
#[derive(Clone, Debug)]
pub(crate) struct Tour {
    /// The time of the last request that was deleted.
    requests: Option<i64>,
    /// The same for the last entry of the cache.
    cache: Option<i64>,
    /// Whether there may be old events left.
    has_events: bool,
    /// The time of finishing and the sequence number of the last job that was looked at.
    jobs: Option<(i64, u64)>,
    /// The next page to look at.
    tasks: Option<u64>,
    /// The condemned jobs and pages on which they have only tasks that cannot be read.
    unreadable: BTreeSet<(u64, u64)>,
    /// Whether discarded rows and expiries are left for the next tour, since a step has failed at its smallest.
    leaves_discarded: bool,
    /// How many times smaller than a whole step the next one is.
    divisor: usize,
    kept: Arc<Mutex<KeptLonger>>,
}

/// Where earlier tours have found only work that its own `retain` keeps. That goes by its expiries, so later tours pass over it.
#[derive(Debug, Default)]
struct KeptLonger {
    /// The jobs up to this time of finishing and sequence number.
    jobs: (i64, u64),
    /// The tasks in no job on these pages.
    pages: BTreeSet<u64>,
}

impl Default for Tour {
    fn default() -> Self {
        Self {
            requests: Some(0),
            cache: Some(0),
            has_events: true,
            jobs: Some((0, 0)),
            tasks: Some(0),
            unreadable: BTreeSet::new(),
            leaves_discarded: false,
            divisor: 1,
            kept: Arc::default(),
        }
    }
}

impl Tour {
    /// The one that comes after it.
    pub fn anew(&self) -> Self {
        Self { kept: self.kept.clone(), ..Self::default() }
    }

    /// The write of the step that would have led to `next` has failed. Even deleting needs room in a WAL, so
    /// the next try is smaller. What cannot go even in the smallest step is left for the next tour.
    pub fn fail(&mut self, next: Option<Self>) {
        if self.divisor == MOST_DIVISOR {
            *self = next.unwrap_or_else(|| self.anew());
            self.tasks = self.tasks.map(|page| page + 1).or(Some(0));
            self.leaves_discarded = true;
        }
        self.divisor = (self.divisor * SHRINK).min(MOST_DIVISOR);
    }
}

/// What a step deletes.
pub(crate) struct Pruning {
    pub write: Write,
    /// Whether, after the write, there are deleted tasks whose logs have yet to go.
    pub leaves_logs: bool,
    /// Where the tour goes on, if it is not over.
    pub next: Option<Tour>,
}

pub(crate) fn plan(view: View, epoch: Epoch, rule: &Retention, mut tour: Tour) -> Result<Pruning> {
    let snapshot = view.snapshot;
    // The write checks this too, but there may be none.
    let mut seat = snapshot
        .query_one("SELECT epoch, (SELECT count(*) FROM (SELECT 1 FROM deleted LIMIT 1) one) FROM seat")?;
    if seat.bits()? != epoch.0 {
        return Err(StoreError::Deposed);
    }
    let (mut write, leaves_logs) = (Write { frees_room: true, ..Write::default() }, seat.bits()? > 0);
    if !tour.leaves_discarded && discarded::delete(snapshot, STEP_BYTES / tour.divisor, &mut write)? {
        tour.divisor = tour.divisor.div_ceil(2);
        return Ok(Pruning { write, leaves_logs, next: Some(tour) });
    }
    if !tour.leaves_discarded {
        let has_doomed = expire::plan(view, rule, tour.divisor, STEP_BYTES / tour.divisor, &mut write)?;
        if !write.steps.is_empty() {
            tour.divisor = tour.divisor.div_ceil(2);
            return Ok(Pruning { write, leaves_logs: leaves_logs || has_doomed, next: Some(tour) });
        }
    }
    if tour.has_events {
        tour.has_events = feed::trim(snapshot, rule, STEP_BYTES / tour.divisor, &mut write)?;
    }
    let kept = tour.kept.clone();
    let mut kept = kept.lock().unwrap_or_else(PoisonError::into_inner);
    let mut step = Planner {
        kept: &mut kept,
        view,
        snapshot,
        journal: &Journal::read(snapshot)?,
        rule,
        divisor: tour.divisor as u64,
        write,
        eraser: Eraser::new(snapshot, STEP_BYTES / tour.divisor),
    };
    let emptying = step.empty_jobs(&mut tour.unreadable)?;
    if let Some(from) = tour.requests {
        tour.requests = step.drop_requests(from)?;
    }
    if let Some(from) = tour.cache {
        tour.cache = step.drop_cached(from)?;
    }
    // Begin no more jobs than the steps finish.
    if let Some(from) = tour.jobs.filter(|_| !emptying) {
        tour.jobs = step.condemn_jobs(from)?;
    }
    if let Some(from) = tour.tasks {
        tour.tasks = step.doom_loose_tasks(from)?;
    }
    tour.divisor = tour.divisor.div_ceil(2);
    let Planner { mut write, eraser, .. } = step;
    let is_through =
        tour.requests.is_none() && tour.cache.is_none() && tour.jobs.is_none() && tour.tasks.is_none();
    let leaves_logs = leaves_logs || !eraser.doomed.is_empty();
    eraser.finish(&mut write)?;
    let leaves_work = [Step::SetJob, Step::PutDiscarded].iter().any(|step| write.steps.contains_key(step));
    let more = !is_through || tour.has_events || emptying || leaves_work;
    Ok(Pruning { write, leaves_logs, next: more.then_some(tour) })
}

/// Whether some work that a user has deleted, or some task of a condemned job, has yet to go.
pub(crate) fn is_deleting(view: View) -> Result<bool> {
    let is_asked = !view.snapshot.query("SELECT owner FROM expiries WHERE at = 0 LIMIT 1", &[])?.is_empty();
    Ok(is_asked
        || !view
            .snapshot
            .query("SELECT seq FROM jobs WHERE state = ?1 LIMIT 1", &values![PRUNING])?
            .is_empty())
}

struct Planner<'a> {
    kept: &'a mut KeptLonger,
    view: View<'a>,
    snapshot: &'a dyn Snapshot,
    journal: &'a Journal,
    rule: &'a Retention,
    divisor: u64,
    write: Write,
    eraser: Eraser<'a>,
}

impl Planner<'_> {
    fn drop_requests(&mut self, from: i64) -> Result<Option<i64>> {
        let sql = "SELECT id, tenant, at FROM requests WHERE at >= ?1 AND at < ?2 ORDER BY at LIMIT ?3";
        let most = STEP_REQUESTS.div_ceil(self.divisor);
        let rows = self.snapshot.query(sql, &values![from, self.rule.requests_before.as_millis(), most])?;
        let (full, mut last) = (rows.len() as u64 == most, from);
        for mut row in rows {
            self.write.push(Step::DropRequest, values![&*row.text()?, &*row.text()?]);
            last = row.int()?;
        }
        Ok(full.then_some(last))
    }

    fn drop_cached(&mut self, from: i64) -> Result<Option<i64>> {
        let sql = "SELECT tenant, key, used_at, length(value) FROM cache WHERE used_at >= ?1 AND used_at < ?2
            ORDER BY used_at LIMIT ?3";
        let most = STEP_REQUESTS.div_ceil(self.divisor);
        let rows = self.snapshot.query(sql, &values![from, self.rule.cache_before.as_millis(), most])?;
        let (full, mut last, mut budget) =
            (rows.len() as u64 == most, from, Budget::new(STEP_BYTES / self.divisor as usize));
        for mut row in rows {
            let key = values![&*row.text()?, row.bytes()?];
            last = row.int()?;
            if !budget.take(row.int()?) {
                return Ok(Some(last));
            }
            self.write.push(Step::DropCached, key);
        }
        Ok(full.then_some(last))
    }

    /// Hides old jobs from every read, so that later steps can delete them piece by piece.
    fn condemn_jobs(&mut self, from: (i64, u64)) -> Result<Option<(i64, u64)>> {
        let (at, seq) = from.max(self.kept.jobs);
        let sql = "SELECT finished_at, seq FROM jobs WHERE finished_at >= 0 AND (finished_at, seq) > (?1, ?2)
            AND finished_at < ?3 ORDER BY finished_at, seq LIMIT ?4";
        let most = STEP_JOBS.div_ceil(self.divisor);
        let rows =
            self.snapshot.query(sql, &values![at, seq, self.rule.finished_before.as_millis(), most])?;
        let old = rows.into_iter().map(|mut row| Ok((row.int()?, row.int()?))).collect::<Result<Vec<_>>>()?;
        if old.is_empty() {
            return Ok(None);
        }
        let staying = Cell::new(0);
        let goes = |job: Judgement| {
            let goes = job.retain.is_none_or(|retain| has_outlived(retain, job.finished_at, self.rule));
            staying.set(staying.get() + usize::from(!goes));
            goes
        };
        condemn(self.view, self.journal, self.rule, old.iter().map(|(_, seq)| *seq), goes, &mut self.write)?;
        if (at, seq) == self.kept.jobs && staying.get() == old.len() {
            self.kept.jobs = old[old.len() - 1];
        }
        Ok(old.last().copied().filter(|_| old.len() as u64 == most))
    }

    /// Deletes tasks of condemned jobs, and the jobs that have none left. Says whether any job remains.
    fn empty_jobs(&mut self, unreadable: &mut BTreeSet<(u64, u64)>) -> Result<bool> {
        let sql = "SELECT seq FROM jobs WHERE state = ?1 ORDER BY seq LIMIT ?2";
        let rows = self.snapshot.query(sql, &values![PRUNING, STEP_JOBS + 1])?;
        let seqs = rows.into_iter().map(|mut row| row.int()).collect::<Result<Vec<u64>>>()?;
        let jobs = self.journal.jobs(self.snapshot, seqs.iter().copied().take(STEP_JOBS as usize))?;
        // How many tasks each job has on each page.
        let mut left = BTreeMap::new();
        for (&job, pages) in &jobs {
            left.extend(pages.0.iter().map(|(&page, counters)| ((job, page), counters.counts().total())));
        }
        left.retain(|_, tasks| *tasks > 0);
        let mut chosen = BTreeSet::new();
        for (_, page) in left.keys().filter(|place| !unreadable.contains(place)) {
            if chosen.len() < STEP_PAGES {
                chosen.insert(*page);
            }
        }
        let is_condemned =
            |head: &TaskHead, _: &Progress| job_of(head).is_some_and(|job| jobs.contains_key(&job.seq()));
        let (mut tasks, condemned) =
            Tasks::briefs(self.view, &Wanted::pages(chosen.iter().copied()), is_condemned)?;
        let reached = self.eraser.doom(&mut tasks, &condemned)?.map_or(u64::MAX, |seq| seq / PAGE_TASKS);
        for task in &self.eraser.doomed {
            left.entry((task.job, task.seq / PAGE_TASKS))
                .and_modify(|tasks| *tasks = tasks.saturating_sub(1));
        }
        left.retain(|_, tasks| *tasks > 0);
        unreadable.extend(left.keys().filter(|(_, page)| chosen.contains(page) && *page < reached));

        let (mut empty, mut remaining) = (Vec::new(), seqs.len());
        for &job in jobs.keys() {
            let mut places = left.range((job, 0)..=(job, u64::MAX)).map(|(place, _)| place).peekable();
            if places.peek().is_none() {
                empty.push(job);
            } else if places.all(|place| unreadable.contains(place)) {
                self.write.push(Step::SetJob, values![job, REMAINS, false, UNFINISHED]);
                remaining -= 1;
            }
        }
        Ok(remaining > self.eraser.drop_jobs(&empty, &mut self.write)?)
    }

    fn doom_loose_tasks(&mut self, from: u64) -> Result<Option<u64>> {
        let cutoff = self.rule.finished_before;
        let young = cutoff..=Timestamp::now();
        let spared: BTreeSet<u64> = self.rule.spare_tasks.iter().copied().collect();
        let which = Which::states(|state| state.is_final());
        let search = Search { scope: Scope::LOOSE, queue: None, which, pages: from..=u64::MAX };
        let mut budget = STEP_PAGES;
        for pages in search.run(self.snapshot, self.journal)? {
            let pages: Vec<u64> = pages?.into_iter().map(|(page, _)| page).collect();
            let unknown =
                Vec::from_iter(pages.iter().copied().filter(|page| !self.kept.pages.contains(page)));
            let (mut rest, mut at_once) = (unknown.as_slice(), 1);
            budget -= usize::from(unknown.is_empty() && budget > 0);
            while let Some(&first) = rest.first() {
                if budget == 0 {
                    return Ok(Some(first));
                }
                let chosen = rest.split_off(..at_once.min(budget).min(rest.len())).unwrap_or_default();
                (budget, at_once) = (budget - chosen.len(), STEP_PAGES);
                let wanted = Wanted::pages(chosen.iter().copied());
                let (mut tasks, mut loose) =
                    Tasks::briefs(self.view, &wanted, |head, _| head.member.is_none())?;
                // Nothing after a young task is old, if its date can be trusted. One wrong date must
                // not halt retention, so it speaks only for its span, and not at all if it is to come.
                if loose.last().is_some_and(|(head, _)| young.contains(&head.submitted_at)) {
                    rest = &[];
                }
                let all = Vec::from_iter(loose.iter().map(|(head, _)| head.id));
                loose.retain(|(head, progress)| {
                    expired(head, progress, cutoff) && !spared.contains(&head.id.seq())
                });
                let mut kept_longer = BTreeSet::new();
                for (head, progress) in &loose {
                    let retain = tasks.brief(head)?.and_then(|brief| brief.retain);
                    if retain.is_some_and(|retain| !has_outlived(retain, progress.finished_at, self.rule)) {
                        kept_longer.insert(head.id);
                    }
                }
                loose.retain(|(head, _)| !kept_longer.contains(&head.id));
                for on_page in all.chunk_by(|one, other| one.seq() / PAGE_TASKS == other.seq() / PAGE_TASKS) {
                    let page = on_page[0].seq() / PAGE_TASKS;
                    // The last page may yet get more tasks.
                    if pages.last() > Some(&page) && on_page.iter().all(|id| kept_longer.contains(id)) {
                        self.kept.pages.insert(page);
                    }
                }
                self.eraser.spare_children(&mut loose)?;
                if let Some(seq) = self.eraser.doom(&mut tasks, &loose)? {
                    return Ok(Some(seq / PAGE_TASKS));
                }
            }
            if let (0, Some(page)) = (budget, pages.last()) {
                return Ok(Some((page / SPAN_PAGES + 1) * SPAN_PAGES));
            }
        }
        Ok(None)
    }
}

fn expired(head: &TaskHead, progress: &Progress, cutoff: Timestamp) -> bool {
    !progress.standing().is_live() && progress.finished_at.unwrap_or(head.submitted_at) < cutoff
}
