//! Matching the tasks in line with workers that have room.
//!
//! Only queues that something has stirred are looked at, and in those only shapes that are not blocked.
//! Workers that are confined to a tenant are served in passes of their own, from that tenant's lanes.
//! `own` names that tenant wherever it is a parameter.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Engine;
use super::task::Task;
use super::timers::Alarm;
use crate::placement::{Block, Candidate, Exhausted, Link, Profile, Reservation, Shape, WorkerKey};

impl Engine {
    pub(super) fn dispatch(&mut self) {
        loop {
            self.drop_idle_reservations();
            let mut passes = Vec::new();
            for queue in std::mem::take(&mut self.stirred) {
                if let Some(line) = self.lines.get(&queue).filter(|_| !self.paused.contains(&queue)) {
                    let places = self.fleet.preferences(&queue, None);
                    passes.extend(places.map(|place| (place, line.served, true, queue.clone(), None)));
                    for tenant in self.fleet.self_served(&queue, line) {
                        let served = line.served_own(&tenant).unwrap_or_default();
                        let places = self.fleet.preferences(&queue, Some(&tenant));
                        passes.extend(
                            places.map(|place| (place, served, false, queue.clone(), Some(tenant.clone()))),
                        );
                    }
                }
            }
            if passes.is_empty() {
                return;
            }
            // Every worker's first queue is served before anyone's second.
            passes.sort_unstable();
            for (preference, _, _is_shared, queue, own) in passes {
                match own {
                    None => self.serve(&queue, preference),
                    Some(tenant) => self.serve_own(&queue, &tenant, preference),
                }
            }
        }
    }

    /// Fills the free slots of the workers that give a queue this place in their preference.
    fn serve(&mut self, queue: &Arc<str>, preference: usize) {
        if let Some(line) = self.lines.get_mut(queue) {
            line.lift(&Block::Busy);
        }
        while self.fleet.free(queue, None, preference).next().is_some()
            && let Some(Candidate { seq, shape }) = self.lines.get_mut(queue).and_then(|line| line.next())
        {
            let Err(block) = self.try_start(seq, shape, None, preference) else { continue };
            let is_busy = block == Block::Busy;
            self.lines.get_mut(queue).expect("its candidate is still in it").block(shape, block);
            if is_busy && self.is_out_of_room(&self.task(seq).profile, preference) {
                return;
            }
        }
    }

    /// The same for the workers that are confined to one tenant.
    fn serve_own(&mut self, queue: &str, tenant: &str, preference: usize) {
        let mut passed = BTreeSet::new();
        while self.fleet.free(queue, Some(tenant), preference).next().is_some()
            && let Some(Candidate { seq, shape }) =
                self.lines.get(queue).and_then(|line| line.next_of(tenant, &passed))
        {
            if self.try_start(seq, shape, Some(tenant), preference).is_err() {
                passed.insert(shape);
            }
        }
    }

    fn try_start(
        &mut self,
        seq: u64,
        shape: Shape,
        own: Option<&str>,
        preference: usize,
    ) -> Result<(), Block> {
        let task = self.task(seq);
        let profile = task.profile.clone();
        if let Some((limit, how)) = self.limits.exhausted(&profile.demand.limits, self.wall) {
            self.limits.wait(limit, &profile.queue);
            if let Exhausted::Rate(_, until) = how {
                self.alarms.insert((until, Alarm::Rate(limit.clone())));
            }
            Err(Block::Limit(limit.clone()))
        } else if let Some(worker) = self.pick_worker(task, shape, own, preference) {
            self.end_reservation(&profile, shape, own);
            self.grant(seq, worker);
            Ok(())
        } else if self.able_workers(&profile, shape, own).next().is_some() {
            self.reserve_room(&profile, shape, own);
            Err(Block::Busy)
        } else {
            Err(Block::NoWorker)
        }
    }

    /// Whether each free worker lacks one of this task's resources for every shape that is left to try.
    fn is_out_of_room(&self, profile: &Profile, preference: usize) -> bool {
        let line = &self.lines[&profile.queue];
        self.fleet.free(&profile.queue, None, preference).all(|key| {
            let worker = &self.fleet[key];
            // Until its own shape has been tried, the room that is kept for a task may be enough for it.
            let kept = worker.reservation.as_ref().filter(|kept| match kept.profile.queue == profile.queue {
                true => line.is_blocked(kept.shape),
                false => worker.preference(&kept.profile.queue) < Some(preference),
            });
            let lacks =
                |name: &String| line.floor(name).is_some_and(|least| !worker.can_spare(name, least, kept));
            profile.demand.resources.keys().any(lacks)
        })
    }

