//! Inputs that name something not in memory, and wait for a read of the store.
//!
//! One lookup is under way at a time, for those who were waiting when it was asked for. It is an effect, so
//! it sees every write made before that. But the engine goes on while the store reads, so the answer may be
//! out of date when it comes. The **overlay** has what has happened since, and is laid over the answer:
//!
//! 1. A submit with the key `k` waits, and the store is asked for `k` and, for a cancel, for task 9.
//! 2. The store reads that `k` is free and that task 9 is ready.
//! 3. The reload brings task 9, which runs, succeeds and leaves memory. The overlay notes that.
//! 4. The answer comes. Loading its task 9 would run that task again, so it is dropped, and the cancel waits
//!    for the next lookup. The submit makes task 12, and the overlay notes that `k` names it.
//! 5. A second submit with `k`, which waited for the same answer, finds task 12 there.
//!
//! A submit with a key is carried out only on the answer to a lookup, so no key is taken unnoticed.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use leasehold_model::{JobId, TaskId};
use leasehold_record::{Found, Key, Lookup, RequestKey, RequestRecord, Unit};

use super::submit::{job_key, task_key};
use super::task::MEMBER_BYTES;
use super::{Engine, UnitKey};
use crate::{Caller, Request, RequestId, Sent, StoreCall};

// Every keyed submit waits for the lookup under way, so one lookup takes only this much of what is costly.
const EXPANSIONS_PER_LOOKUP: usize = 16;
const LIST_BYTES_PER_LOOKUP: u64 = 4 << 20;
const KEYS_PER_LOOKUP: usize = 10_000;
/// A submit with no more keys than this never waits for a later lookup.
const FEW_KEYS: usize = 100;
/// After a heavy batch, this many lookups are for small requests alone: the one that was asked for before its
/// commit, and the one for those that came during it. So a keyed submit waits for one heavy batch, however
/// many follow each other.
const LIGHT_LOOKUPS: u8 = 2;

#[derive(Default)]
struct Waiting {
    requests: Vec<(Caller, Request)>,
    /// Steps, by job and position, that fan out over an output.
    expansions: Vec<(u64, u32)>,
    /// Tasks that the sweep found claimed in the store, and missing from memory.
    missing: Vec<TaskId>,
    sweep: bool,
}

impl Waiting {
    fn is_empty(&self) -> bool {
        self.requests.is_empty() && self.expansions.is_empty() && self.missing.is_empty() && !self.sweep
    }
}

#[derive(Default)]
struct Overlay {
    task_keys: HashMap<Key, TaskId>,
    job_keys: HashMap<Key, JobId>,
    requests: HashMap<RequestKey, RequestRecord>,
    evicted: HashSet<UnitKey>,
}

#[derive(Default)]
pub(super) struct Lookups {
    next: Waiting,
    under_way: Waiting,
    /// Present from when a lookup is asked for until its answer has been acted on.
    overlay: Option<Overlay>,
    /// How many of the [`LIGHT_LOOKUPS`] are still to be answered.
    light_left: u8,
}

impl Lookups {
    pub(super) fn note_heavy_batch(&mut self) {
        self.light_left = LIGHT_LOOKUPS;
    }

    pub(super) fn note_eviction(&mut self, unit: UnitKey) {
        if let Some(overlay) = &mut self.overlay {
            overlay.evicted.insert(unit);
        }
    }

    pub(super) fn note_request(&mut self, record: &RequestRecord) {
        if let Some(overlay) = &mut self.overlay {
            overlay.requests.insert(record.key.clone(), record.clone());
        }
    }

    pub(super) fn note_task_key(&mut self, key: Key, id: TaskId) {
        self.overlay
            .as_mut()
            .expect("a key is taken only on the answer to a lookup")
            .task_keys
            .insert(key, id);
    }

    pub(super) fn note_job_key(&mut self, key: Key, id: JobId) {
        self.overlay
            .as_mut()
            .expect("a key is taken only on the answer to a lookup")
            .job_keys
            .insert(key, id);
    }

    pub(super) fn request(&self, key: &RequestKey) -> Option<&RequestRecord> {
        self.overlay.as_ref()?.requests.get(key)
    }

    pub(super) fn task_with_key(&self, key: &Key) -> Option<TaskId> {
        self.overlay.as_ref()?.task_keys.get(key).copied()
    }

    pub(super) fn job_with_key(&self, key: &Key) -> Option<JobId> {
        self.overlay.as_ref()?.job_keys.get(key).copied()
    }

