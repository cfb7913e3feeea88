//! Making the indexes true to a task that has changed: its alarm, its series, its line and its schedule.

use leasehold_model::{Cache, Failure, TaskState, code};
use leasehold_record::Course;

use super::task::Task;
use super::{Chore, Engine};
use crate::placement::{SerialKey, Shape};

impl Engine {
    /// Makes a waiting task ready if it can be, and every index true to the task.
    pub(super) fn settle(&mut self, seq: u64) {
        let task = self.task(seq);
        // The store has set its job aside. It could never start, and would hold up its series for ever.
        if self.lacks_job(task)
            && !self.is_reloading()
            && !task.state().is_final()
            && !task.has_open_attempt()
        {
            let error =
                Failure::new(code::UNREADABLE, "its job cannot be read from the store: submit it again");
            return self.finish(seq, TaskState::Failed, Some(error));
        }
        let is_plain = task.progress().course == Course::PLAIN && task.parent().is_none();
        if !is_plain {
            self.settle_course(seq);
        }
        let task = self.task(seq);
        if task.state() == TaskState::Waiting && self.needs_are_met(task) {
            self.settle_waiting(seq);
        }

        let task = self.task(seq);
        if let Some(key) = task.serial() {
            if self.belongs_in_series(task) {
                let progress = task.progress();
                self.serials.join(key, seq, progress.may_be_running() || progress.course.keeps_turn);
            } else {
                // A suspended task gives way while a task that it needs is retried, which may be of this series.
                if task.progress().course.keeps_turn && task.state() == TaskState::Waiting {
                    self.edit(seq).0.course.keeps_turn = false;
                }
                self.leave_series(&key, seq);
            }
        }

        if let Some(topic) = self.task(seq).profile.receive.clone() {
            self.settle_approval(seq, &topic);
        }

        if self.task(seq).profile.cache != Cache::Off {
            self.settle_cache(seq);
        }

        if !self.retries.is_empty() {
            self.settle_shunning(seq);
        }

        let task = self.task(seq);
        let shape = self.startable_shape(task);
        if shape != task.spot().map(|spot| spot.shape) {
            self.leave_line(seq);
            if let Some(shape) = shape {
                self.join_line(seq, shape, self.task(seq).progress().last_number() > 0);
            }
        }

        let task = self.task(seq);
        if task.state().is_final()
            && !task.has_open_attempt()
            && let Some(run) = task.run()
        {
            self.task_run_ended(&run, task.state());
        }
    }

    fn settle_course(&mut self, seq: u64) {
        self.settle_family(seq);
        self.settle_overlap(seq);
        let task = self.task(seq);
        let is_between_attempts = matches!(task.state(), TaskState::Waiting | TaskState::Ready);
        if is_between_attempts && task.progress().course.has_saved && !task.profile.demand.needs_context() {
            self.demand_context(seq);
        }
    }

    pub(super) fn is_next_in_series(&self, task: &Task) -> bool {
        let is_first = |key| self.serials.first(&key) == Some(task.id.seq());
        task.serial().is_none_or(|key| is_first(key) && !task.progress().course.is_unjudged)
    }

    /// A task takes its place in a series only once its needs are met. Otherwise it could hold up a task
    /// that it needs.
    pub(super) fn belongs_in_series(&self, task: &Task) -> bool {
        match task.state() {
            _ if task.progress().course.is_unjudged && task.job().is_some() => false,
            _ if task.progress().may_be_running() => true,
            TaskState::Waiting => self.needs_are_met(task) || self.keeps_turn_in_closed_step(task),
            state => !state.is_final(),
        }
    }

    /// Whether a suspended task's step is closed only while it is worked out again, and not for a need that is retried.
    fn keeps_turn_in_closed_step(&self, task: &Task) -> bool {
        task.progress().course.keeps_turn
            && (self.is_reloading() || self.is_hook(task) || !self.follows_work(task))
    }

    pub(super) fn leave_series(&mut self, key: &SerialKey, seq: u64) {
        if let Some(next) = self.serials.leave(key, seq) {
            self.chores.push_back(Chore::Settle(next));
        }
    }

    /// The task's shape, if nothing but placement keeps an attempt of it from starting.
    pub(super) fn startable_shape(&self, task: &Task) -> Option<Shape> {
        let not_on = match task.state() {
            // Only its job knows what an attempt is to be given.
            _ if self.lacks_job(task) => return None,
            TaskState::Ready if !task.has_open_attempt() && !task.lacks_cache_verdict() => None,
            TaskState::Running => self.lease_to_hedge(task)?.worker,
            _ => return None,
        };
        let (demand_id, caution) = (task.profile.demand_id, task.profile.caution(task.progress()));
        let shuns = self.shunned_by(task.id.seq());
        self.is_next_in_series(task).then_some(Shape { demand_id, caution, not_on, shuns })
    }

    /// A task that has had its turn before goes to the front of its job.
    pub(super) fn join_line(&mut self, seq: u64, shape: Shape, has_had_turn: bool) {
        let task = self.tasks.get_mut(&seq).expect("a task that joins a line is in memory");
        task.set_spot(self.lines.join(task.entrant(), shape, has_had_turn));
        self.ahead.note_arrival(&task.profile);
        self.note_in_line(seq, true);
    }

    /// Takes a task out of its line, if it is in one.
    pub(super) fn leave_line(&mut self, seq: u64) {
        self.move_tail_up(seq);
        let task = self.tasks.get_mut(&seq).expect("a task that leaves a line is in memory");
        if let Some(spot) = task.take_spot() {
            self.lines.leave(task.entrant(), spot);
            self.note_in_line(seq, false);
        }
    }
}
