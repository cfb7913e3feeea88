//! A task has one lease at a time, unless it is hedged. Then it has two, on two workers, and the second
//! only after `hedge_after`.

use leasehold_model::Outcome;

use super::{Checker, SLACK, Verdict, View};
use crate::clock::at_least;
use crate::facts::Commit;
use crate::marks::{Mark, Marks};

pub struct Hedging;

impl Checker for Hedging {
    fn committed(&mut self, view: &View, commit: &Commit, marks: &mut Marks) -> Verdict {
        for token in commit.opened() {
            let (row, attempt) = view.store().lease(token);
            let earlier = row.progress.open_attempts().filter(|other| other.number < attempt.number);
            let first = match earlier.collect::<Vec<_>>()[..] {
                [] => continue,
                [first] => first,
                _ => return Err(format!("{token:?} is the third open attempt of its task")),
            };
            let Some(after) = row.spec().hedge_after else {
                return Err(format!("{token:?} was granted while attempt {} had a lease", first.number));
            };
            let workers =
                first.grantee.zip(attempt.grantee).map(|(first, second)| (first.worker, second.worker));
            ensure!(
                workers.is_none_or(|(first, second)| first != second),
                "{token:?} hedges on the same worker"
            );
            let waited = attempt.started_at.since(first.started_at) + SLACK / 100;
            ensure!(
                waited >= at_least(after) || !view.wall_clocks_agree(),
                "{token:?} hedges after {waited:?}"
            );
        }
        for (token, attempt) in &commit.closed {
            let won = view.store().lease(*token).0.attempt(attempt.number + 1).is_some();
            marks.hit_if(attempt.outcome() == Some(Outcome::Superseded) && won, Mark::HedgeWon);
        }
        Ok(())
    }
}
