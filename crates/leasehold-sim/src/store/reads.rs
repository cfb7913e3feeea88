//! The store's answers to what a server loads and looks up.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::Range;
use std::sync::Arc;

use leasehold_model::limits::NEEDS_BYTES;
use leasehold_model::{JobId, JobState, Json, TaskId};
use leasehold_record::{Entry, Found, Lookup, Recovery, ReloadPage, TaskHead, TaskRecord, Unit};

use super::{JobRow, Store, TaskRow};

fn head(row: &TaskRow) -> TaskHead {
    let TaskRecord { id, origin, submitted_at, .. } = &row.record;
    let (member, firing) = (origin.member, origin.firing.clone());
    TaskHead { id: *id, member, parent: row.parent, firing, submitted_at: *submitted_at, weight: row.weight }
}

impl Store {
    fn task_unit(row: &TaskRow) -> Unit {
        Unit::Task(head(row), Arc::new(row.spec().without_content()), row.progress.clone())
    }

    fn job_unit(&self, row: &JobRow) -> Unit {
        let tasks = self.members(row).map(|task| (head(task), task.progress.clone()));
        Unit::Job(row.record.clone(), row.progress, tasks.collect())
    }

    fn units(&self, tasks: Vec<TaskId>, tasks_with_jobs: Vec<TaskId>, jobs: Vec<JobId>) -> Vec<Unit> {
        let mut alone: BTreeSet<TaskId> = tasks.into_iter().collect();
        let mut jobs: BTreeSet<JobId> = jobs.into_iter().collect();
        for row in tasks_with_jobs.into_iter().filter_map(|id| self.task(id)) {
            match row.job() {
                Some(job) => jobs.insert(job),
                None => alone.insert(row.id()),
            };
        }
        jobs.retain(|id| !self.is_job_deleted(id.seq()));
        let jobs = jobs.into_iter().filter_map(|id| self.job(id)).map(|row| self.job_unit(row));
        let alone = alone.into_iter().filter_map(|id| self.task(id)).filter(|row| !self.is_deleted(row));
        alone.map(Self::task_unit).chain(jobs).collect()
    }

    fn claimed(&self) -> impl Iterator<Item = &TaskRow> {
        self.live().filter(|row| row.progress.standing().claimed)
    }

    pub(super) fn recover(&self) -> Recovery {
        let entry = |((kind, name), body): (&(_, String), &String)| Entry {
            kind: *kind,
            name: name.clone(),
            body: body.clone(),
        };
        Recovery {
            last_task: self.tasks.keys().next_back().copied().unwrap_or(0),
            last_job: self.jobs.keys().next_back().copied().unwrap_or(0),
            last_event: self.last_event,
            claimed: self.claimed().map(Self::task_unit).collect(),
            entries: self.entries.iter().map(entry).collect(),
            overtakers: self.requests.values().filter(|request| request.overtook).cloned().collect(),
        }
    }

    pub(super) fn reload_tasks(&self, after: u64, last: u64, size: usize) -> ReloadPage {
        let rows = self.tasks.range((Excluded(after), Unbounded)).take_while(|&(&seq, _)| seq <= last);
        let wanted = rows.filter(|(_, row)| row.job().is_none() && !row.progress.state.is_final());
        page(wanted.map(|(&seq, row)| (seq, Self::task_unit(row))), size)
    }

    pub(super) fn reload_jobs(&self, after: u64, last: u64, size: usize) -> ReloadPage {
        let rows = self.jobs.range((Excluded(after), Unbounded)).take_while(|&(&seq, _)| seq <= last);
        let wanted = rows.filter(|(_, row)| row.progress.state == JobState::Running);
        page(wanted.map(|(&seq, row)| (seq, self.job_unit(row))), size)
    }

    /// Nothing if together they are more than a task may be given.
    fn outputs(&self, range: Range<u64>) -> Option<Vec<Option<Json>>> {
        let outputs: Vec<_> = range.map(|seq| self.tasks.get(&seq)?.output.clone()).collect();
        let bytes: usize = outputs.iter().flatten().map(|output| output.as_str().len()).sum();
        (bytes <= NEEDS_BYTES).then_some(outputs)
    }

    pub(super) fn lookup(&self, lookup: Lookup) -> Found {
        let Lookup {
            tasks,
            tasks_with_jobs,
            jobs,
            task_keys,
            job_keys,
            requests,
            outputs,
            contexts,
            claimed,
        } = lookup;
        Found {
            units: self.units(tasks, tasks_with_jobs, jobs),
            contexts: self.find_contexts(contexts),
            task_keys: (task_keys.iter().filter_map(|key| self.task_keys.get_key_value(key)))
                .map(|(key, &id)| (key.clone(), id))
                .collect(),
            job_keys: (job_keys.iter().filter_map(|key| self.job_keys.get_key_value(key)))
                .map(|(key, &id)| (key.clone(), id))
                .collect(),
            requests: requests.iter().filter_map(|key| self.requests.get(key)).cloned().collect(),
            outputs: outputs.into_iter().map(|range| self.outputs(range)).collect(),
            claimed: self.claimed().filter(|_| claimed).map(TaskRow::id).collect(),
        }
    }
}

fn page(units: impl Iterator<Item = (u64, Unit)>, size: usize) -> ReloadPage {
    let (seqs, units): (Vec<_>, Vec<_>) = units.take(size).unzip();
    ReloadPage { next: seqs.last().copied().filter(|_| units.len() == size), units }
}
