//! Hides jobs from every read, so that later steps of retention can delete them piece by piece.

use std::collections::BTreeSet;
use std::time::Duration;

use leasehold_model::Timestamp;

use crate::aside::Record;
use crate::database::{Step, Write, values};
use crate::layout::JOB_KEY;
use crate::layout::job::{PRUNING, UNFINISHED};
use crate::layout::pack::Part;
use crate::layout::tally::Which;
use crate::read::View;
use crate::read::jobs::StoredJob;
use crate::read::packs::Wanted;
use crate::read::tallies::Journal;
use crate::read::tasks::{Tasks, job_of};
use crate::{Result, Retention};

/// What decides whether a final job's time has come.
pub(super) struct Judgement {
    pub seq: u64,
    pub retain: Option<Duration>,
    pub finished_at: Option<Timestamp>,
}

/// Condemns those of these jobs that are final and that `goes` accepts. Gives the final ones that must stay for now.
pub(super) fn condemn(
    view: View,
    journal: &Journal,
    rule: &Retention,
    seqs: impl Iterator<Item = u64>,
    goes: impl Fn(Judgement) -> bool,
    write: &mut Write,
) -> Result<BTreeSet<u64>> {
    let mut spared: BTreeSet<u64> = rule.spare_jobs.iter().copied().collect();
    let spared_tasks = Wanted::seqs(rule.spare_tasks.iter().copied());
    let spared_tasks = Tasks::find(view, &spared_tasks, &[&[Part::Progress]])?.select(|_, _| true)?;
    spared.extend(spared_tasks.iter().filter_map(|(head, _)| job_of(head)).map(|job| job.seq()));
    let (pages, mut held) = (journal.jobs(view.snapshot, seqs)?, BTreeSet::new());
    for job in StoredJob::read_even_if_aside(view, pages.keys().copied())? {
        let (seq, totals) = (job.id.seq(), pages[&job.id.seq()].totals());
        if !job.progress.state.is_final() {
            continue;
        }
        if totals.sum(Which::CLAIMED) + totals.counts().unfinished() > 0 || spared.contains(&seq) {
            held.insert(seq);
        } else if let Some(head) = view.aside.skip(Record::Job(seq), job.head(view.snapshot))?
            && goes(Judgement { seq, retain: head.retain, finished_at: job.progress.finished_at })
        {
            write.push(Step::SetJob, values![seq, PRUNING, false, UNFINISHED]);
            if let Some(key) = &head.key {
                write.push(Step::DropKey, values![JOB_KEY, &*job.tenant, &**key, seq]);
            }
        }
    }
    Ok(held)
}
