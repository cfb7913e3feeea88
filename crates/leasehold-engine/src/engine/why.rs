//! Why a task is not starting, from the same tests that dispatch applies.
//!
//! A `viewer` is a tenant that must learn nothing of the others. No answer costs more for a longer backlog.

use std::collections::BTreeMap;
use std::time::Duration;

use leasehold_model::wording::plural;
use leasehold_model::{JobId, TaskId, TaskState, WaitReason, Why, format_duration};
use leasehold_wire::Abilities;

use super::Engine;
use super::task::Task;
use crate::placement::{Ahead, Exhausted, LeaseKey, Limits, Link, Misfit, Profile, Readiness, Spot, Trait};

/// How many tasks or needs a message names before it only counts them.
const NAMED: usize = 5;
/// How many tasks of a job are looked at to find one to explain, and how many of a series are counted.
const LOOKED_AT: usize = 1000;

/// Names the first of `count` things, and counts the others.
pub(super) fn some_of(names: impl Iterator<Item = String>, count: usize) -> String {
    let first = names.take(NAMED).collect::<Vec<_>>().join(", ");
    match count.saturating_sub(NAMED) {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

/// Why one worker does not take a task.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Excuse<'a> {
    Foreign,
    Disconnected,
    OtherQueues,
    Draining,
    Drained,
    Resting,
    Upgrading,
    /// With the name and the problem of one such worker, if the viewer may know them.
    Unfit(Option<(&'a str, &'a str)>),
    Silent,
    BetweenPolls,
    Unheard,
    Misfit(Misfit<'a>),
}

fn describe(excuse: Excuse<'_>, profile: &Profile) -> String {
    let asked = |name: &str| profile.demand.amount(name).unwrap_or_default();
    let too_small = |name: &str| format!("with less than {} {name} in all", asked(name));
    match excuse {
        Excuse::Foreign => "confined to another tenant".into(),
        Excuse::Disconnected => "disconnected".into(),
        Excuse::OtherQueues => format!("not serving queue {:?}", profile.queue),
        Excuse::Draining => "draining".into(),
        Excuse::Drained => "drained until `leasehold workers resume`".into(),
        Excuse::Resting => "resting after failing tasks that others then succeeded at".into(),
        Excuse::Upgrading => "being upgraded".into(),
        Excuse::BetweenPolls => "busy, or between two requests for leases".into(),
        Excuse::Unheard => "busy, and yet to tell this server what it runs".into(),
        Excuse::Unfit(None) => "unable to start commands".into(),
        Excuse::Unfit(Some((name, problem))) => format!("unable to start commands ({name}: {problem})"),
        Excuse::Silent => "missing heartbeats".into(),
        Excuse::Misfit(misfit) => match misfit {
            Misfit::Lacks(Trait::Kind(kind)) => format!("with no handler for kind {kind:?}"),
            Misfit::Lacks(Trait::Commands) => "not running commands".into(),
            Misfit::Lacks(Trait::Exclusive) => "not taking exclusive tasks".into(),
            Misfit::Lacks(Trait::Ability(Abilities::SHELL)) => "too old for `shell` or a #! line".into(),
            Misfit::Lacks(Trait::Ability(Abilities::CONTEXT)) => {
                "too old for a task that has saved its progress".into()
            }
            Misfit::Lacks(Trait::Ability(Abilities::CONDITION)) => "unable to run an `if`".into(),
            Misfit::Lacks(Trait::Ability(Abilities::FILES)) => "unable to take a task with files".into(),
            Misfit::Lacks(Trait::Ability(word)) => format!("too old for `{word}`"),
            Misfit::Lacks(Trait::Label(label)) => format!("without the label {label}"),
            Misfit::Lacks(Trait::Resource(name)) => too_small(name),
            Misfit::Lacks(Trait::SecretsFor(_)) => "keeping its secrets for another tenant".into(),
            Misfit::Lacks(Trait::Secret(name)) => format!("without {name} in its --secrets"),
            Misfit::HasFailedIt => "passed over for having failed it".into(),
            Misfit::TooSmall(name) => too_small(name),
            Misfit::RunsFirstAttempt => "running its first attempt".into(),
            Misfit::Slots => "with no free slot".into(),
            Misfit::Suspects => "running another task that may have killed a worker".into(),
            Misfit::Strays => "still stopping an attempt whose lease has passed on".into(),
            Misfit::InUse(name) => format!("with less than {} {name} free", asked(name)),
            Misfit::Kept => "keeping room for a task that has waited longer".into(),
        },
    }
}

fn list(excuses: BTreeMap<Excuse<'_>, usize>, profile: &Profile) -> String {
    let mut counts = BTreeMap::<String, usize>::new();
    for (excuse, workers) in excuses {
        *counts.entry(describe(excuse, profile)).or_default() += workers;
    }
    counts.iter().map(|(what, number)| format!("{number} {what}")).collect::<Vec<_>>().join(", ")
}

/// A number of tasks, which may be only the least that there are.
fn tasks(count: usize, is_least: bool) -> String {
    format!("{}{}", if is_least { "at least " } else { "" }, plural(count as u64, "task"))
}

impl Engine {
    pub(super) fn why(&mut self, id: TaskId, viewer: Option<&str>) -> Why {
        self.dispatch();
        let cold = self.tails.copy_of(id);
        self.find_task(id)
            .or(cold.as_ref())
            .map_or_else(|| self.not_in_memory("task"), |task| self.explain(task, viewer))
    }

    /// Explains the task of a job that comes closest to starting.
    pub(super) fn why_job(&mut self, id: JobId, viewer: Option<&str>) -> Why {
        self.dispatch();
        let Some(job) = self.find_job(id) else { return self.not_in_memory("job") };
        if job.progress.state.is_final() {
            return Why::new(WaitReason::Final, format!("the job is final: {}", job.progress.state));
        }
        if let Some(why) = self.explain_turn(job) {
            return why;
        }
        let interest = |task: &Task| match task.state() {
            TaskState::Ready => Some(0),
            TaskState::Waiting if self.needs_are_met(task) => Some(1),
            _ if !self.reserved(&[task.id]).is_empty() => Some(2),
            _ => task.has_open_attempt().then_some(3),
        };
        let leased = self.leases.of_job(id.seq()).map(|lease| lease.seq).take(LOOKED_AT);
        let under_way = job.tasks_under_way().take(LOOKED_AT).chain(job.tasks_with_places().take(LOOKED_AT));
        let tasks = under_way.chain(leased).map(|seq| self.task(seq));
        let closest = tasks.filter_map(|task| Some((interest(task)?, task.id.seq()))).min();
        let crowded = self.explain_fan_out(job, viewer);
        let task = match (closest, crowded) {
            (Some((0, seq)), _) | (Some((_, seq)), None) => self.task(seq),
            (_, Some(why)) => return why,
            (None, None) if self.families.holds_up(id.seq()) => {
                return Why::new(
                    WaitReason::Stopping,
                    "the children of a task that has ended are being cancelled",
                );
            }
            (None, None) => {
                return Why::new(WaitReason::Needs, "the list for an `each` is being read from the store");
            }
        };
        // A task that is final still holds up its job until its attempts have stopped.
        let mut why = self.explain_attempt(task, viewer).unwrap_or_else(|| self.explain(task, viewer));
        why.message = format!("{}: {}", self.label(task), why.message);
        why
    }

    /// Why no connected worker could take a task that is ready, if that is so.
    pub(super) fn lack_of_worker(&self, task: &Task) -> Option<String> {
        let spot = task.spot().filter(|_| task.state() == TaskState::Ready)?;
        let why = self.explain_placement(task, spot, Some(&task.profile.tenant));
        (why.reason == WaitReason::NoWorker.as_str()).then_some(why.message)
    }

    /// The same for a job of which nothing runs.
    pub(super) fn job_lacks_worker(&self, id: JobId, job: &super::Job) -> Option<String> {
        let under_way = job.tasks_under_way().take(LOOKED_AT).chain(job.tasks_with_places().take(LOOKED_AT));
        let first = under_way.map(|seq| self.task(seq)).find(|task| task.spot().is_some())?;
        let lack = self.lack_of_worker(first).filter(|_| !self.leases.any_of_job(id.seq()))?;
        Some(format!("{}: {lack}", self.label(first)))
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
            .or_else(|| self.explain_missing_job(task))
            .or_else(|| self.explain_waiting(task))
            .or_else(|| self.explain_serial(task))
            .or_else(|| self.explain_cache(task))
            .unwrap_or_else(|| {
                self.explain_placement(task, task.spot().expect("nothing else keeps it out of line"), viewer)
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
            if attempt.is_ahead && !self.is_reserved(key) {
                return (
                    WaitReason::Running,
                    format!("attempt {number} is on worker {worker}, which has a slot for it in a moment"),
                );
            }
            if !self.is_reserved(key) {
                return (WaitReason::Running, format!("attempt {number} is running on worker {worker}"));
            }
            let lease = &self.leases[key];
            let until = match lease.worker.map(|worker| (&self.fleet[worker], self.fleet[worker].link())) {
                Some((worker, Link::Away { until, .. })) => until.max(self.safe_from(worker, key)),
                _ => lease.alone.as_ref().map_or(self.clocks.now(), |alone| alone.expires),
            };
            let left = format_duration(until.saturating_sub(self.clocks.now()));
            (
                WaitReason::Reconnecting,
                format!("attempt {number} is reserved for worker {worker} for another {left}"),
            )
        });
        let (reasons, mut messages): (Vec<WaitReason>, Vec<String>) = whys.unzip();
        let reason = reasons.into_iter().min()?;
        if let Some(spot) = task.spot() {
            messages
                .push(format!("a hedge is due, but {}", self.explain_placement(task, spot, viewer).message));
        }
        Some(Why::new(reason, messages.join("; ")))
    }

    fn explain_missing_job(&self, task: &Task) -> Option<Why> {
        let message = "the server has just started and has not yet reloaded this task's job";
        self.lacks_job(task).then(|| Why::new(WaitReason::Recovering, message))
    }

    fn explain_waiting(&self, task: &Task) -> Option<Why> {
        if task.state() != TaskState::Waiting {
            return None;
        }
        if let Some(member) = task.member().filter(|_| !self.needs_are_met(task)) {
            return Some(self.explain_needs(member));
        }
        if let Some(why) = self.explain_suspension(task) {
            return Some(why);
        }
        // An approval stays `waiting` until its turn in its series.
        let at = task.progress().not_before?;
        let when = format!("{at}, in {}", format_duration(at.since(self.clocks.wall())));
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
        match self.serials.first(&key).filter(|_| !task.progress().course.is_unjudged) {
            Some(first) if first == seq => None,
            Some(first) => {
                let first = self.task(first);
                let between = self.serials.waiting_before(&key, seq, LOOKED_AT);
                let message = format!(
                    "it is behind {} with serial {:?}; the first is {}, which is {}",
                    tasks(between + 1, between == LOOKED_AT),
                    key.1,
                    self.label(first),
                    if first.state().is_final() { "stopping" } else { first.state().as_str() }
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
        if self.lines.is_paused(queue) {
            return Why::new(WaitReason::Paused, format!("queue {queue:?} is paused"));
        }
        if let Some((name, how)) = self.limits.exhausted(&profile.demand.limits, self.clocks.wall()) {
            return Why::new(WaitReason::Limit, self.explain_limit(name, how, viewer));
        }

        let (mut never, mut not_now) = (BTreeMap::new(), BTreeMap::new());
        let mut first_unfit = None;
        let between_polls = self.present_pollers().filter(|(_, _, is_polling)| !is_polling);
        let workers = self.fleet.iter().map(|(key, worker)| (Some(key), worker.id(), worker));
        let mut waits_for_other = false;
        for (key, id, worker) in workers.chain(between_polls.map(|(id, worker, _)| (None, Some(id), worker)))
        {
            let misfit = match key {
                Some(key) => worker.never(key, &profile.demand, spot.shape),
                None => worker.unsuited(&profile.demand),
            };
            // The names of another tenant's secrets are not told.
            let misfit = match (misfit, worker.offer().secrets_tenant.as_deref()) {
                (Some(Misfit::Lacks(Trait::Secret(_))), Some(own)) if *own != *profile.tenant => profile
                    .demand
                    .traits
                    .iter()
                    .find(|it| matches!(it, Trait::SecretsFor(_)))
                    .map(Misfit::Lacks),
                _ => misfit,
            };
            let (misfit, bars) =
                (misfit.filter(|it| *it != Misfit::HasFailedIt), self.bars_for(id, &worker.name));
            let is_foreign = worker.offer().tenant.as_deref().is_some_and(|own| *own != *profile.tenant);
            let (counts, what) = if is_foreign && viewer.is_some() {
                continue;
            } else if is_foreign {
                (&mut never, Excuse::Foreign)
            } else if matches!(worker.link(), Link::Away { .. }) || worker.readiness == Readiness::Unsaid {
                (&mut never, Excuse::Disconnected)
            } else if worker.preference(queue).is_none() {
                (&mut never, Excuse::OtherQueues)
            } else if let Some(misfit) = misfit {
                (&mut never, Excuse::Misfit(misfit))
            } else if bars.is_drained {
                (&mut never, Excuse::Drained)
            } else if worker.draining {
                (&mut never, Excuse::Draining)
            } else if bars.is_resting {
                (&mut not_now, Excuse::Resting)
            } else if spot.shape.shuns.has(id) {
                waits_for_other |= key.is_some() && worker.not_now(profile, spot.shape).is_none();
                (&mut not_now, Excuse::Misfit(Misfit::HasFailedIt))
            } else if key.is_none() {
                (&mut not_now, Excuse::BetweenPolls)
            } else if worker.readiness == Readiness::Upgrading {
                (&mut not_now, Excuse::Upgrading)
            } else if let Some(problem) = worker.problem() {
                let may_know = viewer.is_none() || worker.offer().tenant.is_some();
                (
                    &mut never,
                    Excuse::Unfit(may_know.then(|| *first_unfit.get_or_insert((&*worker.name, problem)))),
                )
            } else if self.is_silent(worker) {
                (&mut not_now, Excuse::Silent)
            } else {
                (&mut not_now, Excuse::Misfit(worker.not_now(profile, spot.shape).unwrap_or(Misfit::Slots)))
            };
            *counts.entry(what).or_insert(0) += 1;
        }

        let unheard = self.pollers_known_by_lease().count();
        if unheard > 0 && viewer.is_none() {
            *never.entry(Excuse::Unheard).or_insert(0) += unheard;
        }

        if not_now.is_empty() {
            let message = if never.is_empty() {
                format!("no worker is connected: start one that serves queue {queue:?}")
            } else {
                format!("no worker can run it: {}", list(never, profile))
            };
            return Why::new(WaitReason::NoWorker, message);
        }
        if let Some((least, most)) = self.shunning_left(task.id.seq()).filter(|_| waits_for_other) {
            let [least, most] = [least, most]
                .map(|left| format_duration(Duration::from_secs(left.as_millis().div_ceil(1000) as u64)));
            let message = format!(
                "it waits for a worker that has not failed it, for another {least}, or up to {most} while one that has \
                 fails all its tasks: {}",
                list(not_now, profile)
            );
            return Why::new(WaitReason::OtherWorker, message);
        }
        if not_now.keys().all(|excuse| *excuse == Excuse::Resting) {
            let message = format!(
                "the workers that could run it take no tasks for now: {}; `leasehold workers resume NAME` ends a rest",
                list(not_now, profile)
            );
            return Why::new(WaitReason::Resting, message);
        }
        let line = self.lines.get(queue).expect("a task with a spot has a line");
        let Ahead { tasks: ahead, is_least, tenants } = line.ahead_of(task.entrant(), spot);
        let able = plural(not_now.values().sum::<usize>() as u64, "worker");
        let place = match (ahead, is_least) {
            (0, false) => "first in line".into(),
            (0, true) => "first among the tasks that ask for the same".into(),
            _ => format!("behind {}", tasks(ahead, is_least)),
        };
        let mut message =
            format!("{able} could run it, but not now: {}; it is {place}", list(not_now, profile));
        if tenants > 0 && viewer.is_none() {
            message +=
                &format!(" for its tenant, which takes turns with {}", plural(tenants as u64, "other"));
        }
        if !never.is_empty() {
            message += &format!("; ruled out: {}", list(never, profile));
        }
        Why::new(WaitReason::NoCapacity, message)
    }

    fn explain_limit(&self, name: &str, how: Exhausted, viewer: Option<&str>) -> String {
        let limit = match self.limits.pattern_of(name).filter(|pattern| ***pattern != *name) {
            Some(pattern) => format!("limit {name:?} (set by {pattern:?})"),
            None => format!("limit {name:?}"),
        };
        match how {
            Exhausted::Unreadable => format!("{limit}: {}", Limits::UNREADABLE),
            Exhausted::Concurrency(0) => format!("{limit} is set to a concurrency of 0"),
            Exhausted::Concurrency(most) => {
                let tasks = || self.limits.leases(name).map(|lease| self.task(lease.seq));
                let is_seen = |task: &&Task| viewer.is_none_or(|viewer| *task.profile.tenant == *viewer);
                let unseen = tasks().any(|task| !is_seen(&task)).then(|| "other tenants".into());
                let count = tasks().filter(is_seen).count() + usize::from(unseen.is_some());
                let users =
                    some_of(tasks().filter(is_seen).map(|task| self.label(task)).chain(unseen), count);
                format!("{limit} allows {most} at a time, and is held by {users}")
            }
            Exhausted::Rate(rate, until) => {
                format!(
                    "{limit} allows {rate}, and the next start is in {}",
                    format_duration(until.since(self.clocks.wall()))
                )
            }
        }
    }
}
