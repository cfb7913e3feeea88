//! What each token sees of the dashboard.

use leasehold_testkit::{Api, Browser, Reply};
use serde_json::{Value, json};

use crate::{PROGRAM, cluster, patient};

const ADMIN: &str = "the-admin-token-of-this-test";

fn call(api: &Api, token: &str, method: &str, path: &str, body: Option<Value>) -> Reply {
    api.request(method, path, &[("authorization", &format!("Bearer {token}"))], body.as_ref()).unwrap()
}

/// Posts as the admin, and returns one field of the answer.
#[track_caller]
fn post(api: &Api, path: &str, body: Value, field: &str) -> String {
    call(api, ADMIN, "POST", path, Some(body)).parse::<Value>()[field].as_str().unwrap().into()
}

#[track_caller]
fn token(api: &Api, role: &str, tenant: Option<&str>) -> String {
    post(api, "/v1/tokens", json!({"name": role, "role": role, "tenant": tenant}), "token")
}

#[track_caller]
fn sign_in(browser: &mut Browser, token: &str) {
    browser.click("#token");
    browser.call("Input.insertText", json!({"text": token}));
    browser.type_text("\r");
}

/// Gives a tenant a task, a job and a schedule, all named after it, and returns their pages.
fn populate(api: &Api, tenant: &str) -> [String; 3] {
    let task = json!({"name": tenant, "kind": "k", "queue": tenant, "limits": [tenant]});
    let job = json!({"name": tenant, "tenant": tenant, "tasks": {"step": {"kind": "k"}}});
    let schedule = json!({"every": "7d", "task": task});
    call(api, ADMIN, "PUT", &format!("/v1/schedules/{tenant}?tenant={tenant}"), Some(schedule))
        .parse::<Value>();
    let mut task = task;
    task["tenant"] = json!(tenant);
    [
        format!("/ui/tasks/{}", post(api, "/v1/tasks", task, "id")),
        format!("/ui/jobs/{}", post(api, "/v1/jobs", job, "id")),
        format!("/ui/schedules/show?name={tenant}"),
    ]
}

#[test]
fn a_tenant_sees_nothing_of_another() {
    let cluster = cluster();
    let server = cluster.server(&patient(&["--admin-token", ADMIN]));
    let api = server.api();
    let (theirs, ours) = (populate(&api, "rivals"), populate(&api, "ourselves"));
    post(&api, "/v1/queues/rivals/pause", json!({}), "name");
    let token = token(&api, "submit", Some("ourselves"));
    let get = |path: &str| call(&api, &token, "GET", path, None);

    let lists =
        ["/", "/ui/jobs", "/ui/tasks", "/ui/schedules", "/ui/queues", "/ui/workers"].map(String::from);
    let by_job = format!("/ui/tasks?job={}", theirs[1].rsplit('/').next().unwrap());
    for path in lists.iter().chain(&ours).chain([&by_job]) {
        let reply = get(path);
        assert_eq!(reply.status, 200, "{path}");
        assert!(!reply.text().contains("rivals"), "{path}: {}", reply.text());
    }
    assert!(get(&by_job).text().contains("No tasks match"));
    assert!(get("/ui/tasks").text().contains("all<small>2</small>"));
    assert!(!get("/").text().contains("Throughput"), "the meters count all tenants");
    assert!(!get("/").text().contains("No worker is connected"), "a tenant cannot know that");
    for path in theirs.iter().chain([&format!("{}/logs", theirs[0])]) {
        assert_eq!(get(path).status, 404, "{path}");
    }
    for path in
        ["/ui/jobs?", "/ui/tasks?", "/ui/queues?", "/ui/schedules?", "/ui/schedules/show?name=rivals&"]
    {
        assert_eq!(get(&format!("{path}tenant=rivals")).status, 403, "{path}");
    }
}

#[test]
fn a_role_gets_only_the_buttons_that_it_may_use() {
    let cluster = cluster();
    let server = cluster.server(&patient(&["--admin-token", ADMIN]));
    let api = server.api();
    let [task, job, schedule] = populate(&api, "default");
    let pages = [task.as_str(), &job, &schedule, "/ui/schedules", "/ui/queues"];
    let buttons = |token: &str| {
        pages.map(|path| call(&api, token, "GET", path, None).text().matches("data-post=").count())
    };
    assert_eq!(buttons(ADMIN), [1, 1, 2, 2, 1]);
    assert_eq!(buttons(&token(&api, "submit", None)), [1, 1, 2, 2, 0]);
    assert_eq!(buttons(&token(&api, "read", None)), [0; 5]);

    let worker = token(&api, "worker", None);
    for path in ["/", "/ui/updates?page=/", &format!("{task}/logs")] {
        assert_eq!(call(&api, &worker, "GET", path, None).status, 403, "{path}");
        assert_eq!(api.request("GET", path, &[], None).unwrap().status, 401, "{path}");
    }
}

