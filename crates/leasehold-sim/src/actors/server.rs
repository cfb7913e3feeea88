//! A server's machine: the real node, with its connections and its calls to the store.

use std::collections::BTreeMap;
use std::time::Duration;

use leasehold_engine::{
    Action, Caller, Closure, Incident, Input, Node, Now, RareEvents, Reply, Request, Role, SessionId,
    Settings, StoreCall, StoreReply,
};
use leasehold_model::{Refusal, Timestamp, code};
use leasehold_record::Epoch;
use leasehold_wire::{Call, FromWorker, ToWorker};

use super::calls;
use super::chores::Chores;
use super::forwarding::Forwarding;
use crate::blobs::trees_in;
use crate::clock::Clock;
use crate::env::{Alarm, Cue, Env, Event, Party, trace};
use crate::facts::{Asked, Fact, Provenance};
use crate::marks::Mark;
use crate::network::{End, Packet};
use crate::store::{Query, Store};
use crate::words;

/// The wall clock's reading when true time begins.
const DAWN_MILLIS: i64 = 1_900_000_000_000;

/// A node checks itself after this many polls. A wrong index lasts for longer, and a check costs more than a poll.
const POLLS_PER_CHECK: u64 = 7;

/// What a wall clock that is right shows at this true time.
pub fn true_wall(now: Duration) -> Timestamp {
    Timestamp::from_millis(DAWN_MILLIS) + now
}

/// A moment around a commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    BeforeCommit,
    DuringCommit,
    /// The store has it, and nobody has been told.
    AfterCommit,
    AmidReplies,
}

/// A crash that waits for its moment.
#[derive(Clone, Copy, Debug)]
pub struct Trap {
    pub step: Step,
    pub downtime: Duration,
}

pub struct Server {
    number: usize,
    clock: Clock,
    /// How far its wall clock is off, in milliseconds.
    pub wall_skew: i64,
    pub trap: Option<Trap>,
    down_until: Duration,
    process: Option<Process>,
}

struct Process {
    life: u64,
    node: Node,
    settings: Settings,
    role: Role,
    /// Whether it has been said, in this role, that its reload has ended.
    has_reloaded: bool,
    /// The epoch of its latest registration.
    epoch: Epoch,
    /// The connections whose streams and requests the node has been given.
    served: BTreeMap<End, Served>,
    /// The requests that the node has yet to answer, whether or not their callers still wait.
    asked: BTreeMap<Caller, Asked>,
    /// Those of them that stand for a call on a stream.
    calls: BTreeMap<Caller, (End, Call)>,
    forwarding: Forwarding,
    chores: Chores,
    alarm: Alarm,
    committing: bool,
    polls: u64,
    /// Of the batch that the node is gathering.
    provenance: Provenance,
}

struct Served {
    caller: Party,
    is_stream: bool,
}

impl Server {
    pub fn new(env: &mut Env, number: usize) -> Self {
        let (clock, skew) = (Clock::draw(&mut env.dice, env.scene.drift), env.scene.wall_skew);
        Self {
            number,
            clock,
            wall_skew: env.dice.roll(-skew..=skew),
            trap: None,
            down_until: Duration::ZERO,
            process: None,
        }
    }

    fn party(&self) -> Party {
        Party::Server(self.number)
    }

    fn now(&self, env: &Env) -> Now {
        let wall = Timestamp::from_millis(DAWN_MILLIS + self.wall_skew) + env.now;
        Now { mono: self.clock.read(env.now), wall }
    }

    /// Whether it serves under this epoch, with everything reloaded.
    pub fn is_serving(&self, epoch: Epoch) -> bool {
        self.process.as_ref().is_some_and(|it| it.role == Role::Active(epoch) && it.node.is_reloaded())
    }

    /// Counts of rare events in its present process.
    pub fn rare_events(&self) -> RareEvents {
        self.process.as_ref().map(|process| process.node.rare_events()).unwrap_or_default()
    }

    pub fn crash(&mut self, env: &mut Env, downtime: Duration) {
        self.down_until = self.down_until.max(env.now + downtime);
        env.cue(self.party(), downtime, Cue::Start);
        let Some(process) = self.process.take() else { return };
        trace!(env, self.party(), "is down for {downtime:?}");
        let reloading = matches!(process.role, Role::Active(_)) && !process.node.is_reloaded();
        env.marks.hit_if(reloading, Mark::ReloadCutShort);
        env.close_all(self.party());
    }

