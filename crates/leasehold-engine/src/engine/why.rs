//! Why a task is not starting, from the same tests that dispatch applies.
//!
//! A `viewer` is a tenant that must learn nothing of the others.

use std::collections::BTreeMap;

use leasehold_model::wording::plural;
use leasehold_model::{JobId, TaskId, TaskState, WaitReason, Why, format_duration};

use super::Engine;
use super::task::Task;
use crate::placement::{Exhausted, LeaseKey, Link, Misfit, Profile, Spot, Worker};

/// How many tasks or needs a message names before it only counts them.
const NAMED: usize = 5;

pub(super) fn some_of(names: impl Iterator<Item = String>) -> String {
    let mut names = names.fuse();
    let first = names.by_ref().take(NAMED).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

fn describe(misfit: Misfit<'_>, profile: &Profile) -> String {
    let demand = &profile.demand;
    match misfit {
        Misfit::Kind => match &demand.kind {
            Some(kind) => format!("with no handler for kind {kind:?}"),
            None => "not running commands".into(),
        },
        Misfit::Exclusive => "not taking exclusive tasks".into(),
        Misfit::Label(name) => format!("without the label {name}={}", demand.labels[name]),
        Misfit::TooSmall(name) => format!("with less than {} {name} in all", demand.resources[name]),
        Misfit::RunsFirstAttempt => "running its first attempt".into(),
        Misfit::Slots => "with no free slot".into(),
        Misfit::Suspects => "running another task that may have killed a worker".into(),
        Misfit::Strays => "still stopping an attempt whose lease has passed on".into(),
        Misfit::InUse(name) => format!("with less than {} {name} free", demand.resources[name]),
        Misfit::Reserved => "keeping room for a task that has waited longer".into(),
    }
}

fn list(counts: BTreeMap<String, usize>) -> String {
    counts.iter().map(|(what, number)| format!("{number} {what}")).collect::<Vec<_>>().join(", ")
}

impl Engine {
    pub(super) fn why(&mut self, id: TaskId, viewer: Option<&str>) -> Why {
        self.dispatch();
        self.find_task(id).map_or_else(|| self.not_in_memory("task"), |task| self.explain(task, viewer))
    }

    /// Explains the task of a job that comes closest to starting.
    pub(super) fn why_job(&mut self, id: JobId, viewer: Option<&str>) -> Why {
        self.dispatch();
        let Some(job) = self.find_job(id) else { return self.not_in_memory("job") };
        if job.progress.state.is_final() {
            return Why::new(WaitReason::Final, format!("the job is final: {}", job.progress.state));
        }
        let interest = |task: &Task| match task.state() {
            TaskState::Waiting if self.needs_are_met(task) => Some(1),
            _ if !self.reserved(&[task.id]).is_empty() => Some(2),
            _ => task.has_open_attempt().then_some(3),
        };
        let tasks = || job.tasks().map(|seq| self.task(seq));
        // A large job that waits usually has a ready task near its start, which spares the whole scan.
        let closest = tasks().find(|task| task.state() == TaskState::Ready).or_else(|| {
            tasks()
                .filter_map(|task| Some((interest(task)?, task)))
                .min_by_key(|(rank, _)| *rank)
                .map(|(_, task)| task)
        });
        let Some(task) = closest else {
            return Why::new(WaitReason::Needs, "the list for an `each` is being read from the store");
        };
        // A task that is final still holds up its job until its attempts have stopped.
        let mut why = self.explain_attempt(task, viewer).unwrap_or_else(|| self.explain(task, viewer));
        why.message = format!("{}: {}", self.label(task), why.message);
        why
    }

    fn not_in_memory(&self, what: &str) -> Why {
        if self.is_reloading() {
            Why::new(
                WaitReason::Recovering,
                format!("the server has just started and has not yet reloaded this {what}"),
            )
        } else {
            Why::new(WaitReason::Final, format!("the {what} is final"))
        }
    }

    fn explain(&self, task: &Task, viewer: Option<&str>) -> Why {
        if task.state().is_final() {
            let stopping = self.explain_attempt(task, viewer).map(|why| format!("; {}", why.message));
            let message = format!("the task is final: {}{}", task.state(), stopping.unwrap_or_default());
            return Why::new(WaitReason::Final, message);
        }
        (self.explain_attempt(task, viewer))
            .or_else(|| self.explain_waiting(task))
            .or_else(|| self.explain_serial(task))
            .unwrap_or_else(|| {
                self.explain_placement(task, task.spot.expect("nothing else keeps it out of line"), viewer)
            })
    }

    fn explain_attempt(&self, task: &Task, viewer: Option<&str>) -> Option<Why> {
        let whys = task.progress().open_attempts().map(|attempt| {
            let (number, worker) = (attempt.number, &attempt.worker);
            let key = LeaseKey { seq: task.id.seq(), attempt: number };
            if let Some(reason) = attempt.stopping {
                let message = format!(
                    "worker {worker} has been told to stop attempt {number} ({reason}), and has not confirmed"
                );
                return (WaitReason::Stopping, message);
            }
            if !self.is_reserved(key) {
                return (WaitReason::Running, format!("attempt {number} is running on worker {worker}"));
            }
            let lease = &self.leases[&key];
            let until = match lease.worker.map(|worker| &self.fleet[worker]) {
                Some(worker @ &Worker { link: Link::Away { until, .. }, .. }) => {
                    until.max(self.safe_from(worker, key))
                }
                _ => lease.alone.as_ref().map_or(self.clock, |alone| alone.expires),
            };
            let left = format_duration(until.saturating_sub(self.clock));
            (
                WaitReason::Reconnecting,
                format!("attempt {number} is reserved for worker {worker} for another {left}"),
            )
        });
        let (reasons, mut messages): (Vec<WaitReason>, Vec<String>) = whys.unzip();
        let reason = reasons.into_iter().min()?;
        if let Some(spot) = task.spot {
            messages
                .push(format!("a hedge is due, but {}", self.explain_placement(task, spot, viewer).message));
        }
        Some(Why::new(reason, messages.join("; ")))
    }

    fn explain_waiting(&self, task: &Task) -> Option<Why> {
        if task.state() != TaskState::Waiting {
            return None;
        }
        if let Some(member) = task.member().filter(|_| !self.needs_are_met(task)) {
            return Some(Why::new(WaitReason::Needs, format!("it waits for {}", self.unmet_needs(member))));
        }
        let at = task.progress().not_before.unwrap_or(self.wall);
        let when = format!("{at}, in {}", format_duration(at.since(self.wall)));
        Some(match task.progress().failures {
            0 => Why::new(WaitReason::Delayed, format!("it is not due until {when}")),
            failures => {
                let times = if failures == 1 { "once".into() } else { format!("{failures} times") };
                Why::new(WaitReason::Backoff, format!("it has failed {times}, and is tried again at {when}"))
            }
        })
    }

    fn explain_serial(&self, task: &Task) -> Option<Why> {
        let (key, seq) = (task.serial()?, task.id.seq());
        match self.serials.holder(&key) {
            Some(holder) if holder == seq => None,
            Some(holder) => {
                let holder = self.task(holder);
                let ahead = plural(self.serials.waiting_before(&key, seq) as u64 + 1, "task");
                let message = format!(
                    "it is behind {ahead} with serial {:?}; the first is {}, which is {}",
                    key.1,
                    self.label(holder),
                    if holder.state().is_final() { "stopping" } else { holder.state().as_str() }
                );
                Some(Why::new(WaitReason::Serial, message))
            }
            None => {
                let message = "the server has just started, and an earlier task with its serial value may not be reloaded yet";
                Some(Why::new(WaitReason::Recovering, message))
            }
        }
    }

    fn explain_placement(&self, task: &Task, spot: Spot, viewer: Option<&str>) -> Why {
        let profile = &*task.profile;
        let queue = &profile.queue;
        if self.paused.contains(queue) {
            return Why::new(WaitReason::Paused, format!("queue {queue:?} is paused"));
        }
        if let Some((name, how)) = self.limits.exhausted(&profile.demand.limits, self.wall) {
            return Why::new(WaitReason::Limit, self.explain_limit(name, how, viewer));
        }

        let (mut never, mut not_now) = (BTreeMap::new(), BTreeMap::new());
        for (key, worker) in self.fleet.iter() {
            let is_foreign = worker.offer.tenant.as_deref().is_some_and(|own| *own != *profile.tenant);
            let (counts, what) = if is_foreign && viewer.is_some() {
                continue;
            } else if is_foreign {
                (&mut never, "confined to another tenant".into())
            } else if matches!(worker.link, Link::Away { .. }) {
                (&mut never, "disconnected".into())
            } else if worker.preference(queue).is_none() {
                (&mut never, format!("not serving queue {queue:?}"))
            } else if let Some(misfit) = worker.never(key, &profile.demand, spot.shape) {
                (&mut never, describe(misfit, profile))
            } else if worker.draining {
                (&mut never, "draining".into())
            } else if self.is_silent(worker) {
                (&mut not_now, "missing heartbeats".into())
            } else {
                (
                    &mut not_now,
                    describe(worker.not_now(profile, spot.shape).unwrap_or(Misfit::Slots), profile),
                )
            };
            *counts.entry(what).or_insert(0) += 1;
        }

        if not_now.is_empty() {
            let message = if never.is_empty() {
                format!("no worker is connected: start one that serves queue {queue:?}")
            } else {
                format!("no worker can run it: {}", list(never))
            };
            return Why::new(WaitReason::NoWorker, message);
        }
        let (ahead, tenants) = self.lines[queue].ahead_of(task.id.seq(), profile, spot, task.job());
        let able = plural(not_now.values().sum::<usize>() as u64, "worker");
        let place = if ahead == 0 {
            "first in line".into()
        } else {
            format!("behind {}", plural(ahead as u64, "task"))
        };
        let mut message = format!("{able} could run it, but not now: {}; it is {place}", list(not_now));
        if tenants > 0 && viewer.is_none() {
            message +=
                &format!(" for its tenant, which takes turns with {}", plural(tenants as u64, "other"));
        }
        if !never.is_empty() {
            message += &format!("; ruled out: {}", list(never));
        }
        Why::new(WaitReason::NoCapacity, message)
    }

    fn explain_limit(&self, name: &str, how: Exhausted, viewer: Option<&str>) -> String {
        match how {
            Exhausted::Concurrency(0) => format!("limit {name:?} is set to a concurrency of 0"),
            Exhausted::Concurrency(most) => {
                let tasks = || self.limits.holders(name).map(|lease| self.task(lease.seq));
                let is_seen = |task: &&Task| viewer.is_none_or(|viewer| *task.profile.tenant == *viewer);
                let unseen = tasks().any(|task| !is_seen(&task)).then(|| "other tenants".into());
                let holders = some_of(tasks().filter(is_seen).map(|task| self.label(task)).chain(unseen));
                format!("limit {name:?} allows {most} at a time, and is held by {holders}")
            }
            Exhausted::Rate(rate, until) => {
                format!(
                    "limit {name:?} allows {rate}, and the next start is in {}",
                    format_duration(until.since(self.wall))
                )
            }
        }
    }
}
