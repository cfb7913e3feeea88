//! A tenant's jobs with one `serial` value run one at a time, a replace leaves one survivor, and no commit is
//! interrupted for it.

use leasehold_model::{Overlap, TaskState, code};
use leasehold_record::outline::Trigger;
use leasehold_record::{Cause, JobProgress, Turn};

use super::graph::Graph;
use super::{Checker, Verdict, View};
use crate::facts::Commit;
use crate::marks::{Mark, Marks};
use crate::store::{JobRow, Store, TaskRow};

pub struct JobTurns;

fn overlap(job: &JobRow) -> Option<Overlap> {
    job.record.outline.policy.series.as_ref().map(|(_, overlap)| *overlap)
}

fn share_series(a: &JobRow, b: &JobRow) -> bool {
    // The workloads have one value.
    overlap(a).is_some() && overlap(b).is_some() && a.plan().tenant() == b.plan().tenant()
}

/// The other jobs of its series that are not final.
fn rivals<'a>(store: &'a Store, job: &'a JobRow) -> impl Iterator<Item = &'a JobRow> {
    let others = store.jobs.values().filter(|other| other.record.id != job.record.id);
    others.filter(|other| !other.progress.state.is_final() && share_series(job, other))
}

/// Whether a job has a task for its commit, or its cleanup, that is not final or has not stopped.
fn is_at(graph: Graph, hook: Trigger) -> bool {
    graph
        .with(|it| it == hook)
        .flat_map(|position| graph.tasks(position))
        .any(|row| row.progress.standing().is_live())
}

fn check_judgement(view: &View, job: &JobRow, marks: &mut Marks) -> Verdict {
    let (store, id) = (view.store(), job.record.id);
    let is_backfilled = |job: &JobRow| job.record.firing.as_ref().is_some_and(|firing| firing.is_backfill);
    if overlap(job) == Some(Overlap::Queue)
        || is_backfilled(job)
        || Graph(store, job).is_halted()
        || view.history.has_retry_under_way()
    {
        return Ok(());
    }
    for rival in rivals(store, job).filter(|rival| rival.record.id < id).map(|rival| Graph(store, rival)) {
        let is_ending = is_at(rival, Trigger::Commit) || is_at(rival, Trigger::Cleanup);
        let is_spared = is_ending && overlap(job) == Some(Overlap::Replace);
        ensure!(
            rival.is_halted() || is_spared || is_backfilled(rival.1),
            "{id} has {:?}, and goes on beside {}",
            overlap(job),
            rival.1.record.id
        );
        marks.hit_if(!rival.is_halted() && is_at(rival, Trigger::Commit), Mark::CommitSparedByReplace);
    }
    Ok(())
}

fn check_cause(store: &Store, job: &JobRow, marks: &mut Marks) -> Verdict {
    let id = job.record.id;
    match job.progress.cause {
        Some(Cause::Replaced(by)) => {
            let by = &store.jobs[&by.seq()];
            let is_sound =
                by.record.id != id && share_series(job, by) && overlap(by) == Some(Overlap::Replace);
            ensure!(is_sound, "{id} was replaced by {}", by.record.id);
            marks.hit(Mark::JobReplaced);
        }
        Some(Cause::Overlap(by)) => {
            let is_sound =
                by != id && share_series(job, &store.jobs[&by.seq()]) && overlap(job) == Some(Overlap::Skip);
            ensure!(is_sound, "{id} was skipped for {by}");
            marks.hit(Mark::JobSkippedForOverlap);
        }
        _ => {}
    }
    Ok(())
}

impl Checker for JobTurns {
    fn committed(&mut self, view: &View, commit: &Commit, marks: &mut Marks) -> Verdict {
        let store = view.store();
        for token in commit.opened() {
            let (row, attempt) = store.lease(token);
            let Some((graph, _)) = Graph::of(store, row).filter(|_| attempt.end.is_none()) else { continue };
            ensure!(graph.1.progress.turn == Turn::Has, "{token:?} started before its job had its turn");
            for rival in rivals(store, graph.1) {
                let is_active = rival.progress.turn == Turn::Has || Graph(store, rival).open_attempts() > 0;
                ensure!(!is_active, "{token:?} started beside {}, of its job's series", rival.record.id);
                marks.hit(Mark::JobWaitedForTurn);
            }
        }
        for (seq, before) in &commit.jobs {
            let job = &store.jobs[seq];
            check_cause(store, job, marks)?;
            let was_unjudged = |before: JobProgress| before.turn == Turn::Unjudged;
            if before.is_none_or(was_unjudged) && job.progress.turn != Turn::Unjudged {
                check_judgement(view, job, marks)?;
                marks.hit_if(before.is_some(), Mark::JobJudgedAfterReload);
            }
        }
        for (seq, before) in commit.tasks.iter().filter(|_| !view.history.has_retry_under_way()) {
            let row = &store.tasks[seq];
            let is_commit = store.step_of(row).is_some_and(|step| step.trigger == Trigger::Commit);
            let had_begun = |before: &TaskRow| match before.progress.state {
                TaskState::Waiting => {
                    before.progress.last_number() > 0 && !view.history.was_ever_retried(row)
                }
                state => !state.is_final(),
            };
            let is_interrupted =
                is_commit && row.has_failed_with(code::REPLACED) && before.as_ref().is_some_and(had_begun);
            ensure!(!is_interrupted, "{} is a commit, and a replace has interrupted it", row.id());
        }
        Ok(())
    }
}
