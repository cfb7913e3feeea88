//! The work that a request can cause outside the commit loop, which parties take in turns.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use leasehold_model::{Refusal, code};

use crate::access::Principal;
use crate::measures::Reads;
use crate::shares::{Pool, Turn, Turns, blocking};

/// A text larger than this is read off the threads that carry heartbeats.
const PARSED_IN_PLACE: usize = 64 << 10;
/// How long a request waits for its turn to scan or to parse.
const PATIENCE: Duration = Duration::from_secs(60);
/// The same for a lookup. Those are quick, so such a wait means that the store hangs.
const LOOKUP_PATIENCE: Duration = Duration::from_secs(10);
/// Stands for no bound on all parties together, where the store's own line for its readers is that.
const ANY: u32 = 1 << 24;

pub(super) struct Costly {
    /// Each may take a core, and a small job may expand to hundreds of megabytes.
    parses: Arc<Turns>,
    /// They leave at least one of the store's four readers to lookups.
    scans: Arc<Turns>,
    lookups: Arc<Turns>,
    /// Workers' lookups, which must not wait behind those of their party's clients.
    lookups_for_grants: Arc<Turns>,
    /// The bytes of large grants, from when they are read until they have been sent.
    pub large_grants: Arc<Turns>,
    /// The same for the answers to attempts' calls. A session sends both, so neither may wait for the other's room.
    pub large_answers: Arc<Turns>,
    /// The bytes of the calls that sessions have in flight.
    pub calls: Arc<Pool>,
    reads: Mutex<Reads>,
}

impl Costly {
    pub(super) fn new() -> Self {
        Self {
            parses: Turns::new(2, 4),
            scans: Turns::new(2, 3),
            lookups: Turns::new(4, ANY),
            lookups_for_grants: Turns::new(4, ANY),
            large_grants: Turns::new(128 << 20, 192 << 20),
            large_answers: Turns::new(128 << 20, 192 << 20),
            calls: Pool::new(256 << 20, "calls of workers under way"),
            reads: Mutex::default(),
        }
    }

    pub(super) async fn parse<T: Send + 'static>(
        &self,
        principal: &Principal,
        bytes: usize,
        read: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        if bytes <= PARSED_IN_PLACE {
            return read();
        }
        let turn = tokio::select! {
            turn = self.parses.take_within(principal.party(), PATIENCE, "jobs and large requests") => turn?,
            refusal = principal.revoked() => return Err(refusal),
        };
        blocking(move || {
            let _turn = turn;
            read()
        })
        .await
    }

    pub(super) async fn turn_to_scan(&self, principal: &Principal) -> Result<Turn, Refusal> {
        let turn = self.scans.take_within(principal.party(), PATIENCE, "lists and counts").await?;
        self.reads().scans += 1;
        Ok(turn)
    }

    /// A lookup may follow a change, so its refusal is not the 429 which says that nothing was done.
    pub(super) async fn turn_to_look_up(
        &self,
        principal: &Principal,
        for_grant: bool,
    ) -> Result<Turn, Refusal> {
        let turns = if for_grant { &self.lookups_for_grants } else { &self.lookups };
        let turn = tokio::time::timeout(LOOKUP_PATIENCE, turns.take(principal.party(), 1)).await;
        let turn =
            turn.map_err(|_| Refusal::new(code::UNAVAILABLE, "the store is slow to answer: try again"))?;
        if for_grant {
            self.reads().for_grants += 1;
        } else {
            self.reads().lookups += 1;
        }
        Ok(turn)
    }

    pub(super) fn reads_so_far(&self) -> Reads {
        *self.reads()
    }

    fn reads(&self) -> MutexGuard<'_, Reads> {
        self.reads.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
