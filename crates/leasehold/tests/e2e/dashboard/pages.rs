//! The pages and their updates, over plain HTTP.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Duration;

use leasehold_model::Job;
use leasehold_testkit::{Server, wait_until};
use serde_json::{Value, json};

use super::{
    HOSTILE, SECRET, assert_shows, encoded, fail_next, hostile_job, lease, page, pages_of, report, schedule,
    take,
};
use crate::{cluster, patient};

const ESCAPED: &str = "&lt;script&gt;window.owned=1&lt;/script&gt;&amp;lt;";

/// What follows each `start` in a page, up to the next quotation mark.
fn values(page: &str, start: &str) -> Vec<String> {
    page.split(start).skip(1).map(|rest| rest.split('"').next().unwrap().replace("&amp;", "&")).collect()
}

/// The lines of an answer as they come, headers first. HTTP/1.0 has no chunks to undo.
fn lines(server: &Server, path: &str) -> impl Iterator<Item = String> + use<> {
    let mut stream = TcpStream::connect(server.address()).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(90))).unwrap();
    write!(stream, "GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").unwrap();
    BufReader::new(stream).lines().map(Result::unwrap)
}

#[test]
fn an_empty_dashboard_says_what_to_do_and_needs_no_other_host() {
    let cluster = cluster();
    let server = cluster.server(&[]);
    let api = server.api();
    for (path, hint) in [
        ("/", "leasehold worker"),
        ("/ui/jobs", "leasehold submit --server"),
        ("/ui/tasks", " -- echo hello"),
        ("/ui/schedules", "leasehold schedule add"),
        ("/ui/queues", "leasehold limit set"),
        ("/ui/workers", "leasehold worker"),
    ] {
        let text = page(&api, path, 200);
        assert!(text.contains(hint), "{path}: {text}");
        for link in [values(&text, " href=\""), values(&text, " src=\"")].concat() {
            assert!(link.starts_with(['/', '#']) && !link.starts_with("//"), "{link}");
            if path == "/" && link.starts_with('/') {
                page(&api, &link, 200);
            }
        }
    }
    let policy = lines(&server, "/").find(|line| line.starts_with("content-security-policy")).unwrap();
    assert!(
        policy.contains("default-src 'none'; script-src 'self';") && !policy.contains("unsafe"),
        "{policy}"
    );
}

#[test]
fn users_text_stays_text_and_no_value_of_env_is_shown() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let _worker = cluster.worker(&server, "w", &["--queue", HOSTILE, "--label", &format!("a={HOSTILE}")]);
    let api = server.api();
    let encoded = encoded();
    let mut paths: Vec<_> = pages_of(hostile_job(&api)).into_iter().map(|path| (path, 200)).collect();
    paths.extend([
        ("/ui/workers".into(), 200),
        (format!("/ui/tasks?queue={encoded}&tenant={encoded}&{encoded}=1"), 200),
        (format!("/ui/tasks?state={encoded}"), 400),
    ]);
    for (path, status) in paths {
        let text = page(&api, &path, status);
        assert!(text.contains(ESCAPED), "{path}: {text}");
        assert!(
            !text.contains("<img src=x") && !text.contains("<script>") && !text.contains("\"'>"),
            "{path}: {text}"
        );
        assert!(!text.contains(SECRET), "{path}: {text}");
    }
}

#[test]
fn a_wrong_address_gets_a_page_that_says_so() {
    let cluster = cluster();
    let server = cluster.server(&[]);
    let api = server.api();
    assert!(page(&api, "/ui/tasks/t9-000000", 404).contains("There is no task t9-000000"));
    assert!(page(&api, "/ui/jobs/nonsense", 404).contains("There is no job nonsense"));
    assert!(page(&api, "/ui/find?id=nonsense", 404).contains("is not an id"));
    assert!(page(&api, "/ui/jobs?state=done", 400).contains("is not one of running"));
    page(&api, "/ui/workers?cursor=18446744073709551615", 200);
    page(&api, "/ui/tasks?cursor=18446744073709551615&queue=%00", 200);
    let id = api.submit(json!({"name": "sought", "kind": "k"}));
    let found = page(&api, &format!("/ui/find?id=+{id}"), 200);
    assert!(found.contains("<title>sought") && found.contains("Waiting: no worker"), "{found}");
}

