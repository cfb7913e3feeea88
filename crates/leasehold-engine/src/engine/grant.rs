//! Leases: granting them, restoring them from the store, and giving them back to a late worker.
//!
//! Slots, resources and limits are charged when a lease opens and refunded when it closes, and
//! nowhere else, so none of them can leak.

use std::time::Duration;

use leasehold_model::{TaskId, TaskState, Token, WorkerId};
use leasehold_record::AttemptRecord;
use leasehold_wire::{Offer, Situation, StopReason, Terms, ToWorker};
use rand::RngExt;

use super::clocks::Timer;
use super::leases::{Alone, Hedge, Lease};
use super::task::Task;
use super::{Chore, Engine};
use crate::Grant;
use crate::placement::{Absence, LeaseKey, Link, Worker, WorkerKey};
use crate::settings::EPOCH_CHECK_LASTS;
use leasehold_record::Spanned;

/// Whether a lease's worker has a slot for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Timing {
    Now,
    Ahead,
}

impl Engine {
    /// Starts an attempt of a task that is in line.
    pub(super) fn grant(&mut self, seq: u64, key: WorkerKey, timing: Timing) {
        let is_ahead = timing == Timing::Ahead;
        let (task, worker) = (&self.tasks[&seq], &self.fleet[key]);
        let spot = task.spot().expect("only a task in line starts");
        self.lines.note_start(task.entrant(), spot, worker.offer().tenant.is_some());
        if is_ahead {
            self.meters.granted_ahead += 1;
        } else {
            self.meters.waits.observe(self.clocks.wall().since(task.ready_at));
        }
        self.leave_line(seq);
        self.end_shunning(seq);
        self.span_wait(seq, true);
        let secret = self.rng.random();

        let (task, worker) = (self.task(seq), &self.fleet[key]);
        let (id, profile, member, own_weight) = (task.id, task.profile.clone(), task.member(), task.weight());
        let attempt = AttemptRecord {
            number: task.progress().last_number().saturating_add(1),
            worker: worker.name.clone(),
            grantee: worker.grantee,
            poll: worker.poll,
            ttl: self.settings.lease_ttl,
            devices: worker.pick_devices(&profile.demand),
            started_at: self.clocks.wall(),
            is_ahead,
            stopping: None,
            end: None,
            secret,
        };
        let token = Token { task: id, attempt: attempt.number, secret: attempt.secret };
        let situation = Situation {
            now: Some(self.clocks.wall()),
            has_saved: task.progress().course.has_saved,
            is_last_try: task.progress().failures >= profile.retries,
            is_hedged: profile.hedge_after.is_some(),
            is_at_most_once: profile.lost_retries == 0,
        };
        let given = member.map(|member| self.given_to(member)).unwrap_or_default();
        let grant = Grant {
            terms: Terms {
                token,
                ttl: attempt.ttl,
                timeout: profile.timeout,
                exclusive: profile.demand.is_exclusive(),
                is_ahead,
            },
            needs: given.needs,
            has_own_needs: given.has_own_needs,
            is_cleanup: given.is_cleanup,
            has_variables: given.has_variables,
            situation,
            devices: attempt.devices.clone(),
            trace: self.context_of_task(seq, Spanned::Attempt(id, attempt.number)).map(Box::new),
        };
        let has_session = attempt.grantee.is_some();

        match timing {
            Timing::Now => _ = self.set_state(seq, TaskState::Running),
            Timing::Ahead => self.set_state_keeping_age(seq, TaskState::Running),
        }
        let (progress, unsaved) = self.edit(seq);
        unsaved.archived.extend(progress.attempts.extract_if(.., |attempt| attempt.end.is_some()));
        progress.attempts.reserve_exact(1);
        progress.attempts.push(attempt);
        for limit in &profile.demand.limits {
            self.limits.count_start(limit, self.clocks.wall());
        }
        self.open_lease(token.into(), has_session.then_some(key));
        if profile.has_folder {
            self.note_trees(seq, key);
        }

        if has_session {
            self.tell(key, ToWorker::Grant(grant));
        } else {
            self.add_to_poll(key, grant, own_weight + given.weight);
        }
    }

