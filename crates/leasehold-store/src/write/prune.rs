//! Plans one step of retention.
//!
//! A sweep goes through the old requests, the old jobs and the old tasks that are in no job. It keeps
//! its place between steps, so what it has to leave is looked at once in a sweep, not once in a step.

use std::collections::BTreeSet;

use leasehold_model::{JobId, Timestamp};
use leasehold_record::{Epoch, TaskDetail};

use crate::database::{Snapshot, Step, Write, values};
use crate::layout::job::{PRUNING, UNFINISHED};
use crate::layout::journal::{Move, Moves};
use crate::layout::pack::Pack;
use crate::layout::tally::{Scope, Which};
use crate::layout::{JOB_KEY, PAGE_TASKS, SPAN_PAGES, TASK_KEY};
use crate::read::jobs::StoredJob;
use crate::read::tallies::{Journal, Search};
use crate::read::tasks::{BRIEF, Wanted, details};
use crate::{Result, Retention, StoreError};

/// The most pages of tasks that a step looks at, for jobs and again for other tasks.
const STEP_PAGES: usize = 32;
/// The most jobs that a step begins to delete, and again that it goes on deleting.
const STEP_JOBS: u64 = 256;
/// The most requests that a step deletes.
const STEP_REQUESTS: u64 = 2048;

/// How far a sweep has come. Each part is `None` once it is through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sweep {
    /// The time of the last request that was deleted.
    requests: Option<i64>,
    /// The time of finishing and the sequence number of the last job that was looked at.
    jobs: Option<(i64, u64)>,
    /// The next page to look at.
    tasks: Option<u64>,
}

impl Sweep {
    pub const START: Self = Self { requests: Some(0), jobs: Some((0, 0)), tasks: Some(0) };
    const END: Self = Self { requests: None, jobs: None, tasks: None };
}

/// What a step deletes.
pub(crate) struct Pruning {
    pub write: Write,
    /// The tasks that go, whose logs must go first.
    pub tasks: Vec<u64>,
    /// Where the sweep goes on, if it is not over.
    pub next: Option<Sweep>,
}

pub(crate) fn plan(snapshot: &dyn Snapshot, epoch: Epoch, rule: &Retention, from: Sweep) -> Result<Pruning> {
    // The write checks this too, but logs are deleted before it.
    if snapshot.query_one("SELECT epoch FROM seat")?.bits()? != epoch.0 {
        return Err(StoreError::Deposed);
    }
    let journal = Journal::read(snapshot)?;
    let mut step = Planner { snapshot, journal: &journal, rule, write: Write::default(), doomed: Vec::new() };
    let emptying = step.empty_jobs()?;
    let next = Sweep {
        requests: from.requests.map_or(Ok(None), |from| step.drop_requests(from))?,
        // Begin no more jobs than the steps finish.
        jobs: if emptying {
            from.jobs
        } else {
            from.jobs.map_or(Ok(None), |from| step.condemn_jobs(from))?
        },
        tasks: from.tasks.map_or(Ok(None), |from| step.doom_loose_tasks(from))?,
    };
    let more = next != Sweep::END || emptying || step.write.steps.contains_key(&Step::SetJob);
    step.drop_tasks()?;
    let tasks = step.doomed.iter().map(|task| task.record.id.seq()).collect();
    Ok(Pruning { write: step.write, tasks, next: more.then_some(next) })
}

struct Planner<'a> {
    snapshot: &'a dyn Snapshot,
    journal: &'a Journal,
    rule: &'a Retention,
    write: Write,
    doomed: Vec<TaskDetail>,
}

