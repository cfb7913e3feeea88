//! `leasehold schedule apply`, `backfill`, and a trigger's parameters.

use serde_json::json;

use super::User;

fn write(user: &User, path: &str, cron: &str, run: &str) {
    let schedule = json!({"cron": cron, "timezone": "Europe/Berlin"});
    let task = json!({"run": run, "workdir": user.cluster.dir()});
    user.write(path, json!({"schedule": schedule, "params": {"MODE": "full"}, "tasks": {"a": task}}));
}

#[test]
fn apply_makes_the_server_match_a_folder_and_prunes_only_its_own() {
    let (user, _server) = User::with_server();
    let apply = |options: &[&str]| user.run(&[&["schedule", "apply", "jobs"], options].concat());
    user.run(&["schedule", "add", "by-hand", "--every", "7d", "--", "true"]).exits(0);
    write(&user, "jobs/a.json", "0 1 1 1 *", "true");
    write(&user, "jobs/b.json", "0 2 1 1 *", "true");
    apply(&["--dry-run"]).exits(0).prints("2 to add");
    apply(&[]).exits(0).prints("2 added");
    apply(&[]).exits(0).prints("0 updated, 0 removed, 2 unchanged");

    write(&user, "jobs/a.json", "0 3 1 1 *", "false");
    std::fs::remove_file(user.cluster.dir().join("jobs/b.json")).unwrap();
    write(&user, "jobs/c.json", "0 25 * * *", "true");
    apply(&["--prune"]).exits(2).says("c.json:1:").says("nothing was changed");
    std::fs::remove_file(user.cluster.dir().join("jobs/c.json")).unwrap();
    apply(&["--prune"]).exits(0).prints(r#"tasks.a.run: "true" -> "false""#).prints("- b");
    let list = user.run(&["schedule", "list", "--json"]).exits(0).json();
    assert_eq!(
        Vec::from_iter(list["items"].as_array().unwrap().iter().map(|it| &it["name"])),
        ["a", "by-hand"]
    );
}

#[test]
fn a_backfill_runs_each_day_once_through_a_restart_and_leaves_the_next_run_alone() {
    let (user, mut server) = User::with_server();
    let run = "echo $LEASEHOLD_SCHEDULED_DATE $LEASEHOLD_SCHEDULED_AT $MODE >> runs";
    write(&user, "jobs/night.json", "30 0 29-31 3 *", run);
    user.run(&["schedule", "apply", "jobs"]).exits(0);
    let show = || user.run(&["schedule", "show", "night", "--json"]).exits(0).json();
    let next = show()["next"].clone();

    let backfill = ["schedule", "backfill", "night", "--from", "2025-03-29", "--to", "2025-03-31"];
    user.run(&backfill).exits(0).says("goes on by itself");
    user.run(&backfill).says("has not ended");
    server.kill();
    server.restart();
    let _worker = user.cluster.worker(&server, "w", &[]);
    leasehold_testkit::wait_for("the backfill", || (show()["backfill"]["succeeded"] == 3).then_some(()));
    let days = ["29 2025-03-28T23:30", "30 2025-03-29T23:30", "31 2025-03-30T22:30"];
    let runs = user.read("runs");
    assert_eq!(Vec::from_iter(runs.lines().map(|line| &line[8..27])), days);
    assert_eq!((&show()["next"], &show()["counts"]["started"]), (&next, &json!(0)));

    user.run(&["schedule", "trigger", "night", "-p", "MOOD=x"]).says("unknown parameter");
    let id = user.run(&["schedule", "trigger", "night", "-p", "MODE=quick"]).exits(0).stdout;
    user.run(&["wait", id.trim()]).exits(0);
    assert!(user.read("runs").ends_with(" quick\n"));
    user.run(&["schedule", "backfill", "night", "--from", "2025-04-01", "--to", "2025-04-02"])
        .says("no past instant");
}

#[test]
fn apply_takes_the_tenant_of_its_token_and_no_schedule_of_another_folder() {
    let cluster = crate::cluster();
    let server = cluster.server(&crate::patient(&["--admin-token", "secret"]));
    let user = User { cluster, server: Some(server.url()) };
    let token = user
        .run(&["token", "create", "ci", "--role", "submit", "--tenant", "acme", "--token", "secret"])
        .stdout;
    let apply = |folder| user.run(&["schedule", "apply", folder, "--token", token.trim()]);
    let script = |end| format!("{}; echo {end}", "true; ".repeat(50));
    write(&user, "jobs/a.json", "0 1 1 1 *", &script(13));
    apply("jobs").exits(0).prints("1 added");
    apply("jobs").exits(0).prints("1 unchanged");
    write(&user, "jobs/a.json", "0 1 1 1 *", &script(14));
    apply("jobs").exits(0).prints("echo 13").prints("echo 14");
    write(&user, "other/a.json", "0 2 1 1 *", "true");
    apply("other").exits(1).says("came with the group");

    user.write("crontab", "0 1 1 1 * true\n");
    user.run(&["schedule", "import", "crontab", "--token", token.trim()]).exits(0);
}

#[test]
fn a_regular_run_neither_replaces_a_backfill_nor_is_skipped_for_it() {
    let (user, server) = User::with_server();
    for overlap in ["replace", "skip"] {
        user.write(
            "job.json",
            json!({"serial": overlap, "overlap": overlap, "tasks": {"a": {"run": "true"}}}),
        );
        user.run(&["schedule", "add", overlap, "--cron", "0 0 1 1 *", "job.json"]).exits(0);
        user.run(&["schedule", "backfill", overlap, "--from", "2020-01-01", "--to", "2020-01-01"]).exits(0);
        leasehold_testkit::wait_for("its run", || {
            (user.run(&["schedule", "show", overlap, "--json"]).json()["backfill"]["running"] == 1)
                .then_some(())
        });
        user.run(&["schedule", "trigger", overlap]).exits(0);
    }
    let _worker = user.cluster.worker(&server, "w", &[]);
    let jobs = user.run(&["list", "--jobs", "--json"]).json();
    let ids = Vec::from_iter(jobs["items"].as_array().unwrap().iter().map(|job| job["id"].as_str().unwrap()));
    assert_eq!(ids.len(), 4);
    user.run(&[&["wait"], &ids[..]].concat()).exits(0);
}

#[test]
fn a_tasks_own_overlap_loses_neither_a_backfilled_run_nor_a_regular_one() {
    let (user, server) = User::with_server();
    for overlap in ["replace", "skip"] {
        let task = |serial: &str| json!({"run": "true", "serial": serial, "overlap": overlap});
        let in_job = format!("job-{overlap}");
        for (name, mut schedule) in [
            (&*in_job, json!({"job": {"tasks": {"a": task(&in_job)}}})),
            (overlap, json!({"task": task(overlap)})),
        ] {
            schedule["cron"] = json!("0 0 1 1 *");
            let reply = server.api().request("PUT", &format!("/v1/schedules/{name}"), &[], Some(&schedule));
            reply.unwrap().parse::<serde_json::Value>();
            let backfill = ["schedule", "backfill", name, "--from", "2020-01-01", "--to", "2021-01-01"];
            user.run(&[&backfill[..], &["--parallel", "2"]].concat()).exits(0);
            leasehold_testkit::wait_for("its runs", || {
                let backfill = user.run(&["schedule", "show", name, "--json"]).json()["backfill"].take();
                (backfill["running"] == 2).then_some(())
            });
            user.run(&["schedule", "trigger", name]).exits(0);
        }
    }
    let _worker = user.cluster.worker(&server, "w", &[]);
    let tasks = server.api().list::<leasehold_model::Task>("/v1/tasks");
    assert_eq!(tasks.len(), 12);
    tasks.iter().for_each(|task| crate::assert_succeeded_first_time(&server.api().finished(task.id)));
}

#[test]
fn a_schedule_that_replaces_its_runs_lets_a_commit_finish() {
    let (user, server) = User::with_server();
    let (_worker, gate) = (user.cluster.worker(&server, "w", &[]), user.cluster.gate());
    user.write("job.json", json!({"tasks": {"a": {"run": "true"}}, "commit": gate.task()}));
    user.run(&["schedule", "add", "s", "--cron", "0 0 1 1 *", "--overlap", "replace", "job.json"]).exits(0);
    let first = user.run(&["schedule", "trigger", "s"]).exits(0).stdout;
    gate.wait_for_run(1);
    user.run(&["schedule", "add", "s", "--every", "1s", "--overlap", "replace", "job.json"]).exits(0);
    leasehold_testkit::wait_until("an instant to replace one that waits, or the run", || {
        let counts = user.run(&["schedule", "show", "s", "--json"]).json()["counts"].clone();
        counts["skipped"] != 0 || user.show(first.trim())["state"] != "running"
    });
    gate.open();
    user.run(&["wait", first.trim()]).exits(0);
}

#[test]
fn a_wait_for_a_backfill_fails_if_someone_stops_it() {
    let (user, server) = User::with_server();
    write(&user, "jobs/a.json", "0 1 * * *", "true");
    user.run(&["schedule", "apply", "jobs"]).exits(0);
    user.run(&["schedule", "apply", "jobs/../jobs"]).exits(0).prints("1 unchanged");
    let backfill = ["schedule", "backfill", "a", "--from", "2025-03-01", "--to", "2025-03-09", "--wait"];
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| user.run(&backfill));
        leasehold_testkit::wait_until("its first run", || {
            user.run(&["schedule", "show", "a", "--json"]).json()["backfill"]["running"] == 1
        });
        user.run(&["schedule", "backfill", "a", "--stop"]).exits(0);
        let _worker = user.cluster.worker(&server, "w", &[]);
        waiting.join().unwrap().exits(1);
    });
}

#[test]
fn check_refuses_a_job_that_could_not_be_scheduled() {
    let user = User::alone();
    let check = |fields: &str| {
        user.write("job.yaml", format!("schedule: {{cron: '0 1 * * *'}}\n{fields}"));
        user.run(&["check", "job.yaml"])
    };
    check("tasks: {a: {run: 'true', files: job.yaml}}").exits(0);
    check("params: {P: null}\ntasks: {a: {run: 'true'}}").exits(2).says("params.P");
    check("key: k\ntasks: {a: {run: 'true'}}").exits(2).says("key");
    check("tasks: {a: {run: 'true', at: '2040-01-01T00:00:00Z'}}").exits(2).says("at");
}
