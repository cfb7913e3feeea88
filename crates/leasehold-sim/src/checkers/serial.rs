//! A tenant's tasks with one `serial` value hold leases one at a time, in order of submission.

use super::{Checker, Verdict, View};
use crate::facts::Commit;
use crate::marks::{Mark, Marks};
use crate::store::{Store, TaskRow};

pub struct Serial;

pub fn share_series(a: &TaskRow, b: &TaskRow) -> bool {
    let (a, b) = (a.spec(), b.spec());
    a.serial.is_some() && (&a.serial, a.tenant_or_default()) == (&b.serial, b.tenant_or_default())
}

/// The other tasks of its series that are unfinished, or have not stopped.
pub fn rivals<'a>(store: &'a Store, row: &'a TaskRow) -> impl Iterator<Item = &'a TaskRow> {
    let others = row.spec().serial.iter().flat_map(|_| store.live());
    others.filter(|other| other.id() != row.id() && share_series(row, other))
}

impl Checker for Serial {
    fn committed(&mut self, view: &View, commit: &Commit, marks: &mut Marks) -> Verdict {
        for token in commit.opened() {
            let (row, attempt) = view.store().lease(token);
            for rival in rivals(view.store(), row) {
                let overlaps = attempt.end.is_none() && rival.progress.open_attempts().next().is_some();
                ensure!(!overlaps, "{token:?} has a lease beside {}, of its series", rival.id());
                // A task of a job joins its series when its needs are met, and a retried one joins it anew.
                let keeps_its_place = rival.job().is_none() && !view.history.was_ever_retried(rival);
                let jumps = keeps_its_place && rival.id() < row.id() && !rival.progress.state.is_final();
                ensure!(!jumps, "{token:?} started before {}, of its series, was final", rival.id());
                let takes_its_turn = rival.progress.course.keeps_turn && !view.history.has_retry_under_way();
                ensure!(
                    !takes_its_turn || attempt.end.is_some(),
                    "{token:?} took the turn of {}, which is suspended",
                    rival.id()
                );
                marks.hit(Mark::SerialWaited);
            }
        }
        Ok(())
    }
}
