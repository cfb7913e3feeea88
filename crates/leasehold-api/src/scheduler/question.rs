//! The engine's requests, each with the type of its answer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use leasehold_engine::{
    CacheAnswer, CacheQuestion, Change, Forget, Grant, Identity, Reply, Request, RequestId, ScheduleFilter,
    ScheduleKey,
};
use leasehold_model::TraceParent;
use leasehold_model::{
    BackfillSpec, JobId, Json, Kept, Limit, LimitSpec, Refusal, Saved, Schedule, ScheduleEvent,
    SchedulesChanged, TaskId, TaskProgress, TaskSpec, Token, Usage, Why, Worker, WorkerId, code,
};
use leasehold_record::plan::Plan;
use leasehold_record::schedule::Definition;
use leasehold_record::{HookProgress, HookRecord, Receipt};
use leasehold_wire::{self as wire, Note, Offer, Report, StopReason};

/// A request that the engine answers with a `T`.
pub(crate) struct Question<T> {
    pub(super) request: Request,
    pub(super) answer: Answer<T>,
}

/// Takes the answer out of the reply.
pub(super) struct Answer<T>(fn(Reply) -> Option<T>);

impl<T> Answer<T> {
    pub(super) fn of(self, reply: Reply) -> Result<T, Refusal> {
        (self.0)(reply).ok_or_else(|| {
            let message = "the scheduler has a bug: it gave the wrong kind of answer";
            tracing::error!(expected = std::any::type_name::<T>(), "{message}");
            Refusal::new(code::UNAVAILABLE, message)
        })
    }
}

impl<T> Question<T> {
    /// For a tenant, has the engine leave out what is another's, where only the engine knows whose it is.
    pub(crate) fn confined_to(mut self, tenant: Option<&Arc<str>>) -> Self {
        use Request::*;
        let may_touch_others = matches!(
            self.request,
            Renew(_)
                | Report(_)
                | CheckLease(_)
                | Bearer(_)
                | Keep(..)
                | Change(..)
                | Unfinished(..)
                | SetProgress(..)
                | Why(_)
                | WhyJob(_)
                | Workers
                | KnownWorkers
                | LimitsAfter(..)
        );
        if let Some(tenant) = tenant
            && may_touch_others
        {
            self.request = Confined(tenant.clone(), Box::new(self.request));
        }
        self
    }
}

fn for_worker(reply: Reply) -> Option<wire::Answer> {
    match reply {
        Reply::Done => Some(wire::Answer::Written),
        Reply::Overtaken => Some(wire::Answer::Overtaken),
        Reply::Saved(saved) => Some(wire::Answer::Saved(*saved)),
        Reply::Pending(until) => Some(wire::Answer::Pending { until, children: Vec::new() }),
        _ => None,
    }
}

/// A row is a function's signature, the request that it makes, and how the reply gives the answer.
macro_rules! questions {
    ($($name:ident($($argument:ident: $kind:ty),*) -> $answer:ty = $request:expr, $reply:pat => $value:expr;)*) => {$(
        pub(crate) fn $name($($argument: $kind),*) -> Question<$answer> {
            let answer = Answer(|reply| if let $reply = reply { Some($value) } else { None });
            Question { request: $request, answer }
        }
    )*};
}

