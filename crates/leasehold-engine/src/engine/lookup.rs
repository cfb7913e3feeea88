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
use leasehold_wire::Note;

use super::context::{Asks, Questions};
use super::submit::{job_key, task_key};
use super::task::MEMBER_BYTES;
use super::{Engine, UnitKey};
use crate::{Caller, Change, Request, RequestId, Sent, SessionId, StoreCall};

// Every keyed submit waits for the lookup under way, so one lookup takes only this much of what is costly.
const EXPANSIONS_PER_LOOKUP: usize = 16;
const LIST_BYTES_PER_LOOKUP: u64 = 4 << 20;
const KEYS_PER_LOOKUP: usize = 10_000;
const APPROVALS_PER_LOOKUP: usize = 1000;
/// A request with no more keys or names than this never waits for a later lookup.
const FEW_KEYS: usize = 100;
/// After a heavy batch, large requests rest for this many lookups. The first was asked for before its commit, and
/// the second is for the small requests that came during it. So a keyed submit waits for one heavy batch, however
/// many follow each other. The last is for the large requests that have waited, and no new one overtakes them.
const LOOKUPS_OF_A_REST: u8 = 3;

/// Who waits for a request to be carried out.
#[derive(Clone, Copy)]
pub(super) enum Asker {
    Caller(Caller),
    /// A worker, whose request is a report.
    Session(SessionId),
}

#[derive(Default)]
struct Waiting {
    requests: Vec<(Asker, Request)>,
    /// Approvals whose turn has come, and whose message may have come before it.
    approvals: BTreeSet<TaskId>,
    /// Steps, by job and position, that fan out over an output.
    expansions: Vec<(u64, u32)>,
    /// Tasks that the sweep found claimed in the store, and missing from memory.
    missing: Vec<TaskId>,
    sweep: bool,
}

