//! Who gets no work: a worker that is drained, and one that rests. A worker rests only for what another has succeeded at.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use leasehold_engine::Request;
use leasehold_model::{Outcome, WorkerId};
use leasehold_record::Epoch;

use super::history::Intent;
use super::{Checker, Verdict, View};
use crate::facts::{Commit, Fact};
use crate::marks::{Mark, Marks};
use crate::store::TaskRow;

#[derive(Default)]
pub struct Bars {
    /// For each resting worker, by its name: from when and until when it must get nothing. After that its rest may end early.
    resting: BTreeMap<String, (Epoch, WorkerId, Duration, Duration)>,
    /// For each worker, how often a task that it had failed has succeeded.
    strikes: BTreeMap<String, usize>,
}

/// The workers on which a task's attempts have gone wrong.
fn culprits(row: &TaskRow) -> BTreeSet<String> {
    let has_failed = |outcome| matches!(outcome, Some(Outcome::Failed | Outcome::TimedOut | Outcome::Lost));
    row.attempts().filter(|it| has_failed(it.outcome())).map(|it| it.worker.to_string()).collect()
}

impl Checker for Bars {
    fn committed(&mut self, view: &View, commit: &Commit, marks: &mut Marks) -> Verdict {
        let (store, is_changing) = (view.store(), view.history.is_under_way(Intent::Drain));
        for (token, _) in commit.closed.iter().filter(|(_, it)| it.outcome() == Some(Outcome::Succeeded)) {
            for name in culprits(store.lease(*token).0) {
                *self.strikes.entry(name).or_default() += 1;
            }
        }
        for &token in commit.granted.iter().filter(|_| !is_changing) {
            let worker = &*store.lease(token).1.worker;
            ensure!(!store.is_drained(worker), "{token:?} went to {worker}, which is drained");
            let is_resting = self.resting.get(worker).is_some_and(|&(epoch, id, from, until)| {
                // A machine that is replaced is another worker under the same name.
                let is_same = store.lease(token).1.grantee.is_none_or(|it| it.worker == id)
                    && view.troubles.disturbed_until(view.env.scene.party_of(worker)).is_zero();
                epoch == store.seat.epoch
                    && is_same
                    && from < commit.provenance.decided_after
                    && view.now() < until
            });
            ensure!(!is_resting, "{token:?} went to {worker}, which is resting");
            let mut failed =
                store.lease(token).0.attempts().filter(|it| it.outcome() == Some(Outcome::Failed));
            let is_patient = !view.history.settings.retry_patience.is_zero();
            marks.hit_if(is_patient && failed.any(|it| *it.worker != *worker), Mark::RetryWentToOtherWorker);
        }
        Ok(())
    }

    fn observe(&mut self, view: &View, fact: &Fact, marks: &mut Marks) -> Verdict {
        match fact {
            Fact::Rests(epoch, id, name, _) => {
                let strikes = self.strikes.get(name).copied().unwrap_or(0);
                ensure!(strikes >= 3, "{name} rests, having failed {strikes} tasks that others succeeded at");
                // The rest began before its commit, and clocks drift.
                let began = view.history.last_decided;
                self.resting.insert(
                    name.clone(),
                    (*epoch, *id, view.now(), began + view.history.settings.retry_patience * 9 / 10),
                );
                marks.hit(Mark::WorkerRested);
            }
            Fact::Answered(_, asked, Ok(_)) => {
                if let Request::Drain(name, is_drained) = &asked.request {
                    self.resting.remove(name);
                    marks.hit_if(*is_drained, Mark::WorkerDrained);
                }
            }
            Fact::Upgraded(party) => {
                marks.hit_if(view.env.runs.alive().any(|run| run.party == *party), Mark::UpgradedUnderRuns);
            }
            _ => {}
        }
        Ok(())
    }
}
