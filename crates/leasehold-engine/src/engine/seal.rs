//! Turning what has changed into a batch, and forgetting what has finished.

use leasehold_record::{Batch, JobWrite, TaskWrite};

use super::task::Unsaved;
use super::{Effect, Engine, UnitKey};

/// With one more job of the largest size, a batch is still well within what either database takes at once.
const FULL_BATCH_BYTES: usize = 64 << 20;

impl Engine {
    /// Whether whatever creates work must wait for the next batch. A batch that a store refuses for its
    /// size would be made again after each recovery.
    pub(super) fn is_batch_full(&self) -> bool {
        self.unsealed_bytes >= FULL_BATCH_BYTES
    }

    /// Hands over the writes so far, and the effects that must wait until they are stored.
    pub(crate) fn seal(&mut self) -> (Batch, Vec<Effect>) {
        self.unsealed_bytes = 0;
        self.changed_tasks.sort_unstable();
        self.changed_jobs.sort_unstable();
        let batch = Batch {
            tasks: std::mem::take(&mut self.changed_tasks)
                .into_iter()
                .map(|seq| self.task_write(seq))
                .collect(),
            jobs: std::mem::take(&mut self.changed_jobs).into_iter().map(|seq| self.job_write(seq)).collect(),
            requests: std::mem::take(&mut self.new_requests).into_values().collect(),
            entries: std::mem::take(&mut self.changed_pauses)
                .into_values()
                .chain(self.take_token_writes())
                .chain(self.limits.take_writes())
                .chain(self.schedules.take_writes())
                .collect(),
        };
        for unit in std::mem::take(&mut self.passing) {
            self.evict_if_finished(unit);
        }
        (batch, std::mem::take(&mut self.effects))
    }

    fn task_write(&mut self, seq: u64) -> TaskWrite {
        let task = self.task_mut(seq);
        let Unsaved { created, before, archived, output, revised } =
            *task.unsaved.take().expect("a changed task has something to save");
        let (id, job) = (task.id, task.member().map(|member| member.job));
        let (tenant, queue) = (task.profile.tenant.clone(), task.profile.queue.clone());
        let progress = if job.is_some() || task.progress().standing().is_live() {
            task.progress().clone()
        } else {
            self.note_eviction(UnitKey::Task(seq));
            self.tasks.remove(&seq).expect("it was there just now").into_progress()
        };
        TaskWrite { id, tenant, queue, job, created, before, progress, archived, output, revised }
    }

    fn job_write(&mut self, seq: u64) -> JobWrite {
        self.passing.push(UnitKey::Job(seq));
        self.job_mut(seq).unsaved.take().expect("a changed job has something to save")
    }

    fn evict_if_finished(&mut self, unit: UnitKey) {
        match unit {
            UnitKey::Task(seq)
                if self.tasks.get(&seq).is_some_and(|task| !task.progress().standing().is_live()) =>
            {
                self.tasks.remove(&seq);
            }
            UnitKey::Job(seq)
                if self
                    .jobs
                    .get(&seq)
                    .is_some_and(|job| job.progress.state.is_final() && job.leases == 0) =>
            {
                for task in self.jobs.remove(&seq).iter().flat_map(|job| job.tasks()) {
                    self.tasks.remove(&task);
                }
            }
            _ => return,
        }
        self.note_eviction(unit);
    }

    /// A read that is under way may bring back a unit as it was before it finished.
    fn note_eviction(&mut self, unit: UnitKey) {
        self.lookups.note_eviction(unit);
        if let Some(reload) = &mut self.reload {
            reload.evicted.insert(unit);
        }
    }
}
