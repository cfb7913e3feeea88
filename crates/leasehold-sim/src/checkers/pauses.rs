//! Nothing starts from a paused queue.

use leasehold_model::TaskState;

use super::history::Intent;
use super::{Checker, Verdict, View};
use crate::facts::Commit;
use crate::marks::{Mark, Marks};
use crate::store::TaskRow;

pub struct Pauses;

impl Checker for Pauses {
    fn committed(&mut self, view: &View, commit: &Commit, marks: &mut Marks) -> Verdict {
        let store = view.store();
        let is_paused = |row: &TaskRow| store.is_paused(row.spec().queue_or_default());
        for &token in commit.granted.iter().filter(|_| !view.history.is_under_way(Intent::Pause)) {
            ensure!(!is_paused(store.lease(token).0), "{token:?} started from a paused queue");
        }
        let mut written = commit.tasks.iter().map(|(seq, _)| &store.tasks[seq]);
        let held_back = written.any(|row| row.progress.state == TaskState::Ready && is_paused(row));
        marks.hit_if(held_back, Mark::PausedWithReadyTasks);
        Ok(())
    }
}
