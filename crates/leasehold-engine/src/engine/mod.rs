//! The memory of one epoch, and every decision that is made from it.
//!
//! An input changes the progress of some tasks, and [`Engine::settle`] then makes the indexes true
//! to each. Changes and effects pile up until [`Engine::seal`] hands them over as one batch.

mod admin;
mod cancel;
mod confined;
mod dispatch;
mod jobs;
mod lease;
mod load;
mod lookup;
mod outcome;
mod poll;
mod retention;
mod schedules;
mod seal;
mod session;
mod submit;
mod sweep;
mod task;
mod timers;
mod why;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use leasehold_model::{Refusal, SeqMap, Timestamp};
use leasehold_record::{EntryWrite, RequestKey, RequestRecord};
use leasehold_wire::ToWorker;
use rand::rngs::ChaCha12Rng;

use self::jobs::Job;
use self::lease::Lease;
use self::load::Reload;
use self::lookup::Lookups;
use self::schedules::Schedules;
use self::task::Task;
use self::timers::{Alarm, Timer};
use crate::placement::{Fleet, LeaseKey, Limits, Line, Link, Profiles, Serials, WorkerKey};
use crate::{Action, Caller, Grant, Meters, Reply, Request, SessionId, Settings, StoreCall, Tally};

/// Something that may happen only once the writes made before it are stored.
pub(crate) enum Effect {
    Act(Action),
    /// A read of the store, which will therefore see those writes.
    Read(StoreCall),
}

/// A consequence that is put off until the change that caused it is whole. This also keeps a long
/// chain of needs off the stack.
enum Chore {
    Settle(u64),
    OpenStep(u64, u32),
    CloseStep(u64, u32),
    ReviewJob(u64),
}

/// What enters and leaves memory as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum UnitKey {
    Task(u64),
    Job(u64),
}

pub(crate) struct Engine {
    settings: Settings,
    rng: ChaCha12Rng,
    pub(crate) tally: Tally,
    pub(crate) meters: Meters,
    /// The time for which this server has been able to hear workers. It never runs ahead of real time.
    clock: Duration,
    /// When, on that clock, it began to serve or last stalled.
    last_outage: Duration,
    wall: Timestamp,
    timers: BTreeSet<(Duration, Timer)>,
    alarms: BTreeSet<(Timestamp, Alarm)>,
    chores: VecDeque<Chore>,

    /// The random part of the ids of this epoch.
    salt: u32,
    last_task: u64,
    last_job: u64,
    /// The live tasks, and all the tasks of running jobs.
    tasks: SeqMap<u64, Box<Task>>,
    jobs: HashMap<u64, Job>,
    unfinished: u64,
    profiles: Profiles,
    schedules: Schedules,
    /// Requests whose first copy may still arrive.
    overtakers: BTreeMap<RequestKey, RequestRecord>,

    leases: SeqMap<LeaseKey, Lease>,
    fleet: Fleet,
    sessions: HashMap<SessionId, WorkerKey>,
    polls: BTreeMap<Caller, WorkerKey>,
    /// Polls that have got a lease or have run out of time.
    ripe_polls: BTreeSet<Caller>,

    lines: HashMap<Arc<str>, Line>,
    /// Queues in which something may have become able to start.
    stirred: BTreeSet<Arc<str>>,
    paused: BTreeSet<Arc<str>>,
    limits: Limits,
    serials: Serials,
    /// The names of the API's tokens.
    tokens: BTreeSet<String>,
    /// Workers that keep room for a large task.
    reserving: BTreeSet<WorkerKey>,
    /// How many leases with limits this epoch has granted.
    grants: u64,

    lookups: Lookups,
    reload: Option<Reload>,

    changed_tasks: Vec<u64>,
    changed_jobs: Vec<u64>,
    /// Roughly the bytes of the specs and plans in the next batch.
    unsealed_bytes: usize,
    /// Units that may have no reason to stay in memory once the batch is sealed.
    passing: Vec<UnitKey>,
    new_requests: BTreeMap<RequestKey, RequestRecord>,
    changed_pauses: BTreeMap<Arc<str>, EntryWrite>,
    changed_tokens: BTreeMap<String, Option<String>>,
    effects: Vec<Effect>,
}

