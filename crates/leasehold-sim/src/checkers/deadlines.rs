//! Work fails at its deadline, no sooner and not much later.

use std::time::Duration;

use leasehold_model::code;

use super::{Checker, SLACK, Verdict, View};
use crate::actors::true_wall;
use crate::facts::Commit;
use crate::marks::{Mark, Marks};

pub struct Deadlines;

impl Checker for Deadlines {
    fn committed(&mut self, view: &View, commit: &Commit, marks: &mut Marks) -> Verdict {
        let store = view.store();
        for (seq, before) in &commit.tasks {
            let (row, progress) = (&store.tasks[seq], &store.tasks[seq].progress);
            if !view.history.was_ever_retried(row) {
                let due = row.spec().deadline.map(|span| row.record.submitted_at + span);
                ensure!(
                    progress.course.deadline == due,
                    "{} has the deadline {:?}",
                    row.id(),
                    progress.course.deadline
                );
            }
            let is_new =
                before.as_ref().is_none_or(|before| before.progress.finished_at != progress.finished_at);
            if !is_new || !row.has_failed_with(code::DEADLINE) {
                continue;
            }
            let job = row.job().and_then(|job| store.job(job)).filter(|_| !store.is_cleanup(row));
            let deadlines =
                progress.course.deadline.into_iter().chain(job.and_then(|job| job.progress.deadline));
            let has_passed = deadlines.min().is_some_and(|at| Some(at) <= progress.finished_at);
            ensure!(
                has_passed || view.history.has_retry_under_way(),
                "{} failed before its deadline",
                row.id()
            );
            marks.hit(if job.is_some_and(|job| job.progress.expired) {
                Mark::JobPassedDeadline
            } else {
                Mark::TaskPassedDeadline
            });
        }
        Ok(())
    }

    fn inspect(&mut self, view: &View, _: &mut Marks) -> Verdict {
        let store = view.store();
        // A commit may be slow, and another may be under way.
        let patience = SLACK * 2 + view.env.scene.task_latency * store.tasks.len() as u32 / 50;
        // A server cannot fail a task that it has not reloaded.
        let Some(reloaded_at) = view.history.reloaded_at else { return Ok(()) };
        if view.now() < view.steady_since().max(reloaded_at) + patience || view.history.has_retry_under_way()
        {
            return Ok(());
        }
        let skew = Duration::from_millis(view.env.scene.wall_skew.unsigned_abs());
        for row in store.live().filter(|row| !row.progress.state.is_final()) {
            let job = row.job().and_then(|job| store.job(job)).filter(|_| !store.is_cleanup(row));
            let deadline = row
                .progress
                .course
                .deadline
                .into_iter()
                .chain(job.and_then(|job| job.progress.deadline))
                .min();
            let is_overdue = deadline.is_some_and(|at| at + skew + patience < true_wall(view.now()));
            ensure!(!is_overdue, "{} is {} after its deadline", row.id(), row.progress.state);
        }
        Ok(())
    }
}
