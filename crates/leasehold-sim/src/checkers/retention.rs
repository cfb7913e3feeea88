//! Work that has its own `retain`, or that a user has deleted, goes in time.
//!
//! That nothing goes while it is being retried is a part of the store's contract: see `acknowledged`.

use std::collections::BTreeSet;
use std::time::Duration;

use leasehold_engine::Request;
use leasehold_model::Timestamp;
use leasehold_record::Expiry;

use super::history::Unit;
use super::{Checker, Verdict, View};
use crate::facts::{Commit, Fact};
use crate::marks::{Mark, Marks};
use crate::store::TaskRow;

#[derive(Default)]
pub struct Retention {
    /// What has ever had an expiry for being deleted, as its sequence number and whether it is a job.
    doomed: BTreeSet<(u64, bool)>,
}

impl Checker for Retention {
    fn committed(&mut self, view: &View, commit: &Commit, marks: &mut Marks) -> Verdict {
        let store = view.store();
        let is_revived = |(seq, before): &(u64, Option<TaskRow>)| {
            before.as_ref().is_some_and(|it| it.progress.state.is_final())
                && !store.tasks[seq].progress.state.is_final()
        };
        marks.hit_if(store.aged_out > 0 && commit.tasks.iter().any(is_revived), Mark::RetriedAmidRetention);
        let at_once = store.expiries.iter().filter(|expiry| expiry.at == Expiry::AT_ONCE);
        self.doomed.extend(at_once.map(|expiry| (expiry.seq, expiry.is_job)));
        let will_go = |unit: (u64, bool), end: Option<Timestamp>, retain: Option<Duration>| {
            let Some(due) = end.zip(retain).map(|(end, retain)| end + retain) else { return true };
            let is_its_own = |expiry: &&Expiry| (expiry.seq, expiry.is_job) == unit;
            let times = store.expiries.iter().filter(is_its_own).map(|expiry| expiry.at);
            times.into_iter().any(|at| (due..=due + Duration::from_secs(1)).contains(&at))
        };
        for (seq, before) in &commit.tasks {
            let row = &store.tasks[seq];
            let end = row.progress.finished_at;
            let is_new = before.as_ref().is_none_or(|before| before.progress.finished_at != end);
            ensure!(
                !is_new || will_go((*seq, false), end, row.spec().retain),
                "{} has ended, and will not expire",
                row.id()
            );
        }
        for (seq, before) in &commit.jobs {
            let row = &store.jobs[seq];
            let (end, retain) = (row.progress.finished_at, row.record.outline.policy.retain);
            let is_new = before.is_none_or(|before| before.finished_at != end);
            ensure!(
                !is_new || will_go((*seq, true), end, retain),
                "{} has ended, and will not expire",
                row.record.id
            );
        }
        Ok(())
    }

    fn observe(&mut self, view: &View, fact: &Fact, marks: &mut Marks) -> Verdict {
        let Fact::Answered(_, asked, answer) = fact else { return Ok(()) };
        let store = view.store();
        match (&asked.request, answer) {
            (Request::Delete(tasks, jobs), Ok(_)) => {
                let units =
                    tasks.iter().map(|id| (id.seq(), false)).chain(jobs.iter().map(|id| (id.seq(), true)));
                let unsaved = Vec::from_iter(units.filter(|unit| !self.doomed.contains(unit)));
                ensure!(
                    unsaved.is_empty(),
                    "the deletion of {unsaved:?} was acknowledged, and is not stored"
                );
            }
            (Request::Retry(id), answer) => {
                let row = &store.tasks[&id.seq()];
                let is_gone = store.is_deleted(row) && matches!(Unit::of(row), Unit::Task(_));
                marks.hit_if(is_gone && answer.is_err(), Mark::RetryCameAfterDeletion);
            }
            _ => {}
        }
        Ok(())
    }
}