impl Engine {
    pub(crate) fn set_time(&mut self, step: Duration, wall: Timestamp) {
        self.clock += step;
        self.wall = wall;
    }

    pub(crate) fn request(&mut self, caller: Caller, request: Request) {
        if self.needs_lookup(&request) {
            self.park(caller, request);
        } else {
            self.answer(caller, request);
        }
    }

    /// Carries out a request. What it names is in memory, or does not exist.
    fn answer(&mut self, caller: Caller, request: Request) {
        let done = |result: Result<(), Refusal>| result.map(|()| Reply::Done);
        let reply = match request {
            Request::Submit(specs, id) => self.submit(specs, id).map(Reply::Receipt),
            Request::SubmitJob(plan, id) => self.submit_job(plan, id).map(Reply::Receipt),
            Request::Cancel(id) => done(self.cancel(id)),
            Request::CancelJob(id) => done(self.cancel_job(id)),
            Request::Retry(id) => done(self.retry(id)),
            Request::RetryJob(id, plan) => done(self.retry_job(id, plan)),
            Request::Pause(queue, paused) => Ok(self.pause(queue.into(), paused)),
            Request::SetLimit(name, spec) => Ok(self.set_limit(name.into(), spec)),
            Request::AddToken(name, record) => done(self.add_token(name, record)),
            Request::RemoveToken(name) => done(self.remove_token(name)),
            Request::Confined(tenant, request) => self.answer_confined(&tenant, *request),
            Request::SetSchedule(key, definition) => self.set_schedule(key, definition),
            Request::ChangeSchedules(changes) => self.change_schedules(changes).map(Reply::Changed),
            Request::RemoveSchedule(key) => done(self.remove_schedule(&key)),
            Request::PauseSchedule(key, paused) => self.pause_schedule(&key, paused),
            Request::Trigger(key, id) => self.trigger(&key, id).map(Reply::Receipt),
            Request::Schedule(key) => self.show_schedule(&key),
            Request::Schedules(filter) => Ok(self.list_schedules(&filter)),
            Request::Lease(offer, wait) => return self.open_poll(caller, *offer, wait),
            Request::Renew(tokens) => Ok(Reply::Stops(self.renew(tokens))),
            Request::Report(report) => done(self.report(report)),
            Request::CheckLease(token) => done(self.check_lease(token)),
            Request::Death(worker, incarnation) => Ok(self.death(worker, incarnation)),
            Request::Why(id) => Ok(Reply::Why(self.why(id, None))),
            Request::WhyJob(id) => Ok(Reply::Why(self.why_job(id, None))),
            Request::Reserved(ids) => Ok(Reply::Reserved(self.reserved(&ids))),
            Request::Barrier => Ok(Reply::Done),
            Request::Workers => Ok(Reply::Workers(self.workers())),
            Request::Limits => Ok(Reply::Limits(self.limits.views())),
            Request::Paused => Ok(Reply::Paused(self.paused.iter().map(ToString::to_string).collect())),
        };
        self.reply(caller, reply);
    }

    /// Works off the consequences of the last input.
    pub(crate) fn follow_up(&mut self) {
        while let Some(chore) = self.chores.pop_front() {
            match chore {
                Chore::Settle(seq) => self.settle(seq),
                Chore::OpenStep(job, step) => self.open_step(job, step),
                Chore::CloseStep(job, step) => self.close_step(job, step),
                Chore::ReviewJob(job) => self.review_job(job),
            }
        }
    }

    /// Acts on the time and on all the inputs so far.
    pub(crate) fn decide(&mut self) {
        self.fire_timers();
        self.dispatch();
        self.answer_polls();
        self.start_lookup();
    }

    fn reply(&mut self, caller: Caller, reply: Result<Reply, Refusal>) {
        self.effects.push(Effect::Act(Action::Reply(caller, reply)));
    }

    /// Sends a message if the worker is connected. If not, it learns the same from its next welcome.
    fn tell(&mut self, worker: WorkerKey, message: ToWorker<Grant>) {
        if let Link::Session(session) = self.fleet[worker].link {
            self.effects.push(Effect::Act(Action::Send(session, message)));
        }
    }
}
