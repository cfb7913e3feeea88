//! Writes what the engine would write. Making the batches counts towards the time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use leasehold_model::{JobId, Json, Outcome, TaskId, TaskSpec, TaskState, Timestamp, WorkerId};
use leasehold_record::{
    AttemptEnd, AttemptRecord, Batch, Epoch, Grantee, Member, NewTask, Progress, Source, TaskHead, TaskWrite,
};
use leasehold_store::{Retention, Store};
use leasehold_wire::Dial;

pub const BATCH: u64 = 1000;
/// The tenant and the queue of the oldest tasks.
pub const RARE: &str = "rare";

pub struct Load {
    pub store: Arc<dyn Store>,
    epoch: Epoch,
    last: u64,
}

impl Load {
    pub async fn open(location: &str) -> Self {
        let store = leasehold_store::open(location).await.unwrap();
        let epoch = store.register(&store.observe("bench").await.unwrap(), "bench").await.unwrap();
        Self { store, epoch, last: 0 }
    }

    pub const fn last(&self) -> u64 {
        self.last
    }

    pub async fn prune(&self, rule: Retention) {
        self.store.prune(self.epoch, rule).await.unwrap();
    }

    async fn commit(&self, tasks: Vec<TaskWrite>) {
        self.store.commit(self.epoch, Batch { tasks, ..Batch::default() }).await.unwrap();
    }

    /// A new task with an input of its own, of this many bytes.
    fn submit(&mut self, tenant: &str, queue: &str, bytes: usize, now: Timestamp) -> TaskWrite {
        self.last += 1;
        let mut spec = TaskSpec::default();
        (spec.kind, spec.tenant, spec.queue) =
            (Some("bench".into()), Some(tenant.into()), Some(queue.into()));
        let mut input = format!("\"{}", self.last);
        input.extend([&"x".repeat(bytes - input.len() - 1), "\""]);
        spec.input = Json::from_text(input).ok();
        let id = TaskId::new(self.last, 0);
        TaskWrite {
            id,
            tenant: tenant.into(),
            queue: queue.into(),
            job: None,
            created: Some(NewTask {
                head: TaskHead { id, member: None, parent: None, firing: None, submitted_at: now, weight: 0 },
                source: Source::Own(Arc::new(spec)),
                item: None,
            }),
            before: None,
            progress: Progress::new(TaskState::Ready),
            archived: Vec::new(),
            output: None,
            revised: None,
        }
    }

    /// Commits new tasks, then their leases, then their results.
    async fn run(&self, submits: Vec<TaskWrite>) {
        let (worker, now) = (Arc::<str>::from("worker-1"), Timestamp::now());
        let leases: Vec<_> = submits.iter().map(|submit| lease(submit, &worker, now)).collect();
        let results = leases.iter().map(|lease| result(lease, now)).collect();
        for batch in [submits, leases, results] {
            self.commit(batch).await;
        }
    }

    /// One task that never runs, and a batch of finished ones with a tenant, queue and job of their own.
    pub async fn start_history(&mut self) {
        let now = Timestamp::now();
        let waiting =
            TaskWrite { progress: Progress::new(TaskState::Waiting), ..self.submit(RARE, RARE, 64, now) };
        self.commit(vec![waiting]).await;
        let job = JobId::new(1, 0);
        let mut members: Vec<_> = (0..BATCH).map(|_| self.submit(RARE, RARE, 64, now)).collect();
        for member in &mut members {
            member.job = Some(job);
            member.created.as_mut().unwrap().head.member = Some(Member { job, step: 0, index: None });
        }
        self.run(members).await;
        self.finish(BATCH, 1).await;
    }

    pub async fn finish(&mut self, tasks: u64, tenants: u64) {
        let tenants: Vec<_> = (0..tenants).map(|number| format!("tenant-{number}")).collect();
        let mut tenants = tenants.iter().cycle();
        for _ in 0..tasks / BATCH {
            let now = Timestamp::now();
            let submits =
                (0..BATCH).map(|_| self.submit(tenants.next().unwrap(), "default", 64, now)).collect();
            self.run(submits).await;
        }
    }

    /// The median time of a commit, over tasks that each have three to themselves.
    pub async fn one_at_a_time(&mut self, tasks: usize) -> Duration {
        let mut times = Vec::new();
        for _ in 0..tasks {
            let (submit, start) = (self.submit("tenant-0", "default", 64, Timestamp::now()), Instant::now());
            self.run(vec![submit]).await;
            times.push(start.elapsed() / 3);
        }
        times.sort();
        times[tasks / 2]
    }

    pub async fn leave_ready(&mut self, tasks: u64) {
        for _ in 0..tasks / BATCH {
            let now = Timestamp::now();
            let submits = (0..BATCH).map(|_| self.submit("tenant-0", "default", 500, now)).collect();
            self.commit(submits).await;
        }
    }
}

fn next(last: &TaskWrite, progress: Progress) -> TaskWrite {
    TaskWrite {
        id: last.id,
        tenant: Arc::clone(&last.tenant),
        queue: Arc::clone(&last.queue),
        job: last.job,
        created: None,
        before: Some(last.progress.standing()),
        progress,
        archived: Vec::new(),
        output: None,
        revised: None,
    }
}

fn lease(submit: &TaskWrite, worker: &Arc<str>, now: Timestamp) -> TaskWrite {
    let attempt = AttemptRecord {
        number: 1,
        secret: rand::random(),
        worker: Arc::clone(worker),
        poll: None,
        grantee: Some(Grantee {
            worker: WorkerId::from_bytes([7; 16]),
            dial: Dial { incarnation: 1, number: 1 },
        }),
        ttl: Duration::from_secs(10),
        devices: BTreeMap::new(),
        started_at: now,
        is_ahead: false,
        stopping: None,
        end: None,
    };
    next(submit, Progress { attempts: [attempt].into(), ..Progress::new(TaskState::Running) })
}

fn result(lease: &TaskWrite, now: Timestamp) -> TaskWrite {
    let mut progress =
        Progress { state: TaskState::Succeeded, finished_at: Some(now), ..lease.progress.clone() };
    progress.attempts[0].end = Some(AttemptEnd {
        outcome: Outcome::Succeeded,
        at: now,
        exit_code: None,
        error: None,
        admitted: false,
        usage: None,
    });
    TaskWrite { output: Some(Json::default()), ..next(lease, progress) }
}
