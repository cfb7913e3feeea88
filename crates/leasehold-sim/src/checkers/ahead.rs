//! Granting ahead does no harm: it takes only tasks for which it is safe, passes over no higher priority, keeps no task
//! waiting for long, and costs a task nothing unless it has started.

use std::collections::BTreeMap;
use std::time::Duration;

use leasehold_model::{Outcome, Token};
use leasehold_wire::ToWorker;

use super::order::is_in_line;
use super::{Checker, SLACK, Verdict, View, capacity};
use crate::facts::{Commit, Fact};
use crate::marks::{Mark, Marks};
use crate::store::TaskRow;

#[derive(Default)]
pub struct Ahead {
    /// When each was granted, unless it has been mislaid.
    granted: BTreeMap<Token, Duration>,
}

fn check_grant(view: &View, commit: &Commit, token: Token) -> Verdict {
    let (row, attempt) = view.store().lease(token);
    let spec = row.spec();
    let is_safe = token.attempt == 1
        && spec.run.is_some()
        && !row.is_exclusive()
        && spec.lost_retries != Some(0)
        && (spec.limits.is_empty() && spec.resources.is_empty() && spec.serial.is_none());
    ensure!(is_safe, "{token:?} was granted ahead, which is not safe for it");
    let offer = view.env.scene.offer_of(&attempt.worker);
    let goes_first = |rival: &&TaskRow| {
        let its = rival.spec();
        (its.tenant_or_default(), its.queue_or_default())
            == (spec.tenant_or_default(), spec.queue_or_default())
            && its.priority.unwrap_or(0) > spec.priority.unwrap_or(0)
            && its.limits.is_empty()
            && is_in_line(rival)
            && capacity::suits(offer, its)
            && !commit.wrote(rival.id().seq())
    };
    let rival = view.store().live().find(goes_first).filter(|_| commit.provenance.reloaded);
    ensure!(rival.is_none(), "{token:?} was granted ahead, past {:?}", rival.map(TaskRow::id));
    Ok(())
}

impl Checker for Ahead {
    fn committed(&mut self, view: &View, commit: &Commit, marks: &mut Marks) -> Verdict {
        let store = view.store();
        for &token in commit.granted.iter().filter(|token| store.lease(**token).1.is_ahead) {
            check_grant(view, commit, token)?;
            self.granted.insert(token, view.now());
        }
        for (token, attempt) in &commit.withdrawn {
            let has_run = view.env.runs.of(*token).is_some();
            ensure!(attempt.is_ahead && !has_run, "{token:?} is gone from the record, and may have started");
            marks.hit(Mark::AheadWithdrawn);
        }
        for (token, attempt) in commit.closed.iter().filter(|(_, attempt)| attempt.is_ahead) {
            let progress = &store.lease(*token).0.progress;
            let is_alone = progress.last_number() == token.attempt;
            ensure!(!is_alone || progress.losses + progress.failures == 0, "{token:?} has spent a retry");
            marks.hit_if(attempt.outcome() == Some(Outcome::Lost), Mark::AheadLostWithoutCost);
        }
        Ok(())
    }

    fn observe(&mut self, view: &View, fact: &Fact, marks: &mut Marks) -> Verdict {
        match fact {
            Fact::Started { run, .. } => {
                marks.hit_if(view.env.runs[*run].grant.terms.is_ahead, Mark::StartedAhead)
            }
            Fact::Sent(_, _, ToWorker::Recall(_)) => marks.hit(Mark::AheadRecalled),
            Fact::Mislaid(token, _) => _ = self.granted.remove(token),
            _ => {}
        }
        Ok(())
    }

    fn inspect(&mut self, view: &View, _: &mut Marks) -> Verdict {
        self.granted.retain(|token, _| view.store().waits_for_slot(*token));
        for (&token, &since) in &self.granted {
            let party = view.env.scene.party_of(&view.store().lease(token).1.worker);
            ensure!(
                !view.has_sound_session(party, since) || view.now() < since + SLACK,
                "{token:?} has waited for a slot since {since:?}"
            );
        }
        Ok(())
    }
}
