//! A worker's link is slow, and has more to carry than it can within a lease length.

use leasehold_model::Task;
use leasehold_testkit::{Proxy, Signal, wait_until};
use serde_json::{Value, json};

use crate::{assert_succeeded_first_time, cluster, output, patient};

/// Each load takes twice the ttl to cross.
const LOAD_BYTES: usize = 1_000_000;
const BYTES_PER_SECOND: u32 = 125_000;

/// Runs a task beside an `exclusive` one, which is stopped unless heartbeats are answered in time throughout.
fn run_over_a_slow_link(task: Value) -> (Task, String) {
    let cluster = cluster();
    let server = cluster.server(&patient(&["--lease-ttl", "4s"]));
    let (api, gate, proxy) = (server.api(), cluster.gate(), Proxy::to(server.address()));
    proxy.throttle(BYTES_PER_SECOND);
    let worker = cluster.spawn_worker(&proxy.url(), "distant", &["--slots", "2"]);
    let fenced = api.submit(gate.task_with(json!({"exclusive": true})));
    gate.wait_for_run(1);

    let id = api.submit(task);
    let task = api.finished(id);
    gate.open();

    assert_succeeded_first_time(&task);
    assert_succeeded_first_time(&api.finished(fenced));
    assert!(!worker.log().contains("no session"), "{}", worker.log());
    (task, api.log(id))
}

#[test]
fn a_large_output_delays_no_heartbeat() {
    let run = format!(r#"printf '"%0{LOAD_BYTES}d"' 0 > "$LEASEHOLD_OUTPUT""#);
    assert_eq!(output(&run_over_a_slow_link(json!({"run": run})).0).len(), LOAD_BYTES + 2);
}

#[test]
fn a_large_grant_delays_no_answer_to_a_heartbeat() {
    let task = json!({"run": r#"tr -cd Z < "$LEASEHOLD_INPUT" | wc -c"#, "input": "Z".repeat(LOAD_BYTES)});
    assert_eq!(run_over_a_slow_link(task).1.trim(), LOAD_BYTES.to_string());
}

#[test]
fn a_large_log_delays_no_heartbeat() {
    let task = json!({"run": format!("yes | head -c {LOAD_BYTES}")});
    assert!(run_over_a_slow_link(task).1 == "y\n".repeat(LOAD_BYTES / 2));
}

/// The keeper needs longer for the result than the disconnect grace lasts.
#[test]
fn a_worker_that_dies_amid_a_large_result_causes_no_rerun() {
    let cluster = cluster();
    let server = cluster.server(&patient(&["--disconnect-grace", "4s"]));
    let (api, proxy) = (server.api(), Proxy::to(server.address()));
    proxy.throttle(BYTES_PER_SECOND);
    let mut worker = cluster.spawn_worker(&proxy.url(), "distant", &[]);
    let id = api.submit(json!({"run": format!(r#"printf '"%0{LOAD_BYTES}d"' 0 > "$LEASEHOLD_OUTPUT""#)}));
    wait_until("the result to be saved", || {
        let mut files = std::fs::read_dir(worker.dir().join("results")).into_iter().flatten().flatten();
        files.any(|file| file.path().extension().is_some_and(|extension| extension == "results"))
    });
    let _idle = cluster.worker(&server, "idle", &[]);

    worker.kill();

    assert_succeeded_first_time(&api.finished(id));
}

#[test]
fn a_client_gets_a_large_message_through_though_its_pings_wait_behind_that() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let (api, proxy) = (server.api(), Proxy::to(server.address()));
    let id = api.submit(json!({"receive": "go"}));
    proxy.throttle(2 * BYTES_PER_SECOND);
    let (client, message) = (leasehold_client::Client::new(&proxy.url()).unwrap(), "x".repeat(LOAD_BYTES));
    tokio::runtime::Runtime::new().unwrap().block_on(client.send(id, "go", &message)).unwrap();
    assert_eq!(output(&api.finished(id)).len(), LOAD_BYTES + 2);
}

#[test]
fn an_upgrade_amid_a_large_log_loses_none_of_it() {
    let cluster = cluster();
    let server = cluster.server(&patient(&["--lease-ttl", "8s"]));
    let (api, gate, proxy) = (server.api(), cluster.gate(), Proxy::to(server.address()));
    proxy.throttle(BYTES_PER_SECOND);
    let mut worker = cluster.spawn_worker(&proxy.url(), "distant", &[]);
    let id = api.submit(gate.task_with(json!({"run": "seq 150000", "exclusive": true})));
    wait_until("a part of the log", || !api.log(id).is_empty());
    worker.signal(Signal::HUP);
    worker.wait_for_log("upgraded");
    gate.open();
    assert_succeeded_first_time(&api.finished(id));
    assert!(api.log(id) == String::from_iter((1..=150_000).map(|line| format!("{line}\n"))) + "passed\n");
}
