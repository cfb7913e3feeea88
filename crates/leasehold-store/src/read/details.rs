//! Reads tasks that are asked for by name.

use leasehold_model::TaskId;
use leasehold_record::{AttemptRecord, Progress, TaskDetail, TaskHead};

use super::View;
use super::packs::Wanted;
use super::specs::Depth;
use super::tasks::{Tasks, job_of};
use crate::aside::Record;
use crate::layout::pack::Part;
use crate::weight::{self, Budget};
use crate::{Records, Result, SHOWN_ATTEMPTS, StoreError, TaskProgress};

/// The most tasks whose packs [`records`] looks for at once.
const RECORDS_AT_ONCE: usize = 1024;

/// Reads one task with `finish`, unless it does not exist.
fn one<T>(
    view: View,
    id: TaskId,
    parts: &[&[Part]],
    finish: impl FnOnce(&mut Tasks, TaskHead, Progress) -> Result<T>,
) -> Result<Option<T>> {
    let (seq, record) = (id.seq(), || Record::Task(id.seq()));
    let mut tasks = Tasks::find(view, &Wanted::seqs([seq]), parts)?;
    if tasks.seqs().is_empty() {
        return Ok(None);
    }
    let head = view.aside.explain(record(), tasks.head(seq))?;
    if head.id != id {
        return Ok(None);
    }
    if let Some(job) = job_of(&head) {
        view.aside.check_job(job.seq())?;
    }
    let read = tasks.progress(seq).and_then(|progress| finish(&mut tasks, head, progress));
    view.aside.explain(record(), read).map(Some)
}

pub(crate) fn task(view: View, id: TaskId) -> Result<Option<TaskDetail>> {
    one(view, id, &[&Part::ALL], |tasks, head, progress| {
        tasks.find_plans([&head], Depth::Whole)?;
        Ok(TaskDetail {
            record: tasks.record(head, Depth::Whole)?,
            archived: tasks.latest_archived(id.seq(), &progress, SHOWN_ATTEMPTS)?,
            output: tasks.json(id.seq(), Part::Output)?,
            progress,
        })
    })
}

pub(crate) fn progress(view: View, id: TaskId) -> Result<Option<TaskProgress>> {
    one(view, id, &[&[Part::Progress, Part::Spec]], |tasks, head, progress| {
        tasks.find_plans([&head], Depth::Brief)?;
        let tenant = tasks.spec(&head, Depth::Brief)?.tenant_or_default().to_owned();
        Ok(TaskProgress { tenant, job: job_of(&head), progress })
    })
}

pub(crate) fn attempts(
    view: View,
    id: TaskId,
    before: u32,
    limit: usize,
) -> Result<Option<Vec<AttemptRecord>>> {
    one(view, id, &[&[Part::Progress, Part::Archive]], |tasks, _, progress| {
        let end = before.min(progress.last_number() + 1);
        let numbers = end.saturating_sub(limit.min(SHOWN_ATTEMPTS) as u32).max(1)..end;
        let mut attempts = tasks.archived(id.seq(), &progress, numbers.clone())?;
        attempts.extend(progress.attempts.into_iter().filter(|attempt| numbers.contains(&attempt.number)));
        attempts.sort_by_key(|attempt| attempt.number);
        Ok(attempts)
    })
}

pub(crate) fn records(view: View, mut seqs: Vec<u64>, most_bytes: usize) -> Result<Records> {
    seqs.sort_unstable();
    seqs.dedup();
    let (mut records, mut budget) = (Records::default(), Budget::new(most_bytes));
    for chosen in seqs.chunks(RECORDS_AT_ONCE) {
        let wanted = Wanted::seqs(chosen.iter().copied());
        let mut tasks = Tasks::find(view, &wanted, &[Depth::Whole.parts(), &[Part::Item]])?;
        let heads: Vec<_> = tasks.seqs().into_iter().map(|seq| (seq, tasks.head(seq))).collect();
        tasks.find_plans(heads.iter().filter_map(|(_, head)| head.as_ref().ok()), Depth::Whole)?;
        for (seq, head) in heads {
            let read = head.and_then(|head| {
                let large = tasks.large_bytes(&head, Depth::Whole);
                if !budget.fits(large) {
                    return Ok(None);
                }
                let record = tasks.record(head, Depth::Whole)?;
                let bytes = record.spec.weight() + weight::of_json(record.origin.item.as_ref());
                Ok(budget.take(bytes.max(large)).then_some(record))
            });
            match view.aside.explain(Record::Task(seq), read) {
                Ok(Some(record)) => records.found.push(record),
                Ok(None) => {
                    records.rest = seqs[seqs.partition_point(|&other| other < seq)..].to_vec();
                    return Ok(records);
                }
                Err(StoreError::Unreadable(message)) => records.unreadable.push((seq, message)),
                Err(error) => return Err(error),
            }
        }
    }
    Ok(records)
}
