//! A task with `overlap` replaces the others of its series, or is skipped for them, and nothing else is.

use leasehold_model::{Overlap, code};

use super::history::{Intent, Unit};
use super::{Checker, Verdict, View, serial};
use crate::facts::Commit;
use crate::marks::{Mark, Marks};
use crate::store::TaskRow;

pub struct Overlaps;

fn is_backfilled(row: &TaskRow) -> bool {
    row.record.origin.firing.as_ref().is_some_and(|firing| firing.is_backfill)
}

impl Checker for Overlaps {
    fn committed(&mut self, view: &View, commit: &Commit, marks: &mut Marks) -> Verdict {
        let store = view.store();
        let written = || commit.tasks.iter().map(|(seq, before)| (&store.tasks[seq], before.as_ref()));
        let is_judged = |row: &TaskRow, before: Option<&TaskRow>| {
            // A retry has a job's task judged anew, unless it has run.
            let was_due = |before: &TaskRow| {
                let progress = &before.progress;
                let is_retried =
                    progress.state.is_final() && progress.finished_at != row.progress.finished_at;
                progress.course.is_unjudged
                    || (is_retried && row.job().is_some() && progress.last_number() == 0)
            };
            before.is_none_or(was_due) && !row.progress.course.is_unjudged
        };
        for (row, before) in written() {
            let (id, overlap) = (row.id(), row.spec().overlap);
            let is_hook = store.step_of(row).is_some_and(|step| !step.is_ordinary());
            // What ends with its job is for the checker of the jobs' turns.
            let is_with_job =
                row.progress.error.as_ref().is_some_and(|error| error.message.contains("its job"));
            let has_ended = !is_with_job
                && before.is_none_or(|before| before.progress.finished_at != row.progress.finished_at);
            let others =
                || written().filter(|(other, _)| other.id() != id && serial::share_series(row, other));
            if has_ended && row.has_failed_with(code::REPLACED) {
                // Within one commit a job's task may be replaced, be retried, and replace in its turn.
                let may_be_retried =
                    |other: &TaskRow| other.job().is_some() && view.history.has_retry_under_way();
                let mut judged =
                    others().filter(|&(other, before)| is_judged(other, before) || may_be_retried(other));
                ensure!(
                    judged.any(|(other, _)| other.spec().overlap == Some(Overlap::Replace)),
                    "nothing replaced {id}"
                );
                ensure!(!is_hook, "{id} is a commit or a cleanup, and was replaced");
                ensure!(!is_backfilled(row), "{id} is of a backfill, and was replaced");
                marks.hit(Mark::Replaced);
            }
            if has_ended && row.has_failed_with(code::OVERLAP) {
                let has_rival = others().next().is_some() || serial::rivals(store, row).next().is_some();
                ensure!(overlap == Some(Overlap::Skip) && has_rival, "{id} was skipped for no overlap");
                ensure!(!is_hook, "{id} is a commit or a cleanup, and was skipped");
                ensure!(!is_backfilled(row), "{id} is of a backfill, and was skipped");
                marks.hit(Mark::SkippedForOverlap);
            }
            let only_queues =
                overlap.is_none() || is_backfilled(row) || (is_hook && overlap == Some(Overlap::Skip));
            // A task in no job is not judged after a retry, which may share its commit with a cancel.
            let may_be_retried =
                row.job().is_none() && view.history.is_under_way(Intent::Retry(Unit::of(row)));
            if only_queues || may_be_retried || !is_judged(row, before) || row.progress.state.is_final() {
                continue;
            }
            // A task of a job joins its series only when its needs are met.
            let was_in_series = |rival: &&TaskRow| {
                rival.id() < id
                    && rival.job().is_none()
                    && !is_backfilled(rival)
                    && !rival.progress.state.is_final()
                    && !commit.wrote(rival.id().seq())
            };
            let rival = serial::rivals(store, row).find(was_in_series).map(TaskRow::id);
            ensure!(rival.is_none(), "{id} has {overlap:?}, and is unfinished beside {rival:?}");
            marks.hit_if(before.is_some() && row.job().is_none(), Mark::OverlapJudgedAfterReload);
        }
        Ok(())
    }
}
