//! The engine's check of itself: every index is rebuilt from the tasks, the jobs and the workers, and compared.
//!
//! It takes time in proportion to all that is in memory, so the simulator and the tests run it, and a server
//! does not. It holds between any two inputs.

use std::collections::{BTreeMap, BTreeSet};

use leasehold_model::{TaskState, Timestamp};

use super::Engine;
use super::clocks::{Alarm, Timer};
use super::ledger::Ledger;
use super::task::Task;
use crate::invariant::{Checked, ensure};
use crate::placement::{Exhausted, LeaseKey, Lift, Link};

impl Engine {
    pub(crate) fn check(&self) -> Checked {
        ensure!(self.chores.is_empty(), "chores are left over");
        self.check_tasks()?;
        self.check_jobs()?;
        self.check_families()?;
        self.check_tickets()?;
        self.check_leases()?;
        self.check_ahead()?;
        self.check_tails()?;
        self.check_deadlines()?;
        self.check_ledger()?;
        self.fleet.check()?;
        self.check_bars()?;
        self.lines.check(self.all_tasks().filter_map(|task| Some((task.entrant(), task.spot()?))))?;
        self.check_parking()
    }

    fn all_tasks(&self) -> impl Iterator<Item = &Task> {
        self.tasks.values().map(Box::as_ref)
    }

    fn check_tasks(&self) -> Checked {
        let (mut unsaved, mut in_series) = (BTreeSet::new(), BTreeSet::new());
        for task in self.all_tasks() {
            let (id, state) = (task.id, task.state());
            ensure!(id.seq() <= self.ids.last_task(), "{id} has a number that is yet to be given out");
            ensure!(state != TaskState::Running || task.has_open_attempt(), "{id} runs with no open attempt");
            ensure!(
                state.is_final() == task.progress().finished_at.is_some(),
                "{id} is {state} with a wrong date"
            );
            let (shape, expected) = (task.spot().map(|spot| spot.shape), self.startable_shape(task));
            ensure!(shape == expected, "{id} is in line as {shape:?}, not {expected:?}");
            if task.unsaved.is_some() {
                unsaved.insert(id.seq());
            }
            if let Some(key) = task.serial().filter(|_| self.belongs_in_series(task)) {
                in_series.insert((key, id.seq()));
            }
            let is_leaving =
                task.unsaved.is_some() || self.draft.passing.contains(&super::UnitKey::Task(id.seq()));
            let has_reason = task.progress().standing().is_live() || task.job().is_some() || is_leaving;
            ensure!(has_reason, "{id} is finished, and stays in memory");
        }
        let listed = BTreeSet::from_iter(self.draft.tasks.iter().copied());
        ensure!(listed == unsaved && listed.len() == self.draft.tasks.len(), "the next batch lacks a change");
        self.serials.check(&in_series)
    }

    fn check_leases(&self) -> Checked {
        let (mut open, mut of_limits) = (BTreeSet::new(), BTreeSet::new());
        let mut of_pollers = BTreeSet::new();
        let mut of_workers = BTreeMap::<_, Vec<_>>::new();
        for task in self.all_tasks() {
            for attempt in task.progress().open_attempts() {
                let key = LeaseKey { seq: task.id.seq(), attempt: attempt.number };
                open.insert((task.job(), key));
                of_pollers.extend(attempt.poll.map(|poll| (poll.worker, key)));
                let lease =
                    self.leases.get(key).ok_or_else(|| format!("{key:?} is open, and has no lease"))?;
                ensure!(
                    lease.worker.is_some() != lease.alone.is_some(),
                    "nothing, or too much, renews {key:?}"
                );
                of_limits.extend(lease.profile.demand.limits.iter().map(|name| (&**name, key)));
                if let Some(worker) = lease.worker {
                    let charge = (key, &*lease.profile.demand, lease.caution, &attempt.devices);
                    of_workers.entry(worker).or_default().push(charge);
                }
            }
        }
        self.leases.check(&open)?;
        self.pollers.check(&of_pollers)?;
        self.limits.check(&of_limits)?;
        for (key, worker) in self.fleet.iter() {
            worker.check(&of_workers.remove(&key).unwrap_or_default())?;
        }
        ensure!(of_workers.is_empty(), "a worker that is forgotten has a lease");
        Ok(())
    }

