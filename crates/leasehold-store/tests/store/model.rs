//! What a store should hold, kept in the plainest way, and a check of every read against it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use leasehold_model::{JobId, TaskId};
use leasehold_record::plan::Plan;
use leasehold_record::{
    Batch, Entry, EntryKind, JobProgress, JobRecord, Key, Lookup, NewTask, Origin, RequestKey, RequestRecord,
    Source, TaskDetail, TaskHead, TaskRecord, Unit,
};
use leasehold_store::{Retention, Store, TaskProgress};

use crate::fixtures::key;
use crate::kept::Kept;
use crate::simulated::EngineCalls;

#[derive(Default)]
pub struct Model {
    pub tasks: BTreeMap<u64, TaskDetail>,
    pub jobs: BTreeMap<u64, (JobRecord, JobProgress)>,
    /// That of a task that has been deleted stays here, empty, to be read still.
    pub contexts: BTreeMap<u64, Kept>,
    heads: BTreeMap<u64, TaskHead>,
    /// By job and revision.
    pub plans: BTreeMap<(u64, u32), Arc<Plan>>,
    pub last_task: u64,
    pub last_job: u64,
    /// A key or request that has been deleted stays here as `None`, to be looked up still.
    task_keys: BTreeMap<Key, Option<TaskId>>,
    job_keys: BTreeMap<Key, Option<JobId>>,
    requests: BTreeMap<RequestKey, Option<RequestRecord>>,
    entries: BTreeMap<(EntryKind, String), String>,
}

pub fn job_of(task: &TaskDetail) -> Option<JobId> {
    task.record.origin.member.map(|member| member.job)
}

fn present<K: Clone, V: Clone>(map: &BTreeMap<K, Option<V>>) -> Vec<(K, V)> {
    map.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?))).collect()
}

fn sorted<T, K: Ord>(mut items: Vec<T>, key: impl Fn(&T) -> K) -> Vec<T> {
    items.sort_by_key(key);
    items
}

fn unit_order(unit: &Unit) -> (bool, u64) {
    match unit {
        Unit::Task(head, ..) => (false, head.id.seq()),
        Unit::Job(record, ..) => (true, record.id.seq()),
    }
}

impl Model {
    pub fn apply(&mut self, batch: &Batch) {
        for write in batch.jobs.iter().cloned() {
            let seq = write.id.seq();
            if let Some(record) = write.created {
                let plan = &write.plans[0].1;
                self.job_keys
                    .extend(plan.key.as_ref().map(|name| (key(plan.tenant(), name), Some(write.id))));
                self.jobs.insert(seq, (record, write.progress));
                self.last_job = self.last_job.max(seq);
            }
            let (record, progress) = self.jobs.get_mut(&seq).unwrap();
            *progress = write.progress;
            for (revision, plan) in write.plans {
                (record.revision, record.outline) = (revision, Arc::clone(&plan.outline));
                self.plans.insert((seq, revision), plan);
            }
        }
        for write in batch.tasks.iter().cloned() {
            let seq = write.id.seq();
            let in_plan = |head: &TaskHead, revision| {
                let member = head.member.unwrap();
                Arc::new(self.plans[&(member.job.seq(), revision)].spec(member.step))
            };
            if let Some(NewTask { head, source, item }) = write.created {
                let spec = match source {
                    Source::Own(spec) => spec,
                    Source::Plan(revision) => in_plan(&head, revision),
                };
                self.task_keys
                    .extend(spec.key.as_ref().map(|name| (key(&write.tenant, name), Some(write.id))));
                let parent = head.parent.map(|parent| parent.id);
                let origin = Origin { member: head.member, parent, item, firing: head.firing.clone() };
                let record = TaskRecord { id: head.id, spec, origin, submitted_at: head.submitted_at };
                let progress = write.progress.clone();
                self.tasks.insert(seq, TaskDetail { record, progress, archived: Vec::new(), output: None });
                self.heads.insert(seq, head);
                self.last_task = self.last_task.max(seq);
            }
            let task = self.tasks.get_mut(&seq).unwrap();
            task.progress = write.progress;
            task.archived.extend(write.archived);
            task.output = write.output.or(task.output.take());
            if let Some(revision) = write.revised {
                task.record.spec = in_plan(&self.heads[&seq], revision);
            }
        }
        for write in &batch.contexts {
            self.contexts.entry(write.task.seq()).or_default().apply(write);
        }
        self.requests
            .extend(batch.requests.iter().map(|request| (request.key.clone(), Some(request.clone()))));
        for entry in batch.entries.iter().cloned() {
            match entry.body {
                Some(body) => self.entries.insert((entry.kind, entry.name), body),
                None => self.entries.remove(&(entry.kind, entry.name)),
            };
        }
    }

