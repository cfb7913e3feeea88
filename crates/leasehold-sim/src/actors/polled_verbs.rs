//! The verbs of attempts on the HTTP routes, where each is one request that the attempt waits for.

use std::collections::BTreeMap;
use std::time::Duration;

use leasehold_engine::Request;
use leasehold_model::Token;
use leasehold_wire::Verb;

use super::calls;
use super::errands::Errands;
use crate::env::{Cue, Env, Party};
use crate::programs::Act;
use crate::runs::RunId;
use crate::store::Store;

pub struct PolledVerbs {
    party: Party,
    errands: Errands,
    /// For each attempt, the number of the note or call that is under way.
    open: BTreeMap<Token, (RunId, u64, Verb)>,
}

impl PolledVerbs {
    pub fn new(env: &mut Env, party: Party) -> Self {
        Self { party, errands: Errands::new(env, party), open: BTreeMap::new() }
    }

    pub fn awaits(&self, cue: &Cue) -> bool {
        self.errands.awaits(cue)
    }

    pub fn proceed(&mut self, env: &mut Env, run: RunId) {
        let token = env.runs[run].token();
        if self.open.contains_key(&token) {
            return;
        }
        let (number, verb) = match env.proceed(run) {
            Some(Act::Note(number, note)) => (number, Verb::Write { first: Some(number), notes: vec![note] }),
            Some(Act::Call(number, verb)) => (number, verb),
            None => return,
        };
        self.errands.start(env, calls::request_for(token, verb.clone()));
        self.open.insert(token, (run, number, verb));
    }

    pub fn handle(&mut self, env: &mut Env, store: &Store, cue: Cue) {
        let Some((request, reply)) = self.errands.handle(env, cue) else { return };
        let (Request::CheckLease(token) | Request::Unfinished(token, _) | Request::Change(token, _)) =
            request
        else {
            unreachable!("no verb becomes {request:?}")
        };
        let (run, number, verb) = self.open.remove(&token).expect("a verb is answered once");
        match (&verb, calls::answer(store, token, &verb, reply)) {
            (Verb::Write { .. }, Ok(_)) => env.confirm_notes(token, number),
            (Verb::Write { .. }, Err(refusal)) => env.refuse_notes(token, refusal),
            (_, answer) => env.answer_call(token, number, answer),
        }
        env.cue(self.party, Duration::ZERO, Cue::Proceed(run));
    }
}
