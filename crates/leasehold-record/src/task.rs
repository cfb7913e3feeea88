//! A stored task: the part that is written once, and the part that changes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use leasehold_model::{
    Attempt, Failure, JobId, Json, Kept, LeaseState, Outcome, Task, TaskId, TaskSpec, TaskState, Timestamp,
    Usage, WaitsFor, WorkerId, code,
};
use leasehold_wire::{Dial, StopReason};
use serde::{Deserialize, Serialize};
use thin_vec::ThinVec;

use crate::{CacheVerdict, Filed, Trace};

/// The part of a task that is written once, as it is read: with its whole spec.
#[derive(Clone, Debug, PartialEq)]
pub struct TaskRecord {
    /// Its id.
    pub id: TaskId,
    /// What was submitted. The tasks of an `each` share one.
    pub spec: Arc<TaskSpec>,
    /// What made it, if not a plain submit.
    pub origin: Origin,
    /// When it was made.
    pub submitted_at: Timestamp,
}

/// What the engine is told of a task that never changes, besides how it is scheduled.
#[derive(Clone, Debug, PartialEq)]
pub struct TaskHead {
    /// Its id.
    pub id: TaskId,
    /// Its place in a job.
    pub member: Option<Member>,
    /// The task that spawned it. A child is in no job.
    pub parent: Option<Parent>,
    /// The firing of a schedule that made it or its job.
    pub firing: Option<Arc<Firing>>,
    /// When it was made.
    pub submitted_at: Timestamp,
    /// Roughly the bytes of its own spec, or in a job of its item. It is 0 below [`Self::LIGHT`], and for
    /// what schema 1 stored.
    pub weight: u32,
}

impl TaskHead {
    /// A weight below this is not worth storing.
    pub const LIGHT: usize = 4096;
}

/// What made a task.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Origin {
    /// Its place in a job.
    pub member: Option<Member>,
    /// The task that spawned it.
    pub parent: Option<TaskId>,
    /// Its element of an `each`.
    pub item: Option<Json>,
    /// The firing of a schedule that made it or its job.
    pub firing: Option<Arc<Firing>>,
}

/// The task that spawned a child.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parent {
    /// Its id.
    pub id: TaskId,
    /// How many ancestors the child has.
    pub depth: u32,
}

/// A task's place in a job. The tasks of one step have consecutive sequence numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Member {
    /// The job.
    pub job: JobId,
    /// The position of its step in the plan.
    pub step: u32,
    /// Its position among the items of an `each`.
    pub index: Option<u32>,
}

/// One firing of a schedule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Firing {
    /// The schedule's name.
    pub schedule: String,
    /// The instant that it fired for.
    pub at: Timestamp,
    /// The date of that in the schedule's zone. What schema 1 stored has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub date: Option<String>,
    /// Whether a backfill has fired it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_backfill: bool,
}

/// The part of a task that changes. Each write replaces the last.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    /// Where it stands.
    pub state: TaskState,
    /// When its delay or backoff ends, or its suspension at the latest.
    pub not_before: Option<Timestamp>,
    /// How many of `retries` it has spent.
    pub failures: u32,
    /// How many of `lost_retries` it has spent.
    pub losses: u32,
    /// Its latest attempt and any others that were open when that began, oldest first. Earlier ones
    /// are archived, so that this stays small however often the task is retried. A suspended task has none here.
    pub attempts: ThinVec<AttemptRecord>,
    /// Why it ended without success. The box makes a task that waits smaller.
    pub error: Option<Box<Failure>>,
    /// The bytes of its output. It is 0 for what schema 1 stored.
    pub output_weight: u32,
    /// When it became final.
    pub finished_at: Option<Timestamp>,
    /// What most tasks do without.
    pub course: Course,
}

/// What a deadline, a wait, a context, children, files or a trace add to a task's progress.
///
/// It changes about as seldom as the task's state. What changes with each step is in the task's context.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Course {
    /// When it fails unless it is final.
    pub deadline: Option<Timestamp>,
    /// What it waits for, besides `not_before`, while it is suspended or is an approval whose turn has come.
    pub suspension: Option<Arc<Suspension>>,
    /// How many of its attempts have ended in order to wait.
    pub suspensions: u32,
    /// The number of the last of those. They are archived at once, so that a suspended task takes little memory.
    pub last_suspended: u32,
    /// Whether anything has been written to its context.
    pub has_context: bool,
    /// Whether one of its attempts has written to it.
    pub has_saved: bool,
    /// Whether it has spawned a child.
    pub has_children: bool,
    /// Whether it has failed or is cancelled, and some of its children may not have been cancelled yet.
    pub passes_down: bool,
    /// Whether it has been suspended since it was made or retried, and so has the turn in its series.
    pub keeps_turn: bool,
    /// Whether its `overlap` has yet to be applied.
    pub is_unjudged: bool,
    /// Whether it is an approval that has been retried, and may still have a message from before, which does not count.
    pub has_outdated_message: bool,
    /// Whether it is the first task of an item that is under way, and so counts against `parallel`.
    pub has_place: bool,
    /// What it has kept, and what the cache has said of it.
    pub filed: Option<Arc<Filed>>,
    /// Its place in a distributed trace.
    pub trace: Option<Arc<Trace>>,
}

