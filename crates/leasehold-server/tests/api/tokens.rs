//! The life of a token, and signing in with one.

use axum::body::Body;
use http_body_util::BodyExt;
use leasehold_testkit::{Postgres, wait_until};
use serde_json::json;

use crate::rig::{Answer, Rig, block_on};

#[test]
fn a_token_is_shown_once_stored_hashed_and_kept_until_it_is_revoked() {
    let dir = tempfile::tempdir().unwrap();
    let mut rig = Rig::with(|config| config.store = dir.path().to_str().unwrap().into());
    let (kept, revoked) = (rig.token("read", Some("a")), rig.token("submit", None));
    rig.admin().post("/v1/tokens", json!({"name": "submit", "role": "admin"})).refused(409, "already");
    rig.admin().post("/v1/tokens", json!({"name": "x", "role": "root"})).refused(400, "worker");
    rig.admin().post("/v1/tokens", json!({"name": "x", "role": "read", "tenant": ""})).refused(400, "tenant");
    rig.admin().send("DELETE", "/v1/tokens/submit", ()).ok();
    rig.admin().send("DELETE", "/v1/tokens/submit", ()).refused(404, "no token");
    for _ in 0..2 {
        rig.caller(&kept).get("/v1/stats").ok();
        rig.caller(&revoked).get("/v1/stats").refused(401, "revoked");
        let listed = rig.admin().items("/v1/tokens");
        assert_eq!((listed.len(), &listed[0]["tenant"], listed[0].get("token")), (1, &json!("a"), None));
        rig.restart();
    }
    rig.token("submit", None);
    rig.caller(&revoked).get("/v1/stats").refused(401, "revoked");

    let files = std::fs::read_dir(dir.path()).unwrap().flatten();
    let stored: Vec<u8> = files.flat_map(|file| std::fs::read(file.path()).unwrap_or_default()).collect();
    let stored = String::from_utf8_lossy(&stored);
    assert!(stored.contains("read-a") && !stored.contains(&kept[3..]) && !stored.contains(crate::rig::ADMIN));
}

#[test]
fn without_authentication_no_token_is_made() {
    let rig = Rig::with(|config| config.admin_token = None);
    rig.caller("").post("/v1/tokens", json!({"name": "x", "role": "read"})).refused(409, "--admin-token");
}

/// Opens everything that can stay open through `entrance`, and revokes the token at `active`.
fn revoking_ends_what_is_open(active: &Rig, entrance: &Rig) {
    let caller = entrance.caller(&active.token("admin", None));
    let id = caller.submit(json!({"kind": "k"}));
    let mut session = caller.session(1, 1);
    session.grant();
    let wait = caller.begin("GET", &format!("/v1/tasks/{id}?wait=5m"), Body::empty());
    let poll = caller.begin("POST", "/v1/leases", r#"{"worker": "w", "kinds": ["x"], "wait": "5m"}"#.into());
    let log = block_on(caller.begin("GET", &format!("/v1/tasks/{id}/logs?follow=true"), Body::empty()));
    assert_eq!(log.status(), 200);

    active.admin().send("DELETE", "/v1/tokens/admin", ()).ok();
    Answer::of(wait).refused(401, "revoked");
    Answer::of(poll).refused(401, "revoked");
    assert!(block_on(log.into_body().collect()).is_err());
    assert_eq!(std::iter::repeat_with(|| session.next()).find_map(Result::err).unwrap(), "unauthenticated");
    caller.get("/v1/stats").refused(401, "revoked");
    wait_until("the task to be freed", || active.admin().task(&id)["state"] == "ready");
}

#[test]
fn revoking_a_token_ends_its_sessions_waits_and_logs() {
    let rig = Rig::new();
    revoking_ends_what_is_open(&rig, &rig);
}

#[test]
fn a_standby_honours_tokens_and_their_revocation() {
    let Some(store) = Postgres::shared().map(Postgres::create_database) else { return };
    let [active, standby] = [(); 2].map(|()| Rig::with(|config| config.store = store.clone()));
    revoking_ends_what_is_open(&active, &standby);

    let reader = standby.as_a("read", None);
    assert_eq!(reader.get("/metrics").status, 200);
    standby.caller("").get("/metrics").refused(401, "needs a token");
    standby
        .as_a("submit", Some("a"))
        .post("/v1/tasks", json!({"kind": "k", "tenant": "b"}))
        .refused(403, "confined");
    active.admin().send("DELETE", "/v1/tokens/read", ()).ok();
    wait_until("the standby to forget the token", || reader.get("/metrics").status == 401);
}

#[test]
fn a_server_without_authentication_does_not_take_a_restricted_caller_for_an_admin() {
    let rig = Rig::with(|config| config.admin_token = None);
    rig.caller("").header("leasehold-forwarded", "restricted").get("/v1/tasks").refused(503, "--admin-token");
}

#[test]
fn signing_in_sets_a_cookie_that_serves_as_the_token() {
    let rig = Rig::new();
    let (reader, worker) = (rig.token("read", None), rig.token("worker", None));
    let form = rig.caller("").header("content-type", "application/x-www-form-urlencoded");
    let sign_in =
        |next: &str, token: &str| form.send("POST", &format!("/login?next={next}"), format!("token={token}"));

    let page = rig.caller("").get("/ui/tasks");
    assert!(page.status == 401 && page.text().contains(r#"action="/login?next=%2Fui%2Ftasks""#));
    for (token, words) in [("wrong", "unknown"), (worker.as_str(), "cannot look")] {
        let refused = sign_in("%22%3E%3Cscript%3E", token);
        assert_eq!((refused.status, refused.header("set-cookie")), (401, ""));
        assert!(refused.text().contains(words) && !refused.text().contains("<script"));
    }
    for elsewhere in [
        "//elsewhere.example",
        "/%5Celsewhere.example",
        "/%09/elsewhere.example",
        "https://elsewhere.example",
    ] {
        assert_eq!(sign_in(elsewhere, &reader).header("location"), "/");
    }
    assert_eq!(sign_in("/", "the+admin%27s+token").status, 303);
    let signed_in = sign_in("%2Fui%2Ftasks%3Fa%3Db", &reader);
    assert_eq!((signed_in.status, signed_in.header("location")), (303, "/ui/tasks?a=b"));
    let (cookie, attributes) = signed_in.header("set-cookie").split_once("; ").unwrap();
    assert_eq!(attributes, "Path=/; HttpOnly; SameSite=Strict");

    let browser = rig.caller("").header("cookie", &format!("other=1; {cookie}"));
    assert!(browser.get("/ui/tasks").text().contains("Sign out"));
    browser.post("/v1/tasks", json!({"kind": "k"})).refused(403, "role");
    assert!(form.send("POST", "/logout", ()).header("set-cookie").ends_with("Max-Age=0"));
    form.header("origin", "http://elsewhere.example").send("POST", "/login", ()).refused(403, "origin");
}
