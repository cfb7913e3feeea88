//! What can be seen of a page, on a small laptop and on a phone.

use leasehold_model::Job;
use serde_json::{Map, Value, json};

use super::{fail_next, lease, open, report, schedule, site, take};

/// The names that are cut, and the tables that are wider than their cards.
const HIDDEN: &str = "[
    ...[...document.querySelectorAll('td, td a, td b, .lane bdi, main .scroll:has(table)')]
        .filter((part) => part.scrollWidth > part.clientWidth + 1 && part.clientWidth > 0),
    ...[...document.querySelectorAll('.graph .name')].filter((name) => name.textContent.includes('…')
        || name.getBoundingClientRect().right
            > name.closest('g').querySelector('.front').getBoundingClientRect().right),
].map((part) => part.textContent)";

#[test]
fn long_names_are_shown_whole_and_push_nothing_out_of_view() {
    let Some((cluster, server, api, mut browser)) = site() else { return };
    let (tenant, queue) = ("platform-infrastructure-europe", "integration-tests-linux-x86_64");
    let host = "ci-runner-pool-large-eu-west-1b-07.compute.internal";
    let _worker = cluster.worker(&server, host, &["--queue", "integration-tests-macos-arm64"]);
    let task = json!({"kind": "k", "queue": queue});
    let steps: Map<_, _> =
        (1..4).map(|nth| (format!("integration-test-shard-0{nth}"), task.clone())).collect();
    let job = json!({"name": "nightly-integration-tests-of-release-2041", "tenant": tenant, "tasks": steps});
    let job = api.post::<Job>("/v1/jobs", &job).id;
    let token = lease(&api, json!({"kinds": ["k"], "queues": [queue], "worker": host}));
    report(&api, "fail", &token, json!({"error": "no disk"}));
    let (cron, zone) = ("0,10,20,30,40,50 8-18 29 2 *", "America/Argentina/Buenos_Aires");
    let fields = json!({"cron": cron, "timezone": zone, "task": task});
    let name = "rotate-application-logs-1a2b3c4d";
    let schedule = schedule(&api, name, tenant, fields);
    api.post::<Value>(&format!("/v1/schedules/{name}/trigger?tenant={tenant}"), &json!({}));
    for _ in 0..3 {
        report(&api, "complete", &lease(&api, json!({"kinds": ["k"], "queues": [queue]})), json!({}));
    }
    let lists =
        ["/", "/ui/jobs", "/ui/tasks", "/ui/schedules", "/ui/queues", "/ui/workers"].map(String::from);
    for path in lists.into_iter().chain([format!("/ui/jobs/{job}"), schedule]) {
        open(&mut browser, &server, &path);
        for width in [1280, 390] {
            browser.resize(width, 800);
            assert_eq!(browser.eval(HIDDEN), json!([]), "{path} at {width}");
        }
    }
}

#[test]
fn a_phone_shows_that_a_schedule_fails() {
    let Some((_cluster, server, api, mut browser)) = site() else { return };
    schedule(&api, "s", "default", json!({"task": {"kind": "k"}}));
    api.post::<Value>("/v1/schedules/s/trigger", &json!({}));
    fail_next(&api, "no disk");
    browser.resize(390, 800);
    open(&mut browser, &server, "/ui/schedules");
    let badges = "[...document.querySelectorAll('.badge')].filter((badge) => badge.checkVisibility())";
    assert_eq!(
        browser.eval(&format!("{badges}.map((badge) => badge.textContent)")),
        json!(["failing", "failed"])
    );
}

#[test]
fn a_large_graph_opens_at_its_failed_step() {
    let Some((_cluster, server, api, mut browser)) = site() else { return };
    let step = |nth: usize| json!({"kind": "k", "needs": Vec::from_iter((nth > 10).then(|| format!("s{}", nth - 1)))});
    let steps: Map<_, _> = (10..50).map(|nth| (format!("s{nth}"), step(nth))).collect();
    let job = api.post::<Job>("/v1/jobs", &json!({"tasks": steps})).id;
    (0..30).for_each(|_| report(&api, "complete", &take(&api), json!({})));
    fail_next(&api, "no disk");
    open(&mut browser, &server, &format!("/ui/jobs/{job}"));
    let in_view = "['.graph .s-failed', '.lane:has(.s-failed)'].map((selector) => {
        const step = document.querySelector(selector);
        const [inner, outer] = [step, step.closest('.scroll')].map((part) => part.getBoundingClientRect());
        return inner.left >= outer.left && inner.right <= outer.right
            && inner.top >= outer.top && inner.bottom <= outer.bottom
    })";
    assert_eq!(browser.eval(in_view), json!([true, true]));
}
