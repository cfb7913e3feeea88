//! A worker on the HTTP routes, written as their documentation asks.

use std::collections::BTreeMap;
use std::time::Duration;

use leasehold_client::internal::Fence;
use leasehold_engine::{Grant, Identity, Reply, Request};
use leasehold_model::{Token, WorkerId};
use leasehold_record::PollId;
use leasehold_wire::{Ending, Offer, Report, Terms};

use super::errands::Errands;
use super::polled_verbs::PolledVerbs;
use crate::clock::Clock;
use crate::env::{Alarm, Cue, Env, Party};
use crate::marks::Mark;
use crate::network::{End, Packet};
use crate::store::Store;

const RENEW_EVERY: Duration = Duration::from_millis(1500);
const CALL_TIMEOUT: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(300);
const LONGEST_WAIT: Duration = Duration::from_secs(3);

pub struct Poller {
    number: usize,
    clock: Clock,
    process: Option<Process>,
}

struct Process {
    /// Each lease until its report is settled, and whether it is still to be renewed.
    leases: BTreeMap<Token, (Terms, bool)>,
    /// Its last poll, if it gives an identity.
    poll: Option<PollId>,
    asking: Routine,
    renewing: Routine,
    /// The leases in the renewal that is under way.
    renewed: Vec<Token>,
    reports: Errands,
    verbs: PolledVerbs,
    alarm: Alarm,
}

/// A call that is made again and again, one at a time.
#[derive(Default)]
struct Routine {
    server: usize,
    due: Duration,
    /// The call under way, and when it was sent.
    call: Option<(End, Duration)>,
}

impl Routine {
    fn is_due(&self, env: &Env) -> bool {
        self.call.is_none() && self.due <= env.now
    }

    fn begin(&mut self, env: &mut Env, party: Party, request: Request, wait: Duration) {
        self.call = Some((env.call(party, self.server, request, wait + CALL_TIMEOUT), env.now));
    }

    fn awaits(&self, end: End) -> bool {
        self.call.is_some_and(|(open, _)| open == end)
    }

    /// The reply and when its request was sent. After a failure the next server is tried.
    fn finish(&mut self, env: &mut Env, packet: Packet) -> Option<(Reply, Duration)> {
        let (end, sent_at) = self.call.take_if(|_| !matches!(packet, Packet::Accepted))?;
        env.close(end, None);
        let Packet::Reply(Ok(reply)) = packet else {
            self.server = (self.server + 1) % env.scene.servers;
            self.due = env.now + RETRY_PAUSE;
            return None;
        };
        Some((reply, sent_at))
    }
}

impl Poller {
    pub fn new(env: &mut Env, number: usize) -> Self {
        Self { number, clock: Clock::draw(&mut env.dice, env.scene.drift), process: None }
    }

    pub fn holds_results(&self) -> bool {
        self.process.as_ref().is_some_and(|process| !process.leases.is_empty())
    }

    pub fn die(&mut self, env: &mut Env, downtime: Duration) {
        let party = Party::Poller(self.number);
        if self.process.take().is_some() {
            env.close_all(party);
            env.orphan_runs(party, true);
            env.cue(party, downtime, Cue::Start);
        }
    }

