//! A seeded random workload, after which every read must agree with the model.

use std::collections::BTreeMap;
use std::sync::Arc;

use leasehold_model::{JobState, Outcome, TaskState};
use leasehold_record::{Batch, EntryKind, EntryWrite, JobWrite, Progress, RequestRecord, TaskWrite};
use leasehold_store::Retention;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::fixtures::*;
use crate::model::Model;
use crate::place::Place;

on_every_database!(every_read_agrees_with_the_writes_through_folds_retention_and_restarts);

/// Enough commits for several folds, over sequence numbers that cross several spans.
async fn every_read_agrees_with_the_writes_through_folds_retention_and_restarts(place: &Place) {
    let mut workload = Workload { random: ChaCha8Rng::seed_from_u64(7), model: Model::default(), now: 0 };
    let mut store = place.activate().await;
    workload.model.check(&*store).await;
    for round in 1..=2 {
        for _ in 0..270 {
            let batch = workload.batch();
            workload.model.apply(&batch);
            store.write(batch).await;
        }
        workload.model.check(&*store).await;
        let rule = workload.retention();
        let before = workload.model.tasks.len();
        workload.model.sweep(&rule);
        assert!(workload.model.tasks.len() < before);
        store.sweep(&rule).await;
        if round == 1 {
            drop(store);
            store = place.activate().await;
        }
        workload.model.check(&*store).await;
    }
}

struct Workload {
    random: ChaCha8Rng,
    model: Model,
    now: i64,
}

impl Workload {
    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.random.random_range(..items.len())]
    }

    fn one_in(&mut self, odds: u32) -> bool {
        self.random.random_ratio(1, odds)
    }

    fn value(&mut self) -> String {
        let len = self.pick(&[0, 1, 1, 1, 20, 20, 300, 9000]);
        format!("\"{}\"", self.pick(&["x", "y"]).repeat(len))
    }

    fn progress(&mut self, number: u32) -> Progress {
        let state = if self.one_in(2) { TaskState::Succeeded } else { self.pick(TaskState::ALL) };
        let outcome = self.pick(&[Outcome::Failed, Outcome::Lost, Outcome::Succeeded]);
        let open = state == TaskState::Running || self.one_in(30);
        Progress {
            attempts: vec![attempt(number, (!open).then_some(outcome))],
            losses: self.pick(&[0, 1]),
            finished_at: state.is_final().then(|| at(self.now)),
            ..Progress::new(state)
        }
    }

    fn new_task(&mut self, seq: u64, job: Option<u64>, tenant: &str) -> TaskWrite {
        let queue = self.pick(&["default", "gpu", "ü"]);
        let input = if self.one_in(2) { format!(r#", "input": {}"#, self.value()) } else { String::new() };
        let key = if self.one_in(8) { format!(r#", "key": "k{seq}""#) } else { String::new() };
        let mut task =
            record(seq, &format!(r#"{{"kind": "k", "tenant": "{tenant}", "queue": "{queue}"{input}{key}}}"#));
        task.submitted_at = at(self.now);
        if let Some(job) = job {
            task = in_job(job, task);
            task.origin.item = Some(json(&self.value()));
        }
        let progress = if self.one_in(3) { ready() } else { self.progress(1) };
        create(task, progress)
    }

    fn changed_task(&mut self) -> Option<TaskWrite> {
        let near = self.model.last_task.saturating_sub(self.random.random_range(..60_u64));
        let from = if self.one_in(4) { self.random.random_range(..=self.model.last_task) } else { near };
        let task = self.model.tasks.range(from..).next()?.1.clone();
        let number = task.progress.attempts.last().map_or(1, |attempt| attempt.number + 1);
        let mut write = change(&task.record, &task.progress, self.progress(number));
        write.archived = task.progress.attempts;
        write.output = self.one_in(2).then(|| json(&self.value()));
        if self.one_in(10) {
            let mut spec = (*task.record.spec).clone();
            (spec.retries, spec.input) = (Some(number), self.one_in(2).then(|| json(&self.value())));
            write.revised = Some(Arc::new(spec));
        }
        Some(write)
    }

    fn batch(&mut self) -> Batch {
        self.now += 10;
        let mut writes = BTreeMap::new();
        for _ in 0..self.random.random_range(0..6) {
            writes.extend(self.changed_task().map(|write| (write.id, write)));
        }
        let mut batch = Batch::default();
        let tenant = self.pick(&["default", "a", "b"]);
        let job_seq = self.one_in(8).then_some(self.model.last_job + 1);
        let first = self.model.last_task + if self.one_in(100) { 40_000 } else { self.pick(&[1, 1, 1, 70]) };
        for seq in first..first + self.pick(&[1, 1, 1, 1, 2, 2, 3, 12]) {
            writes.insert(task_id(seq), self.new_task(seq, job_seq, tenant));
        }
        batch.tasks = writes.into_values().collect();

        let some_job = self.random.random_range(..=self.model.last_job);
        if let Some((record, _)) = self.model.jobs.get(&some_job).cloned() {
            let progress = job_progress(self.pick(JobState::ALL), self.now);
            let mut plan = (*record.plan).clone();
            plan.steps[0].spec = spec(&format!(r#"{{"name": "step", "run": "echo {}"}}"#, self.now));
            let revised = self.one_in(4).then(|| Arc::new(plan));
            batch.jobs.push(JobWrite { id: record.id, created: None, progress, revised });
        }
        if let Some(seq) = job_seq {
            let record = job(seq, tenant, self.one_in(2).then(|| format!("k{seq}")).as_deref());
            batch.jobs.push(create_job(record, job_progress(JobState::Running, 0)));
        }

        let id = format!("r{}", self.random.random_range(0..400));
        batch.requests.push(RequestRecord { overtook: self.one_in(10), ..request(&id, self.now) });
        let (kind, name) = (self.pick(EntryKind::ALL), self.pick(&["a", "b", "ü"]).to_owned());
        batch.entries.push(EntryWrite { kind, name, body: (!self.one_in(3)).then(|| self.value()) });
        batch
    }

    fn retention(&mut self) -> Retention {
        Retention {
            finished_before: at(self.now - 700),
            requests_before: at(self.now - 1500),
            spare_tasks: self.model.tasks.keys().copied().step_by(11).collect(),
            spare_jobs: self.model.jobs.keys().copied().step_by(5).collect(),
        }
    }
}
