//! What `leasehold run` does about earlier work in its store.

use serde_json::{Value, json};

use super::User;

/// A job whose first task notes each of its runs.
fn write_job(user: &User, mut second: Value) {
    second["needs"] = json!("first");
    let tasks = json!({"first": {"run": "echo first >> runs"}, "second": second});
    user.write("job.json", json!({"tasks": tasks, "cleanup": {"run": "echo cleanup >> runs"}}));
}

fn kill_a_run_in_its_second_task(user: &User) {
    let gate = user.cluster.gate();
    write_job(user, gate.task());
    let mut run = user.start(&["run", "job.json"]);
    let task = gate.wait_for_run(1).pid;
    run.kill();
    task.wait_until_gone();
}

#[test]
fn resume_keeps_what_succeeded_and_uses_the_edited_file() {
    let user = User::alone();
    write_job(&user, json!({"run": "false"}));
    user.run(&["run", "job.json", "--resume"]).exits(1).says("no earlier job");
    user.write("other.json", json!({"tasks": {"other": {"run": "false"}}}));
    user.run(&["run", "other.json"]).exits(1);

    write_job(&user, json!({"run": "echo second >> runs"}));
    user.run(&["run", "./job.json", "--resume"]).exits(0).says("resumed");
    user.run(&["run", "job.json", "--resume"]).exits(0).says("nothing to resume");
    assert_eq!(user.read("runs"), "first\ncleanup\nsecond\n");
}

#[test]
fn resume_finds_the_job_of_the_tenant_to_which_the_token_is_confined() {
    let cluster = crate::cluster();
    let server = cluster.server(&crate::patient(&["--admin-token", "secret"]));
    let _worker = cluster.spawn_worker(&server.url(), "w", &["--token", "secret"]);
    let user = User { cluster, server: Some(server.url()) };
    let create = ["token", "create", "b", "--role", "submit", "--tenant", "b", "--token", "secret"];
    let token = user.run(&create).exits(0).stdout;
    let run = ["run", "job.json", "--resume", "--token", token.trim()];
    user.write("job.json", json!({"tasks": {"only": {"run": "false"}}}));
    user.run(&run).exits(1).says("no earlier job");
    user.write("job.json", json!({"tasks": {"only": {"run": "true"}}}));
    user.run(&run).exits(0).says("resumed");
}

#[test]
fn resume_refuses_a_file_with_other_tasks() {
    let user = User::alone();
    write_job(&user, json!({"run": "false"}));
    user.run(&["run", "job.json"]).exits(1);
    user.write("job.json", json!({"tasks": {"another": {"run": "true"}}}));
    user.run(&["run", "job.json", "--resume"]).exits(1).says("cannot be resumed").says("Without --resume");
}

#[test]
fn resume_goes_on_from_a_killed_run_with_the_edited_file_and_no_cleanup() {
    let user = User::alone();
    kill_a_run_in_its_second_task(&user);
    write_job(&user, json!({"run": "echo edited >> runs"}));
    user.run(&["run", "job.json", "--resume"]).exits(0);
    assert_eq!(user.read("runs"), "first\nedited\n");
}

#[test]
fn a_fresh_run_cancels_a_killed_one_and_cleans_up_after_it_first() {
    let user = User::alone();
    kill_a_run_in_its_second_task(&user);
    write_job(&user, json!({"run": "echo second >> runs"}));
    user.run(&["run", "job.json"]).exits(0).says("an earlier run left unfinished");
    assert_eq!(user.read("runs"), "first\ncleanup\nfirst\nsecond\n");
    assert_eq!(user.run(&["list", "--jobs", "--json"]).json()["items"][1]["state"], "cancelled");
}

#[test]
fn the_command_of_a_killed_run_is_not_run_again() {
    let user = User::alone();
    let gate = user.cluster.gate();
    let task = gate.task();
    let folder = format!("GATE={}", task["env"]["GATE"].as_str().unwrap());
    let mut run = user.start(&["run", "--env", &folder, "--run", task["run"].as_str().unwrap()]);
    gate.wait_for_run(1);
    run.kill();

    user.run(&["run", "--slots", "1", "--", "true"]).exits(0).says("Cancelling");
    assert_eq!(gate.runs().len(), 1);
}

