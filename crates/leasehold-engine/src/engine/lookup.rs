//! Inputs that name something not in memory, and wait for a read of the store.
//!
//! One lookup is under way at a time, for all who were waiting when it was asked for. It is an
//! effect, so it sees every write made before that. Writes made after that are overlaid on its answer.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use leasehold_model::{JobId, TaskId};
use leasehold_record::{Found, Key, Lookup, RequestKey, RequestRecord, Unit};

use super::submit::{job_key, task_key};
use super::{Effect, Engine, UnitKey};
use crate::{Caller, Request, RequestId, Sent, StoreCall};

/// Each may bring a list of up to 32 MiB.
const EXPANSIONS_PER_LOOKUP: usize = 16;

#[derive(Default)]
struct Waiting {
    requests: Vec<(Caller, Request)>,
    /// Steps, by job and position, that fan out over an output.
    expansions: Vec<(u64, u32)>,
    /// Tasks that the store says are claimed.
    strangers: Vec<TaskId>,
    sweep: bool,
}

impl Waiting {
    fn is_empty(&self) -> bool {
        self.requests.is_empty() && self.expansions.is_empty() && self.strangers.is_empty() && !self.sweep
    }
}

/// What is known of keys and requests while the answer to a lookup is awaited or acted on.
#[derive(Default)]
pub(super) struct Facts {
    pub task_keys: HashMap<Key, TaskId>,
    pub job_keys: HashMap<Key, JobId>,
    pub requests: HashMap<RequestKey, RequestRecord>,
    evicted: HashSet<UnitKey>,
}

#[derive(Default)]
pub(super) struct Lookups {
    next: Waiting,
    under_way: Waiting,
    /// Present from when a lookup is asked for until its answer has been acted on.
    pub facts: Option<Facts>,
}

impl Lookups {
    pub(super) fn note_eviction(&mut self, unit: UnitKey) {
        if let Some(facts) = &mut self.facts {
            facts.evicted.insert(unit);
        }
    }

    /// The tasks and jobs that the lookup under way is to bring into memory.
    pub(super) fn targets_under_way(&self) -> impl Iterator<Item = UnitKey> {
        self.under_way.requests.iter().filter_map(|(_, request)| target(request)).map(|target| match target {
            Target::Task(id) => UnitKey::Task(id.seq()),
            Target::Job(id) => UnitKey::Job(id.seq()),
        })
    }

    pub(super) fn ask_for_items(&mut self, job: u64, step: u32) {
        self.next.expansions.push((job, step));
    }

    pub(super) fn ask_for_claims(&mut self) {
        self.next.sweep = true;
    }
}

/// The one task or job that a request is about.
enum Target {
    Task(TaskId),
    Job(JobId),
}

fn target(request: &Request) -> Option<Target> {
    match request {
        Request::Cancel(id) | Request::Retry(id) => Some(Target::Task(*id)),
        Request::Report(report) => Some(Target::Task(report.token.task)),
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

fn has_claim(unit: &Unit) -> bool {
    match unit {
        Unit::Task(_, progress) => progress.standing().claimed,
        Unit::Job(_, _, tasks) => tasks.iter().any(|(_, progress)| progress.standing().claimed),
    }
}

impl Engine {
    pub(super) fn needs_lookup(&self, request: &Request) -> bool {
        match request {
            _ if self.lacks_room(request) => true,
            Request::Submit(specs, id) => {
                maybe_repeated(id).is_some() || specs.iter().any(|spec| spec.key.is_some())
            }
            Request::SubmitJob(plan, id) => maybe_repeated(id).is_some() || plan.key.is_some(),
            Request::Trigger(_, id) => maybe_repeated(id).is_some(),
            _ => self.lacks_target(request),
        }
    }

    /// A request that meets a full batch waits as for a lookup, which comes after that batch's commit.
    fn lacks_room(&self, request: &Request) -> bool {
        let creates = matches!(
            request,
            Request::Submit(..) | Request::SubmitJob(..) | Request::RetryJob(..) | Request::Trigger(..)
        );
        creates && self.is_batch_full()
    }

    fn lacks_target(&self, request: &Request) -> bool {
        match target(request) {
            Some(Target::Task(id)) => self.find_task(id).is_none(),
            Some(Target::Job(id)) => self.find_job(id).is_none(),
            None => false,
        }
    }

    pub(super) fn park(&mut self, caller: Caller, request: Request) {
        self.lookups.next.requests.push((caller, request));
    }

    pub(super) fn start_lookup(&mut self) {
        if self.lookups.facts.is_some() || self.lookups.next.is_empty() {
            return;
        }
        let mut waiting = std::mem::take(&mut self.lookups.next);
        waiting.expansions.retain(|&(job, step)| self.items_source(job, step).is_some());
        self.lookups.next.expansions =
            waiting.expansions.split_off(waiting.expansions.len().min(EXPANSIONS_PER_LOOKUP));

        let mut lookup =
            Lookup { tasks: waiting.strangers.clone(), claimed: waiting.sweep, ..Lookup::default() };
        lookup
            .outputs
            .extend(waiting.expansions.iter().filter_map(|&(job, step)| self.items_source(job, step)));
        for (_, request) in &waiting.requests {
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
                (_, Some(Target::Job(id))) => lookup.jobs.push(id),
                (_, None) => {}
            }
        }
        distinct(&mut lookup.tasks);
        distinct(&mut lookup.jobs);
        distinct(&mut lookup.task_keys);
        distinct(&mut lookup.job_keys);
        distinct(&mut lookup.requests);

        self.lookups.under_way = waiting;
        self.lookups.facts = Some(Facts::default());
        self.effects.push(Effect::Read(StoreCall::Lookup(lookup)));
    }

    pub(crate) fn found(&mut self, found: Found) {
        let waiting = std::mem::take(&mut self.lookups.under_way);
        let facts = self.lookups.facts.as_mut().expect("an answer comes only when it was asked for");
        facts.task_keys.extend(found.task_keys);
        facts.job_keys.extend(found.job_keys);
        facts.requests.extend(found.requests.into_iter().map(|record| (record.key.clone(), record)));
        let evicted = std::mem::take(&mut facts.evicted);

        let mut some_were_stale = false;
        for unit in found.units {
            let key = UnitKey::of(&unit);
            if evicted.contains(&key) {
                some_were_stale = true;
            } else {
                self.tally.swept_adopted += u64::from(!self.has(key) && has_claim(&unit));
                self.passing.push(key);
                self.load(unit);
            }
        }
        for ((job, step), outputs) in waiting.expansions.into_iter().zip(found.outputs) {
            if self.is_batch_full() {
                self.lookups.ask_for_items(job, step);
                continue;
            }
            self.expand(job, step, outputs);
            self.follow_up();
        }
        for (caller, request) in waiting.requests {
            if (some_were_stale && self.lacks_target(&request)) || self.lacks_room(&request) {
                self.park(caller, request);
            } else {
                self.answer(caller, request);
                self.follow_up();
            }
        }
        let is_known =
            |id: &TaskId| self.tasks.contains_key(&id.seq()) || evicted.contains(&UnitKey::Task(id.seq()));
        let strangers: Vec<TaskId> = found.claimed.into_iter().filter(|id| !is_known(id)).collect();
        self.lookups.next.strangers.extend(strangers);
        self.lookups.facts = None;
    }
}
