//! Requests that are repeated, from server to server, until one answers.

use std::collections::BTreeMap;
use std::time::Duration;

use leasehold_engine::{Reply, Request, Sent};
use leasehold_model::{Refusal, code};

use crate::blobs::trees_in;
use crate::env::{Cue, Env, Party};
use crate::network::{End, Packet};

/// A request, and the answer that settled it.
pub type Settled = (Request, Result<Reply, Refusal>);

pub struct Errands {
    party: Party,
    server: usize,
    pending: BTreeMap<u64, Request>,
    calls: BTreeMap<End, u64>,
}

impl Errands {
    pub fn new(env: &mut Env, party: Party) -> Self {
        let server = env.dice.index(env.scene.servers);
        Self { party, server, pending: BTreeMap::new(), calls: BTreeMap::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    /// Whether this cue is for one of them.
    pub fn awaits(&self, cue: &Cue) -> bool {
        match cue {
            Cue::Retry(errand) => self.pending.contains_key(errand),
            Cue::Packet(end, _) => self.calls.contains_key(end),
            _ => false,
        }
    }

    pub fn start(&mut self, env: &mut Env, request: Request) {
        let errand = env.fresh_id();
        self.pending.insert(errand, request);
        self.send(env, errand);
    }

    /// Takes the cues that are for an errand, and ignores the others.
    pub fn handle(&mut self, env: &mut Env, cue: Cue) -> Option<Settled> {
        let (end, answer) = match cue {
            Cue::Retry(errand) => {
                self.send(env, errand);
                return None;
            }
            Cue::Packet(end, Packet::Reply(answer)) => (end, Some(answer)),
            Cue::Packet(end, Packet::Closed(_)) => (end, None),
            _ => return None,
        };
        let errand = self.calls.remove(&end)?;
        env.close(end, None);
        match answer {
            Some(answer)
                if !answer.as_ref().is_err_and(|refusal| {
                    [code::UNAVAILABLE, code::FILES_MISSING].contains(&&*refusal.code)
                }) =>
            {
                Some((self.pending.remove(&errand)?, answer))
            }
            _ => {
                self.server = env.dice.index(env.scene.servers);
                let pause = env.dice.span(50..=1000);
                env.cue(self.party, pause, Cue::Retry(errand));
                None
            }
        }
    }

    fn send(&mut self, env: &mut Env, errand: u64) {
        let Some(request) = self.pending.get_mut(&errand) else { return };
        env.blobs.upload(trees_in(request));
        let usual = Duration::from_secs(2) + env.scene.task_latency * 100;
        // An impatient caller's second copy may overtake its first.
        let patience = if env.dice.percent(10) { env.dice.span(1..=100) } else { usual };
        self.calls.insert(env.call(self.party, self.server, request.clone(), patience), errand);
        if let Request::Submit(_, _, Some(id))
        | Request::SubmitJob(_, _, Some(id))
        | Request::Send(.., Some(id)) = request
            && id.sent == Sent::First
        {
            id.sent = Sent::Again;
        }
    }
}
