//! Parameters, chains, failure policies, sweeps and `watch`.

use serde_json::{Value, json};

use super::User;

#[test]
fn parameters_are_checked_before_anything_is_stored_and_reach_commands() {
    let user = User::alone();
    user.write("job.yaml", "params: {SOURCE: null, V: 3.10}\ntasks: {a: {run: echo \"$SOURCE $V\" >> runs}}");
    user.run(&["check", "job.yaml"]).exits(0);
    user.run(&["run", "job.yaml"]).exits(2).says("SOURCE is required");
    user.run(&["run", "job.yaml", "-p", "SORCE=x"]).exits(2).says("did you mean \"SOURCE\"");
    assert!(!user.cluster.dir().join(".leasehold").exists());

    let job = user.run(&["run", "job.yaml", "-p", "SOURCE=a=$(b)", "--json"]).exits(0).json();
    assert_eq!(job["params"], json!({"SOURCE": "a=$(b)", "V": "3.10"}));
    assert_eq!(user.read("runs"), "a=$(b) 3.10\n");
}

#[test]
fn resume_matches_the_parameters_and_never_changes_them() {
    let user = User::alone();
    let write =
        |run: &str| user.write("job.json", json!({"params": {"P": null}, "tasks": {"a": {"run": run}}}));
    write("false");
    let first = user.run(&["run", "job.json", "-p", "P=1", "--json"]).exits(1).json();
    let second = user.run(&["run", "job.json", "-p", "P=2", "--json"]).exits(1).json();
    write("echo $P >> runs");
    let resumed = user.run(&["run", "job.json", "-p", "P=1", "--resume", "--json"]).exits(0).json();
    assert_eq!(resumed["id"], first["id"]);
    let by_id = ["run", "job.json", "--resume", second["id"].as_str().unwrap()];
    user.run(&[&by_id[..], &["-p", "P=3"]].concat()).exits(2).says("a resume cannot change that");
    user.run(&by_id).exits(0);
    assert_eq!(user.read("runs"), "1\n2\n");
}

#[test]
fn a_chain_passes_its_item_along_and_tells_a_failure_from_a_null() {
    let user = User::alone();
    user.write(
        "job.yaml",
        r#"
tasks:
  get:
    each: {matrix: {PY: [3.9, 3.10], OS: [a, b]}}
    parallel: 1
    may_fail: 25%
    run: echo "get $PY$OS" >> runs; test "$PY$OS" != 3.9b && echo "$PY$OS" > "$LEASEHOLD_OUTPUT"
  put:
    each: {with: get}
    if: test "$PY$OS" != 3.10a
    run: echo "put $PY$OS" >> runs; cp "$LEASEHOLD_INPUT" put.json
  all: {needs: put, run: cp "$LEASEHOLD_INPUT" all.json}
cleanup: {run: echo cleanup >> runs}
"#,
    );
    user.run(&["run", "job.yaml", "--slots", "4"]).exits(0).says("1 task failed");
    assert_eq!(user.read("runs"), "get 3.9a\nput 3.9a\nget 3.9b\nget 3.10a\nget 3.10b\nput 3.10b\n");
    let read = |name| user.read(name).parse::<Value>().unwrap();
    assert_eq!(read("put.json")["item"], json!({"PY": "3.10", "OS": "b"}));
    assert_eq!(read("put.json")["needs"], json!({"get": "3.10b"}));
    assert_eq!(
        read("all.json")["states"],
        json!({"put": "skipped", "put[1]": "skipped", "put[2]": "skipped"})
    );
}

#[test]
fn an_if_that_breaks_fails_its_task_and_only_status_1_leaves_it_out() {
    let user = User::alone();
    let task = |condition: &str| json!({"if": condition, "run": "echo $LEASEHOLD_TASK_NAME >> runs"});
    let after = json!({"needs": "no", "run": "echo after >> runs"});
    user.write(
        "job.json",
        json!({"tasks": {"no": task("exit 1"), "broken": task("exit 2"), "after": after}}),
    );
    let ended = user.run(&["run", "job.json"]).exits(1).says("its `if`");
    assert_eq!((ended.row("no")[0], ended.row("broken")[0]), ("skipped", "failed"));
    assert_eq!(user.read("runs"), "after\n");
}