    /// The least loaded worker that can take a task now. A retry prefers one that it has not just left.
    fn pick_worker(
        &self,
        task: &Task,
        shape: Shape,
        own: Option<&str>,
        preference: usize,
    ) -> Option<WorkerKey> {
        let profile = &task.profile;
        let mut fitting = self.fleet.free(&profile.queue, own, preference).filter(|&key| {
            let worker = &self.fleet[key];
            let misfit =
                || worker.never(key, &profile.demand, shape).or_else(|| worker.not_now(profile, shape));
            !self.is_silent(worker) && misfit().is_none()
        });
        let first = fitting.next()?;
        let last_holder = task.progress().attempts.last().and_then(|attempt| attempt.holder);
        let just_left = last_holder.is_some_and(|holder| self.fleet.find(holder.worker) == Some(first));
        Some(if just_left { fitting.next().unwrap_or(first) } else { first })
    }

    /// The workers that could run a task if they were idle.
    fn able_workers(
        &self,
        profile: &Profile,
        shape: Shape,
        own: Option<&str>,
    ) -> impl Iterator<Item = WorkerKey> {
        self.fleet
            .crew(&profile.queue, own)
            .filter(move |&key| self.fleet[key].never(key, &profile.demand, shape).is_none())
    }

    fn reserver_for(&self, profile: &Profile, shape: Shape, own: Option<&str>) -> Option<WorkerKey> {
        let is_for = |kept: &Reservation| kept.shape == shape && kept.profile.queue == profile.queue;
        self.reserving.iter().copied().find(|&key| {
            let worker = &self.fleet[key];
            worker.offer.tenant.as_deref() == own && worker.reservation.as_ref().is_some_and(is_for)
        })
    }

    /// Has one worker keep what frees up for a task whose turn has come, so that smaller tasks cannot
    /// take it bit by bit for ever. They may still use whatever that task does not need.
    fn reserve_room(&mut self, profile: &Arc<Profile>, shape: Shape, own: Option<&str>) {
        if profile.demand.resources.is_empty() || self.reserver_for(profile, shape, own).is_some() {
            return;
        }
        let open = self.able_workers(profile, shape, own).filter(|&key| {
            let worker = &self.fleet[key];
            let is_open =
                worker.reservation.as_ref().is_none_or(|kept| worker.overrides(kept, profile, shape));
            is_open && matches!(worker.link, Link::Session(_))
        });
        if let Some(key) = open.min_by_key(|&key| self.fleet[key].busy_slots()) {
            self.unreserve(key);
            self.fleet.edit(key, |worker| {
                worker.reservation = Some(Reservation { shape, profile: profile.clone() })
            });
            self.reserving.insert(key);
        }
    }

    fn end_reservation(&mut self, profile: &Profile, shape: Shape, own: Option<&str>) {
        if !profile.demand.resources.is_empty()
            && let Some(key) = self.reserver_for(profile, shape, own)
        {
            self.unreserve(key);
        }
    }

    fn drop_idle_reservations(&mut self) {
        let is_needed = |key: WorkerKey| {
            let worker = &self.fleet[key];
            worker.reservation.as_ref().is_some_and(|Reservation { shape, profile }| {
                let wants_room =
                    self.lines.get(&profile.queue).is_some_and(|line| match &worker.offer.tenant {
                        None => line.wants_room(*shape),
                        Some(tenant) => {
                            line.has_lane(tenant, *shape)
                                && self.limits.exhausted(&profile.demand.limits, self.wall).is_none()
                        }
                    });
                wants_room && worker.takes_work() && !self.paused.contains(&profile.queue)
            })
        };
        let idle: Vec<WorkerKey> = self.reserving.iter().copied().filter(|key| !is_needed(*key)).collect();
        for key in idle {
            self.unreserve(key);
        }
    }

    pub(super) fn unreserve(&mut self, key: WorkerKey) {
        self.reserving.remove(&key);
        if let Some(kept) = self.fleet.edit(key, |worker| worker.reservation.take()) {
            self.stirred.insert(kept.profile.queue.clone());
            self.stir_queues_of(key);
        }
    }

    /// Starts giving work to a worker.
    pub(super) fn enlist(&mut self, key: WorkerKey) {
        self.fleet.enlist(key);
        for queue in self.fleet.queues_of(key) {
            if let Some(line) = self.lines.get_mut(queue) {
                line.lift(&Block::NoWorker);
            }
        }
        self.stir_queues_of(key);
    }

    pub(super) fn stir_queues_of(&mut self, key: WorkerKey) {
        self.stirred.extend(self.fleet.queues_of(key).iter().cloned());
    }

    /// Looks again at the tasks that wait for a limit.
    pub(super) fn stir_limit(&mut self, name: &Arc<str>) {
        for queue in self.limits.take_waiting(name) {
            if let Some(line) = self.lines.get_mut(&queue) {
                line.lift(&Block::Limit(name.clone()));
                self.stirred.insert(queue);
            }
        }
    }
}
