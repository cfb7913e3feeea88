//! Requests that cost far more than their own size.

use leasehold_client::Kind;
use serde_json::{Map, Value, json};

use super::loud::{JOB_TASKS, MB, UNSERVED, text};
use super::stage::{FEW_UNFINISHED, Stage};
use crate::Result;

/// The most entries that a request may have in one map.
const MAP_ENTRIES: usize = 100_000;

fn map(count: usize, prefix: &str, value: &Value) -> Map<String, Value> {
    (0..count).map(|number| (format!("{prefix}{number}"), value.clone())).collect()
}

/// Submits copies of a job, has the server read them back from its store, and looks at the result.
fn store_and_reload(stage: &mut Stage, copies: usize, job: &Value) -> Result<()> {
    stage.loud.jobs(stage.scaled(copies), job)?;
    stage.loud.insist("GET", "/v1/tasks", None)?;
    stage.restart();
    stage.loud.wait_for_reload()?;
    if let Some(id) = stage.loud.newest_task()? {
        stage.loud.insist("GET", &format!("/v1/tasks/{id}"), None)?;
    }
    Ok(())
}

/// A job's variables and its task's, which together are more than a request may have in one place.
pub fn merged_env(stage: &mut Stage) -> Result<()> {
    let env = |prefix| map(stage.scaled(50_001).min(MAP_ENTRIES), prefix, &json!(""));
    let job = json!({"env": env("JOB_"), "tasks": {"one": {"kind": UNSERVED, "env": env("TASK_")}}});
    store_and_reload(stage, 1, &job)
}

pub fn shared_input(stage: &mut Stage) -> Result<()> {
    let defaults = json!({"kind": UNSERVED, "input": "x".repeat(MB)});
    store_and_reload(stage, 3, &json!({"defaults": defaults, "tasks": map(100, "task-", &json!({}))}))
}

/// One such job is close to the limit on a job's size, so there are more of them instead of larger ones.
pub fn shared_env(stage: &mut Stage) -> Result<()> {
    let tasks = map(2600, "task-", &json!({"kind": UNSERVED}));
    store_and_reload(stage, 1, &json!({"env": {"LARGE": "x".repeat(MB / 10)}, "tasks": tasks}))
}

/// Fails if the tenant has got past `--max-unfinished`.
fn check_unfinished(stage: &Stage) -> Result<()> {
    let counts = &stage.loud.insist("GET", "/v1/stats", None)?["tasks"];
    let unfinished: u64 =
        ["waiting", "ready", "running"].iter().filter_map(|state| counts[state].as_u64()).sum();
    let most = stage.scaled(FEW_UNFINISHED);
    let found = format!("{unfinished} unfinished tasks, with --max-unfinished {most}");
    if unfinished > most as u64 {
        return Err(found.into());
    }
    stage.loud.note(found);
    Ok(())
}

/// Each of these jobs is a part of the limit, and all together are four times as much.
const JOBS_PAST_THE_LIMIT: usize = 20;

fn tasks_in_each(stage: &Stage) -> usize {
    (stage.scaled(FEW_UNFINISHED) * 4 / JOBS_PAST_THE_LIMIT).min(JOB_TASKS - 1)
}

/// Small jobs that grow after they have been admitted.
pub fn fan_out(stage: &mut Stage) -> Result<()> {
    const LIST: Kind<usize, Vec<usize>> = Kind::new("list");
    let loud = &stage.loud;
    let list = json!({"kind": "list", "input": tasks_in_each(stage)});
    let job = json!({"tasks": {"list": list, "part": {"kind": UNSERVED, "each": {"from": "list"}}}});
    let jobs = loud.jobs(JOBS_PAST_THE_LIMIT, &job)?.len();
    let _worker =
        loud.work(|worker| worker.handle(LIST, |_, count| async move { Ok((0..count).collect()) }))?;
    loud.wait_until(|| Ok(loud.insist("GET", "/v1/stats", None)?["tasks"]["succeeded"] == jobs))?;
    check_unfinished(stage)
}

/// Jobs that are cancelled one by one, and then all brought back.
pub fn retry(stage: &mut Stage) -> Result<()> {
    let loud = &stage.loud;
    let job = json!({"tasks": {"part": {"kind": UNSERVED, "each": vec![0; tasks_in_each(stage)]}}});
    let cancelled = std::sync::Mutex::new(Vec::new());
    loud.repeat("jobs, each cancelled at once", JOBS_PAST_THE_LIMIT, 1, |_| {
        let Some(job) = loud.post("/v1/jobs", &job)? else { return Ok(false) };
        let path = format!("/v1/jobs/{}", text(&job, "id"));
        loud.insist("POST", &format!("{path}/cancel"), Some(&json!({})))?;
        cancelled.lock().expect("no panic under the lock").push(path);
        Ok(true)
    })?;
    let cancelled = cancelled.into_inner()?;
    loud.repeat("retries", cancelled.len(), 2, |number| {
        Ok(loud.call("POST", &format!("{}/retry", cancelled[number]), None)?.is_some())
    })?;
    check_unfinished(stage)
}

/// A task for each of very many names, and then what has to count them.
fn many_names(stage: &Stage, field: &str) -> Result<()> {
    stage
        .loud
        .fill(stage.scaled(100_000), |number| json!({"kind": UNSERVED, field: format!("name-{number}")}))?;
    stage.loud.read("/v1/queues", 10, 2)?;
    stage.loud.read("/v1/stats", 10, 2)?;
    match stage.admin.request("GET", "/metrics", &[], None)?.status {
        200 => Ok(()),
        status => Err(format!("/metrics got {status}").into()),
    }
}

pub fn queues(stage: &mut Stage) -> Result<()> {
    many_names(stage, "queue")
}

/// Only a token without a tenant can name many.
pub fn tenants(stage: &mut Stage) -> Result<()> {
    let token = stage.token("every-tenant", None)?;
    stage.loud.use_token(token);
    many_names(stage, "tenant")
}
