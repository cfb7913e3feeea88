//! The processes of attempts as they really are, whatever servers and workers believe.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use leasehold_client::internal::Fence;
use leasehold_engine::Grant;
use leasehold_model::{Failure, Json, Token, code};
use leasehold_wire::{Abilities, Ending};

use crate::clock::Clock;
use crate::env::{Cue, Env, Event, Party, trace};
use crate::facts::Fact;
use crate::programs::Performance;
use crate::words;

/// The times from SIGTERM to SIGKILL, in milliseconds: mostly the usual one, and else longer than a lease.
const STOP_GRACES: [u64; 4] = [5000, 5000, 5000, 25_000];

/// The length of a run that its program ends.
const OPEN_ENDED: Duration = Duration::from_secs(1_000_000);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunId(usize);

pub struct Run {
    pub grant: Grant,
    pub party: Party,
    pub started_at: Duration,
    pub stopped_at: Option<Duration>,
    /// How it ended, as far as its executor can tell.
    pub ending: Option<Ending>,
    /// The process that started it has died.
    pub orphaned: bool,
    /// Present if its task has a program.
    pub performance: Option<Performance>,
    /// When it will end unless something intervenes, and how.
    fate: (Duration, Ending),
    /// How long it takes to end once it is asked to.
    reluctance: Duration,
    /// In true time.
    fence: Option<Fence>,
}

impl Run {
    pub fn token(&self) -> Token {
        self.grant.terms.token
    }

    fn end(&self) -> (Duration, &Ending) {
        let fenced_at = self.fence.map(|fence| fence.kill_at.min(fence.stop_at + self.reluctance));
        match fenced_at {
            Some(at) if at < self.fate.0 => (at, &Ending::Fenced),
            _ => (self.fate.0, &self.fate.1),
        }
    }
}

#[derive(Default)]
pub struct Runs {
    all: Vec<Run>,
    alive: BTreeSet<RunId>,
    by_token: BTreeMap<Token, RunId>,
}

impl std::ops::Index<RunId> for Runs {
    type Output = Run;

    fn index(&self, id: RunId) -> &Run {
        &self.all[id.0]
    }
}

impl Runs {
    pub fn alive(&self) -> impl Iterator<Item = &Run> {
        self.alive.iter().map(|&id| &self[id])
    }

    pub fn of(&self, token: Token) -> Option<&Run> {
        self.by_token.get(&token).map(|&id| &self[id])
    }

    pub fn id_of(&self, token: Token) -> Option<RunId> {
        self.by_token.get(&token).copied()
    }

    /// That of a run which goes on, and whose worker is alive.
    pub fn performance(&mut self, token: Token) -> Option<&mut Performance> {
        self.of_mut(token).filter(|(_, run)| !run.orphaned)?.1.performance.as_mut()
    }

    /// A server has refused the notes of a run, which may have ended since.
    pub fn note_refusal(&mut self, token: Token) {
        if let Some(performance) = self.id_of(token).and_then(|id| self.all[id.0].performance.as_mut()) {
            performance.was_refused = true;
        }
    }

    fn of_mut(&mut self, token: Token) -> Option<(RunId, &mut Run)> {
        let id = *self.by_token.get(&token)?;
        Some((id, &mut self.all[id.0])).filter(|(_, run)| run.ending.is_none())
    }
}

fn failure(retry: bool) -> Ending {
    Ending::Failed { error: Failure::new(code::EXIT_STATUS, "it failed"), exit_code: Some(1), retry }
}

fn true_fence(clock: Clock, fence: Fence) -> Fence {
    Fence { stop_at: clock.when(fence.stop_at), kill_at: clock.when(fence.kill_at) }
}

