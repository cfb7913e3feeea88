//! What a server does beside its node: vouching for trees, sweeping blobs, and looking tasks up in the cache.
//!
//! The custody is the real one. The steps are those of the real server, with time between any two.

use std::collections::{BTreeMap, BTreeSet};

use leasehold_engine::{CacheAnswer, CacheQuestion, Caller, Custody, Hold, Reply, Request};
use leasehold_model::{Digest, Refusal};
use leasehold_record::{CacheKey, CacheLookup, CacheVerdict};

use crate::blobs::blobs_of;
use crate::env::{Cue, Env, Party, trace};
use crate::facts::Fact;
use crate::marks::Mark;
use crate::store::Store;

/// A blob, and whether it is in the trash.
type Listed = (Digest, bool);

/// The next step of something.
pub enum Chore {
    AskForQuestions,
    Answer(Vec<CacheQuestion>),
    /// A step of the sweep that was begun in this turn of being active.
    Sweep(u64, Sweep),
    /// It goes on whatever has become of the server's role.
    Take(u64, Vec<Listed>),
}

pub enum Sweep {
    Begin,
    Mark,
    List(BTreeSet<Digest>),
    Claim(Vec<Listed>),
}

pub struct Chores {
    party: Party,
    life: u64,
    custody: Custody<Digest>,
    holds: BTreeMap<Caller, Hold>,
    /// Its own requests, each with what follows if it is answered.
    asked: BTreeMap<Caller, Option<Chore>>,
    /// Rises with each change of role, which ends the sweep under way.
    turn: u64,
}

impl Chores {
    pub fn new(party: Party, life: u64) -> Self {
        Self {
            party,
            life,
            custody: Custody::default(),
            holds: BTreeMap::new(),
            asked: BTreeMap::new(),
            turn: 0,
        }
    }

    fn later(&self, env: &mut Env, longest_millis: u64, chore: Chore) {
        if env.scene.features.files {
            let after = env.dice.span(1..=longest_millis);
            env.cue(self.party, after, Cue::Chore { life: self.life, chore });
        }
    }

    pub fn follow_role(&mut self, env: &mut Env, is_active: bool) {
        self.turn += 1;
        if is_active {
            self.later(env, 3000, Chore::Sweep(self.turn, Sweep::Begin));
            self.consult(env);
        }
    }

    pub fn consult(&self, env: &mut Env) {
        self.later(env, 20, Chore::AskForQuestions);
    }

    /// Says whether these trees are whole. If so they are held until the caller's request is answered.
    pub fn vouch(&mut self, env: &Env, caller: Caller, trees: &[Digest]) -> bool {
        let hold = self.holds.remove(&caller).unwrap_or_else(|| self.custody.hold());
        self.holds.insert(caller, hold);
        let mut blobs = trees.iter().flat_map(|&tree| blobs_of(tree));
        blobs.all(|blob| self.custody.spare(blob) && env.blobs.live.contains(&blob))
    }

    pub fn release(&mut self, caller: Caller) {
        self.holds.remove(&caller).into_iter().for_each(|hold| self.custody.release(hold));
    }

    /// Takes the reply to a request of its own, and says whether it was one.
    pub fn hear(&mut self, env: &mut Env, caller: Caller, reply: &Result<Reply, Refusal>) -> bool {
        self.release(caller);
        let Some(next) = self.asked.remove(&caller) else { return false };
        match (reply, next) {
            (Ok(Reply::CacheQuestions(questions)), _) if questions.is_empty() => {}
            (Ok(Reply::CacheQuestions(questions)), _) => {
                self.later(env, 200, Chore::Answer(questions.clone()))
            }
            (Ok(_), Some(next)) => self.later(env, 50, next),
            (Err(_), Some(Chore::Sweep(turn, _))) => self.later(env, 3000, Chore::Sweep(turn, Sweep::Begin)),
            (Err(_), Some(next)) => self.later(env, 1000, next),
            (_, None) => {}
        }
        true
    }

