//! Applying a batch, and noting what it changed.

use std::sync::Arc;

use leasehold_model::TaskSpec;
use leasehold_record::{
    AttemptEnd, AttemptRecord, Batch, JobWrite, Key, Member, NewTask, Origin, Source, TaskRecord, TaskWrite,
};

use super::{JobRow, Store, TaskRow};
use crate::facts::{Commit, Provenance};

impl Store {
    pub(super) fn commit(&mut self, batch: Batch, provenance: Provenance) -> Commit {
        let mut commit = Commit {
            provenance,
            tasks: Vec::new(),
            jobs: Vec::new(),
            granted: Vec::new(),
            reclaimed: Vec::new(),
            withdrawn: Vec::new(),
            closed: Vec::new(),
            contexts: Vec::new(),
            events: batch.events,
            flaws: Vec::new(),
        };
        let ordered = batch.tasks.is_sorted_by(|a, b| a.id.seq() < b.id.seq())
            && batch.jobs.is_sorted_by(|a, b| a.id.seq() < b.id.seq());
        commit.flaws.extend((!ordered).then(|| "its writes are out of order, or repeated".into()));
        commit.flaws.extend(
            (batch.events_after != self.last_event)
                .then(|| "its events leave a gap, or repeat a cursor".into()),
        );
        self.last_event += commit.events.len() as u64;
        for write in batch.jobs {
            let id = write.id;
            let written = self.write_job(write, &mut commit);
            commit.flaws.extend(written.err().map(|flaw| format!("{id} {flaw}")));
        }
        for write in batch.tasks {
            let id = write.id;
            let written = self.write_task(write, &mut commit);
            commit.flaws.extend(written.err().map(|flaw| format!("{id} {flaw}")));
        }
        for write in batch.contexts {
            let (id, before) = (write.task, self.context(write.task.seq()).cloned().unwrap_or_default());
            commit.flaws.extend(self.write_context(&write).err().map(|flaw| format!("{id} {flaw}")));
            commit.contexts.push((write, before));
        }
        self.write_files(batch.uses, batch.cache);
        self.expiries.extend(batch.expiries);
        self.requests.extend(batch.requests.into_iter().map(|request| (request.key.clone(), request)));
        for write in batch.entries {
            match write.body {
                Some(body) => self.entries.insert((write.kind, write.name), body),
                None => self.entries.remove(&(write.kind, write.name)),
            };
        }
        commit
    }

