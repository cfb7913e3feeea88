//! Creating tasks and jobs, each once however often it is asked for.

use std::sync::Arc;

use foldhash::HashSet;
use leasehold_model::{Refusal, TaskId, TaskSpec, TaskState, code};
use leasehold_record::plan::Plan;
use leasehold_record::{Key, Origin, Progress, Receipt, RequestRecord, TaskRecord};

use super::Engine;
use super::retention::REQUESTS_LAST;
use super::task::Unsaved;
use crate::{RequestId, Sent};

/// Repeats are rare, unless a client calls every request one. Then it has no first copies to fear.
const MOST_OVERTAKERS: usize = 100_000;

pub(super) fn task_key(spec: &TaskSpec) -> Option<Key> {
    Some(Key { key: spec.key.as_deref()?.into(), tenant: spec.tenant_or_default().into() })
}

pub(super) fn job_key(plan: &Plan) -> Option<Key> {
    Some(Key { key: plan.key.as_deref()?.into(), tenant: plan.tenant.as_str().into() })
}

impl Engine {
    pub(super) fn submit(
        &mut self,
        specs: Vec<Arc<TaskSpec>>,
        id: Option<RequestId>,
    ) -> Result<Receipt, Refusal> {
        self.once(id, |engine| {
            let mut new_keys = HashSet::default();
            let is_new = |spec: &&Arc<TaskSpec>| {
                task_key(spec).is_none_or(|key| engine.task_with_key(&key).is_none() && new_keys.insert(key))
            };
            engine.check_room(specs.iter().filter(is_new).count())?;

            let (first, count) = (TaskId::new(engine.last_task + 1, engine.salt), specs.len() as u32);
            let mut duplicates = Vec::new();
            for (position, spec) in (0..).zip(specs) {
                let key = task_key(&spec);
                if let Some(holder) = key.as_ref().and_then(|key| engine.task_with_key(key)) {
                    duplicates.push((position, holder));
                    continue;
                }
                let id = engine.create_task(spec, Origin::default());
                if let Some((key, facts)) = key.zip(engine.lookups.facts.as_mut()) {
                    facts.task_keys.insert(key, id);
                }
            }
            Ok(Receipt::Tasks { first, count, duplicates })
        })
    }

    pub(super) fn submit_job(&mut self, plan: Arc<Plan>, id: Option<RequestId>) -> Result<Receipt, Refusal> {
        self.once(id, |engine| {
            let key = job_key(&plan);
            let facts = engine.lookups.facts.as_ref();
            if let Some(&id) = key.as_ref().zip(facts).and_then(|(key, facts)| facts.job_keys.get(key)) {
                return Ok(Receipt::Job { id, duplicate: true });
            }
            engine.check_room(super::jobs::initial_tasks(&plan))?;
            let id = engine.create_job(plan, None);
            if let Some((key, facts)) = key.zip(engine.lookups.facts.as_mut()) {
                facts.job_keys.insert(key, id);
            }
            Ok(Receipt::Job { id, duplicate: false })
        })
    }

    /// Every submit with a key goes through a lookup, so the facts of that lookup are the whole truth.
    fn task_with_key(&self, key: &Key) -> Option<TaskId> {
        self.lookups.facts.as_ref()?.task_keys.get(key).copied()
    }

    pub(super) fn check_room(&self, new_tasks: usize) -> Result<(), Refusal> {
        let most = self.settings.max_unfinished;
        if new_tasks == 0 || self.unfinished + new_tasks as u64 <= most {
            return Ok(());
        }
        let message = format!(
            "{} tasks are unfinished, and {new_tasks} more would pass the limit of {most}: \
             wait for some to finish, or raise the server's --max-unfinished",
            self.unfinished
        );
        Err(Refusal::new(code::OVERLOADED, message))
    }

    /// Carries out a submit, unless a copy of it has been.
    pub(super) fn once(
        &mut self,
        id: Option<RequestId>,
        create: impl FnOnce(&mut Self) -> Result<Receipt, Refusal>,
    ) -> Result<Receipt, Refusal> {
        let Some(RequestId { key, digest, sent }) = id else { return create(self) };
        let earlier = (self.overtakers.get(&key))
            .or_else(|| self.new_requests.get(&key))
            .or_else(|| self.lookups.facts.as_ref()?.requests.get(&key));
        match earlier {
            Some(earlier) if earlier.digest == digest => return Ok(earlier.receipt.clone()),
            Some(_) => {
                let message =
                    format!("the request id {:?} was used for a different request: use a new one", key.id);
                return Err(Refusal::new(code::CONFLICT, message));
            }
            None => {}
        }

        let receipt = create(self)?;
        let overtook = sent == Sent::Again && self.overtakers.len() < MOST_OVERTAKERS;
        let record =
            RequestRecord { key: key.clone(), digest, at: self.wall, overtook, receipt: receipt.clone() };
        if overtook {
            self.overtakers.insert(key.clone(), record.clone());
        }
        if let Some(facts) = &mut self.lookups.facts {
            facts.requests.insert(key.clone(), record.clone());
        }
        self.new_requests.insert(key, record);
        Ok(receipt)
    }

    pub(super) fn forget_old_overtakers(&mut self) {
        self.overtakers.retain(|_, record| self.wall.since(record.at) < REQUESTS_LAST);
    }

    pub(super) fn create_task(&mut self, spec: Arc<TaskSpec>, origin: Origin) -> TaskId {
        self.last_task += 1;
        self.unsealed_bytes += spec.weight() + origin.item.as_ref().map_or(0, |item| item.as_str().len());
        let id = TaskId::new(self.last_task, self.salt);
        let not_before = spec.at.or(spec.delay.map(|delay| self.wall + delay)).filter(|at| *at > self.wall);
        let waits = not_before.is_some() || origin.member.is_some();
        let progress = Progress {
            not_before,
            ..Progress::new(if waits { TaskState::Waiting } else { TaskState::Ready })
        };
        let record = TaskRecord { id, spec, origin, submitted_at: self.wall };
        let task = self.insert_task(&record, progress);
        task.unsaved = Some(Box::new(Unsaved { created: Some(record), ..Unsaved::default() }));
        self.changed_tasks.push(id.seq());
        self.settle(id.seq());
        id
    }
}
