//! The connection: dialling, the greeting, heartbeats, and noticing a silent server.

use std::collections::VecDeque;
use std::time::Duration;

use leasehold_model::{Refusal, code};
use leasehold_wire::{Abilities, Dial, FromWorker, HEARTBEATS_PER_TTL, Hello, ToWorker};

use super::dialer::LONGEST_PATIENCE;
use super::{Action, Ahead, Fatal, Grant, Holder, Mode};

/// A server that has sent nothing through this many intervals, each begun by a heartbeat, is given up.
const SILENT_INTERVALS: u32 = 2;
/// The answer to a heartbeat older than this many renews nothing.
const REMEMBERED_HEARTBEATS: usize = 16;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(1);

#[derive(Debug)]
pub(super) enum Link {
    Down {
        dial_at: Duration,
    },
    Connecting {
        give_up_at: Duration,
    },
    Greeting {
        give_up_at: Duration,
        sent_at: Duration,
        said_draining: bool,
    },
    Open(Heartbeats),
    /// The goodbye is on its way.
    Parting {
        give_up_at: Duration,
    },
    /// There will be no more dials.
    Closed,
}

impl Link {
    pub fn deadline(&self) -> Option<Duration> {
        match *self {
            Self::Down { dial_at } => Some(dial_at),
            Self::Connecting { give_up_at }
            | Self::Greeting { give_up_at, .. }
            | Self::Parting { give_up_at } => Some(give_up_at),
            Self::Open(ref heartbeats) => Some(heartbeats.last_sent + heartbeats.interval),
            Self::Closed => None,
        }
    }

    pub fn is_open(&self) -> bool {
        matches!(self, Self::Open(_))
    }
}

/// The heartbeats of a session.
#[derive(Debug)]
pub(super) struct Heartbeats {
    interval: Duration,
    last_sent: Duration,
    last_number: u64,
    /// Numbers, and when they were sent.
    unanswered: VecDeque<(u64, Duration)>,
    /// Heartbeats sent since anything was heard.
    unheard: u32,
}

impl Heartbeats {
    /// Beats often enough for this ttl too.
    pub fn keep_within(&mut self, ttl: Duration) {
        self.interval = self.interval.min(ttl / HEARTBEATS_PER_TTL).max(SHORTEST_INTERVAL);
    }

    /// The number of the heartbeat that is due, or nothing if the server is silent.
    fn beat(&mut self, now: Duration) -> Option<u64> {
        // If this process was itself held up, the answers may be waiting to be read.
        if now > self.last_sent + self.interval * 3 / 2 {
            self.unheard = self.unheard.min(SILENT_INTERVALS - 1);
        }
        if self.unheard == SILENT_INTERVALS {
            return None;
        }
        self.unheard += 1;
        self.last_sent = now;
        Some(self.beat_early(now))
    }

    /// The number of a heartbeat that begins no interval.
    pub fn beat_early(&mut self, now: Duration) -> u64 {
        if self.unanswered.len() == REMEMBERED_HEARTBEATS {
            self.unanswered.pop_front();
        }
        self.last_number += 1;
        self.unanswered.push_back((self.last_number, now));
        self.last_number
    }

    /// When the heartbeat that this answers was sent.
    fn answer(&mut self, number: u64) -> Option<Duration> {
        let position = self.unanswered.iter().position(|&(sent, _)| sent == number)?;
        self.unanswered.drain(..=position).next_back().map(|(_, at)| at)
    }
}

impl<G: Grant> Holder<G> {
    /// The number and the server of the dial that has been welcomed, while its session lasts.
    pub fn session(&self) -> Option<(u64, usize)> {
        self.link.is_open().then_some((self.dialer.number, self.dialer.server))
    }

    /// What the server of the open session can do. The next session may be with an older one, so between two
    /// nothing is known.
    pub fn server_abilities(&self) -> Option<&Abilities> {
        self.link.is_open().then_some(&self.server_abilities)
    }

    /// A dial has reached something.
    pub fn handle_connected(&mut self, now: Duration, dial: u64) {
        let Link::Connecting { give_up_at } = self.link else { return };
        if dial != self.dialer.number {
            return;
        }
        let draining = self.mode != Mode::Working;
        self.link = Link::Greeting { give_up_at, sent_at: now, said_draining: draining };
        self.send(FromWorker::Hello(Box::new(Hello {
            worker: self.config.worker,
            dial: Dial { incarnation: self.config.incarnation, number: dial },
            offer: self.config.offer.clone(),
            draining,
            holdings: self.holdings(),
        })));
    }

    /// Bytes have come from the server, if not yet a whole message.
    pub fn handle_traffic(&mut self, now: Duration, dial: u64) {
        match &mut self.link {
            _ if dial != self.dialer.number => {}
            Link::Open(heartbeats) => heartbeats.unheard = 0,
            // Another dial would only join the end of the same line.
            Link::Greeting { give_up_at, .. } => *give_up_at = now + LONGEST_PATIENCE,
            _ => {}
        }
    }

