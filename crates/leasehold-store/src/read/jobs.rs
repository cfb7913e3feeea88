//! Reads jobs.

use leasehold_model::{JobId, JobState, Timestamp};
use leasehold_record::{JobProgress, JobSummary};

use super::View;
use super::packs::{Packs, Wanted};
use super::tallies::Journal;
use crate::aside::Record;
use crate::database::{Row, Snapshot, unreadable, values};
use crate::layout::from_json;
use crate::layout::job::{DEFAULTS_PLACE, JobHead, PRUNING, REMAINS, UNFINISHED, decode_course};
use crate::layout::pack::Part;
use crate::layout::seal::Seal;
use crate::weight::Budget;
use crate::{Criteria, JobFilter, Listing, Result};

/// A head is fetched by itself if it is large, as one of schema 1 can be. `?1` is no bytes.
const COLUMNS: &str = "seq, salt, tenant, state, cancelled, finished_at,
    coalesce((SELECT data FROM job_courses WHERE job = seq), ?1),
    CASE WHEN length(head) <= 8192 THEN head ELSE ?1 END";

/// A row of `jobs`.
pub(crate) struct StoredJob {
    pub id: JobId,
    pub tenant: String,
    pub progress: JobProgress,
    /// Empty if it is large.
    head: Vec<u8>,
}

impl StoredJob {
    /// Those that can be read, in order.
    fn decode_all(view: View, rows: Vec<Row>) -> Result<Vec<Self>> {
        let mut jobs = Vec::new();
        for mut row in rows {
            let seq = row.bits()?;
            if !view.aside.has(&Record::Job(seq)) {
                jobs.extend(view.aside.skip(Record::Job(seq), Self::decode(seq, row))?);
            }
        }
        jobs.sort_unstable_by_key(|job| job.id);
        Ok(jobs)
    }

    fn decode(seq: u64, mut row: Row) -> Result<Self> {
        let (id, tenant) = (JobId::new(seq, row.int()?), row.text()?);
        let progress = JobProgress {
            state: row.text()?.parse().map_err(unreadable)?,
            cancelled: row.bits()? != 0,
            finished_at: Some(row.int()?).filter(|&at| at != UNFINISHED).map(Timestamp::from_millis),
            ..decode_course(id, &row.bytes()?)?
        };
        Ok(Self { id, tenant, progress, head: row.bytes()? })
    }

    fn rows(snapshot: &dyn Snapshot, seqs: impl IntoIterator<Item = u64>) -> Result<Vec<Row>> {
        let sql =
            format!("SELECT {COLUMNS} FROM jobs WHERE seq = ?2 AND state NOT IN ('{PRUNING}', '{REMAINS}')");
        snapshot.query_each(&sql, seqs.into_iter().map(|seq| values![Vec::new(), seq]))
    }

    /// Those of these jobs that exist and have not been set aside, in order.
    pub fn read(view: View, seqs: impl IntoIterator<Item = u64>) -> Result<Vec<Self>> {
        Self::decode_all(view, Self::rows(view.snapshot, seqs)?)
    }

    /// The same for retention, which deletes what it can of a job that is set aside.
    pub fn read_even_if_aside(view: View, seqs: impl IntoIterator<Item = u64>) -> Result<Vec<Self>> {
        let mut jobs = Vec::new();
        for mut row in Self::rows(view.snapshot, seqs)? {
            let seq = row.bits()?;
            jobs.extend(view.aside.skip(Record::Job(seq), Self::decode(seq, row))?);
        }
        Ok(jobs)
    }

    /// Reads one job with `finish`, unless it does not exist.
    pub fn one<T>(view: View, id: JobId, finish: impl FnOnce(Self) -> Result<T>) -> Result<Option<T>> {
        let Some(mut row) = Self::rows(view.snapshot, [id.seq()])?.pop() else { return Ok(None) };
        let job = view.aside.explain(Record::Job(id.seq()), Self::decode(row.bits()?, row))?;
        if job.id != id {
            return Ok(None);
        }
        view.aside.check_job(id.seq())?;
        view.aside.explain(Record::Job(id.seq()), finish(job)).map(Some)
    }

    /// Its head, in which a large `meta` may be left out.
    pub fn head(&self, snapshot: &dyn Snapshot) -> Result<JobHead> {
        let seal = Seal::of_job(self.id.seq(), self.id.salt(), &self.tenant);
        if !self.head.is_empty() {
            return from_json(seal.open(&self.head)?);
        }
        let row = snapshot.query("SELECT head FROM jobs WHERE seq = ?1", &values![self.id.seq()])?.pop();
        from_json(seal.open(&row.ok_or_else(|| unreadable("its head is missing"))?.bytes()?)?)
    }

