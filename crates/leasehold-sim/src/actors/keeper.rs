//! A keeper after its worker's death: it delivers saved results, and only then reports the death.

use std::collections::BTreeMap;
use std::time::Duration;

use leasehold_engine::Request;
use leasehold_model::{Token, WorkerId};
use leasehold_wire::Report;

use super::errands::Errands;
use crate::env::{Cue, Env, Party};
use crate::marks::Mark;

/// How long it tries when no result depends on it.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Keeper {
    errands: Errands,
    /// Until it has been sent.
    death: Option<Request>,
    give_up_at: Duration,
}

impl Keeper {
    pub fn new(
        env: &mut Env,
        number: usize,
        (worker, incarnation): (WorkerId, u64),
        saved: &BTreeMap<Token, Report>,
    ) -> Self {
        let mut errands = Errands::new(env, Party::Keeper(number));
        saved.values().for_each(|report| errands.start(env, Request::Report(report.clone())));
        let death = Some(Request::Death(worker, incarnation));
        let mut keeper = Self { errands, death, give_up_at: env.now + PATIENCE };
        keeper.report_death(env);
        keeper
    }

    /// Gives the token of a result that is settled, and so may leave the folder.
    pub fn handle(&mut self, env: &mut Env, cue: Cue, is_needed: bool) -> Option<Token> {
        let is_late = env.now > self.give_up_at;
        if is_late && !is_needed {
            return None;
        }
        let (Request::Report(report), answer) = self.errands.handle(env, cue)? else { return None };
        env.marks.hit_if(answer.is_ok(), Mark::ResultDeliveredByKeeper);
        self.report_death(env);
        Some(report.token)
    }

    fn report_death(&mut self, env: &mut Env) {
        if let Some(death) = self.death.take_if(|_| self.errands.is_empty()) {
            self.errands.start(env, death);
        }
    }
}