impl Course {
    /// That of a plain task.
    pub const PLAIN: Self = Self {
        deadline: None,
        suspension: None,
        suspensions: 0,
        last_suspended: 0,
        has_context: false,
        has_saved: false,
        has_children: false,
        passes_down: false,
        keeps_turn: false,
        is_unjudged: false,
        has_outdated_message: false,
        has_place: false,
        filed: None,
        trace: None,
    };
}

/// What wakes a suspended task, besides the time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Suspension {
    /// A message with one of these topics, which are in order.
    pub topics: Vec<String>,
    /// The end of the children with these sequence numbers, which are in order.
    pub children: Vec<u64>,
    /// How many of them may still be unfinished.
    pub spare: u32,
    /// Whether its attempt asked to be tried again later, and did not sleep.
    pub is_postponed: bool,
}

impl Progress {
    /// A task in this state that has never been attempted.
    pub const fn new(state: TaskState) -> Self {
        Self {
            state,
            not_before: None,
            failures: 0,
            losses: 0,
            attempts: ThinVec::new(),
            error: None,
            output_weight: 0,
            finished_at: None,
            course: Course::PLAIN,
        }
    }

    /// The number of its latest attempt, or 0.
    pub fn last_number(&self) -> u32 {
        self.attempts.last().map_or(0, |attempt| attempt.number).max(self.course.last_suspended)
    }

    /// The files that count as the task's.
    pub fn kept(&self) -> Option<Kept> {
        self.course.filed.as_ref()?.kept
    }

    /// What the cache has said of it.
    pub fn cache_verdict(&self) -> Option<&CacheVerdict> {
        Some(&self.course.filed.as_ref()?.lookup.as_ref()?.verdict)
    }

    /// The attempts that have not ended.
    pub fn open_attempts(&self) -> impl Iterator<Item = &AttemptRecord> {
        self.attempts.iter().filter(|attempt| attempt.end.is_none())
    }

    /// The lost attempt that its worker gets back if it returns before the next one starts.
    pub fn reclaimable(&self) -> Option<&AttemptRecord> {
        let is_waiting = matches!(self.state, TaskState::Waiting | TaskState::Ready);
        let is_presumed_lost = |end: &AttemptEnd| end.outcome == Outcome::Lost && !end.admitted;
        // A `retry` resets the losses, and with them the claim of an attempt from before it.
        let has_claim = |attempt: &&AttemptRecord| is_waiting && (self.losses > 0 || attempt.is_ahead);
        self.attempts
            .last()
            .filter(has_claim)
            .filter(|attempt| attempt.end.as_ref().is_some_and(is_presumed_lost))
    }

    /// What a store needs in order to count and find the task.
    pub fn standing(&self) -> Standing {
        Standing { state: self.state, claimed: self.may_be_running() || self.course.passes_down }
    }

    /// Whether some worker's token for it may still be good.
    pub fn may_be_running(&self) -> bool {
        self.open_attempts().next().is_some() || self.reclaimable().is_some()
    }
}

/// What a store counts tasks by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standing {
    /// Where the task stands.
    pub state: TaskState,
    /// Whether some worker's token for it may still be good. A final task is claimed while an attempt
    /// of it is stopping, and while its end passes down to its children. A new server loads all claimed tasks before it serves.
    pub claimed: bool,
}

impl Standing {
    /// Whether the engine keeps such a task in memory.
    pub const fn is_live(self) -> bool {
        self.claimed || !self.state.is_final()
    }
}

/// An attempt and its lease.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AttemptRecord {
    /// Counts from 1.
    pub number: u32,
    /// The secret part of the lease's token.
    pub secret: [u8; 16],
    /// The worker's name.
    pub worker: Arc<str>,
    /// The worker's identity. A worker on the HTTP routes has none.
    pub grantee: Option<Grantee>,
    /// The poll that it was granted to, if that gave an identity.
    pub poll: Option<PollId>,
    /// The ttl that the lease was granted with.
    pub ttl: Duration,
    /// The units of each device that it was given.
    pub devices: BTreeMap<String, Vec<String>>,
    /// When the lease was granted, or if that was ahead, when its worker said that it had started.
    pub started_at: Timestamp,
    /// Whether it was granted ahead, and is not known to have started. Its loss then spends no retry.
    pub is_ahead: bool,
    /// Why its worker has been told to stop it.
    pub stopping: Option<StopReason>,
    /// How it ended.
    pub end: Option<AttemptEnd>,
}

/// The worker that a lease was granted to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grantee {
    /// Its identity.
    pub worker: WorkerId,
    /// The connection that carried the grant.
    pub dial: Dial,
}

