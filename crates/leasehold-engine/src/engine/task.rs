//! A task in memory, and the only ways to add, change and remove one.

use std::sync::Arc;
use std::time::Duration;

use leasehold_model::{Failure, Json, Outcome, TaskId, TaskSpec, TaskState, Timestamp, Token, code};
use leasehold_record::{
    AttemptRecord, Firing, Member, NewTask, Parent, Progress, Source, Standing, Suspension, TaskHead,
};

use super::clocks::Alarm;
use super::ledger::{Ledger, Usage};
use super::schedules::{Run, RunId};
use super::waits::own_bytes;
use super::{Engine, UnitKey};
use crate::placement::{Caution, Entrant, Profile, SerialKey, Shape, Shunned, Spot, WorkerKey};

/// A job's task stays in memory until the job ends, with its progress and its last attempt.
pub(super) const MEMBER_BYTES: usize = 400;
/// A `serial` value may have a series to itself.
const SERIAL_BYTES: usize = 200;
/// A child has its parent, and a place among its parent's children.
const CHILD_BYTES: usize = 160;
/// What a task has kept, with its key in the cache.
const FILED_BYTES: usize = 320;
/// A trace, with the progress and the ties that a plain task then has too.
const TRACE_BYTES: usize = 280;

/// All that the engine takes from a spec.
#[derive(Clone)]
pub(super) struct Scheduling {
    pub profile: Arc<Profile>,
    serial: Option<Arc<str>>,
    delay: Option<Duration>,
    at: Option<Timestamp>,
}

impl Scheduling {
    /// The caller must release its profile, or hand it to a task or a job.
    pub(super) fn acquire(spec: &TaskSpec, ledger: &mut Ledger) -> Self {
        let serial = spec.serial.as_deref().map(Arc::from);
        Self { profile: ledger.acquire(spec), serial, delay: spec.delay, at: spec.at }
    }

    /// Another use of it, with the same duty.
    pub(super) fn share(&self, ledger: &mut Ledger) -> Self {
        Self { profile: ledger.share(self.profile.clone()), serial: self.serial.clone(), ..*self }
    }

    /// When a task that is made at this time may start.
    pub(super) fn due(&self, submitted_at: Timestamp) -> Option<Timestamp> {
        self.at.or(self.delay.map(|delay| submitted_at + delay))
    }

    /// What a new task is charged, besides its profile.
    pub(super) fn usage(&self, is_member: bool) -> Usage {
        Usage::ONE_TASK + extra_bytes(is_member, self.serial.as_deref())
    }
}

/// What a task takes beyond a plain one, whose number alone is bounded.
fn extra_bytes(is_member: bool, serial: Option<&str>) -> Usage {
    Usage::bytes(usize::from(is_member) * MEMBER_BYTES + serial.map_or(0, |value| SERIAL_BYTES + value.len()))
}

fn message_bytes(progress: &Progress) -> u32 {
    let ends = progress.attempts.iter().filter_map(|attempt| attempt.end.as_ref()?.error.as_ref());
    let messages: usize = ends.chain(progress.error.as_deref()).map(|error| error.message.len()).sum();
    let filed = progress.course.filed.as_ref().map_or(0, |_| FILED_BYTES);
    let trace = progress.course.trace.as_ref().map_or(0, |_| TRACE_BYTES);
    (messages + filed + trace + progress.course.suspension.as_deref().map_or(0, own_bytes)) as u32
}

static UNTOUCHED: Progress = Progress::new(TaskState::Ready);

/// A backlog has millions of these, so whatever a plain ready task lacks is behind a pointer.
pub(super) struct Task {
    pub id: TaskId,
    pub profile: Arc<Profile>,
    progress: Option<Box<Progress>>,
    ties: Option<Box<Ties>>,
    /// When it last became able to start. For a reloaded task this is worked out from its record.
    pub ready_at: Timestamp,
    /// Present while it is in its queue's line. The rest of its spot follows from its profile and its ties.
    caution_in_line: Option<Caution>,
    /// Present if it has changed since the last batch was sealed.
    pub unsaved: Option<Box<Unsaved>>,
}

// One word more would put each in the allocator's next class of size.
const _: () = assert!(size_of::<Task>() <= 64 && size_of::<Progress>() <= 96);

