//! Creating tasks and jobs, unless their keys are taken.

use std::sync::Arc;

use foldhash::HashSet;
use leasehold_model::{Json, Overlap, Refusal, TaskId, TaskSpec, TaskState, TraceParent};
use leasehold_record::plan::Plan;
use leasehold_record::{
    Course, Firing, Key, Member, NewTask, Parent, Progress, Receipt, Source, TaskHead, Trace, TreeUser,
};

use super::Engine;
use super::task::{MEMBER_BYTES, Scheduling, Unsaved};
use crate::RequestId;

pub(super) fn task_key(spec: &TaskSpec) -> Option<Key> {
    Some(Key { key: spec.key.as_deref()?.into(), tenant: spec.tenant_or_default().into() })
}

pub(super) fn job_key(plan: &Plan) -> Option<Key> {
    Some(Key { key: plan.key.as_deref()?.into(), tenant: plan.tenant().into() })
}

/// What a new task is made from.
pub(super) enum Making {
    /// It is in no job.
    Alone(Arc<TaskSpec>),
    /// It is in no job, and this task has spawned it.
    Child(Arc<TaskSpec>, Parent),
    /// It follows this revision of its job's plan.
    InJob { member: Member, revision: u32, item: Option<Json> },
}

impl Engine {
    pub(super) fn submit(
        &mut self,
        specs: Vec<Arc<TaskSpec>>,
        submitter: Option<TraceParent>,
        id: Option<RequestId>,
    ) -> Result<Receipt, Refusal> {
        self.once(id, |engine| {
            let (lookups, mut new_keys) = (&engine.lookups, HashSet::default());
            let is_new = |spec: &&TaskSpec| {
                task_key(spec).is_none_or(|key| lookups.task_with_key(&key).is_none() && new_keys.insert(key))
            };
            let new: Vec<&TaskSpec> = specs.iter().map(Arc::as_ref).filter(is_new).collect();
            let mut admitted = engine.admit_tasks(new.into_iter())?.into_iter();

            let (first, count) = (engine.ids.upcoming_task(), specs.len() as u32);
            let mut duplicates = Vec::new();
            for (position, spec) in (0..).zip(specs) {
                let key = task_key(&spec);
                if let Some(earlier) = key.as_ref().and_then(|key| engine.lookups.task_with_key(key)) {
                    duplicates.push((position, earlier));
                    continue;
                }
                let scheduling = admitted.next().expect("each new task was admitted");
                let trace = engine.begin_trace(submitter);
                let id = engine.create_task(Making::Alone(spec), scheduling, None, trace);
                if let Some(key) = key {
                    engine.lookups.note_task_key(key, id);
                }
            }
            Ok(Receipt::Tasks { first, count, duplicates })
        })
    }

    pub(super) fn submit_job(
        &mut self,
        plan: Arc<Plan>,
        submitter: Option<TraceParent>,
        id: Option<RequestId>,
    ) -> Result<Receipt, Refusal> {
        self.once(id, |engine| {
            let key = job_key(&plan);
            if let Some(id) = key.as_ref().and_then(|key| engine.lookups.job_with_key(key)) {
                return Ok(Receipt::Job { id, duplicate: true });
            }
            let id = engine.create_job(plan, None, submitter)?;
            if let Some(key) = key {
                engine.lookups.note_job_key(key, id);
            }
            Ok(Receipt::Job { id, duplicate: false })
        })
    }

    /// Makes a task, which takes over the use of its profile.
    pub(super) fn create_task(
        &mut self,
        making: Making,
        scheduling: Scheduling,
        firing: Option<Arc<Firing>>,
        trace: Option<Trace>,
    ) -> TaskId {
        let parent = if let Making::Child(_, parent) = making { Some(parent) } else { None };
        let (weight, member, source, item) = match making {
            Making::Alone(spec) | Making::Child(spec, _) => (spec.weight(), None, Source::Own(spec), None),
            Making::InJob { member, revision, item } => (
                item.as_ref().map_or(0, |item| item.as_str().len()),
                Some(member),
                Source::Plan(revision),
                item,
            ),
        };
        self.draft.add_weight(weight.max(MEMBER_BYTES));
        let (id, now) = (self.ids.take_task(), self.clocks.wall());
        if let Source::Own(spec) = &source {
            self.name_trees(TreeUser::Task(id.seq()), spec.tenant_or_default(), spec.trees());
        }
        let weight = if weight < TaskHead::LIGHT { 0 } else { weight.try_into().unwrap_or(u32::MAX) };
        let head = TaskHead { id, member, parent, firing, submitted_at: now, weight };

        let not_before = scheduling.due(now).filter(|at| *at > now);
        let profile = &scheduling.profile;
        let waits = not_before.is_some() || member.is_some() || profile.receive.is_some();
        let state = if waits { TaskState::Waiting } else { TaskState::Ready };
        let course = Course {
            deadline: profile.deadline.map(|span| now + span),
            is_unjudged: profile.overlap != Overlap::Queue,
            trace: trace.map(Arc::new),
            ..Course::PLAIN
        };
        let task =
            self.insert_task(&head, scheduling, Progress { not_before, course, ..Progress::new(state) });
        task.unsaved =
            Some(Box::new(Unsaved { created: Some(NewTask { head, source, item }), ..Unsaved::default() }));
        self.draft.tasks.push(id.seq());
        self.settle(id.seq());
        id
    }
}
