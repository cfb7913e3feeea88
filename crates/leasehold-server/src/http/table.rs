//! Every HTTP route. The router, the front and `/openapi.json` all work from this table.
//!
//! A row is: method, path, handler, who may use it, whether it may be repeated, who answers it, and
//! then its summary, what it takes and what it gives.

use std::sync::LazyLock;

use axum::response::IntoResponse;
use http::Method as M;
use http::header::CONTENT_TYPE;
use leasehold_api::Rule::{Anyone, Look, Monitor, Operate, Submit, Work};
use leasehold_api::policy::Answerer::{Active, EachReplica};
use leasehold_api::policy::Repeat::{Harmless, Never, WithKey};
use leasehold_model::{
    ApiToken, Attempt, Job, JobSpec, JobStep, Limit, LimitSpec, Page, Queue, Schedule, ScheduleChanges,
    ScheduleEvent, ScheduleSpec, SchedulesChanged, Server, Stats, Task, TaskSpec, Why, Worker,
};

use super::reply::Done;
use super::route::Content::{Media, Nothing, Stream};
use super::route::{Route, doc, json, route};
use super::{fleet, health, jobs, leases, logs, metrics, openapi, schedules, tasks, tokens};

type Parameter = (&'static str, &'static str);

const STATE: Parameter = ("state", "Only those in this state.");
const QUEUE: Parameter = ("queue", "Only those in this queue.");
const TENANT: Parameter = ("tenant", "Only those of this tenant.");
const OWNER: Parameter = ("tenant", "Whose it is. By default the token's tenant, or else `default`.");
const JOB: Parameter = ("job", "Only those of this job.");
const LIMIT: Parameter = ("limit", "The most items in the page: 100 by default, and 1,000 at most.");
const LONG_LIMIT: Parameter = ("limit", "The most items in the page: 5,000 by default, and at most.");
const CURSOR: Parameter = ("cursor", "The `next` of the page before.");
const WAIT: Parameter = ("wait", "Answer once it is final, or after this duration (5m at most).");
const ATTEMPT: Parameter = ("attempt", "The attempt's number. By default, the latest.");
const OFFSET: Parameter = ("offset", "Start at this byte of the attempt's log, and mark later attempts.");
const FOLLOW: Parameter = ("follow", "With `true`, go on until the attempt or the task has ended.");

async fn describe() -> impl IntoResponse {
    static TEXT: LazyLock<String> = LazyLock::new(|| format!("{:#}\n", openapi::document(&routes())));
    ([(CONTENT_TYPE, "application/json")], TEXT.as_str())
}

#[rustfmt::skip]
pub(crate) fn routes() -> Vec<Route> {
    vec![
        route(M::POST, "/v1/tasks", tasks::submit, Submit, WithKey, Active,
            doc("Submit a task", json::<TaskSpec>(), json::<Task>())),
        route(M::POST, "/v1/tasks/batch", tasks::submit_batch, Submit, WithKey, Active,
            doc("Submit tasks, all or none", json::<tasks::Batch>(), json::<tasks::Ids>())),
        route(M::GET, "/v1/tasks", tasks::list, Look, Harmless, Active,
            doc("List tasks, newest first", Nothing, json::<Page<Task>>()).query(&[STATE, QUEUE, TENANT, JOB, LIMIT, CURSOR])),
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
            doc("Run a failed or cancelled task again", Nothing, json::<Task>())),

        route(M::POST, "/v1/jobs", jobs::submit, Submit, WithKey, Active,
            doc("Submit a job", json::<JobSpec>(), json::<Job>())),
        route(M::GET, "/v1/jobs", jobs::list, Look, Harmless, Active,
            doc("List jobs, newest first", Nothing, json::<Page<Job>>()).query(&[STATE, TENANT, LIMIT, CURSOR])),
        route(M::GET, "/v1/jobs/{id}", jobs::show, Look, Harmless, Active,
            doc("Show a job, or wait for it", Nothing, json::<Job>()).query(&[WAIT])),
        route(M::GET, "/v1/jobs/{id}/steps", jobs::steps, Look, Harmless, Active,
            doc("List a job's entries, with those that have no task", Nothing, json::<Page<JobStep>>())),
        route(M::GET, "/v1/jobs/{id}/why", jobs::why, Look, Harmless, Active,
            doc("Say what a job waits for", Nothing, json::<Why>())),
        route(M::POST, "/v1/jobs/{id}/cancel", jobs::cancel, Submit, Harmless, Active,
            doc("Cancel a job", Nothing, json::<Job>())),
        route(M::POST, "/v1/jobs/{id}/retry", jobs::retry, Submit, Never, Active,
            doc("Run again what has not succeeded in a job, from an edited copy if one is sent", json::<Option<JobSpec>>(), json::<Job>())),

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
            doc("Run a schedule now", Nothing, json::<ScheduleEvent>()).query(&[OWNER])),

        route(M::POST, "/v1/leases", leases::take, Work, Harmless, Active,
            doc("Take leases on ready tasks", json::<leases::Take>(), json::<leases::Leases>())).awaited(),
        route(M::POST, "/v1/leases/renew", leases::renew, Work, Harmless, Active,
            doc("Renew leases, and learn which attempts to stop", json::<leases::Renew>(), json::<leases::Stops>())),
        route(M::POST, "/v1/leases/complete", leases::complete, Work, Harmless, Active,
            doc("Report that an attempt succeeded", json::<leases::Complete>(), json::<Done>())),
        route(M::POST, "/v1/leases/fail", leases::fail, Work, Harmless, Active,
            doc("Report that an attempt failed", json::<leases::Fail>(), json::<Done>())),
        route(M::POST, "/v1/leases/release", leases::release, Work, Harmless, Active,
            doc("Hand a task back, or confirm a stop", json::<leases::Release>(), json::<Done>())),
        route(M::POST, "/v1/leases/log", leases::log, Work, Never, Active,
            doc("Add to an attempt's log", json::<leases::Log>(), json::<Done>())),

        route(M::GET, "/v1/workers", fleet::workers, Look, Harmless, Active,
            doc("List workers", Nothing, json::<Page<Worker>>()).query(&[LONG_LIMIT, CURSOR])),
        route(M::GET, "/v1/servers", fleet::servers, Look, Harmless, Active,
            doc("List servers", Nothing, json::<Page<Server>>())),
        route(M::GET, "/v1/stats", fleet::stats, Look, Harmless, Active,
            doc("Count the retained tasks in each state", Nothing, json::<Stats>()).query(&[TENANT])),
        route(M::GET, "/v1/queues", fleet::queues, Look, Harmless, Active,
            doc("List queues with their counts", Nothing, json::<Page<Queue>>()).query(&[TENANT, LONG_LIMIT, CURSOR])),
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