    pub fn handle(&mut self, env: &mut Env, store: &Store, cue: Cue) {
        let (party, clock) = (Party::Poller(self.number), self.clock);
        if self.process.is_none() && matches!(cue, Cue::Start) {
            self.process = Some(Process {
                leases: BTreeMap::new(),
                poll: env
                    .dice
                    .percent(70)
                    .then(|| PollId { worker: WorkerId::from_bytes(env.dice.bytes()), number: 0 }),
                asking: Routine::default(),
                renewing: Routine::default(),
                renewed: Vec::new(),
                reports: Errands::new(env, party),
                verbs: PolledVerbs::new(env, party),
                alarm: Alarm::default(),
            });
        }
        let Some(process) = &mut self.process else { return };
        match cue {
            Cue::Packet(end, packet) if process.asking.awaits(end) => {
                if let Some((Reply::Grants(grants), sent_at)) = process.asking.finish(env, packet) {
                    grants.into_iter().for_each(|grant| process.start(env, party, clock, grant, sent_at));
                }
            }
            Cue::Packet(end, packet) if process.renewing.awaits(end) => {
                if let Some((Reply::Stops(stops), sent_at)) = process.renewing.finish(env, packet) {
                    process.renew(env, clock, stops.into_iter().map(|(token, _)| token), sent_at);
                }
            }
            Cue::Ended(run) if !env.runs[run].orphaned => {
                let (token, ending) = (env.runs[run].token(), env.runs[run].ending.clone());
                let ending = match ending.expect("it has ended") {
                    // The routes have only `release` for both.
                    Ending::Fenced => Ending::Released { started: true },
                    ending => ending,
                };
                process.reports.start(env, Request::Report(Report { token, ending, usage: None }));
            }
            Cue::Proceed(run) => process.verbs.proceed(env, run),
            cue if process.verbs.awaits(&cue) => process.verbs.handle(env, store, cue),
            cue => {
                if let Some((Request::Report(report), answer)) = process.reports.handle(env, cue) {
                    env.marks.hit_if(answer.is_ok(), Mark::HttpLeaseCompleted);
                    process.leases.remove(&report.token);
                }
            }
        }
        process.make_calls(env, self.number);
    }
}

fn fence(clock: Clock, terms: Terms, sent_at: Duration) -> Option<Fence> {
    let from = clock.read(sent_at);
    terms.exclusive.then(|| Fence { stop_at: from + terms.ttl * 8 / 10, kill_at: from + terms.ttl * 9 / 10 })
}

impl Process {
    fn start(&mut self, env: &mut Env, party: Party, clock: Clock, grant: Grant, sent_at: Duration) {
        let fence = fence(clock, grant.terms, sent_at);
        let token = grant.terms.token;
        self.leases.insert(token, (grant.terms, true));
        if fence.is_some_and(|fence| fence.stop_at <= clock.read(env.now)) {
            let ending = Ending::Released { started: true };
            self.reports.start(env, Request::Report(Report { token, ending, usage: None }));
        } else {
            env.start_run(party, grant, clock, fence);
        }
    }

    fn renew(&mut self, env: &mut Env, clock: Clock, stops: impl Iterator<Item = Token>, sent_at: Duration) {
        self.renewing.due = sent_at + RENEW_EVERY;
        for token in stops {
            env.stop_run(token);
            self.leases.entry(token).and_modify(|(_, held)| *held = false);
        }
        for &(terms, held) in self.renewed.iter().filter_map(|token| self.leases.get(token)) {
            if let Some(fence) = fence(clock, terms, sent_at).filter(|_| held) {
                env.move_fence(terms.token, clock, fence);
            }
        }
    }

    fn make_calls(&mut self, env: &mut Env, number: usize) {
        let party = Party::Poller(number);
        let free = env.scene.pollers[number].slots.saturating_sub(self.leases.len() as u32);
        if free > 0 && self.asking.is_due(env) {
            let offer = Box::new(Offer { slots: free, ..env.scene.pollers[number].clone() });
            let wait = if env.dice.percent(20) { Duration::ZERO } else { LONGEST_WAIT };
            let identity = self.poll.as_mut().map(|poll| {
                poll.number += 1;
                Identity { poll: *poll, holding: Some(self.leases.keys().copied().collect()) }
            });
            self.asking.begin(env, party, Request::Lease(offer, wait, identity), wait);
        }
        if !self.leases.is_empty() && self.renewing.is_due(env) {
            self.renewed = self.leases.keys().copied().collect();
            self.renewing.begin(env, party, Request::Renew(self.renewed.clone()), Duration::ZERO);
        }
        let now = env.now;
        if let Some(due) = [self.asking.due, self.renewing.due].into_iter().filter(|&due| due > now).min() {
            self.alarm.set(env, party, due);
        }
    }
}
