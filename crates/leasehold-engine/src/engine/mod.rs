//! The memory of one epoch, and every decision that is made from it.
//!
//! An input changes the progress of some tasks, and [`Engine::settle`] then makes the indexes true
//! to each. Changes and effects pile up until [`Engine::seal`] hands them over as one batch.

mod admission;
mod ahead;
mod ancestry;
mod cache;
mod cancel;
mod check;
mod clocks;
mod confined;
mod context;
mod deadlines;
mod dispatch;
mod draft;
mod families;
mod feed;
mod files;
mod grant;
mod hooks;
mod ids;
mod jobs;
mod leases;
mod ledger;
mod limits;
mod load;
mod lookup;
mod on_failure;
mod outcome;
mod overlap;
mod overview;
mod poll;
mod pollers;
mod repeats;
mod resting;
mod retention;
mod roster;
mod schedules;
mod seal;
mod session;
mod settle;
mod shunning;
mod startable;
mod submit;
mod sweep;
mod tails;
mod task;
#[cfg(test)]
mod tests;
mod timers;
mod tokens;
mod traces;
mod waits;
mod why;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::BuildHasherDefault;
use std::time::Duration;

use leasehold_model::{Refusal, SeqHasher, TaskId, Timestamp};
use leasehold_wire::ToWorker;
use rand::rngs::ChaCha12Rng;

use self::ahead::Ahead;
use self::cache::Tickets;
use self::clocks::Clocks;
use self::context::Contexts;
use self::draft::Draft;
pub(crate) use self::draft::Effect;
use self::families::Families;
use self::hooks::Hooks;
use self::ids::Ids;
use self::jobs::{FanOuts, Job, JobSeries, Saves};
use self::leases::Leases;
use self::ledger::Ledger;
use self::load::Reload;
use self::lookup::{Asker, Lookups};
use self::on_failure::Fallen;
use self::overview::MOST_LIMITS;
use self::pollers::Pollers;
use self::repeats::Requests;
use self::resting::Records;
use self::roster::Roster;
use self::schedules::Schedules;
use self::shunning::Retries;
use self::tails::Tails;
use self::task::Task;
use self::tokens::Tokens;
use self::waits::Waits;
use crate::backlog_map::BacklogMap;
use crate::placement::{Fleet, Limits, Lines, Link, Serials, WorkerKey};
use crate::{Action, Caller, Grant, Meters, RareEvents, Reply, Request, Settings};

/// A consequence that is put off until the change that caused it is whole. This also keeps a long
/// chain of needs off the stack.
enum Chore {
    Settle(u64),
    Judge(u64),
    OpenStep(u64, u32),
    CloseStep(u64, u32),
    ReviewJob(u64),
    /// This task of a chain has ended or stopped.
    ReviewItem(u64),
    /// Any item of the chain with this job and head may have ended, or may get a place.
    ReviewChain(u64, u32),
    /// This job has `stop_on_failure`, and this task has failed.
    Stop(u64, TaskId),
    ReviewTurn(u64),
    OnFailure(Box<Fallen>),
}

/// What enters and leaves memory as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum UnitKey {
    Task(u64),
    Job(u64),
}

/// The facts are the tasks, the jobs, the schedules and the workers. All else about scheduling follows from
/// them, and [`Engine::check`] shows that it does.
pub(crate) struct Engine {
    settings: Settings,
    rng: ChaCha12Rng,
    clocks: Clocks,
    ids: Ids,
    pub(crate) rare_events: RareEvents,
    pub(crate) meters: Meters,

    // The work, and what it costs its tenants.
    /// The live tasks that are not cold, and all the tasks of the jobs that are loaded.
    tasks: BacklogMap<u64, Box<Task>, BuildHasherDefault<SeqHasher>>,
    tails: Tails,
    jobs: BacklogMap<u64, Job>,
    schedules: Schedules,
    ledger: Ledger,
    fan_outs: FanOuts,
    families: Families,
    waits: Waits,
    /// The tasks whose `overlap` is to be applied in a later step, or once the reload has ended. Each has the
    /// number that was to come next when it was put off, since tasks from that one on are no concern of its.
    unjudged: BTreeMap<u64, u64>,
    tickets: Tickets,