    /// Crashes if a trap is set for this step.
    fn springs(&mut self, env: &mut Env, step: Step) -> bool {
        let Some(trap) = self.trap.take_if(|trap| trap.step == step) else { return false };
        env.marks.hit(match step {
            Step::BeforeCommit => Mark::CrashBeforeCommit,
            Step::DuringCommit => Mark::CrashDuringCommit,
            Step::AfterCommit => Mark::CrashAfterCommit,
            Step::AmidReplies => Mark::CrashAmidReplies,
        });
        trace!(env, self.party(), "crashes: {step:?}");
        self.crash(env, trap.downtime);
        true
    }

    pub fn handle(&mut self, env: &mut Env, store: &Store, cue: Cue) {
        let (party, now) = (self.party(), self.now(env));
        match &cue {
            Cue::Start if self.process.is_none() && env.now >= self.down_until => self.start(env),
            Cue::Stored { was_commit: true, .. } if self.springs(env, Step::AfterCommit) => return,
            _ => {}
        }
        let Some(process) = &mut self.process else { return };
        let more_may_come = !matches!(cue, Cue::Alarm) && env.dice.percent(20);
        match cue {
            Cue::Packet(end, packet) => process.receive(env, store, party, now, end, packet),
            Cue::Chore { life, chore } if life == process.life => {
                if let Some((caller, request)) = process.chores.perform(env, store, chore) {
                    process.node.handle(now, Input::Request(caller, request));
                }
            }
            Cue::Stored { life, call, was_commit, answer } if life == process.life => {
                if let Ok(StoreReply::Registered(epoch)) = answer {
                    process.epoch = epoch;
                }
                process.committing &= !was_commit;
                process.node.handle(now, Input::Stored(call, answer));
            }
            Cue::Terminate => process.node.handle(now, Input::Shutdown),
            _ => {}
        }
        if more_may_come {
            let at = env.now + env.dice.span(1..=3);
            process.alarm.set(env, party, at);
        } else {
            self.poll(env, store);
        }
    }

    fn start(&mut self, env: &mut Env) {
        let settings = env.dice.pick(&env.scene.settings);
        trace!(env, self.party(), "starts with a ttl of {:?}", settings.lease_ttl);
        env.network.listen(self.number);
        let life = env.fresh_id();
        self.process = Some(Process {
            life,
            chores: Chores::new(self.party(), life),
            node: Node::new(settings.clone(), self.party().to_string(), env.dice.bytes()),
            settings,
            role: Role::Between,
            has_reloaded: false,
            epoch: Epoch::default(),
            served: BTreeMap::new(),
            asked: BTreeMap::new(),
            calls: BTreeMap::new(),
            forwarding: Forwarding::default(),
            alarm: Alarm::default(),
            committing: false,
            polls: 0,
            provenance: Provenance::default(),
        });
    }

    fn poll(&mut self, env: &mut Env, store: &Store) {
        let (party, now) = (self.party(), self.now(env));
        let Some(process) = &mut self.process else { return };
        let actions = process.node.poll(now);
        process.polls += 1;
        if process.polls.is_multiple_of(POLLS_PER_CHECK) {
            env.facts.extend(process.node.check().err().map(Fact::Inconsistent));
        }
        process.follow_role(env, party);
        process.follow_reload(env);
        let provenance = process.provenance;
        let prunes = actions.iter().any(|action| matches!(action, Action::Store(_, StoreCall::Prune(..))));
        if !process.committing && !prunes {
            process.provenance = Provenance { decided_after: env.now, reloaded: process.node.is_reloaded() };
        }
        for action in actions {
            let is_commit = matches!(action, Action::Store(_, StoreCall::Commit(..) | StoreCall::Prune(..)));
            let is_reply = matches!(action, Action::Send(..) | Action::Reply(..));
            if is_commit && self.springs(env, Step::BeforeCommit) {
                return;
            }
            let Some(process) = &mut self.process else { return };
            process.committing |= is_commit;
            match action {
                Action::Store(call, what) => {
                    let query =
                        Query { server: self.number, life: process.life, call: Some(call), what, provenance };
                    let at = env.now + env.dice.up_to(env.scene.store_latency);
                    env.schedule(at, Event::Query(Box::new(query)));
                }
                action => process.answer(env, store, party, action),
            }
            if (is_commit && self.springs(env, Step::DuringCommit))
                || (is_reply && env.dice.percent(30) && self.springs(env, Step::AmidReplies))
            {
                return;
            }
        }
        let Some(process) = &mut self.process else { return };
        if process.role == Role::Stopped {
            let downtime = env.dice.span(1..=45_000);
            self.crash(env, downtime);
        } else if let Some(deadline) = process.node.deadline() {
            process.alarm.set(env, party, self.clock.when(deadline));
        }
    }
}

