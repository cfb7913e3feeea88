//! Where a server keeps files, and when it lets go of them.

use leasehold_model::{ServerRole, TaskState};
use leasehold_testkit::{Cluster, Minio, Server, wait_until};
use serde_json::json;

use super::User;
use crate::{PROGRAM, assert_succeeded_first_time, error_code, patient};

fn metric(server: &Server, name: &str) -> u64 {
    let metrics = server.api().request("GET", "/metrics", &[], None).unwrap().text();
    metrics
        .lines()
        .find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
        .unwrap_or_else(|| panic!("no {name} in {metrics}"))
}

fn wait_for_sweeps(server: &Server, count: u64) {
    let before = metric(server, "leasehold_blob_sweeps_total");
    wait_until("some sweeps", || metric(server, "leasehold_blob_sweeps_total") >= before + count);
}

#[test]
fn replicas_share_a_bucket_through_a_takeover_and_collect_in_it() {
    let (Some(minio), Some(cluster)) = (Minio::start(), Cluster::on_postgres(PROGRAM)) else { return };
    let options = ["--blobs", Minio::URL, "--retain", "10s"];
    let (mut user, mut active) = User::served(cluster.with_variables(minio.variables()), &options);
    let standby = user.cluster.server(&patient(&options));
    user.server = Some(standby.url());
    let _worker = user.cluster.worker(&standby, "worker", &["--cache-size", "64KiB"]);
    user.shell("mkdir src; head -c 9000000 /dev/urandom > src/large; echo small > src/small; head -c 70000 /dev/urandom > orphan");
    let run = || {
        user.run(&[
            "run",
            "--json",
            "--cache",
            "--files",
            "src",
            "--keep",
            "out",
            "--run",
            "cp -R src out; echo 1 >> out/large",
        ])
        .exits(0)
        .json()
    };
    run();
    active.kill();
    wait_until("the standby to take over", || standby.api().role() == Some(ServerRole::Active));
    user.run(&["put", "orphan"]).exits(0);
    wait_until("the orphan to go", || {
        metric(&standby, r#"leasehold_blob_bytes_total{way="collected"}"#) >= 70_000
    });
    let task = run();
    assert_eq!(task["cached"], true);
    user.run(&["get", task["id"].as_str().unwrap()]).exits(0);
    user.shell("echo 1 >> src/large; diff -r src out");
}

#[test]
fn on_postgres_with_no_place_for_files_only_they_are_refused() {
    let Some(cluster) = Cluster::on_postgres(PROGRAM) else { return };
    let (user, server) = User::served(cluster, &[]);
    let _worker = user.cluster.worker(&server, "worker", &[]);
    user.write("a", "");
    for option in ["--files", "--keep"] {
        user.run(&["submit", option, "a", "--", "true"])
            .exits(1)
            .says("start every replica with the same --blobs");
    }
    user.run(&["run", "--run", "echo > a; leasehold ctx save x --files a"])
        .exits(125)
        .prints("the same --blobs");
    user.run(&["run", "--cache", "--", "true"]).exits(0);
    user.run(&["run", "--cache", "--", "true"]).exits(0).says("did not run");
}

#[test]
fn what_is_named_is_kept_and_the_rest_is_collected() {
    let (user, server) = User::with_files(&["--retain", "2s", "--cache-retain", "2s"]);
    let (api, _worker) = (server.api(), user.cluster.worker(&server, "worker", &["--cache-size", "1"]));
    ["scheduled", "retried", "finished"]
        .into_iter()
        .for_each(|name| user.write(name, format!("text of {name}")));
    user.run(&[
        "schedule",
        "add",
        "later",
        "--every",
        "100d",
        "--files",
        "scheduled",
        "--",
        "cat",
        "scheduled",
    ])
    .exits(0);
    let retried = user.submit(&[
        "--files",
        "retried",
        "--retries",
        "1",
        "--backoff",
        "10s",
        "--run",
        "test $LEASEHOLD_ATTEMPT = 2 && cat retried",
    ]);
    let script = "leasehold ctx load c || { echo text of saved > f; leasehold ctx save c --files f; }; leasehold ctx receive go; cat f";
    let suspended = api.submit(json!({"run": script, "keep": "f"}));
    user.run(&["run", "--cache", "--files", "finished", "--keep", "f", "--run", "echo text of cached > f"])
        .exits(0);
    let stored = || user.shell("grep -rhso 'text of [a-z]*' blobs | sort -u | cut -d' ' -f3 | xargs");
    wait_until("the finished task's files to go", || {
        ["retried saved scheduled\n", "saved scheduled\n"].contains(&&*stored())
    });
    user.run(&["wait", &retried]).exits(0);
    wait_for_sweeps(&server, 3);

    user.run(&["send", &suspended.to_string(), "go"]).exits(0);
    user.run(&["logs", "--follow", &suspended.to_string()]).prints("text of saved");
    let run = user.run(&["schedule", "trigger", "later", "--json"]).exits(0).json();
    user.run(&["logs", "--follow", run["task"].as_str().unwrap()]).prints("text of scheduled");
    user.run(&["schedule", "remove", "later"]).exits(0);
    wait_until("all files to go", || stored() == "\n");
}

#[test]
fn a_backup_has_the_files() {
    let (mut user, server) = User::served(Cluster::on_sqlite(PROGRAM), &[]);
    let _worker = user.cluster.worker(&server, "worker", &[]);
    let id = server.api().submit(json!({"run": "echo kept > f", "keep": "f"}));
    assert_succeeded_first_time(&server.api().finished(id));
    user.shell("mkdir -m 755 copy");
    user.run(&["backup", "copy", "--store", user.cluster.store()]).exits(0);
    assert_eq!(user.shell("stat -c %a copy/blobs"), "700\n");
    let mut restored = user.cluster.spawn_server("copy", &[]);
    restored.wait_until_ready();
    user.server = Some(restored.url());
    user.run(&["get", &id.to_string()]).exits(0);
    assert_eq!(user.read("f"), "kept\n");
}

#[test]
fn a_damaged_blob_reaches_no_task_and_the_next_submit_mends_it() {
    for (damage, is_met_by_a_task) in [("wrong", true), ("", true), ("sou", false)] {
        let (user, mut server) = User::with_files(&[]);
        user.write("data", "sound");
        let arguments = ["--files", "data", "--", "grep", "sound", "data"];
        let first = user.submit(&arguments).parse().unwrap();
        user.shell(&format!("printf '{damage}' > $(grep -rl sound blobs)"));
        let _worker = is_met_by_a_task.then(|| user.cluster.worker(&server, "worker", &[]));
        if is_met_by_a_task {
            let task = server.api().finished(first);
            assert_eq!((task.state, error_code(&task, 1)), (TaskState::Failed, "files_missing"));
        } else {
            server.kill();
            server.restart();
        }
        let second = user.submit(&arguments).parse().unwrap();
        let _other = user.cluster.worker(&server, "other", &[]);
        assert_succeeded_first_time(&server.api().finished(second));
    }
}
