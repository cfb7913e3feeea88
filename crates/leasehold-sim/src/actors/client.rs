//! A user, who makes the requests of one workload.

use std::time::Duration;

use super::errands::Errands;
use crate::env::{Cue, Env, Party};
use crate::store::Store;
use crate::workloads::Workload;

pub struct Client {
    party: Party,
    workload: Box<dyn Workload>,
    /// The longest pause between two requests.
    pace: Duration,
    errands: Errands,
}

impl Client {
    pub fn new(env: &mut Env, number: usize, workload: Box<dyn Workload>) -> Self {
        let party = Party::Client(number);
        let pace = env.scene.storm * 2 / env.dice.roll(1..=workload.most_requests());
        Self { party, workload, pace, errands: Errands::new(env, party) }
    }

    pub fn is_idle(&self) -> bool {
        self.errands.is_empty()
    }

    pub fn handle(&mut self, env: &mut Env, store: &Store, cue: Cue) {
        if !matches!(cue, Cue::Start | Cue::Alarm) {
            self.errands.handle(env, cue);
            return;
        }
        let (request, pause) = if env.is_stormy() {
            // Bursts put several requests into one commit.
            let pause = if env.dice.percent(25) { env.scene.store_latency } else { self.pace };
            (self.workload.next(env, store), env.dice.up_to(pause))
        } else {
            let request = self.workload.wind_down(store);
            let pause = Duration::from_millis(if request.is_some() { 300 } else { 2000 });
            (request.filter(|_| self.is_idle()), pause)
        };
        request.into_iter().for_each(|request| self.errands.start(env, request));
        env.cue(self.party, pause, Cue::Alarm);
    }
}