    /// The tasks and jobs that the lookup under way is to bring into memory.
    pub(super) fn targets_under_way(&self) -> impl Iterator<Item = UnitKey> {
        self.under_way.requests.iter().filter_map(|(_, request)| target(request)).map(|target| match target {
            Target::Task(id) | Target::TaskWithJob(id) => UnitKey::Task(id.seq()),
            Target::Job(id) => UnitKey::Job(id.seq()),
        })
    }

    pub(super) fn wait(&mut self, caller: Caller, request: Request) {
        self.next.requests.push((caller, request));
    }

    pub(super) fn ask_for_items(&mut self, job: u64, step: u32) {
        self.next.expansions.push((job, step));
    }

    /// The steps whose lists are being read, or are about to be.
    pub(super) fn expansions(&self) -> impl Iterator<Item = (u64, u32)> {
        self.next.expansions.iter().chain(&self.under_way.expansions).copied()
    }

    pub(super) fn ask_for_claims(&mut self) {
        self.next.sweep = true;
    }

    /// Takes the requests for the next lookup: all that are cheap, and the first of those that are costly.
    fn take_requests(&mut self) -> Vec<(Caller, Request)> {
        let (mut one_job, mut all_keys) = (None, 0);
        let goes = |(_, request): &mut (Caller, Request)| match (&*request, target(request)) {
            (Request::Submit(specs, _), _) => {
                let keys = specs.iter().filter(|spec| spec.key.is_some()).count();
                let fits = keys <= FEW_KEYS || all_keys < KEYS_PER_LOOKUP;
                all_keys += keys;
                fits
            }
            // A job may have 100,000 tasks to read.
            (_, Some(job @ (Target::TaskWithJob(_) | Target::Job(_)))) => *one_job.get_or_insert(job) == job,
            _ => true,
        };
        self.next.requests.extract_if(.., goes).collect()
    }
}

/// The one task or job that a request is about.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Target {
    Task(TaskId),
    TaskWithJob(TaskId),
    Job(JobId),
}

fn target(request: &Request) -> Option<Target> {
    match request {
        Request::Cancel(id) => Some(Target::Task(*id)),
        Request::Report(report) => Some(Target::Task(report.token.task)),
        Request::Retry(id) => Some(Target::TaskWithJob(*id)),
        Request::Confined(_, request) => target(request),
        Request::CancelJob(id) | Request::RetryJob(id, _) => Some(Target::Job(*id)),
        _ => None,
    }
}

fn maybe_repeated(id: &Option<RequestId>) -> Option<RequestKey> {
    id.as_ref().filter(|id| id.sent != Sent::First).map(|id| id.key.clone())
}

fn distinct<T: Ord>(items: &mut Vec<T>) {
    *items = std::mem::take(items).into_iter().collect::<BTreeSet<_>>().into_iter().collect();
}

impl Engine {
    pub(super) fn needs_lookup(&self, request: &Request) -> bool {
        match request {
            _ if self.must_wait_for_next_batch(request) => true,
            Request::Submit(specs, id) => {
                maybe_repeated(id).is_some() || specs.iter().any(|spec| spec.key.is_some())
            }
            Request::SubmitJob(plan, id) => maybe_repeated(id).is_some() || plan.key.is_some(),
            Request::Trigger(_, id) => maybe_repeated(id).is_some(),
            _ => self.lacks_target(request),
        }
    }

    fn takes_only_small_requests(&self) -> bool {
        self.draft.is_heavy() || self.lookups.light_left > 0
    }

    /// Such a request waits as for a lookup, which comes after this batch's commit.
    fn must_wait_for_next_batch(&self, request: &Request) -> bool {
        if !self.takes_only_small_requests() {
            return false;
        }
        let bytes = match request {
            Request::Submit(specs, _) => specs.iter().map(|spec| spec.weight()).sum(),
            Request::SubmitJob(plan, _) => plan.weight() + plan.outline.initial_tasks() * MEMBER_BYTES,
            Request::SetSchedule(_, definition) => definition.weight(),
            Request::ChangeSchedules(changes) => {
                let definitions = changes.iter().filter_map(|(_, definition)| definition.as_ref());
                definitions.map(|definition| definition.weight()).sum()
            }
            Request::RetryJob(..) | Request::Trigger(..) => usize::MAX,
            _ => return false,
        };
        !self.draft.takes_as_small(bytes)
    }

    fn lacks_target(&self, request: &Request) -> bool {
        match target(request) {
            Some(Target::Task(id)) => self.find_task(id).is_none(),
            Some(Target::TaskWithJob(id)) => self.find_task(id).is_none_or(|task| self.lacks_job(task)),
            Some(Target::Job(id)) => self.find_job(id).is_none(),
            None => false,
        }
    }

