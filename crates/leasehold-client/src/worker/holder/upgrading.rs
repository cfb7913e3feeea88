//! Passing the leases to the worker's next build, which takes over its process.
//!
//! The next build is the same incarnation, and its dials count on, so to a server it is a worker that has reconnected. It
//! is given only running attempts. All else is settled first: each report is acknowledged, and each note is stored. A
//! grant that arrives too late is missing from the next hello, and so is taken back at no cost.

use std::time::Duration;

use leasehold_model::Token;
use leasehold_wire::{Abilities, FromWorker};
use serde::{Deserialize, Serialize};

use super::attempts::Running;
use super::{Fence, Grant, Holder, HolderConfig, Link, Mode, in_order};

/// How far the server has been told of an upgrade.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Upgrade {
    Unsaid,
    /// The heartbeat of this number has followed the word, and its answer shows that the word has arrived.
    Said(u64),
    Heard,
}

/// Why the leases cannot be passed on just now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hindrance {
    /// The worker is leaving, and will never be upgraded.
    Leaving,
    /// It may last, and passes sooner while the attempts go on.
    Lasting(&'static str),
    /// It passes within a round trip, once the attempts stand still.
    Brief(&'static str),
}

/// What a holder passes on. Later releases read it, so a field that is added needs a default.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Leases {
    dial: u64,
    server: usize,
    server_abilities: Vec<String>,
    renewed_at: Option<Duration>,
    running: Vec<Lease>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Lease {
    token: Token,
    ttl: Duration,
    times_out_at: Option<Duration>,
    fence: Option<Fence>,
    stored_notes: u64,
}

impl Leases {
    /// The ttl of one of them, and its fence if it is `exclusive`.
    pub(in crate::worker) fn terms_of(&self, token: Token) -> Option<(Duration, Option<Fence>)> {
        let position = self.running.binary_search_by_key(&token, |lease| lease.token).ok()?;
        Some((self.running[position].ttl, self.running[position].fence))
    }
}

impl<G: Grant> Holder<G> {
    /// Has the server give the worker no more work and hold its leases, or calls that off.
    pub fn set_upgrading(&mut self, now: Duration, is_upgrading: bool) {
        if self.upgrade.is_some() != is_upgrading {
            self.upgrade = is_upgrading.then_some(Upgrade::Unsaid);
            if self.link.is_open() {
                self.say_readiness(now);
            }
        }
    }

    /// Whether that is so.
    pub fn is_upgrading(&self) -> bool {
        self.upgrade.is_some()
    }

    /// A server of the first release goes on granting, and holds the leases only for its disconnect grace.
    pub(super) fn say_upgrading(&mut self, now: Duration) {
        let (Some(_), Link::Open(heartbeats)) = (self.upgrade, &mut self.link) else { return };
        let number = heartbeats.beat_early(now);
        self.upgrade = Some(Upgrade::Said(number));
        if self.server_abilities.has(Abilities::UPGRADE) {
            self.send(FromWorker::Upgrading);
        }
        self.send(FromWorker::Heartbeat(number));
    }

    pub(super) fn note_answer(&mut self, heartbeat: u64) {
        if matches!(self.upgrade, Some(Upgrade::Said(number)) if number <= heartbeat) {
            self.upgrade = Some(Upgrade::Heard);
        }
    }

    /// The shortest ttl of its `exclusive` attempts, whose fences do not move while they stand still.
    pub fn shortest_exclusive_ttl(&self) -> Option<Duration> {
        self.running
            .values()
            .filter(|running| running.moving_fence.is_some())
            .map(|running| running.ttl)
            .min()
    }

    /// Whether an attempt waits for the answer to a call, which the next build would not get.
    pub fn has_open_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    /// Why [`Self::carry`] would lose something now.
    pub fn hindrance(&self, now: Duration) -> Option<Hindrance> {
        let notes = || self.contexts.values().map(|context| &context.notes);
        // The next build has half of the ttl to start and to be welcomed.
        let is_near_fence =
            |it: &Running| it.moving_fence.is_some_and(|fence| fence.stop_at < now + it.ttl / 2);
        Some(if self.mode != Mode::Working {
            Hindrance::Leaving
        } else if !self.link.is_open() || self.upgrade != Some(Upgrade::Heard) {
            Hindrance::Lasting("no server answers")
        } else if self.running.values().any(Running::is_stopping) || notes().any(|it| it.refusal.is_some()) {
            Hindrance::Lasting("an attempt has yet to stop")
        } else if self.running.values().any(is_near_fence) {
            Hindrance::Lasting("the lease of an exclusive attempt is not fresh")
        } else if !self.ended.is_empty() {
            Hindrance::Brief("results are on their way to the server")
        } else if notes().any(|notes| !notes.is_delivered() || notes.is_appending()) {
            Hindrance::Brief("saves are on their way to the server")
        } else {
            return None;
        })
    }

    /// What the next build needs. Call it only when there is no hindrance.
    pub fn carry(&self) -> Leases {
        let lease = |token| {
            let Running { ttl, times_out_at, moving_fence: fence, .. } = self.running[&token];
            let stored_notes = self.contexts.get(&token).map_or(0, |context| context.notes.stored);
            Lease { token, ttl, times_out_at, fence, stored_notes }
        };
        Leases {
            dial: self.dialer.number,
            server: self.dialer.server,
            server_abilities: self.server_abilities.iter().map(String::from).collect(),
            renewed_at: self.renewed_at,
            running: in_order(self.running.keys()).into_iter().map(lease).collect(),
        }
    }

    /// A holder that goes on with the leases of the last build, and dials at the first call of [`Self::handle_time`].
    pub fn take_over(config: HolderConfig, now: Duration, leases: Leases) -> Self {
        let mut holder = Self::new(config, now);
        (holder.dialer.number, holder.dialer.server) =
            (leases.dial, leases.server % holder.config.servers.max(1));
        (holder.server_abilities, holder.renewed_at) =
            (leases.server_abilities.into_iter().collect(), leases.renewed_at);
        for Lease { token, ttl, times_out_at, fence, stored_notes } in leases.running {
            holder.begin_running(token, ttl, times_out_at, fence);
            if stored_notes > 0 {
                holder.contexts.entry(token).or_default().notes.go_on_after(stored_notes);
            }
        }
        holder
    }
}