    /// Reserves a lease that an earlier server granted.
    pub(super) fn restore_lease(&mut self, seq: u64, attempt: u32) {
        let key = LeaseKey { seq, attempt };
        let record = self.task(seq).attempt(attempt);
        let until = self.clocks.now() + self.settings.reconnect_grace;
        // The earlier server may have renewed it for a little while after this one took over: see `node::active`.
        let last_renewal = self.clocks.now() + EPOCH_CHECK_LASTS;
        let Some(grantee) = record.grantee else {
            let expires = until.max(last_renewal + record.ttl);
            self.open_lease(key, None);
            return self.reserve_alone(key, expires);
        };
        let name = record.worker.to_string();
        let worker = self.fleet.find(grantee.worker).unwrap_or_else(|| {
            let link = Link::Away { until, absence: Absence::LostServer };
            self.fleet.insert(Worker::new(
                Some(grantee),
                Offer { name, ..Offer::default() },
                link,
                last_renewal,
            ))
        });
        self.fleet.edit(worker, |worker| {
            worker.grantee = worker.grantee.filter(|known| known.dial > grantee.dial).or(Some(grantee));
            worker.next_audit = Duration::ZERO;
        });
        self.open_lease(key, Some(worker));
        self.arm_worker(worker);
    }

    /// Gives a lost attempt back to its worker, if nothing has taken its place. `by` is the worker
    /// with a session that asks, if any.
    pub(super) fn reclaim(&mut self, token: Token, by: Option<(WorkerId, WorkerKey)>) -> bool {
        let can = self.find_task(token.task).is_some_and(|task| {
            let grantee =
                self.reclaimable(token).map(|attempt| attempt.grantee.map(|grantee| grantee.worker));
            grantee == Some(by.map(|(id, _)| id))
                && task.profile.demand.limits.iter().all(|name| self.limits.has_room(name))
        });
        if can {
            self.reopen(token, by.map(|(_, key)| key));
        }
        can
    }

    /// The lost attempt of this token, if its task still waits for the next.
    pub(super) fn reclaimable(&self, token: Token) -> Option<&AttemptRecord> {
        let task = self.find_task(token.task)?;
        task.progress().reclaimable().filter(|attempt| task.token(attempt) == token)
    }

    /// Withdraws the loss of a reclaimable attempt, and refunds the retry.
    pub(super) fn reopen(&mut self, token: Token, worker: Option<WorkerKey>) {
        let seq = token.task.seq();
        let progress = self.set_state(seq, TaskState::Running);
        let attempt = progress.attempts.last_mut().expect("a reclaimable attempt is the last");
        attempt.end = None;
        progress.losses -= u32::from(!std::mem::take(&mut attempt.is_ahead));
        self.rare_events.reclaimed += 1;
        self.open_lease(token.into(), worker);
        self.settle(seq);
    }

    fn open_lease(&mut self, key: LeaseKey, worker: Option<WorkerKey>) {
        let task = self.tasks.get(&key.seq).expect("a leased task is in memory");
        let (profile, record) = (task.profile.clone(), task.attempt(key.attempt));
        let caution = profile.caution(task.progress());
        if let Some(worker) = worker {
            self.fleet
                .edit(worker, |worker| worker.add_lease(key, &profile.demand, caution, &record.devices));
        }
        for limit in &profile.demand.limits {
            self.limits.hold(limit, key);
        }
        if record.is_ahead {
            self.ahead.add(&profile.queue, key);
        }
        if let Some(poll) = record.poll {
            self.pollers.add_lease(poll, key);
        }
        // A restored lease starts these over, since its start was read from another machine's clock.
        let alone = worker.is_none().then(|| Alone {
            expires: self.clocks.now() + record.ttl,
            reserved: false,
            times_out: profile.timeout.map(|timeout| self.clocks.now() + timeout),
        });
        let hedge = profile.hedge_after.map_or(Hedge::Never, |after| Hedge::At(self.clocks.now() + after));
        self.leases.insert(
            key,
            task.job(),
            Lease { worker, alone, hedge, timer: None, profile, caution, progress: None, usage: None },
        );
        self.arm_lease(key);
    }