    fn check_deadlines(&self) -> Checked {
        let mut timers = BTreeSet::new();
        for (key, worker) in self.fleet.iter() {
            let at = worker.timer.ok_or_else(|| format!("worker {} has no timer", worker.name))?;
            // A poll whose time is up stays until dispatch has caught up.
            let has_fired = matches!(worker.link(), Link::Poll(caller) if self.fleet.due_polls().contains(&caller))
                && at <= self.clocks.now()
                && !self.clocks.has_timer(at, Timer::Worker(key));
            if !has_fired {
                timers.insert((at, Timer::Worker(key)));
            }
        }
        for (key, lease) in self.leases.iter() {
            ensure!(lease.timer == lease.first_deadline(), "the timer of {key:?} misses a deadline");
            timers.extend(lease.timer.map(|at| (at, Timer::Lease(key))));
        }
        timers.extend(self.records.timers());
        self.check_retries(&mut timers)?;
        self.clocks.check_timers(&timers)?;

        let alarms = self.clocks.alarms();
        for task in
            self.all_tasks().filter(|task| task.state() == TaskState::Waiting && self.needs_are_met(task))
        {
            let alarm = task.progress().not_before.map(|at| (at, Alarm::Task(task.id.seq())));
            let awaits_news =
                task.suspension().is_some_and(|wait| !wait.topics.is_empty() || !wait.children.is_empty());
            let is_behind = task.profile.receive.is_some() && !self.is_next_in_series(task);
            let has_cause = alarm.map_or(awaits_news || is_behind, |alarm| alarms.contains(&alarm));
            ensure!(has_cause, "{} waits for nothing", task.id);
        }
        let suspended = self.all_tasks().filter(|task| task.suspension().is_some()).count() as u64;
        ensure!(suspended == self.waits.count, "{suspended} tasks are suspended, not {}", self.waits.count);
        let unfinished = self.all_tasks().filter(|task| !task.state().is_final());
        let mut deadlines: BTreeSet<(Timestamp, Alarm)> = unfinished
            .filter_map(|task| Some((task.progress().course.deadline?, Alarm::Deadline(task.id.seq()))))
            .chain(self.jobs.iter().filter_map(|(&seq, job)| Some((job.alarm()?, Alarm::Job(seq)))))
            .collect();
        let mut of_schedules = BTreeSet::new();
        for (at, alarm) in &alarms {
            match alarm {
                Alarm::Task(seq) => {
                    let due = self.tasks.get(seq).and_then(|task| task.progress().not_before);
                    ensure!(due == Some(*at), "task {seq} has an alarm that it does not wait for");
                }
                Alarm::Deadline(_) | Alarm::Job(_) => {
                    ensure!(deadlines.remove(&(*at, alarm.clone())), "{alarm:?} rings for no deadline");
                }
                Alarm::Schedule(key) => _ = of_schedules.insert((*at, &**key)),
                Alarm::Rate(_) => {}
            }
        }
        ensure!(deadlines.is_empty(), "no alarm is set for {deadlines:?}");
        self.schedules.check_alarms(&of_schedules)
    }

    fn check_ledger(&self) -> Checked {
        let (mut fresh, cold) = (Ledger::default(), Vec::from_iter(self.tails.tasks()));
        for task in self.all_tasks().chain(&cold) {
            fresh.share(task.profile.clone());
            fresh.charge(&task.profile.tenant, task.usage());
        }
        self.jobs.values().for_each(|job| job.charge_to(&mut fresh));
        self.schedules.charge_to(&mut fresh);
        self.ledger.check(&fresh)
    }

    /// Nothing is parked without an event to come, and nothing that could start is left once dispatch rests.
    fn check_parking(&self) -> Checked {
        if self.limits.is_reviewing() {
            return Ok(());
        }
        let (now, alarms) = (self.clocks.wall(), self.clocks.alarms());
        for (task, spot) in self.all_tasks().filter_map(|task| Some((task, task.spot()?))) {
            let (id, profile, shape) = (task.id, &*task.profile, spot.shape);
            let line =
                self.lines.get(&profile.queue).ok_or_else(|| format!("{id} has a spot and no line"))?;
            let is_at_rest = !self.lines.is_stirred(&profile.queue) && !self.lines.is_paused(&profile.queue);
            for own in [None, Some(profile.tenant.clone())] {
                let mut awaits_alarm = false;
                for event in line.awaited(&profile.tenant, shape, own.is_some()) {
                    let Lift::Limit(name) = event else { continue };
                    let is_told = self.limits.will_tell(name, &(profile.queue.clone(), own.clone()));
                    ensure!(is_told, "{id} is parked for the limit {name}, which does not know");
                    let wanted = Alarm::Rate(name.clone().into());
                    let has_alarm = alarms.iter().any(|(_, alarm)| *alarm == wanted);
                    let how = self.limits.exhausted(std::slice::from_ref(name), now).map(|(_, how)| how);
                    let ends =
                        has_alarm || matches!(how, Some(Exhausted::Concurrency(_) | Exhausted::Unreadable));
                    ensure!(ends, "{id} is parked for the limit {name}, and nothing will lift that");
                    awaits_alarm |= has_alarm;
                }
                if !is_at_rest || awaits_alarm || self.limits.exhausted(&profile.demand.limits, now).is_some()
                {
                    continue;
                }
                for key in self.fleet.crew(&profile.queue, own.as_deref()) {
                    let worker = &self.fleet[key];
                    // A task that may use kept room can be passed over with others that may not.
                    let could_start = !self.is_silent(worker)
                        && worker.kept().is_none_or(|kept| !worker.overrides(kept, profile, shape))
                        && worker.never(key, &profile.demand, shape).is_none()
                        && worker.not_now(profile, shape).is_none();
                    ensure!(!could_start, "{id} could start on worker {}, and dispatch rests", worker.name);
                }
            }
        }
        Ok(())
    }
}
