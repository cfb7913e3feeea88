//! Saves are fenced by the lease and keep their order, and one that was confirmed is seen by every later attempt.

use leasehold_engine::Request;
use leasehold_model::{Json, Outcome, Saved, SavedKind, Token, code};
use leasehold_record::{AttemptRecord, ContextWrite};
use leasehold_wire::Note;

use super::history::{Intent, Unit};
use super::{Checker, Verdict, View};
use crate::env::Party;
use crate::facts::{Commit, Fact};
use crate::marks::{Mark, Marks};
use crate::programs::Stamp;
use crate::runs::Run;
use crate::store::{ContextRow, TaskRow};

pub struct Saves;

fn stamp(value: Option<&Json>) -> Option<Stamp> {
    value?.parse().ok()
}

/// Whether a write removes what was saved under a name before it.
pub fn forgets(write: &ContextWrite, name: &String) -> bool {
    write.forgets_all || write.forgotten.contains(name)
}

fn check_write(row: &TaskRow, write: &ContextWrite, before: &ContextRow) -> Verdict {
    let id = row.id();
    let may_write = |number: u32| {
        let is_good =
            |attempt: &AttemptRecord| attempt.end.is_none() || row.progress.reclaimable() == Some(attempt);
        row.progress.last_number() == number && row.attempt(number).is_some_and(is_good)
    };
    for new @ Saved { name, attempt, .. } in &write.saved {
        ensure!(may_write(*attempt), "attempt {attempt} of {id} saved {name:?} without a lease");
        let Some(old) = before.saved.get(name).filter(|_| !forgets(write, name)) else { continue };
        let may_follow = match (old.kind, new.kind) {
            (SavedKind::Value, SavedKind::Value) => stamp(old.value.as_ref()) < stamp(new.value.as_ref()),
            (SavedKind::Receiving, SavedKind::Message | SavedKind::Timeout) => old.until == new.until,
            _ => false,
        };
        ensure!(may_follow, "{id} had {old:?}, and now has {new:?}");
    }
    let mut last = before.events.last().and_then(|event| stamp(Some(&event.value)));
    for event in &write.events {
        let next = stamp(Some(&event.value));
        ensure!(may_write(event.attempt) && last < next, "{id} has the event {next:?} after {last:?}");
        last = next;
    }
    Ok(())
}

/// A confirmed note may be lost only with the attempt's lease, and then not for a death that left it in the folder.
fn check_delivered(view: &View, token: Token, attempt: &AttemptRecord) -> Verdict {
    let Some((run, performance)) =
        view.env.runs.of(token).and_then(|run| Some((run, run.performance.as_ref()?)))
    else {
        return Ok(());
    };
    let cause = attempt.end.as_ref().and_then(|end| end.error.as_ref()).map(|error| error.code.as_str());
    let is_in_folder = matches!(run.party, Party::Worker(it) if view.workers[it].folder.journal.has(token));
    let is_excused =
        attempt.outcome() == Some(Outcome::Lost) && !(cause == Some(code::WORKER_DIED) && is_in_folder);
    let is_retried = view.history.is_under_way(Intent::Retry(Unit::of(view.store().lease(token).0)));
    if is_excused || is_retried || attempt.stopping.is_some() || performance.was_refused {
        return Ok(());
    }
    let context = view.store().context(token.task.seq());
    for note in &performance.notes[..performance.confirmed] {
        let is_stored = context.is_some_and(|context| match note {
            Note::Save(own) => context.saved.get(&own.name).is_some_and(|stored| {
                own.kind != SavedKind::Value || stamp(stored.value.as_ref()) >= stamp(own.value.as_ref())
            }),
            Note::Emit(value) => context.events.iter().any(|event| event.value == *value),
        });
        ensure!(is_stored, "{token:?} has ended, and its confirmed {note:?} is not stored");
    }
    Ok(())
}

/// An attempt that is about to begin its program knows all that earlier ones have saved.
fn check_seen(view: &View, run: &Run, marks: &mut Marks) -> Verdict {
    let (token, (row, attempt)) = (run.token(), view.store().lease(run.token()));
    let seen = run.performance.as_ref().map(|performance| &performance.saved);
    // A bad machine fails before it has read anything.
    let is_doomed = matches!(run.party, Party::Worker(number) if view.env.scene.workers[number].is_bad);
    if attempt.end.is_some() || attempt.stopping.is_some() || (is_doomed && seen.is_none()) {
        return Ok(());
    }
    for stored in
        view.store().context(token.task.seq()).into_iter().flat_map(|context| context.saved.values())
    {
        let own = seen.and_then(|seen| seen.get(&stored.name));
        ensure!(own == Some(stored), "{token:?} sees {own:?} in place of {stored:?}");
        let was_lost = row.attempt(stored.attempt).is_some_and(|it| it.outcome() == Some(Outcome::Lost));
        marks.hit_if(was_lost, Mark::SavesLoadedAfterLoss);
    }
    Ok(())
}

impl Checker for Saves {
    fn committed(&mut self, view: &View, commit: &Commit, marks: &mut Marks) -> Verdict {
        for (write, before) in &commit.contexts {
            let row = &view.store().tasks[&write.task.seq()];
            let earlier = commit.before(write.task.seq()).unwrap_or(row);
            check_write(earlier, write, before)?;
            if write.forgets_all || !write.forgotten.is_empty() {
                ensure!(
                    view.history.is_under_way(Intent::Retry(Unit::of(row))),
                    "{} forgot unasked",
                    row.id()
                );
                marks.hit(Mark::SavesForgotten);
            }
            marks.hit_if(!write.saved.is_empty() && earlier.progress.losses > 1, Mark::LostRetriesRefilled);
        }
        commit.closed.iter().try_for_each(|(token, attempt)| check_delivered(view, *token, attempt))
    }

    fn observe(&mut self, view: &View, fact: &Fact, marks: &mut Marks) -> Verdict {
        match fact {
            &Fact::Started { run, .. }
                if !view.env.runs[run].performance.as_ref().is_some_and(|it| it.is_loading()) =>
            {
                check_seen(view, &view.env.runs[run], marks)
            }
            &Fact::Loaded(run) => check_seen(view, &view.env.runs[run], marks),
            Fact::Answered(_, asked, Err(refusal)) if refusal.code == code::LEASE_LOST => {
                let is_stale = matches!(asked.request, Request::Change(token, _) if view.store().attempt(token).is_some());
                marks.hit_if(is_stale, Mark::StaleSaveRefused);
                Ok(())
            }
            _ => Ok(()),
        }
    }
}