impl Waiting {
    fn is_empty(&self) -> bool {
        self.requests.is_empty()
            && self.approvals.is_empty()
            && self.expansions.is_empty()
            && self.missing.is_empty()
            && !self.sweep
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
    /// How many of the [`LOOKUPS_OF_A_REST`] are still to be answered.
    rest: u8,
}

impl Lookups {
    /// A rest is never lengthened, or heavy batches of small requests could keep large ones out for ever.
    pub(super) fn note_heavy_batch(&mut self) {
        if self.rest == 0 {
            self.rest = LOOKUPS_OF_A_REST;
        }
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

    pub(super) fn wait(&mut self, asker: Asker, request: Request) {
        self.next.requests.push((asker, request));
    }

    pub(super) fn ask_for_message(&mut self, approval: TaskId) {
        self.next.approvals.insert(approval);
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
    fn take_requests(&mut self) -> Vec<(Asker, Request)> {
        let (mut one_job, mut all_keys) = (None, 0);
        let (mut mailboxes, mut all_names) = (HashSet::default(), 0);
        let mut has_room = |asks: Asks| {
            let fits = asks.names.len() <= FEW_KEYS || all_names < KEYS_PER_LOOKUP;
            all_names += asks.names.len();
            fits && (asks.topics.is_empty() || mailboxes.insert(asks.task.seq()))
        };
        let goes = |(_, request): &mut (Asker, Request)| match (&*request, target(request)) {
            _ if !Asks::of(request).is_none_or(&mut has_room) => false,
            (Request::Submit(specs, ..), _) => {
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
        Request::Cancel(id) | Request::Send(id, ..) => Some(Target::Task(*id)),
        Request::Report(report) => Some(Target::Task(report.token.task)),
        Request::Retry(id) | Request::RetryForgetting(id, _) => Some(Target::TaskWithJob(*id)),
        Request::Confined(_, request) => target(request),
        Request::CancelJob(id)
        | Request::RetryMembers(id, _)
        | Request::RetryJob(id, _)
        | Request::RetryJobAfresh(id, _) => Some(Target::Job(*id)),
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
            Request::Submit(specs, _, id) => {
                maybe_repeated(id).is_some() || specs.iter().any(|spec| spec.key.is_some())
            }
            Request::SubmitJob(plan, _, id) => maybe_repeated(id).is_some() || plan.key.is_some(),
            Request::Trigger(.., id) | Request::Backfill(.., id) => maybe_repeated(id).is_some(),
            _ => Asks::of(request).is_some() || self.lacks_target(request),
        }
    }

    fn takes_only_small_requests(&self) -> bool {
        self.draft.is_heavy() || self.lookups.rest > 0
    }

    /// Such a request waits as for a lookup, which comes after this batch's commit.
    fn must_wait_for_next_batch(&self, request: &Request) -> bool {
        if !self.takes_only_small_requests() {
            return false;
        }
        let bytes = match request {
            Request::Submit(specs, ..) => specs.iter().map(|spec| spec.weight()).sum(),
            Request::SubmitJob(plan, ..) => plan.weight() + plan.outline.initial_tasks() * MEMBER_BYTES,
            Request::SetSchedule(_, definition) => definition.weight(),
            Request::ChangeSchedules(changes) => {
                let definitions = changes.iter().filter_map(|(_, definition)| definition.as_ref());
                definitions.map(|definition| definition.weight()).sum()
            }
            Request::RetryJob(..)
            | Request::RetryJobAfresh(..)
            | Request::RetryMembers(..)
            | Request::Trigger(..) => usize::MAX,
            Request::Send(_, _, value, _) => value.as_ref().map_or(0, |value| value.as_str().len()),
            Request::Change(_, change) => match &**change {
                Change::Write { notes, .. } => notes.iter().map(Note::weight).sum(),
                Change::Spawn { spec, .. } => spec.weight(),
                Change::Receive { .. } => 0,
            },
            Request::Confined(_, request) => return self.must_wait_for_next_batch(request),
            _ => return false,
        };
        !self.draft.takes_as_small(bytes)
    }

    fn lacks_target(&self, request: &Request) -> bool {
        match target(request) {
            Some(Target::Task(id) | Target::TaskWithJob(id)) if self.tails.has(id.seq()) => false,
            Some(Target::Task(id)) => self.find_task(id).is_none(),
            Some(Target::TaskWithJob(id)) => self.find_task(id).is_none_or(|task| self.lacks_job(task)),
            Some(Target::Job(id)) => self.find_job(id).is_none(),
            None => false,
        }
    }

    pub(super) fn warm_target(&mut self, request: &Request) {
        if let Some(Target::Task(id) | Target::TaskWithJob(id)) = target(request) {
            self.warm(id);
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

    /// Takes the approvals for the next lookup, and adds their questions to it.
    fn take_approvals(&mut self, questions: &mut Questions) -> BTreeSet<TaskId> {
        let waiting = &mut self.lookups.next.approvals;
        let taken: BTreeSet<TaskId> =
            std::iter::from_fn(|| waiting.pop_first()).take(APPROVALS_PER_LOOKUP).collect();
        let with_topic = |&task: &TaskId| {
            let topics = [self.find_task(task)?.profile.receive.as_deref()?.to_owned()];
            questions.add(Asks { task, names: Vec::new(), topics: &topics, wants_value: true });
            Some(task)
        };
        taken.iter().filter_map(with_topic).collect()
    }

    /// The key that a request gives a child, which has its parent's tenant.
    fn key_of_child(&self, request: &Request) -> Option<Key> {
        match request {
            Request::Confined(_, request) => self.key_of_child(request),
            Request::Change(token, change) => {
                let Change::Spawn { spec, .. } = &**change else { return None };
                Some(Key {
                    key: spec.key.as_deref()?.into(),
                    tenant: self.find_task(token.task)?.profile.tenant.clone(),
                })
            }
            _ => None,
        }
    }

    /// Whether the answer to a lookup has left out something that a request needs.
    fn must_ask_again(&self, request: &Request, some_were_stale: bool) -> bool {
        let lacks_value = |asks: Asks| asks.wants_value && self.contexts.lacks_value(asks.task.seq());
        (some_were_stale && self.lacks_target(request)) || Asks::of(request).is_some_and(lacks_value)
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
        let mut questions = Questions::default();
        for (_, request) in &requests {
            if let Some(asks) = Asks::of(request) {
                questions.add(asks);
            }
            lookup.task_keys.extend(self.key_of_child(request));
            match (request, target(request)) {
                (Request::Submit(specs, _, id), _) => {
                    lookup.requests.extend(maybe_repeated(id));
                    lookup.task_keys.extend(specs.iter().filter_map(|spec| task_key(spec)));
                }
                (Request::SubmitJob(plan, _, id), _) => {
                    lookup.requests.extend(maybe_repeated(id));
                    lookup.job_keys.extend(job_key(plan));
                }
                (Request::Trigger(.., id) | Request::Backfill(.., id), _) => {
                    lookup.requests.extend(maybe_repeated(id))
                }
                (Request::Send(task, _, _, id), _) => {
                    lookup.requests.extend(maybe_repeated(id));
                    lookup.tasks.push(*task);
                }
                (_, Some(Target::Task(id))) => lookup.tasks.push(id),
                (_, Some(Target::TaskWithJob(id))) => lookup.tasks_with_jobs.push(id),
                (_, Some(Target::Job(id))) => lookup.jobs.push(id),
                (_, None) => {}
            }
        }
        let approvals = self.take_approvals(&mut questions);
        lookup.contexts = questions.finish();
        self.contexts.note_lookup();
        distinct(&mut lookup.tasks);
        distinct(&mut lookup.tasks_with_jobs);
        distinct(&mut lookup.jobs);
        distinct(&mut lookup.task_keys);
        distinct(&mut lookup.job_keys);
        distinct(&mut lookup.requests);

        self.lookups.under_way = Waiting { requests, approvals, expansions, ..Waiting::default() };
        self.lookups.overlay = Some(Overlay::default());
        self.draft.read(StoreCall::Lookup(lookup));
    }

    pub(crate) fn found(&mut self, found: Found) {
        let waiting = std::mem::take(&mut self.lookups.under_way);
        self.lookups.rest = self.lookups.rest.saturating_sub(1);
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
            // A retry has had it asked for again, so the outputs may have changed since this read.
            if self.lookups.next.expansions.contains(&(job, step)) {
                continue;
            }
            if self.takes_only_small_requests() {
                self.lookups.ask_for_items(job, step);
                continue;
            }
            self.expand(job, step, outputs);
            self.follow_up();
        }
        self.contexts.open(found.contexts);
        for approval in waiting.approvals {
            self.take_early_message(approval);
            self.follow_up();
        }
        // Messages go last, since the others judge a mailbox by what the store has found in it.
        let mut requests = waiting.requests;
        requests.sort_by_key(|(_, request)| matches!(request, Request::Send(..)));
        let mut put_off = Vec::new();
        for (asker, request) in requests {
            if self.must_ask_again(&request, some_were_stale) || self.must_wait_for_next_batch(&request) {
                put_off.push((asker, request));
                continue;
            }
            match (asker, request) {
                (Asker::Caller(caller), request) => self.answer(caller, request),
                (Asker::Session(session), Request::Report(report)) => self.report_on_session(session, report),
                (Asker::Session(_), other) => unreachable!("a session does not ask for {other:?}"),
            }
            self.follow_up();
        }
        self.contexts.close();
        self.lookups.next.requests.splice(..0, put_off);
        let is_known =
            |id: &TaskId| self.has(UnitKey::Task(id.seq())) || evicted.contains(&UnitKey::Task(id.seq()));
        let missing: Vec<TaskId> = found.claimed.into_iter().filter(|id| !is_known(id)).collect();
        self.lookups.next.missing.extend(missing);
        self.lookups.overlay = None;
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
