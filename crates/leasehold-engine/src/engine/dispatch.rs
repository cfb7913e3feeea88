//! Matching the tasks in line with workers that have room.
//!
//! Only queues that something has stirred are looked at, and in those only lanes that are not parked.
//! Workers that are confined to a tenant are served in passes of their own, from that tenant's lanes.

use std::sync::Arc;

use super::Engine;
use super::clocks::Alarm;
use super::grant::Timing;
use super::task::Task;
use crate::placement::{Exhausted, KeptRoom, Lift, Link, Pass, Profile, Shape, Survey, WorkerKey};

/// Each lane is tried once before it is parked, and a reload may bring a million. After this many,
/// dispatch breaks off so that heartbeats are answered, and goes on in the next step.
const PARKED_PER_STEP: usize = 2000;

impl Engine {
    pub(super) fn dispatch(&mut self) {
        let mut budget = PARKED_PER_STEP;
        loop {
            self.give_up_needless_room();
            let passes = self.lines.take_passes(&self.fleet);
            if passes.is_empty() {
                return;
            }
            for (at, pass) in passes.iter().enumerate() {
                self.serve(pass, &mut budget);
                if budget == 0 {
                    return self.lines.put_off(&passes[at..]);
                }
            }
        }
    }

    /// Fills the free slots of the workers of a pass.
    fn serve(&mut self, pass: &Pass, budget: &mut usize) {
        let own = pass.own.as_deref();
        let Some(line) = self.lines.get_mut(&pass.queue) else { return };
        line.lift(own, &Lift::Pass);
        // The room that is kept for a task shuts gates to others, and must not hide that task behind them.
        let mut with_room = Vec::new();
        for (key, KeptRoom { shape, profile }) in self.fleet.keeping() {
            let worker = &self.fleet[key];
            if profile.queue == pass.queue
                && worker.offer().tenant.as_deref() == own
                && worker.not_now(profile, *shape).is_none()
            {
                line.bring_forward(&profile.tenant, *shape, own.is_some());
                with_room.extend(own.is_none().then_some(*shape));
            }
        }
        while *budget > 0
            && self.fleet.free(&pass.queue, own, pass.preference).next().is_some()
            && let Some(seq) = self.lines.get_mut(&pass.queue).and_then(|line| line.next(own))
        {
            self.meters.tries += 1;
            let task = self.task(seq);
            let (profile, shape) = (task.profile.clone(), task.spot().expect("it is in line").shape);
            let is_limited = self.limits.exhausted(&profile.demand.limits, self.clocks.wall()).is_some();
            if is_limited {
                self.park(&profile, shape, pass, budget);
            } else if let Some(worker) = self.pick_worker(task, shape, pass) {
                let (seq, worker) = self.more_urgent(seq, pass).unwrap_or((seq, worker));
                let task = self.task(seq);
                if let Some(keeper) =
                    self.keeping_for(&task.profile, task.spot().expect("it is in line").shape, own)
                {
                    self.give_up_room(keeper);
                }
                self.grant(seq, worker, Timing::Now);
            } else {
                self.keep_room(&profile, shape, own);
                self.park(&profile, shape, pass, budget);
                // That room is also for other tenants' tasks of the same shape, which a gate may now hide.
                let line = self.lines.get_mut(&pass.queue).expect("a task has just been parked in it");
                with_room.drain(..).for_each(|shape| line.bring_first_forward(shape));
            }
        }
    }

    /// The turn is a job's, so a task of that job which has more behind it may take it, if it can start too.
    fn more_urgent(&mut self, seq: u64, pass: &Pass) -> Option<(u64, WorkerKey)> {
        let can_start = |other: u64| {
            let (task, now) = (self.task(other), self.clocks.wall());
            let is_free = task.profile.queue == pass.queue
                && self.limits.exhausted(&task.profile.demand.limits, now).is_none();
            let shape = task.spot().filter(|_| is_free)?.shape;
            Some((other, self.pick_worker(task, shape, pass)?))
        };
        let (other, worker) = self.tasks_before(self.task(seq)).find_map(can_start)?;
        // They trade places, so that the job gets no more turns than before.
        let spots = [seq, other].map(|seq| self.task(seq).spot().expect("both are in line"));
        for (seq, spot, round) in [(seq, spots[0], spots[1].round), (other, spots[1], spots[0].round)] {
            let task = self.tasks.get_mut(&seq).expect("a task in line is in memory");
            let line = self.lines.get_mut(&pass.queue).expect("a task with a spot has a line");
            task.set_spot(line.move_to_round(task.entrant(), spot, round));
        }
        Some((other, worker))
    }

    /// The workers of a pass that have a free slot and are not silent, the least loaded first.
    fn free_workers(&self, pass: &Pass) -> impl Iterator<Item = WorkerKey> {
        let free = self.fleet.free(&pass.queue, pass.own.as_deref(), pass.preference);
        free.filter(|&key| !self.is_silent(&self.fleet[key]))
    }

