//! What the engine reads: recovery, the reload, and lookups. None of it fetches a task's content.

use std::collections::BTreeSet;
use std::sync::Arc;

use leasehold_model::limits::NEEDS_BYTES;
use leasehold_model::{JobId, JobState, TaskId, TaskSpec, Timestamp};
use leasehold_record::{
    Entry, EntryKind, Found, Key, Lookup, Progress, Recovery, ReloadPage, RequestKey, RequestRecord,
    TaskHead, Unit,
};

use super::jobs::StoredJob;
use super::outputs::outputs;
use super::packs::Wanted;
use super::specs::Depth;
use super::tallies::{Journal, Search};
use super::tasks::{Tasks, job_of};
use super::{View, answers, units};
use crate::aside::Record;
use crate::database::{Row, Write, unreadable, values};
use crate::layout::pack::Part;
use crate::layout::seal::Seal;
use crate::layout::tally::{Scope, Which};
use crate::layout::{JOB_KEY, PAGE_TASKS, TASK_KEY, from_json};
use crate::weight::{self, Budget};
use crate::{Result, StoreError};

/// The most pages in one step of the reload.
const RELOAD_PAGES: usize = 64;
/// The most jobs in one step of the reload.
const RELOAD_JOBS: u64 = 256;
/// Roughly the most bytes in one step of the reload, unless one job alone has more.
const RELOAD_BYTES: usize = 8 << 20;
/// What a job's task counts as before it has been read: 4,096 fill a step.
const MEMBER_BYTES: usize = RELOAD_BYTES / 4096;

const REQUESTS: &str = "SELECT id, tenant, digest, at, overtook, receipt FROM requests";
const ENTRIES: &str = "SELECT kind, name, body FROM entries";

pub(crate) fn recover(view: View) -> Result<Recovery> {
    let journal = Journal::read(view.snapshot)?;
    let mut claimed = Vec::new();
    for wanted in claimed_pages(view, &journal)? {
        claimed.extend(task_units(view, &wanted, |head, progress| is_claimed(view, head, progress))?);
    }
    let mut entries = decode_entries(view, view.snapshot.query(ENTRIES, &[])?)?;
    entries.sort_unstable_by(|a, b| (a.kind, &a.name).cmp(&(b.kind, &b.name)));
    let overtakers =
        decode_requests(view, view.snapshot.query(&format!("{REQUESTS} WHERE overtook = 1"), &[])?)?;
    let last_event = super::feed::last_cursor(view.snapshot)?;
    Ok(Recovery {
        last_task: journal.last_task,
        last_job: journal.last_job,
        last_event,
        claimed,
        entries,
        overtakers,
    })
}

pub(crate) fn entries(view: View, kind: EntryKind) -> Result<Vec<Entry>> {
    decode_entries(view, view.snapshot.query(&format!("{ENTRIES} WHERE kind = ?1"), &values![kind.as_str()])?)
}

/// The pages that have claimed tasks, some at a time.
fn claimed_pages(view: View, journal: &Journal) -> Result<Vec<Wanted>> {
    let search = Search { scope: Scope::All, queue: None, which: Which::CLAIMED, pages: 0..=u64::MAX };
    let pages = search.run(view.snapshot, journal)?.collect::<Result<Vec<_>>>()?.concat();
    Ok(pages.chunks(RELOAD_PAGES).map(|pages| Wanted::pages(pages.iter().map(|(page, _)| *page))).collect())
}

fn is_claimed(view: View, head: &TaskHead, progress: &Progress) -> bool {
    progress.standing().claimed && job_of(head).is_none_or(|job| !view.aside.has(&Record::Job(job.seq())))
}

/// The wanted tasks that `keep` accepts, each by itself.
fn task_units(view: View, wanted: &Wanted, keep: impl Fn(&TaskHead, &Progress) -> bool) -> Result<Vec<Unit>> {
    let (mut tasks, selected) = Tasks::briefs(view, wanted, keep)?;
    let mut units = Vec::new();
    for (head, progress) in selected {
        if let Some(brief) = tasks.brief(&head)? {
            units.push(Unit::Task(head, brief, progress));
        }
    }
    Ok(units)
}

