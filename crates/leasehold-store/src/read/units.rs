//! Loads whole jobs for the engine: their outlines, and their tasks' heads and progress.

use std::collections::BTreeMap;
use std::sync::Arc;

use leasehold_record::outline::{FanOut, Outline};
use leasehold_record::{JobRecord, Progress, TaskHead, Unit};

use super::View;
use super::jobs::StoredJob;
use super::packs::Wanted;
use super::plans::old_plan;
use super::tallies::Journal;
use super::tasks::{Tasks, job_of};
use crate::Result;
use crate::aside::Record;
use crate::database::{Snapshot, Write, unreadable, values};
use crate::layout::old_plan::OldPlan;
use crate::layout::outline;
use crate::layout::pack::Part;
use crate::layout::seal::Seal;
use crate::write::plan::convert;

/// The most pages whose packs are in memory at once.
const PAGES_AT_ONCE: usize = 64;

/// The stored bytes of each job's outline, or of its plan of schema 1 if it has none yet.
pub(super) fn outline_bytes(
    snapshot: &dyn Snapshot,
    seqs: impl IntoIterator<Item = u64>,
) -> Result<BTreeMap<u64, usize>> {
    let sql = "SELECT ?1, coalesce((SELECT length(data) FROM outlines WHERE job = ?1),
        (SELECT length(plan) FROM plans WHERE seq = ?1), 0)";
    let rows = snapshot.query_each(sql, seqs.into_iter().map(|seq| values![seq]))?;
    rows.into_iter().map(|mut row| Ok((row.int()?, row.int()?))).collect()
}

/// The outlines of some jobs, not yet decoded.
pub(super) struct Outlines<'a> {
    snapshot: &'a dyn Snapshot,
    /// The revision and the bytes, by job.
    stored: BTreeMap<u64, (i64, Vec<u8>)>,
}

impl<'a> Outlines<'a> {
    pub fn read(snapshot: &'a dyn Snapshot, seqs: impl IntoIterator<Item = u64>) -> Result<Self> {
        let sql = "SELECT job, revision, data FROM outlines WHERE job = ?1";
        let rows = snapshot.query_each(sql, seqs.into_iter().map(|seq| values![seq]))?;
        let stored = rows.into_iter().map(|mut row| Ok((row.int()?, (row.int()?, row.bytes()?))));
        Ok(Self { snapshot, stored: stored.collect::<Result<_>>()? })
    }

    /// A job's outline and its revision. If that has to be worked out from a plan of schema 1, `conversion`
    /// gets the rows that spare later reads the trouble.
    pub fn take(&mut self, job: u64, conversion: Option<&mut Write>) -> Result<(Outline, u32)> {
        if let Some((revision, bytes)) = self.stored.remove(&job) {
            let revision = i32::try_from(revision).and_then(u32::try_from).map_err(unreadable)?;
            return Ok((outline::decode(Seal::of_outline(job, revision).open(&bytes)?)?, revision));
        }
        let bytes = old_plan(self.snapshot, job)?;
        let old = OldPlan::decode(&bytes)?;
        let outline = old.outline()?;
        if let Some(write) = conversion {
            convert(job, &old, &outline, write)?;
        }
        Ok((outline, 0))
    }
}

/// Those of the jobs that can be read whole.
pub(super) fn jobs(
    view: View,
    journal: &Journal,
    jobs: Vec<StoredJob>,
    conversion: &mut Write,
) -> Result<Vec<Unit>> {
    let seqs = || jobs.iter().map(|job| job.id.seq());
    let tallies = journal.jobs(view.snapshot, seqs())?;
    let pages = Wanted::pages(tallies.values().flat_map(|pages| pages.0.keys().copied()));
    let mut members = BTreeMap::<_, Vec<_>>::new();
    for pages in pages.0.into_keys().collect::<Vec<_>>().chunks(PAGES_AT_ONCE) {
        let mut tasks = Tasks::find(view, &Wanted::pages(pages.iter().copied()), &[&[Part::Progress]])?;
        for task in
            tasks.select(|head, _| job_of(head).is_some_and(|job| tallies.contains_key(&job.seq())))?
        {
            members.entry(job_of(&task.0)).or_default().push(task);
        }
    }
    let mut outlines = Outlines::read(view.snapshot, seqs())?;
    let mut unit = |job: &StoredJob| {
        let (head, tasks) = (job.head(view.snapshot)?, members.remove(&Some(job.id)).unwrap_or_default());
        // This also finds a task that is too damaged to say which job it is in.
        if tasks.len() as u64 != tallies[&job.id.seq()].totals().counts().total() {
            return Err(unreadable("some of its tasks cannot be read"));
        }
        let (outline, revision) = outlines.take(job.id.seq(), Some(&mut *conversion))?;
        if outline.tenant() != job.tenant {
            return Err(unreadable("its plan is of another tenant"));
        }
        check_tasks(&outline, &tasks)?;
        let (firing, submitted_at) = (head.firing, head.submitted_at);
        let record = JobRecord { id: job.id, outline: Arc::new(outline), revision, firing, submitted_at };
        Ok(Unit::Job(record, job.progress, tasks))
    };
    let mut units = Vec::new();
    for job in &jobs {
        units.extend(view.aside.skip(Record::Job(job.id.seq()), unit(job))?);
    }
    Ok(units)
}

/// Checks what the engine takes for granted: each step has as many tasks as it should, one after another.
fn check_tasks(outline: &Outline, tasks: &[(TaskHead, Progress)]) -> Result<()> {
    let mut ranges = vec![0..0; outline.steps.len()];
    for (head, _) in tasks {
        let seq = head.id.seq();
        match head.member.and_then(|member| ranges.get_mut(member.step as usize)) {
            Some(range) if range.start == range.end => *range = seq..seq + 1,
            Some(range) if range.end == seq => range.end += 1,
            _ => return Err(unreadable(format_args!("task {} has no place in its plan", head.id))),
        }
    }
    for (position, (step, range)) in outline.steps.iter().zip(ranges).enumerate() {
        let count = (range.end - range.start) as usize;
        let is_right = match step.each {
            Some(FanOut::From(_)) => true,
            _ if step.is_ordinary() => count == step.initial_tasks(),
            _ => count <= 1,
        };
        if !is_right {
            return Err(unreadable(format_args!("step {position} cannot have {count} tasks")));
        }
    }
    Ok(())
}
