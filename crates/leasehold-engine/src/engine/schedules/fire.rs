//! From an instant to a run: the `missed` policy, then the `overlap` policy, then the start.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use leasehold_model::limits::SCHEDULE_RUNS;
use leasehold_model::schedule::Timing;
use leasehold_model::{
    EventType, Failure, Missed, Overlap, Refusal, ScheduleEvent, ScheduleOutcome, Timestamp, TraceParent,
    code,
};
use leasehold_record::outline::Trigger;
use leasehold_record::schedule::Work;
use leasehold_record::{About, Firing, Receipt};

use super::state::{Cause, RunId};
use crate::engine::Engine;
use crate::engine::ledger::Usage;
use crate::engine::submit::Making;
use crate::{RequestId, ScheduleKey};

/// How late an instant may be noticed and not count as missed. The most is enough for a takeover.
const LEAST_GRACE: Duration = Duration::from_secs(1);
const MOST_GRACE: Duration = Duration::from_secs(5);

/// Alarms are in whole milliseconds, and one that is rounded down would ring too soon.
const MILLISECOND: Duration = Duration::from_millis(1);

fn is_on_time(timing: &Timing, at: Timestamp, now: Timestamp) -> bool {
    let grace = timing.next(at).map_or(MOST_GRACE, |next| next.since(at) / 10);
    now.since(at) <= grace.clamp(LEAST_GRACE, MOST_GRACE)
}

impl Engine {
    /// Does all that is due for a schedule, but starts at most one run and one of a backfill, and sets its alarm for the rest.
    pub(in crate::engine) fn review_schedule(&mut self, key: &ScheduleKey) {
        self.review_for(key, None);
    }

    /// The same. If the run that starts is for the instant of `trigger`, it joins that trace.
    fn review_for(&mut self, key: &ScheduleKey, trigger: Option<(Timestamp, Option<TraceParent>)>) {
        self.report_unreadable(key);
        self.forget_vanished_runs(key);
        self.look_for_stuck_run(key);
        self.pass_time(key);
        let news = self.awaits_news(key).filter(|_| !self.schedules.get(key).state.waiting.is_empty());
        if news.is_none() {
            self.apply_overlap(key);
        }
        if self.has_turn(key) {
            let (at, params) = self.schedules.edit(key).take_waiting().expect("an instant has its turn");
            let trigger = trigger.filter(|(instant, _)| *instant == at);
            let submitter = trigger.and_then(|(_, submitter)| submitter);
            let started = self.start_run(key, at, &params, false, submitter);
            let state = self.schedules.edit(key);
            match started {
                Ok(id) => {
                    state.counts.started += 1;
                    state.begin_run(id, at);
                }
                // Its caller is told in the reply.
                Err(refusal) if trigger.is_some() => state.skip(at, refusal.message),
                Err(Refusal { code, message, .. }) => {
                    let error = Failure::new(code, format!("{at}: its run was refused: {message}"));
                    state.skip(at, message);
                    let about = About::Schedule(key.name.clone());
                    self.announce(EventType::ScheduleMissed, Some(key.tenant.clone()), about, Some(error));
                }
            }
        }
        let backfill_again = self.advance_backfill(key);
        let again =
            if self.has_turn(key) { Some(Duration::ZERO) } else { news.map(|left| left + MILLISECOND) };
        let waits = again.into_iter().chain(backfill_again);
        let now = self.clocks.wall();
        let at = waits.map(|wait| now + wait).chain(self.schedules.get(key).next_review(now)).min();
        self.set_schedule_alarm(key, at);
    }

