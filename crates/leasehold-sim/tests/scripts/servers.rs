//! Servers: real nodes, which a story starts, stops and freezes.

use std::time::Duration;

use leasehold_engine::{Action, Incident, Input, Node, Now, Role, Settings};
use leasehold_model::{Refusal, Timestamp, code, parse_duration};

use crate::fields::Fields;
use crate::world::World;

/// 2030-01-01T00:00:00Z.
pub const BEGINNING_MILLIS: i64 = 1_893_456_000_000;

#[derive(Default)]
pub struct Server {
    node: Option<Node>,
    pub inbox: Vec<Input>,
    frozen: bool,
    /// How far its wall clock is ahead.
    skew_millis: i64,
    /// The last role that was traced.
    role: Option<Role>,
}

impl Server {
    pub fn deadline(&self) -> Option<Duration> {
        self.node.as_ref().filter(|_| !self.frozen)?.deadline()
    }
}

impl World {
    /// - `start S [lease_ttl=D] [max_unfinished=N] [tenant_share=N]`; `kill S`; `stop S`, as by SIGTERM; `restart S`, which kills
    ///   and starts. While a story has one server its store is embedded, so there is no seat to wait for.
    /// - `freeze S`, `thaw S`; `clock S +D` or `-D` moves its wall clock.
    /// - `via S`: from now on clients and workers call this one.
    /// - `logging`: from now on what servers log is traced.
    /// - `events` shows its counts of rare events.
    pub fn server_command(&mut self, words: &[&str]) -> Option<()> {
        match *words {
            ["start", name, ref fields @ ..] => self.start(name, Fields::new(fields)),
            ["restart", name] if self.servers.contains_key(name) => {
                self.kill(name);
                self.start(name, Fields::new(&[]));
            }
            ["kill", name] => self.kill(name),
            ["stop", name] => self.servers.get_mut(name)?.inbox.push(Input::Shutdown),
            [verb @ ("freeze" | "thaw"), name] => self.servers.get_mut(name)?.frozen = verb == "freeze",
            ["clock", name, change] => {
                let millis = parse_duration(&change[1..]).unwrap().as_millis() as i64;
                let server = self.servers.entry(name.into()).or_default();
                server.skew_millis += if change.starts_with('-') { -millis } else { millis };
            }
            ["logging"] => self.is_logging = true,
            ["via", name] => self.via = name.into(),
            ["events"] => {
                let rare_events = format!("{:?}", self.servers[&self.via].node.as_ref()?.rare_events());
                let counts =
                    rare_events.trim_start_matches("RareEvents { ").trim_end_matches(" }").split(", ");
                let counts: Vec<&str> = counts.filter(|count| !count.ends_with(": 0")).collect();
                self.say(if counts.is_empty() { "nothing".into() } else { counts.join(", ") });
            }
            _ => return None,
        }
        Some(())
    }

    fn start(&mut self, name: &str, mut fields: Fields) {
        let mut settings = Settings::default();
        settings.lease_ttl = fields.duration("lease_ttl").unwrap_or(settings.lease_ttl);
        settings.reconnect_grace = fields.duration("reconnect_grace").unwrap_or(settings.reconnect_grace);
        settings.max_unfinished =
            fields.text("max_unfinished").map_or(settings.max_unfinished, |most| most.parse().unwrap());
        settings.tenant_share =
            fields.text("tenant_share").map_or(settings.tenant_share, |it| it.parse().unwrap());
        fields.finish();
        let mut seed = [0; 32];
        seed[..8].copy_from_slice(&self.fresh_number().to_le_bytes());
        let server = self.servers.entry(name.into()).or_default();
        server.node = Some(Node::new(settings, name.into(), seed));
        if self.via.is_empty() {
            self.via = name.into();
        }
    }

    fn kill(&mut self, name: &str) {
        let server = self.servers.get_mut(name).expect("a known server");
        *server = Server { skew_millis: server.skew_millis, ..Server::default() };
        self.faults.forget_calls_of(name);
        self.drop_all(name, &Refusal::new(code::UNAVAILABLE, "connection reset"));
    }

    /// A server's log is traced only after `logging`, since it mostly repeats what the store says.
    pub fn log(&mut self, server: &str, incident: Incident) {
        let text = match incident {
            _ if !self.is_logging => return,
            Incident::AttemptLost { task, attempt, error, .. } => {
                format!("{task}#{attempt} is lost: {}", error.message)
            }
            Incident::WorkerLost { name, attempts, cause, .. } => {
                format!("{name} {cause}, with {attempts} running")
            }
            Incident::WorkerRests { name, length, .. } => format!("{name} rests for {length:?}"),
            Incident::Stalled { epoch, cause } => format!("stalls in epoch {}: {cause}", epoch.0),
            Incident::RoleLost { epoch, cause } => format!("loses epoch {}: {cause}", epoch.0),
            Incident::Unreadable { what, consequence } => format!("{what}: {consequence}"),
        };
        self.say(format!("{server} logs: {text}"));
    }

    pub fn drop_all(&mut self, server: &str, refusal: &Refusal) {
        for session in self.sessions_on(server) {
            self.deliver(session, Err(refusal.clone()));
        }
        let callers = self.callers.iter().filter(|(_, (asked, _))| asked == server);
        for caller in callers.map(|(caller, _)| *caller).collect::<Vec<_>>() {
            self.answered(caller, Err(refusal.clone()));
        }
    }

    pub fn send(&mut self, server: &str, input: Input) {
        let server = self.servers.get_mut(server).filter(|server| server.node.is_some());
        server.expect("a server that is running").inbox.push(input);
    }

    /// Gives a server all that has arrived, as one batch.
    pub fn poll_server(&mut self, name: &str) -> Vec<Action> {
        let server = self.servers.get_mut(name).expect("a known server");
        let Some(node) = server.node.as_mut().filter(|_| !server.frozen) else { return Vec::new() };
        let wall = Timestamp::from_millis(BEGINNING_MILLIS + server.skew_millis) + self.now;
        let now = Now { mono: self.now, wall };
        server.inbox.drain(..).for_each(|input| node.handle(now, input));
        let actions = node.poll(now);
        assert_eq!(node.check(), Ok(()));
        let role = node.role();
        if role != Role::Between && server.role.replace(role.clone()).as_ref() != Some(&role) {
            self.say(match role {
                Role::Active(epoch) => format!("{name}: active in epoch {}", epoch.0),
                Role::Standby(_, active) => format!("{name}: standby of {active}"),
                Role::StoreDown(cause) => format!("{name}: store down: {cause}"),
                Role::Between | Role::Stopped => format!("{name}: stopped"),
            });
        }
        actions
    }
}
