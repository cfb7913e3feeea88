//! Connections that keep their order, and that can be slow, cut or silent.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use leasehold_engine::{Grant, Reply, Request};
use leasehold_model::Refusal;
use leasehold_wire::{FromWorker, ToWorker};

use crate::env::{Cue, Env, Event, Party};
use crate::marks::Mark;
use crate::slow_links::{Backlog, SlowLinks};

/// The longest that a packet waits to be sent again after a partition has healed.
pub const RETRANSMIT: Duration = Duration::from_millis(1500);

pub enum Packet {
    /// The server's machine has accepted the connection.
    Accepted,
    /// The active server has read the hello.
    Taken,
    /// So many bytes of something large.
    Piece(usize),
    /// A piece has arrived.
    Receipt,
    Up(FromWorker),
    Down(ToWorker<Grant>),
    Request(Request),
    Reply(Result<Reply, Refusal>),
    /// From a standby: the worker has closed the stream that it was forwarding.
    WorkerHungUp,
    /// The last packet, with the server's reason if it gave one.
    Closed(Option<Refusal>),
}

/// One end of a connection. The caller's has an even number, and the server's the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct End(pub u64);

impl End {
    pub fn is_callers(self) -> bool {
        self.0.is_multiple_of(2)
    }

    fn peer(self) -> Self {
        Self(self.0 ^ 1)
    }
}

/// An end that its party has not closed.
struct Socket {
    party: Party,
    peer: Party,
    /// On their way to it. Each has an [`Event::Arrival`].
    packets: VecDeque<Packet>,
    /// Nothing more reaches it.
    deaf: bool,
    backlog: Backlog,
}

#[derive(Default)]
pub struct Network {
    sockets: BTreeMap<End, Socket>,
    listening: BTreeSet<usize>,
    /// Until when nothing leaves a machine, and until when nothing reaches it.
    mute_until: BTreeMap<Party, Duration>,
    deaf_until: BTreeMap<Party, Duration>,
    pub slow: SlowLinks,
    /// For an end at a standby, the one by which that forwards what arrives.
    pub onward: BTreeMap<End, End>,
    /// Until when a worker's proxy refuses its connections.
    pub proxy_away_until: BTreeMap<Party, Duration>,
    /// Until when servers are too busy to read hellos promptly, or to answer them at all.
    pub rush_until: Duration,
}

impl Network {
    /// When all that has been sent to or by a worker will have crossed its link. Here a standby takes in a large grant
    /// whole, so that goes on crossing when the connection behind the standby has gone silent.
    pub fn drained_at(&self, worker: Party) -> Duration {
        let towards = self.sockets.values().filter(|socket| socket.peer == worker);
        self.slow.busy_until(worker) + towards.map(|socket| socket.backlog.time_to_send()).sum()
    }

    pub fn listen(&mut self, server: usize) {
        self.listening.insert(server);
    }

    /// Who is at the other end.
    pub fn peer_of(&self, end: End) -> Option<Party> {
        Some(self.sockets.get(&end)?.peer)
    }

    /// The callers' ends of all connections, with the callers.
    pub fn callers(&self) -> impl Iterator<Item = (End, Party)> {
        self.sockets.iter().filter(|(end, _)| end.is_callers()).map(|(&end, socket)| (end, socket.party))
    }

    pub fn cut_off(&mut self, machine: Party, outgoing: bool, incoming: bool, until: Duration) {
        for (cut, times) in [(outgoing, &mut self.mute_until), (incoming, &mut self.deaf_until)] {
            if cut {
                times.entry(machine).and_modify(|known| *known = until.max(*known)).or_insert(until);
            }
        }
    }

    fn is_dead_end(&self, end: End) -> bool {
        self.onward.get(&end).is_some_and(|onward| self.sockets.get(onward).is_none_or(|socket| socket.deaf))
    }

    fn blocked_until(&self, from: Party, to: Party) -> Option<Duration> {
        self.mute_until.get(&from.machine()).max(self.deaf_until.get(&to.machine())).copied()
    }
}

impl Env {
    /// Opens a connection, on which the caller may send at once.
    pub fn connect(&mut self, caller: Party, server: usize) -> End {
        let end = End(self.fresh_id() * 2);
        let socket = |party, peer| Socket {
            party,
            peer,
            packets: VecDeque::new(),
            deaf: false,
            backlog: Backlog::default(),
        };
        self.network.sockets.insert(end, socket(caller, Party::Server(server)));
        let is_refused = self.network.proxy_away_until.get(&caller) > Some(&self.now);
        self.marks.hit_if(is_refused, Mark::ProxyRefusedDial);
        if self.network.listening.contains(&server) && !is_refused {
            self.network.sockets.insert(end.peer(), socket(Party::Server(server), caller));
            self.post(end, Packet::Accepted);
        } else {
            self.post(end, Packet::Closed(None));
        }
        end
    }

    /// Makes a request. The caller gets a reply, or hears within `patience` that the connection closed.
    pub fn call(&mut self, caller: Party, server: usize, request: Request, patience: Duration) -> End {
        let end = self.connect(caller, server);
        self.send(end, Packet::Request(request));
        self.schedule(self.now + patience, Event::CallExpires(end));
        end
    }