#[test]
fn a_reader_signs_in_acts_and_is_asked_again_once_the_token_is_revoked() {
    let Some(mut browser) = Browser::start() else { return };
    let cluster = cluster();
    let server = cluster.server(&patient(&["--admin-token", ADMIN]));
    let api = server.api();
    let [_, _, schedule] = populate(&api, "ourselves");
    browser.open(&format!("{}{schedule}", server.url()));
    sign_in(&mut browser, &token(&api, "submit", Some("ourselves")));
    browser.wait_for_text("#live", "Live");
    browser.click("[data-key=Pause]");
    browser.wait_for_text(".title", "paused");

    assert_eq!(call(&api, ADMIN, "DELETE", "/v1/tokens/submit", None).status, 200);
    browser.wait_for_text("h1", "Sign in");
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
fn signing_out_sends_every_window_to_the_sign_in() {
    let Some(mut browser) = Browser::start() else { return };
    let cluster = cluster();
    let server = cluster.server(&patient(&["--admin-token", ADMIN]));
    browser.open(&server.url());
    sign_in(&mut browser, ADMIN);
    browser.wait_for_text("#live", "Live");
    browser.type_text("p");
    browser.wait_for_text("#live", "Paused");
    browser.new_window();
    super::open(&mut browser, &server, "/ui/tasks");
    browser.new_window();
    super::open(&mut browser, &server, "/ui/jobs");
    browser.click(".who button");
    browser.wait_for_text("h1", "Sign in");
    for _ in 0..2 {
        browser.turn_back();
        browser.wait_for_text("h1", "Sign in");
    }

    // Nor does a window need to be told.
    sign_in(&mut browser, ADMIN);
    browser.wait_for_text("#live", "Live");
    browser.call("Network.clearBrowserCookies", json!({}));
    browser.wait_for_text("h1", "Sign in");
}

#[test]
fn a_failed_sign_in_can_be_loaded_again_and_a_refusal_is_a_page() {
    let Some(mut browser) = Browser::start() else { return };
    let cluster = cluster();
    let server = cluster.server(&patient(&["--admin-token", ADMIN]));
    browser.open(&format!("{}/ui/queues", server.url()));
    sign_in(&mut browser, "wrong");
    browser.wait_for_text("[role=alert]", "unknown");
    let address = browser.eval("location.href");
    browser.open(address.as_str().unwrap());
    assert_eq!(browser.eval("document.title"), "Sign in · Leasehold");
    sign_in(&mut browser, ADMIN);
    browser.wait_for_text("h1", "Queues");

    let worker = server.api().with_token(&token(&server.api(), "worker", None));
    assert!(super::page(&worker, "/", 403).contains("<h1>Not allowed"));
}

#[test]
fn the_first_steps_work_as_they_are_pasted() {
    let Some(mut browser) = Browser::start() else { return };
    let cluster = cluster();
    let server = cluster.server(&patient(&["--admin-token", ADMIN, "--path-prefix", "/tools"]));
    browser.open(&format!("{}/tools/", server.url()));
    sign_in(&mut browser, ADMIN);
    browser.wait_for_text("#live", "Live");
    let commands = browser.eval("[...document.querySelectorAll('.command')].map((step) => step.textContent)");
    let [make_token, worker, task, job]: [String; 4] = serde_json::from_value(commands).unwrap();
    assert!(worker.contains(&format!("--server {}/tools ", server.url())), "{worker}");
    let paste = |line: &str, token: &str| {
        let mut shell = std::process::Command::new("sh");
        let line = line.replace("TOKEN", token).replacen("leasehold", "exec \"$0\"", 1);
        shell.args(["-c", &line, PROGRAM]).current_dir(cluster.dir()).env_clear();
        shell.env("XDG_STATE_HOME", cluster.dir()).env("PATH", "/usr/bin:/bin");
        shell
    };
    let [token, ..] = [make_token, task, job].map(|line| {
        let output = paste(&line, ADMIN).output().unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    });
    let _worker = cluster.spawn("worker", paste(&worker, token.trim()));
    browser.wait_for_text(".tile.s-succeeded", "3");
}