#[test]
fn a_servers_work_is_neither_run_nor_cancelled() {
    let user = User::alone();
    user.write("early.json", json!({"tasks": {"early": {"run": "false"}}}));
    user.run(&["run", "early.json"]).exits(1);
    let mut server = user.cluster.spawn_server(".leasehold", &[]);
    server.wait_until_ready();
    let task = user.submit(&["--server", &server.url(), "--run", "echo foreign >> runs"]);
    user.run(&["run", "--", "true"]).exits(1).says(".leasehold");
    server.terminate();

    write_job(&user, json!({"run": "false"}));
    user.run(&["run", "job.json"]).exits(1).says("Leaving 1 unfinished task");
    write_job(&user, json!({"run": "true"}));
    user.run(&["run", "job.json", "--resume"]).exits(0);
    user.run(&["run", "early.json", "--resume"]).exits(1).says("would run too");
    assert_eq!(user.read("runs"), "first\ncleanup\n");
    assert_eq!(user.show(&task)["state"], "ready");
}

/// A server is stopped while its worker goes on. A run borrows the store, and the server returns.
#[test]
fn a_servers_running_task_keeps_its_lease_through_a_run() {
    let user = User::alone();
    let mut server = user.cluster.spawn_server(".leasehold", &crate::patient(&[]));
    server.wait_until_ready();
    let _worker = user.cluster.worker(&server, "remote", &[]);
    let gate = user.cluster.gate();
    let task = server.api().submit(gate.task());
    gate.wait_for_run(1);
    server.terminate();

    user.run(&["run", "--", "true"]).exits(0).says("Leaving 1 unfinished task");
    server.restart();
    gate.open();
    crate::assert_succeeded_first_time(&server.api().finished(task));
}

/// The server reserves the lease for the killed run's worker, and is itself stopped before that returns.
#[test]
fn a_killed_run_that_a_server_has_taken_over_is_not_cancelled() {
    let user = User::alone();
    kill_a_run_in_its_second_task(&user);
    let mut server = user.cluster.spawn_server(".leasehold", &crate::patient(&[]));
    server.wait_until_ready();
    server.terminate();

    user.run(&["run", "--", "true"]).exits(0).says("Leaving 1 unfinished task");
    assert_eq!(user.read("runs"), "first\n");
    assert_eq!(user.run(&["list", "--jobs", "--json"]).json()["items"][0]["state"], "running");
}

/// The schedule has missed its instant by the time of the run, so any server would make up for that at once.
#[test]
fn a_run_fires_none_of_a_servers_schedules() {
    let user = User::alone();
    let mut server = user.cluster.spawn_server(".leasehold", &[]);
    server.wait_until_ready();
    let schedule = json!({"every": "100ms", "overlap": "allow", "task": {"kind": "k"}});
    assert_eq!(server.api().request("PUT", "/v1/schedules/often", &[], Some(&schedule)).unwrap().status, 200);
    server.terminate();

    let count = || user.run(&["list", "--limit", "1000", "--json"]).json()["items"].as_array().unwrap().len();
    let before = count();
    user.run(&["run", "--", "sleep", "0.3"]).exits(0);
    assert_eq!(count(), before + 1);
}

/// Each task notes its date. The second fails until there is a file `mended`.
fn write_dated_job(user: &User) {
    let first = json!({"run": "echo first $DATE >> runs"});
    let second = json!({"needs": "first", "run": "test -e mended && echo second $DATE >> runs"});
    // The cleanup is the newest task, and shows nothing of the job's date.
    let (tasks, cleanup) =
        (json!({"first": first, "second": second}), json!({"run": "true", "env": {"DATE": ""}}));
    user.write("job.json", json!({"env": {"DATE": "today"}, "tasks": tasks, "cleanup": cleanup}));
}

#[test]
fn the_hint_of_a_run_resumes_that_run_and_not_a_later_one() {
    let user = User::alone();
    write_dated_job(&user);
    let day1 = user.run(&["run", "job.json", "-e", "DATE=day1"]).exits(1);
    user.run(&["run", "job.json", "-e", "DATE=day2"]).exits(1);
    user.write("mended", "");

    user.run(&day1.hint()).exits(0).says("resumed");
    assert_eq!(user.read("runs"), "first day1\nfirst day2\nsecond day1\n");
}

