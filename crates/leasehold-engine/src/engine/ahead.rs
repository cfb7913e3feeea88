//! Granting ahead: a worker that gets through short commands has its next leases before it has slots for them.
//!
//! Otherwise a slot stands idle from the end of one command until the commit that stores its result. Such a lease is
//! stored and renewed like any other, and is marked until its worker says that it has started. It can end in three ways
//! before that:
//!
//! | what happens | what the engine knows | the attempt |
//! |---|---|---|
//! | The worker gives it back: it was recalled, or found no slot in time | It never started | is withdrawn, and its number is used again |
//! | The worker comes back without it | The same | The same |
//! | The worker dies, or stays out of touch | It may have started a moment before | is `lost`, and spends no retry |
//!
//! Only a first attempt is granted ahead, so a task that kills its workers gets that last allowance once.
//!
//! Nothing is granted ahead past a task that cannot be. That task would never find a free slot, since the worker would
//! always have another waiting. So the worker runs out, and dispatch then fills its slot in the usual way.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use leasehold_model::{Outcome, TaskState, Token};
use leasehold_wire::{Abilities, ToWorker};

use super::Engine;
use super::grant::Timing;
use super::task::Task;
use crate::invariant::{Checked, ensure};
use crate::placement::{LeaseKey, Lift, Link, Profile, Tempo, WorkerKey};

/// How many leases of a queue are looked at for a worker that has room.
const LOOKED_AT: usize = 128;
/// The most bytes that a grant may have. A recall would wait behind larger ones on a slow link.
const HEAVIEST: usize = 16 << 10;
const FIRST_KEY: LeaseKey = LeaseKey { seq: 0, attempt: 0 };
const LAST_KEY: LeaseKey = LeaseKey { seq: u64::MAX, attempt: u32::MAX };

#[derive(Default)]
pub(super) struct Ahead {
    /// The leases that are not known to have started, and have not been recalled, by queue.
    waiting: BTreeSet<(Arc<str>, LeaseKey)>,
    /// The workers that have finished a command, or have got room, since the last decision.
    changed: BTreeSet<WorkerKey>,
    /// Of the tasks that have joined a line since the last decision, the most urgent one, by queue and tenant.
    arrived: BTreeMap<(Arc<str>, Arc<str>), Arc<Profile>>,
}

impl Ahead {
    pub(super) fn add(&mut self, queue: &Arc<str>, key: LeaseKey) {
        self.waiting.insert((queue.clone(), key));
    }

    /// Says whether it was there.
    pub(super) fn remove(&mut self, queue: &Arc<str>, key: LeaseKey) -> bool {
        !self.waiting.is_empty() && self.waiting.remove(&(queue.clone(), key))
    }

    /// Those that would start last come first: they have the longest wait, and are the least likely to have started.
    fn of_queue(&self, queue: &Arc<str>) -> impl DoubleEndedIterator<Item = LeaseKey> {
        self.waiting.range((queue.clone(), FIRST_KEY)..=(queue.clone(), LAST_KEY)).rev().map(|(_, key)| *key)
    }

    pub(super) fn note_arrival(&mut self, profile: &Arc<Profile>) {
        if !self.waiting.is_empty() {
            let line = (profile.queue.clone(), profile.tenant.clone());
            let most_urgent = self.arrived.entry(line).or_insert_with(|| profile.clone());
            if profile.priority > most_urgent.priority {
                *most_urgent = profile.clone();
            }
        }
    }

    pub(super) fn note_room(&mut self, worker: WorkerKey) {
        if !self.waiting.is_empty() {
            self.changed.insert(worker);
        }
    }

    pub(super) fn forget_worker(&mut self, worker: WorkerKey) {
        self.changed.remove(&worker);
    }
}

impl Engine {
    /// Follows dispatch, so a worker that still has room has nothing to take from the lines.
    pub(super) fn tend_ahead(&mut self) {
        if self.lines.is_behind() {
            return;
        }
        while let Some((_, profile)) = self.ahead.arrived.pop_first() {
            self.recall_below(&profile);
        }
        while let Some(key) = self.ahead.changed.pop_first() {
            let worker = &self.fleet[key];
            match (worker.offer().slots as usize).checked_sub(worker.busy_slots()) {
                Some(room @ 1..) => self.recall_for(key, room),
                _ => self.grant_ahead(key),
            }
        }
    }