#[derive(Default, PartialEq)]
struct Ties {
    parent: Option<Parent>,
    member: Option<Member>,
    serial: Option<Arc<str>>,
    /// Present if the task by itself is a run of a schedule.
    firing: Option<Arc<Firing>>,
    /// As [`TaskHead::weight`].
    weight: u32,
    /// The bytes of the messages, of a large wait, of a trace and of what is filed in its progress, as that was last stored.
    message_bytes: u32,
    /// As [`Spot::round`], while it is in line.
    round: u64,
    /// As [`Shape::not_on`] and [`Shape::shuns`], while it is in line.
    not_on: Option<WorkerKey>,
    shuns: Shunned,
}

/// What the next write of a task carries besides its progress.
#[derive(Default)]
pub(super) struct Unsaved {
    pub created: Option<NewTask>,
    pub before: Option<Standing>,
    pub archived: Vec<AttemptRecord>,
    pub output: Option<Json>,
    pub revised: Option<u32>,
}

impl Task {
    fn new(head: &TaskHead, scheduling: Scheduling, progress: Progress) -> Self {
        let last_end = progress.attempts.last().and_then(|attempt| Some(attempt.end.as_ref()?.at));
        let ready_at =
            head.submitted_at.max(scheduling.due(head.submitted_at).max(last_end).unwrap_or_default());
        let firing = head.firing.clone().filter(|_| head.member.is_none());
        let ties = Ties {
            member: head.member,
            parent: head.parent,
            serial: scheduling.serial,
            firing,
            weight: head.weight,
            message_bytes: message_bytes(&progress),
            ..Ties::default()
        };
        Self {
            id: head.id,
            profile: scheduling.profile,
            progress: (progress != UNTOUCHED).then(|| Box::new(progress)),
            ties: (ties != Ties::default()).then(|| Box::new(ties)),
            ready_at,
            caution_in_line: None,
            unsaved: None,
        }
    }

    /// A plain task that is ready, and has never been attempted.
    pub(super) fn bare(id: TaskId, profile: Arc<Profile>, ready_at: Timestamp) -> Self {
        Self { id, profile, progress: None, ties: None, ready_at, caution_in_line: None, unsaved: None }
    }

    /// Whether [`Self::bare`] could make it again.
    pub(super) fn is_bare(&self) -> bool {
        self.progress.is_none() && self.ties.is_none() && self.unsaved.is_none()
    }

    /// What it is charged, besides its profile.
    pub(super) fn usage(&self) -> Usage {
        let serial = self.ties.as_ref().and_then(|ties| ties.serial.as_deref());
        let messages = Usage {
            errors: self.ties.as_ref().map_or(0, |ties| ties.message_bytes.into()),
            ..Usage::default()
        };
        let child = Usage::bytes(self.parent().map_or(0, |_| CHILD_BYTES));
        Usage::of_state(self.state()) + messages + child + extra_bytes(self.member().is_some(), serial)
    }

    /// At most about the bytes of its own spec, or in a job of its item.
    pub(super) fn weight(&self) -> usize {
        self.ties.as_ref().map_or(0, |ties| ties.weight as usize).max(TaskHead::LIGHT)
    }