#[test]
fn resume_matches_on_variables_input_and_key() {
    let user = User::alone();
    write_dated_job(&user);
    let resume = |options: &[&str]| user.run(&[&["run", "--resume", "job.json"], options].concat());
    resume(&["-e", "DATE=day1", "-e", "API_TOKEN=old"]).exits(1);
    user.write("mended", "");
    for other in [
        &["-e", "DATE=day2", "-e", "API_TOKEN=old"][..],
        &["-e", "DATE=day1", "-e", "API_TOKEN=new"],
        &["-e", "API_TOKEN=old"],
        &["-e", "DATE=day1", "-e", "API_TOKEN=old", "--key", "k"],
        &["-e", "DATE=day1", "-e", "API_TOKEN=old", "--input", "1"],
    ] {
        resume(other).exits(0).says("a new one starts");
    }
    user.write("runs", "");

    resume(&["-e", "DATE=day1", "-e", "API_TOKEN=old"]).exits(0).says("resumed");
    resume(&["-e", "DATE=day2", "-e", "API_TOKEN=old"]).exits(0).says("nothing to resume");
    assert_eq!(user.read("runs"), "second day1\n");
    assert!(!user.run(&["list", "--jobs", "--json"]).stdout.contains("day1"));
}

#[test]
fn a_job_that_is_named_keeps_the_options_that_are_left_out() {
    let user = User::alone();
    write_dated_job(&user);
    let failed = user.run(&["run", "job.json", "-e", "DATE=day1", "--limits", "db"]).exits(1);
    let id = *failed.hint().last().unwrap();
    user.run(&["run", "--resume", id]).exits(1).says("resumed");
    user.run(&["run", "--resume", id, "-e", "DATE=day2"]).exits(2).says("FILE");
    user.run(&["run", "job.json", "--resume", "job"]).exits(2).says("not the id");
    user.write("mended", "");

    let resumed = user.run(&["run", "job.json", "--resume", id]).exits(0).never_says("cleanup succeeded");
    let resumed = resumed.says("Keeping what the job was given: limits, DATE.");
    assert_eq!(user.show(resumed.row("second")[2])["limits"], json!(["db"]));
    assert_eq!(user.read("runs"), "first day1\nsecond day1\n");
}

#[test]
fn a_submitted_job_is_resumed_by_its_id() {
    let (user, server) = User::with_server();
    let _worker = user.cluster.worker(&server, "w", &[]);
    write_dated_job(&user);
    let [day1, day2] = ["DATE=day1", "DATE=day2"].map(|date| {
        let id = user.submit(&["job.json", "-e", date, "--timeout", "1h"]);
        user.run(&["wait", &id]).exits(1);
        id
    });
    user.write("mended", "");
    user.write("runs", "");

    user.run(&["run", "job.json", "--resume", &day1]).exits(2).says("-e DATE=VALUE");
    user.run(&["run", "--resume", &day1]).exits(0);
    user.run(&["run", "job.json", "--resume", &day2, "-e", "DATE=day3"])
        .exits(0)
        .says("another value of DATE")
        .says("may have been options: timeout");
    assert_eq!(user.read("runs"), "second day1\nsecond day3\n");
}

#[test]
fn resume_joins_a_job_that_is_running_on_a_server_only_if_it_is_named() {
    let (user, server) = User::with_server();
    let (_worker, gate) = (user.cluster.worker(&server, "w", &[]), user.cluster.gate());
    write_job(&user, gate.task());
    let _others = user.start(&["run", "job.json"]);
    gate.wait_for_run(1);
    let jobs = user.run(&["list", "--jobs", "--json"]).json();
    let id = jobs["items"][0]["id"].as_str().unwrap();

    user.run(&["run", "job.json", "--resume"]).exits(1).says(&format!("--resume {id}"));
    let mut joined = user.start(&["run", "job.json", "--resume", id]);
    joined.wait_for_log("resumed");
    gate.open();
    assert!(joined.wait().success());
    assert_eq!(gate.runs().len(), 1);
}