impl Env {
    /// Starts an attempt's process. Its party gets a [`Cue::Ended`].
    pub fn start_run(&mut self, party: Party, grant: Grant, clock: Clock, fence: Option<Fence>) {
        let (id, token) = (RunId(self.runs.all.len()), grant.terms.token);
        trace!(self, party, "starts {token:?}");
        let stop_grace = self.dice.pick(&STOP_GRACES);
        let has_verbs = self.scene.offer_of(&party.to_string()).abilities.has(Abilities::CONTEXT);
        let is_bad =
            self.is_stormy() && matches!(party, Party::Worker(number) if self.scene.workers[number].is_bad);
        let performance = if has_verbs && !is_bad { self.draw_performance(&grant) } else { None };
        let length = match performance {
            Some(_) => OPEN_ENDED,
            None if self.scene.is_brisk && self.dice.percent(97) => self.dice.span(1..=8),
            None => self.draw_length(),
        };
        // A burst is over too soon for a fault to meet it by chance.
        if grant.terms.is_ahead && self.dice.percent(3) {
            let at = self.now + self.dice.span(1..=20);
            self.schedule(at, Event::ExtraFault);
        }
        if performance.is_some() {
            self.cue(party, Duration::ZERO, Cue::Proceed(id));
        }
        let run = Run {
            performance,
            grant,
            party,
            started_at: self.now,
            stopped_at: None,
            ending: None,
            orphaned: false,
            fate: if is_bad {
                (self.now + self.dice.span(1..=20), failure(true))
            } else {
                (self.now + length, self.draw_ending(token))
            },
            reluctance: self.dice.span(1..=stop_grace),
            fence: fence.map(|fence| true_fence(clock, fence)),
        };
        self.schedule(run.end().0, Event::Run(id));
        self.runs.all.push(run);
        self.runs.alive.insert(id);
        let again = self.runs.by_token.insert(token, id).is_some();
        self.facts.push(Fact::Started { run: id, again });
    }

    /// Runs are short once the storm is over, so that a backlog clears quickly.
    fn draw_length(&mut self) -> Duration {
        let longest = if self.is_stormy() { self.scene.longest_run_millis } else { 1000 };
        if self.dice.percent(50) {
            self.dice.span(1..=longest)
        } else {
            self.dice.span(longest / 4..=longest)
        }
    }

    /// An output names its attempt, and most are lists, so that any task can feed an `each`.
    fn draw_ending(&mut self, token: Token) -> Ending {
        // Of a task that has no `if`, this is a failure like any other.
        if self.scene.features.pipelines && self.dice.percent(10) {
            let error = Failure::new(code::CONDITION, "its `if` has left it out");
            return Ending::Failed { error, exit_code: Some(1), retry: true };
        }
        if self.dice.percent(self.scene.failing_percent) {
            return failure(self.dice.percent(85));
        }
        let items: Vec<_> = (0..self.dice.roll(0..=3)).map(|item| format!("{token:?}/{item}")).collect();
        let output = if self.dice.percent(95) { Json::from_value(&items) } else { Json::from_value(&token) };
        Ending::Succeeded { output: output.ok(), exit_code: Some(0) }
    }

    /// A run's program has come to its end, or else ends it in this way. One that is stopping does not begin to wait.
    pub fn finish_run(&mut self, id: RunId, ending: Option<Ending>) {
        let run = &mut self.runs.all[id.0];
        if run.stopped_at.is_none() {
            run.fate = (self.now, ending.unwrap_or_else(|| run.fate.1.clone()));
            self.schedule(self.now, Event::Run(id));
        }
    }

    pub fn stop_run(&mut self, token: Token) {
        let Some((id, run)) = self.runs.of_mut(token).filter(|(_, run)| run.stopped_at.is_none()) else {
            return;
        };
        run.stopped_at = Some(self.now);
        let at = self.now + run.reluctance;
        if at < run.fate.0 {
            run.fate = (at, Ending::Released { started: true });
        }
        let party = run.party;
        trace!(self, party, "asks {token:?} to stop");
        self.schedule(at, Event::Run(id));
    }

    pub fn move_fence(&mut self, token: Token, clock: Clock, fence: Fence) {
        if let Some((_, run)) = self.runs.of_mut(token)
            && run.fence.is_some_and(|fence| self.now < fence.stop_at)
        {
            run.fence = Some(true_fence(clock, fence));
        }
    }

    /// A party's process has died. If nothing is left to kill its runs, they go on, with no fence.
    pub fn orphan_runs(&mut self, party: Party, kill: bool) {
        for (index, run) in self.runs.all.iter_mut().enumerate().filter(|(_, run)| run.party == party) {
            run.orphaned = true;
            run.fence = None;
            if kill && self.runs.alive.remove(&RunId(index)) {
                run.ending = Some(Ending::Released { started: true });
            }
        }
    }

    /// Handles an [`Event::Run`].
    pub fn tend_run(&mut self, id: RunId) {
        let run = &self.runs[id];
        let (at, ending) = run.end();
        if run.ending.is_some() {
            return;
        }
        if at > self.now {
            return self.schedule(at, Event::Run(id));
        }
        let (party, token, orphaned, ending) = (run.party, run.token(), run.orphaned, ending.clone());
        trace!(self, party, "{token:?} ends: {}", words::ending(&ending));
        self.runs.all[id.0].ending = Some(ending);
        self.runs.alive.remove(&id);
        if !orphaned {
            self.cue(party, Duration::ZERO, Cue::Ended(id));
        }
    }
}
