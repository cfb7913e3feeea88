//! Having the store bring its index up to date, in the time that the server can spare.

use std::time::Duration;

use futures_util::FutureExt;
use leasehold_engine::Role;
use leasehold_record::Epoch;
use tokio::time::{Instant, sleep};

use crate::api::Scope;
use crate::scheduler::Subject;

/// While tasks are being written, each step is followed by a rest of this many times its length, and else of the second.
const BUSY_REST: u32 = 30;
const QUIET_REST: u32 = 1;
/// The least time between two tours, and the rest after one in times its length.
const LEAST_PAUSE: Duration = Duration::from_secs(2);
const TOUR_REST: u32 = 30;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// Runs for as long as the server does.
pub(crate) async fn keep_up(scope: Scope) {
    let mut role = scope.scheduler().role();
    loop {
        let now = role.borrow_and_update().clone();
        let work = async {
            match now {
                Role::Active(epoch) => while_active(&scope, epoch).await,
                _ => std::future::pending().await,
            }
        };
        tokio::select! {
            () = work => {}
            changed = role.changed() => if changed.is_err() { return },
        }
    }
}

async fn while_active(scope: &Scope, epoch: Epoch) {
    let (store, mut writes) = (scope.store_for_upkeep(), scope.scheduler().watch(Subject::AnyTask));
    // A new server has other things to do first.
    let mut pause = LEAST_PAUSE;
    loop {
        let mut is_urgent = rest(scope, pause).await;
        let (mut worked, mut may_be_behind) = (Duration::ZERO, false);
        loop {
            let began = Instant::now();
            let has_more = store.index(epoch).await.unwrap_or_else(|error| {
                tracing::debug!(%error, "the index is left for its next tour");
                may_be_behind = true;
                false
            });
            let (took, is_busy) = (began.elapsed(), writes.changed().now_or_never().is_some());
            (worked, may_be_behind) = (worked + took, may_be_behind || is_busy);
            if !has_more {
                break;
            }
            is_urgent = is_urgent || rest(scope, took * if is_busy { BUSY_REST } else { QUIET_REST }).await;
        }
        pause = (worked * TOUR_REST).clamp(LEAST_PAUSE, LONGEST_PAUSE);
        if !may_be_behind {
            writes.changed().await;
        }
    }
}

/// Says whether a slow search has cut it short.
async fn rest(scope: &Scope, time: Duration) -> bool {
    tokio::select! {
        () = sleep(time.min(LONGEST_PAUSE)) => false,
        () = scope.store_for_upkeep().index_is_missed() => true,
    }
}
