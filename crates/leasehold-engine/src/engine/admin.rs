//! Pauses, limits and the list of workers.

use std::sync::Arc;
use std::time::Duration;

use leasehold_model::record::{EntryKind, EntryWrite};
use leasehold_model::{Amount, LimitSpec, Worker, WorkerState};

use super::Engine;
use crate::Reply;
use crate::placement::Link;

impl Engine {
    pub(super) fn pause(&mut self, queue: Arc<str>, paused: bool) -> Reply {
        let write =
            EntryWrite { kind: EntryKind::Pause, name: queue.to_string(), body: paused.then(|| "{}".into()) };
        self.changed_pauses.insert(queue.clone(), write);
        if paused {
            self.paused.insert(queue);
        } else {
            self.paused.remove(&queue);
            self.stirred.insert(queue);
        }
        Reply::Done
    }

    pub(super) fn set_limit(&mut self, name: Arc<str>, spec: Option<LimitSpec>) -> Reply {
        self.limits.set(&name, spec);
        self.stir_limit(&name);
        Reply::Limits(vec![self.limits.view(&name)])
    }

    /// For each queue with a task in line, how long the oldest has been ready.
    pub(crate) fn oldest_ready(&self) -> Vec<(String, Duration)> {
        let ages = self
            .lines
            .iter()
            .filter_map(|(queue, line)| Some((queue.to_string(), self.wall.since(line.ages.oldest()?))));
        let mut ages: Vec<_> = ages.collect();
        ages.sort_unstable();
        ages
    }

    pub(super) fn workers(&self) -> Vec<Worker> {
        let views = self.fleet.iter().filter_map(|(_, worker)| {
            let state = match worker.link {
                Link::Away { .. } => WorkerState::Reconnecting,
                _ if self.is_silent(worker) => WorkerState::Silent,
                _ if worker.draining => WorkerState::Draining,
                _ => WorkerState::Connected,
            };
            let mut offer = worker.offer.clone();
            let devices =
                offer.devices.iter().map(|(name, units)| (name.clone(), Amount::from(units.len() as u64)));
            offer.resources.extend(devices);
            Some(Worker::new(worker.holder?.worker, state, worker.leases.len() as u32, offer))
        });
        let mut views: Vec<Worker> = views.collect();
        views.sort_by(|a, b| (&a.name, a.id).cmp(&(&b.name, b.id)));
        views
    }
}
