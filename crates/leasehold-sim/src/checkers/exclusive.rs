//! The processes of `exclusive` tasks really keep apart: from the task's other attempts, from their series,
//! and within their limits. Only the runs of a worker that died with its keeper are exempt.

use std::collections::BTreeMap;

use leasehold_engine::{Input, Request};

use super::{Checker, Verdict, View, serial};
use crate::facts::Fact;
use crate::marks::Marks;

#[derive(Default)]
pub struct Exclusive {
    /// The most that each limit has ever allowed.
    widest: BTreeMap<String, u32>,
}

impl Checker for Exclusive {
    fn observe(&mut self, view: &View, fact: &Fact, _: &mut Marks) -> Verdict {
        let run = match fact {
            &Fact::Started { run, .. } if view.env.runs[run].grant.terms.exclusive => &view.env.runs[run],
            Fact::Heard(_, Input::Request(_, Request::SetLimit(name, Some(spec)))) => {
                let widest = self.widest.entry(name.clone()).or_insert(1);
                *widest = spec.concurrency.unwrap_or(u32::MAX).max(*widest);
                return Ok(());
            }
            _ => return Ok(()),
        };
        let (token, row) = (run.token(), view.store().lease(run.token()).0);
        let others = view.env.runs.alive().filter(|other| other.grant.terms.exclusive && !other.orphaned);
        let others = others.map(|other| other.token()).filter(|&other| other != token);
        let others: Vec<_> = others.map(|other| (other, view.store().lease(other).0)).collect();
        for &(other, its_row) in &others {
            ensure!(other.task != token.task, "{token:?} started while {other:?} was running");
            ensure!(!serial::share_series(row, its_row), "{token:?} started beside {other:?}, of its series");
        }
        for name in &row.spec().limits {
            let running =
                others.iter().filter(|(_, other)| other.spec().limits.contains(name)).count() as u32;
            let most = self.widest.get(name).copied().unwrap_or(1);
            ensure!(running < most, "{token:?} started beside {running} others under the limit {name}");
        }
        Ok(())
    }
}