    fn grant_ahead(&mut self, key: WorkerKey) {
        let worker = &self.fleet[key];
        let most = worker.offer().slots as usize + worker.tempo.depth(self.clocks.now());
        if worker.kept().is_some() || !worker.strays.is_empty() {
            return;
        }
        while self.fleet[key].busy_slots() < most
            && let Some(seq) = self.next_for(key)
        {
            let task = self.task(seq);
            let shape = task.spot().expect("it is in line").shape;
            if !self.may_go_ahead(task) || self.fleet[key].never(key, &task.profile.demand, shape).is_some() {
                return;
            }
            let (weight, member) = (task.weight(), task.member());
            if weight + member.map_or(0, |member| self.given_to(member).weight) > HEAVIEST {
                return;
            }
            self.grant(seq, key, Timing::Ahead);
        }
    }

    /// The task that dispatch would try first, if this worker had a free slot.
    fn next_for(&mut self, key: WorkerKey) -> Option<u64> {
        let worker = &self.fleet[key];
        let own = worker.offer().tenant.as_deref();
        self.fleet.queues_of(key).iter().find_map(|queue| {
            let is_paused = self.lines.is_paused(queue);
            let line = self.lines.get_mut(queue).filter(|_| !is_paused)?;
            line.lift(own, &Lift::Pass);
            line.lift_for(worker);
            line.next(own)
        })
    }

    /// Whether it does no harm if a task counts as running before it does, or if its start goes unnoticed.
    fn may_go_ahead(&self, task: &Task) -> bool {
        let (profile, demand) = (&task.profile, &task.profile.demand);
        let holds_nothing =
            demand.limits.is_empty() && demand.resources.is_empty() && task.serial().is_none();
        let may_repeat = !demand.is_exclusive() && profile.lost_retries > 0;
        let is_timed_from_grant = profile.hedge_after.is_some() || task.progress().course.trace.is_some();
        demand.is_command()
            && task.progress().last_number() == 0
            && holds_nothing
            && may_repeat
            && !is_timed_from_grant
            && !profile.has_folder
            && task.firing().is_none()
            && !self.is_hook(task)
            && self.tasks_before(task).next().is_none()
    }

    /// Asks for leases back that wait on other workers, and that this one could start now.
    fn recall_for(&mut self, key: WorkerKey, room: usize) {
        let worker = &self.fleet[key];
        let fits = |lease: &LeaseKey| {
            let (holder, profile) = (self.leases[*lease].worker, &self.leases[*lease].profile);
            // A holder that is not connected would not hear of it.
            holder
                .is_some_and(|holder| holder != key && matches!(self.fleet[holder].link(), Link::Session(_)))
                && worker.offer().tenant.as_deref().is_none_or(|own| *own == *profile.tenant)
                && worker.unsuited(&profile.demand).is_none()
        };
        let waiting =
            self.fleet.queues_of(key).iter().flat_map(|queue| self.ahead.of_queue(queue).take(LOOKED_AT));
        Vec::from_iter(waiting.filter(fits).take(room)).into_iter().for_each(|lease| self.recall(lease));
    }

    /// Asks for leases back that would otherwise start before a task of a higher priority that has just become ready.
    fn recall_below(&mut self, urgent: &Profile) {
        let is_in_the_way = |lease: &LeaseKey| {
            let (holder, profile) = (self.leases[*lease].worker, &self.leases[*lease].profile);
            profile.tenant == urgent.tenant
                && profile.priority < urgent.priority
                && holder.is_some_and(|holder| self.fleet[holder].unsuited(&urgent.demand).is_none())
        };
        let waiting = self.ahead.of_queue(&urgent.queue).take(LOOKED_AT);
        Vec::from_iter(waiting.filter(is_in_the_way)).into_iter().for_each(|lease| self.recall(lease));
    }

