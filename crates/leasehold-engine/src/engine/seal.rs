//! Turning what has changed into a batch, and forgetting what has finished.

use leasehold_record::{Batch, JobWrite, TaskWrite};

use super::task::Unsaved;
use super::{Effect, Engine, UnitKey};

impl Engine {
    /// Hands over the writes so far, and the effects that must wait until they are stored.
    pub(crate) fn seal(&mut self) -> (Batch, Vec<Effect>) {
        debug_assert!(self.chores.is_empty(), "a batch holds no half-made change");
        let mut draft = std::mem::take(&mut self.draft);
        if draft.is_heavy() {
            self.lookups.note_heavy_batch();
        }
        draft.tasks.sort_unstable();
        draft.jobs.sort_unstable();
        let events_after = self.sealed_events;
        self.sealed_events += draft.events.len() as u64;
        self.note_expiries(&draft.expiries);
        let batch = Batch {
            tasks: draft.tasks.iter().map(|&seq| self.task_write(seq)).collect(),
            jobs: draft.jobs.iter().map(|&seq| self.job_write(seq)).collect(),
            contexts: self.contexts.take_writes(),
            requests: self.requests.take_writes(),
            uses: std::mem::take(&mut draft.uses).into_values().collect(),
            cache: std::mem::take(&mut draft.cache).into_values().collect(),
            events: std::mem::take(&mut draft.events),
            events_after,
            expiries: std::mem::take(&mut draft.expiries),
            entries: (self.lines.take_writes())
                .chain(self.tokens.take_writes())
                .chain(self.hooks.take_writes())
                .chain(self.roster.take_writes())
                .chain(self.limits.take_writes())
                .chain(self.schedules.take_writes())
                .collect(),
        };
        for write in batch.tasks.iter().filter(|write| write.created.is_some()) {
            self.cool(write.id.seq());
        }
        for unit in draft.passing.iter().copied().chain(draft.jobs.iter().copied().map(UnitKey::Job)) {
            self.evict_if_finished(unit);
        }
        (batch, draft.into_effects())
    }

    fn task_write(&mut self, seq: u64) -> TaskWrite {
        let task = self.task_mut(seq);
        let Unsaved { created, before, archived, output, revised } =
            *task.unsaved.take().expect("a changed task has something to save");
        let (id, job) = (task.id, task.member().map(|member| member.job));
        let (tenant, queue) = (task.profile.tenant.clone(), task.profile.queue.clone());
        // A job's task stays even if its job is not loaded yet: the read that brings the job may be older.
        let progress = if job.is_some() || task.progress().standing().is_live() {
            self.charge_messages(seq);
            self.task(seq).progress().clone()
        } else {
            self.note_eviction(UnitKey::Task(seq));
            self.remove_task(seq).into_progress()
        };
        TaskWrite { id, tenant, queue, job, created, before, progress, archived, output, revised }
    }

    fn job_write(&mut self, seq: u64) -> JobWrite {
        self.job_mut(seq).unsaved.take().expect("a changed job has something to save")
    }

    fn evict_if_finished(&mut self, unit: UnitKey) {
        let is_finished = match unit {
            UnitKey::Task(seq) => self.tasks.get(&seq).is_some_and(|task| {
                !task.progress().standing().is_live()
                    && task.job().is_none_or(|job| !self.jobs.contains_key(&job))
            }),
            UnitKey::Job(seq) => {
                self.jobs.get(&seq).is_some_and(|job| job.progress.state.is_final())
                    && !self.leases.any_of_job(seq)
            }
        };
        if is_finished {
            match unit {
                UnitKey::Task(seq) => drop(self.remove_task(seq)),
                UnitKey::Job(seq) => self.remove_job(seq),
            }
            self.note_eviction(unit);
        }
    }

    /// A read that is under way may bring back a unit as it was before it finished.
    fn note_eviction(&mut self, unit: UnitKey) {
        self.lookups.note_eviction(unit);
        if let Some(reload) = &mut self.reload {
            reload.evicted.insert(unit);
        }
    }
}