    pub fn tour(&mut self, rule: &Retention) {
        let stays = |task: &TaskDetail| {
            task.progress.standing().is_live() || rule.spare_tasks.contains(&task.record.id.seq())
        };
        let young = |at: Option<_>| at.is_none_or(|at| at >= rule.finished_before);
        let pinned: BTreeSet<_> = self.tasks.values().filter(|task| stays(task)).filter_map(job_of).collect();
        self.jobs.retain(|seq, (record, progress)| {
            young(progress.finished_at) || pinned.contains(&record.id) || rule.spare_jobs.contains(seq)
        });
        let mut left = BTreeSet::new();
        self.tasks.retain(|&seq, task| {
            let has_parent = task.record.origin.parent.is_some_and(|parent| left.contains(&parent.seq()));
            let is_left = match job_of(task) {
                Some(job) => self.jobs.contains_key(&job.seq()),
                None => stays(task) || young(task.progress.finished_at) || has_parent,
            };
            is_left && left.insert(seq)
        });
        for (_, kept) in self.contexts.iter_mut().filter(|(seq, _)| !left.contains(seq)) {
            *kept = Kept::default();
        }
        self.task_keys.values_mut().for_each(|id| _ = id.take_if(|id| !self.tasks.contains_key(&id.seq())));
        self.job_keys.values_mut().for_each(|id| _ = id.take_if(|id| !self.jobs.contains_key(&id.seq())));
        self.requests
            .values_mut()
            .for_each(|known| _ = known.take_if(|known| known.at < rule.requests_before));
    }

    pub fn kept(&self, seq: u64) -> Kept {
        self.contexts.get(&seq).cloned().unwrap_or_default()
    }

    pub fn members(&self, job: JobId) -> impl Iterator<Item = &TaskDetail> {
        self.tasks.values().filter(move |task| job_of(task) == Some(job))
    }

    fn job_unit(&self, job: JobId) -> Unit {
        let (record, progress) = self.jobs[&job.seq()].clone();
        let members =
            self.members(job).map(|task| (self.heads[&task.record.id.seq()].clone(), task.progress.clone()));
        Unit::Job(record, progress, members.collect())
    }

    /// The tasks that `wanted` accepts, each by itself.
    fn units(&self, wanted: impl Fn(&TaskDetail) -> bool) -> Vec<Unit> {
        let unit = |TaskDetail { record, progress, .. }: &TaskDetail| {
            Unit::Task(
                self.heads[&record.id.seq()].clone(),
                record.spec.without_content().into(),
                progress.clone(),
            )
        };
        self.tasks.values().filter(|task| wanted(task)).map(unit).collect()
    }

    /// Reads the whole store in every way, and compares.
    pub async fn check(&self, store: &dyn Store) {
        self.check_loads(store).await;
        self.check_lookups(store).await;
        self.check_lists(store).await;
        self.check_jobs(store).await;
        self.check_contexts(store).await;
        self.check_families(store).await;
        assert_eq!(store.set_aside(), 0);
    }

