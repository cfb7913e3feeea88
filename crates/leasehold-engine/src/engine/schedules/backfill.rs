//! Running a schedule's past instants, beside its regular runs.
//!
//! How far a backfill has come is a part of its schedule's state, and so is written in the batch that makes each run.

use std::collections::BTreeMap;
use std::time::Duration;

use leasehold_model::limits::{BACKFILL_INSTANTS, SCHEDULE_RUNS};
use leasehold_model::{
    self as model, BackfillSpec, Refusal, ScheduleEvent, ScheduleOutcome, Timestamp, code,
};
use leasehold_record::Receipt;
use serde::{Deserialize, Serialize};

use super::RunId;
use crate::engine::Engine;
use crate::{Reply, ScheduleKey};

const FAILURES_KEPT: usize = 10;
/// A run for which there is no room is tried again after this long.
const PAUSE: Duration = Duration::from_secs(1);

/// This is its stored form too.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Backfill {
    from: Timestamp,
    to: Timestamp,
    parallel: u32,
    /// Every instant of its range up to this has had its run.
    position: Timestamp,
    /// How many come after that.
    left: u64,
    /// The runs that are going, each with its instant.
    pub runs: Vec<(RunId, Timestamp)>,
    succeeded: u64,
    failed: u64,
    failures: Vec<ScheduleEvent>,
    stopped: bool,
    problem: Option<String>,
}

impl Backfill {
    /// Whether it may start a run now.
    pub(super) fn has_room(&self) -> bool {
        self.left > 0 && self.runs.len() < self.parallel as usize
    }

    /// Says whether the run was one of its own.
    pub(super) fn end_run(&mut self, id: RunId, at: Timestamp, outcome: ScheduleOutcome) -> bool {
        let Some(position) = self.runs.iter().position(|(run, _)| *run == id) else { return false };
        self.runs.remove(position);
        if outcome == ScheduleOutcome::Succeeded {
            self.succeeded += 1;
        } else {
            self.failed += 1;
            self.failures.push(id.event(at, outcome));
            self.failures.truncate(FAILURES_KEPT);
        }
        true
    }

    pub(super) fn view(&self) -> model::Backfill {
        let mut view = model::Backfill::default();
        (view.from, view.to, view.parallel, view.left) = (self.from, self.to, self.parallel, self.left);
        (view.running, view.succeeded, view.failed) = (self.runs.len() as u32, self.succeeded, self.failed);
        (view.failures, view.stopped, view.problem) =
            (self.failures.clone(), self.stopped, self.problem.clone());
        view
    }
}

impl Engine {
    pub(in crate::engine) fn begin_backfill(
        &mut self,
        key: &ScheduleKey,
        spec: BackfillSpec,
    ) -> Result<Receipt, Refusal> {
        let invalid = |message: String| Err(Refusal::new(code::INVALID, message));
        let parallel = spec.parallel.unwrap_or(1);
        if !(1..=SCHEDULE_RUNS).contains(&(parallel as usize)) {
            return invalid(format!("parallel: it must be from 1 to {SCHEDULE_RUNS}"));
        }
        if spec.from > spec.to {
            return invalid("the range ends before it begins: exchange `from` and `to`".into());
        }
        self.schedules.find(key)?;
        // What is due fires first, so that every later instant is the schedule's own.
        self.review_schedule(key);
        self.follow_up();
        let schedule = self.schedules.get(key);
        if let Some(other) = schedule.state.backfill.as_ref().filter(|other| !other.view().is_over()) {
            let message = format!(
                "the backfill from {} to {} has not ended: wait for it, or stop it and wait for its runs",
                other.from, other.to
            );
            return Err(Refusal::new(code::CONFLICT, message));
        }
        let timing = schedule
            .definition
            .timing(schedule.state.origin)
            .map_err(|problem| Refusal::new(code::CONFLICT, problem))?;
        let (from, to) = (spec.from, spec.to.min(self.clocks.wall()));
        let position = Timestamp::from_millis(from.as_millis() - 1);
        let left = if from <= to { timing.reaching_back_to(position).count(position, to) } else { 0 };
        if left == 0 {
            return invalid(format!(
                "the schedule has no past instant from {from} to {}: choose another range",
                spec.to
            ));
        }
        if left > BACKFILL_INSTANTS {
            let message =
                format!("the range has {left} instants, and the limit is {BACKFILL_INSTANTS}: split it");
            return Err(Refusal::new(code::TOO_LARGE, message));
        }
        self.schedules.edit(key).backfill =
            Some(Box::new(Backfill { from, to, parallel, position, left, ..Backfill::default() }));
        self.wake_schedule(key);
        Ok(Receipt::Backfill)
    }

    /// The runs that are going go on.
    pub(in crate::engine) fn stop_backfill(&mut self, key: &ScheduleKey) -> Result<Reply, Refusal> {
        if self.schedules.find(key)?.state.backfill.as_ref().is_some_and(|backfill| backfill.left > 0) {
            let backfill = self.backfill_mut(key);
            (backfill.left, backfill.stopped, backfill.problem) = (0, true, None);
        }
        self.show_schedule(key)
    }

    fn backfill_mut(&mut self, key: &ScheduleKey) -> &mut Backfill {
        self.schedules.edit(key).backfill.as_mut().expect("only a backfill that exists is changed")
    }

    /// Starts the next run if there is room for it, and says how soon to go on.
    pub(super) fn advance_backfill(&mut self, key: &ScheduleKey) -> Option<Duration> {
        let schedule = self.schedules.get(key);
        let backfill = schedule.state.backfill.as_ref().filter(|backfill| backfill.has_room())?;
        let (to, known_problem) = (backfill.to, backfill.problem.is_some());
        let timing = schedule.timing()?.reaching_back_to(backfill.position);
        // A change of the zone's rules may have taken its remaining instants away.
        let Some(at) = timing.next(backfill.position).filter(|at| *at <= to) else {
            self.backfill_mut(key).left = 0;
            return None;
        };
        match self.start_run(key, at, &BTreeMap::new(), true, None) {
            Ok(id) => {
                let backfill = self.backfill_mut(key);
                backfill.runs.push((id, at));
                (backfill.position, backfill.left, backfill.problem) = (at, backfill.left - 1, None);
                backfill.has_room().then_some(Duration::ZERO)
            }
            Err(refusal) => {
                if !known_problem {
                    self.backfill_mut(key).problem = Some(refusal.message);
                }
                Some(PAUSE)
            }
        }
    }

    /// The schedule has other instants now.
    pub(super) fn recount_backfill(&mut self, key: &ScheduleKey) {
        let schedule = self.schedules.get(key);
        let backfill = schedule.state.backfill.as_ref().filter(|backfill| backfill.left > 0);
        if let Some((backfill, timing)) = backfill.zip(schedule.timing()) {
            let left = timing.reaching_back_to(backfill.position).count(backfill.position, backfill.to);
            self.backfill_mut(key).left = left.min(BACKFILL_INSTANTS);
        }
    }
}