    fn write_job(&mut self, write: JobWrite, commit: &mut Commit) -> Result<(), &'static str> {
        let (id, seq) = (write.id, write.id.seq());
        commit.jobs.push((seq, self.job(id).map(|row| row.progress)));
        if self.is_job_deleted(seq) {
            return Err("has been deleted");
        }
        if let Some(record) = write.created {
            if self.jobs.range(seq..).next().is_some() {
                return Err("is created with a number that is not new");
            }
            let (_, plan) = write.plans.first().ok_or("is created without a plan")?;
            let key = |key: &str| Key { tenant: plan.tenant().into(), key: key.into() };
            self.job_keys.extend(plan.key.as_deref().map(|name| (key(name), id)));
            let (members, plans) = Default::default();
            self.jobs.insert(seq, JobRow { record, progress: write.progress, members, plans });
        }
        let row = self.jobs.get_mut(&seq).filter(|row| row.record.id == id).ok_or("does not exist")?;
        row.progress = write.progress;
        for (revision, plan) in write.plans {
            (row.record.revision, row.record.outline) = (revision, plan.outline.clone());
            if row.plans.insert(revision, plan).is_some() {
                return Err("has a revision written twice");
            }
        }
        Ok(())
    }

    /// The spec that a revision of its job's plan gives a task.
    fn spec_of(&self, member: Option<Member>, revision: u32) -> Result<Arc<TaskSpec>, &'static str> {
        let member = member.ok_or("follows a plan, and is in no job")?;
        let plan = self.job(member.job).and_then(|job| job.plans.get(&revision));
        Ok(Arc::new(plan.ok_or("follows a plan that is not stored")?.spec(member.step)))
    }

    fn write_task(&mut self, write: TaskWrite, commit: &mut Commit) -> Result<(), &'static str> {
        let (id, seq) = (write.id, write.id.seq());
        let before = self.task(id).cloned();
        if before.as_ref().is_some_and(|row| self.is_deleted(row)) {
            return Err("has been deleted");
        }
        if write.before != before.as_ref().map(|row| row.progress.standing()) {
            return Err("is not stored as the batch says that it is");
        }
        if let Some(NewTask { head, source, item }) = write.created {
            let spec = match source {
                Source::Own(spec) => spec,
                Source::Plan(revision) => self.spec_of(head.member, revision)?,
            };
            let origin = Origin {
                member: head.member,
                parent: head.parent.map(|parent| parent.id),
                item,
                firing: head.firing,
            };
            let record = TaskRecord { id, spec, origin, submitted_at: head.submitted_at };
            if self.tasks.range(seq..).next().is_some() {
                return Err("is created with a number that is not new");
            }
            if let Some(member) = record.origin.member {
                self.jobs.get_mut(&member.job.seq()).ok_or("is in no stored job")?.members.push(seq);
            }
            let key = |key: &str| Key { tenant: record.spec.tenant_or_default().into(), key: key.into() };
            self.task_keys.extend(record.spec.key.as_deref().map(|name| (key(name), id)));
            let progress = write.progress.clone();
            self.tasks.insert(
                seq,
                TaskRow {
                    record,
                    progress,
                    archived: Vec::new(),
                    output: None,
                    weight: head.weight,
                    parent: head.parent,
                },
            );
        }
        let member = self.task(id).and_then(|row| row.record.origin.member);
        let revised = write.revised.map(|revision| self.spec_of(member, revision)).transpose()?;
        let row = self.tasks.get_mut(&seq).ok_or("does not exist")?;
        row.progress = write.progress;
        row.archived.extend(write.archived);
        row.output = write.output.or(row.output.take());
        row.record.spec = revised.unwrap_or_else(|| row.record.spec.clone());
        if row.progress.standing().is_live() {
            self.live.insert(seq);
        } else {
            self.live.remove(&seq);
        }
        note_attempts(before.as_ref(), row, commit);
        commit.tasks.push((seq, before));
        let spec = row.spec();
        let labelled = (&*write.tenant, &*write.queue, write.job)
            == (spec.tenant_or_default(), spec.queue_or_default(), row.job());
        labelled.then_some(()).ok_or("is written with another tenant, queue or job")
    }
}

fn note_attempts(before: Option<&TaskRow>, after: &TaskRow, commit: &mut Commit) {
    let is_gone = |old: &&AttemptRecord| after.attempt(old.number).is_none_or(|new| new.secret != old.secret);
    let gone = before.into_iter().flat_map(|before| &before.progress.attempts).filter(is_gone);
    commit.withdrawn.extend(gone.map(|old| (after.token(old), old.clone())));
    for attempt in after.attempts() {
        let token = after.token(attempt);
        let old = before.and_then(|before| before.attempt(attempt.number));
        let old_end = old.filter(|old| old.secret == attempt.secret).map(|old| &old.end);
        match (old_end, &attempt.end) {
            (None, _) => commit.granted.push(token),
            (Some(Some(_)), None) => commit.reclaimed.push(token),
            _ => {}
        }
        // A worker that admits a loss closes nothing anew.
        let verdict = |end: &Option<AttemptEnd>| end.clone().map(|end| AttemptEnd { admitted: false, ..end });
        if attempt.end.is_some() && old_end.and_then(verdict) != verdict(&attempt.end) {
            commit.closed.push((token, attempt.clone()));
        }
    }
}
