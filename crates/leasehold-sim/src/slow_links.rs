//! A worker's link while it is slow, with large reports and grants on it.
//!
//! The link's buffer never fills, so whatever is sent waits behind all that was sent before. What keeps that short
//! is the real [`Pace`]. The pieces themselves are models, and a message arrives after its last.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use leasehold_model::Token;
use leasehold_wire::{FromWorker, Pace, Parcel, ToWorker};

use crate::env::Party;
use crate::network::Packet;

const BYTES_PER_SECOND: u32 = 125_000;
const LARGE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct SlowLinks {
    /// Until when half the reports and grants that a worker's link is first given are large.
    large_until: BTreeMap<Party, Duration>,
    /// Those stay large, however often they are sent.
    large: BTreeSet<(Party, Token)>,
    /// When a worker's link will have carried all that it has been given, upwards (true) and downwards.
    free_at: BTreeMap<(Party, bool), Duration>,
}

/// The worker's link that joins these two, if one does, and whether this is its upward direction.
fn link(from: Party, to: Party) -> Option<(Party, bool)> {
    match (from, to) {
        (Party::Worker(_), _) => Some((from, true)),
        (_, Party::Worker(_)) => Some((to, false)),
        _ => None,
    }
}

impl SlowLinks {
    pub fn load(&mut self, worker: Party, until: Duration) {
        self.large_until.insert(worker, until);
    }

    /// When this worker's link last carried something large.
    pub fn busy_until(&self, worker: Party) -> Duration {
        let free_at = |upwards| self.free_at.get(&(worker, upwards)).copied().unwrap_or_default();
        free_at(true).max(free_at(false))
    }

    /// The bytes of a packet, if they are enough to count.
    pub fn weigh(&mut self, now: Duration, from: Party, to: Party, packet: &Packet) -> usize {
        let token = match packet {
            Packet::Up(FromWorker::Report(report)) => report.token,
            Packet::Down(ToWorker::Grant(grant)) => grant.terms.token,
            _ => return 0,
        };
        if link(from, to).is_some_and(|(worker, _)| self.large_until.get(&worker) > Some(&now))
            && token.secret[0].is_multiple_of(2)
        {
            self.large.insert((from, token));
        }
        if link(from, to).is_some() && self.large.contains(&(from, token)) { LARGE_BYTES } else { 0 }
    }

    /// When so many bytes, sent now, will have crossed.
    pub fn cross(&mut self, now: Duration, from: Party, to: Party, bytes: usize) -> Duration {
        let Some(link) = link(from, to) else { return now };
        let begins = self.free_at.get(&link).map_or(now, |&at| at.max(now));
        let ends = begins + Duration::from_secs(bytes as u64) / BYTES_PER_SECOND;
        if bytes > 0 {
            self.free_at.insert(link, ends);
        }
        ends
    }
}

/// What one end of a session has yet to send.
#[derive(Default)]
pub struct Backlog {
    pace: Pace,
    /// Each with the bytes of it that have yet to go.
    waiting: VecDeque<(Packet, usize)>,
    under_way: VecDeque<Parcel>,
}

impl Backlog {
    /// Gives a packet back if it need not wait.
    pub fn admit(&mut self, packet: Packet, bytes: usize) -> Option<Packet> {
        let keeps_its_place = match &packet {
            Packet::Up(message) => !matches!(message, FromWorker::Heartbeat(_)),
            Packet::Down(message) => !matches!(message, ToWorker::HeartbeatAck(_)),
            _ => false,
        };
        if !keeps_its_place || (bytes == 0 && self.waiting.is_empty()) {
            return Some(packet);
        }
        self.waiting.push_back((packet, bytes));
        None
    }

    /// How long a slow link would take for what has yet to go.
    pub fn time_to_send(&self) -> Duration {
        Duration::from_secs(self.waiting.iter().map(|(_, bytes)| *bytes as u64).sum()) / BYTES_PER_SECOND
    }

    pub fn take_receipt(&mut self, now: Duration) {
        if let Some(parcel) = self.under_way.pop_front() {
            self.pace.arrived(now, parcel);
        }
    }

    /// The next packet that may go.
    pub fn release(&mut self, now: Duration) -> Option<Packet> {
        let (_, left) = self.waiting.front_mut()?;
        if *left == 0 {
            return self.waiting.pop_front().map(|(packet, _)| packet);
        }
        let bytes = self.pace.room(now)?.min(*left);
        *left -= bytes;
        self.under_way.push_back(self.pace.send(now, bytes));
        Some(Packet::Piece(bytes))
    }
}
