//! One result: what the store says of an attempt is what really happened, is said once, and needs its token.

use leasehold_engine::{Reply, Request};
use leasehold_model::{Outcome, Refusal, TaskState, Token, code};
use leasehold_record::AttemptRecord;
use leasehold_wire::{Ending, Report, StopReason};

use super::{Checker, Verdict, View};
use crate::clock::at_least;
use crate::facts::{Commit, Fact};
use crate::marks::{Mark, Marks};
use crate::store::TaskRow;

pub struct OneResult;

fn check_against_run(view: &View, token: Token, attempt: &AttemptRecord, marks: &mut Marks) -> Verdict {
    let (row, run) = (view.store().lease(token).0, view.env.runs.of(token));
    let (outcome, ending) = (attempt.outcome(), run.and_then(|run| run.ending.as_ref()));
    let is_true = match (outcome, ending) {
        (Some(Outcome::Succeeded), Some(Ending::Succeeded { output, .. })) => *output == row.output,
        (_, Some(Ending::Failed { error, .. }))
            if error.code == code::CONDITION
                && row.spec().condition.is_some()
                && outcome == Some(Outcome::Released) =>
        {
            true
        }
        (Some(Outcome::Failed), Some(Ending::Failed { .. })) | (Some(Outcome::Lost), _) => true,
        (Some(Outcome::TimedOut), _) if attempt.grantee.is_none() || attempt.stopping.is_some() => {
            attempt.stopping == Some(StopReason::TimedOut)
        }
        (Some(Outcome::TimedOut), Some(_)) => run.is_some_and(|run| {
            let allowed = run.grant.terms.timeout.map(|timeout| run.started_at + at_least(timeout));
            allowed.is_some() && run.stopped_at >= allowed
        }),
        (Some(Outcome::Released), Some(Ending::Released { .. } | Ending::Fenced)) => !attempt.is_suspension(),
        // A suspension whose notes were refused is reported as a release.
        (Some(Outcome::Released), Some(Ending::Suspended(_) | Ending::Postponed { .. })) => true,
        (Some(Outcome::Released), None) => run.is_none(),
        (Some(Outcome::Cancelled), _) => attempt.stopping == Some(StopReason::Cancelled),
        (Some(Outcome::Superseded), _) => {
            row.is_left_out() || row.attempts().any(|it| it.outcome() == Some(Outcome::Succeeded))
        }
        _ => false,
    };
    ensure!(is_true, "{token:?} is recorded as {outcome:?}, and really ended as {ending:?}");
    marks.hit_if(outcome == Some(Outcome::TimedOut), Mark::TimedOut);
    marks.hit_if(
        outcome == Some(Outcome::Released),
        if run.is_some() { Mark::HandedBack } else { Mark::GrantNeverArrived },
    );
    let was_never_read = outcome == Some(Outcome::Released) && run.is_none() && attempt.poll.is_some();
    marks.hit_if(was_never_read, Mark::UnreadPollTakenBack);
    Ok(())
}

fn check_history(view: &View, before: Option<&TaskRow>, row: &TaskRow) -> Verdict {
    let id = row.id();
    let mut numbers: Vec<u32> = row.attempts().map(|attempt| attempt.number).collect();
    numbers.sort_unstable();
    ensure!(numbers.iter().copied().eq(1..=numbers.len() as u32), "{id} has the attempts {numbers:?}");
    let successes = row.attempts().filter(|attempt| attempt.outcome() == Some(Outcome::Succeeded)).count();
    let has_succeeded = row.progress.state == TaskState::Succeeded && !row.is_cached();
    // A cleanup runs again when its job is retried, even if it has succeeded.
    let is_sound = if row.spec().receive.is_some() {
        numbers.is_empty()
    } else if view.store().is_cleanup(row) {
        successes > 0 || !has_succeeded
    } else {
        successes == usize::from(has_succeeded)
    };
    ensure!(is_sound, "{id} is {} with {successes} successes", row.progress.state);
    let Some(before) = before else { return Ok(()) };
    for old in before.attempts() {
        let new = view.store().attempt(before.token(old));
        // That is for the checker `ahead`.
        if new.is_none() && old.is_ahead && old.end.is_none() {
            continue;
        }
        let new =
            new.ok_or_else(|| format!("attempt {} of {id} is gone, or has another token", old.number))?;
        let may_change = old.end.is_none() || before.progress.reclaimable() == Some(old);
        ensure!(may_change || new == old, "attempt {} of {id} changed after its end", old.number);
    }
    Ok(())
}

/// A write needs the token, and the token of an open attempt is good.
fn check_answer(
    view: &View,
    request: &Request,
    answer: &Result<Reply, Refusal>,
    marks: &mut Marks,
) -> Verdict {
    let (token, accepted) = match (request, answer) {
        (_, Err(refusal)) if refusal.code == code::UNAVAILABLE => return Ok(()),
        (Request::CheckLease(token) | Request::Unfinished(token, _), _) => (*token, answer.is_ok()),
        (Request::Change(token, _), _) if view.store().attempt(*token).is_none() => (*token, answer.is_ok()),
        (Request::Report(Report { token, ending: Ending::Succeeded { .. }, .. }), _) => {
            (*token, answer.is_ok())
        }
        (Request::Renew(tokens), Ok(Reply::Stops(stops))) if tokens.len() == 1 => {
            (tokens[0], stops.iter().all(|&(_, reason)| reason != StopReason::Lost))
        }
        _ => return Ok(()),
    };
    match view.store().attempt(token) {
        None => {
            ensure!(!accepted, "a forged token for {token:?} was accepted");
            marks.hit(Mark::ForgedTokenRefused);
        }
        // A renewal is refused while the task's limits are full, and may be taken a moment later.
        Some(_) if matches!(request, Request::Renew(_)) => {}
        Some(attempt) => ensure!(accepted || attempt.end.is_some(), "the token of {token:?} was refused"),
    }
    Ok(())
}

impl Checker for OneResult {
    fn committed(&mut self, view: &View, commit: &Commit, marks: &mut Marks) -> Verdict {
        marks.hit_if(!commit.reclaimed.is_empty(), Mark::LostAttemptReclaimed);
        let mut ends = commit.closed.iter().filter_map(|(_, attempt)| attempt.end.as_ref());
        marks.hit_if(ends.any(|end| end.admitted), Mark::LossAdmitted);
        for (seq, before) in &commit.tasks {
            check_history(view, before.as_ref(), &view.store().tasks[seq])?;
        }
        commit.closed.iter().try_for_each(|(token, attempt)| check_against_run(view, *token, attempt, marks))
    }

    fn observe(&mut self, view: &View, fact: &Fact, marks: &mut Marks) -> Verdict {
        match fact {
            &Fact::Started { run, again } => {
                let token = view.env.runs[run].token();
                ensure!(!again, "{token:?} was started twice");
                let outcome = view.store().lease(token).1.outcome();
                ensure!(outcome != Some(Outcome::Released), "{token:?} was started after it was taken back");
                Ok(())
            }
            Fact::Answered(_, asked, answer) => check_answer(view, &asked.request, answer, marks),
            _ => Ok(()),
        }
    }
}
