//! An outage reruns nothing: a live worker loses an attempt only if something was wrong at its own end,
//! or between it and a live server. No fault of the servers or the store is an excuse.

use std::time::Duration;

use leasehold_model::{Outcome, code};
use leasehold_wire::Ending;

use super::{Checker, Verdict, View};
use crate::env::Party;
use crate::facts::{Commit, Fact};
use crate::marks::{Mark, Marks};

/// How long after its own trouble a worker may still be finding a server.
const RECOVERY: Duration = Duration::from_secs(20);

pub struct Outages;

impl Checker for Outages {
    fn observe(&mut self, _: &View, fact: &Fact, _: &mut Marks) -> Verdict {
        match fact {
            Fact::LeftEarly(worker, results) => {
                Err(format!("{worker} left {results} results, though it could wait"))
            }
            _ => Ok(()),
        }
    }

    fn committed(&mut self, view: &View, commit: &Commit, marks: &mut Marks) -> Verdict {
        for &(token, ref attempt) in &commit.closed {
            let Some(run) = view.env.runs.of(token) else { continue };
            let cause = attempt.end.as_ref().and_then(|end| end.error.as_ref());
            let Some(cause) = cause.filter(|_| attempt.outcome() == Some(Outcome::Lost)) else {
                let outlived = run.started_at < view.history.serving_since;
                marks.hit_if(
                    outlived && attempt.outcome() == Some(Outcome::Succeeded),
                    Mark::ResultOutlivedEpoch,
                );
                continue;
            };
            if cause.code == code::FILES_MISSING && view.env.blobs.spoiled.contains(&token) {
                continue;
            }
            if run.orphaned {
                let is_saved = matches!(run.party, Party::Worker(it) if view.workers[it].folder.results.contains_key(&token));
                let has_result = matches!(run.ending, Some(Ending::Succeeded { .. } | Ending::Failed { .. }));
                let thrown_away = is_saved && has_result && cause.code == code::WORKER_DIED;
                ensure!(
                    !thrown_away,
                    "{token:?} was lost with its worker, though its result is in the folder"
                );
            } else if run.ending == Some(Ending::Fenced)
                || view.store().lease(token).0.is_exclusive() && run.stopped_at.is_some()
            {
                let disturbed = view.in_touch_from(run.party) > run.started_at;
                ensure!(disturbed, "{token:?} was fenced though nothing was wrong");
                marks.hit(Mark::Fenced);
            } else {
                let unheard_until = view.troubles.unheard_until(run.party);
                let excused =
                    !unheard_until.is_zero() && unheard_until + RECOVERY > commit.provenance.decided_after;
                ensure!(excused, "{token:?} was lost through no fault of its worker: {}", cause.message);
            }
        }
        Ok(())
    }
}
