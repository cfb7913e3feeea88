//! What the store does with a call that reaches it.

use leasehold_engine::{StoreCall, StoreFault, StoreReply};
use leasehold_record::{Epoch, Seat};

use super::Store;
use crate::facts::{Commit, Provenance};

impl Store {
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
            StoreCall::Register(seen) if (seen.epoch, seen.beat) == (self.seat.epoch, self.seat.beat) => {
                self.seat = Seat { epoch: Epoch(seen.epoch.0 + 1), beat: 0, url: Some(url.into()) };
                StoreReply::Registered(self.seat.epoch)
            }
            StoreCall::Beat(epoch) if epoch == self.seat.epoch => {
                self.seat.beat += 1;
                StoreReply::Done
            }
            StoreCall::Commit(epoch, batch) if epoch == self.seat.epoch => {
                return Ok((StoreReply::Done, Some(self.commit(batch, provenance))));
            }
            // No simulation lasts as long as history is kept.
            StoreCall::Prune(epoch, _) if epoch == self.seat.epoch => StoreReply::Pruned(false),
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
