//! The content of recently submitted tasks, so that granting one needs no read of the store.

use std::sync::Arc;

use leasehold_model::{SeqMap, TaskSpec};
use leasehold_record::{Batch, Member, NewTask, Origin, Source, TaskRecord};

/// The cache is two generations of this size. When the younger is full the older is dropped, so tasks
/// that wait for long cannot keep newer ones out.
const GENERATION_BYTES: usize = 12 << 20;
/// A heavier task is left to the store, since what is taken from here waits with its worker's messages.
const HEAVIEST: usize = 32 << 10;

#[derive(Default)]
pub(super) struct Recent {
    /// Each record has its weight beside it.
    young: SeqMap<u64, (TaskRecord, usize)>,
    young_bytes: usize,
    old: SeqMap<u64, (TaskRecord, usize)>,
}

/// Roughly the bytes of a task's content.
pub(crate) fn record_weight(record: &TaskRecord) -> usize {
    size_of::<TaskRecord>()
        + record.spec.weight()
        + record.origin.item.as_ref().map_or(0, |item| item.as_str().len())
}

/// Gives the new tasks of a batch their whole specs, where that is cheap.
struct Specs<'a> {
    batch: &'a Batch,
    /// The tasks of a fan-out come in a row, and share one.
    last: Option<(Member, Arc<TaskSpec>)>,
}

impl Specs<'_> {
    fn of(&mut self, task: &NewTask) -> Option<Arc<TaskSpec>> {
        let (revision, member) = match &task.source {
            Source::Own(spec) => return Some(spec.clone()),
            Source::Plan(revision) => (*revision, task.head.member?),
        };
        if let Some((last, spec)) = &self.last
            && (last.job, last.step) == (member.job, member.step)
        {
            return Some(spec.clone());
        }
        // The plan is at hand only in the batch that stores it.
        let job = self.batch.jobs.binary_search_by_key(&member.job.seq(), |job| job.id.seq()).ok()?;
        let (_, plan) = self.batch.jobs[job].plans.iter().find(|(number, _)| *number == revision)?;
        if plan.outline.spec_weight(&plan.outline.steps[member.step as usize]) > HEAVIEST {
            return None;
        }
        Some(self.last.insert((member, Arc::new(plan.spec(member.step)))).1.clone())
    }
}

impl Recent {
    /// Of a batch that has more than fits, it keeps the first tasks, which are the first to start.
    pub(super) fn note(&mut self, batch: &Batch) {
        let (mut specs, mut room) = (Specs { batch, last: None }, GENERATION_BYTES);
        for write in &batch.tasks {
            match &write.created {
                Some(task) if room > 0 && !write.progress.state.is_final() => {
                    let is_light = task.head.weight as usize <= HEAVIEST;
                    if is_light && let Some(spec) = specs.of(task) {
                        room = room.saturating_sub(self.insert(task, spec));
                    }
                }
                _ if write.revised.is_some() => _ = self.take(write.id.seq()),
                _ => {}
            }
        }
    }

    /// Returns the weight that it has added.
    fn insert(&mut self, NewTask { head, item, .. }: &NewTask, spec: Arc<TaskSpec>) -> usize {
        if self.young_bytes >= GENERATION_BYTES {
            std::mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
            self.young_bytes = 0;
        }
        let origin = Origin {
            member: head.member,
            parent: head.parent.map(|parent| parent.id),
            item: item.clone(),
            firing: head.firing.clone(),
        };
        let record = TaskRecord { id: head.id, spec, origin, submitted_at: head.submitted_at };
        let weight = record_weight(&record);
        self.young_bytes += weight;
        self.young.insert(record.id.seq(), (record, weight));
        weight
    }

    pub(super) fn take(&mut self, seq: u64) -> Option<TaskRecord> {
        let young = self.young.remove(&seq).inspect(|(_, weight)| self.young_bytes -= weight);
        young.or_else(|| self.old.remove(&seq)).map(|(record, _)| record)
    }
}
