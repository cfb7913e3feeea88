//! The dashboard: its pages over plain HTTP, and what its scripts do in Chromium.

mod access;
mod browser;
mod buttons;
mod jobs;
mod layout;
mod logs;
mod pages;
mod progress;
mod routes;

use leasehold_model::{Job, JobId, TaskId};
use leasehold_testkit::{Api, Browser, Cluster, Server};
use serde_json::{Value, json};

use crate::{cluster, patient};

/// Tries to leave text, an attribute, a `pre`, a `title` and an event of a stream.
const HOSTILE: &str =
    "\"'></pre></title><img src=x onerror=window.owned=1><script>window.owned=1</script>&lt;";
const SECRET: &str = "the-value-of-a-variable";

/// A server with no worker, and a browser, if Chromium is installed.
fn site() -> Option<(Cluster, Server, Api, Browser)> {
    let (browser, cluster) = (Browser::start()?, cluster());
    let server = cluster.server(&patient(&[]));
    let api = server.api();
    Some((cluster, server, api, browser))
}

/// Loads a page, and waits for its first update.
#[track_caller]
fn open(browser: &mut Browser, server: &Server, path: &str) {
    browser.open(&format!("{}{path}", server.url()));
    browser.wait_for_text("#live", "Live");
}

#[track_caller]
fn page(api: &Api, path: &str, status: u16) -> String {
    let reply = api.request("GET", path, &[("accept", "text/html")], None).unwrap();
    assert_eq!(reply.status, status, "{path}: {}", reply.text());
    reply.text()
}

/// Checks that a page has each of these in its markup.
#[track_caller]
fn assert_shows(api: &Api, path: &str, parts: &[&str]) -> String {
    let text = page(api, path, 200);
    let content = text.split_once("<main").unwrap().1;
    parts.iter().for_each(|part| assert!(content.contains(part), "{path} lacks {part}: {content}"));
    text
}

/// Adds a schedule that is not due for a week, unless the fields say otherwise, and returns its page.
#[track_caller]
fn schedule(api: &Api, name: &str, tenant: &str, mut fields: Value) -> String {
    if fields.get("cron").is_none() {
        fields["every"] = json!("7d");
    }
    let path = format!("/v1/schedules/{name}?tenant={tenant}");
    api.request("PUT", &path, &[], Some(&fields)).unwrap().parse::<Value>();
    format!("/ui/schedules/show?tenant={tenant}&name={name}")
}

/// Takes the next task of the kind `k`, and fails it.
#[track_caller]
fn fail_next(api: &Api, error: &str) {
    report(api, "fail", &take(api), json!({"error": error}));
}

/// Takes the next task of the kind `k`, and returns its lease's token.
#[track_caller]
fn take(api: &Api) -> Value {
    lease(api, json!({"kinds": ["k"]}))
}

/// Takes a task of this kind as a worker would, and returns its lease's token.
#[track_caller]
fn lease(api: &Api, mut offer: Value) -> Value {
    offer["wait"] = json!("60s");
    offer["worker"] = offer.get("worker").cloned().unwrap_or(json!("hand"));
    api.post::<Value>("/v1/leases", &offer)["leases"][0]["token"].clone()
}

/// Calls `/v1/leases/VERB` with a lease's token and these other fields.
#[track_caller]
fn report(api: &Api, verb: &str, token: &Value, mut fields: Value) {
    fields["token"] = token.clone();
    api.post::<Value>(&format!("/v1/leases/{verb}"), &fields);
}

fn encoded() -> String {
    HOSTILE.bytes().map(|byte| format!("%{byte:02x}")).collect()
}

/// A job and schedules with [`HOSTILE`] wherever a user can put text. The job's first task has failed.
fn hostile_job(api: &Api) -> (JobId, TaskId) {
    let map = json!({HOSTILE: HOSTILE});
    let job = json!({
        "name": HOSTILE, "tenant": HOSTILE, "key": HOSTILE, "meta": map,
        "tasks": {
            HOSTILE: {"kind": HOSTILE, "queue": HOSTILE, "input": map, "meta": map, "limits": [HOSTILE], "each": [HOSTILE]},
            "next": {"needs": HOSTILE, "run": HOSTILE, "workdir": HOSTILE, "env": {"PASSWORD": SECRET}},
        },
    });
    let task = json!({"run": HOSTILE, "input": map, "env": {"PASSWORD": SECRET}});
    let mut unkeyed = job.clone();
    unkeyed["key"] = Value::Null;
    for (name, work, spec) in [(encoded(), "task", task), ("job".into(), "job", unkeyed)] {
        let path = format!("/v1/schedules/{name}?tenant={}", encoded());
        api.request("PUT", &path, &[], Some(&json!({"every": "7d", work: spec}))).unwrap().parse::<Value>();
    }
    let job = api.post::<Job>("/v1/jobs", &job).id;
    let token = lease(api, json!({"worker": HOSTILE, "kinds": [HOSTILE], "queues": [HOSTILE]}));
    report(
        api,
        "log",
        &token,
        json!({"text": format!("{HOSTILE}\n\nevent: end\ndata: null\n\nlast line\n")}),
    );
    report(api, "fail", &token, json!({"error": HOSTILE}));
    let failed: Value = api.get(&format!("/v1/tasks?job={job}&state=failed"));
    (job, serde_json::from_value(failed["items"][0]["id"].clone()).unwrap())
}

/// The pages on which the text of a [`hostile_job`] shows.
fn pages_of((job, task): (JobId, TaskId)) -> Vec<String> {
    let lists = ["/", "/ui/jobs", "/ui/tasks", "/ui/queues", "/ui/schedules"].map(String::from);
    let schedules =
        [encoded(), "job".into()].map(|name| format!("/ui/schedules/show?tenant={}&name={name}", encoded()));
    let next = TaskId::new(task.seq() + 1, task.salt());
    lists
        .into_iter()
        .chain(schedules)
        .chain([format!("/ui/jobs/{job}?step=0"), format!("/ui/tasks/{task}"), format!("/ui/tasks/{next}")])
        .collect()
}
