//! What the engine reads: recovery, the reload, and lookups.

use std::collections::BTreeSet;

use leasehold_model::limits::NEEDS_BYTES;
use leasehold_model::{JobId, JobState, TaskId, Timestamp};
use leasehold_record::{
    Entry, EntryKind, Found, Key, Lookup, Recovery, ReloadPage, RequestKey, RequestRecord, TaskDetail, Unit,
};

use super::jobs::{self, StoredJob};
use super::outputs::outputs;
use super::tallies::{Journal, Search};
use super::tasks::{BRIEF, Wanted, details};
use crate::Result;
use crate::database::{Row, Snapshot, damaged, values};
use crate::layout::tally::{Scope, Which};
use crate::layout::{JOB_KEY, PAGE_TASKS, TASK_KEY, from_json};

/// The most pages in one step of the reload.
const RELOAD_PAGES: usize = 64;
/// The most jobs in one step of the reload.
const RELOAD_JOBS: u64 = 256;
/// A step of the reload takes no further job once it has this many tasks.
const RELOAD_JOB_TASKS: u64 = 4096;

const REQUESTS: &str = "SELECT id, tenant, digest, at, overtook, receipt FROM requests";

pub(crate) fn recover(snapshot: &dyn Snapshot) -> Result<Recovery> {
    let journal = Journal::read(snapshot)?;
    let claimed = units(snapshot, &journal, claimed(snapshot, &journal)?, BTreeSet::new())?;
    let entries = snapshot.query("SELECT kind, name, body FROM entries", &[])?;
    let mut entries = entries.into_iter().map(entry).collect::<Result<Vec<_>>>()?;
    entries.sort_unstable_by(|a, b| (a.kind, &a.name).cmp(&(b.kind, &b.name)));
    let overtakers = snapshot.query(&format!("{REQUESTS} WHERE overtook = 1"), &[])?;
    let overtakers = overtakers.into_iter().map(request).collect::<Result<_>>()?;
    Ok(Recovery { last_task: journal.last_task, last_job: journal.last_job, claimed, entries, overtakers })
}

pub(crate) fn entries(snapshot: &dyn Snapshot, kind: EntryKind) -> Result<Vec<Entry>> {
    let query = format!("SELECT kind, name, body FROM entries WHERE kind = '{}'", kind.as_str());
    snapshot.query(&query, &[])?.into_iter().map(entry).collect()
}

fn claimed(snapshot: &dyn Snapshot, journal: &Journal) -> Result<Vec<TaskDetail>> {
    let search = Search { scope: Scope::All, queue: None, which: Which::CLAIMED, pages: 0..=u64::MAX };
    let mut claimed = Vec::new();
    for pages in search.run(snapshot, journal)? {
        for pages in pages?.chunks(RELOAD_PAGES) {
            let wanted = Wanted::pages(pages.iter().map(|(page, _)| *page));
            claimed.extend(details(snapshot, &wanted, BRIEF, |_, progress| progress.standing().claimed)?);
        }
    }
    Ok(claimed)
}

/// The units of these tasks, and these jobs.
fn units(
    snapshot: &dyn Snapshot,
    journal: &Journal,
    tasks: Vec<TaskDetail>,
    mut ids: BTreeSet<JobId>,
) -> Result<Vec<Unit>> {
    let mut units = Vec::new();
    for task in tasks {
        match task.record.origin.member {
            Some(member) => _ = ids.insert(member.job),
            None => units.push(Unit::Task(task.record, task.progress)),
        }
    }
    let mut jobs = StoredJob::read(snapshot, ids.iter().map(|id| id.seq()).collect::<BTreeSet<_>>())?;
    jobs.retain(|job| ids.contains(&job.id));
    units.extend(jobs::units(snapshot, journal, jobs)?);
    Ok(units)
}

pub(crate) fn reload_tasks(snapshot: &dyn Snapshot, after: u64, last: u64) -> Result<ReloadPage> {
    let which = Which::states(|state| !state.is_final());
    let pages = after.saturating_add(1) / PAGE_TASKS..=last / PAGE_TASKS;
    let search = Search { scope: Scope::LOOSE, queue: None, which, pages };
    let (mut spans, mut pages) = (search.run(snapshot, &Journal::read(snapshot)?)?, Vec::new());
    while pages.len() <= RELOAD_PAGES
        && let Some(more) = spans.next().transpose()?
    {
        pages.extend(more.into_iter().map(|(page, _)| page));
    }
    let next = pages.get(RELOAD_PAGES).map(|page| page * PAGE_TASKS - 1);
    pages.truncate(RELOAD_PAGES);
    let tasks = details(snapshot, &Wanted::pages(pages), BRIEF, |head, progress| {
        head.id.seq() > after && head.id.seq() <= last && head.job().is_none() && !progress.state.is_final()
    })?;
    Ok(ReloadPage {
        units: tasks.into_iter().map(|task| Unit::Task(task.record, task.progress)).collect(),
        next,
    })
}

