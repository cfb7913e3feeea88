//! A task in memory, and the indexes that follow from its progress.

use std::sync::Arc;

use leasehold_model::{Failure, Json, TaskId, TaskSpec, TaskState, Timestamp, Token};
use leasehold_record::{AttemptRecord, Firing, Member, Progress, Standing, TaskRecord};

use super::schedules::{Run, RunId};
use super::timers::Alarm;
use super::{Chore, Engine};
use crate::placement::{Line, Profile, SerialKey, Shape, Spot};

static UNTOUCHED: Progress = Progress::new(TaskState::Ready);

/// A backlog has millions of these, so whatever a plain ready task lacks is behind a pointer.
pub(super) struct Task {
    pub id: TaskId,
    pub profile: Arc<Profile>,
    progress: Option<Box<Progress>>,
    ties: Option<Box<Ties>>,
    /// When it last became able to start. For a reloaded task this is worked out from its record.
    pub ready_at: Timestamp,
    /// Its place in its queue's line, while it may start.
    pub spot: Option<Spot>,
    /// Present if it has changed since the last batch was sealed.
    pub unsaved: Option<Box<Unsaved>>,
}

#[derive(Default)]
struct Ties {
    member: Option<Member>,
    serial: Option<Arc<str>>,
    /// Present if the task by itself is a run of a schedule.
    firing: Option<Arc<Firing>>,
}

/// What the next write of a task carries besides its progress.
#[derive(Default)]
pub(super) struct Unsaved {
    pub created: Option<TaskRecord>,
    pub before: Option<Standing>,
    pub archived: Vec<AttemptRecord>,
    pub output: Option<Json>,
    pub revised: Option<Arc<TaskSpec>>,
}

impl Task {
    pub(super) fn new(record: &TaskRecord, profile: Arc<Profile>, progress: Progress) -> Self {
        let TaskRecord { spec, submitted_at, .. } = record;
        let due = spec.at.or(spec.delay.map(|delay| *submitted_at + delay));
        let last_end = progress.attempts.last().and_then(|attempt| Some(attempt.end.as_ref()?.at));
        let ready_at = (*submitted_at).max(due.max(last_end).unwrap_or_default());
        let progress = (progress != UNTOUCHED).then(|| Box::new(progress));
        let mut task =
            Self { id: record.id, profile, progress, ties: None, ready_at, spot: None, unsaved: None };
        task.tie(record.origin.member, &record.spec);
        if let (None, Some(firing)) = (record.origin.member, &record.origin.firing) {
            task.ties.get_or_insert_default().firing = Some(firing.clone());
        }
        task
    }

    pub(super) fn tie(&mut self, member: Option<Member>, spec: &TaskSpec) {
        let serial = spec.serial.as_deref().map(Arc::from);
        self.ties =
            (member.is_some() || serial.is_some()).then(|| Box::new(Ties { member, serial, firing: None }));
    }

    pub(super) fn progress(&self) -> &Progress {
        self.progress.as_deref().unwrap_or(&UNTOUCHED)
    }

    pub(super) fn into_progress(self) -> Progress {
        self.progress.map_or_else(|| UNTOUCHED.clone(), |progress| *progress)
    }

    pub(super) fn state(&self) -> TaskState {
        self.progress().state
    }

    pub(super) fn member(&self) -> Option<Member> {
        self.ties.as_ref()?.member
    }

    pub(super) fn job(&self) -> Option<u64> {
        Some(self.member()?.job.seq())
    }

    pub(super) fn serial(&self) -> Option<SerialKey> {
        Some((self.profile.tenant.clone(), self.ties.as_ref()?.serial.clone()?))
    }

    pub(super) fn run(&self) -> Option<Run> {
        Some(Run::new(RunId::Task(self.id), &self.profile.tenant, self.ties.as_ref()?.firing.as_ref()?))
    }

    pub(super) fn has_open_attempt(&self) -> bool {
        self.progress().open_attempts().next().is_some()
    }

    /// One of its recent attempts.
    pub(super) fn attempt(&self, number: u32) -> &AttemptRecord {
        let found = self.progress().attempts.iter().find(|attempt| attempt.number == number);
        found.expect("an open attempt is never archived")
    }

    pub(super) fn token(&self, attempt: &AttemptRecord) -> Token {
        Token { task: self.id, attempt: attempt.number, secret: attempt.secret }
    }

    /// The recent attempt that a token was issued for.
    pub(super) fn attempt_of(&self, token: Token) -> Option<&AttemptRecord> {
        self.progress().attempts.iter().find(|attempt| self.token(attempt) == token)
    }
}

impl Engine {
    pub(super) fn task(&self, seq: u64) -> &Task {
        self.tasks.get(&seq).expect("only a task in memory is named by its sequence number")
    }

    pub(super) fn task_mut(&mut self, seq: u64) -> &mut Task {
        self.tasks.get_mut(&seq).expect("only a task in memory is named by its sequence number")
    }

    /// The task that someone outside has named, if it is in memory.
    pub(super) fn find_task(&self, id: TaskId) -> Option<&Task> {
        self.tasks.get(&id.seq()).map(Box::as_ref).filter(|task| task.id == id)
    }

    /// The only way to change a task, so that no change goes unsaved.
    pub(super) fn edit(&mut self, seq: u64) -> (&mut Progress, &mut Unsaved) {
        let task = self.tasks.get_mut(&seq).expect("only a task in memory is changed");
        let progress = task.progress.get_or_insert_with(|| Box::new(UNTOUCHED.clone()));
        let unsaved = task.unsaved.get_or_insert_with(|| {
            self.changed_tasks.push(seq);
            Box::new(Unsaved { before: Some(progress.standing()), ..Unsaved::default() })
        });
        (progress, unsaved)
    }

