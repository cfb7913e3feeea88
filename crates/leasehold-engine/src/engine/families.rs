//! Parents and children: making a child, waiting for children, and passing a parent's end down.
//!
//! A parent that fails or is cancelled takes its unfinished children with it. One commit cannot always do that: they
//! may be very many, or not yet reloaded. So the parent is marked, and the mark keeps it claimed until its last
//! child is cancelled:
//!
//! 1. A new server has loaded task 5, which is running, and not yet its child 9. A user cancels 5.
//! 2. The commit stores 5 as cancelled, with the mark. The server crashes.
//! 3. The next server loads 5 before it serves, since it is claimed. When the reload brings 9, that is cancelled.
//! 4. The reload ends, so there can be no other child. The mark is removed, and 5 leaves memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use leasehold_model::limits::CHILD_DEPTH;
use leasehold_model::{Refusal, TaskId, TaskSpec, TaskState, code};
use leasehold_record::{Parent, Spanned};

use super::submit::{Making, task_key};
use super::task::{MEMBER_BYTES, Task};
use super::{Chore, Engine};
use crate::invariant::{Checked, ensure};

/// How many children are cancelled at once, before heartbeats have their turn.
const CANCELS_PER_STEP: usize = 10_000;

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Families {
    /// Each unfinished child in memory, after its parent.
    unfinished: BTreeSet<(u64, u64)>,
    /// For each task that is suspended for children, how many of those are among the above.
    joins: BTreeMap<u64, usize>,
    /// The tasks whose end is passing down, each after its job.
    ending: BTreeSet<(Option<u64>, u64)>,
    /// Those of them for which there may be something to do now.
    due: BTreeSet<u64>,
}

impl Families {
    pub(super) fn left(&self, parent: u64) -> usize {
        self.joins.get(&parent).copied().unwrap_or(0)
    }

    pub(super) fn end_join(&mut self, parent: u64) {
        self.joins.remove(&parent);
    }

    /// Whether the end of one of a job's tasks is still passing down. The job is not final until it has.
    pub(super) fn holds_up(&self, job: u64) -> bool {
        self.ending.range((Some(job), 0)..=(Some(job), u64::MAX)).next().is_some()
    }

    pub(super) fn is_behind(&self) -> bool {
        !self.due.is_empty()
    }

    /// The unfinished ones.
    pub(super) fn children_of(&self, parent: u64) -> impl Iterator<Item = u64> {
        self.unfinished.range((parent, 0)..=(parent, u64::MAX)).map(|&(_, child)| child)
    }
}

impl Engine {
    pub(super) fn create_child(
        &mut self,
        seq: u64,
        attempt: u32,
        mut spec: TaskSpec,
    ) -> Result<TaskId, Refusal> {
        let task = self.task(seq);
        let parent = Parent { id: task.id, depth: task.parent().map_or(1, |parent| parent.depth + 1) };
        self.check_child(task, parent, &spec)?;
        spec.tenant = Some(task.profile.tenant.to_string());
        spec.queue.get_or_insert_with(|| task.profile.queue.to_string());
        let key = task_key(&spec);
        if let Some((key, other)) =
            key.as_ref().and_then(|key| Some((&key.key, self.lookups.task_with_key(key)?)))
        {
            let message = format!(
                "task {other} has the key {key:?}: a child is made once for its name, so it needs no key"
            );
            return Err(Refusal::new(code::CONFLICT, message));
        }
        // A parent that waited for room would keep its slot, and so perhaps keep the room from being made.
        let admitted = self.admit_tasks([&spec].into_iter());
        let scheduling =
            admitted.map_err(|refusal| Refusal::new(code::TOO_LARGE, refusal.message))?.remove(0);
        let trace = self.trace_under(self.context_of_task(seq, Spanned::Attempt(parent.id, attempt)));
        let id = self.create_task(Making::Child(Arc::new(spec), parent), scheduling, None, trace);
        if let Some(key) = key {
            self.lookups.note_task_key(key, id);
        }
        if !self.task(seq).progress().course.has_children {
            self.edit(seq).0.course.has_children = true;
        }
        Ok(id)
    }

    fn check_child(&self, task: &Task, parent: Parent, spec: &TaskSpec) -> Result<(), Refusal> {
        let tenant = &*task.profile.tenant;
        if spec.tenant.as_deref().is_some_and(|own| own != tenant) {
            return Err(Refusal::new(
                code::FORBIDDEN,
                format!("a child has its parent's tenant, {tenant:?}: leave `tenant` out"),
            ));
        }
        let has_command = spec.run.is_some() || spec.on_failure.as_ref().is_some_and(|own| own.run.is_some());
        if has_command && !task.profile.demand.is_command() {
            let message = "only a task that is a command may spawn a command: give the child a `kind`";
            return Err(Refusal::new(code::FORBIDDEN, message));
        }
        if parent.depth > CHILD_DEPTH {
            let message = format!(
                "the child would pass the limit of {CHILD_DEPTH} generations: have one parent spawn in a loop"
            );
            return Err(Refusal::new(code::TOO_LARGE, message));
        }
        spec.serial.as_deref().map_or(Ok(()), |serial| self.check_serial_of_child(task, serial))
    }

