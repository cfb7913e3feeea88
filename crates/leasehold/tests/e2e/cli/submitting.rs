//! `submit` and `check`.

use std::fs::File;

use serde_json::json;

use super::{User, finish};

#[test]
fn every_field_of_a_task_is_an_option() {
    let (user, _server) = User::with_server();
    let options = "--input -1 --env A=b=c --workdir /w --name n --queue q --tenant t --priority -3 --delay 1h \
        --timeout 90 --retries 2 --backoff 500ms --lost-retries 1 --exclusive --key k --serial s --meta m=1 \
        --resources cpu=0.5,memory=1KiB --label l=v --limits x,y -- echo --json";
    let options: Vec<_> = options.split_whitespace().collect();
    let id = user.submit(&options);
    let task = user.show(&id);
    let expected = json!({
        "input": -1, "env": {"A": "b=c"}, "workdir": "/w", "name": "n", "queue": "q", "tenant": "t",
        "priority": -3, "delay": "1h", "timeout": "1m30s", "retries": 2, "backoff": "500ms", "lost_retries": 1,
        "exclusive": true, "key": "k", "serial": "s", "meta": {"m": "1"}, "labels": {"l": "v"},
        "resources": {"cpu": 0.5, "memory": 1024}, "limits": ["x", "y"], "run": ["echo", "--json"],
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&task[field], value, "{field}");
    }
    let again = user.run(&[&["submit", "--json"], &options[..]].concat()).exits(0).json();
    assert_eq!((&again["id"], &again["duplicate"]), (&json!(id), &json!(true)));

    let task =
        user.show(&user.submit(&["--kind", "k", "--at", "2090-01-01T00:00:00Z", "--hedge-after", "1m"]));
    assert_eq!([&task["kind"], &task["at"], &task["hedge_after"]], ["k", "2090-01-01T00:00:00.000Z", "1m"]);
}

#[test]
fn a_task_that_submits_passes_on_neither_its_input_nor_its_workers_queue() {
    let (user, server) = User::with_server();
    let mut command = user.command(&["worker"]);
    command.envs([("LEASEHOLD_QUEUE", "outer"), ("LEASEHOLD_NAME", "w"), ("LEASEHOLD_LABEL", "a=b")]);
    let _worker = user.cluster.spawn("worker", command);
    let inner = [env!("CARGO_BIN_EXE_leasehold"), "submit", "--server", &server.url(), "--kind", "inner"];
    let ended = user.run(&[&["run", "--queue", "outer", "--input", "5", "--"], &inner[..]].concat()).exits(0);

    let task = user.show(ended.stdout.trim());
    assert_eq!(task["queue"], "default");
    assert!(["input", "name", "labels"].iter().all(|field| task[field].is_null()), "{task}");
}

#[test]
fn a_batch_is_stored_in_order_or_not_at_all() {
    let (user, _server) = User::with_server();
    user.write("bad.jsonl", "{\"run\": \"true\"}\n\n{\"run\": \"true\", \"timeout\": \"soon\"}\n");
    user.run(&["submit", "--batch", "bad.jsonl"]).exits(2).says("bad.jsonl:3").says("soon");
    assert_eq!(user.run(&["list", "--json"]).json()["items"], json!([]));

    user.write("good.jsonl", "{\"input\": 1}\r\n{\"input\": 2, \"queue\": \"own\"}");
    let mut command = user.command(&["submit", "--batch", "-", "--kind", "k", "--queue", "given"]);
    let ended = finish(command.stdin(File::open(user.cluster.dir().join("good.jsonl")).unwrap())).exits(0);
    let tasks =
        ended.stdout.lines().map(|id| user.show(id)).map(|task| json!([task["input"], task["queue"]]));
    assert_eq!(tasks.collect::<Vec<_>>(), [json!([1, "given"]), json!([2, "own"])]);
}

#[test]
fn options_apply_to_a_job_or_override_its_defaults() {
    let (user, _server) = User::with_server();
    let file = "defaults: {retries: 1, env: {A: file}}\ntasks: {plain: {run: x}, own: {run: x, retries: 9}}";
    user.write("job.yaml", file);
    let options = ["job.yaml", "--retries", "4", "--env", "A=flag", "--tenant", "t", "--key", "k"];
    let job = user.submit(&options);
    assert_eq!(user.submit(&options), job);
    assert_eq!(user.show(&job)["tenant"], "t");

    let listed = user.run(&["list", "--job", &job, "--json"]).json();
    let [own, plain] = [0, 1].map(|position| user.show(listed["items"][position]["id"].as_str().unwrap()));
    assert_eq!(json!([own["retries"], plain["retries"], plain["env"]]), json!([9, 4, {"A": "flag"}]));
}

#[test]
fn bad_usage_is_told_from_a_missing_server() {
    let user = User::alone();
    user.run(&["submit"]).exits(2).says("nothing to run");
    user.run(&["submit", "--kind", "k", "--input", "{"]).exits(2).says("not JSON");
    user.run(&["submit", "--kind", "k", "--timeout", "soon"]).exits(2).says("not a duration");
    user.run(&["submit", "--kind", "k", "--exclusive", "--hedge-after", "1s"]).exits(2).says("exclusive");
    user.run(&["submit", "--kind", "k", "--server", "ftp://x"]).exits(2).says("http://");
    user.run(&["list", "--state", "done"]).exits(2).says("succeeded");
    for command in
        [&["submit", "--kind", "k"][..], &["list"], &["workers"], &["wait", "t1-000000"], &["bench", "bulk"]]
    {
        let ended = user.run(command).exits(3).says("leasehold server");
        assert_eq!(ended.stdout, "");
    }
}

#[test]
fn check_needs_no_server_and_names_each_bad_file() {
    let user = User::alone();
    user.write("good.yaml", "tasks: {a: {run: x, each: [1, 2]}, b: {run: x, needs: a}}");
    user.write("bad.yaml", "tasks:\n  a: {run: x}\n  b: {run: x, needs: c}\n");
    user.run(&["check", "good.yaml"]).exits(0).prints("good.yaml is valid: 3 tasks");
    user.run(&["check", "bad.yaml", "gone.yaml", "good.yaml"])
        .exits(2)
        .says("bad.yaml:3")
        .says("gone.yaml")
        .prints("valid");
    assert_eq!(
        user.run(&["check", "good.yaml", "--json"]).json()["job"]["tasks"]["b"]["needs"],
        json!(["a"])
    );
    assert!(user.run(&["check", "--schema"]).exits(0).json()["properties"]["tasks"].is_object());
}