    /// Deals with every instant up to now.
    fn pass_time(&mut self, key: &ScheduleKey) {
        let (schedule, now) = (self.schedules.get(key), self.clocks.wall());
        let Some(timing) = schedule.timing() else { return };
        let (from, policy) = (schedule.state.position, schedule.definition.missed());
        let Some(first) = timing.next(from).filter(|first| *first <= now) else { return };
        let due = timing.count(from, now);
        let nth_last = |later| match due - later {
            1 => first,
            _ => timing.nth_last(from, now, later).expect("it is among those that were counted"),
        };
        let newest = nth_last(0);

        let state = self.schedules.edit(key);
        state.position = newest;
        if state.paused {
            let reason = "the schedule was paused".into();
            return state.pass_over(ScheduleOutcome::Skipped, (first, newest), due, reason);
        }
        let on_time = is_on_time(&timing, newest, now);
        let (kept, rule) = match policy {
            Missed::Skip => (u64::from(on_time), "runs none of them".into()),
            Missed::All => {
                let room = SCHEDULE_RUNS.saturating_sub(state.waiting.len()) as u64;
                (due.min(room), format!("keeps at most {SCHEDULE_RUNS} waiting"))
            }
            _ => (1, "runs only the newest".into()),
        };
        if kept < due {
            let reason = format!("no server fired it in time, and the policy `{policy}` {rule}");
            let (count, last) = (due - kept, nth_last(kept));
            let instants = if count == 1 {
                format!("{first}")
            } else {
                format!("{count} instants from {first} to {last}")
            };
            let error = Failure::new(ScheduleOutcome::Missed.as_str(), format!("{instants}: {reason}"));
            state.pass_over(ScheduleOutcome::Missed, (first, last), count, reason);
            let about = About::Schedule(key.name.clone());
            self.announce(EventType::ScheduleMissed, Some(key.tenant.clone()), about, Some(error));
        }
        if kept == 0 {
            return;
        }
        if policy == Missed::All && !(due == 1 && on_time) {
            let instants = std::iter::successors(Some(nth_last(kept - 1)), |at| timing.next(*at));
            self.schedules
                .edit(key)
                .waiting
                .extend(instants.take(kept as usize).map(|at| (at, Cause::Missed)));
        } else {
            self.offer(key, newest);
        }
    }

    fn offer(&mut self, key: &ScheduleKey, at: Timestamp) {
        if let Some((_, Cause::Unless)) = self.schedules.get(key).state.waiting.front() {
            self.schedules.edit(key).skip_waiting("a later instant replaced it");
        }
        let Err(reason) = self.admit(key, at) else { return };
        let may_yet_run =
            self.schedules.get(key).definition.overlap() == Overlap::Skip && self.awaits_news(key).is_some();
        let state = self.schedules.edit(key);
        if may_yet_run && state.waiting.is_empty() {
            state.waiting.push_back((at, Cause::Unless));
        } else {
            state.skip(at, reason);
        }
    }

    /// Puts an instant in line for a run, or says why the overlap policy does not.
    fn admit(&mut self, key: &ScheduleKey, at: Timestamp) -> Result<(), String> {
        let schedule = self.schedules.get(key);
        let (state, policy) = (&schedule.state, schedule.definition.overlap());
        let in_hand = state.runs.len() + state.waiting.len();
        match policy {
            Overlap::Replace => self.schedules.edit(key).skip_waiting("a later instant replaced it"),
            Overlap::Allow if in_hand >= SCHEDULE_RUNS => {
                return Err(format!(
                    "{SCHEDULE_RUNS} runs have not ended, which is the limit for a schedule"
                ));
            }
            Overlap::Queue if state.waiting.iter().any(|(_, cause)| *cause == Cause::Due) => {
                return Err(format!("{}, and another instant is queued already", state.obstacle()));
            }
            Overlap::Allow | Overlap::Queue => {}
            _ if in_hand > 0 => return Err(state.obstacle()),
            _ => {}
        }
        self.schedules.edit(key).waiting.push_back((at, Cause::Due));
        Ok(())
    }

    /// Decides between the first instant that waits and the runs that are known to be going.
    fn apply_overlap(&mut self, key: &ScheduleKey) {
        let schedule = self.schedules.get(key);
        match schedule.state.waiting.front() {
            Some(&(at, Cause::Due)) if schedule.definition.overlap() == Overlap::Replace => {
                self.make_way(key, at)
            }
            Some(&(at, Cause::Unless)) if !schedule.state.runs.is_empty() => {
                let state = self.schedules.edit(key);
                state.waiting.pop_front();
                state.skip(at, state.obstacle());
            }
            _ => {}
        }
    }