/// A request as it comes from a worker whose token is confined to a tenant.
fn confined(env: &Env, store: &Store, input: Input) -> Input {
    let Input::Request(caller, request) = input else { return input };
    let token = match &request {
        Request::Report(report) => Some(report.token),
        Request::Renew(tokens) => tokens.first().copied(),
        Request::CheckLease(token)
        | Request::Change(token, _)
        | Request::Unfinished(token, _)
        | Request::Keep(token, _) => Some(*token),
        _ => None,
    };
    let attempt = token.and_then(|token| store.attempt(token));
    match attempt.and_then(|attempt| env.scene.offer_of(&attempt.worker).tenant.as_deref()) {
        Some(tenant) => Input::Request(caller, Request::Confined(tenant.into(), Box::new(request))),
        None => Input::Request(caller, request),
    }
}

impl Process {
    fn follow_role(&mut self, env: &mut Env, party: Party) {
        let role = self.node.role();
        if role == self.role {
            return;
        }
        trace!(env, party, "is now {role:?}");
        if let Role::Active(epoch) = role {
            env.facts.push(Fact::Serving(epoch, self.settings.clone()));
        }
        if matches!(role, Role::Active(_) | Role::Standby(..)) {
            self.forwarding.end_all(env);
        }
        self.chores.follow_role(env, matches!(role, Role::Active(_)));
        (self.role, self.has_reloaded) = (role, false);
    }

    fn follow_reload(&mut self, env: &mut Env) {
        if let Role::Active(epoch) = self.role
            && !self.has_reloaded
            && self.node.is_reloaded()
        {
            self.has_reloaded = true;
            env.facts.push(Fact::Reloaded(epoch));
        }
    }

    fn receive(&mut self, env: &mut Env, store: &Store, party: Party, now: Now, end: End, packet: Packet) {
        let is_stream = matches!(packet, Packet::Up(_));
        let Some(packet) = self.forwarding.relay(env, end, packet) else { return };
        if !self.served.contains_key(&end) {
            let Some(caller) = env.network.peer_of(end) else { return };
            match &self.role {
                _ if !matches!(packet, Packet::Up(_) | Packet::Request(_)) => return,
                Role::Active(_) => drop(self.served.insert(end, Served { caller, is_stream })),
                // What has been forwarded once is not forwarded again.
                Role::Standby(_, url) if !matches!(caller, Party::Server(_)) => {
                    let active = (0..env.scene.servers).find(|&it| Party::Server(it).to_string() == *url);
                    self.forwarding.begin(env, party, end, active.expect("a server has that URL"));
                    env.marks.hit_if(is_stream, Mark::StreamForwarded);
                    self.forwarding.relay(env, end, packet);
                    return;
                }
                _ => return env.close(end, Some(Refusal::new(code::UNAVAILABLE, "no server is active"))),
            }
        }
        if matches!(packet, Packet::Up(FromWorker::Hello(_))) {
            env.send(end, Packet::Taken);
        }
        let input = self.interpret(env, party, end, packet);
        if let Input::Request(caller, request) = &input
            && let trees @ [_, ..] = &trees_in(request)[..]
            && !self.chores.vouch(env, *caller, trees)
        {
            env.marks.hit_if(!is_stream, Mark::FilesSentAgain);
            self.chores.release(*caller);
            self.asked.remove(caller);
            return self.reply(
                env,
                store,
                party,
                *caller,
                Err(Refusal::new(code::FILES_MISSING, "send them again")),
            );
        }
        self.node.handle(now, confined(env, store, input.clone()));
        // A node that cannot check its epoch refuses all that it can.
        let is_refusable = matches!(input, Input::Message(..) | Input::Request(..));
        if matches!(self.node.role(), Role::Active(_)) || !is_refusable {
            env.facts.push(Fact::Heard(self.epoch, input));
        }
    }

