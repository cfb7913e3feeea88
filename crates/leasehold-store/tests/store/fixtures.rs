//! Records and writes, as the engine would make them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use leasehold_model::{
    Digest, JobId, JobState, Json, Kept, Outcome, TaskId, TaskSpec, TaskState, Timestamp, WorkerId,
};
use leasehold_record::plan::Plan;
use leasehold_record::{
    AttemptEnd, AttemptRecord, Batch, CacheEntry, CacheKey, CacheLookup, CacheVerdict, CacheWrite, Filed,
    Grantee, JobProgress, JobRecord, JobWrite, Key, Member, NewTask, Origin, Parent, Progress, Receipt,
    RequestKey, RequestRecord, Source, TaskHead, TaskRecord, TaskWrite,
};
use leasehold_store::{JobFilter, QueueFilter, Retention, TaskFilter};
use leasehold_wire::Dial;

pub const SALT: u32 = 0x2345_6789;

pub fn task_id(seq: u64) -> TaskId {
    TaskId::new(seq, SALT)
}

pub fn job_id(seq: u64) -> JobId {
    JobId::new(seq, SALT)
}

pub fn at(millis: i64) -> Timestamp {
    Timestamp::from_millis(millis)
}

pub fn json(text: &str) -> Json {
    Json::from_text(text.to_owned()).unwrap()
}

pub fn spec(text: &str) -> Arc<TaskSpec> {
    serde_json::from_str(text).unwrap()
}

pub fn key(tenant: &str, key: &str) -> Key {
    Key { tenant: tenant.into(), key: key.into() }
}

pub fn record(seq: u64, spec_text: &str) -> TaskRecord {
    TaskRecord { id: task_id(seq), spec: spec(spec_text), origin: Origin::default(), submitted_at: at(1) }
}