    pub(super) fn close_lease(&mut self, key: LeaseKey) {
        let task = self.tasks.get(&key.seq).expect("a leased task is in memory");
        let job = task.job();
        let lease = self.leases.remove(key, job);
        self.clocks.move_timer(Timer::Lease(key), lease.timer, None);
        self.ahead.remove(&lease.profile.queue, key);
        if let Some(poll) = task.attempt(key.attempt).poll {
            self.pollers.remove_lease(poll, key);
        }
        if let Some(worker) = lease.worker {
            let devices = &task.attempt(key.attempt).devices;
            self.fleet.edit(worker, |worker| {
                worker.remove_lease(key, &lease.profile.demand, lease.caution, devices)
            });
            self.lines.stir_for(&self.fleet, worker);
            self.ahead.note_room(worker);
        }
        for limit in &lease.profile.demand.limits {
            self.limits.release(limit, key);
            self.stir_limit(limit);
        }
        if let Some(job) = job.filter(|job| self.jobs.contains_key(job)) {
            // An item keeps its place until its attempts have stopped.
            self.chores.extend(self.task(key.seq).state().is_final().then_some(Chore::ReviewItem(key.seq)));
            self.chores.push_back(Chore::ReviewJob(job));
        }
    }

    /// Tells the workers of a task's open attempts to stop them. Each keeps its lease until it has.
    pub(super) fn stop_attempts(&mut self, seq: u64, reason: StopReason) {
        let open: Vec<u32> =
            self.task(seq).progress().open_attempts().map(|attempt| attempt.number).collect();
        for attempt in open {
            self.stop_attempt(LeaseKey { seq, attempt }, reason);
        }
    }

    pub(super) fn stop_attempt(&mut self, key: LeaseKey, reason: StopReason) {
        let task = self.task(key.seq);
        let record = task.attempt(key.attempt);
        if record.stopping.is_some() {
            return;
        }
        let token = task.token(record);
        self.edit_attempt(key).stopping = Some(reason);
        if let Some(worker) = self.leases[key].worker {
            self.tell(worker, ToWorker::Stop(token, reason));
        }
    }

    pub(super) fn edit_attempt(&mut self, key: LeaseKey) -> &mut AttemptRecord {
        let attempts = &mut self.edit(key.seq).0.attempts;
        attempts
            .iter_mut()
            .find(|attempt| attempt.number == key.attempt)
            .expect("an open attempt is never archived")
    }

    /// The attempt of this token, if it has not ended.
    pub(super) fn open_attempt(&self, token: Token) -> Option<&AttemptRecord> {
        self.find_task(token.task)?.attempt_of(token).filter(|attempt| attempt.end.is_none())
    }

    /// The lease that has run for long enough to deserve a second attempt. A task is hedged once
    /// in each of its tries.
    pub(super) fn lease_to_hedge(&self, task: &Task) -> Option<&Lease> {
        let [AttemptRecord { number, stopping: None, .. }] = task.progress().attempts[..] else {
            return None;
        };
        self.leases
            .get(LeaseKey { seq: task.id.seq(), attempt: number })
            .filter(|lease| lease.hedge == Hedge::Due)
    }

    pub(super) fn is_reserved(&self, key: LeaseKey) -> bool {
        let lease = &self.leases[key];
        let is_away = |worker| matches!(self.fleet[worker].link(), Link::Away { .. });
        lease.worker.is_some_and(is_away) || lease.alone.as_ref().is_some_and(|alone| alone.reserved)
    }

    pub(super) fn reserved(&self, ids: &[TaskId]) -> Vec<(TaskId, u32)> {
        let tasks = ids.iter().filter_map(|id| self.find_task(*id));
        let open =
            tasks.flat_map(|task| task.progress().open_attempts().map(|attempt| (task.id, attempt.number)));
        open.filter(|&(id, attempt)| self.is_reserved(LeaseKey { seq: id.seq(), attempt })).collect()
    }
}