questions! {
    submit(specs: Vec<Arc<TaskSpec>>, trace: Option<TraceParent>, id: Option<RequestId>) -> Vec<(TaskId, bool)> =
        Request::Submit(specs, trace, id), Reply::Receipt(receipt @ Receipt::Tasks { .. }) => receipt.tasks().collect();
    submit_one(spec: Arc<TaskSpec>, trace: Option<TraceParent>, id: Option<RequestId>) -> (TaskId, bool) =
        Request::Submit(vec![spec], trace, id), Reply::Receipt(receipt) => receipt.tasks().next()?;
    cancel(id: TaskId) -> () = Request::Cancel(id), Reply::Done => ();
    retry(id: TaskId) -> () = Request::Retry(id), Reply::Done => ();
    retry_members(job: JobId, ids: Vec<TaskId>) -> Vec<Result<(), Refusal>> =
        Request::RetryMembers(job, ids), Reply::Outcomes(outcomes) => outcomes;
    retry_forgetting(id: TaskId, forget: Forget) -> () = Request::RetryForgetting(id, forget), Reply::Done => ();
    send(id: TaskId, topic: String, value: Option<Json>, name: Option<RequestId>) -> (TaskId, u64) =
        Request::Send(id, topic, value, name), Reply::Receipt(Receipt::Message { task, number }) => (task, number);
    progress(ids: Vec<TaskId>) -> Vec<(TaskId, TaskProgress)> = Request::Progress(ids), Reply::Progress(found) => found;
    why(id: TaskId) -> Why = Request::Why(id), Reply::Why(why) => why;
    reserved(ids: Vec<TaskId>) -> Vec<(TaskId, u32)> = Request::Reserved(ids), Reply::Reserved(found) => found;

    submit_job(plan: Arc<Plan>, trace: Option<TraceParent>, id: Option<RequestId>) -> (JobId, bool) =
        Request::SubmitJob(plan, trace, id), Reply::Receipt(Receipt::Job { id, duplicate }) => (id, duplicate);
    cancel_job(id: JobId) -> () = Request::CancelJob(id), Reply::Done => ();
    retry_job(id: JobId, edited: Option<Arc<Plan>>) -> () = Request::RetryJob(id, edited), Reply::Done => ();
    retry_job_afresh(id: JobId, edited: Option<Arc<Plan>>) -> () = Request::RetryJobAfresh(id, edited), Reply::Done => ();
    why_job(id: JobId) -> Why = Request::WhyJob(id), Reply::Why(why) => why;

    schedules(filter: ScheduleFilter) -> Vec<Schedule> = Request::Schedules(filter), Reply::Schedules(all) => all;
    schedule(key: ScheduleKey) -> Schedule = Request::Schedule(key), Reply::Schedules(mut one) => one.pop()?;
    set_schedule(key: ScheduleKey, definition: Arc<Definition>) -> Schedule =
        Request::SetSchedule(key, definition), Reply::Schedules(mut one) => one.pop()?;
    change_schedules(changes: Vec<(ScheduleKey, Option<Arc<Definition>>)>) -> SchedulesChanged =
        Request::ChangeSchedules(changes), Reply::Changed(changed) => changed;
    remove_schedule(key: ScheduleKey) -> () = Request::RemoveSchedule(key), Reply::Done => ();
    pause_schedule(key: ScheduleKey, paused: bool) -> Schedule =
        Request::PauseSchedule(key, paused), Reply::Schedules(mut one) => one.pop()?;
    trigger(key: ScheduleKey, params: BTreeMap<String, String>, trace: Option<TraceParent>, id: Option<RequestId>) -> ScheduleEvent =
        Request::Trigger(key, params, trace, id), Reply::Receipt(Receipt::Trigger(event)) => event;
    backfill(key: ScheduleKey, spec: BackfillSpec, id: Option<RequestId>) -> () =
        Request::Backfill(key, spec, id), Reply::Receipt(Receipt::Backfill) => ();
    stop_backfill(key: ScheduleKey) -> Schedule = Request::StopBackfill(key), Reply::Schedules(mut one) => one.pop()?;

    lease(offer: Offer, wait: Duration, identity: Option<Identity>) -> Vec<Grant> =
        Request::Lease(Box::new(offer), wait, identity), Reply::Grants(grants) => grants;
    renew(tokens: Vec<Token>) -> Vec<(Token, StopReason)> = Request::Renew(tokens), Reply::Stops(stops) => stops;
    report(report: Report) -> () = Request::Report(report), Reply::Done => ();
    check_lease(token: Token) -> Option<Duration> = Request::CheckLease(token), Reply::Lease(left) => left;
    death(worker: WorkerId, incarnation: u64) -> () = Request::Death(worker, incarnation), Reply::Done => ();

    bearer(token: Token) -> (Arc<str>, bool) = Request::Bearer(token), Reply::Bearer { tenant, is_stopping } => (tenant, is_stopping);
    keep(token: Token, kept: Kept) -> () = Request::Keep(token, kept), Reply::Done => ();
    cache_questions(after: u64) -> Vec<CacheQuestion> = Request::CacheQuestions(after), Reply::CacheQuestions(some) => some;
    cache_answers(answers: Vec<CacheAnswer>) -> () = Request::CacheAnswers(answers), Reply::Done => ();
    barrier() -> () = Request::Barrier, Reply::Done => ();

    write(token: Token, first: Option<u64>, notes: Vec<Note>) -> wire::Answer =
        Request::Change(token, Box::new(Change::Write { first, notes })),
        reply @ (Reply::Done | Reply::Overtaken) => for_worker(reply)?;
    receive(token: Token, name: String, topics: Vec<String>, timeout: Option<Duration>) -> wire::Answer =
        Request::Change(token, Box::new(Change::Receive { name, topics, timeout })),
        reply @ (Reply::Saved(_) | Reply::Pending(_)) => for_worker(reply)?;
    spawn(token: Token, name: String, spec: TaskSpec) -> Saved =
        Request::Change(token, Box::new(Change::Spawn { name, spec })), Reply::Saved(saved) => *saved;
    unfinished(token: Token, ids: Vec<TaskId>) -> Vec<TaskId> = Request::Unfinished(token, ids), Reply::Unfinished(ids) => ids;
    set_progress(token: Token, progress: TaskProgress) -> () = Request::SetProgress(token, progress), Reply::Done => ();

    workers() -> Vec<Worker> = Request::Workers, Reply::Workers(workers) => workers;
    known_workers() -> Vec<Worker> = Request::KnownWorkers, Reply::Workers(workers) => workers;
    drain(name: String, is_drained: bool) -> Vec<Worker> = Request::Drain(name, is_drained), Reply::Workers(named) => named;
    startable(queues: Vec<String>, tenant: Option<String>) -> Vec<u64> =
        Request::Startable(queues, tenant), Reply::Counts(counts) => counts;
    usage(ids: Vec<TaskId>) -> Vec<(TaskId, u32, Usage)> = Request::Usage(ids), Reply::Usage(used) => used;
    paused() -> Vec<String> = Request::Paused, Reply::Paused(queues) => queues;
    pause(queue: String, paused: bool) -> () = Request::Pause(queue, paused), Reply::Done => ();
    limits(after: Option<String>, most: usize) -> Vec<Limit> =
        Request::LimitsAfter(after, most), Reply::Limits(limits) => limits;
    set_limit(name: String, spec: Option<LimitSpec>) -> Limit =
        Request::SetLimit(name, spec), Reply::Limits(mut one) => one.pop()?;

    add_token(name: String, record: String) -> () = Request::AddToken(name, record), Reply::Done => ();
    remove_token(name: String) -> () = Request::RemoveToken(name), Reply::Done => ();

    hooks() -> Vec<HookRecord> = Request::Hooks, Reply::Hooks(hooks) => hooks;
    add_hook(hook: HookRecord) -> () = Request::AddHook(Box::new(hook)), Reply::Done => ();
    remove_hook(name: String) -> () = Request::RemoveHook(name), Reply::Done => ();
    advance_hook(name: String, id: u64, progress: HookProgress) -> () =
        Request::AdvanceHook(name, id, Box::new(progress)), Reply::Done => ();
    delete(tasks: Vec<TaskId>, jobs: Vec<JobId>) -> () = Request::Delete(tasks, jobs), Reply::Done => ();
}
