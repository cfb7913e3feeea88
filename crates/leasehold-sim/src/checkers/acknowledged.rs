//! Acknowledged means stored: no reply, grant or acknowledgement leaves before the commit that it rests on.

use std::collections::BTreeSet;

use leasehold_engine::{Reply, Request};
use leasehold_model::Token;
use leasehold_record::Receipt;
use leasehold_wire::ToWorker;

use super::history::{Intent, Unit};
use super::{Checker, Verdict, View};
use crate::facts::{Asked, Commit, Fact};
use crate::marks::{Mark, Marks};

#[derive(Default)]
pub struct Acknowledged {
    /// The attempts that have had an end in the store, even if it has been withdrawn since.
    ended: BTreeSet<Token>,
    /// Those that were granted ahead, and so may be gone from the store by the time that a message about them leaves.
    ahead: BTreeSet<Token>,
}

impl Acknowledged {
    fn check_reply(&self, view: &View, asked: &Asked, reply: &Reply) -> Verdict {
        let store = view.store();
        let undone = |intent| view.history.was_under_way_since(intent, asked.at);
        match (&asked.request, reply) {
            (_, Reply::Receipt(Receipt::Job { id, .. })) => {
                ensure!(store.job(*id).is_some(), "{id} was acknowledged, and is not stored");
            }
            (_, Reply::Receipt(receipt)) => {
                for (id, _) in receipt.tasks() {
                    ensure!(store.task(id).is_some(), "{id} was acknowledged, and is not stored");
                }
            }
            (_, Reply::Grants(grants)) => {
                return grants.iter().try_for_each(|grant| check_grant(view, grant.terms.token));
            }
            (Request::Report(report), _) if store.attempt(report.token).is_some() => {
                return self.check_ended(report.token);
            }
            (&Request::Cancel(id), _) => {
                let row = store.task(id).expect("only stored tasks are cancelled");
                let is_final = row.progress.state.is_final() || undone(Intent::Retry(Unit::of(row)));
                ensure!(is_final, "the cancel of {id} was acknowledged, and it is {}", row.progress.state);
            }
            _ => {}
        }
        Ok(())
    }

    fn check_ended(&self, token: Token) -> Verdict {
        ensure!(
            self.ended.contains(&token),
            "the report of {token:?} was acknowledged, and it is still open"
        );
        Ok(())
    }
}

fn check_grant(view: &View, token: Token) -> Verdict {
    ensure!(view.store().attempt(token).is_some(), "{token:?} was granted, and is not stored");
    Ok(())
}

impl Checker for Acknowledged {
    fn committed(&mut self, _: &View, commit: &Commit, _: &mut Marks) -> Verdict {
        ensure!(commit.flaws.is_empty(), "a batch breaks the store's contract: {}", commit.flaws.join("; "));
        self.ended.extend(commit.closed.iter().chain(&commit.withdrawn).map(|&(token, _)| token));
        Ok(())
    }

    fn observe(&mut self, view: &View, fact: &Fact, marks: &mut Marks) -> Verdict {
        let has_outcomes = matches!(fact, Fact::Answered(_, _, Ok(Reply::Outcomes(all))) if all.len() > 1);
        marks.hit_if(has_outcomes, Mark::MembersRetried);
        if let Fact::Sent(_, _, ToWorker::Grant(grant)) = fact {
            self.ahead.extend(grant.terms.is_ahead.then_some(grant.terms.token));
        }
        let is_withdrawn =
            |token: &Token| self.ahead.contains(token) && view.store().attempt(*token).is_none();
        match fact {
            Fact::Sent(_, _, ToWorker::Grant(grant)) if is_withdrawn(&grant.terms.token) => Ok(()),
            Fact::Sent(_, _, ToWorker::Ack(token) | ToWorker::Stop(token, _)) if is_withdrawn(token) => {
                Ok(())
            }
            Fact::Answered(_, asked, Ok(reply)) => self.check_reply(view, asked, reply),
            Fact::Sent(_, _, ToWorker::Grant(grant)) => check_grant(view, grant.terms.token),
            Fact::Sent(_, _, ToWorker::Ack(token)) => self.check_ended(*token),
            &Fact::Sent(_, _, ToWorker::Stop(token, _)) => {
                let stopping = view.store().attempt(token).is_some_and(|attempt| attempt.stopping.is_some());
                ensure!(
                    stopping || self.ended.contains(&token),
                    "{token:?} was stopped with no record of why"
                );
                Ok(())
            }
            _ => Ok(()),
        }
    }
}
