//! What keeps other sites' pages out, and what a server refuses to start with.

use leasehold_server::{Config, Server, StartError};
use serde_json::json;

use crate::rig::{Rig, block_on, until_closed};

const TASK: &str = r#"{"kind": "k"}"#;

#[test]
fn on_loopback_a_foreign_host_is_refused() {
    let rig = Rig::with(|config| config.admin_token = None);
    for host in ["rebound.example", "localhost.rebound.example:7411", "192.0.2.1"] {
        rig.caller("").header("host", host).get("/v1/tasks").refused(403, "Host");
        assert_eq!(
            rig.caller("").header("host", host).grpc("Submit", &[]).header("leasehold-code"),
            "forbidden"
        );
    }
    for host in ["localhost:1", "127.0.0.1", "[::1]:7411"] {
        rig.caller("").header("host", host).get("/v1/tasks").ok();
    }
}

#[test]
fn with_authentication_any_name_will_do_but_no_other_origin() {
    let rig = Rig::new();
    let balanced = rig.admin().header("host", "balancer.example");
    balanced.header("origin", "https://balancer.example").send("POST", "/v1/tasks", TASK).ok();
    for origin in ["https://other.example", "https://balancer.example:8443", "null"] {
        balanced.header("origin", origin).send("POST", "/v1/tasks", TASK).refused(403, "origin");
    }
    assert_eq!(rig.admin().items("/v1/tasks").len(), 1);
}

#[test]
fn an_insecure_server_takes_any_name_from_a_program_but_not_from_a_page() {
    let rig = Rig::with(|config| (config.admin_token, config.insecure) = (None, true));
    let named = rig.caller("").header("host", "some.example");
    named.send("POST", "/v1/tasks", TASK).ok();
    named.header("origin", "http://some.example").send("POST", "/v1/tasks", TASK).refused(403, "Host");
}

#[test]
fn a_post_that_a_form_could_send_is_refused() {
    let rig = Rig::with(|config| config.admin_token = None);
    for media in ["text/plain", "application/x-www-form-urlencoded", "text/plain; application/json"] {
        rig.caller("").header("content-type", media).send("POST", "/v1/tasks", TASK).refused(415, "JSON");
    }
    assert!(rig.admin().items("/v1/tasks").is_empty());
    rig.admin()
        .header("content-type", "Application/JSON; charset=utf-8")
        .post("/v1/tasks", json!({"kind": "k"}))
        .ok();
}

#[test]
fn a_health_check_needs_no_host() {
    for rig in [Rig::new(), Rig::with(|config| config.admin_token = None)] {
        for path in ["/healthz", "/readyz"] {
            let answer = until_closed(rig.socket(&format!("GET {path} HTTP/1.0\r\n\r\n")));
            assert!(answer.starts_with("HTTP/1.0 200"), "{answer}");
        }
        let answer = until_closed(rig.socket("GET /readyz HTTP/1.0\r\nOrigin: http://other.example\r\n\r\n"));
        assert!(answer.starts_with("HTTP/1.0 403"), "{answer}");
    }
}

#[test]
fn a_server_that_would_be_open_to_the_network_does_not_start() {
    let refusal = |change: fn(&mut Config)| {
        // Were the check to pass, this store would stop the start before any port is opened.
        let mut config = Config::new("/dev/null/store");
        change(&mut config);
        match block_on(Server::start(config)) {
            Err(StartError::Config(message)) => message,
            _ => panic!("the settings were accepted"),
        }
    };
    assert!(refusal(|config| config.listen = "0.0.0.0:0".parse().unwrap()).contains("--insecure"));
    assert!(refusal(|config| config.admin_token = Some(" \n".into())).contains("not empty"));
    assert!(refusal(|config| config.tls = Some(("/dev/null".into(), "/dev/null".into()))).contains("no PEM"));
}