    // Who runs what, and what may start next.
    fleet: Fleet,
    pollers: Pollers,
    roster: Roster,
    records: Records,
    retries: Retries,
    leases: Leases,
    ahead: Ahead,
    lines: Lines,
    limits: Limits,
    serials: Serials,
    job_series: JobSeries,

    // What is on its way from the store, and to it.
    reload: Option<Reload>,
    lookups: Lookups,
    contexts: Contexts,
    requests: Requests,
    tokens: Tokens,
    hooks: Hooks,
    /// The cursor of the last event that is in a sealed batch.
    sealed_events: u64,
    /// The times, within the next hour, at which some work's own `retain` ends.
    expiries: BTreeSet<Timestamp>,
    chores: VecDeque<Chore>,
    draft: Draft,
}

impl Engine {
    pub(crate) fn set_time(&mut self, step: Duration, wall: Timestamp) {
        self.clocks.advance(step, wall);
    }

    pub(crate) fn request(&mut self, caller: Caller, request: Request) {
        if self.needs_lookup(&request) {
            self.lookups.wait(Asker::Caller(caller), request);
        } else {
            self.answer(caller, request);
        }
    }

    /// Carries out a request. What it names is in memory, or does not exist.
    fn answer(&mut self, caller: Caller, request: Request) {
        self.warm_target(&request);
        let done = |result: Result<(), Refusal>| result.map(|()| Reply::Done);
        let reply = match request {
            Request::Submit(specs, trace, id) => self.submit(specs, trace, id).map(Reply::Receipt),
            Request::SubmitJob(plan, trace, id) => self.submit_job(plan, trace, id).map(Reply::Receipt),
            Request::Cancel(id) => done(self.cancel(id)),
            Request::CancelJob(id) => done(self.cancel_job(id)),
            Request::Retry(id) => done(self.retry(id)),
            Request::RetryMembers(job, ids) => self.retry_members(job, &ids).map(Reply::Outcomes),
            Request::RetryJob(id, plan) => done(self.retry_job(id, plan, Saves::Kept)),
            Request::Pause(queue, paused) => {
                let queue = queue.into();
                if paused {
                    self.recall_of_queue(&queue);
                }
                self.lines.set_paused(queue, paused);
                Ok(Reply::Done)
            }
            Request::SetLimit(name, spec) => Ok(self.set_limit(name.into(), spec)),
            Request::AddToken(name, record) => done(self.tokens.add(name, record)),
            Request::RemoveToken(name) => done(self.tokens.remove(name)),
            Request::AddHook(hook) => done(self.hooks.add(*hook, self.last_event())),
            Request::RemoveHook(name) => done(self.hooks.remove(name)),
            Request::AdvanceHook(name, id, progress) => done(self.hooks.advance(name, id, *progress)),
            Request::Hooks => Ok(Reply::Hooks(self.hooks.all())),
            Request::Delete(tasks, jobs) => {
                self.delete(&tasks, &jobs);
                Ok(Reply::Done)
            }
            Request::Confined(tenant, request) => self.answer_confined(&tenant, *request),
            Request::SetSchedule(key, definition) => self.set_schedule(key, definition),
            Request::ChangeSchedules(changes) => self.change_schedules(changes).map(Reply::Changed),
            Request::RemoveSchedule(key) => done(self.remove_schedule(&key)),
            Request::PauseSchedule(key, paused) => self.pause_schedule(&key, paused),
            Request::Trigger(key, params, trace, id) => {
                self.trigger(&key, params, trace, id).map(Reply::Receipt)
            }
            Request::Backfill(key, spec, id) => {
                self.once(id, |engine| engine.begin_backfill(&key, spec)).map(Reply::Receipt)
            }
            Request::StopBackfill(key) => self.stop_backfill(&key),
            Request::Schedule(key) => self.show_schedule(&key),
            Request::Schedules(filter) => Ok(self.list_schedules(&filter)),
            Request::Lease(offer, wait, identity) => return self.open_poll(caller, *offer, wait, identity),
            Request::Renew(tokens) => Ok(Reply::Stops(self.renew(tokens))),
            Request::Report(report) => done(self.report(report)),
            Request::CheckLease(token) => self.show_lease(token),
            Request::CacheQuestions(after) => Ok(Reply::CacheQuestions(self.cache_questions(after))),
            Request::CacheAnswers(answers) => {
                self.take_cache_answers(answers);
                Ok(Reply::Done)
            }
            Request::Death(worker, incarnation) => Ok(self.death(worker, incarnation)),
            Request::Why(id) => Ok(Reply::Why(self.why(id, None))),
            Request::WhyJob(id) => Ok(Reply::Why(self.why_job(id, None))),
            Request::Reserved(ids) => Ok(Reply::Reserved(self.reserved(&ids))),
            Request::RetryForgetting(id, forget) => done(self.retry_forgetting(id, forget)),
            Request::RetryJobAfresh(id, plan) => done(self.retry_job(id, plan, Saves::Forgotten)),
            Request::Send(task, topic, value, id) => {
                self.once(id, |engine| engine.send(task, topic, value)).map(Reply::Receipt)
            }
            Request::Change(..)
            | Request::Unfinished(..)
            | Request::SetProgress(..)
            | Request::Bearer(_)
            | Request::Keep(..) => self.answer_attempt(request),
            Request::Progress(ids) => Ok(Reply::Progress(self.progress_of(&ids))),
            Request::Barrier => Ok(Reply::Done),
            Request::Workers => Ok(Reply::Workers(self.workers())),
            Request::KnownWorkers => Ok(Reply::Workers(self.known_workers())),
            Request::Drain(name, is_drained) => self.set_drained(name, is_drained).map(Reply::Workers),
            Request::Startable(queues, tenant) => {
                Ok(Reply::Counts(self.startable(&queues, tenant.as_deref())))
            }
            Request::Usage(ids) => Ok(Reply::Usage(self.usage_of(&ids))),
            Request::Limits => Ok(Reply::Limits(self.limits_after("", MOST_LIMITS, None))),
            Request::LimitsAfter(after, most) => {
                Ok(Reply::Limits(self.limits_after(&after.unwrap_or_default(), most, None)))
            }
            Request::Paused => Ok(Reply::Paused(self.lines.paused())),
        };
        self.draft.reply(caller, reply);
    }

