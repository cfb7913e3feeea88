//! A model of the store: the contract that both databases keep, and the ways in which it fails.

mod calls;
mod contexts;
mod files;
mod reads;
mod retention;
mod schedules;
mod service;
mod writes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use leasehold_model::{Cache, Digest, JobId, Json, Rate, TaskId, TaskSpec, TaskState, Token, code};
use leasehold_record::outline::{Step, Trigger};
use leasehold_record::plan::Plan;
use leasehold_record::{
    AttemptRecord, CacheEntry, CacheVerdict, EntryKind, Expiry, HookRecord, JobProgress, JobRecord, Key,
    Parent, Progress, RequestKey, RequestRecord, Seat, TaskRecord, TreeUser,
};

pub use self::contexts::ContextRow;
pub use self::schedules::ScheduleRow;
pub use self::service::{Mishap, Query, Service};

#[derive(Clone)]
pub struct TaskRow {
    pub record: TaskRecord,
    pub progress: Progress,
    pub archived: Vec<AttemptRecord>,
    pub output: Option<Json>,
    pub weight: u32,
    pub parent: Option<Parent>,
}

impl TaskRow {
    pub fn id(&self) -> TaskId {
        self.record.id
    }

    pub fn spec(&self) -> &TaskSpec {
        &self.record.spec
    }

    pub fn job(&self) -> Option<JobId> {
        self.record.origin.member.map(|member| member.job)
    }

    pub fn is_exclusive(&self) -> bool {
        self.spec().exclusive == Some(true)
    }

    /// Whether it has ended without success, and with this code.
    pub fn has_failed_with(&self, code: &str) -> bool {
        self.progress.error.as_ref().is_some_and(|error| error.code == code)
    }

    pub fn is_cached(&self) -> bool {
        matches!(self.progress.cache_verdict(), Some(CacheVerdict::Hit(_)))
    }

    /// Whether it may not start before the cache has been asked.
    pub fn awaits_cache(&self) -> bool {
        self.spec().cache.is_some_and(|cache| cache != Cache::Off) && self.progress.cache_verdict().is_none()
    }

    pub fn is_left_out(&self) -> bool {
        self.progress.state == TaskState::Skipped && self.has_failed_with(code::CONDITION)
    }

    /// Whether it has ended in a way that holds nothing up.
    pub fn has_passed(&self) -> bool {
        self.progress.state == TaskState::Succeeded || self.is_left_out()
    }

    /// Its position among the items of its step.
    pub fn index(&self) -> Option<u32> {
        self.record.origin.member?.index
    }

    pub fn attempts(&self) -> impl Iterator<Item = &AttemptRecord> {
        self.archived.iter().chain(&self.progress.attempts)
    }

    pub fn attempt(&self, number: u32) -> Option<&AttemptRecord> {
        self.attempts().find(|attempt| attempt.number == number)
    }

    pub fn token(&self, attempt: &AttemptRecord) -> Token {
        Token { task: self.id(), attempt: attempt.number, secret: attempt.secret }
    }
}

pub struct JobRow {
    pub record: JobRecord,
    pub progress: JobProgress,
    pub members: Vec<u64>,
    /// By revision.
    pub plans: BTreeMap<u32, Arc<Plan>>,
}

impl JobRow {
    /// The latest revision of its plan.
    pub fn plan(&self) -> &Plan {
        &self.plans[&self.record.revision]
    }
}

/// The durable state.
#[derive(Default)]
pub struct Store {
    pub seat: Seat,
    /// The cursor of the last event. The events themselves are judged commit by commit.
    pub last_event: u64,
    pub tasks: BTreeMap<u64, TaskRow>,
    pub jobs: BTreeMap<u64, JobRow>,
    contexts: BTreeMap<u64, ContextRow>,
    /// The tasks that are unfinished or claimed.
    live: BTreeSet<u64>,
    task_keys: BTreeMap<Key, TaskId>,
    job_keys: BTreeMap<Key, JobId>,
    pub requests: BTreeMap<RequestKey, RequestRecord>,
    entries: BTreeMap<(EntryKind, String), String>,
    uses: BTreeMap<TreeUser, Vec<Digest>>,
    cache: BTreeMap<(Arc<str>, Digest), CacheEntry>,
    /// When retention is to look at each task or job that goes out of its turn.
    pub expiries: Vec<Expiry>,
    /// The tasks and the jobs that retention has deleted. Their rows stay for the checkers, and no server finds them.
    deleted_tasks: BTreeSet<u64>,
    deleted_jobs: BTreeSet<u64>,
    /// How many of those have gone at the end of the server's `retain`.
    pub aged_out: u64,
}