pub(crate) fn reload_jobs(snapshot: &dyn Snapshot, after: u64, last: u64) -> Result<ReloadPage> {
    let sql = "SELECT seq FROM jobs WHERE state = ?1 AND seq > ?2 AND seq <= ?3 ORDER BY seq LIMIT ?4";
    let rows = snapshot.query(sql, &values![JobState::Running.as_str(), after, last, RELOAD_JOBS])?;
    let running = rows.into_iter().map(|mut row| row.int()).collect::<Result<Vec<u64>>>()?;
    let journal = Journal::read(snapshot)?;
    let (mut seqs, mut tasks) = (Vec::new(), 0);
    for (seq, pages) in journal.jobs(snapshot, running.iter().copied())? {
        if tasks < RELOAD_JOB_TASKS {
            seqs.push(seq);
            tasks += pages.totals().counts().total();
        }
    }
    let more = seqs.len() < running.len() || running.len() as u64 == RELOAD_JOBS;
    let next = seqs.last().copied().filter(|_| more);
    Ok(ReloadPage { units: jobs::units(snapshot, &journal, StoredJob::read(snapshot, seqs)?)?, next })
}

pub(crate) fn lookup(snapshot: &dyn Snapshot, lookup: Lookup) -> Result<Found> {
    let mut found = Found {
        task_keys: keys(snapshot, TASK_KEY, &lookup.task_keys, TaskId::new)?,
        job_keys: keys(snapshot, JOB_KEY, &lookup.job_keys, JobId::new)?,
        ..Found::default()
    };
    let sets = lookup.requests.iter().map(|key| values![&*key.id, &*key.tenant]);
    for row in snapshot.query_each(&format!("{REQUESTS} WHERE id = ?1 AND tenant = ?2"), sets)? {
        found.requests.push(request(row)?);
    }
    for range in lookup.outputs {
        found.outputs.push(outputs(snapshot, &[range], NEEDS_BYTES)?.and_then(|mut outputs| outputs.pop()));
    }
    if lookup.claimed || !lookup.tasks.is_empty() || !lookup.jobs.is_empty() {
        let journal = Journal::read(snapshot)?;
        let ids: BTreeSet<TaskId> = lookup.tasks.into_iter().collect();
        let wanted = Wanted::seqs(ids.iter().map(|id| id.seq()));
        let tasks = details(snapshot, &wanted, BRIEF, |head, _| ids.contains(&head.id))?;
        found.units = units(snapshot, &journal, tasks, lookup.jobs.into_iter().collect())?;
        if lookup.claimed {
            found.claimed = claimed(snapshot, &journal)?.iter().map(|task| task.record.id).collect();
        }
    }
    Ok(found)
}

fn keys<Id>(
    snapshot: &dyn Snapshot,
    kind: &str,
    keys: &[Key],
    id: fn(u64, u32) -> Id,
) -> Result<Vec<(Key, Id)>> {
    let sql = "SELECT tenant, key, seq, salt FROM keys WHERE kind = ?1 AND tenant = ?2 AND key = ?3";
    let rows = snapshot.query_each(sql, keys.iter().map(|key| values![kind, &*key.tenant, &*key.key]))?;
    let decode = |mut row: Row| {
        Ok((Key { tenant: row.text()?.into(), key: row.text()?.into() }, id(row.int()?, row.int()?)))
    };
    rows.into_iter().map(decode).collect()
}

fn request(mut row: Row) -> Result<RequestRecord> {
    Ok(RequestRecord {
        key: RequestKey { id: row.text()?.into(), tenant: row.text()?.into() },
        digest: row.bits()?,
        at: Timestamp::from_millis(row.int()?),
        overtook: row.bits()? != 0,
        receipt: from_json(&row.bytes()?)?,
    })
}

fn entry(mut row: Row) -> Result<Entry> {
    let kind = row.text()?;
    let known = EntryKind::ALL.iter().find(|known| known.as_str() == kind);
    Ok(Entry {
        kind: *known.ok_or_else(|| damaged(format_args!("entries of kind {kind:?} are unknown")))?,
        name: row.text()?,
        body: String::from_utf8(row.bytes()?).map_err(damaged)?,
    })
}
