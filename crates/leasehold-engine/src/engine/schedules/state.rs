//! The small part of a schedule that changes as it fires.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;

use leasehold_model::{JobId, ScheduleCounts, ScheduleEvent, ScheduleOutcome, TaskId, Timestamp};
use serde::{Deserialize, Serialize};

use super::backfill::Backfill;

const VERSION: u32 = 1;

/// The history has room for each sort apart, so that a miss stays visible however many runs follow it.
const RUNS_KEPT: usize = 10;
const SKIPS_KEPT: usize = 5;
const MISSES_KEPT: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub(in crate::engine) enum RunId {
    Task(TaskId),
    Job(JobId),
}

impl RunId {
    pub(super) fn event(self, at: Timestamp, outcome: ScheduleOutcome) -> ScheduleEvent {
        let mut event = ScheduleEvent::new(at, outcome);
        match self {
            Self::Task(id) => event.task = Some(id),
            Self::Job(id) => event.job = Some(id),
        }
        event
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Task(id) => write!(f, "task {id}"),
            Self::Job(id) => write!(f, "job {id}"),
        }
    }
}

/// Why an instant is owed a run.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Cause {
    /// It has come, or has been triggered, and the overlap policy has let it in.
    Due,
    /// It has come under `overlap: skip`, while the last run may or may not have ended during an outage.
    Unless,
    /// It was missed, under `missed: all`. It waits for other runs, and replaces none.
    Missed,
}

/// This is its stored form too. A new field needs a default. The first ones have none, since one that
/// is missing can only have been damaged.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct State {
    version: u32,
    /// Every instant up to this has been dealt with. It never goes back, whatever the clock does.
    pub position: Timestamp,
    /// What an interval is counted from.
    pub origin: Timestamp,
    pub paused: bool,
    /// Whether it stands in for a state that could not be read. It is then paused until its user resumes it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_lost: bool,
    /// The runs that are going, each with its instant.
    pub runs: Vec<(RunId, Timestamp)>,
    /// The instants that wait for their turn, oldest first.
    pub waiting: VecDeque<(Timestamp, Cause)>,
    pub last: Option<ScheduleEvent>,
    pub counts: ScheduleCounts,
    /// Oldest first.
    pub history: Vec<ScheduleEvent>,
    /// The parameters of the triggers among `waiting` that were given any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub given: Vec<(Timestamp, BTreeMap<String, String>)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backfill: Option<Box<Backfill>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub succeeded_at: Option<Timestamp>,
    /// Why its oldest run waits, if no worker could take that when it was last looked at.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stuck: Option<String>,
}

impl State {
    pub(super) fn new(now: Timestamp) -> Self {
        Self { version: VERSION, position: now, origin: now, ..Self::default() }
    }

    /// Starting from now can fire nothing twice. But the schedule may have been paused, or have a run going.
    pub(super) fn lost(now: Timestamp) -> Self {
        Self { paused: true, was_lost: true, ..Self::new(now) }
    }

    pub(super) fn decode(body: &str) -> Option<Self> {
        serde_json::from_str(body).ok().filter(|state: &Self| state.version == VERSION)
    }

    pub(super) fn encode(&self) -> String {
        serde_json::to_string(self).expect("ids, times and numbers are always serializable")
    }

    pub(super) fn has_run(&self, id: RunId) -> bool {
        self.runs.iter().any(|(run, _)| *run == id)
    }

    /// What a new instant would have to wait for.
    pub(super) fn obstacle(&self) -> String {
        match self.runs.first() {
            Some((id, _)) => format!("{id} has not ended"),
            None => "an earlier instant is about to start".into(),
        }
    }

    /// Takes the first instant that waits, with the parameters that it was given.
    pub(super) fn take_waiting(&mut self) -> Option<(Timestamp, BTreeMap<String, String>)> {
        let (at, _) = self.waiting.pop_front()?;
        let given = self.given.iter().position(|(instant, _)| *instant == at);
        Some(given.map_or_else(|| (at, BTreeMap::new()), |position| self.given.remove(position)))
    }

    /// Notes that a run is going: a new one, or one that has been retried.
    pub(super) fn begin_run(&mut self, id: RunId, at: Timestamp) {
        self.runs.push((id, at));
        self.note_run(id.event(at, ScheduleOutcome::Running));
    }

    pub(super) fn end_run(&mut self, id: RunId, at: Timestamp, outcome: ScheduleOutcome) {
        if self.backfill.as_mut().is_some_and(|backfill| backfill.end_run(id, at, outcome)) {
            return;
        }
        self.runs.retain(|(run, _)| *run != id);
        self.last = Some(id.event(at, outcome));
        self.note_run(id.event(at, outcome));
    }

    fn note_run(&mut self, event: ScheduleEvent) {
        match self.history.iter_mut().find(|known| (known.task, known.job) == (event.task, event.job)) {
            Some(known) => *known = event,
            None if event.outcome == ScheduleOutcome::Running => self.remember(event),
            None => {}
        }
    }

    pub(super) fn skip(&mut self, at: Timestamp, reason: impl Into<String>) {
        self.pass_over(ScheduleOutcome::Skipped, (at, at), 1, reason.into());
    }

    /// Skips every instant that waits.
    pub(super) fn skip_waiting(&mut self, reason: &str) {
        self.given.clear();
        for (at, _) in std::mem::take(&mut self.waiting) {
            self.skip(at, reason);
        }
    }

    /// Records that `count` instants, from the first to the last, get no run.
    pub(super) fn pass_over(
        &mut self,
        outcome: ScheduleOutcome,
        (first, last): (Timestamp, Timestamp),
        count: u64,
        reason: String,
    ) {
        match outcome {
            ScheduleOutcome::Missed => self.counts.missed += count,
            _ => self.counts.skipped += count,
        }
        let reason = Some(reason);
        match self.history.last_mut().filter(|event| event.outcome == outcome && event.reason == reason) {
            Some(event) => (event.until, event.count) = (Some(last), event.count + count),
            None => {
                let mut event = ScheduleEvent::new(first, outcome);
                (event.until, event.count, event.reason) = ((count > 1).then_some(last), count, reason);
                self.remember(event);
            }
        }
    }

    fn remember(&mut self, event: ScheduleEvent) {
        let sort = |event: &ScheduleEvent| event.reason.is_some().then_some(event.outcome);
        let kept = match sort(&event) {
            None => RUNS_KEPT,
            Some(ScheduleOutcome::Missed) => MISSES_KEPT,
            Some(_) => SKIPS_KEPT,
        };
        let mut alike = (0..self.history.len()).rev().filter(|&at| sort(&self.history[at]) == sort(&event));
        if let Some(oldest) = alike.nth(kept - 1) {
            self.history.remove(oldest);
        }
        self.history.push(event);
    }
}