impl Planner<'_> {
    fn drop_requests(&mut self, from: i64) -> Result<Option<i64>> {
        let sql = "SELECT id, tenant, at FROM requests WHERE at >= ?1 AND at < ?2 ORDER BY at LIMIT ?3";
        let rows =
            self.snapshot.query(sql, &values![from, self.rule.requests_before.as_millis(), STEP_REQUESTS])?;
        let (full, mut last) = (rows.len() as u64 == STEP_REQUESTS, from);
        for mut row in rows {
            self.write.push(Step::DropRequest, values![&*row.text()?, &*row.text()?]);
            last = row.int()?;
        }
        Ok(full.then_some(last))
    }

    /// Hides old jobs from every read, so that later steps can delete them piece by piece.
    fn condemn_jobs(&mut self, (at, seq): (i64, u64)) -> Result<Option<(i64, u64)>> {
        let sql = "SELECT finished_at, seq FROM jobs WHERE finished_at >= 0 AND (finished_at, seq) > (?1, ?2)
            AND finished_at < ?3 ORDER BY finished_at, seq LIMIT ?4";
        let rows =
            self.snapshot.query(sql, &values![at, seq, self.rule.finished_before.as_millis(), STEP_JOBS])?;
        let old = rows.into_iter().map(|mut row| Ok((row.int()?, row.int()?))).collect::<Result<Vec<_>>>()?;
        if old.is_empty() {
            return Ok(None);
        }
        let mut spared: BTreeSet<u64> = self.rule.spare_jobs.iter().copied().collect();
        let spared_tasks = Wanted::seqs(self.rule.spare_tasks.iter().copied());
        for task in details(self.snapshot, &spared_tasks, BRIEF, |head, _| head.job().is_some())? {
            spared.extend(task.record.origin.member.map(|member| member.job.seq()));
        }
        let pages = self.journal.jobs(self.snapshot, old.iter().map(|(_, seq)| *seq))?;
        for job in StoredJob::read(self.snapshot, pages.keys().copied())? {
            let (seq, totals) = (job.id.seq(), pages[&job.id.seq()].totals());
            let live = totals.sum(Which::CLAIMED) + totals.counts().unfinished() > 0;
            if job.progress.state.is_final() && !live && !spared.contains(&seq) {
                self.write.push(Step::SetJob, values![seq, PRUNING, false, UNFINISHED]);
                if let Some(key) = &job.head.key {
                    self.write.push(Step::DropKey, values![JOB_KEY, &*job.tenant, &**key, seq]);
                }
            }
        }
        Ok(old.last().copied().filter(|_| old.len() as u64 == STEP_JOBS))
    }

    /// Deletes tasks of condemned jobs, and the jobs that have none left. Says whether any job remains.
    fn empty_jobs(&mut self) -> Result<bool> {
        let sql = "SELECT seq FROM jobs WHERE state = ?1 ORDER BY seq LIMIT ?2";
        let rows = self.snapshot.query(sql, &values![PRUNING, STEP_JOBS + 1])?;
        let seqs = rows.into_iter().map(|mut row| row.int()).collect::<Result<Vec<u64>>>()?;
        let jobs = self.journal.jobs(self.snapshot, seqs.iter().copied().take(STEP_JOBS as usize))?;
        let (mut chosen, mut remaining) = (BTreeSet::new(), seqs.len());
        for (&seq, pages) in &jobs {
            let mut pages = pages.0.iter().filter(|(_, counters)| counters.nonzero() != Which::NONE);
            let whole = pages.all(|(&page, _)| {
                chosen.contains(&page) || (chosen.len() < STEP_PAGES && chosen.insert(page))
            });
            if whole {
                self.write.push(Step::DropJob, values![seq]);
                remaining -= 1;
            }
        }
        let condemned = |job: JobId| jobs.contains_key(&job.seq());
        let wanted = Wanted::pages(chosen);
        self.doomed
            .extend(details(self.snapshot, &wanted, BRIEF, |head, _| head.job().is_some_and(condemned))?);
        Ok(remaining > 0)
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
            let (mut rest, mut at_once) = (pages.as_slice(), 1);
            while let Some(&first) = rest.first() {
                if budget == 0 {
                    return Ok(Some(first));
                }
                let chosen = rest.split_off(..at_once.min(budget).min(rest.len())).unwrap_or_default();
                (budget, at_once) = (budget - chosen.len(), STEP_PAGES);
                let wanted = Wanted::pages(chosen.iter().copied());
                let tasks = details(self.snapshot, &wanted, BRIEF, |head, _| head.job().is_none())?;
                // Nothing after a young task is old, if its date can be trusted. One wrong date must
                // not halt retention, so it speaks only for its span, and not at all if it is to come.
                if tasks.last().is_some_and(|task| young.contains(&task.record.submitted_at)) {
                    rest = &[];
                }
                let goes =
                    |task: &TaskDetail| expired(task, cutoff) && !spared.contains(&task.record.id.seq());
                self.doomed.extend(tasks.into_iter().filter(goes));
            }
            if let (0, Some(page)) = (budget, pages.last()) {
                return Ok(Some((page / SPAN_PAGES + 1) * SPAN_PAGES));
            }
        }
        Ok(None)
    }

    /// Takes the doomed tasks out of their packs, the keys and the tallies.
    fn drop_tasks(&mut self) -> Result<()> {
        let mut moves = Moves::default();
        for TaskDetail { record, progress, .. } in &self.doomed {
            let (seq, tenant) = (record.id.seq(), record.spec.tenant_or_default());
            moves.push(Move {
                page: seq / PAGE_TASKS,
                from: Which::of(progress.standing()),
                to: Which::NONE,
                job: record.origin.member.map_or(0, |member| member.job.seq()),
                tenant,
                queue: record.spec.queue_or_default(),
            });
            if let Some(key) = &record.spec.key {
                self.write.push(Step::DropKey, values![TASK_KEY, tenant, &**key, seq]);
            }
        }
        if !self.doomed.is_empty() {
            self.write.push(Step::AddJournal, values![0_u64, 0_u64, moves.finish()]);
        }

        let doomed = Wanted::seqs(self.doomed.iter().map(|task| task.record.id.seq()));
        let sets = || doomed.0.iter().map(|(&page, mask)| values![page, mask.cast_signed()]);
        let sql = "SELECT id FROM packs WHERE page = ?1 AND (mask & ?2) = mask";
        for mut row in self.snapshot.query_each(sql, sets())? {
            self.write.push(Step::DropPack, values![row.bits()?]);
        }
        let sql = "SELECT id, page, mask, data FROM packs WHERE page = ?1 AND (mask & ?2) NOT IN (0, mask)";
        for mut row in self.snapshot.query_each(sql, sets())? {
            let (id, pack) = (row.bits()?, Pack { page: row.int()?, mask: row.bits()?, data: row.bytes()? });
            if let Some(rest) = pack.without(doomed.mask(pack.page))? {
                self.write.push(Step::ShrinkPack, values![id, rest.mask.cast_signed(), rest.data]);
            }
        }
        Ok(())
    }
}

fn expired(task: &TaskDetail, cutoff: Timestamp) -> bool {
    !task.progress.standing().is_live()
        && task.progress.finished_at.unwrap_or(task.record.submitted_at) < cutoff
}
