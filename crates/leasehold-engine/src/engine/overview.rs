//! What operators are shown of the whole: the workers, the limits and the oldest waits.

use std::collections::BinaryHeap;
use std::sync::Arc;
use std::time::Duration;

use leasehold_model::{Amount, Limit, Worker, WorkerState, format_duration};
use leasehold_wire::Offer;

use super::Engine;
use crate::placement::{Link, Readiness};

/// The most limits in one reply.
pub(super) const MOST_LIMITS: usize = 10_000;
/// The most queues whose oldest task is reported.
const MOST_AGES: usize = 1000;

impl Engine {
    /// For the queues whose first task in line has been ready for longest, how long that is.
    pub(crate) fn oldest_ready(&self) -> Vec<(String, Duration)> {
        let mut oldest = BinaryHeap::new();
        for (queue, line) in self.lines.iter() {
            oldest.extend(line.oldest().map(|since| (since, queue)));
            if oldest.len() > MOST_AGES {
                oldest.pop();
            }
        }
        let age = |(since, queue): (_, &Arc<str>)| (queue.to_string(), self.clocks.wall().since(since));
        let mut ages: Vec<_> = oldest.into_iter().map(age).collect();
        ages.sort_unstable();
        ages
    }

    /// The bytes that count against `max_unfinished_bytes`.
    pub(crate) fn unfinished_bytes(&self) -> u64 {
        self.ledger.total().bytes + self.ledger.total().errors
    }

    pub(crate) fn suspended(&self) -> u64 {
        self.waits.count
    }

    /// Limits in order of their names. A `viewer` is a tenant, which sees only its own use of them.
    pub(super) fn limits_after(&self, after: &str, most: usize, viewer: Option<&str>) -> Vec<Limit> {
        let most = most.min(MOST_LIMITS);
        let Some(tenant) = viewer else { return self.limits.views(after).take(most).collect() };
        let view = |name: &str| {
            let mut limit = self.limits.view(name);
            let own =
                self.limits.leases(name).filter(|lease| *self.task(lease.seq).profile.tenant == *tenant);
            limit.running = own.count() as u32;
            limit
        };
        self.ledger.limits_of(tenant, after).take(most).map(|name| view(name)).collect()
    }

    fn show_bars(&self, view: &mut Worker) {
        (view.drained, view.resting_until) = (self.roster.is_drained(&view.name), self.rests_until(view.id));
        if view.drained && view.state == WorkerState::Connected {
            view.state = WorkerState::Draining;
        }
        if let Some(until) = view.resting_until {
            let left = format_duration(Duration::from_secs(until.since(self.clocks.wall()).as_secs() + 1));
            let cause = "having failed tasks that others then succeeded at";
            view.problem.get_or_insert(format!("it is resting for another {left}, {cause}"));
        }
    }

    pub(super) fn workers(&self) -> Vec<Worker> {
        let views = self.fleet.iter().filter_map(|(_, worker)| {
            let state = match worker.link() {
                Link::Away { .. } => WorkerState::Reconnecting,
                _ if self.is_silent(worker) => WorkerState::Silent,
                _ if worker.readiness == Readiness::Unsaid => WorkerState::Reconnecting,
                _ if worker.draining => WorkerState::Draining,
                _ => WorkerState::Connected,
            };
            let mut offer = worker.offer().clone();
            let devices =
                offer.devices.iter().map(|(name, units)| (name.clone(), Amount::from(units.len() as u64)));
            offer.resources.extend(devices);
            let mut running = worker.leases.len();
            if running > offer.slots as usize {
                running -= worker.leases.iter().filter(|lease| self.is_ahead(**lease)).count();
            }
            let mut view = offer.into_view(worker.grantee?.worker, state, running as u32);
            let is_upgrading = worker.readiness == Readiness::Upgrading;
            view.problem =
                worker.problem().or(is_upgrading.then_some("it is being upgraded")).map(String::from);
            Some(view)
        });
        let mut views: Vec<Worker> = views.collect();
        let view = |id, offer: Offer| {
            let (running, mut reserved) =
                (self.pollers.leases_of(id).count() as u32, self.pollers.leases_of(id));
            let state = match reserved.any(|lease| self.is_reserved(lease)) {
                true => WorkerState::Reconnecting,
                false => WorkerState::Connected,
            };
            Offer { slots: offer.slots.max(running), ..offer }.into_view(id, state, running)
        };
        views.extend(self.present_pollers().map(|(id, worker, _)| view(id, worker.offer().clone())));
        views.extend(self.pollers_known_by_lease().map(|(id, lease)| {
            let name = self.task(lease.seq).attempt(lease.attempt).worker.to_string();
            view(id, Offer { name, ..Offer::default() })
        }));
        views.iter_mut().for_each(|view| self.show_bars(view));
        views.sort_by(|a, b| (&a.name, a.id).cmp(&(&b.name, b.id)));
        views
    }
}
