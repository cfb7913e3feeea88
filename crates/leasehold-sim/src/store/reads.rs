//! The store's answers to what a server loads and looks up.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};

use leasehold_model::JobState;
use leasehold_record::{Entry, Found, Lookup, Progress, Recovery, ReloadPage, TaskRecord, Unit};

use super::{JobRow, Store, TaskRow};

/// Tasks are loaded without their items.
fn loaded(row: &TaskRow) -> (TaskRecord, Progress) {
    let mut record = row.record.clone();
    record.origin.item = None;
    (record, row.progress.clone())
}

impl Store {
    fn task_unit(row: &TaskRow) -> Unit {
        let (record, progress) = loaded(row);
        Unit::Task(record, progress)
    }

    fn job_unit(&self, row: &JobRow) -> Unit {
        Unit::Job(row.record.clone(), row.progress, self.members(row).map(loaded).collect())
    }

    fn units<'a>(&self, tasks: impl Iterator<Item = &'a TaskRow>, mut jobs: BTreeSet<u64>) -> Vec<Unit> {
        let (members, plain): (Vec<_>, Vec<_>) = tasks.partition(|row| row.job().is_some());
        jobs.extend(members.iter().filter_map(|row| row.job()).map(|job| job.seq()));
        let jobs = jobs.into_iter().map(|seq| self.job_unit(&self.jobs[&seq]));
        plain.into_iter().map(Self::task_unit).chain(jobs).collect()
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
            claimed: self.units(self.claimed(), BTreeSet::new()),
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

    pub(super) fn lookup(&self, lookup: Lookup) -> Found {
        let Lookup { tasks, jobs, task_keys, job_keys, requests, outputs, claimed } = lookup;
        let jobs = jobs.into_iter().filter(|&id| self.job(id).is_some()).map(|id| id.seq()).collect();
        let outputs_of = |range| Some(self.tasks.range(range).map(|(_, row)| row.output.clone()).collect());
        Found {
            units: self.units(tasks.into_iter().filter_map(|id| self.task(id)), jobs),
            task_keys: (task_keys.iter().filter_map(|key| self.task_keys.get_key_value(key)))
                .map(|(key, &id)| (key.clone(), id))
                .collect(),
            job_keys: (job_keys.iter().filter_map(|key| self.job_keys.get_key_value(key)))
                .map(|(key, &id)| (key.clone(), id))
                .collect(),
            requests: requests.iter().filter_map(|key| self.requests.get(key)).cloned().collect(),
            outputs: outputs.into_iter().map(outputs_of).collect(),
            claimed: self.claimed().filter(|_| claimed).map(TaskRow::id).collect(),
        }
    }
}

fn page(units: impl Iterator<Item = (u64, Unit)>, size: usize) -> ReloadPage {
    let (seqs, units): (Vec<_>, Vec<_>) = units.take(size).unzip();
    ReloadPage { next: seqs.last().copied().filter(|_| units.len() == size), units }
}