    pub(super) fn recall_of_queue(&mut self, queue: &Arc<str>) {
        Vec::from_iter(self.ahead.of_queue(queue).rev()).into_iter().for_each(|lease| self.recall(lease));
    }

    pub(super) fn recall_from(&mut self, worker: WorkerKey) {
        if !self.ahead.waiting.is_empty() {
            self.leases_of(worker).into_iter().for_each(|lease| self.recall(lease));
        }
    }

    /// It does nothing unless the lease is waiting.
    fn recall(&mut self, key: LeaseKey) {
        let lease = &self.leases[key];
        if let Some(worker) = lease.worker.filter(|_| self.ahead.remove(&lease.profile.queue, key)) {
            let task = self.task(key.seq);
            self.tell(worker, ToWorker::Recall(task.token(task.attempt(key.attempt))));
        }
    }

    pub(super) fn is_ahead(&self, key: LeaseKey) -> bool {
        self.task(key.seq).attempt(key.attempt).is_ahead
    }

    /// A worker has said that an attempt of its own has started just now.
    pub(super) fn started(&mut self, worker: WorkerKey, token: Token) {
        if self.fleet[worker].leases.contains(&token.into()) && self.confirm_start(token) {
            self.edit_attempt(token.into()).started_at = self.clocks.wall();
        }
    }

    /// An attempt is known to have started. Says whether that is news.
    pub(super) fn confirm_start(&mut self, token: Token) -> bool {
        let is_news = self.open_attempt(token).is_some_and(|attempt| attempt.is_ahead);
        if is_news {
            let key = LeaseKey::from(token);
            self.edit_attempt(key).is_ahead = false;
            self.ahead.remove(&self.leases[key].profile.queue, key);
            self.meters.waits.observe(self.clocks.wall().since(self.task(key.seq).ready_at));
        }
        is_news
    }

    /// Notes the end of an attempt, before its lease closes.
    pub(super) fn keep_tempo(&mut self, key: LeaseKey, outcome: Outcome) {
        let lease = &self.leases[key];
        let Some(worker) = lease.worker.filter(|_| lease.profile.demand.is_command()) else { return };
        if matches!(self.fleet[worker].link(), Link::Session(_))
            && self.fleet[worker].offer().abilities.has(Abilities::AHEAD)
        {
            let (now, lasted) = (
                self.clocks.now(),
                self.clocks.wall().since(self.task(key.seq).attempt(key.attempt).started_at),
            );
            self.fleet
                .edit(worker, |worker| worker.tempo.note_end(now, lasted, outcome == Outcome::Succeeded));
            self.ahead.changed.insert(worker);
        }
    }

    /// Undoes a grant whose attempt has certainly never started. The task has its place in line again.
    pub(super) fn withdraw(&mut self, key: LeaseKey) {
        if let Some(worker) = self.leases[key].worker {
            self.fleet.edit(worker, |worker| {
                worker.tempo = Tempo::default();
                // The same key may name another lease by the time that the worker has answered.
                worker.audit.iter_mut().for_each(|asked| asked.retain(|lease| *lease != key));
            });
        }
        self.meters.withdrawn += 1;
        self.close_lease(key);
        self.edit(key.seq).0.attempts.retain(|attempt| attempt.number != key.attempt);
        if self.task(key.seq).is_running() {
            self.set_state_keeping_age(key.seq, TaskState::Ready);
            if let Some(shape) = self.startable_shape(self.task(key.seq)) {
                self.join_line(key.seq, shape, true);
            }
        }
        self.settle(key.seq);
    }

    pub(super) fn check_ahead(&self) -> Checked {
        for (queue, key) in &self.ahead.waiting {
            let is_true = self.leases.get(*key).is_some_and(|lease| lease.profile.queue == *queue);
            ensure!(is_true && self.is_ahead(*key), "{key:?} is taken to wait for a slot");
        }
        let is_known = |key: &WorkerKey| self.fleet.iter().any(|(other, _)| other == *key);
        ensure!(self.ahead.changed.iter().all(is_known), "a worker that is forgotten is to be looked at");
        Ok(())
    }
}
