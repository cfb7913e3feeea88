//! Steps, waits, children and approvals.

use leasehold_model::{Job, TaskState};
use serde_json::{Value, json};

use super::{HOSTILE, assert_shows, encoded, open, page, report, site, take};
use crate::{cluster, output, patient};

#[test]
fn a_task_shows_its_steps_its_progress_its_wait_and_its_family() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let api = server.api();
    let id = api.submit(json!({"kind": "k", "deadline": "7d"}));
    let (token, path) = (take(&api), format!("/ui/tasks/{id}"));
    for nth in 0..60 {
        report(&api, "step", &token, json!({"name": format!("round/{nth}"), "value": nth}));
    }
    report(&api, "step", &token, json!({"name": HOSTILE, "value": "text"}));
    report(&api, "progress", &token, json!({"fraction": 0.4, "text": HOSTILE}));
    let spawn = json!({"token": token, "name": "helper", "task": {"kind": "other"}});
    let child = api.post::<Value>("/v1/leases/spawn", &spawn)["id"].as_str().unwrap().to_owned();
    api.post::<Value>(&format!("/v1/tasks/{id}/messages"), &json!({"topic": HOSTILE}));

    let parts = ["round/59", "40%: ", "Deadline", "Not yet received", &format!("/ui/tasks/{child}"), "Older"];
    let text = assert_shows(&api, &path, &parts);
    assert!(!text.contains("<img src=x") && !text.contains(">round/0<"), "{text}");
    assert_eq!(api.get::<Value>(&format!("/v1/tasks/{id}/saved/{}", encoded()))["value"], "text");
    assert_shows(&api, &format!("{path}?cursor=13"), &[">round/0<"]);
    assert_shows(&api, &format!("/ui/tasks/{child}"), &["Parent", &path]);
    let children = assert_shows(&api, &format!("/ui/tasks?parent={id}"), &["Children of", &child]);
    assert_eq!(children.matches("<tr data-key").count(), 1);
    page(&api, "/ui/tasks?parent=nonsense", 400);

    report(&api, "suspend", &token, json!({"topics": ["go"]}));
    assert_shows(&api, &path, &["Waiting: receiving", "suspended", r#"name="topic" value="go""#]);
    assert_shows(&api, "/ui/tasks", &["waits for the message &quot;go&quot;"]);
}

#[test]
fn a_message_is_sent_as_it_was_typed() {
    let Some((_cluster, server, api, mut browser)) = site() else { return };
    let id = api.submit(json!({"kind": "k"}));
    let mut token = take(&api);
    for (name, typed, sent) in
        [("a", "12345678901234567890123", "12345678901234567890123"), ("b", "yes", "\"yes\"")]
    {
        report(&api, "suspend", &token, json!({"topics": [name]}));
        open(&mut browser, &server, &format!("/ui/tasks/{id}"));
        browser.click("#send [name=value]");
        browser.type_text(&format!("{typed}\r"));
        browser.wait_for_text("#toasts", "stored");
        token = take(&api);
        let receive = json!({"token": token, "name": name});
        let reply = api.request("POST", "/v1/leases/receive", &[], Some(&receive)).unwrap().text();
        assert!(reply.contains(&format!("\"value\":{sent}")), "{reply}");
    }
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
fn an_approval_is_given_from_its_job_once_its_turn_has_come() {
    let Some((_cluster, server, api, mut browser)) = site() else { return };
    let tasks = json!({"build": {"kind": "k"}, "gate": {"needs": "build", "receive": "go-live"}});
    let job = api.post::<Job>("/v1/jobs", &json!({"tasks": tasks})).id;
    open(&mut browser, &server, &format!("/ui/jobs/{job}"));
    assert_eq!(browser.eval("document.querySelector('#approvals')"), Value::Null);
    report(&api, "complete", &take(&api), json!({}));
    browser.wait_for_text("#approvals", "go-live");
    let gate = browser.eval("document.querySelector('#approvals tr').dataset.key");
    browser.click("[data-key=Approve]");
    browser.click("#proceed");
    let gate = api.finished(serde_json::from_value(gate).unwrap());
    assert_eq!((gate.state, output(&gate)), (TaskState::Succeeded, "true"));
    browser.wait_until("!document.querySelector('#approvals')");
}

#[test]
fn a_task_lists_its_kept_files_for_download_and_a_cached_one_is_marked() {
    let cluster = cluster();
    let server = cluster.server(&patient(&["--blobs", "blobs"]));
    let (api, _worker) = (server.api(), cluster.worker(&server, "worker", &[]));
    let run = r#"mkdir empty; ln -s empty link; echo page > '<img src=x>.html'; touch $(seq -f z%g 100 160)"#;
    let [ran, cached] =
        [(); 2].map(|()| api.finished(api.submit(json!({"run": run, "keep": ".", "cache": true}))).id);

    let download = format!("/v1/tasks/{ran}/file?path=%3Cimg%20src%3Dx%3E");
    let text = assert_shows(
        &api,
        &format!("/ui/tasks/{ran}"),
        &["64 files", &download, "a link to", "an empty folder", "files="],
    );
    assert!(
        !text.contains("<img src=x>") && !text.contains(">cached<") && !text.contains(">z160<"),
        "{text}"
    );
    let next =
        api.get::<Value>(&format!("/v1/tasks/{ran}/files?limit=50"))["next"].as_str().unwrap().to_owned();
    assert_shows(
        &api,
        &format!("/ui/tasks/{cached}?files={next}"),
        &[">cached<", &format!("it has the result of task {ran}"), ">z160<"],
    );
    assert_shows(&api, "/ui/tasks", &[">cached<"]);
}
