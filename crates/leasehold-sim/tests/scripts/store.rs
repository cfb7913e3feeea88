//! The way to the store, on which a story holds calls back or lets them fail.

use std::collections::BTreeSet;

use leasehold_engine::{Call, Input, StoreCall, StoreFault, StoreReply};
use leasehold_record::Unit;

use crate::world::World;

/// Small, so that a few tasks take several pages to reload.
const PAGE: usize = 2;

#[derive(Default)]
pub struct Faults {
    /// The sort of call that is held back.
    holding: Option<String>,
    held: Vec<(String, Call, Held)>,
    /// The servers that cannot reach the store.
    cut: BTreeSet<String>,
    overlooks_claims: bool,
    /// The sort of record that cannot be read.
    sets_aside: Option<String>,
}

enum Held {
    /// A commit is held on its way there.
    Commit(StoreCall),
    /// A read is held on its way back, so that its answer grows stale.
    Answer(Result<StoreReply, StoreFault>),
}

impl Faults {
    pub fn forget_calls_of(&mut self, server: &str) {
        self.held.retain(|(caller, ..)| caller != server);
    }
}

fn broken() -> Result<StoreReply, StoreFault> {
    Err(StoreFault::Failed("the connection broke".into()))
}

impl World {
    /// - `store holds commits`, `pages`, `lookups`, `recoveries` or `beats`. Then `store resumes`; `store steps` answers those that are
    ///   held and holds the next; `store fails` them; `store lands` held commits, and reports a failure.
    /// - `store answers the oldest` read that is held.
    /// - `store cuts S`, `store mends S`: whether that server's calls fail.
    /// - `store damages limit NAME`, so that its setting cannot be read.
    /// - `store sets jobs aside`, or `outputs`, as if they could not be read.
    /// - `store overlooks claims` in the next recovery, as no real store should.
    pub fn store_command(&mut self, words: &[&str]) -> Option<()> {
        match *words {
            ["store", "holds", sort @ ("commits" | "pages" | "lookups" | "recoveries" | "beats")] => {
                self.faults.holding = Some(sort.into())
            }
            ["store", "damages", "limit", name] => self.store.damage_limit(name),
            ["store", "sets", sort @ ("jobs" | "outputs"), "aside"] => {
                self.faults.sets_aside = Some(sort.into())
            }
            ["store", "cuts", server] => _ = self.faults.cut.insert(server.into()),
            ["store", "mends", server] => _ = self.faults.cut.remove(server),
            ["store", "overlooks", "claims"] => self.faults.overlooks_claims = true,
            ["store", "answers", "the", "oldest"] => match self.faults.held.remove(0) {
                (server, call, Held::Answer(answer)) => self.send(&server, Input::Stored(call, answer)),
                (_, _, Held::Commit(_)) => return None,
            },
            ["store", verb @ ("resumes" | "steps" | "fails" | "lands")] => {
                assert!(!self.faults.held.is_empty(), "the store holds nothing");
                self.faults.holding.take_if(|_| verb != "steps");
                for (server, call, held) in std::mem::take(&mut self.faults.held) {
                    let answer = match held {
                        _ if verb == "fails" => broken(),
                        Held::Commit(commit) => self.execute(&server, commit),
                        Held::Answer(answer) => answer,
                    };
                    self.send(&server, Input::Stored(call, if verb == "lands" { broken() } else { answer }));
                }
            }
            _ => return None,
        }
        Some(())
    }

    pub fn call_store(&mut self, server: &str, call: Call, what: StoreCall) {
        let held = match (self.faults.holding.as_deref(), &what) {
            _ if self.faults.cut.contains(server) => return self.send(server, Input::Stored(call, broken())),
            (Some("commits"), StoreCall::Commit(..)) => Held::Commit(what),
            (Some("lookups"), StoreCall::Lookup(_))
            | (Some("recoveries"), StoreCall::Recover)
            | (Some("beats"), StoreCall::Beat(_))
            | (Some("pages"), StoreCall::ReloadJobs { .. } | StoreCall::ReloadTasks { .. }) => {
                Held::Answer(self.execute(server, what))
            }
            _ => {
                let answer = self.execute(server, what);
                return self.send(server, Input::Stored(call, answer));
            }
        };
        self.faults.held.push((server.into(), call, held));
    }

    fn execute(&mut self, server: &str, what: StoreCall) -> Result<StoreReply, StoreFault> {
        let is_commit = matches!(what, StoreCall::Commit(..));
        let result = self.store.call(server, what, PAGE, Default::default());
        if is_commit && result.is_err() {
            self.say(format!("store: refuses a commit of {server}"));
        }
        let (mut reply, commit) = result?;
        if let Some(commit) = commit {
            assert_eq!(commit.flaws, [""; 0], "the batch breaks the store's contract");
            self.describe_commit(&commit).into_iter().for_each(|line| self.say(format!("store: {line}")));
        }
        match &mut reply {
            StoreReply::Seat(seat) if self.servers.len() == 1 => seat.url = None,
            StoreReply::Recovery(recovery) if std::mem::take(&mut self.faults.overlooks_claims) => {
                recovery.claimed.clear();
            }
            StoreReply::Page(page) if self.faults.sets_aside.as_deref() == Some("jobs") => {
                page.units.retain(|unit| matches!(unit, Unit::Task(..)));
            }
            StoreReply::Found(found) if self.faults.sets_aside.as_deref() == Some("outputs") => {
                found.outputs.fill(None)
            }
            _ => {}
        }
        Ok(reply)
    }
}