pub fn plain(seq: u64) -> TaskRecord {
    record(seq, r#"{"kind": "k"}"#)
}

pub fn in_job(job: u64, mut record: TaskRecord) -> TaskRecord {
    record.origin.member = Some(Member { job: job_id(job), step: 0, index: Some(record.id.seq() as u32) });
    record
}

pub fn child_of(parent: u64, mut record: TaskRecord) -> TaskRecord {
    record.origin.parent = Some(task_id(parent));
    record
}

pub fn with_context(mut progress: Progress) -> Progress {
    progress.course.has_context = true;
    progress
}

pub fn attempt(number: u32, outcome: Option<Outcome>) -> AttemptRecord {
    let dial = Dial { incarnation: 3, number: 4 };
    AttemptRecord {
        number,
        secret: [number as u8; 16],
        worker: "worker".into(),
        poll: None,
        grantee: Some(Grantee { worker: WorkerId::from_bytes([9; 16]), dial }),
        ttl: Duration::from_secs(10),
        devices: BTreeMap::new(),
        started_at: at(2),
        is_ahead: false,
        stopping: None,
        end: outcome.map(|outcome| AttemptEnd {
            outcome,
            at: at(3),
            exit_code: None,
            error: None,
            admitted: outcome == Outcome::Lost,
            usage: None,
        }),
    }
}

pub fn ready() -> Progress {
    Progress::new(TaskState::Ready)
}

pub fn running() -> Progress {
    Progress { attempts: [attempt(1, None)].into(), ..Progress::new(TaskState::Running) }
}

pub fn succeeded(millis: i64) -> Progress {
    let attempts = vec![attempt(1, Some(Outcome::Succeeded))];
    Progress {
        attempts: attempts.into(),
        finished_at: Some(at(millis)),
        ..Progress::new(TaskState::Succeeded)
    }
}

pub fn create(record: TaskRecord, progress: Progress) -> TaskWrite {
    let write = change(&record, &progress, progress.clone());
    let TaskRecord { id, spec, origin: Origin { member, parent, item, firing }, submitted_at } = record;
    let weight = Some(spec.weight()).filter(|&weight| weight >= TaskHead::LIGHT).unwrap_or(0) as u32;
    let source = if member.is_some() { Source::Plan(1) } else { Source::Own(spec) };
    let parent = parent.map(|id| Parent { id, depth: 2 });
    let head = TaskHead { id, member, parent, firing, submitted_at, weight };
    TaskWrite { created: Some(NewTask { head, source, item }), before: None, ..write }
}

pub fn change(record: &TaskRecord, before: &Progress, progress: Progress) -> TaskWrite {
    TaskWrite {
        id: record.id,
        tenant: record.spec.tenant_or_default().into(),
        queue: record.spec.queue_or_default().into(),
        job: record.origin.member.map(|member| member.job),
        created: None,
        before: Some(before.standing()),
        progress,
        archived: Vec::new(),
        output: None,
        revised: None,
    }
}

pub fn tasks(writes: impl IntoIterator<Item = TaskWrite>) -> Batch {
    Batch { tasks: writes.into_iter().collect(), ..Batch::default() }
}

/// A finished task with an input of about this many bytes.
pub fn heavy(seq: u64, bytes: usize) -> Batch {
    let record = record(seq, &format!(r#"{{"kind": "k", "input": "{}"}}"#, "x".repeat(bytes)));
    tasks([create(record, succeeded(5))])
}

/// The rule that deletes what is older than this.
pub fn before(millis: i64) -> Retention {
    Retention {
        finished_before: at(millis),
        requests_before: at(millis),
        cache_before: at(millis),
        ..Retention::default()
    }
}

pub fn plan(job: &serde_json::Value) -> Arc<Plan> {
    Arc::new(Plan::of(&leasehold_model::read_json(job.to_string().as_bytes()).unwrap()).unwrap())
}

#[derive(Clone)]
pub struct NewJob {
    pub record: JobRecord,
    pub plan: Arc<Plan>,
}

impl NewJob {
    pub fn new(seq: u64, plan: Arc<Plan>) -> Self {
        let outline = Arc::clone(&plan.outline);
        Self {
            record: JobRecord { id: job_id(seq), outline, revision: 1, firing: None, submitted_at: at(1) },
            plan,
        }
    }

    /// One of its tasks.
    pub fn task(&self, seq: u64, step: u32, index: Option<u32>) -> TaskRecord {
        let item =
            index.and_then(|index| self.plan.contents[step as usize].items.get(index as usize).cloned());
        let origin =
            Origin { member: Some(Member { job: self.record.id, step, index }), item, ..Origin::default() };
        TaskRecord { id: task_id(seq), spec: Arc::new(self.plan.spec(step)), origin, submitted_at: at(1) }
    }

    /// The tasks that it has from its start, numbered from `first`.
    pub fn tasks(&self, first: u64) -> Vec<TaskRecord> {
        let places = (0..).zip(&self.plan.outline.steps).flat_map(|(position, step)| {
            (0..step.initial_tasks() as u32).map(move |index| (position, step.each.map(|_| index)))
        });
        (first..).zip(places).map(|(seq, (step, index))| self.task(seq, step, index)).collect()
    }

    /// The batch that makes it, running or finished.
    pub fn batch(&self, first: u64, progress: &Progress) -> Batch {
        let state = if progress.state.is_final() { JobState::Succeeded } else { JobState::Running };
        let jobs = vec![create_job(self.clone(), job_progress(state, 5))];
        Batch { jobs, ..tasks(self.tasks(first).into_iter().map(|task| create(task, progress.clone()))) }
    }
}

/// A job of one task.
pub fn job(seq: u64, tenant: &str, key: Option<&str>) -> NewJob {
    let (name, tasks) = (format!("job {seq}"), serde_json::json!({"step": {"run": "true"}}));
    let mut job =
        serde_json::json!({"name": name, "tenant": tenant, "meta": {"owner": "Zoë"}, "tasks": tasks});
    if let Some(key) = key {
        job["key"] = key.into();
    }
    NewJob::new(seq, plan(&job))
}

pub fn job_progress(state: JobState, millis: i64) -> JobProgress {
    JobProgress {
        state,
        cancelled: state == JobState::Cancelled,
        finished_at: state.is_final().then(|| at(millis)),
        ..JobProgress::running(None)
    }
}

pub fn create_job(NewJob { record, plan }: NewJob, progress: JobProgress) -> JobWrite {
    JobWrite { id: record.id, plans: vec![(record.revision, plan)], created: Some(record), progress }
}

pub fn request(id: &str, millis: i64) -> RequestRecord {
    RequestRecord {
        key: RequestKey { tenant: "default".into(), id: id.into() },
        digest: u64::MAX - 1,
        at: at(millis),
        overtook: false,
        receipt: Receipt::Tasks { first: task_id(1), count: 2, duplicates: vec![(1, task_id(9))] },
    }
}

pub fn every_task() -> TaskFilter {
    TaskFilter { limit: 1_000_000, most_bytes: usize::MAX, ..TaskFilter::default() }
}

pub fn every_job() -> JobFilter {
    JobFilter { limit: 1_000_000, most_bytes: usize::MAX, ..JobFilter::default() }
}

pub fn every_queue() -> QueueFilter {
    QueueFilter { limit: 1_000_000, ..QueueFilter::default() }
}

pub fn tree(number: u32) -> Digest {
    Digest::of(&number.to_le_bytes())
}

pub fn filed() -> Arc<Filed> {
    let key = Some(CacheKey { whole: tree(1), parts: vec![u64::MAX, 0], lineage: tree(2) });
    let lookup = Some(CacheLookup { key, verdict: CacheVerdict::Changed(task_id(1), vec![0, 4]) });
    Arc::new(Filed {
        offered: vec![(2, Kept::new(tree(3), 4, 5))],
        kept: Some(Kept::new(tree(6), 7, 1 << 40)),
        lookup,
        has_received: false,
    })
}

/// An entry whose key and whose tree both have this number.
pub fn cache_write(tenant: &str, number: u32, used_at: i64) -> CacheWrite {
    let (output, kept) = (Some(json("[1]")), Some(Kept::new(tree(number), 1, 2)));
    let entry = Some(CacheEntry { task: task_id(1), output, kept, parts: vec![3] });
    CacheWrite { tenant: tenant.into(), key: tree(number), used_at: at(used_at), entry }
}

pub fn trace() -> leasehold_record::Trace {
    leasehold_record::Trace {
        id: u128::MAX - 1,
        parent: u64::MAX - 2,
        flags: 3,
        began: at(4),
        waits_since: at(5),
    }
}
