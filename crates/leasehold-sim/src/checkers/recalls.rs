//! A lease that waits for a slot is asked back at once when another worker comes free for it, and when a task of a
//! higher priority would have to wait behind it.

use std::collections::BTreeMap;
use std::time::Duration;

use leasehold_model::{TaskState, Token};
use leasehold_wire::ToWorker;

use super::order::is_in_line;
use super::{Checker, SLACK, Verdict, View, capacity};
use crate::env::Party;
use crate::facts::{Commit, Fact};
use crate::marks::{Mark, Marks};
use crate::store::TaskRow;

/// A recall that must be sent, unless something goes wrong with a server or with one of these workers.
struct Debt {
    /// For a free worker any lease will do, and the engine may choose one that the store has never shown waiting.
    lease: Option<Token>,
    /// Each with the time from which it must have been in session: a holder may have been replaced under its name.
    workers: Vec<(Party, Duration)>,
    since: Duration,
    is_paid: bool,
}

#[derive(Default)]
pub struct Recalls {
    /// The leases that are ahead in the store, and have not been recalled, with the times of their grants.
    waiting: BTreeMap<Token, Duration>,
    debts: Vec<Debt>,
}

fn holder(view: &View, token: Token) -> Party {
    view.env.scene.party_of(&view.store().lease(token).1.worker)
}

/// Whether this commit has left a worker with a free slot, and nothing in the way of its filling that.
fn has_come_free(view: &View, commit: &Commit, number: usize) -> bool {
    let (worker, offer) = (&view.workers[number], &view.env.scene.workers[number].offer);
    commit.closed.iter().any(|(_, attempt)| *attempt.worker == offer.name)
        && view.busy_slots(number) < offer.slots as usize
        && worker.is_working()
        && !view.history.rests_until.contains_key(&offer.name)
        && !view.store().is_drained(&offer.name)
}

/// Whether this commit has put a task of a higher priority in line, which the lease's worker could run.
fn is_in_the_way(view: &View, commit: &Commit, token: Token) -> bool {
    let (store, (row, attempt)) = (view.store(), view.store().lease(token));
    let (spec, offer) = (row.spec(), view.env.scene.offer_of(&attempt.worker));
    let is_above = |other: &&TaskRow| {
        let its = other.spec();
        commit.wrote(other.id().seq())
            && matches!(other.progress.state, TaskState::Ready | TaskState::Running)
            && (its.tenant_or_default(), its.queue_or_default())
                == (spec.tenant_or_default(), spec.queue_or_default())
            && its.priority.unwrap_or(0) > spec.priority.unwrap_or(0)
    };
    let above = Vec::from_iter(store.live().filter(is_above));
    // Of those that arrive together, the engine goes by the most urgent alone.
    above.iter().all(|other| capacity::suits(offer, other.spec()))
        && above.iter().any(|other| is_in_line(other) && commit.before(other.id().seq()).is_none())
}

impl Checker for Recalls {
    fn committed(&mut self, view: &View, commit: &Commit, _: &mut Marks) -> Verdict {
        self.waiting.retain(|token, _| view.store().waits_for_slot(*token));
        let since = commit.provenance.decided_after;
        for (&token, &at) in self.waiting.iter().filter(|(token, _)| is_in_the_way(view, commit, **token)) {
            let workers = vec![(holder(view, token), at)];
            self.debts.push(Debt { lease: Some(token), workers, since, is_paid: false });
        }
        for (number, worker) in view.env.scene.workers.iter().enumerate() {
            let fits = |token: Token| {
                holder(view, token) != Party::Worker(number)
                    && capacity::suits(&worker.offer, view.store().lease(token).0.spec())
            };
            let fitting = self.waiting.iter().filter(|(token, _)| fits(**token));
            let mut workers = Vec::from_iter(fitting.map(|(&token, &at)| (holder(view, token), at)));
            if !workers.is_empty() && has_come_free(view, commit, number) {
                workers.push((Party::Worker(number), since));
                self.debts.push(Debt { lease: None, workers, since, is_paid: false });
            }
        }
        let ahead = commit.granted.iter().filter(|token| view.store().waits_for_slot(**token));
        self.waiting.extend(ahead.map(|&token| (token, since)));
        Ok(())
    }

    fn observe(&mut self, _: &View, fact: &Fact, _: &mut Marks) -> Verdict {
        // A new server recalls nothing that it has not granted: workers have given that back by themselves.
        if matches!(fact, Fact::Serving(..)) {
            self.waiting.clear();
        }
        if let Fact::Sent(_, _, ToWorker::Recall(token)) = fact {
            self.waiting.remove(token);
            for debt in self.debts.iter_mut().filter(|debt| debt.lease.is_none_or(|lease| lease == *token)) {
                debt.is_paid = true;
            }
        }
        Ok(())
    }

    fn inspect(&mut self, view: &View, marks: &mut Marks) -> Verdict {
        for Debt { lease, workers, since, is_paid } in
            self.debts.extract_if(.., |debt| debt.since + SLACK < view.now())
        {
            if workers.iter().all(|&(worker, from)| view.has_sound_session(worker, from)) {
                match lease {
                    Some(token) => {
                        ensure!(is_paid, "{token:?} was left before a higher priority at {since:?}")
                    }
                    None => ensure!(
                        is_paid,
                        "nothing was recalled at {since:?}, when the last of {workers:?} came free"
                    ),
                }
                marks.hit(lease.map_or(Mark::RecalledForFreeWorker, |_| Mark::RecalledForPriority));
            }
        }
        Ok(())
    }
}
