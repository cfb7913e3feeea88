//! Only a cancel cancels, it stops every attempt, and only a retry changes what is final.

use leasehold_model::{TaskState, code};

use super::history::{Intent, Unit};
use super::{Checker, Verdict, View};
use crate::facts::Commit;
use crate::marks::{Mark, Marks};

pub struct Cancels;

/// Whether a parent's end may be the cause of a cancel in this commit.
fn is_passing_down(view: &View, commit: &Commit, seq: u64) -> bool {
    let parent = &view.store().tasks[&seq];
    let has_failed = parent.progress.state.is_final() && parent.progress.state != TaskState::Succeeded;
    (has_failed && (commit.wrote(seq) || parent.progress.course.passes_down))
        || view.history.is_under_way(Intent::Retry(Unit::of(parent)))
}

impl Checker for Cancels {
    fn committed(&mut self, view: &View, commit: &Commit, marks: &mut Marks) -> Verdict {
        for (seq, before) in &commit.tasks {
            let row = &view.store().tasks[seq];
            let (id, state, unit) = (row.id(), row.progress.state, Unit::of(row));
            let was = before.as_ref().map(|before| before.progress.state);
            let running = row.progress.open_attempts().filter(|attempt| attempt.stopping.is_none()).count();
            ensure!(state == TaskState::Running || running == 0, "{id} is {state}, and an attempt goes on");
            let is_open = row.progress.open_attempts().next().is_some();
            ensure!(state != TaskState::Running || is_open, "{id} is running with no attempt");
            if state == TaskState::Cancelled && was != Some(state) {
                let has_cause = view.history.is_under_way(Intent::Cancel(unit))
                    || [code::REPLACED, code::OVERLAP, code::STOPPED]
                        .iter()
                        .any(|code| row.has_failed_with(code))
                    || row.parent.is_some_and(|parent| is_passing_down(view, commit, parent.id.seq()));
                ensure!(has_cause, "{id} was cancelled unasked");
                marks.hit_if(is_open, Mark::CancelledWhileRunning);
            }
            let has_started = commit.granted.iter().any(|token| token.task == id);
            if was.is_some_and(|was| was.is_final() && (was != state || has_started)) {
                ensure!(
                    view.history.is_under_way(Intent::Retry(unit)),
                    "{id} was {was:?}, and came back unasked"
                );
                marks.hit(if row.job().is_some() { Mark::JobRetried } else { Mark::Retried });
            }
        }
        Ok(())
    }
}