#[test]
fn a_stop_names_its_cause_ends_what_runs_and_spares_what_always_runs() {
    let (user, server) = User::with_server();
    let (_worker, gate, failing) =
        (user.cluster.worker(&server, "w", &["--slots", "4"]), user.cluster.gate(), user.cluster.gate());
    let tasks = json!({
        "slow": gate.task(),
        "before": failing.task(),
        "bad": {"needs": "before", "run": "exit 7"},
        "report": {"needs": ["slow", "bad"], "when": "always", "run": "true"},
    });
    user.write("job.json", json!({"tasks": tasks, "cleanup": {"run": "true"}}));
    let id = user.submit(&["job.json", "--stop-on-failure"]);
    let slow = gate.wait_for_run(1).pid;
    failing.open();
    let ended = user.run(&["watch", &id]).exits(1);
    slow.wait_until_gone();
    assert_eq!(
        ["slow", "report", "cleanup"].map(|name| ended.row(name)[0]),
        ["cancelled", "succeeded", "succeeded"]
    );
    let job = user.show(&id);
    assert_eq!((&job["state"], &job["error"]["code"]), (&json!("failed"), &json!("stopped")));
    assert!(job["error"]["message"].as_str().unwrap().contains("because bad ("), "{job}");
}

#[test]
fn a_second_push_replaces_the_first_after_its_cleanup_even_across_a_restart() {
    let (user, mut server) = User::with_server();
    let (_worker, build, cleanup) =
        (user.cluster.worker(&server, "w", &["--slots", "4"]), user.cluster.gate(), user.cluster.gate());
    user.write("job.json", json!({"tasks": {"build": build.task()}, "cleanup": cleanup.task()}));
    let push = || user.submit(&["job.json", "--job-serial", "main", "--overlap", "replace"]);
    let first = push();
    build.wait_for_run(1);
    let second = push();
    cleanup.wait_for_run(1);
    server.kill();
    server.restart();
    leasehold_testkit::wait_for("the reason", || {
        user.run(&["why", &second]).stdout.contains("running its cleanup").then_some(())
    });
    assert_eq!(build.runs().len(), 1);
    cleanup.open();
    build.open();
    user.run(&["wait", &second]).exits(0);
    assert_eq!(user.show(&first)["error"]["code"], "replaced");
}

#[test]
fn a_cancelled_job_that_is_retried_waits_for_the_one_that_got_its_turn() {
    let (user, server) = User::with_server();
    user.write("job.yaml", "params: {N: null}\nserial: s\ntasks: {a: {run: echo $N >> runs}}");
    let [first, second, third] = ["N=1", "N=2", "N=3"].map(|n| user.submit(&["job.yaml", "-p", n]));
    for id in [&second, &first] {
        user.run(&["cancel", id]).exits(0);
    }
    for id in [&first, &second] {
        user.run(&["retry", id]).exits(0);
        user.run(&["why", id]).prints(&format!("the first is {third}"));
    }
    let _worker = user.cluster.worker(&server, "w", &["--slots", "3"]);
    user.run(&["wait", &first, &second, &third]).exits(0);
    assert_eq!(user.read("runs"), "3\n1\n2\n");
}

#[test]
fn a_sweep_ends_with_its_table_and_gives_it_as_csv_and_json() {
    let user = User::alone();
    user.write("items", "=1+1\r\n\r\nbad \r\n3.10\r\n");
    let run = r#"test "$LEASEHOLD_ITEM" != bad && printf '@%s' "$LEASEHOLD_ITEM" > "$LEASEHOLD_OUTPUT""#;
    let ended = user.run(&["run", "--each", "items", "--may-fail", "1", "--run", run]).exits(0);
    assert_eq!((ended.row("bad")[0], *ended.row("3.10").last().unwrap()), ("failed", "@3.10"));
    let id = ended.row("Job")[0];
    let items = user.run(&["show", id, "--items", "--json"]).exits(0).json();
    assert_eq!((&items["items"][2]["item"], &items["items"][2]["output"]), (&json!("3.10"), &json!("@3.10")));
    user.run(&["show", id, "--csv"]).exits(0).prints("\r\n\"'=1+1\",succeeded,").prints(",\"'@3.10\",");

    let resume =
        ["run", "--each", "items", "--may-fail", "1", "--resume", "--run", "echo $LEASEHOLD_ITEM >> runs"];
    user.run(&resume).exits(1).says("another command").says(&format!("--resume {id}"));
    let by_id = [&resume[..6], &[id], &resume[6..]].concat();
    user.run(&by_id).exits(0).prints("3 succeeded");
    assert_eq!(user.read("runs"), "bad\n");
    user.run(&["run", "--each", "items", "--", "true"]).exits(0);
    user.run(&["run", "--each", "items", "--resume", "--run", run]).says(&format!("Job {id} has succeeded"));
    user.write("items", "another");
    user.run(&["run", "--each", "items", "--resume", "--", "true"]).exits(1).says("the lines have changed");

    user.write("none", "\n");
    user.run(&["run", "--each", "none", "--", "true"]).exits(2).says("none:1");
}

