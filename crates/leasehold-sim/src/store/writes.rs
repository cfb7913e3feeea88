//! Applying a batch, and noting what it changed.

use leasehold_record::{AttemptEnd, Batch, JobWrite, Key, TaskWrite};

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
            closed: Vec::new(),
            flaws: Vec::new(),
        };
        let ordered = batch.tasks.is_sorted_by(|a, b| a.id.seq() < b.id.seq())
            && batch.jobs.is_sorted_by(|a, b| a.id.seq() < b.id.seq());
        commit.flaws.extend((!ordered).then(|| "its writes are out of order, or repeated".into()));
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
        if let Some(record) = write.created {
            if self.jobs.range(seq..).next().is_some() {
                return Err("is created with a number that is not new");
            }
            let key = |key: &str| Key { tenant: record.plan.tenant.as_str().into(), key: key.into() };
            self.job_keys.extend(record.plan.key.as_deref().map(|name| (key(name), id)));
            self.jobs.insert(seq, JobRow { record, progress: write.progress, members: Vec::new() });
        }
        let row = self.jobs.get_mut(&seq).filter(|row| row.record.id == id).ok_or("does not exist")?;
        row.progress = write.progress;
        row.record.plan = write.revised.unwrap_or_else(|| row.record.plan.clone());
        Ok(())
    }

    fn write_task(&mut self, write: TaskWrite, commit: &mut Commit) -> Result<(), &'static str> {
        let (id, seq) = (write.id, write.id.seq());
        let before = self.task(id).cloned();
        if write.before != before.as_ref().map(|row| row.progress.standing()) {
            return Err("is not stored as the batch says that it is");
        }
        if let Some(record) = write.created {
            if self.tasks.range(seq..).next().is_some() {
                return Err("is created with a number that is not new");
            }
            if let Some(member) = record.origin.member {
                self.jobs.get_mut(&member.job.seq()).ok_or("is in no stored job")?.members.push(seq);
            }
            let key = |key: &str| Key { tenant: record.spec.tenant_or_default().into(), key: key.into() };
            self.task_keys.extend(record.spec.key.as_deref().map(|name| (key(name), id)));
            let progress = write.progress.clone();
            self.tasks.insert(seq, TaskRow { record, progress, archived: Vec::new(), output: None });
        }
        let row = self.tasks.get_mut(&seq).ok_or("does not exist")?;
        row.progress = write.progress;
        row.archived.extend(write.archived);
        row.output = write.output.or(row.output.take());
        row.record.spec = write.revised.unwrap_or_else(|| row.record.spec.clone());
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
    for attempt in after.attempts() {
        let token = after.token(attempt);
        let old_end = before.and_then(|before| before.attempt(attempt.number)).map(|old| &old.end);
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