    /// Its summary, still without counts.
    pub fn summary(self, snapshot: &dyn Snapshot) -> Result<JobSummary> {
        let JobHead { submitted_at, name, key, mut meta, meta_in, firing, params, serial, retain: _ } =
            self.head(snapshot)?;
        let Self { id, tenant, progress, .. } = self;
        if let Some(revision) = meta_in {
            let wanted = Wanted::seqs([DEFAULTS_PLACE]);
            let mut packs = Packs::of_plans(snapshot, &[(id.seq(), revision, 0)], &wanted, &[Part::JobMeta])?;
            meta = from_json(packs.require(DEFAULTS_PLACE, Part::JobMeta)?)?;
        }
        Ok(JobSummary {
            id,
            name,
            tenant,
            key,
            meta,
            params,
            serial,
            firing,
            submitted_at,
            progress,
            counts: Default::default(),
        })
    }
}

fn count(snapshot: &dyn Snapshot, jobs: &mut [JobSummary]) -> Result<()> {
    let pages = Journal::read(snapshot)?.jobs(snapshot, jobs.iter().map(|job| job.id.seq()))?;
    jobs.iter_mut().for_each(|job| job.counts = pages[&job.id.seq()].totals().counts());
    Ok(())
}

pub(crate) fn job(view: View, id: JobId) -> Result<Option<JobSummary>> {
    let mut job = StoredJob::one(view, id, |job| job.summary(view.snapshot))?;
    count(view.snapshot, job.as_mut_slice())?;
    Ok(job)
}

pub(crate) fn list(view: View, filter: &JobFilter) -> Result<Listing<JobSummary>> {
    /// A search by criteria looks at this many jobs in one request.
    const SEARCHED_JOBS: usize = 20_000;
    /// And at this many at a time.
    const JOBS_AT_ONCE: usize = 500;
    let JobFilter { states, tenant, from, before, limit, criteria, most_bytes } = filter;
    let looked_at = if *criteria == Criteria::default() { *limit } else { SEARCHED_JOBS.max(*limit) };
    // One run of an index for each state lets two indexes serve every filter.
    let states = JobState::ALL.iter().filter(|state| states.is_empty() || states.contains(state));
    let (before, most) = (before.unwrap_or(u64::MAX), looked_at as u64);
    let sql =
        |and| format!("SELECT seq FROM jobs WHERE state = ?1 AND seq < ?2 {and} ORDER BY seq DESC LIMIT ?3");
    let rows = match tenant.as_deref() {
        None => view.snapshot.query_each(&sql(""), states.map(|state| values![state.as_str(), before, most])),
        Some(tenant) => view.snapshot.query_each(
            &sql("AND tenant = ?4"),
            states.map(|state| values![state.as_str(), before, most, tenant]),
        ),
    };
    let mut seqs = rows?.into_iter().map(|mut row| row.bits()).collect::<Result<Vec<_>>>()?;
    seqs.sort_unstable_by(|a, b| b.cmp(a));
    seqs.retain(|seq| seq >= from);
    seqs.truncate(looked_at);

    let mut listing =
        Listing { items: Vec::new(), next: seqs.last().copied().filter(|_| seqs.len() == looked_at) };
    let (mut budget, mut chunks, mut read) =
        (Budget::new(*most_bytes), seqs.chunks(JOBS_AT_ONCE), Vec::new());
    loop {
        let Some(job) = read.pop() else {
            let Some(chunk) = chunks.next() else { break };
            read = StoredJob::read(view, chunk.iter().copied())?;
            continue;
        };
        let seq = job.id.seq();
        let Some(job) = view.aside.skip(Record::Job(seq), job.summary(view.snapshot))? else { continue };
        if !criteria.admits_job(&job) {
            continue;
        }
        let texts = job
            .meta
            .iter()
            .chain(&job.params)
            .flat_map(|(name, value)| [name, value])
            .chain(&job.name)
            .chain(&job.key);
        if listing.items.len() == *limit
            || !budget.take(size_of::<JobSummary>() + texts.map(String::len).sum::<usize>())
        {
            listing.next = Some(seq + 1);
            break;
        }
        listing.items.push(job);
    }
    count(view.snapshot, &mut listing.items)?;
    Ok(listing)
}