    fn interpret(&mut self, env: &mut Env, party: Party, end: End, packet: Packet) -> Input {
        let Served { caller, is_stream } = self.served[&end];
        let (session, id) = (SessionId(end.0), end.0);
        match packet {
            Packet::Up(FromWorker::Call(call)) => {
                let request = calls::request_for(call.token, call.verb.clone());
                trace!(env, party, "<- {caller}/{id} call {}: {}", call.number, words::request(&request));
                let caller = Caller(env.fresh_id() * 2);
                self.calls.insert(caller, (end, *call));
                self.ask(env, caller, request)
            }
            Packet::Up(message) => {
                trace!(env, party, "<- {caller}/{id} {}", words::from_worker(&message));
                Input::Message(session, message)
            }
            // A piece renews as a repeated heartbeat does.
            Packet::Piece(_) => Input::Message(session, FromWorker::Heartbeat(0)),
            Packet::Request(request) => {
                trace!(env, party, "<- {caller}/{id} {}", words::request(&request));
                self.ask(env, Caller(id), request)
            }
            last => {
                let by_standby = matches!((&last, caller), (Packet::Closed(_), Party::Server(_)));
                let closure = if by_standby { Closure::Server } else { Closure::Worker };
                trace!(env, party, "<- {caller}/{id} closed ({closure:?})");
                env.marks.hit_if(is_stream && by_standby, Mark::ForwarderLost);
                env.close(end, None);
                self.served.remove(&end);
                if is_stream { Input::Closed(session, closure) } else { Input::Abandoned(Caller(id)) }
            }
        }
    }

    fn ask(&mut self, env: &Env, caller: Caller, request: Request) -> Input {
        let while_reloading = !self.node.is_reloaded();
        self.asked.insert(caller, Asked { caller, request: request.clone(), at: env.now, while_reloading });
        Input::Request(caller, request)
    }

    fn reply(
        &mut self,
        env: &mut Env,
        store: &Store,
        party: Party,
        Caller(id): Caller,
        reply: Result<Reply, Refusal>,
    ) {
        if let Some((end, Call { number, token, verb })) = self.calls.remove(&Caller(id)) {
            trace!(env, party, "-> {} call {number}: {}", end.0, words::reply(&reply));
            let answer = calls::answer(store, token, &verb, reply).map(Box::new);
            env.send(end, Packet::Down(ToWorker::Answer(number, answer)));
        } else if let Some(Served { caller, .. }) = self.served.remove(&End(id)) {
            trace!(env, party, "-> {caller}/{id} {}", words::reply(&reply));
            env.send(End(id), Packet::Reply(reply));
            env.close(End(id), None);
        }
    }

    fn answer(&mut self, env: &mut Env, store: &Store, party: Party, action: Action) {
        match action {
            Action::Send(SessionId(id), message) => {
                if let ToWorker::Grant(grant) = &message
                    && store.task(grant.terms.token.task).is_some_and(|row| !row.spec().keep.is_empty())
                {
                    env.blobs.keepers.insert(grant.terms.token.task);
                }
                env.facts.push(Fact::Sent(self.epoch, SessionId(id), message.clone()));
                if let Some(Served { caller, .. }) = self.served.get(&End(id)) {
                    trace!(env, party, "-> {caller}/{id} {}", words::to_worker(&message));
                    env.send(End(id), Packet::Down(message));
                }
            }
            Action::Close(SessionId(id), refusal) => {
                env.facts.push(Fact::Dismissed(self.epoch, SessionId(id)));
                if let Some(Served { caller, .. }) = self.served.remove(&End(id)) {
                    trace!(env, party, "-> {caller}/{id} closed: {refusal}");
                    env.marks.hit_if(refusal.code == code::CONFLICT, Mark::StaleHelloRefused);
                    env.close(End(id), Some(refusal));
                }
            }
            Action::Reply(Caller(id), reply) => {
                if self.chores.hear(env, Caller(id), &reply) {
                    return;
                }
                let asked = self.asked.remove(&Caller(id)).expect("a request is answered once");
                env.facts.push(Fact::Answered(self.epoch, asked, reply.clone()));
                self.reply(env, store, party, Caller(id), reply);
            }
            Action::Consult => self.chores.consult(env),
            Action::Export(span) => env.facts.push(Fact::Exported(span)),
            Action::Log(Incident::WorkerRests { id, name, length }) => {
                env.facts.push(Fact::Rests(self.epoch, id, name.to_string(), length));
            }
            Action::Log(_) | Action::Notify(_) => {}
            Action::DropAll(refusal) => {
                // A commit that is still under way would otherwise carry this over to the next epoch.
                self.provenance.reloaded = false;
                trace!(env, party, "drops its memory: {refusal}");
                std::mem::take(&mut self.served)
                    .into_keys()
                    .for_each(|end| env.close(end, Some(refusal.clone())));
            }
            Action::Store(..) => unreachable!("calls to the store answer nobody"),
        }
    }
}