    /// A message has come from the server.
    pub fn handle_message(&mut self, now: Duration, dial: u64, message: ToWorker<G>) {
        if dial != self.dialer.number || !matches!(self.link, Link::Greeting { .. } | Link::Open(_)) {
            return;
        }
        self.handle_traffic(now, dial);
        match message {
            ToWorker::Welcome { ttl, grace, abilities } => self.open(now, ttl, grace, abilities),
            ToWorker::HeartbeatAck(number) => {
                if let Link::Open(heartbeats) = &mut self.link
                    && let Some(sent_at) = heartbeats.answer(number)
                {
                    self.renew(now, sent_at);
                    self.note_answer(number);
                }
            }
            ToWorker::Grant(grant) => self.accept(now, grant),
            ToWorker::Ack(token) => self.forget(token),
            ToWorker::Stop(token, reason) => {
                self.recall(now, token);
                self.revoke(token, reason);
            }
            ToWorker::Recall(token) => self.recall(now, token),
            ToWorker::Audit if self.link.is_open() => self.send(FromWorker::Inventory(self.holdings())),
            ToWorker::Answer(number, answer) => self.answered(now, number, answer),
            ToWorker::Audit => {}
        }
        self.leave_if_done(now);
    }

    /// A dial has failed or its session has ended, with the server's reason if it gave one.
    pub fn handle_closed(&mut self, now: Duration, dial: u64, refusal: Option<Refusal>) {
        if dial != self.dialer.number || matches!(self.link, Link::Down { .. } | Link::Closed) {
            return;
        }
        let fatal = refusal.and_then(|refusal| self.judge(now, refusal));
        self.drop_link(now, false);
        if let Some(fatal) = fatal {
            self.give_up(now, fatal);
        }
        self.leave_if_done(now);
    }

    fn judge(&mut self, now: Duration, refusal: Refusal) -> Option<Fatal> {
        match (refusal.code.as_str(), &self.link) {
            (_, Link::Parting { .. }) => None,
            (code::CONFLICT, _) => self.dialer.conflict_persists(now).then_some(Fatal::Duplicate),
            (code::INVALID, Link::Greeting { .. }) => Some(Fatal::Refused(refusal)),
            // Access that was once given may be given again, and running attempts are worth the wait.
            (code::UNAUTHENTICATED | code::FORBIDDEN, _) if self.renewed_at.is_none() => {
                Some(Fatal::Refused(refusal))
            }
            _ => None,
        }
    }

    fn open(&mut self, now: Duration, ttl: Duration, grace: Duration, abilities: Abilities) {
        let Link::Greeting { sent_at, said_draining, .. } = self.link else { return };
        let mut heartbeats = Heartbeats {
            interval: Duration::MAX,
            last_sent: sent_at,
            last_number: 0,
            unanswered: VecDeque::new(),
            unheard: 0,
        };
        let held = self.running.values().map(|running| running.ttl);
        heartbeats
            .keep_within(held.chain(self.ended.values().filter_map(|ended| ended.ttl)).fold(ttl, Ord::min));
        self.link = Link::Open(heartbeats);
        self.server_abilities = abilities;
        self.dialer.welcomed(grace);
        self.renew(now, sent_at);
        if self.mode != Mode::Working && !said_draining {
            self.send(FromWorker::Drain);
        }
        self.say_readiness(now);
        self.repeat_reports();
        self.repeat_calls(now);
    }

    pub(super) fn tend_link(&mut self, now: Duration) {
        while self.link.deadline().is_some_and(|at| at <= now) {
            match &mut self.link {
                Link::Down { .. } => {
                    self.link = Link::Connecting { give_up_at: self.dialer.begin(now) };
                    let (dial, server) = (self.dialer.number, self.dialer.server);
                    self.actions.push_back(Action::Dial { dial, server });
                }
                Link::Open(heartbeats) => match heartbeats.beat(now) {
                    Some(number) => self.send(FromWorker::Heartbeat(number)),
                    None => self.drop_link(now, true),
                },
                _ => self.drop_link(now, true),
            }
        }
    }

    pub(super) fn drop_link(&mut self, now: Duration, silent: bool) {
        self.actions.push_back(Action::HangUp);
        // A server takes back what the next hello does not list, and the reports are repeated.
        self.ahead = Ahead::default();
        let was_open = self.link.is_open();
        self.link = match self.link {
            Link::Open(_) => Link::Down { dial_at: self.dialer.lost(now, silent) },
            Link::Parting { .. } => Link::Closed,
            _ => Link::Down { dial_at: self.dialer.failed(now, silent) },
        };
        if was_open {
            self.interrupt_calls(now);
            self.save_all();
        }
    }
}
