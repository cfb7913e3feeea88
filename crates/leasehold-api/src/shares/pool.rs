//! A bound that refuses.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;
use leasehold_model::{Refusal, code};

use super::Party;

/// An amount of something, which is twice what one party may hold.
///
/// A party never gets more than it leaves free, so there is always something for the next. Of a pool of
/// 200, the first to take all that it can has 100, the second 50 and the third 25; three that take side by
/// side have 50 each.
pub struct Pool {
    share: usize,
    /// Completes "too many".
    what: &'static str,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    all: usize,
    by_party: HashMap<Party, usize>,
}

/// A part of a [`Pool`], which goes back when this is dropped.
pub struct Charge {
    pool: Arc<Pool>,
    party: Party,
    amount: usize,
}

impl Pool {
    /// A pool of which one party may hold `share`.
    pub fn new(share: usize, what: &'static str) -> Arc<Self> {
        Arc::new(Self { share, what, held: Mutex::default() })
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes this much, if the party has room for it.
    pub fn take(self: &Arc<Self>, party: &Party, amount: usize) -> Result<Charge, Refusal> {
        let mut held = self.held();
        self.check_room(&held, party, amount)?;
        Ok(self.charge(&mut held, party, amount))
    }

    /// Takes this much even if there is no room, for what must not be refused.
    pub fn overdraw(self: &Arc<Self>, party: &Party, amount: usize) -> Charge {
        self.charge(&mut self.held(), party, amount)
    }

    /// Refuses a party that holds more than half of its share.
    pub fn check_half_free(&self, party: &Party) -> Result<(), Refusal> {
        let own = self.held().by_party.get(party).copied().unwrap_or(0);
        if own > self.share / 2 { Err(self.refusal(party.as_subject())) } else { Ok(()) }
    }

    fn check_room(&self, held: &Held, party: &Party, amount: usize) -> Result<(), Refusal> {
        let wanted = held.by_party.get(party).copied().unwrap_or(0).saturating_add(amount);
        if wanted > self.share {
            Err(self.refusal(party.as_subject()))
        } else if wanted > self.share.saturating_mul(2).saturating_sub(held.all) {
            Err(self.refusal("the server"))
        } else {
            Ok(())
        }
    }

    fn refusal(&self, subject: &str) -> Refusal {
        Refusal::new(code::OVERLOADED, format!("{subject} has too many {}: try again shortly", self.what))
    }

    fn charge(self: &Arc<Self>, held: &mut Held, party: &Party, amount: usize) -> Charge {
        held.all += amount;
        *held.by_party.entry(party.clone()).or_default() += amount;
        Charge { pool: self.clone(), party: party.clone(), amount }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let mut held = self.pool.held();
        held.all -= self.amount;
        if let Some(own) = held.by_party.get_mut(&self.party) {
            *own -= self.amount;
            if *own == 0 {
                held.by_party.remove(&self.party);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_party_leaves_as_much_as_it_takes_and_is_forgotten_when_it_has_nothing() {
        let pool = Pool::new(100, "things");
        let all_it_can = |name: &str| {
            let party = Party::Tenant(name.into());
            std::iter::from_fn(|| pool.take(&party, 1).ok()).collect::<Vec<_>>()
        };
        let taken = ["a", "b", "c"].map(all_it_can);
        assert_eq!(taken.each_ref().map(Vec::len), [100, 50, 25]);
        drop(taken);
        let held = pool.held();
        assert_eq!((held.all, held.by_party.len()), (0, 0));
    }
}
