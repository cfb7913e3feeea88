//! Reads what tasks and jobs are called, and none of their content.

use super::View;
use super::jobs::StoredJob;
use super::packs::Wanted;
use super::specs::Depth;
use super::tasks::Tasks;
use crate::aside::Record;
use crate::layout::pack::Part;
use crate::{Named, Names, Result};

pub(crate) fn read(view: View, task_seqs: Vec<u64>, job_seqs: Vec<u64>) -> Result<Names> {
    let (mut names, mut heads) = (Names::default(), Vec::new());
    let mut tasks = Tasks::find(view, &Wanted::seqs(task_seqs), &[&[Part::Spec]])?;
    for seq in tasks.seqs() {
        heads.extend(view.aside.skip(Record::Task(seq), tasks.head(seq))?);
    }
    tasks.find_plans(&heads, Depth::Brief)?;
    for head in heads {
        let (name, kind) =
            tasks.brief(&head)?.map(|brief| (brief.name.clone(), brief.kind.clone())).unwrap_or_default();
        let index = head.member.and_then(|member| member.index);
        names.tasks.insert(head.id, Named { name, index, kind, firing: head.firing });
    }
    for job in StoredJob::read(view, job_seqs)? {
        let head = view.aside.skip(Record::Job(job.id.seq()), job.head(view.snapshot))?;
        let (name, firing) = head.map(|head| (head.name, head.firing)).unwrap_or_default();
        names.jobs.insert(job.id, Named { name, firing, ..Named::default() });
    }
    Ok(names)
}