    /// The least loaded worker that can take a task now. A retry prefers one that it has not just left, and a first
    /// attempt one that has its files.
    fn pick_worker(&self, task: &Task, shape: Shape, pass: &Pass) -> Option<WorkerKey> {
        let profile = &task.profile;
        let mut fitting = self.free_workers(pass).filter(|&key| {
            let worker = &self.fleet[key];
            worker.never(key, &profile.demand, shape).or_else(|| worker.not_now(profile, shape)).is_none()
        });
        let first = fitting.next()?;
        let last = task.progress().attempts.last().and_then(|attempt| attempt.grantee);
        let just_left = last.is_some_and(|last| self.fleet.find(last.worker) == Some(first));
        Some(match just_left {
            true => fitting.next().unwrap_or(first),
            false if profile.has_folder && last.is_none() => self.warmest(task, first, fitting),
            false => first,
        })
    }

    /// Passes over the lane of a task that cannot start, until that may have changed.
    fn park(&mut self, profile: &Profile, shape: Shape, pass: &Pass, budget: &mut usize) {
        let (now, free) = (self.clocks.wall(), self.free_workers(pass).collect());
        let survey = Survey { profile, shape, pass, fleet: &self.fleet, limits: &self.limits, now, free };
        let line = self.lines.get_mut(&pass.queue).expect("its candidate is still in it");
        let mut until = Lift::Pass;
        line.park(&profile.tenant, shape, pass.own.is_some(), |tests, crowded| {
            let obstacle = survey.obstacle(tests, crowded);
            until = obstacle.until.clone();
            // The next pass shuts its own gates again, so counting those could keep dispatch from ever ending.
            if until != Lift::Pass || !obstacle.further.is_empty() {
                *budget -= 1;
            }
            obstacle
        });
        if let Lift::Limit(name) = until {
            self.limits.wait(&name, (pass.queue.clone(), pass.own.clone()));
            if let Some((_, Exhausted::Rate(_, at))) = self.limits.exhausted(std::slice::from_ref(&name), now)
            {
                self.clocks.move_alarm(Alarm::Rate(name.into()), None, Some(at));
            }
        }
    }

    /// The worker that keeps room for tasks of this shape.
    fn keeping_for(&self, profile: &Profile, shape: Shape, own: Option<&str>) -> Option<WorkerKey> {
        if profile.demand.resources.is_empty() {
            return None;
        }
        let is_for_it = |(key, kept): &(WorkerKey, &KeptRoom)| {
            kept.shape == shape
                && kept.profile.queue == profile.queue
                && self.fleet[*key].offer().tenant.as_deref() == own
        };
        self.fleet.keeping().find(is_for_it).map(|(key, _)| key)
    }

    /// Has one worker keep what frees up for a task whose turn has come, so that smaller tasks cannot
    /// take it bit by bit for ever. They may still use whatever that task does not need.
    fn keep_room(&mut self, profile: &Arc<Profile>, shape: Shape, own: Option<&str>) {
        if profile.demand.resources.is_empty() || self.keeping_for(profile, shape, own).is_some() {
            return;
        }
        let open = self.fleet.crew(&profile.queue, own).filter(|&key| {
            let worker = &self.fleet[key];
            matches!(worker.link(), Link::Session(_))
                && worker.kept().is_none_or(|kept| worker.overrides(kept, profile, shape))
                && worker.never(key, &profile.demand, shape).is_none()
        });
        if let Some(key) = open.min_by_key(|&key| self.fleet[key].busy_slots()) {
            self.give_up_room(key);
            self.fleet.set_kept(key, Some(KeptRoom { shape, profile: profile.clone() }));
        }
    }

    fn give_up_needless_room(&mut self) {
        let is_needless = |(key, KeptRoom { shape, profile }): &(WorkerKey, &KeptRoom)| {
            !self.lines.get(&profile.queue).is_some_and(|line| line.has_lane(&profile.tenant, *shape))
                || self.limits.exhausted(&profile.demand.limits, self.clocks.wall()).is_some()
                || self.lines.is_paused(&profile.queue)
                || !self.fleet[*key].takes_work()
        };
        let needless: Vec<WorkerKey> = self.fleet.keeping().filter(is_needless).map(|(key, _)| key).collect();
        for key in needless {
            self.give_up_room(key);
        }
    }

    pub(super) fn give_up_room(&mut self, key: WorkerKey) {
        if let Some(kept) = self.fleet.set_kept(key, None) {
            self.lines.stir(&kept.profile.queue);
            self.lines.stir_for(&self.fleet, key);
        }
    }

    /// Puts a worker in its crews or takes it out of them, after a change to whether it takes work.
    pub(super) fn enlist_if_willing(&mut self, key: WorkerKey) {
        if self.fleet[key].takes_work() {
            self.enlist(key);
        } else {
            self.fleet.discharge(key);
            self.recall_from(key);
        }
    }

    /// Starts giving work to a worker.
    fn enlist(&mut self, key: WorkerKey) {
        self.fleet.enlist(key);
        self.ahead.note_room(key);
        for queue in self.fleet.queues_of(key) {
            self.lines.lift(queue, self.fleet[key].offer().tenant.as_deref(), &Lift::Join);
        }
        self.lines.stir_for(&self.fleet, key);
    }

    /// Looks again at the tasks that wait for a limit.
    pub(super) fn stir_limit(&mut self, name: &Arc<str>) {
        for (queue, own) in self.limits.take_waiting(name, self.clocks.wall()) {
            self.lines.lift(&queue, own.as_deref(), &Lift::Limit(name.clone()));
        }
    }
}
