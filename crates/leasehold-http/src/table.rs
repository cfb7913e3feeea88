//! Every HTTP route. The router, the front and `/openapi.json` all work from this table.
//!
//! A row is: method, path, handler, who may use it, whether it may be repeated, who answers it, and
//! then its summary, what it takes and what it gives.

use axum::response::IntoResponse;
use http::Method as M;
use http::header::CONTENT_TYPE;
use leasehold_api::Rule::{Anyone, Look, Monitor, Operate, Submit, Work};
use leasehold_api::policy::Answerer::{Active, EachReplica};
use leasehold_api::policy::Repeat::{Harmless, Never, WithKey};
use leasehold_model::tree::Entry;
use leasehold_model::{
    Acted, Action, ApiToken, Attempt, BackfillSpec, FeedEvent, Hook, HookSpec, Job, JobSpec, JobStep, Kept,
    Limit, LimitSpec, Message, NewParams, Page, Queue, Saved, Schedule, ScheduleChanges, ScheduleEvent,
    ScheduleSpec, SchedulesChanged, Server, Stats, Task, TaskEvent, TaskSpec, Why, Worker,
};
use leasehold_wire::{Missing, Received};

use crate::reply::Done;
use crate::route::Content::{Media, Nothing, Stream};
use crate::route::{Route, doc, json, route};
use crate::{
    context, feed, files, filters, fleet, health, hooks, jobs, leases, logs, metrics, notes, schedules,
    tasks, tokens, waits,
};

type Parameter = (&'static str, &'static str);

const STATE: Parameter = ("state", "Only those in this state, or in one of several with commas between.");
const GONE: Parameter = (
    "gone",
    "If true, also those that have gone without a goodbye in the last day, or are drained and absent.",
);
const QUEUE: Parameter = ("queue", "Only those in this queue.");
const TENANT: Parameter = ("tenant", "Only those of this tenant.");
const OWNER: Parameter = ("tenant", "Whose it is. By default the token's tenant, or else `default`.");
const JOB: Parameter = ("job", "Only those of this job.");
const PARENT: Parameter = ("parent", "Only the children of this task.");
const KEY: Parameter = ("key", "Only the one with this key, in the default tenant unless another is named.");
const NAME: Parameter = ("name", "Only those with this name. That of a job's entry finds all its items.");
const KIND: Parameter = ("kind", "Only those of this kind.");
const META: Parameter =
    ("meta", "Only those whose `meta` has this entry, written as `NAME=VALUE`. It may be repeated.");
const WORKER: Parameter = ("worker", "Only those with an attempt on the worker of this name.");
const SCHEDULE: Parameter = ("schedule", "Only those that this schedule has started.");
const SINCE: Parameter = ("since", "Only those submitted at or after this time or date, or this long ago.");
const UNTIL: Parameter = ("until", "Only those submitted before this time or date, or this long ago.");
const DRY_RUN: Parameter = ("dry_run", "With `true`, only count.");
const PIECE: Parameter = ("cursor", "The `next` of the piece before, or the `start` of a count.");
const ON_TASKS: &[Parameter] = &[
    STATE, QUEUE, TENANT, JOB, PARENT, KEY, NAME, KIND, META, WORKER, SCHEDULE, SINCE, UNTIL, DRY_RUN, PIECE,
];
const ON_JOBS: &[Parameter] = &[STATE, TENANT, KEY, NAME, META, SCHEDULE, SINCE, UNTIL, DRY_RUN, PIECE];
const FEED_AFTER: Parameter =
    ("after", "The `cursor` of the last event that was seen, or `now`. By default, from the oldest.");
const TYPE: Parameter = ("type", "Only those of these types or families, like `task.failed,job.*`.");
const WAIT_FOR_FEED: Parameter =
    ("wait", "Wait this long for an event (5m at most), and always give a `next`.");