impl Store {
    pub fn task(&self, id: TaskId) -> Option<&TaskRow> {
        self.tasks.get(&id.seq()).filter(|row| row.id() == id)
    }

    pub fn job(&self, id: JobId) -> Option<&JobRow> {
        self.jobs.get(&id.seq()).filter(|row| row.record.id == id)
    }

    /// The step of its job that a task belongs to.
    pub fn step_of(&self, row: &TaskRow) -> Option<&Step> {
        let member = row.record.origin.member?;
        Some(&self.job(member.job)?.record.outline.steps[member.step as usize])
    }

    pub fn is_cleanup(&self, row: &TaskRow) -> bool {
        self.step_of(row).is_some_and(|step| step.trigger == Trigger::Cleanup)
    }

    /// The attempt that this token is the proof of.
    pub fn attempt(&self, token: Token) -> Option<&AttemptRecord> {
        self.task(token.task)?.attempt(token.attempt).filter(|attempt| attempt.secret == token.secret)
    }

    /// The task and the attempt of a token that is known to be stored.
    pub fn lease(&self, token: Token) -> (&TaskRow, &AttemptRecord) {
        self.task(token.task).zip(self.attempt(token)).expect("the token is stored")
    }

    /// Whether a lease was granted ahead, and has neither started nor ended.
    pub fn waits_for_slot(&self, token: Token) -> bool {
        self.attempt(token).is_some_and(|attempt| attempt.is_ahead && attempt.end.is_none())
    }

    pub fn live(&self) -> impl Iterator<Item = &TaskRow> {
        self.live.iter().map(|seq| &self.tasks[seq])
    }

    pub fn open_attempts(&self) -> impl Iterator<Item = (&TaskRow, &AttemptRecord)> {
        self.live().flat_map(|row| row.progress.open_attempts().map(move |attempt| (row, attempt)))
    }

    pub fn members<'a>(&'a self, job: &'a JobRow) -> impl Iterator<Item = &'a TaskRow> {
        job.members.iter().map(|seq| &self.tasks[seq])
    }

    pub fn hooks(&self) -> impl Iterator<Item = HookRecord> {
        let stored = self.entries.iter().filter(|((kind, _), _)| *kind == EntryKind::Hook);
        stored.map(|(_, body)| serde_json::from_str(body).expect("a hook is stored as JSON"))
    }

    pub fn drained(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().filter(|(kind, _)| *kind == EntryKind::Drain).map(|(_, name)| &**name)
    }

    pub fn is_drained(&self, worker: &str) -> bool {
        self.drained().any(|name| name == worker)
    }

    pub fn is_paused(&self, queue: &str) -> bool {
        self.entries.contains_key(&(EntryKind::Pause, queue.into()))
    }

    /// What a limit allows. One that is not set allows one at a time.
    pub fn limit(&self, name: &str) -> (Option<u32>, Option<Rate>) {
        let Some(body) = self.entries.get(&(EntryKind::Limit, name.into())) else { return (Some(1), None) };
        let body: serde_json::Value = serde_json::from_str(body).expect("an entry is JSON");
        let rate = body["rate"].as_str().and_then(|rate| rate.parse().ok());
        (body["concurrency"].as_u64().map(|most| most as u32), rate)
    }

    /// Cuts the stored setting of a limit short.
    pub fn damage_limit(&mut self, name: &str) {
        self.entries.entry((EntryKind::Limit, name.into())).or_default().truncate(5);
    }

    /// How many open attempts count against a limit.
    pub fn holders_of(&self, limit: &String) -> u32 {
        self.open_attempts().filter(|(row, _)| row.spec().limits.contains(limit)).count() as u32
    }
}
