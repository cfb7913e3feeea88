//! The feed equals what has happened: whoever replays it knows how every task and job has ended, and of every attempt
//! that has gone wrong.

use std::collections::{BTreeMap, BTreeSet};

use leasehold_model::{EventType, JobId, Outcome, TaskId};
use leasehold_record::{About, EventRecord};

use super::{Checker, Verdict, View};
use crate::facts::Commit;
use crate::marks::Marks;

/// What a reader of the feed believes. It has the last word of the type by which each has ended.
#[derive(Default)]
pub struct Feed {
    tasks: BTreeMap<TaskId, &'static str>,
    jobs: BTreeMap<JobId, &'static str>,
    failed_attempts: BTreeSet<(TaskId, u32)>,
}

/// An end must follow a retry or nothing, and a retry an end.
fn replay<Id: Ord + Copy + std::fmt::Display>(
    ends: &mut BTreeMap<Id, &'static str>,
    id: Id,
    kind: EventType,
) -> Verdict {
    let is_in_turn = match kind.as_str().split_once('.').unwrap_or_default().1 {
        "retried" => ends.remove(&id).is_some(),
        end => ends.insert(id, end).is_none(),
    };
    ensure!(is_in_turn, "the feed has {kind} of {id} out of turn");
    Ok(())
}

impl Checker for Feed {
    fn committed(&mut self, view: &View, commit: &Commit, _: &mut Marks) -> Verdict {
        let store = view.store();
        for EventRecord { kind, tenant, about, .. } in &commit.events {
            match *about {
                About::Task(id, job) | About::Attempt(id, job, ..) => {
                    let row = store.task(id).filter(|_| commit.tasks.iter().any(|(seq, _)| *seq == id.seq()));
                    let is_true = row.is_some_and(|row| {
                        row.job() == job && tenant.as_deref() == Some(row.spec().tenant_or_default())
                    });
                    ensure!(is_true, "the feed has {kind} of {id}, which its commit does not write so");
                }
                About::Job(id) => ensure!(
                    commit.jobs.iter().any(|(seq, _)| *seq == id.seq()),
                    "{kind} of {id} has no write"
                ),
                About::Schedule(_) | About::Worker(..) => {}
            }
            match *about {
                About::Task(id, _) => replay(&mut self.tasks, id, *kind)?,
                About::Job(id) => replay(&mut self.jobs, id, *kind)?,
                About::Attempt(id, _, number, _) if *kind == EventType::AttemptFailed => {
                    let outcome = store.task(id).and_then(|row| row.attempt(number)?.outcome());
                    let is_true = matches!(outcome, Some(Outcome::Failed | Outcome::TimedOut));
                    ensure!(
                        is_true && self.failed_attempts.insert((id, number)),
                        "attempt {number} of {id} has not just failed"
                    );
                }
                _ => {}
            }
        }
        for row in commit.tasks.iter().map(|(seq, _)| &store.tasks[seq]) {
            let (told, state) = (self.tasks.get(&row.id()).copied(), row.progress.state);
            ensure!(
                told == state.is_final().then_some(state.as_str()),
                "{} is {state}, and the feed says {told:?}",
                row.id()
            );
        }
        for row in commit.jobs.iter().map(|(seq, _)| &store.jobs[seq]) {
            let (told, state) = (self.jobs.get(&row.record.id).copied(), row.progress.state);
            ensure!(
                told == state.is_final().then_some(state.as_str()),
                "{} is {state}, and the feed says {told:?}",
                row.record.id
            );
        }
        for (token, attempt) in &commit.closed {
            let kind = match attempt.outcome() {
                Some(Outcome::Failed | Outcome::TimedOut) => EventType::AttemptFailed,
                Some(Outcome::Lost) => EventType::AttemptLost,
                _ => continue,
            };
            let tells = |event: &EventRecord| {
                event.kind == kind
                    && matches!(event.about, About::Attempt(id, _, number, _) if (id, number) == (token.task, token.attempt))
            };
            ensure!(
                commit.events.iter().any(tells),
                "the feed lacks {kind} of attempt {} of {}",
                token.attempt,
                token.task
            );
        }
        Ok(())
    }
}
