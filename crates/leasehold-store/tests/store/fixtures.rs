//! Records and writes, as the engine would make them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use leasehold_model::{
    JobId, JobState, Json, Outcome, TaskId, TaskSpec, TaskState, Timestamp, When, WorkerId,
};
use leasehold_record::plan::{Plan, Step, Trigger};
use leasehold_record::{
    AttemptEnd, AttemptRecord, Batch, Holder, JobProgress, JobRecord, JobWrite, Key, Member, Origin,
    Progress, Receipt, RequestKey, RequestRecord, TaskRecord, TaskWrite,
};
use leasehold_store::TaskFilter;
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

pub fn attempt(number: u32, outcome: Option<Outcome>) -> AttemptRecord {
    let dial = Dial { incarnation: 3, number: 4 };
    AttemptRecord {
        number,
        secret: [number as u8; 16],
        worker: "worker".into(),
        holder: Some(Holder { worker: WorkerId::from_bytes([9; 16]), dial }),
        ttl: Duration::from_secs(10),
        devices: BTreeMap::new(),
        started_at: at(2),
        stopping: None,
        end: outcome.map(|outcome| AttemptEnd {
            outcome,
            at: at(3),
            exit_code: None,
            error: None,
            admitted: outcome == Outcome::Lost,
        }),
    }
}

pub fn ready() -> Progress {
    Progress::new(TaskState::Ready)
}

pub fn running() -> Progress {
    Progress { attempts: vec![attempt(1, None)], ..Progress::new(TaskState::Running) }
}

pub fn succeeded(millis: i64) -> Progress {
    let attempts = vec![attempt(1, Some(Outcome::Succeeded))];
    Progress { attempts, finished_at: Some(at(millis)), ..Progress::new(TaskState::Succeeded) }
}

pub fn create(record: TaskRecord, progress: Progress) -> TaskWrite {
    let write = change(&record, &progress, progress.clone());
    TaskWrite { created: Some(record), before: None, ..write }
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

pub fn job(seq: u64, tenant: &str, key: Option<&str>) -> JobRecord {
    let spec = spec(r#"{"name": "step", "run": "true"}"#);
    let plan = Plan {
        name: Some(format!("job {seq}")),
        tenant: tenant.into(),
        key: key.map(Into::into),
        meta: BTreeMap::from([("owner".into(), "Zoë".into())]),
        steps: vec![Step { spec, needs: Vec::new(), trigger: Trigger::Needs(When::Succeeded), each: None }],
    };
    JobRecord { id: job_id(seq), plan: Arc::new(plan), firing: None, submitted_at: at(1) }
}

pub fn job_progress(state: JobState, millis: i64) -> JobProgress {
    JobProgress {
        state,
        cancelled: state == JobState::Cancelled,
        finished_at: state.is_final().then(|| at(millis)),
    }
}

pub fn create_job(record: JobRecord, progress: JobProgress) -> JobWrite {
    JobWrite { id: record.id, created: Some(record), progress, revised: None }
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
    TaskFilter { limit: 1_000_000, ..TaskFilter::default() }
}