    /// Moves a task to a state, which ends any delay or backoff.
    pub(super) fn set_state(&mut self, seq: u64, state: TaskState) -> &mut Progress {
        let before = self.task(seq).progress();
        let (was_final, not_before) = (before.state.is_final(), before.not_before);
        self.unfinished = self.unfinished + u64::from(was_final) - u64::from(state.is_final());
        not_before.map(|at| self.alarms.remove(&(at, Alarm::Task(seq))));
        // A task's age must not change while it is counted in its line.
        if self.task(seq).spot.is_none() {
            self.task_mut(seq).ready_at = self.wall;
        }
        let finished_at = state.is_final().then_some(self.wall);
        let (progress, _) = self.edit(seq);
        (progress.state, progress.not_before, progress.finished_at) = (state, None, finished_at);
        progress
    }

    /// Makes an unfinished task final.
    pub(super) fn finish(&mut self, seq: u64, state: TaskState, error: Option<Failure>) {
        self.set_state(seq, state).error = error;
        self.meters.finished[state] += 1;
        self.settle(seq);
        if let Some(member) = self.task(seq).member() {
            self.member_finished(member);
        }
    }

    /// Makes a waiting task ready if it can be, and every index true to the task.
    pub(super) fn settle(&mut self, seq: u64) {
        let task = self.task(seq);
        let held_by_needs = task.state() == TaskState::Waiting && !self.needs_are_met(task);
        if task.state() == TaskState::Waiting && !held_by_needs {
            match task.progress().not_before.filter(|at| *at > self.wall) {
                Some(at) => _ = self.alarms.insert((at, Alarm::Task(seq))),
                None => _ = self.set_state(seq, TaskState::Ready),
            }
        }

        // A task takes its place in a series only once its needs are met. Otherwise it could hold up
        // a task that it needs.
        let task = self.task(seq);
        if let Some(key) = task.serial() {
            let standing = task.progress().standing();
            if standing.is_live() && (standing.claimed || !held_by_needs) {
                self.serials.join(key, seq, standing.claimed);
            } else {
                self.leave_series(&key, seq);
            }
        }

        let task = self.task(seq);
        let shape = self.startable_shape(task);
        if shape != task.spot.map(|spot| spot.shape) {
            self.leave_line(seq, false);
            if let Some(shape) = shape {
                self.join_line(seq, shape);
            }
        }

        let task = self.task(seq);
        if let Some(run) = (task.state().is_final() && !task.has_open_attempt()).then(|| task.run()).flatten()
        {
            self.task_run_ended(&run, task.state());
        }
    }

    pub(super) fn leave_series(&mut self, key: &SerialKey, seq: u64) {
        self.chores.extend(self.serials.leave(key, seq).map(Chore::Settle));
    }

    /// The task's shape, if nothing but placement keeps an attempt of it from starting.
    fn startable_shape(&self, task: &Task) -> Option<Shape> {
        let not_on = match task.state() {
            TaskState::Ready if !task.has_open_attempt() => None,
            TaskState::Running => self.lease_to_hedge(task)?.worker,
            _ => return None,
        };
        let has_turn = task.serial().is_none_or(|key| self.serials.holder(&key) == Some(task.id.seq()));
        has_turn.then(|| Shape {
            demand_id: task.profile.demand_id,
            caution: task.profile.caution(task.progress()),
            not_on,
        })
    }

    fn join_line(&mut self, seq: u64, shape: Shape) {
        let task = self.tasks.get_mut(&seq).expect("a task that joins a line is in memory");
        let queue = &task.profile.queue;
        let line = self.lines.entry(queue.clone()).or_insert_with(|| Line::new(self.grants));
        let ran = !task.progress().attempts.is_empty();
        line.ages.insert(task.ready_at);
        task.spot = Some(line.insert(seq, &task.profile, shape, task.job(), ran));
        self.stirred.insert(task.profile.queue.clone());
    }

    /// Takes a task out of its line, if it is in one.
    pub(super) fn leave_line(&mut self, seq: u64, starts: bool) {
        let task = self.tasks.get_mut(&seq).expect("a task that leaves a line is in memory");
        let Some(spot) = task.spot.take() else { return };
        let line = self.lines.get_mut(&task.profile.queue).expect("a task with a spot has a line");
        line.remove(seq, &task.profile, spot, task.job(), starts);
        line.ages.remove(task.ready_at);
        if starts {
            self.meters.waits.observe(self.wall.since(task.ready_at));
        }
        if starts && !task.profile.demand.limits.is_empty() {
            self.grants += 1;
            line.served = self.grants;
        }
        if line.is_empty() {
            self.lines.remove(&task.profile.queue);
        }
    }

    /// A start on a tenant's own worker does not use up its turn at the shared ones.
    pub(super) fn leave_line_for_own_worker(&mut self, seq: u64) {
        let task = &self.tasks[&seq];
        if let Some((line, spot)) = self.lines.get_mut(&task.profile.queue).zip(task.spot) {
            let has_limits = !task.profile.demand.limits.is_empty();
            self.grants += u64::from(has_limits);
            line.note_own_start(&task.profile.tenant, spot, task.job(), has_limits.then_some(self.grants));
        }
        self.leave_line(seq, false);
    }
}
