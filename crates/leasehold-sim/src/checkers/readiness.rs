//! A worker gets no grant before it has shown that it was welcomed, nor while it says that it cannot start any.

use std::collections::BTreeMap;
use std::time::Duration;

use leasehold_engine::{Input, SessionId};
use leasehold_model::WorkerId;
use leasehold_wire::{Dial, FromWorker};

use super::{Checker, Verdict, View};
use crate::facts::{Commit, Fact};
use crate::marks::{Mark, Marks};

#[derive(Default)]
pub struct Readiness {
    sessions: BTreeMap<SessionId, (WorkerId, Dial)>,
    unready_since: BTreeMap<(WorkerId, Dial), Duration>,
}

impl Checker for Readiness {
    fn observe(&mut self, view: &View, fact: &Fact, marks: &mut Marks) -> Verdict {
        let Fact::Heard(_, Input::Message(session, message)) = fact else { return Ok(()) };
        match (message, self.sessions.get(session)) {
            (FromWorker::Hello(hello), _) => {
                self.sessions.insert(*session, (hello.worker, hello.dial));
                self.unready_since.insert((hello.worker, hello.dial), view.now());
            }
            (FromWorker::Readiness(Some(_)), Some(&who)) => {
                self.unready_since.entry(who).or_insert(view.now());
                marks.hit(Mark::WorkerUnfit);
            }
            (FromWorker::Readiness(None), Some(who)) => _ = self.unready_since.remove(who),
            _ => {}
        }
        Ok(())
    }

    fn committed(&mut self, view: &View, commit: &Commit, _: &mut Marks) -> Verdict {
        for &token in &commit.granted {
            let grantee = view.store().lease(token).1.grantee;
            let since = grantee.and_then(|grantee| self.unready_since.get(&(grantee.worker, grantee.dial)));
            ensure!(
                since.is_none_or(|&since| since >= commit.provenance.decided_after),
                "{token:?} went to a worker that has not been ready since {since:?}"
            );
        }
        Ok(())
    }
}