const LIMIT: Parameter = ("limit", "The most items in the page: 100 by default, and 1,000 at most.");
const LONG_LIMIT: Parameter = ("limit", "The most items in the page: 5,000 by default, and at most.");
const CURSOR: Parameter = ("cursor", "The `next` of the page before.");
const WAIT: Parameter = ("wait", "Answer once it is final, or after this duration (5m at most).");
const ATTEMPT: Parameter = ("attempt", "The attempt's number. By default, the latest.");
const OFFSET: Parameter = ("offset", "Start at this byte of the attempt's log, and mark later attempts.");
const FOLLOW: Parameter = ("follow", "With `true`, go on until the attempt or the task has ended.");
const NEWEST_FIRST: Parameter = ("newest_first", "With `true`, begin with the last name.");
const AFTER: Parameter =
    ("after", "The `next` of the page before, or the `cursor` of the last event that was seen.");
const WAIT_FOR_EVENT: Parameter =
    ("wait", "Wait this long for an event (5m at most), and give a `next` until the task has ended.");
const FRESH: Parameter = ("fresh", "With `true`, the tasks that run again forget what they have saved.");
const PATH: Parameter = ("path", "The file's `path`, as the list has it.");
const START: Parameter = ("offset", "Where in the blob these bytes start. By default, 0.");
const SIZE: Parameter = ("size", "The size of the whole blob, if the body is only a piece of it.");
const LENGTH: Parameter =
    ("length", "The most bytes to give. The header `Leasehold-Size` has the size of the blob.");

async fn describe() -> impl IntoResponse {
    ([(CONTENT_TYPE, "application/json")], include_str!("../openapi.json"))
}