pub(crate) fn reload_tasks(view: View, after: u64, last: u64) -> Result<ReloadPage> {
    let which = Which::states(|state| !state.is_final());
    let pages = after.saturating_add(1) / PAGE_TASKS..=last / PAGE_TASKS;
    let search = Search { scope: Scope::LOOSE, queue: None, which, pages };
    let (mut spans, mut pages) = (search.run(view.snapshot, &Journal::read(view.snapshot)?)?, Vec::new());
    while pages.len() <= RELOAD_PAGES
        && let Some(more) = spans.next().transpose()?
    {
        pages.extend(more.into_iter().map(|(page, _)| page));
    }
    let mut page =
        ReloadPage { units: Vec::new(), next: pages.get(RELOAD_PAGES).map(|page| page * PAGE_TASKS - 1) };
    pages.truncate(RELOAD_PAGES);
    let (mut tasks, selected) = Tasks::briefs(view, &Wanted::pages(pages), |head, progress| {
        head.id.seq() > after && head.id.seq() <= last && head.member.is_none() && !progress.state.is_final()
    })?;
    let (mut budget, mut last_brief) = (Budget::new(RELOAD_BYTES), Arc::<TaskSpec>::default());
    for (head, progress) in selected {
        // A spec of schema 1 has its content in the part that is read here.
        let large = tasks.large_bytes(&head, Depth::Brief);
        if !budget.take(large + weight::of_progress(&progress)) {
            page.next = Some(head.id.seq() - 1);
            break;
        }
        let Some(brief) = tasks.brief(&head)? else { continue };
        if !Arc::ptr_eq(&brief, &last_brief) {
            budget.spend(brief.weight().saturating_sub(large));
            last_brief = Arc::clone(&brief);
        }
        page.units.push(Unit::Task(head, brief, progress));
    }
    Ok(page)
}

pub(crate) fn reload_jobs(view: View, after: u64, last: u64, conversion: &mut Write) -> Result<ReloadPage> {
    let sql = "SELECT seq FROM jobs WHERE state = ?1 AND seq > ?2 AND seq <= ?3 ORDER BY seq LIMIT ?4";
    let rows = view.snapshot.query(sql, &values![JobState::Running.as_str(), after, last, RELOAD_JOBS])?;
    let running = rows.into_iter().map(|mut row| row.int()).collect::<Result<Vec<u64>>>()?;
    let journal = Journal::read(view.snapshot)?;
    let tallies = journal.jobs(view.snapshot, running.iter().copied())?;
    let mut budget = Budget::new(RELOAD_BYTES);
    let fitting = units::outline_bytes(view.snapshot, running.iter().copied())?.into_iter().take_while(
        |(seq, bytes)| budget.take(bytes + tallies[seq].totals().counts().total() as usize * MEMBER_BYTES),
    );
    let seqs: Vec<u64> = fitting.map(|(seq, _)| seq).collect();
    let more = seqs.len() < running.len() || running.len() as u64 == RELOAD_JOBS;
    let next = seqs.last().copied().filter(|_| more);
    Ok(ReloadPage { units: units::jobs(view, &journal, StoredJob::read(view, seqs)?, conversion)?, next })
}

pub(crate) fn lookup(view: View, lookup: Lookup, conversion: &mut Write) -> Result<Found> {
    let sets = lookup.requests.iter().map(|key| values![&*key.id, &*key.tenant]);
    let requests = view.snapshot.query_each(&format!("{REQUESTS} WHERE id = ?1 AND tenant = ?2"), sets)?;
    let mut found = Found {
        task_keys: keys(view, TASK_KEY, &lookup.task_keys, TaskId::new)?,
        job_keys: keys(view, JOB_KEY, &lookup.job_keys, JobId::new)?,
        requests: decode_requests(view, requests)?,
        units: named_units(view, &lookup, conversion)?,
        contexts: answers::contexts(view, &lookup.contexts)?,
        ..Found::default()
    };
    for range in lookup.outputs {
        found.outputs.push(match outputs(view, std::slice::from_ref(&range), NEEDS_BYTES) {
            Err(StoreError::Unreadable(_)) => None,
            read => read?.and_then(|mut outputs| outputs.pop()),
        });
    }
    if lookup.claimed {
        for wanted in claimed_pages(view, &Journal::read(view.snapshot)?)? {
            let claimed = Tasks::find(view, &wanted, &[&[Part::Progress]])?.select(|head, progress| {
                is_claimed(view, head, progress) && !view.aside.has(&Record::Task(head.id.seq()))
            })?;
            found.claimed.extend(claimed.iter().map(|(head, _)| head.id));
        }
    }
    Ok(found)
}