    pub fn send(&mut self, from: End, packet: Packet) {
        let Some(socket) = self.network.sockets.get_mut(&from) else { return };
        let bytes = self.network.slow.weigh(self.now, socket.party, socket.peer, &packet);
        match socket.backlog.admit(packet, bytes) {
            Some(packet) => self.post(from.peer(), packet),
            None => self.send_backlog(from),
        }
    }

    fn send_backlog(&mut self, from: End) {
        let mut follows_pieces = false;
        while let Some(packet) =
            self.network.sockets.get_mut(&from).and_then(|it| it.backlog.release(self.now))
        {
            self.marks.hit_if(follows_pieces && matches!(packet, Packet::Up(_)), Mark::LargeReportCrossed);
            self.marks.hit_if(follows_pieces && matches!(packet, Packet::Down(_)), Mark::LargeGrantCrossed);
            follows_pieces = matches!(packet, Packet::Piece(_));
            self.post(from.peer(), packet);
        }
    }

    /// What this end has sent still arrives.
    pub fn close(&mut self, end: End, refusal: Option<Refusal>) {
        self.send(end, Packet::Closed(refusal));
        self.network.sockets.remove(&end);
    }

    /// Closes all that a process had open when it ended. Some of its last packets may never leave.
    pub fn close_all(&mut self, party: Party) {
        if let Party::Server(server) = party {
            self.network.listening.remove(&server);
        }
        self.frozen_until.remove(&party);
        let sockets = self.network.sockets.iter().filter(|(_, socket)| socket.party == party);
        for end in sockets.map(|(&end, _)| end).collect::<Vec<_>>() {
            if let Some(peer) = self.network.sockets.get_mut(&end.peer()) {
                peer.packets.truncate(self.dice.roll(0..=peer.packets.len()));
            }
            self.close(end, None);
        }
    }

    /// Breaks a connection in the middle, and tells the caller, the server, both or neither.
    pub fn sever(&mut self, callers_end: End, tell_caller: bool, tell_server: bool) {
        // Breaking it again would lose the news of the first break.
        if self.network.sockets.get(&callers_end).is_some_and(|socket| socket.deaf) {
            return;
        }
        for (end, tell) in [(callers_end, tell_caller), (callers_end.peer(), tell_server)] {
            if let Some(socket) = self.network.sockets.get_mut(&end) {
                socket.packets.clear();
            }
            if tell {
                self.post(end, Packet::Closed(None));
            }
            if let Some(socket) = self.network.sockets.get_mut(&end) {
                socket.deaf = true;
            }
        }
    }

    fn post(&mut self, to: End, packet: Packet) {
        if let Some(socket) = self.network.sockets.get_mut(&to).filter(|socket| !socket.deaf) {
            let bytes = if let Packet::Piece(bytes) = packet { bytes } else { 0 };
            socket.packets.push_back(packet);
            let at = self.network.slow.cross(self.now, socket.peer, socket.party, bytes)
                + self.dice.up_to(self.scene.network_latency);
            self.schedule(at, Event::Arrival(to));
        }
    }

    /// Handles an [`Event::Arrival`], and gives the packet if its party can take it now.
    pub fn arrive(&mut self, end: End) -> Option<(Party, Cue)> {
        let &Socket { party, peer, .. } = self.network.sockets.get(&end)?;
        let healed = self.network.blocked_until(peer, party).filter(|&until| until > self.now);
        let healed = healed.map(|until| until + self.dice.up_to(RETRANSMIT));
        if let Some(later) = healed.or_else(|| self.thaw_of(party)).or_else(|| self.delay_in_rush(end)) {
            self.schedule(later, Event::Arrival(end));
            return None;
        }
        let packet = self.network.sockets.get_mut(&end)?.packets.pop_front()?;
        match packet {
            Packet::Closed(_) => _ = self.network.sockets.remove(&end),
            // A receipt is the active server's word, which a standby cannot give in its place.
            Packet::Piece(_) if self.network.is_dead_end(end) => {}
            Packet::Piece(_) => self.post(end.peer(), Packet::Receipt),
            Packet::Receipt => {
                self.network.sockets.get_mut(&end)?.backlog.take_receipt(self.now);
                self.send_backlog(end);
            }
            _ => {}
        }
        let is_of_use = !matches!((&packet, party), (Packet::Receipt, Party::Server(_)));
        is_of_use.then_some((party, Cue::Packet(end, packet)))
    }

    /// When the next packet for this end is due instead, if the rush holds it up.
    fn delay_in_rush(&mut self, end: End) -> Option<Duration> {
        let until = Some(self.network.rush_until).filter(|&until| until > self.now)?;
        match self.network.sockets.get(&end)?.packets.front()? {
            Packet::Taken => Some(until),
            Packet::Up(FromWorker::Hello(_)) if self.dice.percent(50) => Some(until),
            _ => None,
        }
    }

    /// Handles an [`Event::CallExpires`].
    pub fn expire(&mut self, end: End) {
        if let Some(party) = self.network.sockets.get(&end).map(|socket| socket.party) {
            self.close(end, None);
            self.cue(party, Duration::ZERO, Cue::Packet(end, Packet::Closed(None)));
        }
    }
}
