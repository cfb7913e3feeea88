//! Nothing is left behind: a run is stopped at its timeout, and as soon as its worker can learn that it has
//! no right to go on.

use std::collections::BTreeMap;
use std::time::Duration;

use leasehold_model::Token;

use super::{Checker, SLACK, Verdict, View};
use crate::clock::at_most;
use crate::env::Party;
use crate::marks::{Mark, Marks};

/// Longer than a worker on the HTTP routes waits between renewals.
const NOTICE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Leftovers {
    /// Since when each run has been going on against the record.
    unwanted: BTreeMap<Token, Duration>,
}

impl Checker for Leftovers {
    fn inspect(&mut self, view: &View, marks: &mut Marks) -> Verdict {
        let now = view.now();
        let known = std::mem::take(&mut self.unwanted);
        for run in view.env.runs.alive().filter(|run| !run.orphaned) {
            let token = run.token();
            let attempt = view.store().lease(token).1;
            if run.stopped_at.is_some() {
                marks.hit_if(attempt.end.is_some(), Mark::StaleRunStopped);
                continue;
            }
            let in_touch_from =
                view.in_touch_from(run.party).max(view.env.network.slow.busy_until(run.party));
            // A worker's next build stops nothing until it has started.
            let started_up = view.env.frozen_until.get(&run.party).copied().unwrap_or_default();
            if attempt.end.is_some() || attempt.stopping.is_some() {
                let since = *self.unwanted.entry(token).or_insert(*known.get(&token).unwrap_or(&now));
                ensure!(
                    now <= since.max(in_touch_from).max(started_up) + NOTICE,
                    "{token:?} runs on, unwanted since {since:?}"
                );
            }
            if let Some(timeout) = run.grant.terms.timeout.map(at_most) {
                let due = match run.party {
                    // A server times it, and a new one starts over.
                    Party::Poller(_) => run.started_at.max(in_touch_from) + timeout + NOTICE,
                    party => {
                        (run.started_at + timeout).max(view.troubles.unheard_until(party)).max(started_up)
                    }
                };
                ensure!(now <= due + SLACK, "{token:?} runs on past its timeout");
            }
        }
        Ok(())
    }
}
