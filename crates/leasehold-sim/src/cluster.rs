//! Everything that exists in a simulation, and the routing of events to it.

use std::time::Duration;

use crate::actors::{Client, Poller, Server, Worker};
use crate::env::{Cue, Env, Event, Party};
use crate::faults::Troubles;
use crate::store::{Service, Store};
use crate::workloads;

pub struct Cluster {
    pub env: Env,
    pub service: Service,
    pub servers: Vec<Server>,
    pub workers: Vec<Worker>,
    pub pollers: Vec<Poller>,
    pub clients: Vec<Client>,
    pub troubles: Troubles,
}

impl Cluster {
    pub fn new(mut env: Env) -> Self {
        let servers: Vec<_> = (0..env.scene.servers).map(|number| Server::new(&mut env, number)).collect();
        let workers: Vec<_> =
            (0..env.scene.workers.len()).map(|number| Worker::new(&mut env, number)).collect();
        let pollers: Vec<_> =
            (0..env.scene.pollers.len()).map(|number| Poller::new(&mut env, number)).collect();
        let workloads = workloads::draw(&mut env).into_iter().enumerate();
        let clients: Vec<_> =
            workloads.map(|(number, workload)| Client::new(&mut env, number, workload)).collect();
        let parties = ((0..servers.len()).map(Party::Server))
            .chain((0..workers.len()).map(Party::Worker))
            .chain((0..pollers.len()).map(Party::Poller))
            .chain((0..clients.len()).map(Party::Client));
        for party in parties {
            let after = env.dice.span(1..=2000);
            env.cue(party, after, Cue::Start);
        }
        Self {
            env,
            service: Service::default(),
            servers,
            workers,
            pollers,
            clients,
            troubles: Troubles::default(),
        }
    }

    pub fn now(&self) -> Duration {
        self.env.now
    }

    pub fn store(&self) -> &Store {
        &self.service.store
    }

    /// Whether the server that holds the seat is serving, with everything reloaded.
    pub fn is_serving(&self) -> bool {
        self.servers.iter().any(|server| server.is_serving(self.store().seat.epoch))
    }

    /// Hands an event to the party that it is for, unless that is frozen.
    pub fn cue(&mut self, party: Party, cue: Cue) {
        let env = &mut self.env;
        if let Some(thaw) = env.thaw_of(party) {
            return env.schedule(thaw, Event::Cue(party, cue));
        }
        match party {
            Party::Server(number) => self.servers[number].handle(env, &self.service.store, cue),
            Party::Worker(number) => self.workers[number].handle(env, cue),
            Party::Keeper(number) => self.workers[number].handle_for_keeper(env, cue),
            Party::Poller(number) => self.pollers[number].handle(env, &self.service.store, cue),
            Party::Client(number) => self.clients[number].handle(env, &self.service.store, cue),
        }
    }
}
