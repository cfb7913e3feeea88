//! Neither what is stored nor the disk that holds it takes a server down.

use std::path::Path;

use leasehold_model::{Job, Stats, Task, TaskId, TaskState};
use leasehold_testkit::{Api, Cluster, small_disk, wait_for, wait_until};
use serde_json::{Map, Value, json};

use crate::{PROGRAM, assert_succeeded_first_time, cluster, patient};

fn listed(api: &Api) -> Vec<TaskId> {
    api.list::<Task>("/v1/tasks").iter().map(|task| task.id).collect()
}

/// Each half is within what a request may have, and the two together are not.
#[test]
fn a_job_with_very_many_variables_is_listed_and_survives_a_restart() {
    let cluster = cluster();
    let mut server = cluster.server(&patient(&[]));
    let api = server.api();
    let env =
        |start: char| (0..50_001).map(|nth| (format!("{start}{nth}"), json!(""))).collect::<Map<_, _>>();
    let job: Job =
        api.post("/v1/jobs", &json!({"env": env('A'), "tasks": {"a": {"run": "true", "env": env('B')}}}));
    assert_eq!(listed(&api).len(), 1);
    server.kill();
    server.restart();
    let task: Value = api.get(&format!("/v1/tasks/{}", listed(&api)[0]));
    assert_eq!(task["env"].as_object().unwrap().len(), 100_002);
    api.post::<Job>(&format!("/v1/jobs/{}/cancel", job.id), &json!({}));
}

fn replace_bytes(file: &Path, old: &str, new: &str) {
    let mut bytes = std::fs::read(file).unwrap();
    let at = bytes.windows(old.len()).position(|window| window == old.as_bytes()).unwrap();
    bytes[at..at + old.len()].copy_from_slice(new.as_bytes());
    std::fs::write(file, bytes).unwrap();
}

#[test]
fn damaged_tasks_are_set_aside_or_fail_and_the_others_run() {
    let cluster = Cluster::on_sqlite(PROGRAM);
    let mut server = cluster.server(&patient(&[]));
    let api = server.api();
    let bad_spec = api.submit(json!({"run": "echo first"}));
    let bad_input = api.submit(json!({"run": "true", "input": ["second"]}));
    let sound = api.submit(json!({"run": "true"}));
    assert!(server.terminate().success());
    // A server may exit with its last commits still in the WAL. A backup has them in the file.
    let copy = format!("{}-copy", cluster.store());
    assert!(
        cluster.command(&["backup", &copy, "--store", cluster.store()]).output().unwrap().status.success()
    );
    std::fs::remove_dir_all(cluster.store()).unwrap();
    std::fs::rename(copy, cluster.store()).unwrap();
    let file = Path::new(cluster.store()).join("state.db");
    replace_bytes(&file, r#""echo first""#, r#""echo fiRst""#);
    replace_bytes(&file, r#"["second"]"#, r#"["second"}"#);
    server.start_again();
    server.wait_until_ready();

    let _worker = cluster.worker(&server, "worker", &[]);
    assert_succeeded_first_time(&api.finished(sound));
    wait_until("the task with the damaged input to fail", || {
        listed(&api) == [sound, bad_input] && api.get::<Stats>("/v1/stats").tasks[TaskState::Failed] == 1
    });
    let reply = api.request("GET", &format!("/v1/tasks/{bad_spec}"), &[], None).unwrap();
    assert!(reply.status != 503 && reply.text().contains("is damaged in the store"), "{}", reply.text());
    assert_eq!(server.log().matches("task t1 is damaged").count(), 1, "{}", server.log());
}

#[test]
fn a_server_whose_state_is_removed_stops_and_does_not_start_afresh() {
    let cluster = Cluster::on_sqlite(PROGRAM);
    let mut server = cluster.server(&[]);
    let api = server.api();
    api.submit(json!({"run": "true"}));
    std::fs::remove_file(Path::new(cluster.store()).join("state.db")).unwrap();
    let reply = api.request("POST", "/v1/tasks", &[], Some(&json!({"run": "true"})));
    assert!(!reply.is_ok_and(|reply| reply.status < 500));
    assert_eq!(server.wait().code(), Some(1));
    assert!(server.log().contains("was removed or replaced"), "{}", server.log());

    server.start_again();
    assert_eq!(server.wait().code(), Some(1));
    assert!(server.log().contains("Restore a backup"), "{}", server.log());
}

fn on_disk(disk: &Path) -> Cluster {
    Cluster::on_sqlite(PROGRAM).with_store(disk.join("store").display().to_string())
}

#[test]
fn logs_that_are_larger_than_the_disk_stop_nothing() {
    let Some(disk) = small_disk(32) else { return };
    let cluster = on_disk(&disk);
    let server = cluster.server(&patient(&[]));
    let api = server.api();
    let _worker = cluster.worker(&server, "worker", &["--slots", "1"]);
    let ids = api.submit_all((0..4).map(|_| json!({"run": "yes | head -c 10000000; echo end"})));
    for &id in &ids {
        assert_succeeded_first_time(&api.finished(id));
    }
    assert!(api.log(ids[0]).contains("dropped"));
    assert!(api.log(ids[3]).ends_with("y\nend\n"));
}

/// The worker has a result to deliver all the while, which fails each time that the server begins anew.
#[test]
fn a_server_that_has_filled_its_disk_recovers_by_retention() {
    let Some(disk) = small_disk(16) else { return };
    let cluster = on_disk(&disk);
    let server = cluster.server(&patient(&["--retain", "3s"]));
    let api = server.api();
    let _worker = cluster.worker(&server, "worker", &["--slots", "4"]);
    let task = json!({"run": r#"printf '"%0900000d"' "$LEASEHOLD_ATTEMPT$$" > "$LEASEHOLD_OUTPUT""#});
    let count = || {
        Some(
            api.request("GET", "/v1/stats", &[], None)
                .ok()
                .filter(|reply| reply.status == 200)?
                .parse::<Stats>(),
        )
    };
    api.submit_all(vec![task; 30]);
    wait_until("the disk to fill", || server.log().contains("is full"));
    wait_for("all tasks to finish", || count().filter(|stats| stats.tasks.unfinished() == 0));
    assert_succeeded_first_time(&api.finished(api.submit(json!({"run": "true"}))));
}
