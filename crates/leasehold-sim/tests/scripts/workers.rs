//! Workers that send heartbeats and answer audits, and otherwise do only what the story says.

use std::collections::BTreeSet;
use std::time::Duration;

use leasehold_engine::{Closure, Grant, Identity, Input, Request, SessionId};
use leasehold_model::{Failure, Json, Refusal, Token, WorkerId};
use leasehold_record::PollId;
use leasehold_wire::{Abilities, Dial, Ending, FromWorker, Hello, Holdings, Offer, Report, ToWorker};

use crate::clients::Asker;
use crate::fields::Fields;
use crate::world::World;

const HEARTBEAT_EVERY: Duration = Duration::from_secs(2);

/// A message, or the end of the stream.
type Arrival = Result<ToWorker<Grant>, Refusal>;

#[derive(Default)]
pub struct Worker {
    /// A worker on the HTTP routes has none.
    id: Option<WorkerId>,
    dial: Dial,
    offer: Offer,
    session: Option<(String, SessionId)>,
    last_heartbeat: Duration,
    draining: bool,
    /// Present while it is frozen: what it has yet to read.
    unread: Option<Vec<Arrival>>,
    mislays_a_grant: bool,
    /// Every lease that it has had, oldest first.
    granted: Vec<Token>,
    running: BTreeSet<Token>,
    unacknowledged: Vec<Report>,
}

impl Worker {
    pub fn next_heartbeat(&self) -> Option<Duration> {
        (self.session.is_some() && self.unread.is_none()).then(|| self.last_heartbeat + HEARTBEAT_EVERY)
    }

    fn holdings(&self) -> Holdings {
        let ended = self.unacknowledged.iter().map(|report| report.token).collect();
        Holdings { running: self.running.iter().copied().collect(), ended }
    }
}

fn offer(name: &str, mut fields: Fields) -> Offer {
    let kinds = fields.list("kinds").unwrap_or_default();
    let offer = Offer {
        abilities: Abilities::read(fields.list("abilities").unwrap_or_default()).unwrap(),
        name: fields.text("name").unwrap_or_else(|| name.into()),
        slots: fields.text("slots").map_or(1, |slots| slots.parse().unwrap()),
        queues: fields.list("queues").unwrap_or_else(|| vec!["default".into()]),
        tenant: None,
        commands: kinds.is_empty(),
        kinds,
        exclusive: fields.text("exclusive").is_none_or(|exclusive| exclusive == "true"),
        labels: fields.map("labels").map(|(name, value)| (name, value.concat())).collect(),
        resources: fields.map("resources").map(|(name, amount)| (name, amount[0].parse().unwrap())).collect(),
        devices: fields.map("devices").collect(),
        version: None,
        secrets: fields.list("secrets").unwrap_or_default(),
        secrets_tenant: fields.text("secrets_tenant"),
    };
    fields.finish();
    offer
}

fn ending(verb: &str, rest: &[&str]) -> Option<Ending> {
    let failed =
        |retry| Ending::Failed { error: Failure::new("exit", "it broke"), exit_code: Some(1), retry };
    Some(match (verb, rest) {
        ("completes", [] | [_]) => {
            let output = rest.first().map(|&text| Json::from_text(text.into()).unwrap());
            Ending::Succeeded { output, exit_code: Some(0) }
        }
        ("fails", []) => failed(true),
        ("fails", ["permanently"]) => failed(false),
        ("times-out", []) => Ending::TimedOut,
        ("releases", []) => Ending::Released { started: true },
        ("releases", ["unstarted"]) => Ending::Released { started: false },
        ("fences", []) => Ending::Fenced,
        _ => return None,
    })
}