/// The units that a lookup asks for by task or by job.
fn named_units(view: View, lookup: &Lookup, conversion: &mut Write) -> Result<Vec<Unit>> {
    let alone: BTreeSet<TaskId> = lookup.tasks.iter().copied().collect();
    let with_jobs: BTreeSet<TaskId> = lookup.tasks_with_jobs.iter().copied().collect();
    let wanted = Wanted::seqs(alone.iter().chain(&with_jobs).map(|id| id.seq()));
    let tasks =
        task_units(view, &wanted, |head, _| alone.contains(&head.id) || with_jobs.contains(&head.id))?;

    let heads =
        tasks.iter().filter_map(|unit| if let Unit::Task(head, ..) = unit { Some(head) } else { None });
    let mut whole: BTreeSet<JobId> = lookup.jobs.iter().copied().collect();
    whole.extend(heads.clone().filter(|head| with_jobs.contains(&head.id)).filter_map(job_of));
    let seqs: BTreeSet<u64> = heads.filter_map(job_of).chain(whole.iter().copied()).map(JobId::seq).collect();
    let mut jobs = StoredJob::read(view, seqs)?;
    // A task whose job is being deleted must not come back to life.
    let present: BTreeSet<JobId> = jobs.iter().map(|job| job.id).collect();
    let mut units = tasks;
    units.retain(|unit| match unit {
        Unit::Task(head, ..) => {
            job_of(head).is_none_or(|job| alone.contains(&head.id) && present.contains(&job))
        }
        Unit::Job(..) => true,
    });
    jobs.retain(|job| whole.contains(&job.id));
    if !jobs.is_empty() {
        units.extend(units::jobs(view, &Journal::read(view.snapshot)?, jobs, conversion)?);
    }
    Ok(units)
}

pub(crate) fn task_by_key(view: View, key: Key) -> Result<Option<TaskId>> {
    Ok(keys(view, TASK_KEY, &[key], TaskId::new)?.pop().map(|(_, id)| id))
}

pub(crate) fn job_by_key(view: View, key: Key) -> Result<Option<JobId>> {
    Ok(keys(view, JOB_KEY, &[key], JobId::new)?.pop().map(|(_, id)| id))
}

fn keys<Id>(view: View, kind: &str, keys: &[Key], id: fn(u64, u32) -> Id) -> Result<Vec<(Key, Id)>> {
    let sql = "SELECT tenant, key, seq, salt FROM keys WHERE kind = ?1 AND tenant = ?2 AND key = ?3";
    let mut found = Vec::new();
    for mut row in
        view.snapshot.query_each(sql, keys.iter().map(|key| values![kind, &*key.tenant, &*key.key]))?
    {
        let key = Key { tenant: row.text()?.into(), key: row.text()?.into() };
        match row.int().and_then(|seq| Ok(id(seq, row.int()?))) {
            Ok(id) => found.push((key, id)),
            Err(cause) => {
                let name = format!("the {kind} key {:?} of tenant {:?}", key.key, key.tenant);
                view.aside.note(Record::Other(name), &cause.to_string());
            }
        }
    }
    Ok(found)
}

fn decode_requests(view: View, rows: Vec<Row>) -> Result<Vec<RequestRecord>> {
    let mut requests = Vec::new();
    for mut row in rows {
        let key = RequestKey { id: row.text()?.into(), tenant: row.text()?.into() };
        let (digest, at, overtook) = (row.bits()?, Timestamp::from_millis(row.int()?), row.bits()? != 0);
        match Seal::of_request(digest, at.as_millis()).open(&row.bytes()?).and_then(from_json) {
            Ok(receipt) => requests.push(RequestRecord { key, digest, at, overtook, receipt }),
            Err(cause) => {
                let name = format!("request {:?} of tenant {:?}", key.id, key.tenant);
                view.aside.note(Record::Other(name), &cause.to_string());
            }
        }
    }
    Ok(requests)
}

fn decode_entries(view: View, rows: Vec<Row>) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for mut row in rows {
        let (kind, name) = (row.text()?, row.text()?);
        let record = || Record::Other(format!("the {kind:?} entry {name:?}"));
        let Some(&known) = EntryKind::ALL.iter().find(|known| known.as_str() == kind) else {
            view.aside.note(record(), "its kind is unknown");
            continue;
        };
        let stored = row.bytes()?;
        let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).map_err(|_| unreadable("it is not text"));
        let body = Seal::of_entry(&kind).open(&stored).and_then(text).unwrap_or_else(|cause| {
            view.aside.note(record(), &cause.to_string());
            // Without the first character it might still be JSON, and pass for what was stored.
            format!("{}{}", char::REPLACEMENT_CHARACTER, String::from_utf8_lossy(&stored))
        });
        entries.push(Entry { kind: known, name, body });
    }
    Ok(entries)
}
