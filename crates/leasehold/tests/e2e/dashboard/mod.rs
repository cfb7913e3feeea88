//! The dashboard: its pages over plain HTTP, and what its scripts do in Chromium.

mod access;
mod browser;
mod pages;
mod routes;

use leasehold_model::{Job, JobId, TaskId};
use leasehold_testkit::Api;
use serde_json::{Value, json};

/// Tries to leave text, an attribute, a `pre`, a `title` and an event of a stream.
const HOSTILE: &str =
    "\"'></pre></title><img src=x onerror=window.owned=1><script>window.owned=1</script>&lt;";
const SECRET: &str = "the-value-of-a-variable";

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