impl World {
    /// - `worker W [slots=1] [queues=] [kinds=] [labels.K=] [resources.K=] [devices.K=] [name=] [exclusive=]
    ///   [abilities=]` connects a new one. With `kinds` it runs no commands.
    /// - `W polls [wait=D] [poll=N] [the same fields]`, `W renews`: a worker on the HTTP routes. With `poll`
    ///   it gives its identity, that number and what it holds.
    /// - `W completes T [OUTPUT]`, `fails T [permanently]`, `times-out T`, `releases T [unstarted]`, `fences T`.
    ///   With no connection it keeps the report for the next.
    /// - `W connects`, `hangs-up`, `loses-its-standby`, `freezes`, `thaws`, `drains`, `leaves`; `restarts`;
    ///   `dies`, which its keeper reports.
    /// - What a sound worker never does: `W mislays` the next grant, `forgets T`, `resurrects T`, `forges T`.
    /// - `work N` completes the oldest running attempt N times, and traces only what starts.
    pub fn worker_command(&mut self, words: &[&str]) -> Option<()> {
        match *words {
            ["worker", name, ref fields @ ..] => {
                let id = Some(WorkerId::from_bytes(u128::from(self.fresh_number()).to_be_bytes()));
                let worker = Worker { id, offer: offer(name, Fields::new(fields)), ..Worker::default() };
                self.workers.insert(name.into(), worker);
                self.connect(name);
            }
            [name, "polls", ref fields @ ..] => {
                let mut fields = Fields::new(fields);
                let wait = fields.duration("wait").unwrap_or_default();
                let holdings = self.workers.entry(name.into()).or_default().holdings();
                let identity = fields.text("poll").map(|number| {
                    let worker = WorkerId::from_bytes(std::array::from_fn(|at| {
                        *name.as_bytes().get(at).unwrap_or(&0)
                    }));
                    Identity {
                        poll: PollId { worker, number: number.parse().unwrap() },
                        holding: Some(holdings.running),
                    }
                });
                self.ask(
                    Asker::Worker(name.into()),
                    Request::Lease(Box::new(offer(name, fields)), wait, identity),
                );
            }
            ["work", count] => self.work(count.parse().unwrap()),
            [name, verb] if self.workers.contains_key(name) => self.act(name, verb)?,
            [name, verb, task, ref rest @ ..] if self.workers.contains_key(name) => {
                let token = self.latest_lease(name, task);
                let worker = self.worker(name);
                match verb {
                    "forgets" => _ = worker.running.remove(&token),
                    "resurrects" => _ = worker.running.insert(token),
                    "forges" => {
                        self.report(name, Token { secret: [0; 16], ..token }, ending("completes", &[])?)
                    }
                    _ => self.report(name, token, ending(verb, rest)?),
                }
            }
            _ => return None,
        }
        Some(())
    }

    fn act(&mut self, name: &str, verb: &str) -> Option<()> {
        let worker = self.worker(name);
        match verb {
            "connects" => self.connect(name),
            "hangs-up" => self.hang_up(name, Closure::Worker),
            "loses-its-standby" => self.hang_up(name, Closure::Server),
            "freezes" => worker.unread = Some(Vec::new()),
            "thaws" => worker.unread.take()?.into_iter().for_each(|arrival| self.receive(name, arrival)),
            "mislays" => worker.mislays_a_grant = true,
            "drains" => {
                worker.draining = true;
                self.tell_server(name, FromWorker::Drain);
            }
            "leaves" => self.tell_server(name, FromWorker::Goodbye),
            "upgrades" => self.tell_server(name, FromWorker::Upgrading),
            "renews" => {
                let tokens = worker.holdings().running;
                self.ask(Asker::Worker(name.into()), Request::Renew(tokens));
            }
            "restarts" => {
                worker.running.clear();
                worker.dial = Dial { incarnation: worker.dial.incarnation + 1, number: 0 };
                self.hang_up(name, Closure::Worker);
                self.connect(name);
            }
            "dies" => {
                worker.running.clear();
                let death = Request::Death(worker.id?, worker.dial.incarnation);
                let saved = std::mem::take(&mut worker.unacknowledged);
                self.hang_up(name, Closure::Worker);
                for request in saved.into_iter().map(Request::Report).chain([death]) {
                    self.ask(Asker::Keeper, request);
                }
            }
            _ => return None,
        }
        Some(())
    }

    pub fn latest_lease(&self, name: &str, task: &str) -> Token {
        let task = self.task_named(task).expect("a known task");
        *self.workers[name].granted.iter().rfind(|token| token.task == task).expect("a lease")
    }

    fn worker(&mut self, name: &str) -> &mut Worker {
        self.workers.get_mut(name).expect("a known worker")
    }