    pub async fn check_loads(&self, store: &(impl EngineCalls + ?Sized)) {
        let recovery = store.recover().await.unwrap();
        assert_eq!((recovery.last_task, recovery.last_job), (self.last_task, self.last_job));
        assert_eq!(sorted(recovery.claimed, unit_order), self.units(|task| task.progress.standing().claimed));
        let entries = self.entries.clone().into_iter().map(|((kind, name), body)| Entry { kind, name, body });
        assert_eq!(recovery.entries, entries.collect::<Vec<_>>());
        let overtakers: Vec<_> =
            self.requests.values().flatten().filter(|known| known.overtook).cloned().collect();
        assert_eq!(sorted(recovery.overtakers, |request| request.key.clone()), overtakers);

        for (after, last) in [(0, self.last_task), (self.last_task / 3, self.last_task / 2)] {
            let (mut units, mut next) = (Vec::new(), Some(after));
            while let Some(after) = next {
                let page = store.reload_tasks(after, last).await.unwrap();
                units.extend(page.units);
                next = page.next;
            }
            let within = |task: &TaskDetail| (after + 1..=last).contains(&task.record.id.seq());
            assert_eq!(
                units,
                self.units(|task| within(task) && job_of(task).is_none() && !task.progress.state.is_final())
            );
        }
        let (mut units, mut next) = (Vec::new(), Some(0));
        while let Some(after) = next {
            let page = store.reload_jobs(after, self.last_job).await.unwrap();
            units.extend(page.units);
            next = page.next;
        }
        let running = self.jobs.values().filter(|(_, progress)| !progress.state.is_final());
        assert_eq!(units, running.map(|(record, _)| self.job_unit(record.id)).collect::<Vec<_>>());
    }

    pub async fn check_engine_lookups(&self, store: &(impl EngineCalls + ?Sized)) {
        self.check_answers(store).await;
        let chosen = |task: &TaskDetail| task.record.id.seq() % 7 == 1;
        let with_job = |task: &TaskDetail| task.record.id.seq() % 5 == 1;
        let range = self.last_task.saturating_sub(300)..self.last_task + 2;
        let lookup = Lookup {
            tasks: self.tasks.values().filter(|task| chosen(task)).map(|task| task.record.id).collect(),
            tasks_with_jobs: self
                .tasks
                .values()
                .filter(|task| with_job(task))
                .map(|task| task.record.id)
                .collect(),
            jobs: Vec::new(),
            task_keys: self.task_keys.keys().cloned().collect(),
            job_keys: self.job_keys.keys().cloned().collect(),
            requests: self.requests.keys().cloned().collect(),
            outputs: vec![range.clone()],
            contexts: Vec::new(),
            claimed: true,
        };
        let found = store.lookup(lookup).await.unwrap();
        let mut units = self.units(|task| chosen(task) || with_job(task) && job_of(task).is_none());
        let jobs: BTreeSet<_> =
            self.tasks.values().filter(|task| with_job(task)).filter_map(job_of).collect();
        units.extend(jobs.into_iter().map(|job| self.job_unit(job)));
        assert_eq!(sorted(found.units, unit_order), units);
        assert_eq!(sorted(found.task_keys, Clone::clone), present(&self.task_keys));
        assert_eq!(sorted(found.job_keys, Clone::clone), present(&self.job_keys));
        let requests: Vec<_> = self.requests.values().flatten().cloned().collect();
        assert_eq!(sorted(found.requests, |request| request.key.clone()), requests);
        assert_eq!(found.outputs, [Some(range.map(|seq| self.tasks.get(&seq)?.output.clone()).collect())]);
        let claimed = self.tasks.values().filter(|task| task.progress.standing().claimed);
        assert_eq!(found.claimed, claimed.map(|task| task.record.id).collect::<Vec<_>>());
    }

    pub async fn check_lookups(&self, store: &dyn Store) {
        self.check_engine_lookups(store).await;
        let (mut records, mut rest) =
            (Vec::new(), self.tasks.keys().copied().chain([0, u64::MAX]).collect::<Vec<_>>());
        while !rest.is_empty() {
            let read = store.records(rest, 300_000).await.unwrap();
            records.extend(read.found);
            rest = read.rest;
        }
        let expected: Vec<_> = self.tasks.values().map(|task| task.record.clone()).collect();
        assert_eq!(records, expected);
        for task in self.tasks.values().step_by(self.tasks.len() / 40 + 1) {
            assert_eq!(store.task(task.record.id).await.unwrap().as_ref(), Some(task));
            let (tenant, progress) = (task.record.spec.tenant_or_default().into(), task.progress.clone());
            let expected = TaskProgress { tenant, job: job_of(task), progress };
            assert_eq!(store.task_progress(task.record.id).await.unwrap(), Some(expected));
        }
    }
}
