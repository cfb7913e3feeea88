//! The cast of a story, and the passing of messages and time between them.

use std::collections::BTreeMap;
use std::time::Duration;

use leasehold_engine::{Action, Caller};
use leasehold_model::{Token, format_duration, parse_duration};
use leasehold_sim::Store;

use crate::clients::Asker;
use crate::servers::Server;
use crate::store::Faults;
use crate::workers::Worker;

#[derive(Default)]
pub struct World {
    pub now: Duration,
    pub store: Store,
    pub faults: Faults,
    pub servers: BTreeMap<String, Server>,
    /// The server that clients call and workers dial.
    pub via: String,
    pub workers: BTreeMap<String, Worker>,
    /// The requests that have no reply yet, with the server that has each.
    pub callers: BTreeMap<Caller, (String, Asker)>,
    /// Every start of an attempt on a worker, in order.
    pub starts: Vec<(String, Token)>,
    pub is_logging: bool,
    last_number: u64,
    command_began: Duration,
    trace: Vec<String>,
}

impl World {
    pub fn new() -> Self {
        let mut world = Self::default();
        world.command("start s1", "");
        world
    }

    /// Carries out a line of a script, and returns its trace.
    ///
    /// - `wait D`: time passes. What happens is traced with how long into the wait it was.
    /// - `quietly: COMMAND` sets a scene, with no trace.
    /// - `N times: COMMAND; COMMAND` traces only the last round.
    /// - `N at once: COMMAND` puts that many copies into one batch.
    pub fn command(&mut self, line: &str, file: &str) -> Vec<String> {
        self.command_began = self.now;
        if let Some(line) = line.strip_prefix("quietly: ") {
            self.command(line, file);
            return Vec::new();
        }
        if let Some((count, line)) = line.split_once(" times: ") {
            let mut trace = Vec::new();
            for _ in 0..count.parse().unwrap() {
                trace = self.command(line, file);
            }
            return trace;
        }
        if line.contains("; ") {
            return line.split("; ").flat_map(|line| self.command(line, file)).collect();
        }
        let (count, line) = line.split_once(" at once: ").unwrap_or(("1", line));
        for part in (0..count.parse().unwrap()).flat_map(|_| line.split(" & ")) {
            let words: Vec<&str> = part.split(' ').collect();
            if let ["wait", duration] = words[..] {
                self.wait(parse_duration(duration).unwrap());
            } else {
                (self.server_command(&words))
                    .or_else(|| self.store_command(&words))
                    .or_else(|| self.verb_command(&words))
                    .or_else(|| self.worker_command(&words))
                    .or_else(|| self.client_command(&words, file))
                    .expect("a known command");
            }
        }
        self.come_to_rest();
        std::mem::take(&mut self.trace)
    }

    pub fn say(&mut self, line: impl AsRef<str>) {
        let (line, elapsed) = (self.with_names(line.as_ref()), self.now - self.command_began);
        self.trace.push(if elapsed.is_zero() {
            line
        } else {
            format!("[{}] {line}", format_duration(elapsed))
        });
    }

    pub fn silently(&mut self, act: impl FnOnce(&mut Self)) {
        let length = self.trace.len();
        act(self);
        self.trace.truncate(length);
    }

    pub fn fresh_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    fn wait(&mut self, duration: Duration) {
        let end = self.now + duration;
        while self.now < end {
            let servers = self.servers.values().filter_map(Server::deadline);
            let due = servers.chain(self.workers.values().filter_map(Worker::next_heartbeat)).min();
            self.now = due.unwrap_or(end).clamp(self.now + Duration::from_millis(1), end);
            self.send_heartbeats();
            self.come_to_rest();
        }
    }

    /// Lets every server act until none has anything more to do at this instant.
    pub fn come_to_rest(&mut self) {
        let names: Vec<String> = self.servers.keys().cloned().collect();
        let mut busy = true;
        while std::mem::take(&mut busy) {
            for name in &names {
                for action in self.poll_server(name) {
                    busy = true;
                    match action {
                        Action::Store(call, what) => self.call_store(name, call, what),
                        Action::Send(session, message) => self.deliver(session, Ok(message)),
                        Action::Close(session, refusal) => self.deliver(session, Err(refusal)),
                        Action::Reply(caller, reply) => self.answered(caller, reply),
                        Action::Log(incident) => self.log(name, incident),
                        Action::DropAll(refusal) => self.drop_all(name, &refusal),
                        Action::Notify(_) | Action::Export(_) | Action::Consult => {}
                    }
                }
            }
        }
    }
}