#[test]
fn paging_keeps_the_filter_and_meets_each_task_once() {
    let cluster = cluster();
    let server = cluster.server(&[]);
    let api = server.api();
    let ids = api.submit_all(
        (0..240).map(|nth| json!({"kind": "k", "queue": if nth % 2 == 0 { "a&b" } else { "c" }})),
    );
    let mut parts = Vec::new();
    let (mut next, mut seen) = (Some("/ui/tasks?queue=a%26b&state=ready".to_owned()), Vec::new());
    while let Some(path) = next {
        let text = page(&api, &path, 200);
        seen.extend(values(&text, "<tr data-key=\""));
        next = values(&text, "rel=\"next\" href=\"").pop();
        assert_eq!(values(&text, "rel=\"prev\" href=\"").pop(), parts.last().cloned());
        parts.push(path);
    }
    assert_eq!(seen, ids.iter().step_by(2).rev().map(ToString::to_string).collect::<Vec<_>>());

    for nth in 0..60 {
        let schedule = json!({"every": "7d", "task": {"kind": "k"}});
        api.request("PUT", &format!("/v1/schedules/s{nth:02}"), &[], Some(&schedule))
            .unwrap()
            .parse::<Value>();
    }
    let rest = page(&api, &values(&page(&api, "/ui/schedules", 200), "rel=\"next\" href=\"")[0], 200);
    assert_eq!(values(&rest, "rel=\"prev\" href=\""), ["/ui/schedules"]);
    assert!(
        values(&rest, "<tr data-key=\"/ui/schedules/show?name=")
            .into_iter()
            .eq((50..60).map(|nth| format!("s{nth}&tenant=default")))
    );
}

#[test]
fn a_large_fan_out_is_one_box_on_a_small_page() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let api = server.api();
    let job = json!({"tasks": {
        "wide": {"kind": "k", "each": Vec::from_iter(0..5000)},
        "last": {"kind": "k", "needs": "wide"},
    }, "cleanup": {"kind": "k"}});
    let job = api.post::<Job>("/v1/jobs", &job).id;
    report(&api, "complete", &lease(&api, json!({"kinds": ["k"]})), json!({}));
    lease(&api, json!({"kinds": ["k"]}));

    let text = page(&api, &format!("/ui/jobs/{job}"), 200);
    assert_eq!(values(&text, "<g class=\""), ["s-running", "s-waiting", "s-waiting"]);
    assert!(text.contains("wide: 1 succeeded, 1 running, 4,998 ready"), "{text}");
    assert!(text.len() < 100_000, "{} bytes", text.len());
    let rows =
        |query: &str| values(&page(&api, &format!("/ui/jobs/{job}?{query}"), 200), "<tr data-key=\"").len();
    assert_eq!(["step=0", "step=0&state=running", "step=1", "step=1&state=ready"].map(rows), [50, 1, 1, 0]);
}

#[test]
fn the_chart_counts_what_has_finished() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let api = server.api();
    wait_until("the first sample", || page(&api, "/", 200).contains("class=\"outline"));
    assert_shows(&api, "/?range=24h", &["History begins at"]);
    for id in api.submit_all(vec![json!({"kind": "k"}); 3]) {
        api.cancel(id);
    }
    wait_until("a sample", || {
        page(&api, "/", 200).contains("Throughput over 5m: 0 succeeded, 0 failed, 3 cancelled")
    });
}

#[test]
fn a_slip_in_an_address_still_gets_a_page() {
    let cluster = cluster();
    let server = cluster.server(&[]);
    let api = server.api();
    let job = api.post::<Job>("/v1/jobs", &json!({"tasks": {"sought": {"kind": "k"}}})).id;
    let capitals = job.to_string().to_uppercase();
    for path in [
        format!("/ui/tasks?job=+{job}+"),
        format!("/ui/jobs/%20{job}%20"),
        format!("/ui/find?id=%22{capitals}%22."),
        "/ui/tasks/".into(),
        "/tasks".into(),
    ] {
        assert_shows(&api, &path, &["sought"]);
    }
    for path in ["/ui", "/ui/", "/login", "/logout"] {
        assert_shows(&api, path, &["<h1>Overview"]);
    }
    assert!(page(&api, "/ui/tasks?job=nonsense", 400).contains("name=\"job\" value=\"nonsense\""));
    for path in ["/ui/nope", "/nope", "/ui/jobs/a/b"] {
        assert!(page(&api, path, 404).contains("There is no page"));
    }
    // A program still gets what it can read.
    assert!(page(&api, "/v1/nope", 404).starts_with('{'));
    assert!(api.request("GET", "/nope", &[], None).unwrap().text().starts_with('{'));
}