#[rustfmt::skip]
/// Every route.
pub fn routes() -> Vec<Route> {
    vec![
        route(M::POST, "/v1/tasks", tasks::submit, Submit, WithKey, Active,
            doc("Submit a task", json::<TaskSpec>(), json::<Task>())),
        route(M::POST, "/v1/tasks/batch", tasks::submit_batch, Submit, WithKey, Active,
            doc("Submit tasks, all or none", json::<tasks::Batch>(), json::<tasks::Ids>())),
        route(M::GET, "/v1/tasks", tasks::list, Look, Harmless, Active,
            doc("List tasks, newest first", Nothing, json::<Page<Task>>()).query(&[STATE, QUEUE, TENANT, JOB, PARENT, KEY, NAME, KIND, META, WORKER, SCHEDULE, SINCE, UNTIL, LIMIT, CURSOR])),
        route(M::POST, "/v1/tasks/cancel", |call, params, body| filters::act_on_tasks(Action::Cancel, call, params, body), Submit, Harmless, Active,
            doc("Cancel one piece of the unfinished tasks that a filter finds", Nothing, json::<Acted>()).query(ON_TASKS)),
        route(M::POST, "/v1/tasks/retry", |call, params, body| filters::act_on_tasks(Action::Retry, call, params, body), Submit, Never, Active,
            doc("Retry one piece of the failed and cancelled tasks that a filter finds", Nothing, json::<Acted>()).query(ON_TASKS)),
        route(M::POST, "/v1/tasks/delete", |call, params, body| filters::act_on_tasks(Action::Delete, call, params, body), Submit, Harmless, Active,
            doc("Delete one piece of the final tasks that a filter finds", Nothing, json::<Acted>()).query(ON_TASKS)),
        route(M::DELETE, "/v1/tasks/{id}", tasks::delete, Submit, Harmless, Active,
            doc("Erase a task that is final", Nothing, json::<Done>())),
        route(M::GET, "/v1/tasks/{id}", tasks::show, Look, Harmless, Active,
            doc("Show a task, or wait for it", Nothing, json::<Task>()).query(&[WAIT])),
        route(M::GET, "/v1/tasks/{id}/attempts", tasks::attempts, Look, Harmless, Active,
            doc("List a task's attempts, newest first", Nothing, json::<Page<Attempt>>()).query(&[LIMIT, CURSOR])),
        route(M::GET, "/v1/tasks/{id}/logs", logs::read, Look, Harmless, Active,
            doc("Read a task's log", Nothing, Stream("text/plain")).query(&[ATTEMPT, OFFSET, FOLLOW])),
        route(M::GET, "/v1/tasks/{id}/why", tasks::why, Look, Harmless, Active,
            doc("Say why a task is not starting", Nothing, json::<Why>())),
        route(M::POST, "/v1/tasks/{id}/cancel", tasks::cancel, Submit, Harmless, Active,
            doc("Cancel a task", Nothing, json::<Task>())),
        route(M::POST, "/v1/tasks/{id}/retry", tasks::retry, Submit, Never, Active,
            doc("Run a failed or cancelled task again, and such children of it", json::<Option<tasks::Retry>>(), json::<Task>())),
        route(M::GET, "/v1/tasks/{id}/saved", context::saved, Look, Harmless, Active,
            doc("List what a task has saved, without the values", Nothing, json::<Page<Saved>>()).query(&[NEWEST_FIRST, LIMIT, CURSOR])),
        route(M::GET, "/v1/tasks/{id}/saved/{name}", context::saved_value, Look, Harmless, Active,
            doc("Show what a task has saved under a name", Nothing, json::<Saved>())),
        route(M::GET, "/v1/tasks/{id}/events", context::events, Look, Harmless, Active,
            doc("List or follow a task's events", Nothing, json::<Page<TaskEvent>>()).query(&[AFTER, LIMIT, WAIT_FOR_EVENT])),
        route(M::GET, "/v1/tasks/{id}/messages", context::mailbox, Look, Harmless, Active,
            doc("List the messages that a task has not received, without their values", Nothing, json::<Page<Message>>()).query(&[LIMIT, CURSOR])),
        route(M::POST, "/v1/tasks/{id}/messages", context::send, Submit, WithKey, Active,
            doc("Send a message to a task", json::<context::NewMessage>(), json::<context::Sent>())),
        route(M::GET, "/v1/tasks/{id}/files", files::list, Look, Harmless, Active,
            doc("List the files that a task has kept", Nothing, json::<Page<Entry>>()).query(&[LIMIT, CURSOR])),
        route(M::GET, "/v1/tasks/{id}/file", files::download, Look, Harmless, Active,
            doc("Download one file that a task has kept", Nothing, Stream(files::BYTES)).query(&[PATH])),
        route(M::POST, "/v1/messages", context::send_by_key, Submit, WithKey, Active,
            doc("Send a message to the task or job that has a key", json::<context::KeyedMessage>(), json::<context::Sent>())),

        route(M::POST, "/v1/jobs", jobs::submit, Submit, WithKey, Active,
            doc("Submit a job", json::<JobSpec>(), json::<Job>())),
        route(M::GET, "/v1/jobs", jobs::list, Look, Harmless, Active,
            doc("List jobs, newest first", Nothing, json::<Page<Job>>()).query(&[STATE, TENANT, KEY, NAME, META, SCHEDULE, SINCE, UNTIL, LIMIT, CURSOR])),
        route(M::POST, "/v1/jobs/cancel", |call, params, body| filters::act_on_jobs(Action::Cancel, call, params, body), Submit, Harmless, Active,
            doc("Cancel one piece of the unfinished jobs that a filter finds", Nothing, json::<Acted>()).query(ON_JOBS)),
        route(M::POST, "/v1/jobs/retry", |call, params, body| filters::act_on_jobs(Action::Retry, call, params, body), Submit, Never, Active,
            doc("Retry one piece of the failed and cancelled jobs that a filter finds", Nothing, json::<Acted>()).query(ON_JOBS)),
        route(M::POST, "/v1/jobs/delete", |call, params, body| filters::act_on_jobs(Action::Delete, call, params, body), Submit, Harmless, Active,
            doc("Delete one piece of the final jobs that a filter finds", Nothing, json::<Acted>()).query(ON_JOBS)),
        route(M::DELETE, "/v1/jobs/{id}", jobs::delete, Submit, Harmless, Active,
            doc("Erase a job that is final", Nothing, json::<Done>())),
        route(M::GET, "/v1/jobs/{id}", jobs::show, Look, Harmless, Active,
            doc("Show a job, or wait for it", Nothing, json::<Job>()).query(&[WAIT])),
        route(M::GET, "/v1/jobs/{id}/steps", jobs::steps, Look, Harmless, Active,
            doc("List a job's entries, with those that have no task", Nothing, json::<Page<JobStep>>())),
        route(M::GET, "/v1/jobs/{id}/why", jobs::why, Look, Harmless, Active,
            doc("Say what a job waits for", Nothing, json::<Why>())),
        route(M::POST, "/v1/jobs/{id}/cancel", jobs::cancel, Submit, Harmless, Active,
            doc("Cancel a job", Nothing, json::<Job>())),
        route(M::POST, "/v1/jobs/{id}/retry", jobs::retry, Submit, Never, Active,
            doc("Run again what has not succeeded in a job, from an edited copy if one is sent", json::<Option<JobSpec>>(), json::<Job>()).query(&[FRESH])),
        route(M::POST, "/v1/jobs/{id}/again", jobs::again, Submit, WithKey, Active,
            doc("Submit a new job like this one, perhaps with other parameters", json::<Option<NewParams>>(), json::<Job>())),
        route(M::POST, "/v1/jobs/{id}/messages", context::send_to_job, Submit, WithKey, Active,
            doc("Send a message to a job's approval of its topic", json::<context::NewMessage>(), json::<context::Sent>())),

        route(M::GET, "/v1/schedules", schedules::list, Look, Harmless, Active,
            doc("List schedules", Nothing, json::<Page<Schedule>>()).query(&[TENANT, LIMIT, CURSOR])),
        route(M::POST, "/v1/schedules", schedules::change, Submit, Harmless, Active,
            doc("Set and remove schedules, all or none", json::<ScheduleChanges>(), json::<SchedulesChanged>()).query(&[OWNER])),
        route(M::GET, "/v1/schedules/{name}", schedules::show, Look, Harmless, Active,
            doc("Show a schedule", Nothing, json::<Schedule>()).query(&[OWNER])),
        route(M::PUT, "/v1/schedules/{name}", schedules::set, Submit, Harmless, Active,
            doc("Add or update a schedule", json::<ScheduleSpec>(), json::<Schedule>()).query(&[OWNER])),
        route(M::DELETE, "/v1/schedules/{name}", schedules::remove, Submit, Harmless, Active,
            doc("Remove a schedule", Nothing, json::<Done>()).query(&[OWNER])),
        route(M::POST, "/v1/schedules/{name}/pause", schedules::pause, Submit, Harmless, Active,
            doc("Pause a schedule", Nothing, json::<Schedule>()).query(&[OWNER])),
        route(M::POST, "/v1/schedules/{name}/resume", schedules::resume, Submit, Harmless, Active,
            doc("Resume a schedule", Nothing, json::<Schedule>()).query(&[OWNER])),
        route(M::POST, "/v1/schedules/{name}/trigger", schedules::trigger, Submit, WithKey, Active,
            doc("Run a schedule now, perhaps with other parameters", json::<Option<NewParams>>(), json::<ScheduleEvent>()).query(&[OWNER])),
        route(M::POST, "/v1/schedules/{name}/backfill", schedules::backfill, Submit, WithKey, Active,
            doc("Run a schedule's past instants", json::<BackfillSpec>(), json::<Schedule>()).query(&[OWNER])),
        route(M::DELETE, "/v1/schedules/{name}/backfill", schedules::stop_backfill, Submit, Harmless, Active,
            doc("Have a schedule's backfill start no more runs", Nothing, json::<Schedule>()).query(&[OWNER])),

        route(M::POST, "/v1/blobs/missing", files::missing_for_client, Submit, Harmless, Active,
            doc("Ask which blobs of some trees the server lacks", json::<files::Trees>(), json::<Missing>()).query(&[OWNER])),
        route(M::PUT, "/v1/blobs/{hash}", files::write_for_client, Submit, Harmless, Active,
            doc("Store a blob, or the next piece of one", Media(files::BYTES), json::<Received>()).query(&[OWNER, START, SIZE])),
        route(M::GET, "/v1/blobs/{hash}", files::read_for_client, Look, Harmless, Active,
            doc("Read a blob, or a piece of one", Nothing, Media(files::BYTES)).query(&[OWNER, START, LENGTH])),

        route(M::POST, "/v1/leases", leases::take, Work, Harmless, Active,
            doc("Take leases on ready tasks", json::<leases::Take>(), json::<leases::Leases>())).awaited(),
        route(M::POST, "/v1/leases/renew", leases::renew, Work, Harmless, Active,
            doc("Renew leases, and learn which attempts to stop", json::<leases::Renew>(), json::<leases::Stops>())),
        route(M::POST, "/v1/leases/complete", leases::complete, Work, Harmless, Active,
            doc("Report that an attempt succeeded", json::<leases::Complete>(), json::<Done>())),
        route(M::POST, "/v1/leases/fail", leases::fail, Work, Harmless, Active,
            doc("Report that an attempt failed, or is to be tried again later", json::<leases::Fail>(), json::<Done>())),
        route(M::POST, "/v1/leases/release", leases::release, Work, Harmless, Active,
            doc("Hand a task back, or confirm a stop", json::<leases::Release>(), json::<Done>())),
        route(M::POST, "/v1/leases/log", leases::log, Work, Never, Active,
            doc("Add to an attempt's log", json::<leases::Log>(), json::<Done>())),
        route(M::POST, "/v1/leases/blobs/missing", files::missing_for_worker, Work, Harmless, Active,
            doc("Ask under a lease which blobs of some trees the server lacks", json::<files::Trees>(), json::<Missing>())),
        route(M::PUT, "/v1/leases/blobs/{hash}", files::write_for_worker, Work, Harmless, Active,
            doc("Store a blob under a lease, or the next piece of one", Media(files::BYTES), json::<Received>()).query(&[START, SIZE])),
        route(M::GET, "/v1/leases/blobs/{hash}", files::read_for_worker, Work, Harmless, Active,
            doc("Read a blob under a lease, or a piece of one", Nothing, Media(files::BYTES)).query(&[START, LENGTH])),
        route(M::POST, "/v1/leases/keep", files::keep, Work, Harmless, Active,
            doc("Name the tree that an attempt has kept, before its report", json::<files::Keep>(), json::<Kept>())),
        route(M::POST, "/v1/leases/step", notes::step, Work, Harmless, Active,
            doc("Save the result of a step", json::<notes::Step>(), json::<Done>())),
        route(M::POST, "/v1/leases/save", notes::save, Work, Harmless, Active,
            doc("Save a value that may be replaced", json::<notes::Save>(), json::<Done>())),
        route(M::POST, "/v1/leases/load", notes::load, Work, Harmless, Active,
            doc("Read what is saved under a name", json::<notes::Load>(), json::<notes::Loaded>())),
        route(M::POST, "/v1/leases/saved", notes::load_all, Work, Harmless, Active,
            doc("Read a page of all that is saved, with the values", json::<notes::LoadAll>(), json::<Page<Saved>>())),
        route(M::POST, "/v1/leases/emit", notes::emit, Work, Never, Active,
            doc("Emit an event", json::<notes::Emit>(), json::<Done>())),
        route(M::POST, "/v1/leases/progress", notes::progress, Work, Harmless, Active,
            doc("Say how far an attempt has come", json::<notes::Progress>(), json::<Done>())),
        route(M::POST, "/v1/leases/spawn", notes::spawn, Work, Harmless, Active,
            doc("Submit a child, once for its name", json::<notes::Spawn>(), json::<notes::Spawned>())),
        route(M::POST, "/v1/leases/sleep", waits::sleep, Work, Harmless, Active,
            doc("Save a time to wake, and learn whether it has come", json::<waits::Sleep>(), json::<waits::Slept>())).awaited(),
        route(M::POST, "/v1/leases/receive", waits::receive, Work, Harmless, Active,
            doc("Take a message, and save it under a name", json::<waits::Receive>(), json::<waits::Received>())).awaited(),
        route(M::POST, "/v1/leases/join", waits::join, Work, Harmless, Active,
            doc("Read the outputs of children, once all are final", json::<waits::Join>(), json::<waits::Outputs>())).awaited(),
        route(M::POST, "/v1/leases/suspend", waits::suspend, Work, Harmless, Active,
            doc("End an attempt, so that its task waits without a slot", json::<waits::Suspend>(), json::<Done>())),

        route(M::GET, "/v1/workers", fleet::workers, Look, Harmless, Active,
            doc("List workers", Nothing, json::<Page<Worker>>()).query(&[GONE, LONG_LIMIT, CURSOR])),
        route(M::POST, "/v1/workers/{name}/drain", fleet::drain_workers, Operate, Harmless, Active,
            doc("Give the workers of this name no more tasks", Nothing, json::<Page<Worker>>())),
        route(M::POST, "/v1/workers/{name}/resume", fleet::resume_workers, Operate, Harmless, Active,
            doc("End the drain or the rest of the workers of this name", Nothing, json::<Page<Worker>>())),
        route(M::GET, "/v1/servers", fleet::servers, Look, Harmless, Active,
            doc("List servers", Nothing, json::<Page<Server>>())),
        route(M::GET, "/v1/stats", fleet::stats, Look, Harmless, Active,
            doc("Count the retained tasks in each state", Nothing, json::<Stats>()).query(&[TENANT])),
        route(M::GET, "/v1/queues", fleet::queues, Look, Harmless, Active,
            doc("List queues with their counts", Nothing, json::<Page<Queue>>()).query(&[TENANT, LONG_LIMIT, CURSOR])),
        route(M::GET, "/v1/queues/{name}/demand", fleet::demand, Look, Harmless, Active,
            doc("Count the work that a queue has for its workers", Nothing, json::<leasehold_model::QueueDemand>()).query(&[TENANT])),
        route(M::POST, "/v1/queues/{name}/pause", fleet::pause, Operate, Harmless, Active,
            doc("Keep a queue's tasks from starting", Nothing, json::<Queue>())),
        route(M::POST, "/v1/queues/{name}/resume", fleet::resume, Operate, Harmless, Active,
            doc("Let a queue's tasks start again", Nothing, json::<Queue>())),
        route(M::GET, "/v1/limits", fleet::limits, Look, Harmless, Active,
            doc("List limits", Nothing, json::<Page<Limit>>()).query(&[LONG_LIMIT, CURSOR])),
        route(M::PUT, "/v1/limits/{name}", fleet::set_limit, Operate, Harmless, Active,
            doc("Set a limit", json::<LimitSpec>(), json::<Limit>())),
        route(M::DELETE, "/v1/limits/{name}", fleet::remove_limit, Operate, Harmless, Active,
            doc("Remove a limit's setting", Nothing, json::<Done>())),

        route(M::GET, "/v1/events", feed::read, Look, Harmless, Active,
            doc("List or follow what has happened; as server-sent events if those are accepted", Nothing, json::<Page<FeedEvent>>())
                .query(&[FEED_AFTER, TYPE, TENANT, LIMIT, CURSOR, WAIT_FOR_FEED])).or_events(),
        route(M::GET, "/v1/hooks", hooks::list, Operate, Harmless, Active,
            doc("List hooks, without their secrets", Nothing, json::<Page<Hook>>())),
        route(M::POST, "/v1/hooks", hooks::add, Operate, Never, Active,
            doc("Add a hook; only this reply has its secret", json::<HookSpec>(), json::<Hook>())),
        route(M::POST, "/v1/hooks/{name}/test", hooks::test, Operate, Harmless, Active,
            doc("Post a test to a hook, and fail unless that is accepted", Nothing, json::<Done>())),
        route(M::DELETE, "/v1/hooks/{name}", hooks::remove, Operate, Harmless, Active,
            doc("Remove a hook", Nothing, json::<Done>())),

        route(M::GET, "/v1/tokens", tokens::list, Operate, Harmless, Active,
            doc("List tokens, without their secrets", Nothing, json::<Page<ApiToken>>()).query(&[LONG_LIMIT, CURSOR])),
        route(M::POST, "/v1/tokens", tokens::create, Operate, Never, Active,
            doc("Create a token; only this reply has its secret", json::<tokens::NewToken>(), json::<ApiToken>())),
        route(M::DELETE, "/v1/tokens/{name}", tokens::revoke, Operate, Harmless, Active,
            doc("Revoke a token, and end what is open with it", Nothing, json::<Done>())),

        route(M::GET, "/healthz", health::alive, Anyone, Harmless, EachReplica,
            doc("Say that this process is alive", Nothing, json::<Done>())),
        route(M::GET, "/readyz", health::ready, Anyone, Harmless, EachReplica,
            doc("Say whether this replica can serve requests, itself or by forwarding", Nothing, json::<Server>())),
        route(M::GET, "/metrics", health::metrics, Monitor, Harmless, EachReplica,
            doc("Measure this replica, for Prometheus", Nothing, Media(metrics::MEDIA_TYPE))),
        route(M::GET, "/openapi.json", describe, Look, Harmless, EachReplica,
            doc("Describe this API", Nothing, Media("application/json"))),
    ]
}
