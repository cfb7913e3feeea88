//! No lease opens past a limit's concurrency, and no stretch of time has more starts than its rate allows.

use std::collections::BTreeMap;

use leasehold_model::Timestamp;

use super::history::Intent;
use super::{Checker, Verdict, View};
use crate::facts::Commit;
use crate::marks::{Mark, Marks};

#[derive(Default)]
pub struct Limits {
    /// The starts under each limit since it was given its rate.
    starts: BTreeMap<String, Vec<Timestamp>>,
}

impl Checker for Limits {
    fn committed(&mut self, view: &View, commit: &Commit, marks: &mut Marks) -> Verdict {
        if view.history.is_under_way(Intent::SetLimit) {
            return Ok(());
        }
        let store = view.store();
        for token in commit.opened() {
            let (row, attempt) = store.lease(token);
            for name in &row.spec().limits {
                let (concurrency, rate) = store.limit(name);
                if let Some(most) = concurrency.filter(|_| attempt.end.is_none()) {
                    let holders = store.holders_of(name);
                    ensure!(
                        holders <= most,
                        "with {token:?} the limit {name} has {holders} holders, past {most}"
                    );
                    marks.hit_if(holders == most, Mark::LimitFull);
                }
                let is_start = commit.granted.contains(&token) && view.wall_clocks_agree();
                let Some(rate) = rate.filter(|_| is_start) else { continue };
                let starts = self.starts.entry(name.clone()).or_default();
                starts.push(attempt.started_at);
                starts.sort_unstable();
                let too_close = starts
                    .windows(rate.starts() as usize + 1)
                    .find(|run| run[run.len() - 1] < run[0] + rate.per());
                ensure!(
                    too_close.is_none(),
                    "the limit {name} allows {rate}, and had starts at {too_close:?}"
                );
                marks.hit_if(starts.len() > rate.starts() as usize, Mark::RateSpent);
            }
        }
        Ok(())
    }
}
