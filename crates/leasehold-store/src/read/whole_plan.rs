//! Puts a job's plan together again, so that another job can be made from it.

use leasehold_model::{JobId, TaskSpec};
use leasehold_record::Unit;
use leasehold_record::outline::FanOut;
use leasehold_record::plan::{Plan, StepContent};

use super::jobs::StoredJob;
use super::packs::Wanted;
use super::plans::{Plans, StepKey};
use super::specs::Depth;
use super::tallies::Journal;
use super::tasks::Tasks;
use super::{View, units};
use crate::Result;
use crate::database::Write;
use crate::layout::pack::Part;

/// The latest revision. There is none of a job that does not exist or cannot be read, or that schema 1 stored.
pub(crate) fn plan(view: View, id: JobId) -> Result<Option<Plan>> {
    let Some(summary) = StoredJob::one(view, id, |job| job.summary(view.snapshot))? else { return Ok(None) };
    let (journal, job) = (Journal::read(view.snapshot)?, StoredJob::read(view, [id.seq()])?);
    let Some(Unit::Job(record, _, tasks)) = units::jobs(view, &journal, job, &mut Write::default())?.pop()
    else {
        return Ok(None);
    };
    if record.revision == 0 {
        return Ok(None);
    }
    let keys = (0..record.outline.steps.len() as u32).map(|step| StepKey {
        job: id.seq(),
        revision: record.revision,
        step,
    });
    let mut plans = Plans::find(view.snapshot, keys.clone(), Depth::Whole)?;
    let (mut defaults, mut contents) = (Default::default(), Vec::new());
    for key in keys {
        let own;
        (defaults, own) = plans.parts(key)?;
        contents.push(StepContent { own, items: Vec::new() });
    }
    let steps = tasks.iter().filter_map(|(head, _)| Some((head.id.seq(), head.member?.step as usize)));
    let listed =
        steps.filter(|&(_, step)| matches!(record.outline.steps[step].each, Some(FanOut::Items { .. })));
    let mut found = Tasks::find(view, &Wanted::seqs(listed.clone().map(|(seq, _)| seq)), &[&[Part::Item]])?;
    for (seq, step) in listed {
        contents[step].items.push(found.json(seq, Part::Item)?.unwrap_or_default());
    }
    Ok(Some(Plan {
        name: summary.name,
        key: summary.key,
        meta: summary.meta,
        params: summary.params,
        defaults: TaskSpec::clone(&defaults),
        contents,
        outline: record.outline,
    }))
}
