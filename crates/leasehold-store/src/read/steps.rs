//! Sums up a job step by step, without reading all the tasks of a large fan-out.
//!
//! The tasks of a step have consecutive sequence numbers. So where one step ends a page and begins a
//! later one, it also fills the pages in between, and the job's tally has their counts.

use std::collections::BTreeMap;

use leasehold_model::JobId;
use leasehold_record::plan::Plan;

use super::jobs::StoredJob;
use super::tallies::Journal;
use super::tasks::{Packs, Wanted};
use crate::database::{Snapshot, damaged, values};
use crate::layout::pack::Part;
use crate::layout::{PAGE_TASKS, from_json};
use crate::{JobSteps, Result, StepSummary, StepTask};

/// A job on no more pages than this is read whole. Of a larger one, this many are read at first.
const SAMPLED_PAGES: usize = 32;

pub(crate) fn job_steps(snapshot: &dyn Snapshot, id: JobId, most_steps: usize) -> Result<Option<JobSteps>> {
    let Some(job) = StoredJob::read(snapshot, [id.seq()])?.pop().filter(|job| job.id == id) else {
        return Ok(None);
    };
    let plan = snapshot.query("SELECT plan FROM plans WHERE seq = ?1", &values![id.seq()])?.pop();
    let plan: Plan =
        from_json(&plan.ok_or_else(|| damaged(format_args!("job {id} lacks its plan")))?.bytes()?)?;
    let steps = (plan.steps.len() <= most_steps).then(|| summarize(snapshot, id, plan.steps.len()));
    Ok(Some(JobSteps { steps: steps.transpose()?, plan, firing: job.head.firing }))
}

fn summarize(snapshot: &dyn Snapshot, id: JobId, steps: usize) -> Result<Vec<StepSummary>> {
    let tally = Journal::read(snapshot)?.jobs(snapshot, [id.seq()])?.remove(&id.seq()).unwrap_or_default();
    let pages = tally.0.into_iter().map(|(page, counters)| (page, counters.counts()));
    let pages: Vec<_> = pages.filter(|(_, counts)| counts.total() > 0).collect();

    let mut reader =
        Reader { snapshot, id, steps: vec![StepSummary::default(); steps], ends: BTreeMap::new() };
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
    snapshot: &'a dyn Snapshot,
    id: JobId,
    steps: Vec<StepSummary>,
    /// For each page that has been read, the steps of the job's first and last task on it.
    ends: BTreeMap<u64, (usize, usize)>,
}

impl Reader<'_> {
    fn read(&mut self, pages: impl IntoIterator<Item = u64>) -> Result<()> {
        let wanted = Wanted::pages(pages);
        Packs::read(self.snapshot, &wanted, &[Part::Head, Part::Progress, Part::Archive])?.visit(|values| {
            let Some(head) = values.head()? else { return Ok(()) };
            let Some(member) = head.origin.member.filter(|member| member.job == self.id) else {
                return Ok(());
            };
            let (seq, position) = (values.seq, member.step as usize);
            let step = self.steps.get_mut(position).ok_or_else(|| damaged("a task's step is unknown"))?;
            self.ends.entry(seq / PAGE_TASKS).or_insert((position, position)).1 = position;

            let (progress, mut attempts) = (values.progress()?, values.archived()?);
            attempts.extend(progress.attempts);
            attempts.sort_by_key(|attempt| attempt.number);
            step.counts[progress.state] += 1;
            step.tasks = match step.tasks.is_empty() {
                true => seq..seq + 1,
                false => step.tasks.start.min(seq)..step.tasks.end.max(seq + 1),
            };
            let starts = attempts.iter().map(|attempt| attempt.started_at);
            step.started_at = starts.chain(step.started_at).min();
            let ends = attempts.iter().filter_map(|attempt| attempt.end.as_ref());
            step.ended_at = ends.map(|end| end.at).chain(step.ended_at).max();

            let place = step.first.partition_point(|task| task.id.seq() < seq);
            step.first.insert(place, StepTask { id: head.id, state: progress.state, attempts });
            step.first.truncate(StepSummary::FIRST_TASKS);
            Ok(())
        })
    }
}
