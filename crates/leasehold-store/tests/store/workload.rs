//! A seeded random workload, after which every read must agree with the model.

use std::collections::BTreeMap;
use std::sync::Arc;

use leasehold_model::{JobState, Outcome, Saved, SavedKind, TaskId, TaskState};
use leasehold_record::plan::Plan;
use leasehold_record::{
    Batch, ContextWrite, Course, EntryKind, EntryWrite, JobWrite, Progress, RequestRecord, Suspension,
    TaskRecord, TaskWrite,
};
use leasehold_store::Retention;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::engine_calls::take_seat;
use crate::fixtures::*;
use crate::kept::{Edit, ODD_NAMES};
use crate::model::Model;
use crate::place::{Place, URL};
use crate::simulated::{EngineCalls, Simulated};

const QUEUES: [&str; 3] = ["default", "gpu", "ü"];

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
        workload.model.tour(&rule);
        assert!(workload.model.tasks.len() < before);
        store.tour(&rule).await;
        // The children of a job's task may have been passed before the job was emptied.
        store.tour(&rule).await;
        if round == 1 {
            drop(store);
            store = place.activate().await;
        }
        workload.model.check(&*store).await;
    }
}

/// It has no retention: no simulation lasts as long as history is kept.
#[tokio::test]
async fn the_simulated_store_agrees_with_the_same_writes() {
    let mut workload = Workload { random: ChaCha8Rng::seed_from_u64(7), model: Model::default(), now: 0 };
    let store = Simulated::default();
    let epoch = take_seat(&store, URL).await;
    for commits in [0, 270, 270] {
        for _ in 0..commits {
            let batch = workload.batch();
            workload.model.apply(&batch);
            store.commit(epoch, batch).await.unwrap();
        }
        workload.model.check_loads(&store).await;
        workload.model.check_engine_lookups(&store).await;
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
            attempts: [attempt(number, (!open).then_some(outcome))].into(),
            losses: self.pick(&[0, 1]),
            finished_at: state.is_final().then(|| at(self.now)),
            ..Progress::new(state)
        }
    }

    fn course(&mut self, number: u32) -> Course {
        let topics = vec![self.pick(&ODD_NAMES).into()];
        let suspension =
            Suspension { topics, children: vec![7, 9, 1 << 40], spare: 1, is_postponed: self.one_in(2) };
        Course {
            deadline: self.one_in(2).then(|| at(self.now + 5)),
            suspension: self.one_in(2).then(|| Arc::new(suspension)),
            suspensions: number / 2,
            last_suspended: number - 1,
            trace: number.is_multiple_of(2).then(|| Arc::new(trace())),
            has_context: self.one_in(2),
            has_saved: self.one_in(2),
            has_children: self.one_in(2),
            passes_down: self.one_in(10),
            filed: self.one_in(4).then(filed),
            keeps_turn: self.one_in(2),
            is_unjudged: self.one_in(2),
            has_outdated_message: self.one_in(2),
            has_place: self.one_in(2),
        }
    }

    fn changed_context(&mut self, task: TaskId) -> ContextWrite {
        let mut edit = Edit::new(task, self.model.kept(task.seq()));
        if self.one_in(6) {
            edit.forget_all();
            if self.one_in(2) {
                return edit.take_write();
            }
        }
        edit.forget(self.pick(&ODD_NAMES));
        let numbers: Vec<u64> = edit.kept.mailbox.keys().copied().filter(|_| self.one_in(3)).collect();
        numbers.into_iter().for_each(|number| edit.take(number));
        for name in ODD_NAMES {
            let value = (!self.one_in(4)).then(|| json(&self.value()));
            let kind =
                self.pick(&[SavedKind::Value, SavedKind::Value, SavedKind::Receiving, SavedKind::Message]);
            match self.random.random_range(0..5) {
                0 | 1 => edit.save(Saved::new(name.into(), kind, 1, at(self.now)).with_value(value)),
                2 => edit.send(name, value),
                3 => edit.emit(json(&self.value())),
                _ => {}
            }
        }
        edit.take_write()
    }

    /// The fields of a spec that are its content, small or large.
    fn content(&mut self) -> Value {
        let mut fields = json!({});
        for field in ["input", "env", "meta"] {
            if self.one_in(3) {
                let text: Value = serde_json::from_str(&self.value()).unwrap();
                fields[field] = json!({self.pick(&["A", "B"]): text});
            }
        }
        fields
    }

    fn new_task(&mut self, seq: u64, tenant: &str) -> TaskRecord {
        let mut spec = self.content();
        (spec["run"], spec["tenant"]) = (format!("echo {}", self.value()).into(), tenant.into());
        spec["queue"] = self.pick(&QUEUES).into();
        if self.one_in(8) {
            spec["key"] = format!("k{seq}").into();
        }
        let task = record(seq, &spec.to_string());
        // Few tasks have children, so that each has several.
        match self.model.tasks.range(..seq / 100 * 100).next_back() {
            Some((&parent, _)) if self.random.random_ratio(1, 5) => child_of(parent, task),
            _ => task,
        }
    }

    /// Every revision of a job has the same graph and queues, and other content.
    fn plan(&mut self, seq: u64, tenant: &str) -> Arc<Plan> {
        let mut defaults = self.content();
        (defaults["run"], defaults["queue"]) =
            (format!("echo {}", self.now).into(), QUEUES[seq as usize % 3].into());
        let mut tasks = json!({"first": self.content(), "many": self.content()});
        (tasks["many"]["needs"], tasks["many"]["queue"]) = ("first".into(), "gpu".into());
        tasks["many"]["each"] = (0..seq % 5).map(|_| self.value()).collect();
        let mut job =
            json!({"tenant": tenant, "meta": {"m": self.value()}, "defaults": defaults, "tasks": tasks});
        if seq.is_multiple_of(2) {
            job["deadline"] = "90m".into();
            job["key"] = format!("k{seq}").into();
        }
        plan(&job)
    }

    fn changed_task(&mut self) -> Option<TaskWrite> {
        let near = self.model.last_task.saturating_sub(self.random.random_range(..60_u64));
        let from = if self.one_in(4) { self.random.random_range(..=self.model.last_task) } else { near };
        // A few tasks change again and again.
        let from = if self.one_in(3) { from / 50 * 50 } else { from };
        let task = self.model.tasks.range(from..).next()?.1.clone();
        let number = task.progress.attempts.last().map_or(1, |attempt| attempt.number + 1);
        let mut write = change(&task.record, &task.progress, self.progress(number));
        if self.one_in(2) {
            write.progress.course = self.course(number);
        }
        write.progress.course.has_context |= task.progress.course.has_context;
        write.archived = task.progress.attempts.into();
        write.output = self.one_in(2).then(|| json(&self.value()));
        write.progress.output_weight = self.pick(&[0, 5000]);
        if let Some(job) = write.job.filter(|_| self.one_in(3)) {
            write.revised = Some(self.model.jobs[&job.seq()].0.revision);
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
        for write in writes.values().filter(|write| write.progress.course.has_context) {
            batch.contexts.push(self.changed_context(write.id));
        }
        let tenant = self.pick(&["default", "a", "b"]);
        let job_seq = self.one_in(8).then_some(self.model.last_job + 1);
        let first = self.model.last_task + if self.one_in(100) { 40_000 } else { self.pick(&[1, 1, 1, 70]) };
        let job = job_seq.map(|seq| NewJob::new(seq, self.plan(seq, tenant)));
        let new = match &job {
            Some(job) => job.tasks(first),
            None => (first..first + self.pick(&[1, 1, 1, 1, 2, 2, 3, 12]))
                .map(|seq| self.new_task(seq, tenant))
                .collect(),
        };
        for task in new {
            let progress = if self.one_in(3) { ready() } else { self.progress(1) };
            writes.insert(task.id, create(TaskRecord { submitted_at: at(self.now), ..task }, progress));
        }
        batch.tasks = writes.into_values().collect();

        let some_job = self.random.random_range(..=self.model.last_job);
        if let Some((record, _)) = self.model.jobs.get(&some_job).cloned() {
            let mut progress = job_progress(self.pick(JobState::ALL), self.now);
            (progress.deadline, progress.expired) = (self.one_in(2).then(|| at(self.now)), self.one_in(4));
            let edits = 1..=self.pick(&[0, 0, 0, 1, 2]);
            let plans = edits
                .map(|nth| (record.revision + nth, self.plan(some_job, record.outline.tenant())))
                .collect();
            batch.jobs.push(JobWrite { id: record.id, created: None, progress, plans });
        }
        batch.jobs.extend(job.map(|job| create_job(job, job_progress(JobState::Running, 0))));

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
            cache_before: at(self.now - 1500),
            spare_tasks: self.model.tasks.keys().copied().step_by(11).collect(),
            spare_jobs: self.model.jobs.keys().copied().step_by(5).collect(),
            ..Retention::default()
        }
    }
}
