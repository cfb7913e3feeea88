//! Pauses, limits, tokens and the list of workers.

use std::sync::Arc;
use std::time::Duration;

use leasehold_model::limits::API_TOKENS;
use leasehold_model::{Amount, LimitSpec, Refusal, Worker, WorkerState, code};
use leasehold_record::{EntryKind, EntryWrite};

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

    pub(super) fn add_token(&mut self, name: String, record: String) -> Result<(), Refusal> {
        if self.tokens.len() >= API_TOKENS {
            return Err(Refusal::new(
                code::TOO_LARGE,
                format!("there are {API_TOKENS} tokens already: revoke some"),
            ));
        }
        if !self.tokens.insert(name.clone()) {
            let message =
                format!("there is a token named {name:?} already: revoke it, or choose another name");
            return Err(Refusal::new(code::CONFLICT, message));
        }
        self.changed_tokens.insert(name, Some(record));
        Ok(())
    }

    pub(super) fn remove_token(&mut self, name: String) -> Result<(), Refusal> {
        if !self.tokens.remove(&name) {
            return Err(Refusal::new(code::NOT_FOUND, format!("there is no token named {name:?}")));
        }
        self.changed_tokens.insert(name, None);
        Ok(())
    }

    pub(super) fn take_token_writes(&mut self) -> impl Iterator<Item = EntryWrite> + use<> {
        let changed = std::mem::take(&mut self.changed_tokens).into_iter();
        changed.map(|(name, body)| EntryWrite { kind: EntryKind::Token, name, body })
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
            Some(offer.into_view(worker.holder?.worker, state, worker.leases.len() as u32))
        });
        let mut views: Vec<Worker> = views.collect();
        views.sort_by(|a, b| (&a.name, a.id).cmp(&(&b.name, b.id)));
        views
    }
}