#[test]
fn a_job_runs_again_with_other_values_and_watch_leaves_work_running() {
    let (user, server) = User::with_server();
    let (_worker, gate) = (user.cluster.worker(&server, "w", &[]), user.cluster.gate());
    let tasks = json!({"a": {"each": ["x"], "run": "echo $LEASEHOLD_ITEM$P$Q >> runs", "workdir": user.cluster.dir()}});
    user.write("job.json", json!({"key": "k", "params": {"P": "1", "Q": "2"}, "tasks": tasks}));
    let first = user.submit(&["job.json"]);
    user.run(&["watch", &first]).exits(0);
    user.run(&["submit", "--again", &first, "-p", "R=1"]).says("unknown parameter");
    user.run(&["watch", &user.submit(&["--again", &first, "-p", "Q=3"])]).exits(0);
    assert_eq!(user.read("runs"), "x12\nx13\n");

    user.write(
        "slow.json",
        json!({"tasks": {"first": {"run": "true"}, "slow": gate.task_with(json!({"needs": "first"}))}}),
    );
    let id = user.submit(&["slow.json"]);
    let mut watch = user.start(&["watch", &id]);
    watch.wait_for_log("first");
    watch.terminate();
    gate.open();
    user.run(&["wait", &id]).exits(0);
}

#[test]
fn a_worker_on_the_http_routes_gets_the_parameters() {
    let (user, server) = User::with_server();
    user.write("job.yaml", "params: {DAY: null}\ntasks: {a: {kind: k}}");
    user.submit(&["job.yaml", "-p", "DAY=monday"]);
    let taken: Value =
        server.api().post("/v1/leases", &json!({"worker": "w", "kinds": ["k"], "wait": "60s"}));
    assert_eq!(taken["leases"][0]["env"], json!({"DAY": "monday"}));
}

#[test]
fn a_stage_that_always_runs_does_so_after_all_earlier_stages_of_its_item() {
    let (user, server) = User::with_server();
    let _worker = user.cluster.worker(&server, "w", &["--slots", "4"]);
    for (list, stops) in
        [(json!(["a"]), false), (json!({"from": "list"}), false), (json!({"from": "list"}), true)]
    {
        let (up, lint) = (user.cluster.gate(), user.cluster.gate());
        let tasks = json!({
            "list": {"run": "echo '[\"a\"]' > $LEASEHOLD_OUTPUT"},
            "before": lint.task(),
            "lint": {"needs": "before", "run": "false"},
            "up": up.task_with(json!({"each": list})),
            "test": {"each": {"with": "up"}, "needs": "lint", "run": "true"},
            "down": {"each": {"with": "test"}, "when": "always", "run": "true"},
        });
        user.write("job.json", json!({"tasks": tasks, "stop_on_failure": stops}));
        let id = user.submit(&["job.json"]);
        up.wait_for_run(1);
        lint.open();
        let state_of = |name: &str| {
            let tasks = user.run(&["list", "--job", &id, "--json"]).json();
            tasks["items"]
                .as_array()
                .unwrap()
                .iter()
                .find(|task| task["name"] == name)
                .map(|task| task["state"].clone())
        };
        if !stops {
            leasehold_testkit::wait_until("the middle stage to be skipped", || {
                state_of("test[0]") == Some(json!("skipped")) && state_of("down[0]").is_some()
            });
            assert_eq!(state_of("down[0]"), Some(json!("waiting")));
            up.open();
        }
        user.run(&["wait", &id]).exits(1);
        assert_eq!(state_of("down[0]"), Some(json!("succeeded")));
    }
}