    /// Cancels the runs that an instant replaces, but none in its commit. One that is not reloaded yet is cancelled when it is.
    fn make_way(&mut self, key: &ScheduleKey, at: Timestamp) {
        let message = format!("schedule {} replaced it with the run for {at}", key.name);
        for (id, _) in self.schedules.get(key).state.runs.clone() {
            match id {
                RunId::Task(id) if self.find_task(id).is_some() => self.cancel_task(id.seq(), &message),
                RunId::Task(_) => {}
                RunId::Job(id)
                    if self.find_job(id).is_some() && self.has_begun(id.seq(), Trigger::Commit) => {}
                RunId::Job(id) => _ = self.cancel_job(id),
            }
            self.follow_up();
        }
    }

    fn has_turn(&self, key: &ScheduleKey) -> bool {
        let schedule = self.schedules.get(key);
        let most = if schedule.definition.overlap() == Overlap::Allow { SCHEDULE_RUNS } else { 1 };
        !schedule.state.waiting.is_empty() && schedule.state.runs.len() < most
    }

    /// What a run would be, if there is room for one.
    pub(super) fn work_to_start(
        &self,
        key: &ScheduleKey,
        params: &BTreeMap<String, String>,
    ) -> Result<Work, Refusal> {
        let work = self.schedules.get(key).definition.work();
        let work = work.map_err(|problem| Refusal::new(code::CONFLICT, problem))?;
        let work = match work {
            work if params.is_empty() => work,
            Work::Job(plan) => Work::Job(Arc::new(Arc::unwrap_or_clone(plan).with_params(params)?)),
            Work::Task(_) => {
                let message = "params: the schedule runs a task, and only a job has parameters";
                return Err(Refusal::new(code::INVALID, message));
            }
        };
        let tasks = match &work {
            Work::Task(_) => 1,
            Work::Job(plan) => plan.outline.initial_tasks(),
        };
        self.admits(&key.tenant, Usage::ONE_TASK.times(tasks), Usage::default())?;
        Ok(work)
    }

    pub(super) fn start_run(
        &mut self,
        key: &ScheduleKey,
        at: Timestamp,
        params: &BTreeMap<String, String>,
        is_backfill: bool,
        submitter: Option<TraceParent>,
    ) -> Result<RunId, Refusal> {
        let date = self.schedules.get(key).definition.date_of(at);
        let firing = Some(Arc::new(Firing { schedule: key.name.to_string(), at, date, is_backfill }));
        Ok(match self.work_to_start(key, params)? {
            Work::Task(spec) => {
                let scheduling = self.admit_tasks([&*spec].into_iter())?.remove(0);
                let trace = self.begin_trace(submitter);
                RunId::Task(self.create_task(Making::Alone(spec), scheduling, firing, trace))
            }
            Work::Job(plan) => RunId::Job(self.create_job(plan, firing, submitter)?),
        })
    }

    /// Asks for a run now. The overlap policy applies, a pause does not, and no instant moves.
    pub(in crate::engine) fn trigger(
        &mut self,
        key: &ScheduleKey,
        params: BTreeMap<String, String>,
        submitter: Option<TraceParent>,
        id: Option<RequestId>,
    ) -> Result<Receipt, Refusal> {
        self.once(id, |engine| {
            let timing = engine.schedules.find(key)?.timing();
            engine.review_schedule(key);
            engine.follow_up();
            engine.work_to_start(key, &params)?;
            // Handlers use the instant to tell runs apart, so a trigger keeps clear of the real ones.
            let just_before = Timestamp::from_millis(engine.clocks.wall().as_millis() - 1);
            let is_instant = timing.is_some_and(|timing| timing.count(just_before, engine.clocks.wall()) > 0);
            let at = if is_instant { just_before } else { engine.clocks.wall() };
            engine.admit(key, at).map_err(|reason| {
                let message =
                    format!("{reason}: wait, cancel the run, or change the schedule's overlap policy");
                Refusal::new(code::CONFLICT, message)
            })?;
            if !params.is_empty() {
                engine.schedules.edit(key).given.push((at, params));
            }
            engine.review_for(key, Some((at, submitter)));
            let state = &engine.schedules.get(key).state;
            let started = state.history.last().filter(|_| state.waiting.is_empty()).cloned();
            Ok(Receipt::Trigger(started.unwrap_or(ScheduleEvent::new(at, ScheduleOutcome::Queued))))
        })
    }
}
