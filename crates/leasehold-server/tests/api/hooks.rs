//! Hooks, and a receiver for them.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use leasehold_testkit::{wait_for, wait_until};
use serde_json::{Value, json};

use crate::rig::{Caller, PATIENCE, Rig};

/// It answers only when a test does, so until then it is a receiver that hangs.
struct Receiver(TcpListener);

struct Delivery {
    socket: TcpStream,
    id: String,
    body: Value,
}

impl Receiver {
    fn add(admin: &Caller, name: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let receiver = Self(listener);
        let added = admin.post("/v1/hooks", json!({"name": name, "url": receiver.url()})).ok();
        assert!(added["secret"].as_str().unwrap().starts_with("whsec_"));
        receiver
    }

    fn url(&self) -> String {
        format!("http://{}/in", self.0.local_addr().unwrap())
    }

    fn next(&self) -> Delivery {
        let (socket, _) = wait_for("a delivery", || self.0.accept().ok());
        socket.set_nonblocking(false).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut reader = BufReader::new(&socket);
        let lines = (&mut reader).lines().map(Result::unwrap);
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name)).unwrap().to_owned();
        let mut body = vec![0; header("content-length: ").parse().unwrap()];
        reader.read_exact(&mut body).unwrap();
        Delivery { id: header("webhook-id: "), body: serde_json::from_slice(&body).unwrap(), socket }
    }
}

impl Delivery {
    /// `head` is a status, and any headers on lines after it.
    fn answer(mut self, head: &str) -> Self {
        write!(self.socket, "HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n").unwrap();
        self
    }

    fn names(&self) -> Vec<&str> {
        self.body["data"].as_array().unwrap().iter().map(|event| event["name"].as_str().unwrap()).collect()
    }
}

fn fail(admin: &Caller, name: &str) -> String {
    let id = admin.submit(json!({"kind": "k", "name": name}));
    admin.end_next("fail");
    id
}

#[test]
fn a_hook_gets_what_needs_a_person_and_nothing_else() {
    let rig = Rig::new();
    let admin = rig.admin();
    fail(&admin, "before the hook");
    let receiver = Receiver::add(&admin, "ops");
    let cancelled = admin.submit(json!({"kind": "k"}));
    admin.post(&format!("/v1/tasks/{cancelled}/cancel"), json!({})).ok();
    admin.submit(json!({"kind": "k"}));
    admin.end_next("complete");
    let job = admin.post("/v1/jobs", json!({"name": "nightly", "tasks": {"x": {"kind": "k"}}})).ok();
    admin.end_next("fail");

    let delivery = receiver.next().answer("204 No Content");
    assert_eq!((delivery.body["type"].as_str(), delivery.names()), (Some("job.failed"), vec!["nightly"]));
    let link = format!("http://{}/ui/jobs/{}", rig.address(), job["id"].as_str().unwrap());
    assert!(delivery.body["text"].as_str().unwrap().ends_with(&link), "{}", delivery.body);
    wait_until("it is noted", || admin.items("/v1/hooks")[0]["delivered_at"].is_string());
    assert!(admin.items("/v1/hooks")[0].get("secret").is_none());
}

#[test]
fn a_delivery_follows_no_redirect_and_is_tried_again_after_a_restart() {
    let mut rig = Rig::new();
    let admin = rig.admin();
    let (receiver, elsewhere) = (Receiver::add(&admin, "ops"), TcpListener::bind("127.0.0.1:0").unwrap());
    fail(&admin, "one");
    let redirect = format!("307 Temporary Redirect\r\nlocation: http://{}/", elsewhere.local_addr().unwrap());
    let first = receiver.next().answer(&redirect);
    let hook =
        wait_for("its error", || admin.items("/v1/hooks").pop().filter(|it| it["last_error"].is_string()));
    assert!(hook["backlog"] == 1 && hook["last_error"].as_str().unwrap().contains("307"), "{hook}");
    elsewhere.set_nonblocking(true).unwrap();
    assert!(elsewhere.accept().is_err());

    // With a try under way, the first server begins no other.
    let unanswered = receiver.next();
    rig.restart();
    let again = receiver.next().answer("200 OK");
    assert_eq!([&again.id, &unanswered.id], [&first.id; 2]);
    assert_eq!(again.names(), ["one"]);
    wait_until("it has caught up", || {
        let hook = rig.admin().items("/v1/hooks").remove(0);
        hook["backlog"] == 0 && hook["last_error"].is_null()
    });
}

#[test]
fn a_storm_makes_few_messages_and_a_hook_that_hangs_holds_up_no_other() {
    let rig = Rig::new();
    let admin = rig.admin();
    let (_hanging, receiver) = (Receiver::add(&admin, "hanging"), Receiver::add(&admin, "ops"));
    fail(&admin, "first");
    let first = receiver.next();
    let doomed = json!({"kind": "other", "name": "doomed", "deadline": "1ms"});
    admin.post("/v1/tasks/batch", json!({"tasks": vec![doomed; 500]})).ok();
    wait_until("all have failed", || admin.get("/v1/stats").ok()["tasks"]["failed"] == 501);
    first.answer("200 OK");

    let storm = receiver.next().answer("200 OK");
    assert_eq!(storm.names(), ["doomed"; 500]);
    assert!(storm.body["text"].as_str().unwrap().contains("And 495 more"));
}

#[test]
fn a_bad_hook_is_refused_and_only_an_operator_has_any() {
    let rig = Rig::new();
    let admin = rig.admin();
    let receiver = Receiver::add(&admin, "ops");
    let url = receiver.url();
    admin.post("/v1/hooks", json!({"name": "ops", "url": url})).refused(409, "ops");
    admin.post("/v1/hooks", json!({"name": "x", "url": "file:///x"})).refused(400, "http");
    admin.post("/v1/hooks", json!({"name": "x", "url": url, "on": ["job.x"]})).refused(400, "job.failed");
    assert_eq!(rig.as_a("admin", Some("a")).post("/v1/hooks", json!({"name": "x", "url": url})).status, 403);

    let tested = admin.begin("POST", "/v1/hooks/ops/test", ().into());
    assert_eq!(receiver.next().answer("500 Broken").body["type"], "hook.test");
    let refused = crate::rig::Answer::of(tested);
    assert!(refused.status >= 400 && refused.text().contains("500"), "{}", refused.text());
    admin.send("DELETE", "/v1/hooks/ops", ()).ok();
    admin.send("DELETE", "/v1/hooks/ops", ()).refused(404, "ops");
}
