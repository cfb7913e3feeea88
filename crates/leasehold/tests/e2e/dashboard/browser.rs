//! The pages' scripts, in headless Chromium.

use std::time::Duration;

use leasehold_model::TaskState;
use leasehold_testkit::{Browser, Postgres};
use serde_json::json;

use super::{HOSTILE, hostile_job, lease, open, pages_of, report, site};
use crate::{SHORT_LEASES, cluster, patient};

#[test]
fn a_page_updates_without_disturbing_its_reader() {
    let Some(mut browser) = Browser::start() else { return };
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let api = server.api();
    let ids = api.submit_all((0..45).map(|nth| json!({"name": format!("old {nth}"), "kind": "k"})));
    open(&mut browser, &server, "/ui/tasks?state=ready");

    browser.click("input[name=queue]");
    browser.type_text("half typed");
    api.submit(json!({"name": "second", "kind": "k"}));
    browser.wait_for_text("tbody", "second");
    assert_eq!(browser.eval("document.activeElement.value"), "half typed");

    // Even a row that leaves the list stays for as long as it is in use.
    let link = format!("document.querySelector('[data-key={}] a')", ids[3]);
    browser.eval(&format!("{link}.focus(); getSelection().selectAllChildren({link})"));
    let reader = format!("[document.activeElement === {link}, String(getSelection()), scrollY > 0]");
    assert_eq!(browser.eval(&reader), json!([true, "old 3", true]));
    api.cancel(ids[3]);
    api.submit(json!({"name": "third", "kind": "k"}));
    browser.wait_for_text("tbody", "third");
    assert_eq!(browser.eval(&reader), json!([true, "old 3", true]));

    let set_hidden = |hidden: bool| {
        format!(
            "Object.defineProperty(document, 'hidden', {{value: {hidden}, configurable: true}});
             document.dispatchEvent(new Event('visibilitychange'))"
        )
    };
    browser.eval(&set_hidden(true));
    browser.wait_for_text("#live", "Paused");
    api.submit(json!({"name": "fourth", "kind": "k"}));
    browser.eval(&set_hidden(false));
    browser.wait_for_text("tbody", "fourth");

    browser.type_text("gq");
    browser.wait_for_text("h1", "Queues");
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
fn a_log_grows_and_goes_on_across_a_restart() {
    let Some(mut browser) = Browser::start() else { return };
    let cluster = cluster();
    let mut server = cluster.server(&patient(&[]));
    let api = server.api();
    let id = api.submit(json!({"kind": "k"}));
    open(&mut browser, &server, &format!("/ui/tasks/{id}"));
    let token = lease(&api, json!({"kinds": ["k"]}));
    report(&api, "log", &token, json!({"text": "one\n"}));
    browser.wait_for_text(".log", "one");

    server.kill();
    browser.wait_for_text("#outage", "out of reach");
    server.restart();
    report(&api, "log", &token, json!({"text": "two\n"}));
    report(&api, "complete", &token, json!({}));
    browser.wait_for_text(".title", "succeeded");
    browser.wait_until("document.querySelector('.log[data-ended]')");
    assert_eq!(
        browser.eval("['.log', '#outage'].map((part) => document.querySelector(part).textContent)"),
        json!(["one\ntwo\n", ""])
    );
    assert_eq!(browser.errors(), [""; 0]);
}

/// The worker is frozen until its lease has run out, and then gets the attempt back.
#[test]
fn a_log_goes_on_when_a_lost_attempt_does() {
    let Some(mut browser) = Browser::start() else { return };
    let cluster = cluster();
    let server = cluster.server(&patient(&SHORT_LEASES));
    let (worker, gate) = (cluster.worker(&server, "w", &[]), cluster.gate());
    let id = server.api().submit(gate.task());
    gate.wait_for_run(1);
    worker.pid().freeze();
    server.api().wait_for_task(id, "the lease to run out", |task| task.state == TaskState::Ready);
    open(&mut browser, &server, &format!("/ui/tasks/{id}"));
    browser.wait_until("document.querySelector('#log-1[data-ended]')");

    worker.pid().thaw();
    gate.open();
    browser.wait_for_text("#log-1", "passed");
}

#[test]
fn a_page_from_a_standby_goes_on_across_a_takeover() {
    let (Some(postgres), Some(mut browser)) = (Postgres::shared(), Browser::start()) else { return };
    let cluster = cluster().with_store(postgres.create_database());
    let mut active = cluster.server(&patient(&[]));
    let standby = cluster.server(&patient(&[]));
    open(&mut browser, &standby, "/ui/tasks");
    active.api().submit(json!({"name": "before", "kind": "k"}));
    browser.wait_for_text("main", "before");

    assert!(active.terminate().success());
    standby.api().submit(json!({"name": "after", "kind": "k"}));
    browser.wait_for_text("main", "after");
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
fn buttons_act_and_show_refusals() {
    let Some(mut browser) = Browser::start() else { return };
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let api = server.api();
    let id = api.submit(json!({"kind": "k", "queue": "a/b?c"}));
    open(&mut browser, &server, &format!("/ui/tasks/{id}"));
    browser.click("[data-post$=cancel]");
    browser.wait_for_text("dialog[open]", "Cancel the task");
    assert_eq!(api.task(id).state, TaskState::Ready);
    browser.click("#proceed");
    browser.wait_for_text(".title", "cancelled");
    browser.click("[data-post$=retry]");
    browser.wait_for_text(".title", "ready");

    // Someone else retries the task while this page is paused.
    api.cancel(id);
    browser.wait_for_text(".title", "cancelled");
    browser.click("#live");
    browser.wait_for_text("#live", "Paused");
    api.retry(id);
    browser.click("[data-post$=retry]");
    browser.wait_for_text("#toasts", "Refused: ");

    open(&mut browser, &server, "/ui/queues");
    browser.click("[data-post$=pause]");
    browser.wait_for_text("tbody", "Resume");
    assert_eq!(api.get::<serde_json::Value>(&format!("/v1/tasks/{id}/why"))["reason"], "paused");

    let schedule = json!({"every": "7d", "task": {"kind": "k"}});
    assert_eq!(
        api.request("PUT", "/v1/schedules/weekly?tenant=t", &[], Some(&schedule)).unwrap().status,
        200
    );
    open(&mut browser, &server, "/ui/schedules/show?tenant=t&name=weekly");
    browser.click("[data-key=Trigger]");
    browser.wait_for_text("#history", "waiting");
    browser.click("[data-key=Pause]");
    browser.wait_for_text(".title", "paused");
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
fn escape_leaves_a_field_and_a_stray_g_expires() {
    let Some((_cluster, server, _, mut browser)) = site() else { return };
    open(&mut browser, &server, "/ui/queues");
    browser.type_text("g");
    browser.type_text_later("t", Duration::from_secs(60));
    assert_eq!(browser.eval("'theme' in document.documentElement.dataset"), true);

    open(&mut browser, &server, "/ui/queues");
    for field in ["#find", "input[name=name]"] {
        browser.click(field);
        browser.type_text("\x1b");
        assert_eq!(browser.eval("document.activeElement.tagName"), "BODY");
    }
}

#[test]
fn spaces_around_a_pasted_name_are_dropped() {
    let Some((_cluster, server, _, mut browser)) = site() else { return };
    open(&mut browser, &server, "/ui/queues");
    browser.click("input[name=name]");
    browser.type_text(" builds \r");
    browser.wait_until("location.search");
    assert_eq!(browser.eval("location.search"), "?name=builds&tenant=");
}

/// The security policy is switched off, so that the escaping alone is on trial.
#[test]
fn hostile_text_runs_no_script() {
    let Some(mut browser) = Browser::start() else { return };
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let api = server.api();
    browser.call("Page.setBypassCSP", json!({"enabled": true}));
    let check = |browser: &mut Browser| {
        browser.wait_for_text("main", HOSTILE);
        let planted = "[window.owned ?? null, document.querySelectorAll('body script, [onerror]').length]";
        assert_eq!(browser.eval(planted), json!([null, 0]));
    };
    open(&mut browser, &server, "/");
    let (job, task) = hostile_job(&api);
    check(&mut browser);
    for path in pages_of((job, task)) {
        open(&mut browser, &server, &path);
        check(&mut browser);
    }

    // The text also passes through a live log, a question and a message.
    open(&mut browser, &server, &format!("/ui/tasks/{task}"));
    api.retry(task);
    let token = lease(&api, json!({"kinds": [HOSTILE], "queues": [HOSTILE]}));
    report(&api, "log", &token, json!({"text": format!("\n\nevent: end\ndata: null\n\n{HOSTILE}")}));
    browser.wait_for_text("#log-2", HOSTILE);
    browser.click("[data-post$=cancel]");
    browser.wait_for_text("#question", HOSTILE);
    check(&mut browser);
    open(&mut browser, &server, "/ui/queues");
    browser.click("[data-post$=pause]");
    browser.wait_for_text("#toasts", HOSTILE);
    check(&mut browser);
    assert_eq!(browser.errors(), [""; 0]);
}
