//! A bound that makes its callers wait.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use foldhash::HashMap;
use leasehold_model::{Refusal, code};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Party;

/// Work of which only so much may go on at once: for one party, and for all.
///
/// A caller first waits behind its own party, and only then joins the line for the whole. So however much
/// one party has asked for, another finds no more than that party's share ahead of it.
pub(crate) struct Turns {
    share: u32,
    all: Arc<Semaphore>,
    /// Each party that has a turn or waits for one, with the number of those.
    parties: Mutex<HashMap<Party, (Arc<Semaphore>, usize)>>,
}

/// Leave to go ahead, until it is dropped.
pub struct Turn {
    permits: [OwnedSemaphorePermit; 2],
    _member: Member,
}

/// Keeps a party's entry.
struct Member {
    turns: Arc<Turns>,
    party: Party,
}

impl Turns {
    pub(crate) fn new(share: u32, all: u32) -> Arc<Self> {
        Arc::new(Self { share, all: Arc::new(Semaphore::new(all as usize)), parties: Mutex::default() })
    }

    fn parties(&self) -> MutexGuard<'_, HashMap<Party, (Arc<Semaphore>, usize)>> {
        self.parties.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for a turn at this much of the work. More than a share counts as a share.
    pub(crate) async fn take(self: &Arc<Self>, party: &Party, amount: usize) -> Turn {
        const OPEN: &str = "the semaphores are never closed";
        let amount = amount.min(self.share as usize) as u32;
        let own = {
            let mut parties = self.parties();
            let new = || (Arc::new(Semaphore::new(self.share as usize)), 0);
            let (own, members) = parties.entry(party.clone()).or_insert_with(new);
            *members += 1;
            own.clone()
        };
        let member = Member { turns: self.clone(), party: party.clone() };
        let own = own.acquire_many_owned(amount).await.expect(OPEN);
        let all = self.all.clone().acquire_many_owned(amount).await.expect(OPEN);
        Turn { permits: [own, all], _member: member }
    }

    /// Waits for a turn at one piece of the work, but not for ever. `what` completes "too many".
    pub(crate) async fn take_within(
        self: &Arc<Self>,
        party: &Party,
        patience: Duration,
        what: &str,
    ) -> Result<Turn, Refusal> {
        tokio::time::timeout(patience, self.take(party, 1)).await.map_err(|_| {
            let message = format!("{} has too many {what} under way: try again shortly", party.as_subject());
            Refusal::new(code::OVERLOADED, message)
        })
    }
}

impl Turn {
    /// Gives back all but this much, once the size of the work is known.
    pub(crate) fn shrink_to(&mut self, amount: usize) {
        for permit in &mut self.permits {
            drop(permit.split(permit.num_permits().saturating_sub(amount)));
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let mut parties = self.turns.parties();
        if let Some((_, members)) = parties.get_mut(&self.party) {
            *members -= 1;
            if *members == 0 {
                parties.remove(&self.party);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_party_does_not_wait_behind_anothers_backlog() {
        let turns = Turns::new(2, 3);
        let [a, b, c] = ["a", "b", "c"].map(|name| Party::Tenant(name.into()));
        let mut backlog: Vec<_> = (0..100).map(|_| Box::pin(turns.take(&a, 1))).collect();
        let mut going: Vec<Turn> = backlog.iter_mut().filter_map(|turn| turn.now_or_never()).collect();
        assert_eq!(going.len(), 2);
        let second = turns.take(&b, 1).now_or_never().expect("one turn is left for others");

        let mut third = Box::pin(turns.take(&c, 1));
        assert!((&mut third).now_or_never().is_none());
        going.pop();
        assert!((&mut backlog[2]).now_or_never().is_none(), "the next turn is the third party's");
        assert!(third.now_or_never().is_some());

        drop((backlog, going, second));
        assert!(turns.parties().is_empty());
    }

    #[test]
    fn a_turn_that_shrinks_makes_room() {
        let turns = Turns::new(10, 20);
        let mut whole = turns.take(&Party::Admin, 1000).now_or_never().unwrap();
        whole.shrink_to(4);
        assert!(turns.take(&Party::Admin, 7).now_or_never().is_none());
        assert!(turns.take(&Party::Admin, 6).now_or_never().is_some());
    }
}