    /// Those of these tasks that are children of a task and unfinished, or that the reload may yet show to be.
    pub(super) fn unfinished_children(&self, parent: u64, ids: &[TaskId]) -> impl Iterator<Item = TaskId> {
        ids.iter().copied().filter(move |&id| match self.find_task(id) {
            Some(_) => self.families.unfinished.contains(&(parent, id.seq())),
            None => self.is_reloading(),
        })
    }

    /// The unfinished children in memory that a suspended task waits for.
    pub(super) fn joined_children<'a>(&'a self, task: &'a Task) -> impl Iterator<Item = u64> {
        let joined = task.suspension().into_iter().flat_map(|suspension| &suspension.children);
        joined.copied().filter(|&child| self.families.unfinished.contains(&(task.id.seq(), child)))
    }

    /// Whether a task is suspended for children, and enough of them have ended.
    pub(super) fn has_joined(&self, task: &Task) -> bool {
        let join = task.suspension().filter(|suspension| !suspension.children.is_empty());
        join.is_some_and(|join| {
            !self.is_reloading() && self.families.left(task.id.seq()) <= join.spare as usize
        })
    }

    /// Makes the indexes true to a task, as a child and as a parent.
    pub(super) fn settle_family(&mut self, seq: u64) {
        let task = self.task(seq);
        let (parent, is_final, job) = (task.parent(), task.state().is_final(), task.job());
        let course = &task.progress().course;
        let (has_children, passes_down) = (course.has_children, course.passes_down);
        let joins = task.suspension().is_some_and(|suspension| !suspension.children.is_empty());
        if joins && !self.families.joins.contains_key(&seq) {
            self.families.joins.insert(seq, self.joined_children(task).count());
        }
        if passes_down && self.families.ending.insert((job, seq)) {
            self.families.due.insert(seq);
        }
        if has_children && !passes_down && self.families.ending.remove(&(job, seq)) {
            self.families.due.remove(&seq);
            self.chores.extend(job.filter(|job| self.jobs.contains_key(job)).map(Chore::ReviewJob));
        }
        let Some(Parent { id, .. }) = parent else { return };
        let unfinished = &mut self.families.unfinished;
        let is_news =
            if is_final { unfinished.remove(&(id.seq(), seq)) } else { unfinished.insert((id.seq(), seq)) };
        if is_news {
            self.tell_parent(id, seq, is_final);
        }
    }

    /// A child has ended, or has been made, loaded or retried.
    fn tell_parent(&mut self, id: TaskId, child: u64, has_ended: bool) {
        let Some(parent) = self.find_task(id) else { return };
        let is_joined = parent.suspension().is_some_and(|join| join.children.binary_search(&child).is_ok());
        let (has_attempt, passes_down) = (parent.has_open_attempt(), parent.progress().course.passes_down);
        if let Some(left) = self.families.joins.get_mut(&id.seq()).filter(|_| is_joined) {
            *left = if has_ended { *left - 1 } else { *left + 1 };
            self.chores.push_back(Chore::Settle(id.seq()));
        }
        if has_ended && has_attempt {
            self.notify(id);
        }
        if !has_ended && passes_down {
            self.families.due.insert(id.seq());
        }
    }

    /// All children are in memory now.
    pub(super) fn complete_families(&mut self) {
        self.families.due.extend(self.families.ending.iter().map(|&(_, seq)| seq));
        self.chores.extend(self.families.joins.keys().copied().map(Chore::Settle));
    }

    /// Cancels some children of the tasks that have failed or are cancelled.
    pub(super) fn pass_down(&mut self) {
        for _ in 0..CANCELS_PER_STEP {
            let Some(&seq) = self.families.due.first().filter(|_| !self.draft.is_heavy()) else { return };
            let parent = self.task(seq);
            let child = self.families.children_of(seq).next();
            if let Some(child) = child {
                let what = if parent.state() == TaskState::Cancelled { "was cancelled" } else { "failed" };
                self.cancel_task(child, &format!("its parent {} {what}", parent.id));
                self.draft.add_weight(MEMBER_BYTES);
            } else if self.is_reloading() {
                self.families.due.remove(&seq);
            } else {
                self.edit(seq).0.course.passes_down = false;
                self.settle(seq);
            }
            self.follow_up();
        }
    }

    pub(super) fn check_families(&self) -> Checked {
        let mut fresh = Families { due: self.families.due.clone(), ..Families::default() };
        for (&seq, task) in &self.tasks {
            if let Some(parent) = task.parent().filter(|_| !task.state().is_final()) {
                fresh.unfinished.insert((parent.id.seq(), seq));
            }
            if task.suspension().is_some_and(|suspension| !suspension.children.is_empty()) {
                fresh.joins.insert(seq, self.joined_children(task).count());
                ensure!(
                    !self.has_joined(task) || !self.needs_are_met(task),
                    "{} waits for children that have ended",
                    task.id
                );
            }
            if task.progress().course.passes_down {
                fresh.ending.insert((task.job(), seq));
                let can_rest = self.is_reloading() && self.families.children_of(seq).next().is_none();
                ensure!(
                    can_rest || self.families.due.contains(&seq),
                    "the end of {} is not passing down",
                    task.id
                );
            }
        }
        ensure!(fresh == self.families, "the families are {:?}, not {fresh:?}", self.families);
        Ok(())
    }
}