#[test]
fn what_no_worker_can_take_is_waiting_and_says_why() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let (_worker, api) = (cluster.worker(&server, "w", &[]), server.api());
    let task = |queue| json!({"kind": "k", "queue": queue});
    for (name, fields) in
        [("a", json!({"task": task("a")})), ("b", json!({"job": {"tasks": {"step": task("b")}}}))]
    {
        let why = &format!("not serving queue &quot;{name}&quot;");
        let path = schedule(&api, name, name, fields);
        api.post::<Value>(&format!("/v1/schedules/{name}/trigger?tenant={name}"), &json!({}));
        let paths = [path, format!("/ui/schedules?tenant={name}")];
        for path in &paths {
            assert!(!assert_shows(&api, path, &["</svg>waiting", why]).contains("</svg>running"));
        }
        assert_shows(&api, "/ui/queues", &[why]);
        assert_shows(&api, "/", &[why]);
        let token = lease(&api, json!({"kinds": ["k"], "queues": [name]}));
        for path in &paths {
            assert!(!assert_shows(&api, path, &["</svg>running"]).contains("</svg>waiting"));
        }
        report(&api, "complete", &token, json!({}));
    }
}

#[test]
fn a_schedule_is_failing_until_a_run_succeeds() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let api = server.api();
    let path = schedule(&api, "s", "default", json!({"task": {"kind": "k"}}));
    api.post::<Value>("/v1/schedules/s/trigger", &json!({}));
    fail_next(&api, "no disk");
    assert_shows(&api, &path, &["</svg>failing", "Last run"]);
    api.post::<Value>("/v1/schedules/s/trigger", &json!({}));
    report(&api, "complete", &take(&api), json!({}));
    assert_shows(&api, &path, &["</svg>active"]);
}

#[test]
fn an_update_has_content_only_if_that_has_changed() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let api = server.api();
    let update = |seen: &str| api.get::<Value>(&format!("/ui/updates?page=%2Fui%2Ftasks&seen={seen}"));
    let first = update("");
    let seen = first["digest"].as_str().unwrap();
    assert!(first["html"].as_str().unwrap().contains("No tasks yet"));
    assert_eq!(update(seen)["html"], Value::Null);
    api.submit(json!({"name": "newcomer", "kind": "k"}));
    assert!(update(seen)["html"].as_str().unwrap().contains("newcomer"));

    // This is what makes an open page of the first release load itself anew.
    assert!(page(&api, "/ui/events?page=/", 200).starts_with("event: page\ndata: {\"version\":"));
}

#[test]
fn an_update_that_waits_is_answered_by_a_change_that_shows_on_its_page() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let api = server.api();
    let path = "/ui/updates?page=%2Fui%2Ftasks%3Fqueue%3Dours";
    let seen = api.get::<Value>(path)["digest"].as_str().unwrap().to_owned();
    std::thread::scope(|scope| {
        // One that has waited its time out has no content, and asks again at once.
        let waiter = scope.spawn(|| {
            loop {
                let update = server.api().get::<Value>(&format!("{path}&seen={seen}&wait=1"));
                match update["html"].as_str() {
                    Some(html) => break html.to_owned(),
                    None => assert!(update["rest"] == 0 || update["rest"].as_u64() >= Some(1000)),
                }
            }
        });
        api.submit(json!({"name": "stranger", "kind": "k", "queue": "theirs"}));
        api.submit(json!({"name": "newcomer", "kind": "k", "queue": "ours"}));
        let html = waiter.join().unwrap();
        assert!(html.contains("newcomer") && !html.contains("stranger"), "{html}");
    });
}
