//! What must answer while the store does not.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use leasehold_testkit::{Postgres, wait_until};
use serde_json::json;

use crate::rig::{Answer, Rig};

#[test]
fn metrics_answer_while_a_commit_and_the_counts_hang() {
    let Some(postgres) = Postgres::shared() else { return };
    let store = postgres.create_database();
    let rig = Rig::with(|config| config.store = store.clone());
    let admin = rig.admin();
    admin.submit(json!({"kind": "k"}));
    let ready = r#"leasehold_tasks{queue="default",state="ready"}"#;
    wait_until("the first counts", || admin.metric(ready) == Some(1.0));

    let mut psql = postgres.program("psql");
    let mut locker = psql
        .args(["-XqAt", "-v", "ON_ERROR_STOP=1", &store])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    writeln!(locker.stdin.as_mut().unwrap(), "BEGIN; LOCK TABLE leasehold.journal; SELECT 1;").unwrap();
    BufReader::new(locker.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    let submit = admin.begin("POST", "/v1/tasks", r#"{"kind": "k"}"#.into());
    wait_until("the commit to show", || admin.metric("leasehold_commit_pending_seconds") > Some(0.0));
    assert_eq!(admin.metric(ready), Some(1.0), "the last counts stand in");

    // Its input ends, and with it the lock.
    locker.wait().unwrap();
    Answer::of(submit).ok();
    assert_eq!(
        admin.metric("leasehold_epoch"),
        Some(1.0),
        "the metrics came only once the commit had failed"
    );
    wait_until("new counts", || admin.metric(ready) == Some(2.0));
}
