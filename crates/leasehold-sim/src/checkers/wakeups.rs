//! No wake-up is missed: a task does not stay suspended once its time, its message or the end of its children has come.
//! Nor is it woken before any of them has.

use std::collections::BTreeMap;
use std::time::Duration;

use leasehold_model::{TaskId, TaskState};
use leasehold_wire::Ending;

use super::history::{Intent, Unit};
use super::{Checker, SLACK, Verdict, View, serial};
use crate::actors::true_wall;
use crate::facts::Commit;
use crate::marks::{Mark, Marks};
use crate::store::{Store, TaskRow};

#[derive(Default)]
pub struct Wakeups {
    /// Since when each task has had a cause to wake.
    due: BTreeMap<(TaskId, u32), Duration>,
}

fn has_mail(store: &Store, row: &TaskRow) -> bool {
    row.progress.course.suspension.as_ref().is_some_and(|wait| store.has_mail(row.id(), &wait.topics))
}

fn has_joined(store: &Store, row: &TaskRow) -> bool {
    row.progress.course.suspension.as_ref().is_some_and(|wait| {
        let unfinished = wait.children.iter().filter(|child| !store.tasks[child].progress.state.is_final());
        !wait.children.is_empty() && unfinished.count() <= wait.spare as usize
    })
}

/// After a reload, the steps of a job that was cut short do not open past one whose attempts have yet to stop.
fn is_held_by_a_stop(store: &Store, row: &TaskRow) -> bool {
    let is_stopping =
        |other: &TaskRow| other.progress.state.is_final() && other.progress.open_attempts().next().is_some();
    let job = row.job().and_then(|job| store.job(job));
    job.is_some_and(|job| job.progress.cause.is_some() && store.members(job).any(is_stopping))
}

fn cause_to_wake(view: &View, row: &TaskRow) -> Option<&'static str> {
    let (store, progress) = (view.store(), &row.progress);
    let skew = Duration::from_millis(view.env.scene.wall_skew.unsigned_abs());
    // A retry of one of its needs holds it back.
    if progress.state != TaskState::Waiting || (row.job().is_some() && view.history.was_ever_retried(row)) {
        return None;
    }
    if is_held_by_a_stop(store, row) {
        return None;
    }
    if progress.course.suspension.is_none() {
        let is_free = row.job().is_none()
            && progress.not_before.is_none()
            && serial::rivals(store, row).next().is_none();
        return is_free.then_some("its turn has come");
    }
    let is_time = progress.not_before.is_some_and(|at| at + skew <= true_wall(view.now()));
    let causes = [
        (is_time, "its time has come"),
        (has_mail(store, row), "it has its message"),
        (has_joined(store, row), "its children have ended"),
    ];
    causes.into_iter().find_map(|(has_come, cause)| has_come.then_some(cause))
}

impl Checker for Wakeups {
    fn committed(&mut self, view: &View, commit: &Commit, marks: &mut Marks) -> Verdict {
        let store = view.store();
        for (row, before) in
            commit.tasks.iter().filter_map(|(seq, before)| Some((&store.tasks[seq], before.as_ref()?)))
        {
            let is_awake = matches!(row.progress.state, TaskState::Ready | TaskState::Running);
            let is_retried = view.history.is_under_way(Intent::Retry(Unit::of(row)));
            if before.progress.course.suspension.is_none() || !is_awake || is_retried {
                continue;
            }
            let (by_mail, by_children) = (has_mail(store, before), has_joined(store, before));
            let is_time = before
                .progress
                .not_before
                .is_some_and(|at| at <= true_wall(view.now()) || !view.wall_clocks_agree());
            ensure!(
                by_mail || by_children || is_time || view.history.has_retry_under_way(),
                "{} was woken for nothing",
                row.id()
            );
            marks.hit_if(by_mail, Mark::MessageWokeTask);
            marks.hit_if(by_children, Mark::ChildrenWokeParent);
        }
        for (token, _) in commit.closed.iter().filter(|(_, attempt)| attempt.is_suspension()) {
            match view.env.runs.of(*token).and_then(|run| run.ending.as_ref()) {
                Some(Ending::Suspended(wait)) => {
                    marks.hit(Mark::Suspended);
                    marks.hit_if(store.has_mail(token.task, &wait.topics), Mark::MessageCameBeforeSuspension);
                }
                _ => marks.hit(Mark::Postponed),
            }
        }
        Ok(())
    }

    fn inspect(&mut self, view: &View, _: &mut Marks) -> Verdict {
        let (known, now) = (std::mem::take(&mut self.due), view.now());
        // An approval's message is found by a lookup, which may wait for another.
        let patience = SLACK * 3 + view.env.scene.task_latency * 2 * view.store().tasks.len() as u32;
        // A server wakes no task that it has not reloaded, and no parent before it has reloaded all.
        let able_since = view.steady_since().max(view.history.reloaded_at.unwrap_or(now));
        for row in view.store().live() {
            let Some(cause) = cause_to_wake(view, row) else { continue };
            let key = (row.id(), row.progress.last_number());
            let since = *self.due.entry(key).or_insert(*known.get(&key).unwrap_or(&now));
            ensure!(
                now <= since.max(able_since) + patience,
                "{} still waits, though {cause} since {since:?}",
                row.id()
            );
        }
        Ok(())
    }
}
