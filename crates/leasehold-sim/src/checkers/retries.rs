//! A task is tried as often as its two sorts of retries allow, no more and no less, and never too soon.

use std::collections::BTreeMap;
use std::time::Duration;

use leasehold_model::{Outcome, TaskId, TaskState, Token, code};
use leasehold_record::AttemptRecord;
use leasehold_wire::Ending;

use super::{Checker, Verdict, View};
use crate::facts::Commit;
use crate::marks::{Mark, Marks};
use crate::store::TaskRow;

#[derive(Default)]
pub struct Retries {
    /// For each task, the last attempt that has saved something, which refills its `lost_retries`.
    advanced: BTreeMap<TaskId, u32>,
}

fn is_failure(attempt: &&AttemptRecord) -> bool {
    matches!(attempt.outcome(), Some(Outcome::Failed | Outcome::TimedOut))
}

/// Whether the attempts before this one must have used up the task's retries, and whether they may have.
fn is_spent(view: &View, row: &TaskRow, advanced: u32, before: u32) -> (bool, bool) {
    let (retries, lost_retries) = (row.spec().retries.unwrap_or(0), row.spec().lost_retries.unwrap_or(5));
    let earlier = || row.attempts().filter(move |attempt| attempt.number < before);
    let with = |outcome| earlier().filter(move |attempt| attempt.outcome() == Some(outcome));
    let run = |attempt| view.env.runs.of(row.token(attempt));
    let for_good = |attempt| {
        matches!(run(attempt).and_then(|run| run.ending.as_ref()), Some(Ending::Failed { retry: false, .. }))
    };
    let released = || with(Outcome::Released).filter(|attempt| !attempt.is_suspension());
    let at_most_once = lost_retries == 0;
    let spent = earlier().filter(is_failure).count() > retries as usize
        || with(Outcome::Failed).any(for_good)
        || with(Outcome::Lost).filter(|it| it.number >= advanced && !it.is_ahead).count()
            > lost_retries as usize
        || (at_most_once && released().any(|attempt| run(attempt).is_some()));
    // On the HTTP routes a release does not say whether the attempt had started.
    (spent, spent || (at_most_once && released().any(|attempt| attempt.grantee.is_none())))
}

fn check_not_too_soon(row: &TaskRow, token: Token, attempt: &AttemptRecord) -> Verdict {
    let delay = row.spec().delay.unwrap_or_default();
    ensure!(
        attempt.started_at >= row.record.submitted_at + delay,
        "{token:?} started before its delay ended"
    );
    let last = row.attempt(attempt.number - 1).filter(is_failure).and_then(|last| last.end.as_ref());
    if let Some(end) = last {
        let failures = row.attempts().filter(|it| it.number < attempt.number).filter(is_failure).count();
        let pause = row.spec().backoff.unwrap_or(Duration::from_secs(1)) * (1 << (failures - 1));
        ensure!(
            attempt.started_at >= end.at + pause,
            "{token:?} started before a backoff of {pause:?} ended"
        );
    }
    Ok(())
}

impl Checker for Retries {
    fn committed(&mut self, view: &View, commit: &Commit, marks: &mut Marks) -> Verdict {
        for (write, _) in &commit.contexts {
            self.advanced.extend(write.saved.iter().map(|saved| (write.task, saved.attempt)));
        }
        let advanced = |row: &TaskRow| self.advanced.get(&row.id()).copied().unwrap_or(0);
        for &token in &commit.granted {
            let (row, attempt) = view.store().lease(token);
            // A hedge may start before the attempt beside it fails.
            if !view.history.was_ever_retried(row) && row.spec().hedge_after.is_none() {
                ensure!(
                    !is_spent(view, row, advanced(row), token.attempt).0,
                    "{token:?} was granted with no retries left"
                );
                if view.wall_clocks_agree() {
                    check_not_too_soon(row, token, attempt)?;
                }
            }
        }
        for (token, attempt) in &commit.closed {
            let row = view.store().lease(*token).0;
            if view.history.was_ever_retried(row) {
                continue;
            }
            let waits_in_vain = row.progress.state == TaskState::Waiting
                && !attempt.is_suspension()
                && !row.progress.attempts.iter().any(|attempt| is_failure(&attempt));
            ensure!(!waits_in_vain, "{token:?} did not fail, and its task is not ready at once");
            if row.progress.state == TaskState::Failed && !row.has_failed_with(code::DEADLINE) {
                ensure!(
                    is_spent(view, row, advanced(row), u32::MAX).1,
                    "{} failed with retries left",
                    row.id()
                );
                marks.hit_if(attempt.outcome() == Some(Outcome::Lost), Mark::LostRetriesSpent);
            }
        }
        Ok(())
    }
}