    fn connect(&mut self, name: &str) {
        let (session, now) = ((self.via.clone(), SessionId(self.fresh_number())), self.now);
        let worker = self.worker(name);
        (worker.session, worker.last_heartbeat) = (Some(session), now);
        worker.dial.number += 1;
        let Worker { id, dial, draining, .. } = *worker;
        let (offer, holdings) = (worker.offer.clone(), worker.holdings());
        let hello = Hello { worker: id.expect("a worker with a stream"), dial, offer, draining, holdings };
        self.tell_server(name, FromWorker::Hello(Box::new(hello)));
    }

    fn hang_up(&mut self, name: &str, closure: Closure) {
        if let Some((server, session)) = self.worker(name).session.take() {
            self.send(&server, Input::Closed(session, closure));
        }
    }

    fn tell_server(&mut self, name: &str, message: FromWorker) {
        if let Some((server, session)) = self.worker(name).session.clone() {
            self.send(&server, Input::Message(session, message));
        }
    }

    pub fn report(&mut self, name: &str, token: Token, ending: Ending) {
        let (worker, report) = (self.worker(name), Report { token, ending, usage: None });
        worker.running.remove(&token);
        if worker.id.is_none() {
            return self.ask(Asker::Worker(name.into()), Request::Report(report));
        }
        worker.unacknowledged.push(report.clone());
        self.tell_server(name, FromWorker::Report(report));
    }

    fn work(&mut self, count: usize) {
        let before = self.starts.len();
        self.silently(|world| {
            for _ in 0..count {
                let is_running =
                    |(name, token): &&(String, Token)| world.workers[name].running.contains(token);
                let (name, token) = world.starts.iter().find(is_running).expect("a running attempt").clone();
                world.report(&name, token, Ending::Succeeded { output: None, exit_code: Some(0) });
                world.come_to_rest();
            }
        });
        let names: Vec<String> =
            self.starts[before..].iter().map(|(_, token)| self.name_of(token.task)).collect();
        self.say(format!("started: {}", if names.is_empty() { "nothing".into() } else { names.join(" ") }));
    }

    pub fn send_heartbeats(&mut self) {
        let due = self
            .workers
            .iter()
            .filter(|(_, worker)| worker.next_heartbeat().is_some_and(|at| at <= self.now));
        for name in due.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.worker(&name).last_heartbeat = self.now;
            self.tell_server(&name, FromWorker::Heartbeat(0));
        }
    }

    pub fn sessions_on(&self, server: &str) -> Vec<SessionId> {
        let sessions = self.workers.values().filter_map(|worker| worker.session.as_ref());
        sessions.filter(|(on, _)| on == server).map(|(_, session)| *session).collect()
    }

    pub fn deliver(&mut self, session: SessionId, arrival: Arrival) {
        let has_it = |worker: &Worker| worker.session.as_ref().is_some_and(|(_, own)| *own == session);
        let Some((name, worker)) = self.workers.iter_mut().find(|(_, worker)| has_it(worker)) else { return };
        let name = name.clone();
        match &mut worker.unread {
            Some(unread) => unread.push(arrival),
            None => self.receive(&name, arrival),
        }
    }

    pub fn receive(&mut self, name: &str, arrival: Arrival) {
        let worker = self.worker(name);
        match arrival {
            Err(refusal) => {
                worker.session = None;
                self.say(format!("{name}: disconnected: {}", refusal.message));
            }
            Ok(ToWorker::Grant(_)) if std::mem::take(&mut worker.mislays_a_grant) => {}
            Ok(ToWorker::Grant(grant)) => {
                let token = grant.terms.token;
                worker.granted.push(token);
                worker.running.insert(token);
                self.starts.push((name.into(), token));
                assert!(self.store.attempt(token).is_some(), "a lease has left before its commit");
                self.say(format!("{name}: start {}", self.describe_grant(&grant)));
            }
            Ok(ToWorker::Stop(token, reason)) => {
                self.say(format!("{name}: stop {}#{} ({reason})", self.name_of(token.task), token.attempt));
            }
            Ok(ToWorker::Welcome { .. }) => {
                for report in worker.unacknowledged.clone() {
                    self.tell_server(name, FromWorker::Report(report));
                }
            }
            Ok(ToWorker::Ack(token)) => worker.unacknowledged.retain(|report| report.token != token),
            Ok(ToWorker::Audit) => {
                let holdings = worker.holdings();
                self.tell_server(name, FromWorker::Inventory(holdings));
            }
            Ok(ToWorker::HeartbeatAck(_) | ToWorker::Answer(..) | ToWorker::Recall(_)) => {}
        }
    }
}
