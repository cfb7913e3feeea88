//! Sums up a job step by step, without reading all the tasks of a large fan-out.
//!
//! The tasks of a step have consecutive sequence numbers. So where one step ends a page and begins a
//! later one, it also fills the pages in between, and the job's tally has their counts.

use std::collections::BTreeMap;
use std::sync::Arc;

use leasehold_model::JobId;

use super::View;
use super::jobs::StoredJob;
use super::packs::Wanted;
use super::tallies::Journal;
use super::tasks::{Tasks, job_of};
use super::units::{Outlines, outline_bytes};
use crate::aside::Record;
use crate::database::{unreadable, values};
use crate::layout::PAGE_TASKS;
use crate::layout::pack::Part;
use crate::weight::{self, Budget};
use crate::{JobSteps, LIST_BYTES, Result, StepAttempt, StepSummary, StepTask};

/// A job on no more pages than this is read whole. Of a larger one, this many are read at first.
const SAMPLED_PAGES: usize = 32;
/// The most archived attempts that are read of a task.
const ATTEMPTS: usize = 32;

pub(crate) fn job_steps(view: View, id: JobId, most_steps: usize) -> Result<Option<JobSteps>> {
    let (snapshot, seq) = (view.snapshot, id.seq());
    StoredJob::one(view, id, |job| {
        let count = snapshot.query("SELECT steps FROM outlines WHERE job = ?1", &values![seq])?.pop();
        let count = count.map(|mut row| row.int()).transpose()?;
        let mut found =
            JobSteps { count, outline: None, firing: job.head(snapshot)?.firing, steps: Vec::new() };
        if count.is_some_and(|count| count > most_steps)
            || outline_bytes(snapshot, [seq])?.values().any(|&bytes| bytes > LIST_BYTES)
        {
            return Ok(found);
        }
        let (outline, _) = Outlines::read(snapshot, [seq])?.take(seq, None)?;
        found.count = Some(outline.steps.len());
        if outline.steps.len() <= most_steps {
            found.steps = summarize(view, id, outline.steps.len())?;
            found.outline = Some(Arc::new(outline));
        }
        Ok(found)
    })
}

fn summarize(view: View, id: JobId, steps: usize) -> Result<Vec<StepSummary>> {
    let snapshot = view.snapshot;
    let tally = Journal::read(snapshot)?.jobs(snapshot, [id.seq()])?.remove(&id.seq()).unwrap_or_default();
    let pages = tally.0.into_iter().map(|(page, counters)| (page, counters.counts()));
    let pages: Vec<_> = pages.filter(|(_, counts)| counts.total() > 0).collect();

    let mut reader = Reader {
        view,
        id,
        steps: vec![StepSummary::default(); steps],
        ends: BTreeMap::new(),
        budget: Budget::new(LIST_BYTES),
    };
    let Some(last) = pages.len().checked_sub(1) else { return Ok(reader.steps) };
    let mut sample: Vec<usize> = (0..SAMPLED_PAGES).map(|nth| nth * last / (SAMPLED_PAGES - 1)).collect();
    sample.dedup();
    reader.read(sample.iter().map(|&place| pages[place].0))?;

    let mut gaps: Vec<(usize, usize)> = sample.windows(2).map(|pair| (pair[0], pair[1])).collect();
    while !gaps.is_empty() {
        let (mut halves, mut middles) = (Vec::new(), Vec::new());
        for (low, high) in gaps.into_iter().filter(|(low, high)| high - low > 1) {
            match (reader.ends.get(&pages[low].0), reader.ends.get(&pages[high].0)) {
                (Some(&(_, before)), Some(&(after, _))) if before == after => {
                    let step = &mut reader.steps[before];
                    step.sampled = true;
                    let counts = pages[low + 1..high].iter().flat_map(|(_, counts)| counts.iter());
                    counts.for_each(|(state, count)| step.counts[state] += count);
                }
                _ => {
                    let middle = low.midpoint(high);
                    middles.push(pages[middle].0);
                    halves.extend([(low, middle), (middle, high)]);
                }
            }
        }
        reader.read(middles)?;
        gaps = halves;
    }
    for step in &mut reader.steps {
        // A step that begins at the end of a page may have had the next page passed over.
        let unbroken = (step.tasks.start..).zip(&step.first).take_while(|(seq, task)| task.id.seq() == *seq);
        step.first.truncate(unbroken.count());
    }
    Ok(reader.steps)
}

struct Reader<'a> {
    view: View<'a>,
    id: JobId,
    steps: Vec<StepSummary>,
    /// For each page that has been read, the steps of the job's first and last task on it.
    ends: BTreeMap<u64, (usize, usize)>,
    /// For archived attempts. Once it is spent, no more are read.
    budget: Budget,
}

impl Reader<'_> {
    fn read(&mut self, pages: impl IntoIterator<Item = u64>) -> Result<()> {
        let mut tasks = Tasks::find(self.view, &Wanted::pages(pages), &[&[Part::Progress, Part::Archive]])?;
        for (head, progress) in tasks.select(|head, _| job_of(head) == Some(self.id))? {
            let (seq, position) = (head.id.seq(), head.member.map_or(0, |member| member.step as usize));
            let step = self.steps.get_mut(position).ok_or_else(|| unreadable("a task's step is unknown"))?;
            self.ends.entry(seq / PAGE_TASKS).or_insert((position, position)).1 = position;

            let mut attempts = Vec::new();
            if self.budget.fits(1) {
                let archived = tasks.latest_archived(seq, &progress, ATTEMPTS);
                attempts = self.view.aside.skip(Record::Task(seq), archived)?.unwrap_or_default();
                self.budget.spend(weight::of_attempts(&attempts));
            }
            step.sampled |= attempts.len() + progress.attempts.len() < progress.last_number() as usize;
            attempts.extend(progress.attempts);
            attempts.sort_by_key(|attempt| attempt.number);
            for attempt in &mut attempts {
                attempt.devices.clear();
                if let Some(end) = &mut attempt.end {
                    end.error = None;
                }
            }
            step.counts[progress.state] += 1;
            step.tasks = match step.tasks.is_empty() {
                true => seq..seq + 1,
                false => step.tasks.start.min(seq)..step.tasks.end.max(seq + 1),
            };
            step.attempts.extend(attempts.iter().map(StepAttempt::from));

            let place = step.first.partition_point(|task| task.id.seq() < seq);
            step.first.insert(place, StepTask { id: head.id, state: progress.state, attempts });
            step.first.truncate(StepSummary::FIRST_TASKS);
        }
        Ok(())
    }
}
