//! Once the faults stop, everything finishes and nothing is left over.

use std::time::Duration;

use super::{Checker, Verdict, View};
use crate::cluster::Cluster;
use crate::env::Party;
use crate::marks::Marks;

/// Enough for the longest fault, and then the largest backlog under the slowest rate.
const PATIENCE: Duration = Duration::from_secs(15 * 60);

pub struct Finishing;

/// The first thing that is still to happen.
pub fn unfinished(cluster: &Cluster) -> Option<String> {
    let store = cluster.store();
    if cluster.env.is_stormy() {
        return Some(String::new());
    }
    let task = || store.live().next().map(|row| format!("{} is {}", row.id(), row.progress.state));
    let job = || store.jobs.values().find(|row| !row.progress.state.is_final());
    let run = || cluster.env.runs.alive().next().map(|run| format!("{:?} is running", run.token()));
    let holder = || {
        (cluster.workers.iter().position(|worker| worker.holds_results()).map(Party::Worker))
            .or(cluster.pollers.iter().position(|poller| poller.holds_results()).map(Party::Poller))
            .or(cluster.clients.iter().position(|client| !client.is_idle()).map(Party::Client))
    };
    (task().or_else(|| job().map(|row| format!("{} is running", row.record.id))).or_else(run))
        .or_else(|| store.schedules().next().map(|(key, _)| format!("schedule {} is not removed", key.name)))
        .or_else(|| holder().map(|party| format!("{party} awaits an answer")))
        .or_else(|| (!cluster.is_serving()).then(|| "no server is active".into()))
}

impl Checker for Finishing {
    fn inspect(&mut self, view: &View, _: &mut Marks) -> Verdict {
        // A time that one wall clock has set may be far off for another.
        let skew = Duration::from_millis(view.env.scene.wall_skew.unsigned_abs());
        if view.now() < view.env.scene.storm + PATIENCE + skew * 4 {
            return Ok(());
        }
        unfinished(view).map_or(Ok(()), |what| Err(format!("long after the last fault, {what}")))
    }
}
