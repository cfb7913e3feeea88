//! Tasks that wait without a slot: those that are suspended, and approvals.
//!
//! Such a task is `waiting`, has no attempt in memory, and costs nothing until its alarm rings, its message comes or
//! its children end. To wake a task early is harmless, since its next attempt finds nothing new and waits again.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use leasehold_model::wording::plural;
use leasehold_model::{TaskState, Timestamp, WaitReason, Why, format_duration};
use leasehold_record::Suspension;
use leasehold_wire::Wait;

use super::Engine;
use super::clocks::Alarm;
use super::task::Task;
use super::why::some_of;

/// How many different waits are kept for sharing. Tasks of one sort wait for the same topics, or for none.
const SHARED_WAITS: usize = 1024;

/// Why an attempt has ended with its task unfinished, and at no cost to it.
pub(super) enum Pause {
    Suspended(Box<Wait>),
    Postponed(Duration),
}

#[derive(Default)]
pub(super) struct Waits {
    /// How many tasks have a suspension.
    pub count: u64,
    shared: HashSet<Arc<Suspension>>,
}

impl Waits {
    /// Counts a suspension in, and gives the copy of it to keep.
    pub(super) fn add(&mut self, suspension: Arc<Suspension>) -> Arc<Suspension> {
        self.count += 1;
        if own_bytes(&suspension) > 0 {
            return suspension;
        }
        if let Some(known) = self.shared.get(&suspension) {
            return known.clone();
        }
        if self.shared.len() >= SHARED_WAITS {
            self.shared.clear();
        }
        self.shared.insert(suspension.clone());
        suspension
    }
}

/// What a suspension is charged: nothing if it is as small as most are.
pub(super) fn own_bytes(suspension: &Suspension) -> usize {
    let topics: usize = suspension.topics.iter().map(|topic| 32 + topic.len()).sum();
    if topics <= 128 && suspension.children.is_empty() {
        0
    } else {
        128 + topics + 8 * suspension.children.len()
    }
}

impl Engine {
    /// Has a running task wait, now that its last attempt has ended.
    pub(super) fn suspend(&mut self, seq: u64, pause: Pause) {
        let (until, suspension) = match pause {
            Pause::Postponed(after) => (
                Some(self.clocks.wall() + after),
                Some(Suspension { is_postponed: true, ..Suspension::default() }),
            ),
            Pause::Suspended(wait) => (wait.until, self.suspension_for(seq, *wait)),
        };
        self.set_state(seq, TaskState::Waiting);
        let suspension = suspension.map(|suspension| self.waits.add(Arc::new(suspension)));
        let (progress, unsaved) = self.edit(seq);
        progress.course.last_suspended = progress.last_number();
        progress.course.suspensions = progress.course.suspensions.saturating_add(1);
        progress.course.keeps_turn = true;
        (progress.not_before, progress.course.suspension) =
            (until.filter(|_| suspension.is_some()), suspension);
        unsaved.archived.extend(std::mem::take(&mut progress.attempts));
        self.settle(seq);
    }

    /// Nothing, if there is no need to wait.
    fn suspension_for(&self, seq: u64, wait: Wait) -> Option<Suspension> {
        let Wait { until, mut topics, children: joined, spare } = wait;
        let mut children: Vec<u64> = self.unfinished_children(seq, &joined).map(|id| id.seq()).collect();
        children.sort_unstable();
        children.dedup();
        topics.sort_unstable();
        topics.dedup();
        let has_come = (!topics.is_empty() && !self.contexts.has_no_mail(seq))
            || (!joined.is_empty() && children.len() <= spare as usize);
        let waits = until.is_some() || !topics.is_empty() || !children.is_empty();
        (waits && !has_come).then_some(Suspension { topics, children, spare, is_postponed: false })
    }

    /// Ends a task's suspension. It is ready as soon as its job is loaded.
    pub(super) fn wake(&mut self, seq: u64) {
        self.set_state(seq, TaskState::Waiting);
        self.settle(seq);
    }

    /// Makes a waiting task ready if its time has come or its children have ended, and else sets its alarm.
    pub(super) fn settle_waiting(&mut self, seq: u64) {
        let task = self.task(seq);
        let (not_before, is_approval) = (task.progress().not_before, task.profile.receive.is_some());
        let is_due = not_before.map_or(task.suspension().is_none(), |at| at <= self.clocks.wall());
        if !is_due && !self.has_joined(task) {
            self.clocks.move_alarm(Alarm::Task(seq), None, not_before);
        } else if !is_approval {
            self.set_state(seq, TaskState::Ready);
        } else if not_before.is_some() {
            self.set_state(seq, TaskState::Waiting);
        }
    }

    /// Opens an approval whose turn has come, and has its mailbox looked into if a message may have come early.
    pub(super) fn settle_approval(&mut self, seq: u64, topic: &str) {
        let task = self.task(seq);
        let is_due = task.state() == TaskState::Waiting && task.progress().not_before.is_none();
        if !is_due || !self.needs_are_met(task) || !self.is_next_in_series(task) {
            return;
        }
        let (id, has_context) = (task.id, task.progress().course.has_context);
        if task.suspension().is_none() {
            let suspension =
                self.waits.add(Arc::new(Suspension { topics: vec![topic.into()], ..Suspension::default() }));
            let course = &mut self.edit(seq).0.course;
            (course.suspension, course.keeps_turn) = (Some(suspension), true);
        }
        if has_context {
            self.lookups.ask_for_message(id);
        }
    }

    /// Whether it is an approval that lacks nothing but its message.
    pub(super) fn is_open_approval(&self, task: &Task) -> bool {
        task.profile.receive.is_some() && task.suspension().is_some() && self.needs_are_met(task)
    }

    pub(super) fn explain_suspension(&self, task: &Task) -> Option<Why> {
        let (suspension, id) = (task.suspension()?, task.id);
        let when = |at: Timestamp| format!("{at}, in {}", format_duration(at.since(self.clocks.wall())));
        let until = task.progress().not_before.map(when);
        let mut parts = Vec::new();
        if !suspension.children.is_empty() {
            let unfinished = || self.joined_children(task).map(|child| self.task(child));
            let names = unfinished().map(|child| format!("{} ({})", child.id, child.state()));
            parts.push(match self.families.left(id.seq()) {
                0 => "its children, which the server is reloading".into(),
                left => format!("{} of its children: {}", left, some_of(names, left)),
            });
        }
        if let [first, ..] = &suspension.topics[..] {
            let topics =
                some_of(suspension.topics.iter().map(|topic| format!("{topic:?}")), suspension.topics.len());
            let noun = if suspension.topics.len() == 1 {
                "the topic".into()
            } else {
                format!("one of {}:", plural(suspension.topics.len() as u64, "topic"))
            };
            let is_plain = first.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./:".contains(&byte));
            let example = if is_plain && !first.starts_with('-') { first } else { "TOPIC" };
            parts.push(format!("a message with {noun} {topics} (`leasehold send {id} {example} [VALUE]`)"));
        }
        let reason =
            if suspension.children.is_empty() { WaitReason::Receiving } else { WaitReason::Children };
        Some(match (until, parts.join(", or for ")) {
            (Some(until), _) if suspension.is_postponed => {
                Why::new(WaitReason::Backoff, format!("it has asked to be tried again at {until}"))
            }
            (Some(until), what) if what.is_empty() => {
                Why::new(WaitReason::Sleeping, format!("it sleeps until {until}"))
            }
            (Some(until), what) => Why::new(reason, format!("it waits for {what}, until {until}")),
            (None, what) => Why::new(reason, format!("it waits for {what}")),
        })
    }
}
