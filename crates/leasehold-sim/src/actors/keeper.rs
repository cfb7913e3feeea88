//! A keeper after its worker's death: it delivers each attempt's notes and then its result, and only then reports
//! the death.

use std::collections::BTreeMap;
use std::time::Duration;

use leasehold_engine::Request;
use leasehold_model::{Token, WorkerId};
use leasehold_wire::{Ending, Report, Verb};

use super::calls::request_for;
use super::errands::Errands;
use super::journal::Journal;
use crate::env::{Cue, Env, Party};
use crate::marks::Mark;

/// How long it tries when nothing in the folder depends on it.
const PATIENCE: Duration = Duration::from_secs(3);

/// What a worker's folder holds.
#[derive(Default)]
pub struct Folder {
    pub results: BTreeMap<Token, Report>,
    pub journal: Journal,
}

impl Folder {
    pub fn is_empty(&self) -> bool {
        self.results.is_empty() && self.journal.is_empty()
    }
}

pub struct Keeper {
    errands: Errands,
    /// The results that wait for their attempts' notes.
    held: BTreeMap<Token, Report>,
    /// Those that wait for their files.
    keeping: BTreeMap<Token, Report>,
    /// Until it has been sent.
    death: Option<Request>,
    give_up_at: Duration,
}

impl Keeper {
    pub fn new(
        env: &mut Env,
        number: usize,
        (worker, incarnation): (WorkerId, u64),
        folder: &Folder,
    ) -> Self {
        let mut errands = Errands::new(env, Party::Keeper(number));
        for (token, first, notes) in folder.journal.entries() {
            errands.start(env, request_for(token, Verb::Write { first: Some(first), notes }));
        }
        let (held, free): (BTreeMap<_, _>, _) =
            folder.results.clone().into_iter().partition(|&(token, _)| folder.journal.has(token));
        let death = Some(Request::Death(worker, incarnation));
        let mut keeper =
            Self { errands, held, keeping: BTreeMap::new(), death, give_up_at: env.now + PATIENCE };
        free.into_values().for_each(|report| keeper.deliver(env, report));
        keeper.report_death(env);
        keeper
    }

    /// What is settled leaves the folder.
    pub fn handle(&mut self, env: &mut Env, cue: Cue, folder: &mut Folder, is_needed: bool) {
        if env.now > self.give_up_at && !is_needed {
            return;
        }
        match self.errands.handle(env, cue) {
            Some((Request::Report(report), answer)) => {
                env.marks.hit_if(answer.is_ok(), Mark::ResultDeliveredByKeeper);
                folder.results.remove(&report.token);
            }
            Some((Request::Change(token, _), answer)) => {
                env.marks.hit_if(answer.is_ok(), Mark::NotesDeliveredByKeeper);
                folder.journal.trim(token, u64::MAX);
                if answer.is_err() {
                    env.runs.note_refusal(token);
                }
                if let Some(mut report) = self.held.remove(&token) {
                    if answer.is_err() && matches!(report.ending, Ending::Suspended(_)) {
                        report.ending = Ending::Released { started: true };
                    }
                    self.deliver(env, report);
                }
            }
            Some((Request::Keep(token, _), _)) => {
                self.keeping
                    .remove(&token)
                    .into_iter()
                    .for_each(|report| self.errands.start(env, Request::Report(report)));
            }
            _ => return,
        }
        self.report_death(env);
    }

    fn deliver(&mut self, env: &mut Env, report: Report) {
        let Some(keep) = env.keep_before(&report) else {
            return self.errands.start(env, Request::Report(report));
        };
        self.keeping.insert(report.token, report);
        self.errands.start(env, keep);
    }

    fn report_death(&mut self, env: &mut Env) {
        if let Some(death) = self.death.take_if(|_| self.errands.is_empty()) {
            self.errands.start(env, death);
        }
    }
}
