//! The commands against a stand-in for a later release, which has new words and gives short pages.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hyper::{Request, Response, Uri};
use hyper_util::rt::{TokioExecutor, TokioIo};
use leasehold_model::{JobId, TaskId};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use super::User;

const TIME: &str = "2030-01-31T09:00:00Z";
const JOB: JobId = JobId::new(1, 1);

/// A user of a server that gives these answers until the runtime is dropped.
fn served_by(answer: impl Fn(&Uri) -> Value + Send + Sync + 'static) -> (User, Runtime) {
    let runtime = Runtime::new().unwrap();
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let answer = Arc::new(answer);
    runtime.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let answer = answer.clone();
            let service = hyper::service::service_fn(move |request: Request<_>| {
                std::future::ready(Ok::<_, Infallible>(Response::new(answer(request.uri()).to_string())))
            });
            let http = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
            tokio::spawn(http.serve_connection(TokioIo::new(stream), service));
        }
    });
    (User { server: Some(url), ..User::alone() }, runtime)
}

fn task(number: u64, state: &str, finished: bool) -> Value {
    json!({
        "id": TaskId::new(number, 1), "name": format!("step-{number}"), "state": state, "queue": "q",
        "tenant": "t", "kind": "k", "submitted_at": TIME, "finished_at": finished.then_some(TIME),
        "attempts": [{"number": 2122, "worker": "w", "outcome": "preempted", "started_at": TIME}],
        "shell": "bash",
    })
}

fn job(state: &str, finished: bool) -> Value {
    json!({
        "id": JOB, "state": state, "counts": {"succeeded": 3}, "tenant": "t", "submitted_at": TIME,
        "finished_at": finished.then_some(TIME),
    })
}

/// One of three items at a time, with an empty page before each.
fn page(uri: &Uri, item: impl Fn(u64) -> Value) -> Value {
    let cursor = uri.query().and_then(|query| query.split_once("cursor="));
    let at: u64 = cursor.map_or(0, |(_, at)| at.parse().unwrap());
    let items = if at % 2 == 1 { vec![item(at.div_ceil(2))] } else { Vec::new() };
    json!({"items": items, "next": (at < 5).then(|| (at + 1).to_string())})
}

#[test]
fn a_wait_outlasts_a_new_state_and_does_not_take_a_new_ending_for_success() {
    let cases = [(TaskId::new(1, 1).to_string(), "succeeded", 0), (JOB.to_string(), "succeeded", 0)];
    let new_endings = cases.clone().map(|(id, ..)| (id, "expired", 1));
    for (id, ending, status) in cases.into_iter().chain(new_endings) {
        let looks = AtomicUsize::new(0);
        let (user, _server) = served_by(move |uri| {
            let finished = looks.fetch_add(1, Relaxed) >= 2;
            let state = if finished { ending } else { "asleep" };
            if uri.path().contains("/jobs/") { job(state, finished) } else { task(1, state, finished) }
        });
        let ended = user.run(&["wait", &id]).exits(status);
        assert_eq!(ended.stderr.contains("Upgrade `leasehold`"), status == 1, "{ended:?}");
    }
}

#[test]
fn lists_follow_their_cursors_and_show_what_they_do_not_know() {
    let (user, _server) = served_by(|uri| match uri.path() {
        "/v1/tasks" => page(uri, |number| task(number, "asleep", false)),
        "/v1/jobs" => page(uri, |_| job("asleep", false)),
        _ => page(uri, |number| json!({"name": format!("t{number}"), "role": "auditor", "created_at": TIME})),
    });
    let listed = user.run(&["list"]).exits(0);
    assert_eq!(listed.row(&TaskId::new(3, 1).to_string())[..4], ["unknown", "q", "-", "2122"]);
    let two = user.run(&["list", "--jobs", "--limit", "2", "--json"]).exits(0).json();
    assert_eq!((two["items"].as_array().unwrap().len(), &two["next"]), (2, &json!("4")));
    assert_eq!(user.run(&["token", "list"]).exits(0).row("t3")[0], "unknown");
}

#[test]
fn a_task_is_shown_with_a_new_field_and_without_its_old_attempts() {
    let (user, _server) = served_by(|uri| match uri.path().rsplit_once('/') {
        Some((_, "saved" | "messages")) => json!({"items": []}),
        _ => task(1, "asleep", false),
    });
    let shown = user.run(&["show", &TaskId::new(1, 1).to_string()]).exits(0).says("before number 2122");
    assert_eq!((shown.row("state")[0], shown.row("2122")[1]), ("unknown", "unknown"));
}

#[test]
fn a_limit_is_listed_with_its_problem() {
    let (user, _server) =
        served_by(|_| json!({"items": [{"name": "db", "running": 0, "problem": "set it again"}]}));
    user.run(&["limit", "list"]).exits(0).prints("db").says("db: set it again");
}

#[test]
fn a_run_tells_of_the_tasks_on_every_page() {
    let (user, _server) = served_by(|uri| match uri.path() {
        "/v1/servers" => json!({"items": [{"url": "u", "role": "witness", "epoch": 1}]}),
        "/v1/jobs" => job("running", false),
        "/v1/tasks" => page(uri, |number| task(number, "succeeded", true)),
        path if path.starts_with("/v1/jobs/") => job("succeeded", true),
        _ => task(1, "succeeded", true),
    });
    user.write("job.yaml", "tasks: {a: {kind: k}}");
    user.run(&["run", "job.yaml"])
        .exits(0)
        .says("step-1 succeeded")
        .says("step-3 succeeded")
        .prints("step-3");
}
