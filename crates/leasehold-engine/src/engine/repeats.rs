//! Carrying out a request once, however often and in whatever order its copies arrive.
//!
//! A client names each submit, and the name is stored with what the submit made. A repeat is looked up in
//! the store. A first copy is not, which spares nearly every submit a read. That would be wrong if the
//! repeat got there first:
//!
//! 1. A client sends the submit `r1`, which is held up in a standby that forwards it.
//! 2. It hears nothing, and sends `r1` again, marked as a repeat. The lookup finds nothing, so task 7 is made.
//! 3. The first copy arrives. It is not looked up, and would make task 8.
//!
//! So a repeat that finds nothing is an **overtaker**, and stays in memory for as long as a request may be
//! repeated. At step 3 the first copy finds it there, and is answered with task 7. Overtakers are marked in
//! the store, and a new server loads them before it serves, since step 3 may happen there.

use std::collections::BTreeMap;
use std::time::Duration;

use leasehold_model::{Refusal, Timestamp, code};
use leasehold_record::{Receipt, RequestKey, RequestRecord};

use super::Engine;
use crate::{RequestId, Sent};

/// How long a submit can be repeated without creating anything twice.
pub(super) const REQUESTS_LAST: Duration = Duration::from_secs(3600);
/// Repeats are rare, unless a client calls every request one. Then it has no first copies to fear.
const MOST_OVERTAKERS: usize = 100_000;

/// The requests that have been carried out, and that a lookup would not or could not find.
pub(super) struct Requests {
    overtakers: BTreeMap<RequestKey, RequestRecord>,
    /// Those carried out since the last batch was sealed.
    unsaved: BTreeMap<RequestKey, RequestRecord>,
}

impl Requests {
    pub(super) fn new(overtakers: Vec<RequestRecord>) -> Self {
        let overtakers = overtakers.into_iter().map(|record| (record.key.clone(), record)).collect();
        Self { overtakers, unsaved: BTreeMap::new() }
    }

    fn get(&self, key: &RequestKey) -> Option<&RequestRecord> {
        self.overtakers.get(key).or_else(|| self.unsaved.get(key))
    }

    fn add(&mut self, id: RequestId, receipt: Receipt, at: Timestamp) -> &RequestRecord {
        let RequestId { key, digest, sent } = id;
        let overtook = sent == Sent::Again && self.overtakers.len() < MOST_OVERTAKERS;
        let record = RequestRecord { key: key.clone(), digest, at, overtook, receipt };
        if overtook {
            self.overtakers.insert(key.clone(), record.clone());
        }
        self.unsaved.entry(key).or_insert(record)
    }

    pub(super) fn forget_old(&mut self, now: Timestamp) {
        self.overtakers.retain(|_, record| now.since(record.at) < REQUESTS_LAST);
    }

    pub(super) fn take_writes(&mut self) -> Vec<RequestRecord> {
        std::mem::take(&mut self.unsaved).into_values().collect()
    }
}

impl Engine {
    /// Carries out a submit, unless a copy of it has been.
    pub(super) fn once(
        &mut self,
        id: Option<RequestId>,
        create: impl FnOnce(&mut Self) -> Result<Receipt, Refusal>,
    ) -> Result<Receipt, Refusal> {
        let Some(id) = id else { return create(self) };
        match self.requests.get(&id.key).or_else(|| self.lookups.request(&id.key)) {
            Some(earlier) if earlier.digest == id.digest => Ok(earlier.receipt.clone()),
            Some(_) => {
                let name = &id.key.id;
                let message =
                    format!("the request id {name:?} was used for a different request: use a new one");
                Err(Refusal::new(code::CONFLICT, message))
            }
            None => {
                let receipt = create(self)?;
                self.lookups.note_request(self.requests.add(id, receipt.clone(), self.clocks.wall()));
                Ok(receipt)
            }
        }
    }
}
