//! What the store does with a call that reaches it.

use leasehold_engine::{StoreCall, StoreFault, StoreReply};
use leasehold_record::{Epoch, Seat};

use super::Store;
use crate::facts::{Commit, Provenance};

impl Store {
    /// Whether the seat is still as it was seen, or its server has resigned since.
    fn may_pass(&self, seen: &Seat) -> bool {
        seen.epoch == self.seat.epoch && (self.seat.url.is_none() || seen.beat == self.seat.beat)
    }

    /// Carries out a call of the server at `url`, reloading `page` units at a time. A commit also says what
    /// it changed.
    pub fn call(
        &mut self,
        url: &str,
        call: StoreCall,
        page: usize,
        provenance: Provenance,
    ) -> Result<(StoreReply, Option<Commit>), StoreFault> {
        let reply = match call {
            StoreCall::Observe => StoreReply::Seat(self.seat.clone()),
            StoreCall::Register(seen) if self.may_pass(&seen) => {
                (self.seat.epoch, self.seat.url) = (Epoch(seen.epoch.0 + 1), Some(url.into()));
                StoreReply::Registered(self.seat.epoch)
            }
            StoreCall::Beat(epoch) if epoch == self.seat.epoch => {
                self.seat.beat += 1;
                StoreReply::Done
            }
            StoreCall::Commit(epoch, batch) if epoch == self.seat.epoch => {
                return Ok((StoreReply::Done, Some(self.commit(batch, provenance))));
            }
            StoreCall::Prune(epoch, rule) if epoch == self.seat.epoch => {
                self.prune(&rule);
                StoreReply::Pruned(false)
            }
            StoreCall::Register(_) | StoreCall::Prune(..) | StoreCall::Beat(_) | StoreCall::Commit(..) => {
                return Err(StoreFault::Deposed);
            }
            StoreCall::Resign(epoch) => {
                self.seat.url.take_if(|_| epoch == Some(self.seat.epoch));
                StoreReply::Done
            }
            StoreCall::Recover => StoreReply::Recovery(self.recover()),
            StoreCall::ReloadJobs { after, last } => StoreReply::Page(self.reload_jobs(after, last, page)),
            StoreCall::ReloadTasks { after, last } => StoreReply::Page(self.reload_tasks(after, last, page)),
            StoreCall::Lookup(lookup) => StoreReply::Found(self.lookup(lookup)),
        };
        Ok((reply, None))
    }
}