    /// Takes the fan-outs for the next lookup, and adds their questions to it.
    fn take_expansions(&mut self, lookup: &mut Lookup) -> Vec<(u64, u32)> {
        let mut waiting = std::mem::take(&mut self.lookups.next.expansions).into_iter();
        let (mut taken, mut bytes) = (Vec::new(), 0);
        while taken.len() < EXPANSIONS_PER_LOOKUP
            && bytes < LIST_BYTES_PER_LOOKUP
            && let Some((job, step)) = waiting.next()
        {
            if let Some((tasks, weight)) = self.items_source(job, step) {
                taken.push((job, step));
                lookup.outputs.push(tasks);
                bytes += weight;
            }
        }
        self.lookups.next.expansions = waiting.collect();
        taken
    }

    pub(super) fn start_lookup(&mut self) {
        if self.lookups.overlay.is_some() || self.lookups.next.is_empty() {
            return;
        }
        let mut lookup = Lookup {
            tasks: std::mem::take(&mut self.lookups.next.missing),
            claimed: std::mem::take(&mut self.lookups.next.sweep),
            ..Lookup::default()
        };
        let (expansions, requests) = (self.take_expansions(&mut lookup), self.lookups.take_requests());
        for (_, request) in &requests {
            match (request, target(request)) {
                (Request::Submit(specs, id), _) => {
                    lookup.requests.extend(maybe_repeated(id));
                    lookup.task_keys.extend(specs.iter().filter_map(|spec| task_key(spec)));
                }
                (Request::SubmitJob(plan, id), _) => {
                    lookup.requests.extend(maybe_repeated(id));
                    lookup.job_keys.extend(job_key(plan));
                }
                (Request::Trigger(_, id), _) => lookup.requests.extend(maybe_repeated(id)),
                (_, Some(Target::Task(id))) => lookup.tasks.push(id),
                (_, Some(Target::TaskWithJob(id))) => lookup.tasks_with_jobs.push(id),
                (_, Some(Target::Job(id))) => lookup.jobs.push(id),
                (_, None) => {}
            }
        }
        distinct(&mut lookup.tasks);
        distinct(&mut lookup.tasks_with_jobs);
        distinct(&mut lookup.jobs);
        distinct(&mut lookup.task_keys);
        distinct(&mut lookup.job_keys);
        distinct(&mut lookup.requests);

        self.lookups.under_way = Waiting { requests, expansions, ..Waiting::default() };
        self.lookups.overlay = Some(Overlay::default());
        self.draft.read(StoreCall::Lookup(lookup));
    }

    pub(crate) fn found(&mut self, found: Found) {
        let waiting = std::mem::take(&mut self.lookups.under_way);
        let overlay = self.lookups.overlay.as_mut().expect("an answer comes only when it was asked for");
        overlay.task_keys.extend(found.task_keys);
        overlay.job_keys.extend(found.job_keys);
        overlay.requests.extend(found.requests.into_iter().map(|record| (record.key.clone(), record)));
        let evicted = std::mem::take(&mut overlay.evicted);

        let mut some_were_stale = false;
        for unit in found.units {
            if UnitKey::covering(&unit).any(|key| evicted.contains(&key)) {
                some_were_stale = true;
            } else {
                self.load_looked_up(unit);
            }
        }
        for ((job, step), outputs) in waiting.expansions.into_iter().zip(found.outputs) {
            if self.takes_only_small_requests() {
                self.lookups.ask_for_items(job, step);
                continue;
            }
            self.expand(job, step, outputs);
            self.follow_up();
        }
        let mut put_off = Vec::new();
        for (caller, request) in waiting.requests {
            if (some_were_stale && self.lacks_target(&request)) || self.must_wait_for_next_batch(&request) {
                put_off.push((caller, request));
            } else {
                self.answer(caller, request);
                self.follow_up();
            }
        }
        self.lookups.next.requests.splice(..0, put_off);
        let is_known =
            |id: &TaskId| self.tasks.contains_key(&id.seq()) || evicted.contains(&UnitKey::Task(id.seq()));
        let missing: Vec<TaskId> = found.claimed.into_iter().filter(|id| !is_known(id)).collect();
        self.lookups.next.missing.extend(missing);
        self.lookups.overlay = None;
        self.lookups.light_left = self.lookups.light_left.saturating_sub(1);
    }

    /// Loads a unit, which leaves again with the next batch unless it is unfinished by then.
    fn load_looked_up(&mut self, unit: Unit) {
        let key = UnitKey::of(&unit);
        match &unit {
            Unit::Task(..) if self.has(key) => return,
            Unit::Task(_, _, progress) if progress.standing().is_live() => {
                self.rare_events.swept_adopted += u64::from(progress.standing().claimed);
            }
            _ => self.draft.passing.push(key),
        }
        self.load(unit);
    }
}
