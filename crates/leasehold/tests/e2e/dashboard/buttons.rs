//! A button does what its reader meant, once, and says truly what came of it.

use leasehold_model::{Job, Schedule, TaskState};
use leasehold_testkit::{Api, Browser};
use serde_json::{Value, json};

use super::{fail_next, open, report, schedule, site, take};

/// Waits until the page has drawn the result of whatever was pressed.
#[track_caller]
fn wait_until_idle(browser: &mut Browser) {
    browser.wait_until("!document.querySelector('[aria-busy]')");
}

fn shown(api: &Api) -> Schedule {
    api.get("/v1/schedules/s")
}

/// Each second click comes after the result of the first, as it does with a quick server.
#[test]
fn a_double_click_acts_once() {
    let Some((_cluster, server, api, mut browser)) = site() else { return };
    let path = schedule(&api, "s", "default", json!({"overlap": "allow", "task": {"kind": "k"}}));
    open(&mut browser, &server, &path);
    browser.click("[data-key=Trigger]");
    browser.click_nth("[data-key=Trigger]", 2);
    browser.click("[data-key=Pause]");
    browser.click_nth("[data-key=Resume]", 2);
    wait_until_idle(&mut browser);
    assert_eq!((shown(&api).counts.started, shown(&api).paused), (1, true));
}

#[test]
fn a_trigger_that_got_no_answer_can_be_pressed_again() {
    let Some((_cluster, server, api, mut browser)) = site() else { return };
    let path = schedule(&api, "s", "default", json!({"overlap": "allow", "task": {"kind": "k"}}));
    open(&mut browser, &server, &path);
    browser.eval(
        "{ const real = fetch; Date.now = () => 0;
           fetch = async (route, options) => {
             if (options.method != 'POST') return real(route, options);
             fetch = real; await real(route, options); throw 'the answer is lost' } }",
    );
    browser.click("[data-key=Trigger]");
    browser.wait_for_text("#toasts", "may or may not");
    // Other buttons do not make the page forget it.
    for button in ["[data-key=Pause]", "[data-key=Resume]"] {
        wait_until_idle(&mut browser);
        browser.click(button);
    }
    wait_until_idle(&mut browser);
    for started in [1, 2] {
        browser.click("[data-key=Trigger]");
        wait_until_idle(&mut browser);
        assert_eq!(shown(&api).counts.started, started);
    }
}

#[test]
fn a_cancel_that_comes_too_late_says_so() {
    let Some((_cluster, server, api, mut browser)) = site() else { return };
    let task = api.submit(json!({"kind": "k"}));
    let job = api.post::<Job>("/v1/jobs", &json!({"tasks": {"a": {"kind": "k"}}})).id;
    for (path, end) in [(format!("/ui/tasks/{task}"), "succeeded"), (format!("/ui/jobs/{job}"), "failed")] {
        open(&mut browser, &server, &path);
        browser.click("[data-post$=cancel]");
        match end {
            "failed" => fail_next(&api, "no disk"),
            _ => report(&api, "complete", &take(&api), json!({})),
        }
        browser.click("#proceed");
        browser.wait_until("document.querySelector('.toast')");
        assert_eq!(browser.eval("toasts.textContent"), format!("It had already ended: it {end}."));
    }
}

#[test]
fn a_button_that_does_more_than_it_seems_to_asks_first() {
    let Some((_cluster, server, api, mut browser)) = site() else { return };
    let path = schedule(&api, "s", "default", json!({"overlap": "replace", "task": {"kind": "k"}}));
    api.post::<Value>("/v1/schedules/s/trigger", &json!({}));
    let queues = "/ui/queues?tenant=default";
    for (path, verb, warning, done) in [
        (&*path, "Trigger", "is cancelled", "triggered"),
        (queues, "Pause", "every tenant", "No more tasks"),
        (queues, "Resume", "every tenant", "start again"),
    ] {
        open(&mut browser, &server, path);
        browser.click(&format!("[data-key={verb}]"));
        assert!(browser.eval("question.textContent").as_str().unwrap().contains(warning), "{verb}");
        assert_eq!(browser.eval("document.querySelector('.toast, [aria-busy]')"), Value::Null);
        browser.click("#proceed");
        browser.wait_for_text("#toasts", done);
    }
}

