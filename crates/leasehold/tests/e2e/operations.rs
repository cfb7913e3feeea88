//! What an operator relies on: metrics, logs, retention, backups and completions.

use std::collections::BTreeMap;

use leasehold_model::{Job, JobState, Page, ServerRole, Stats, Task, TaskState};
use leasehold_testkit::{Api, Cluster, Postgres, Server, wait_until};
use serde_json::{Value, json};

use crate::{assert_succeeded_first_time, cluster, output};

fn metrics(api: &Api) -> BTreeMap<String, f64> {
    let reply = api.request("GET", "/metrics", &[], None).unwrap();
    assert_eq!(reply.status, 200, "{}", reply.text());
    let text = reply.text();
    let samples =
        text.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap());
    samples.map(|(series, value)| (series.to_owned(), value.parse().unwrap())).collect()
}

fn status(api: &Api, path: &str) -> u16 {
    api.request("GET", path, &[], None).unwrap().status
}

#[test]
fn metrics_count_tasks_waits_and_lost_leases() {
    let cluster = cluster();
    let server = cluster.server(&[]);
    let api = server.api();
    let mut worker = cluster.worker(&server, "w", &[]);
    api.finished(api.submit(json!({"run": "true"})));
    api.finished(api.submit(json!({"run": "false"})));
    api.submit(json!({"run": "true", "queue": "a \"quoted\\\" name"}));
    let doomed = api.submit(json!({"run": "sleep 600", "lost_retries": 0}));
    api.wait_for_task(doomed, "it to start", |task| task.state == TaskState::Running);
    assert_eq!(metrics(&api)[r#"leasehold_workers{state="connected"}"#], 1.0);
    worker.kill();
    api.finished(doomed);

    let metrics = metrics(&api);
    for (series, value) in [
        ("leasehold_active", 1.0),
        ("leasehold_epoch", 1.0),
        (r#"leasehold_tasks{queue="default",state="failed"}"#, 2.0),
        (r#"leasehold_tasks{queue="a \"quoted\\\" name",state="ready"}"#, 1.0),
        (r#"leasehold_tasks_finished_total{state="succeeded"}"#, 1.0),
        (r#"leasehold_task_wait_seconds_bucket{le="+Inf"}"#, 3.0),
        ("leasehold_attempt_run_seconds_count", 3.0),
        ("leasehold_leases_lost_total", 1.0),
        (r#"leasehold_oldest_ready_task_age_seconds{queue="default"}"#, 0.0),
    ] {
        assert_eq!(metrics.get(series), Some(&value), "{series} in {metrics:#?}");
    }
    assert!(metrics[r#"leasehold_oldest_ready_task_age_seconds{queue="a \"quoted\\\" name"}"#] > 0.0);
    assert!(metrics["leasehold_commit_seconds_count"] >= 4.0);
}

#[test]
fn only_a_hundred_queues_are_named_and_the_rest_still_count() {
    let cluster = cluster();
    let server = cluster.server(&[]);
    server.api().submit_all((0..150).map(|queue| json!({"kind": "k", "queue": format!("q{queue}")})));
    let metrics = metrics(&server.api());
    let ready: Vec<f64> =
        metrics.iter().filter(|(series, _)| series.contains(r#"state="ready""#)).map(|(_, n)| *n).collect();
    assert_eq!((ready.len(), ready.iter().sum()), (101, 150.0));
}

#[test]
fn the_example_alerts_use_only_metrics_that_exist() {
    let cluster = cluster();
    let server = cluster.server(&[]);
    server.api().submit(json!({"kind": "k"}));
    let schedule = json!({"every": "1s", "task": {"kind": "k", "deadline": "1ms"}});
    server.api().request("PUT", "/v1/schedules/s", &[], Some(&schedule)).unwrap();
    let has_a_failed_run = |series: &String| series.starts_with("leasehold_schedule_last_success");
    let metrics = leasehold_testkit::wait_for("a run has failed", || {
        Some(metrics(&server.api())).filter(|all| all.keys().any(has_a_failed_run))
    });
    let rules = include_str!("../../../../deploy/alerts.yaml");
    let words = rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let used: Vec<&str> = words.filter(|word| word.starts_with("leasehold_")).collect();
    assert!(used.len() >= 6);
    for name in used {
        assert!(metrics.keys().any(|series| series.split('{').next() == Some(name)), "{name}");
    }
}

#[test]
fn a_json_log_has_nothing_but_objects() {
    let cluster = cluster();
    let mut server = cluster.server(&["--log-format", "json"]);
    server.wait_for_log("this server is active");
    let rival = cluster
        .command(&["server", "--log-format", "json", "--listen", &server.address().to_string()])
        .output()
        .unwrap();
    let log = server.log() + &String::from_utf8(rival.stderr).unwrap();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    assert!(
        lines.iter().any(|line| line["message"] == "this server is active" && line["epoch"] == 1),
        "{log}"
    );
    assert!(lines.iter().any(|line| line["level"] == "ERROR"), "{log}");
}

/// A finished task, its log and its key go. A finished task of a job stays for as long as the job runs.
#[test]
fn retention_deletes_what_is_old_but_no_part_of_an_unfinished_job() {
    let cluster = cluster();
    let server = cluster.server(&["--retain", "1s"]);
    let api = server.api();
    let _worker = cluster.worker(&server, "w", &[]);
    let tasks =
        json!({"first": {"run": "echo kept"}, "second": {"needs": "first", "kind": "nobody-has-this"}});
    let job: Job = api.post("/v1/jobs", &json!({"tasks": tasks}));
    let members = format!("/v1/tasks?job={}", job.id);
    let first = api.finished(api.get::<Page<Task>>(&members).items[1].id).id;
    let waiting = api.submit(json!({"run": "true", "delay": "1h"}));
    let old = api.submit(json!({"run": "echo gone", "key": "k"}));

    wait_until("the finished task to go", || status(&api, &format!("/v1/tasks/{old}")) == 404);
    assert_eq!(status(&api, &format!("/v1/tasks/{old}/logs")), 404);
    assert_eq!(api.log(first), "kept\n");
    assert_ne!(api.submit(json!({"run": "true", "key": "k"})), old);

    let cancelled: Job = api.post(&format!("/v1/jobs/{}/cancel", job.id), &json!({}));
    assert_eq!(cancelled.state, JobState::Cancelled);
    wait_until("all but the delayed task to go", || api.get::<Stats>("/v1/stats").tasks.total() == 1);
    assert_eq!(status(&api, &format!("/v1/jobs/{}", job.id)), 404);
    assert_eq!(api.task(waiting).state, TaskState::Waiting);
}

/// Each retry meets a task that retention is about to delete. It either revives the whole task or finds none.
#[test]
fn a_retry_that_races_retention_gets_all_of_a_task_or_none() {
    let cluster = cluster();
    let server = cluster.server(&["--retain", "0s"]);
    let api = server.api();
    let ids = api.submit_all((0..200).map(|input| json!({"kind": "k", "input": input})));
    let post = |id, verb| {
        api.request("POST", &format!("/v1/tasks/{id}/{verb}"), &[], Some(&json!({}))).unwrap().status
    };
    let mut revived = Vec::new();
    for (input, id) in ids.into_iter().enumerate() {
        post(id, "cancel");
        match post(id, "retry") {
            200 => revived.push((input, id)),
            status => assert_eq!(status, 404),
        }
    }
    wait_until("only those to be left", || {
        api.get::<Stats>("/v1/stats").tasks.total() == revived.len() as u64
    });
    for (input, id) in revived {
        let task = api.task(id);
        assert_eq!((task.state, task.input.unwrap().to_string()), (TaskState::Ready, input.to_string()));
    }
}

#[test]
fn a_backup_of_a_live_store_restores_its_history_and_its_backlog() {
    let cluster = cluster();
    let mut server = cluster.spawn_server("live", &[]);
    server.wait_until_ready();
    let _worker = cluster.worker(&server, "w", &[]);
    let done = server.api().submit(json!({"run": "echo said; echo 7 > $LEASEHOLD_OUTPUT"}));
    server.api().finished(done);
    let backlog = server.api().submit(json!({"run": "true", "queue": "later"}));
    let backup = cluster.command(&["backup", "copy", "--store", "live"]).output().unwrap();
    assert!(backup.status.success(), "{backup:?}");
    let after = server.api().submit(json!({"run": "true"}));

    let mut restored = cluster.spawn_server("copy", &[]);
    restored.wait_until_ready();
    let api = restored.api();
    assert_eq!((output(&api.task(done)), api.log(done).as_str()), ("7", "said\n"));
    assert_ne!(api.submit(json!({"run": "true"})), after, "an id was issued twice");
    let _worker = cluster.worker(&restored, "w2", &["--queue", "later"]);
    assert_succeeded_first_time(&api.finished(backlog));

    let again = cluster.command(&["backup", "copy", "--store", "live"]).output().unwrap();
    assert_eq!(again.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&again.stderr).contains("not empty"));
}

#[test]
fn completions_offer_the_commands_but_not_the_hidden_ones() {
    let script =
        String::from_utf8(cluster().command(&["completions", "bash"]).output().unwrap().stdout).unwrap();
    assert!(script.contains("--lease-ttl") && script.contains("submit"));
    assert!(!script.contains("reaper"));
}

#[test]
fn a_stored_token_that_cannot_be_read_is_logged_and_can_be_revoked() {
    let Some(cluster) = Cluster::on_postgres(crate::PROGRAM) else { return };
    let mut server = cluster.server(&["--admin-token", "secret"]);
    let send = |server: &Server, method, path, body: Option<&Value>| {
        let headers = [("authorization", "Bearer secret")];
        server.api().request(method, path, &headers, body).unwrap().status
    };
    assert_eq!(send(&server, "POST", "/v1/tokens", Some(&json!({"name": "spoilt", "role": "read"}))), 200);
    server.terminate();
    Postgres::shared()
        .unwrap()
        .sql(cluster.store(), "UPDATE leasehold.entries SET body = '{}' WHERE kind = 'token'");
    server.restart();
    server.wait_for_log(r#"a stored token cannot be read name="spoilt""#);
    assert_eq!(send(&server, "DELETE", "/v1/tokens/spoilt", None), 200);
}

/// The fields of the first line of a server's JSON log that has this message.
fn logged(server: &mut Server, message: &str) -> Value {
    server.wait_for_log(message);
    let log = server.log();
    serde_json::from_str(log.lines().find(|line| line.contains(message)).unwrap()).unwrap()
}

#[test]
fn a_lost_attempt_and_its_dead_worker_are_logged_with_their_causes() {
    let cluster = cluster();
    let mut server = cluster.server(&["--log-format", "json"]);
    let mut worker = cluster.worker(&server, "doomed", &[]);
    let id = server.api().submit(json!({"run": "sleep 600"}));
    server.api().wait_for_task(id, "it to start", |task| task.state == TaskState::Running);
    worker.kill();

    let attempt = logged(&mut server, "an attempt is lost");
    assert_eq!(
        [&attempt["task"], &attempt["attempt"], &attempt["worker"]],
        [&json!(id), &json!(1), &json!("doomed")]
    );
    assert!(
        attempt["code"].as_str().unwrap().starts_with("worker_") && attempt["cause"].is_string(),
        "{attempt}"
    );
    let worker = logged(&mut server, "a worker is lost");
    assert_eq!([&worker["level"], &worker["worker"]], ["WARN", "doomed"]);
    assert!(worker["cause"].is_string(), "{worker}");
}

#[test]
fn a_server_that_was_frozen_and_replaced_says_so_and_does_not_blame_the_store() {
    let Some(cluster) = Cluster::on_postgres(crate::PROGRAM) else { return };
    let (mut old, new) = (cluster.server(&["--log-format", "json"]), cluster.server(&[]));
    old.pid().freeze();
    wait_until("the standby to take over", || new.api().role() == Some(ServerRole::Active));
    old.pid().thaw();

    let lost = logged(&mut old, "this server is no longer active");
    assert!(lost["epoch"] == 1 && lost["cause"].as_str().unwrap().contains("another server"), "{lost}");
    old.wait_for_log("this server is a standby");
    assert!(!old.log().contains("the store is unavailable"), "{}", old.log());
}

#[test]
fn the_bounds_on_unfinished_work_and_on_logs_are_options() {
    let cluster = cluster();
    for (option, words) in [("--tenant-share=0", "from 1 to 100"), ("--log-space=lots", "like 512MiB")] {
        let refused = cluster.command(&["server", option]).output().unwrap();
        assert!(String::from_utf8(refused.stderr).unwrap().contains(words), "{option}");
    }
    let options =
        ["--max-unfinished=4", "--tenant-share=50", "--max-unfinished-bytes=1MiB", "--log-space=1MiB"];
    let server = cluster.server(&options);
    let api = server.api();
    let submit = |path, body: Value| api.request("POST", path, &[], Some(&body)).unwrap().status;
    assert_eq!([(); 3].map(|()| submit("/v1/tasks", json!({"kind": "k", "tenant": "a"}))), [200, 200, 429]);

    let _worker = cluster.worker(&server, "w", &[]);
    let print = || api.finished(api.submit(json!({"run": "head -c 1000000 /dev/urandom"}))).id;
    let oldest = print();
    wait_until("the oldest log to go", || {
        print();
        api.log(oldest).contains("bytes dropped to make room for newer logs")
    });
    assert!(metrics(&api)["leasehold_unfinished_bytes"] > 0.0);
}
