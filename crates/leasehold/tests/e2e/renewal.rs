//! Certificates and tokens that are replaced under running processes.

use std::fs;

use leasehold_client::Client;
use leasehold_testkit::{Api, Cluster, Server, wait_until};
use serde_json::{Value, json};

use crate::secured::{ADMIN, Caller, TLS, follow_manual, https, make_certificate, shell, start};
use crate::{PROGRAM, assert_succeeded_first_time, cluster, error_code};

/// Whether a new connection is served with the certificate in this file.
fn serves(cluster: &Cluster, server: &Server, file: &str) -> bool {
    let mut list = cluster.command(&["list", "--server", &https(server), "--token", ADMIN, "--tls-ca", file]);
    list.output().unwrap().status.success()
}

#[test]
fn the_manuals_renewal_cuts_off_no_worker_client_or_keeper() {
    let cluster = cluster();
    make_certificate(&cluster);
    let mut server = start(&cluster, &TLS);
    let (admin, gate) = (Caller::admin(&cluster, &https(&server)), cluster.gate());
    let mut worker =
        cluster.spawn_worker(&https(&server), "w", &["--token", ADMIN, "--tls-ca", "trusted.pem"]);
    let id = admin.submit(gate.task());
    gate.wait_for_run(1);

    follow_manual(&cluster, "-keyout new-key.pem");
    follow_manual(&cluster, "mv new-key.pem");
    server.wait_for_log("now serving the renewed certificate");
    assert!(serves(&cluster, &server, "cert.pem"));
    follow_manual(&cluster, "cp cert.pem trusted.new");

    // Open connections have not noticed, so this makes everyone shake hands again.
    server.kill();
    server.start_again();
    gate.open();
    assert_succeeded_first_time(&admin.finished(id));

    let held = cluster.gate();
    let id = admin.submit(held.task());
    held.wait_for_run(1);
    worker.kill();
    wait_until("the keeper's report", || admin.task(id).attempts[0].error.is_some());
    assert_eq!(error_code(&admin.task(id), 1), "worker_died");
}

#[test]
fn a_server_keeps_its_certificate_until_the_new_pair_is_whole() {
    let cluster = cluster();
    make_certificate(&cluster);
    let mut server = start(&cluster, &TLS);
    follow_manual(&cluster, "-keyout new-key.pem");
    for (step, complaint) in [
        ("mv cert.pem old.pem", "No such file"),
        ("head -c 300 new-cert.pem > cert.pem", "not PEM"),
        ("cp new-cert.pem cert.pem", "not the key of --tls-cert; still serving the certificate from before"),
    ] {
        shell(&cluster, step);
        server.wait_for_log(complaint);
        assert!(serves(&cluster, &server, "old.pem"), "{step}");
    }
    shell(&cluster, "cp new-key.pem key.pem");
    server.wait_for_log("now serving the renewed certificate");
    assert!(serves(&cluster, &server, "cert.pem") && !serves(&cluster, &server, "old.pem"));
}

#[test]
fn a_standby_comes_to_trust_the_active_servers_new_certificate() {
    let Some(cluster) = Cluster::on_postgres(PROGRAM) else { return };
    make_certificate(&cluster);
    let mut active = start(&cluster, &TLS);
    // It has no certificate, so it cannot be trusting the other's as its own.
    let standby = start(&cluster, &["--tls-ca", "trusted.pem"]);
    follow_manual(&cluster, "-keyout new-key.pem");
    follow_manual(&cluster, "mv new-key.pem");
    active.wait_for_log("now serving the renewed certificate");
    let id = standby.api().with_token(ADMIN).submit(json!({"kind": "k"}));
    assert_eq!(Caller::admin(&cluster, &https(&active)).task(id).id, id);
}

fn put_token(cluster: &Cluster, api: &Api, name: &str) {
    let created: Value = api.post("/v1/tokens", &json!({"name": name, "role": "admin"}));
    fs::write(cluster.dir().join("token"), format!("{}\n", created["token"].as_str().unwrap())).unwrap();
}

#[test]
fn a_worker_and_a_client_turn_to_the_new_token_in_their_file() {
    let cluster = cluster();
    let mut server = start(&cluster, &[]);
    let (api, gate) = (server.api().with_token(ADMIN), cluster.gate());
    put_token(&cluster, &api, "old");
    let _worker = cluster.spawn_worker(&server.url(), "w", &["--token-file", "token"]);
    let caller = Caller::new(Client::builder(&server.url()).token_file(cluster.dir().join("token")));
    let id = caller.submit(gate.task());
    gate.wait_for_run(1);

    put_token(&cluster, &api, "new");
    api.request("DELETE", "/v1/tokens/old", &[], None).unwrap().parse::<Value>();
    gate.open();
    assert_succeeded_first_time(&caller.finished(id));

    // The last good token stands while the file is unusable.
    fs::write(cluster.dir().join("token"), "").unwrap();
    server.kill();
    server.start_again();
    assert_succeeded_first_time(&caller.finished(caller.submit(json!({"run": "true"}))));
}
