//! The dashboard in Chromium, by each route that a deployment puts between it and the active server.

use leasehold_testkit::{Balancer, Browser, Cluster, Server};
use serde_json::json;

use crate::PROGRAM;
use crate::balancers::{Balanced, Start};
use crate::secured::{ADMIN, Caller, TLS, https, make_certificate, start};

/// Signs in at `url`, follows a log across the death of the active server, acts, and signs out.
fn visit(browser: &mut Browser, cluster: &Cluster, url: &str, prefix: &str, active: &mut Server) {
    browser.call("Security.setIgnoreCertificateErrors", json!({"ignore": true}));
    let (admin, gate) = (Caller::admin(cluster, url), cluster.gate());
    let _worker = cluster.spawn_worker(url, "w", &["--token", ADMIN, "--tls-ca", "trusted.pem"]);
    let id = admin.submit(gate.task_with(json!({"run": "echo before"})));

    browser.open(&format!("{url}/ui/find?id={id}"));
    browser.click("#token");
    browser.type_text(ADMIN);
    browser.click("button");
    browser.wait_for_text("#live", "Live");
    assert_eq!(browser.eval("location.href"), format!("{url}/ui/tasks/{id}"));
    let cookie = &browser.call("Network.getCookies", json!({}))["cookies"][0];
    assert_eq!((&cookie["path"], &cookie["secure"]), (&json!(prefix), &json!(true)));
    browser.wait_for_text(".log", "before");

    active.kill();
    let waiting = admin.submit(json!({"name": "unserved", "kind": "k"}));
    gate.open();
    browser.wait_for_text(".log", "passed");
    browser.wait_for_text(".title", "succeeded");

    let strays = format!(
        "[...document.querySelectorAll('*')].flatMap((element) => [...element.attributes])
            .map((attribute) => attribute.value).filter((value) => value[0] == '/' && !value.startsWith('{prefix}'))"
    );
    for (key, title) in [("o", "Overview"), ("w", "Workers"), ("q", "Queues"), ("t", "Tasks")] {
        assert_eq!(browser.eval(&strays), json!([]));
        browser.type_text(&format!("g{key}"));
        browser.wait_until(&format!("document.title.startsWith('{title}')"));
        browser.wait_for_text("#live", "Live");
    }
    browser.click(&format!("[data-key={waiting}] a"));
    browser.wait_for_text(".title", "unserved");
    browser.wait_for_text("#live", "Live");
    browser.click("[data-post$=cancel]");
    browser.wait_for_text("dialog[open]", "Cancel the task");
    browser.click("#proceed");
    browser.wait_for_text(".title", "cancelled");

    browser.click(".who button");
    browser.wait_for_text("h1", "Sign in");
    assert_eq!(browser.eval("location.href"), format!("{url}/"));
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
fn through_a_standby_over_tls() {
    let (Some(cluster), Some(mut browser)) = (Cluster::on_postgres(PROGRAM), Browser::start()) else {
        return;
    };
    make_certificate(&cluster);
    let (mut active, standby) = (start(&cluster, &TLS), start(&cluster, &TLS));
    visit(&mut browser, &cluster, &https(&standby), "/", &mut active);
}

fn through(balancer: Start) {
    let (Some(mut site), Some(mut browser)) = (Balanced::behind(balancer), Browser::start()) else { return };
    visit(&mut browser, &site.cluster, &site.url, "/tools/leasehold", &mut site.active);
    assert!(site.standby.log().contains("this server is active"), "{}", site.standby.log());
}

#[test]
fn through_nginx_under_a_prefix() {
    through(Balancer::nginx);
}

#[test]
fn through_haproxy_under_a_prefix() {
    through(Balancer::haproxy);
}