    /// Works off the consequences of the last input.
    pub(crate) fn follow_up(&mut self) {
        while let Some(chore) = self.chores.pop_front() {
            match chore {
                Chore::Settle(seq) => self.settle(seq),
                Chore::Judge(seq) => self.judge_overlap(seq),
                Chore::OpenStep(job, step) => self.open_step(job, step),
                Chore::CloseStep(job, step) => self.close_step(job, step),
                Chore::ReviewJob(job) => self.review_job(job),
                Chore::ReviewItem(task) => self.review_item(task),
                Chore::ReviewChain(job, head) => self.review_chain(job, head),
                Chore::Stop(job, task) => self.stop_job(job, task),
                Chore::ReviewTurn(job) => self.review_turn(job),
                Chore::OnFailure(fallen) => self.make_on_failure(*fallen),
            }
        }
    }

    /// Acts on the time and on all the inputs so far.
    pub(crate) fn decide(&mut self) {
        self.fire_timers();
        self.pass_down();
        self.resume_judging();
        self.tend_limits();
        self.dispatch();
        self.tend_ahead();
        self.answer_polls();
        self.resume_fan_outs();
        self.start_lookup();
    }

    /// Sends a message if the worker is connected. If not, it learns the same from its next welcome.
    fn tell(&mut self, worker: WorkerKey, message: ToWorker<Grant>) {
        if let Link::Session(session) = self.fleet[worker].link() {
            self.draft.act(Action::Send(session, message));
        }
    }
}
