//! What a job's page says of a job that has gone wrong.

use leasehold_model::{Job, JobId, Task, Timestamp};
use leasehold_testkit::{Api, wait_until};
use serde_json::{Value, json};

use super::{assert_shows, fail_next, report, take};
use crate::{cluster, patient};

fn submit(api: &Api, job: Value) -> (JobId, String) {
    let id = api.post::<Job>("/v1/jobs", &job).id;
    (id, format!("/ui/jobs/{id}"))
}

/// The markup of the notice with this id.
#[track_caller]
fn notice<'a>(page: &'a str, id: &str) -> &'a str {
    page.split_once(&format!("id=\"{id}\"")).expect(id).1.split("</div>").next().unwrap()
}

#[test]
fn the_first_cause_comes_before_the_cleanups_error() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let api = server.api();
    let (_, path) =
        submit(&api, json!({"tasks": {"a": {"kind": "k", "each": [1, 2, 3]}}, "cleanup": {"kind": "k"}}));
    let [one, two, three] = [(); 3].map(|()| take(&api));
    report(&api, "fail", &two, json!({"error": "the cause"}));
    let failed = Timestamp::now();
    wait_until("the next millisecond", || Timestamp::now() > failed);
    for token in [one, three] {
        report(&api, "fail", &token, json!({"error": "an effect"}));
    }
    let cleanup = take(&api);
    assert!(!assert_shows(&api, &path, &[]).contains("Cancel job"), "a cancel would change nothing");
    report(&api, "fail", &cleanup, json!({"error": "no broom"}));
    let text = assert_shows(&api, &path, &["3 tasks failed, first"]);
    assert!(notice(&text, "failure").contains("the cause") && notice(&text, "cleanup").contains("no broom"));

    let (id, path) = submit(&api, json!({"tasks": {"a": {"kind": "k"}}, "cleanup": {"kind": "k"}}));
    api.cancel(api.list::<Task>(&format!("/v1/tasks?job={id}"))[0].id);
    fail_next(&api, "no broom");
    assert!(notice(&assert_shows(&api, &path, &[]), "failure").contains("1 task cancelled"));
}

#[test]
fn a_cancelled_job_is_stopping_until_its_cleanup_has_ended() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let api = server.api();
    let (id, path) = submit(&api, json!({"tasks": {"a": {"kind": "k"}}, "cleanup": {"kind": "k"}}));
    api.post::<Job>(&format!("/v1/jobs/{id}/cancel"), &json!({}));
    let cleanup = take(&api);
    for path in [&path, "/ui/jobs", "/"] {
        assert!(!assert_shows(&api, path, &["</svg>stopping"]).contains("Cancel job"));
    }
    report(&api, "complete", &cleanup, json!({}));
    assert!(!assert_shows(&api, &path, &["Retry job"]).contains("</svg>stopping"));
}

/// The item that is retried is beyond those that a step's summary names.
#[test]
fn a_steps_time_is_that_of_its_attempts() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let api = server.api();
    let (id, path) = submit(&api, json!({"tasks": {"a": {"kind": "k", "each": Vec::from_iter(0..33)}}}));
    let tokens = [(); 33].map(|()| take(&api));
    tokens[..32].iter().for_each(|token| report(&api, "complete", token, json!({})));
    report(&api, "fail", &tokens[32], json!({"error": "no disk"}));
    let failed = Timestamp::now();
    wait_until("some idle time", || Timestamp::now().since(failed).as_millis() > 200);
    api.post::<Job>(&format!("/v1/jobs/{id}/retry"), &json!({}));
    report(&api, "complete", &take(&api), json!({}));

    // The server's own record of the attempts says what the page must show, however long they took.
    let tasks = api.list::<Task>(&format!("/v1/tasks?job={id}"));
    let (began, [first, second]) = (tasks[32].attempts[0].started_at, &tasks[0].attempts[..]) else {
        panic!()
    };
    let ran = first.ended_at.unwrap().since(began) + second.ended_at.unwrap().since(second.started_at);
    let words = match (ran.as_secs(), ran.subsec_millis()) {
        (0, millis) => format!("{millis}ms"),
        (seconds @ ..10, millis @ 100..) => format!("{seconds}.{}s", millis / 100),
        (seconds @ ..60, _) => format!("{seconds}s"),
        (seconds, _) => format!("{}m", seconds / 60),
    };
    assert_shows(
        &api,
        &path,
        &[&format!("{words}</span></summary>"), &format!("Running time</dt><dd>{words}")],
    );
}

#[test]
fn a_failed_item_is_named_with_the_last_line_of_its_traceback() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let api = server.api();
    let (_, path) = submit(&api, json!({"tasks": {"a": {"kind": "k", "each": ["<oslo>"]}}}));
    fail_next(&api, &format!("Traceback:\n{}KeyError: price", "  File x\n".repeat(30)));
    for path in [&path, "/ui/tasks"] {
        assert_shows(&api, path, &["item <bdi>&lt;oslo&gt;", ">KeyError: price"]);
    }
}

#[test]
fn a_fan_out_that_was_cancelled_before_its_list_came_has_not_succeeded() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let api = server.api();
    let tasks = json!({"list": {"kind": "k"}, "each": {"kind": "k", "each": {"from": "list"}}});
    let (id, path) = submit(&api, json!({"tasks": tasks}));
    api.post::<Job>(&format!("/v1/jobs/{id}/cancel"), &json!({}));
    let text = assert_shows(&api, &path, &[]);
    let note = text.split_once(">each</text>").unwrap().1.split("</g>").next().unwrap();
    assert!(note.ends_with(">cancelled</text>"), "{note}");
}

#[test]
fn the_graph_tells_allowed_failures_from_those_past_the_allowance_of_their_chain() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let api = server.api();
    let chain = |may_fail: u32| {
        let job = json!({"tasks": {
            "get": {"kind": "k", "each": [1, 2], "may_fail": may_fail},
            "put": {"kind": "k", "each": {"with": "get"}},
        }});
        let (_, path) = submit(&api, job);
        fail_next(&api, "the first item");
        report(&api, "complete", &take(&api), json!({}));
        fail_next(&api, "the second item");
        assert_shows(&api, &path, &["edge chain", "each item follows get", "Retry"])
    };
    assert_eq!(chain(2).matches("1 failed, allowed").count(), 2);
    assert!(!chain(1).contains("allowed"));

    let (_, path) = submit(&api, json!({"tasks": {"a": {"run": "true", "if": "false"}}}));
    let _worker = cluster.worker(&server, "w", &[]);
    wait_until("it is left out", || assert_shows(&api, &path, &[]).contains(">left out<"));
    assert!(!assert_shows(&api, &path, &["Run again"]).contains("Retry"));
}

#[test]
fn a_schedule_shows_how_far_its_backfill_has_come() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let api = server.api();
    let page = super::schedule(&api, "s", "default", json!({"cron": "0 0 * * *", "task": {"kind": "k"}}));
    let range = json!({"from": "2020-01-01T00:00:00Z", "to": "2020-01-03T00:00:00Z"});
    api.post::<Value>("/v1/schedules/s/backfill", &range);
    fail_next(&api, "no data");
    assert_shows(&api, &page, &["Under way", "Failed for", "1 of 1"]);
}
