//! No task waits without a reason: one that could start does not stay ready beside a worker with room for it.

use std::collections::BTreeMap;
use std::time::Duration;

use leasehold_model::{TaskId, TaskState};

use super::{Checker, Verdict, View, capacity, serial};
use crate::clock::at_most;
use crate::env::Party;
use crate::facts::Commit;
use crate::marks::Marks;
use crate::store::{Store, TaskRow};

const PATIENCE: Duration = Duration::from_secs(3);
const MOST_SPELLS: u32 = 30;
/// A rest is timed on the lease clock, which stands still while its server does.
const LONGEST_STALL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Idleness {
    /// Since when each worker could have taken each task, with no change to the store.
    since: BTreeMap<(usize, TaskId), Duration>,
}

fn is_free_to_start(store: &Store, row: &TaskRow) -> bool {
    let has_room = |name: &String| match store.limit(name) {
        (most, None) => most.is_none_or(|most| store.holders_of(name) < most),
        (_, Some(_)) => false,
    };
    row.progress.state == TaskState::Ready
        && row.progress.open_attempts().next().is_none()
        && !row.awaits_cache()
        && !store.is_paused(row.spec().queue_or_default())
        && row.spec().limits.iter().all(has_room)
        && serial::rivals(store, row).next().is_none()
}

impl Checker for Idleness {
    fn committed(&mut self, _: &View, _: &Commit, _: &mut Marks) -> Verdict {
        self.since.clear();
        Ok(())
    }

    fn inspect(&mut self, view: &View, _: &mut Marks) -> Verdict {
        let (store, now) = (view.store(), view.now());
        let known = std::mem::take(&mut self.since);
        for (number, worker) in view.workers.iter().enumerate() {
            let (party, offer) = (Party::Worker(number), &view.env.scene.workers[number].offer);
            if !worker.is_working() || worker.holds_results() || now < view.in_touch_from(party) {
                continue;
            }
            let may_rest = view
                .history
                .rests_until
                .get(&offer.name)
                .is_some_and(|until| now < view.steady_since().max(*until) + LONGEST_STALL);
            if may_rest || store.is_drained(&offer.name) {
                continue;
            }
            // A retry waits for another worker for a bounded time.
            let patience = at_most(view.history.settings.retry_patience * MOST_SPELLS);
            let patience_for = |row: &TaskRow| {
                let has_failed_here = row.attempts().any(|it| *it.worker == offer.name && it.end.is_some());
                PATIENCE + if has_failed_here { patience } else { Duration::ZERO }
            };
            let busy = view.busy_slots(number);
            // Room may be kept for a large task, and tasks that may have killed a worker are kept apart.
            let fits = |row: &TaskRow| {
                let is_plain = row.spec().resources.is_empty() && row.progress.losses == 0;
                busy < if is_plain { offer.slots as usize } else { 1 } && capacity::suits(offer, row.spec())
            };
            for row in store.live().filter(|row| fits(row) && is_free_to_start(store, row)) {
                let key = (number, row.id());
                let since = *self.since.entry(key).or_insert(*known.get(&key).unwrap_or(&now));
                ensure!(
                    now < since + patience_for(row),
                    "{} has been ready, and {party} free, since {since:?}",
                    row.id()
                );
            }
        }
        Ok(())
    }
}
