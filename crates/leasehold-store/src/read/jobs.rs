//! Reads jobs.

use std::collections::BTreeMap;

use leasehold_model::{JobId, JobState, Timestamp};
use leasehold_record::{JobProgress, JobRecord, JobSummary, Unit};

use super::tallies::Journal;
use super::tasks::{BRIEF, Wanted, details};
use crate::database::{Row, Snapshot, damaged, values};
use crate::layout::from_json;
use crate::layout::job::{JobHead, PRUNING, UNFINISHED};
use crate::{JobFilter, Result};

const COLUMNS: &str = "seq, salt, tenant, state, cancelled, finished_at, head";

/// A row of `jobs`.
pub(crate) struct StoredJob {
    pub id: JobId,
    pub tenant: String,
    pub progress: JobProgress,
    pub head: JobHead,
}

impl StoredJob {
    fn decode(mut row: Row) -> Result<Self> {
        let (id, tenant) = (JobId::new(row.int()?, row.int()?), row.text()?);
        let progress = JobProgress {
            state: row.text()?.parse().map_err(damaged)?,
            cancelled: row.bits()? != 0,
            finished_at: Some(row.int()?).filter(|&at| at != UNFINISHED).map(Timestamp::from_millis),
        };
        Ok(Self { id, tenant, progress, head: from_json(&row.bytes()?)? })
    }

    /// Those of these jobs that exist, in order.
    pub fn read(snapshot: &dyn Snapshot, seqs: impl IntoIterator<Item = u64>) -> Result<Vec<Self>> {
        let sql = format!("SELECT {COLUMNS} FROM jobs WHERE seq = ?1 AND state <> '{PRUNING}'");
        let rows = snapshot.query_each(&sql, seqs.into_iter().map(|seq| values![seq]))?;
        let mut jobs = rows.into_iter().map(Self::decode).collect::<Result<Vec<_>>>()?;
        jobs.sort_unstable_by_key(|job| job.id);
        Ok(jobs)
    }
}

fn summarize(snapshot: &dyn Snapshot, jobs: Vec<StoredJob>) -> Result<Vec<JobSummary>> {
    let pages = Journal::read(snapshot)?.jobs(snapshot, jobs.iter().map(|job| job.id.seq()))?;
    let summary = |StoredJob { id, tenant, progress, head }| {
        let JobHead { submitted_at, name, key, meta, firing } = head;
        let counts = pages[&id.seq()].totals().counts();
        JobSummary { id, name, tenant, key, meta, firing, submitted_at, progress, counts }
    };
    Ok(jobs.into_iter().map(summary).collect())
}

pub(crate) fn job(snapshot: &dyn Snapshot, id: JobId) -> Result<Option<JobSummary>> {
    let mut jobs = StoredJob::read(snapshot, [id.seq()])?;
    jobs.retain(|job| job.id == id);
    Ok(summarize(snapshot, jobs)?.pop())
}

pub(crate) fn list(snapshot: &dyn Snapshot, filter: &JobFilter) -> Result<Vec<JobSummary>> {
    let JobFilter { state, tenant, before, limit } = filter;
    // One run of an index for each state lets two indexes serve every filter.
    let states = JobState::ALL.iter().filter(|&other| state.is_none_or(|state| state == *other));
    let (before, most) = (before.unwrap_or(u64::MAX), *limit as u64);
    let sql = |and| {
        format!("SELECT {COLUMNS} FROM jobs WHERE state = ?1 AND seq < ?2 {and} ORDER BY seq DESC LIMIT ?3")
    };
    let rows = match tenant.as_deref() {
        None => snapshot.query_each(&sql(""), states.map(|state| values![state.as_str(), before, most])),
        Some(tenant) => snapshot.query_each(
            &sql("AND tenant = ?4"),
            states.map(|state| values![state.as_str(), before, most, tenant]),
        ),
    };
    let mut jobs = rows?.into_iter().map(StoredJob::decode).collect::<Result<Vec<_>>>()?;
    jobs.sort_unstable_by_key(|job| std::cmp::Reverse(job.id));
    jobs.truncate(*limit);
    summarize(snapshot, jobs)
}

/// The jobs with their plans and all their tasks.
pub(crate) fn units(snapshot: &dyn Snapshot, journal: &Journal, jobs: Vec<StoredJob>) -> Result<Vec<Unit>> {
    let seqs = || jobs.iter().map(|job| job.id.seq());
    let pages = journal.jobs(snapshot, seqs())?;
    let wanted = Wanted::pages(pages.values().flat_map(|pages| pages.0.keys().copied()));
    let mut tasks = BTreeMap::<_, Vec<_>>::new();
    for task in details(snapshot, &wanted, BRIEF, |head, _| {
        head.job().is_some_and(|job| pages.contains_key(&job.seq()))
    })? {
        let job = task.record.origin.member.map(|member| member.job);
        tasks.entry(job).or_default().push((task.record, task.progress));
    }
    let mut plans = BTreeMap::<u64, _>::new();
    for mut row in
        snapshot.query_each("SELECT seq, plan FROM plans WHERE seq = ?1", seqs().map(|seq| values![seq]))?
    {
        plans.insert(row.int()?, from_json(&row.bytes()?)?);
    }
    let unit = |StoredJob { id, progress, head, .. }| {
        let plan = plans.remove(&id.seq()).ok_or_else(|| damaged(format_args!("job {id} lacks its plan")))?;
        let record = JobRecord { id, plan, firing: head.firing, submitted_at: head.submitted_at };
        Ok(Unit::Job(record, progress, tasks.remove(&Some(id)).unwrap_or_default()))
    };
    jobs.into_iter().map(unit).collect()
}