    pub(super) fn entrant(&self) -> Entrant<'_> {
        Entrant { seq: self.id.seq(), profile: &self.profile, job: self.job(), ready_at: self.ready_at }
    }

    /// Its place in its queue's line, while it may start. Its profile does not change meanwhile.
    pub(super) fn spot(&self) -> Option<Spot> {
        let caution = self.caution_in_line?;
        let (round, not_on, shuns) =
            self.ties.as_ref().map(|ties| (ties.round, ties.not_on, ties.shuns)).unwrap_or_default();
        Some(Spot { shape: Shape { demand_id: self.profile.demand_id, caution, not_on, shuns }, round })
    }

    pub(super) fn set_spot(&mut self, Spot { shape, round }: Spot) {
        self.caution_in_line = Some(shape.caution);
        if self.ties.is_some() || round > 0 || shape.not_on.is_some() || !shape.shuns.is_empty() {
            let ties = self.ties.get_or_insert_default();
            (ties.round, ties.not_on, ties.shuns) = (round, shape.not_on, shape.shuns);
        }
    }

    pub(super) fn take_spot(&mut self) -> Option<Spot> {
        self.spot().inspect(|_| self.caution_in_line = None)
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

    pub(super) fn is_running(&self) -> bool {
        self.state() == TaskState::Running
    }

    fn was_skipped_for(&self, code: &str) -> bool {
        self.state() == TaskState::Skipped && self.progress().error.as_ref().is_some_and(|it| it.code == code)
    }

    pub(super) fn is_left_out(&self) -> bool {
        self.was_skipped_for(code::CONDITION)
    }

    /// Whether it has ended in a way that holds nothing up.
    pub(super) fn has_passed(&self) -> bool {
        self.state() == TaskState::Succeeded || self.is_left_out()
    }

    /// Whether it or its item has failed, which `may_fail` can allow. A cancel and a failed need are not that.
    pub(super) fn has_fallen(&self) -> bool {
        self.state() == TaskState::Failed || self.was_skipped_for(code::ITEM_FAILED)
    }

    pub(super) fn suspension(&self) -> Option<&Suspension> {
        self.progress().course.suspension.as_deref()
    }

    pub(super) fn parent(&self) -> Option<Parent> {
        self.ties.as_ref()?.parent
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

    /// Present if the task by itself is a run of a schedule.
    pub(super) fn firing(&self) -> Option<&Arc<Firing>> {
        self.ties.as_ref()?.firing.as_ref()
    }

    pub(super) fn run(&self) -> Option<Run> {
        Some(Run::new(RunId::Task(self.id), &self.profile.tenant, self.firing()?))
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

    /// Takes a task into memory. It takes over the use of its profile, and the caller settles it.
    pub(super) fn insert_task(
        &mut self,
        head: &TaskHead,
        scheduling: Scheduling,
        mut progress: Progress,
    ) -> &mut Task {
        progress.course.suspension =
            progress.course.suspension.take().map(|suspension| self.waits.add(suspension));
        let deadline = progress.course.deadline.filter(|_| !progress.state.is_final());
        self.clocks.move_alarm(Alarm::Deadline(head.id.seq()), None, deadline);
        let task = Task::new(head, scheduling, progress);
        self.ledger.charge(&task.profile.tenant, task.usage());
        self.tasks.entry(head.id.seq()).insert(Box::new(task)).into_mut()
    }

    pub(super) fn remove_task(&mut self, seq: u64) -> Box<Task> {
        let task = self.tasks.remove(&seq).expect("only a task in memory is evicted");
        assert!(task.spot().is_none() && !task.has_open_attempt(), "only a finished task is evicted");
        self.ledger.refund(&task.profile.tenant, task.usage());
        self.ledger.release(&task.profile);
        task
    }

    /// Charges a task that stays in memory for its errors, which can outweigh the rest of it many times.
    pub(super) fn charge_messages(&mut self, seq: u64) {
        let task = self.tasks.get_mut(&seq).expect("only a task in memory is charged");
        let bytes = message_bytes(task.progress());
        if bytes != task.ties.as_ref().map_or(0, |ties| ties.message_bytes) {
            self.ledger.refund(&task.profile.tenant, task.usage());
            task.ties.get_or_insert_default().message_bytes = bytes;
            self.ledger.charge(&task.profile.tenant, task.usage());
        }
    }

    /// Has a job's task follow another revision of the plan. The caller settles it.
    pub(super) fn revise_task(&mut self, seq: u64, scheduling: Scheduling, revision: u32) {
        if let Some(key) =
            self.task(seq).serial().filter(|(_, value)| scheduling.serial.as_ref() != Some(value))
        {
            self.leave_series(&key, seq);
        }
        self.leave_line(seq);
        self.outdate_cache_key(seq);
        let task = self.tasks.get_mut(&seq).expect("only a task in memory is changed");
        self.ledger.refund(&task.profile.tenant, task.usage());
        task.ties.get_or_insert_default().serial = scheduling.serial;
        let before = std::mem::replace(&mut task.profile, scheduling.profile);
        self.ledger.release(&before);
        self.ledger.charge(&task.profile.tenant, task.usage());
        let (_, unsaved) = self.edit(seq);
        match &mut unsaved.created {
            Some(created) => created.source = Source::Plan(revision),
            None => unsaved.revised = Some(revision),
        }
    }

    /// From now on only workers that can load what a task has saved get it. The caller settles it.
    pub(super) fn demand_context(&mut self, seq: u64) {
        self.leave_line(seq);
        let task = self.tasks.get_mut(&seq).expect("only a task in memory is changed");
        let profile = self.ledger.with_context(&task.profile);
        let before = std::mem::replace(&mut task.profile, profile);
        self.ledger.release(&before);
    }

    /// The only way to change a task's progress, so that no change goes unsaved.
    pub(super) fn edit(&mut self, seq: u64) -> (&mut Progress, &mut Unsaved) {
        let task = self.tasks.get_mut(&seq).expect("only a task in memory is changed");
        let progress = task.progress.get_or_insert_with(|| Box::new(UNTOUCHED.clone()));
        let unsaved = task.unsaved.get_or_insert_with(|| {
            self.draft.tasks.push(seq);
            Box::new(Unsaved { before: Some(progress.standing()), ..Unsaved::default() })
        });
        (progress, unsaved)
    }

    /// Moves a task to a state, which ends any delay, backoff or suspension.
    pub(super) fn set_state(&mut self, seq: u64, state: TaskState) -> &mut Progress {
        let task = self.tasks.get(&seq).expect("only a task in memory is changed");
        let (before, after) = (Usage::of_state(task.state()), Usage::of_state(state));
        if before != after {
            self.ledger.charge(&task.profile.tenant, after);
            self.ledger.refund(&task.profile.tenant, before);
        }
        self.clocks.move_alarm(Alarm::Task(seq), task.progress().not_before, None);
        // A task's age must not change while it is counted in its line.
        if self.task(seq).spot().is_none() {
            self.task_mut(seq).ready_at = self.clocks.wall();
        }
        let finished_at = state.is_final().then_some(self.clocks.wall());
        let (progress, _) = self.edit(seq);
        (progress.state, progress.not_before, progress.finished_at) = (state, None, finished_at);
        if progress.course.suspension.take().is_some() {
            self.waits.count -= 1;
            self.families.end_join(seq);
        }
        self.edit(seq).0
    }

    /// The same for a task that still waits to start, and so stays as old as it is.
    pub(super) fn set_state_keeping_age(&mut self, seq: u64, state: TaskState) {
        let ready_at = self.task(seq).ready_at;
        self.set_state(seq, state);
        self.task_mut(seq).ready_at = ready_at;
    }

    pub(super) fn succeed(&mut self, seq: u64, output: Option<Json>) {
        self.remember_result(seq, output.as_ref());
        let (progress, unsaved) = self.edit(seq);
        progress.output_weight = output.as_ref().map_or(0, |output| output.as_str().len() as u32);
        unsaved.output = output;
        self.finish(seq, TaskState::Succeeded, None);
    }

    /// Makes an unfinished task final.
    pub(super) fn finish(&mut self, seq: u64, state: TaskState, error: Option<Failure>) {
        assert!(state.is_final() && !self.task(seq).state().is_final(), "a task ends once");
        self.span_wait(seq, false);
        self.forget_failures(seq);
        let progress = self.set_state(seq, state);
        progress.error = error.map(Box::new);
        // Such a loss has spent nothing that a retry would reset, so its claim must end here.
        if let Some(AttemptRecord { is_ahead: true, end: Some(end), .. }) = progress.attempts.last_mut() {
            end.admitted = end.outcome == Outcome::Lost;
        }
        let course = &mut progress.course;
        (course.keeps_turn, course.is_unjudged) = (false, false);
        course.passes_down = course.has_children && state != TaskState::Succeeded;
        let deadline = course.deadline;
        self.clocks.move_alarm(Alarm::Deadline(seq), deadline, None);
        self.meters.finished[state] += 1;
        self.announce_task(seq);
        self.span_task(seq);
        if state == TaskState::Failed {
            self.note_failed_task(seq);
        }
        if let Some(retain) = self.task(seq).profile.retain {
            self.expire_after(UnitKey::Task(seq), retain);
        }
        self.settle(seq);
        if let Some(member) = self.task(seq).member() {
            self.member_finished(member, seq);
        }
    }
}