/// One request for leases, by a worker on the HTTP routes that gives an identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PollId {
    /// That identity.
    pub worker: WorkerId,
    /// Grows with each of its polls. It is `u64::MAX` if the worker does not number them.
    pub number: u64,
}

/// How an attempt ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AttemptEnd {
    /// The verdict.
    pub outcome: Outcome,
    /// When the server recorded it.
    pub at: Timestamp,
    /// The command's exit status.
    pub exit_code: Option<i32>,
    /// Why it did not succeed.
    pub error: Option<Failure>,
    /// Whether it is lost by its worker's own word, so that no result can follow.
    pub admitted: bool,
    /// What its processes have used, if its worker has said. The box keeps the attempts of handlers small.
    pub usage: Option<Box<Usage>>,
}

impl AttemptRecord {
    /// How it ended, if it has.
    pub fn outcome(&self) -> Option<Outcome> {
        self.end.as_ref().map(|end| end.outcome)
    }

    /// Whether it ended so that its task could wait.
    pub fn is_suspension(&self) -> bool {
        let error = self
            .end
            .as_ref()
            .filter(|end| end.outcome == Outcome::Released)
            .and_then(|end| end.error.as_ref());
        error.is_some_and(|error| [code::SUSPENDED, code::RETRY_AFTER].contains(&error.code.as_str()))
    }

    /// The attempt as the API returns it.
    pub fn into_view(self) -> Attempt {
        let mut view = Attempt::new(self.number, self.worker.to_string(), self.started_at);
        match self.end {
            Some(end) => {
                (view.outcome, view.ended_at) = (Some(end.outcome), Some(end.at));
                (view.exit_code, view.error, view.usage) =
                    (end.exit_code, end.error, end.usage.map(|it| *it));
            }
            None if self.stopping.is_some() => view.lease = Some(LeaseState::Stopping),
            None => view.lease = Some(LeaseState::Held),
        }
        view
    }
}

/// All that a store knows of a task.
#[derive(Clone, Debug, PartialEq)]
pub struct TaskDetail {
    /// The part that is written once.
    pub record: TaskRecord,
    /// The part that changes.
    pub progress: Progress,
    /// The attempts that are no longer in `progress`.
    pub archived: Vec<AttemptRecord>,
    /// Its output.
    pub output: Option<Json>,
}

impl TaskDetail {
    /// How many of a task's suspensions are shown as attempts. The earlier ones are only counted.
    const SHOWN_SUSPENSIONS: usize = 5;

    /// The task as the API returns it. Only the engine knows which leases are `reconnecting`.
    pub fn into_view(self) -> Task {
        let Self { record, progress, mut archived, output } = self;
        let TaskRecord { id, spec, origin, submitted_at } = record;
        let mut task = Task::new(id, progress.state, Arc::unwrap_or_clone(spec), submitted_at);
        if let (Some(name), Some(index)) = (&mut task.name, origin.member.and_then(|member| member.index)) {
            *name += &format!("[{index}]");
        }
        task.job = origin.member.map(|member| member.job);
        task.has_children = progress.course.has_children;
        (task.kept, task.cache_note) =
            (progress.kept(), progress.cache_verdict().map(CacheVerdict::describe));
        task.cached = matches!(progress.cache_verdict(), Some(CacheVerdict::Hit(_)));
        let Course { deadline, suspension, suspensions, trace, .. } = progress.course;
        task.trace_id = trace.map(|trace| trace.id_as_text());
        (task.parent, task.deadline_at, task.suspensions) = (origin.parent, deadline, suspensions);
        task.waits_for = suspension.map(|suspension| {
            let mut waits_for = WaitsFor::default();
            (waits_for.until, waits_for.topics) = (progress.not_before, suspension.topics.clone());
            waits_for.children = suspension.children.len() as u32;
            waits_for
        });
        (task.schedule, task.scheduled_at) =
            origin.firing.map(|firing| (firing.schedule.clone(), firing.at)).unzip();
        (task.item, task.output, task.error) =
            (origin.item, Some(output.unwrap_or_default()), progress.error.map(|error| *error));
        (task.not_before, task.finished_at) = (progress.not_before, progress.finished_at);
        archived.extend(progress.attempts);
        archived.sort_by_key(|attempt| attempt.number);
        let last_folded =
            archived.iter().rev().filter(|attempt| attempt.is_suspension()).nth(Self::SHOWN_SUSPENSIONS);
        if let Some(number) = last_folded.map(|attempt| attempt.number) {
            archived.retain(|attempt| attempt.number > number || !attempt.is_suspension());
        }
        task.attempts = archived.into_iter().map(AttemptRecord::into_view).collect();
        task
    }

    /// The task as lists return it: without its input, item, output and `env`.
    pub fn into_list_view(self) -> Task {
        let mut task = self.into_view();
        task.item_preview = task.item_in_brief();
        (task.input, task.item, task.output) = (None, None, None);
        task.spec.env.clear();
        task.spec.on_failure.iter_mut().for_each(|own| own.env.clear());
        task
    }
}