#[test]
fn a_paused_page_shows_the_result_and_the_focus_stays() {
    let Some((_cluster, server, api, mut browser)) = site() else { return };
    schedule(&api, "s", "default", json!({"task": {"kind": "k"}}));
    api.submit(json!({"kind": "k"}));
    for (path, keys, lamp) in [("/ui/queues", "", "Live"), ("/ui/schedules", "p", "Paused")] {
        open(&mut browser, &server, path);
        browser.type_text(keys);
        browser.eval("document.querySelector('[data-key=Pause]').focus()");
        for next in ["Resume", "Pause"] {
            browser.type_text("\r");
            browser.wait_until(&format!("document.querySelector('[data-key={next}]')"));
            wait_until_idle(&mut browser);
            assert_eq!(
                browser.eval("[document.activeElement.dataset.key, live.textContent]"),
                json!([next, lamp])
            );
        }
    }
}

/// Over HTTP/1.1 a browser has six connections to a host.
#[test]
fn a_button_works_however_many_windows_follow_a_log() {
    let Some((_cluster, server, api, mut browser)) = site() else { return };
    let id = api.submit(json!({"kind": "k"}));
    report(&api, "log", &take(&api), json!({"text": "begun\n"}));
    for _ in 0..7 {
        browser.new_window();
        open(&mut browser, &server, &format!("/ui/tasks/{id}"));
    }
    browser.click("[data-post$=cancel]");
    browser.click("#proceed");
    assert_eq!(api.finished(id).state, TaskState::Cancelled);
    browser.turn_back();
    browser.wait_for_text(".title", "stopping");
}

#[test]
fn a_schedule_is_triggered_and_its_job_run_again_with_other_values() {
    let Some((_cluster, server, api, mut browser)) = site() else { return };
    let params = json!({"A": "", "LINES": "one\ntwo", "TEXT": super::HOSTILE});
    let path =
        schedule(&api, "s", "default", json!({"job": {"params": params, "tasks": {"a": {"kind": "k"}}}}));
    let newest = || api.list::<Job>("/v1/jobs").remove(0);
    let type_and_send = |browser: &mut Browser, text| {
        browser.click("#params [name=A]");
        browser.type_text(text);
        browser.click("#params button");
    };
    open(&mut browser, &server, &path);
    type_and_send(&mut browser, "x");
    browser.wait_for_text("#toasts", "triggered");
    let first = newest();
    assert_eq!(json!(first.params), json!({"A": "x", "LINES": "one\ntwo", "TEXT": super::HOSTILE}));

    open(&mut browser, &server, &format!("/ui/jobs/{}", first.id));
    type_and_send(&mut browser, "y");
    assert_eq!(browser.eval("window.owned ?? null"), Value::Null);
    browser.click("#proceed");
    browser.wait_until(&format!("!location.href.endsWith('{}')", first.id));
    assert_eq!(newest().params["A"], "xy");
    browser.wait_for_text(".crumbs", &newest().id.to_string());
}

#[test]
fn a_worker_is_drained_from_the_list_and_resumed_from_its_page() {
    let Some((cluster, server, api, mut browser)) = site() else { return };
    let _worker = cluster.worker(&server, "gpu #1?", &[]);
    browser.resize(1280, 800);
    open(&mut browser, &server, "/ui/workers");
    browser.click("[data-key=Drain]");
    wait_until_idle(&mut browser);
    assert!(api.workers()[0].drained);
    open(&mut browser, &server, "/ui/workers/show?name=gpu%20%231%3F");
    browser.click("[data-key=Resume]");
    wait_until_idle(&mut browser);
    assert!(!api.workers()[0].drained);
}