    /// Takes a step, and gives the request that the node is to be asked, if any.
    pub fn perform(&mut self, env: &mut Env, store: &Store, chore: Chore) -> Option<(Caller, Request)> {
        let caller = Caller(env.fresh_id() * 2);
        let (request, next) = match chore {
            Chore::AskForQuestions => (Request::CacheQuestions(0), None),
            Chore::Answer(questions) => {
                let answers =
                    questions.into_iter().map(|question| self.look_up(env, store, caller, question));
                (Request::CacheAnswers(answers.collect()), Some(Chore::AskForQuestions))
            }
            Chore::Sweep(turn, _) if turn != self.turn => return None,
            Chore::Sweep(turn, step) => {
                (Request::Barrier, Some(Chore::Sweep(turn, self.sweep(env, store, step)?)))
            }
            Chore::Take(turn, claimed) => {
                claimed.into_iter().for_each(|listed| self.take(env, listed));
                self.later(env, 3000, Chore::Sweep(turn, Sweep::Begin));
                return None;
            }
        };
        self.asked.insert(caller, next);
        Some((caller, request))
    }

    /// Gives the next step if that must wait for a barrier.
    fn sweep(&mut self, env: &mut Env, store: &Store, step: Sweep) -> Option<Sweep> {
        match step {
            Sweep::Begin if self.custody.begin_sweep() => return Some(Sweep::Mark),
            Sweep::Begin => self.later(env, 3000, Chore::Sweep(self.turn, Sweep::Begin)),
            Sweep::Mark => {
                let named = store.named_trees().flat_map(blobs_of).collect();
                self.later(env, 3000, Chore::Sweep(self.turn, Sweep::List(named)));
            }
            Sweep::List(named) => {
                let blobs = &mut env.blobs;
                let wanted = Vec::from_iter(blobs.trash.intersection(&named).copied());
                blobs.trash.retain(|blob| !named.contains(blob));
                blobs.live.extend(wanted);
                let unnamed = blobs.live.difference(&named).map(|&blob| (blob, false));
                return Some(Sweep::Claim(
                    blobs.trash.iter().map(|&blob| (blob, true)).chain(unnamed).collect(),
                ));
            }
            Sweep::Claim(mut listed) => {
                let count = listed.len();
                listed.retain(|(blob, _)| self.custody.claim(*blob));
                env.marks.hit_if(listed.len() < count, Mark::BlobSpared);
                self.later(env, 500, Chore::Take(self.turn, listed));
            }
        }
        None
    }

    fn take(&mut self, env: &mut Env, (blob, is_in_trash): Listed) {
        trace!(
            env,
            self.party,
            "takes the blob {blob:.8} from the {}",
            if is_in_trash { "trash" } else { "live ones" }
        );
        if is_in_trash && env.blobs.trash.remove(&blob) {
            env.facts.push(Fact::Collected(blob));
        } else if !is_in_trash && env.blobs.live.remove(&blob) {
            env.blobs.trash.insert(blob);
        }
        self.custody.unclaim(blob);
    }

    fn look_up(&mut self, env: &Env, store: &Store, caller: Caller, question: CacheQuestion) -> CacheAnswer {
        let CacheQuestion { task, ticket, needs, .. } = question;
        let row = store.task(task).expect("a question comes after its task's commit");
        let (spec, needs) = (row.spec(), needs.as_deref().unwrap_or_default());
        let inherited = Vec::from_iter(needs.iter().map(|need| &need.kept));
        let whole = Digest::of(format!("{:?}", (&spec.kind, &spec.files, &spec.keep, inherited)).as_bytes());
        let key = Some(CacheKey { whole, parts: Vec::new(), lineage: Digest::of(whole.as_ref()) });
        let found = store.cached(spec.tenant_or_default(), whole);
        match found.filter(|entry| self.vouch(env, caller, &Vec::from_iter(entry.kept.map(|kept| kept.tree))))
        {
            Some(entry) => {
                let lookup = CacheLookup { key, verdict: CacheVerdict::Hit(entry.task) };
                CacheAnswer { task, ticket, lookup, output: entry.output.clone(), kept: entry.kept }
            }
            None => CacheAnswer {
                task,
                ticket,
                lookup: CacheLookup { key, verdict: CacheVerdict::First },
                output: None,
                kept: None,
            },
        }
    }
}
