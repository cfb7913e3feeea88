use std::time::Duration;

use leasehold_model::limits::{BATCH_TASKS, NESTING, REQUEST_BYTES, SLOTS, VALUE_BYTES};
use leasehold_model::{
    Json, LimitSpec, Run, Task, TaskSpec, Timestamp, check_name, code, read_json, read_task, read_tasks,
};
use leasehold_wire::Offer;
use serde_json::json;

use crate::{assert_has, nested};

/// Sets every field but `kind`, `at` and `hedge_after`, which these rule out.
pub fn full() -> TaskSpec {
    TaskSpec::command(["convert", "a b"])
        .input(&json!({"n": 1}))
        .unwrap()
        .env("A", "1")
        .workdir("/data")
        .name("größe")
        .queue("q")
        .tenant("t")
        .priority(-3)
        .delay(Duration::from_millis(1500))
        .timeout(Duration::from_secs(3600))
        .retries(2)
        .backoff(Duration::from_secs(5))
        .lost_retries(0)
        .exclusive(true)
        .key("k")
        .serial("s")
        .meta("m", "line\n\"two\"")
        .resource("memory", 4 << 30)
        .label("os", "linux")
        .limit("db")
        .with_shell("bash -e")
        .stop_grace(Duration::from_secs(60))
}

#[test]
fn every_field_survives_json() {
    let other = TaskSpec::handler("k").at(Timestamp::from_millis(1000)).hedge_after(Duration::from_secs(1));
    for task in [full(), other] {
        assert_eq!(read_task(&serde_json::to_vec(&task).unwrap()).unwrap(), task);
        assert_eq!(serde_json::from_value::<TaskSpec>(json!(task)).unwrap(), task);
        assert_eq!(TaskSpec::default().or_defaults(&task), task);
    }
}

#[test]
fn a_returned_task_keeps_its_spec_and_ignores_fields_of_later_versions() {
    let mut body = json!(full());
    let view = json!({"id": "t1-000000", "state": "ready", "job": null, "error": null, "attempts": [],
        "submitted_at": "2030-01-01T00:00:00Z", "finished_at": null, "from_the_future": {"a": [1]}});
    body.as_object_mut().unwrap().extend(view.as_object().unwrap().clone());
    let task: Task = serde_json::from_str(&body.to_string()).unwrap();
    let mut rest = full();
    (rest.name, rest.queue, rest.tenant, rest.input) = (None, None, None, None);
    assert_eq!(task.spec, rest);
    assert_eq!(serde_json::from_str::<Task>(&serde_json::to_string(&task).unwrap()).unwrap(), task);
}

#[test]
fn numbers_and_booleans_keep_their_written_text() {
    let task = read_task(
        br#"{"run": ["sleep", 0.50, true], "name": 2024, "env": {"V": 1.10, "B": false, "E": "\u00e9"},
             "input": [1.10, 123456789012345678901234567890], "limits": "db", "timeout": 90, "retries": 2.0, "meta": null}"#,
    )
    .unwrap();
    assert_eq!(task.run, Some(Run::Args(vec!["sleep".into(), "0.50".into(), "true".into()])));
    assert_eq!(
        json!([task.name, task.env, task.limits]),
        json!(["2024", {"B": "false", "E": "é", "V": "1.10"}, ["db"]])
    );
    assert_eq!(task.input.unwrap().as_str(), "[1.10, 123456789012345678901234567890]");
    assert_eq!((task.timeout, task.retries), (Some(Duration::from_secs(90)), Some(2)));
}

#[test]
fn a_bad_task_is_refused_with_its_field_and_cause() {
    for (body, message) in [
        ("", "the body is empty"),
        ("{}", "a task needs `run`"),
        (r#"["true"]"#, "expected a task's fields"),
        (r#"{"run": "a""#, "not valid JSON: it ends in the middle of an object at line 1, column 11"),
        (r#"{"run": "a"} x"#, "not valid JSON: trailing characters"),
        (r#"{"run": "a", "run": "b"}"#, "duplicate field `run`"),
        (r#"{"run": "a", "retry": 1}"#, "unknown field `retry`; did you mean `retries`?"),
        (r#"{"run": "a", "lostRetries": 1}"#, "did you mean `lost_retries`?"),
        (r#"{"command": "a"}"#, "did you mean `run`?"),
        (r#"{"run": "a", "needs": []}"#, "unknown field `needs`; expected one of run, kind"),
        (r#"{"\u001b[2J": 1}"#, "unknown field `\\u{1b}[2J`"),
        (r#"{"run": {"a": 1}}"#, "run: expected a string for the shell, or a list"),
        (r#"{"run": ["a", ["b"]]}"#, "run[1]: expected a string or a number, but found a list"),
        (r#"{"run": []}"#, "run: the list must start with a program"),
        (r#"{"run": " "}"#, "run: must not be empty"),
        (r#"{"run": ["a", "\u0000"]}"#, "run[1]: has a NUL"),
        (r#"{"run": "a", "kind": "b"}"#, "`run` or `kind`, not both"),
        (r#"{"kind": ""}"#, "kind: must not be empty"),
        (r#"{"kind": "a", "queue": "a\nb"}"#, "queue: \"a\\nb\" has a control character"),
        (r#"{"kind": "a", "env": {"A=B": ""}}"#, "env.A=B: a variable's name cannot contain `=`"),
        (r#"{"kind": "a", "env": {"A": "\u0000"}}"#, "env.A: has a NUL"),
        (r#"{"kind": "a", "env": {"A": null}}"#, "env.A: expected a string or a number, but found no value"),
        (r#"{"kind": "a", "env": {"A": 1, "A": 2}}"#, "duplicate name \"A\""),
        (r#"{"kind": "a", "retries": -1}"#, "retries: expected a whole number from 0"),
        (r#"{"kind": "a", "timeout": "soon"}"#, "timeout: \"soon\" is not a duration"),
        (r#"{"kind": "a", "timeout": 0}"#, "timeout: must be at least 1ms"),
        (r#"{"kind": "a", "at": "noon"}"#, "at: \"noon\" is not a time"),
        (r#"{"kind": "a", "delay": 1, "at": "2030-01-01T00:00:00Z"}"#, "`delay` or `at`, not both"),
        (r#"{"kind": "a", "resources": {"cpu": -1}}"#, "resources.cpu: \"-1\" is not an amount"),
        (r#"{"kind": "a", "limits": ["x", "x"]}"#, "limits[1]: \"x\" is listed twice"),
        (r#"{"kind": "a", "hedge_after": 1, "exclusive": true}"#, "which `exclusive` rules out"),
        (r#"{"kind": "a", "hedge_after": 1, "limits": ["x"]}"#, "which `limits` rules out"),
        (r#"{"kind": "a", "hedge_after": 1, "serial": "x"}"#, "which `serial` rules out"),
        (r#"{"kind": "a", "hedge_after": 1, "lost_retries": 0}"#, "which `lost_retries: 0` rules out"),
    ] {
        let refusal = read_task(body.as_bytes()).unwrap_err();
        assert_has(&refusal, &[message]);
        assert_eq!(refusal.code, code::INVALID, "{body}");
    }
    let refusal = read_json::<LimitSpec>(br#"{"concurency": 1}"#).unwrap_err();
    assert_has(refusal, &["did you mean `concurrency`?"]);
}

#[test]
fn each_limit_admits_its_bound_and_refuses_one_more() {
    type Check = fn(usize) -> Result<(), leasehold_model::Refusal>;
    let task: Check = |bytes| TaskSpec::shell("a").input(&"x".repeat(bytes - 2)).unwrap().validate();
    let cases: [(usize, &str, Check); 8] = [
        (VALUE_BYTES, "1 MiB", task),
        (255, "255 bytes", |bytes| check_name("worker", &"x".repeat(bytes))),
        (32, "limit of 32", |n| {
            (0..n).fold(TaskSpec::shell("a"), |t, i| t.meta(i.to_string(), "")).validate()
        }),
        (NESTING, "64 levels", |levels| Json::from_text(nested(levels)).unwrap().check("output")),
        (NESTING, "64 levels", |levels| {
            read_task(format!(r#"{{"kind": "[\"[", "input": {}}}"#, nested(levels - 1)).as_bytes()).map(drop)
        }),
        (REQUEST_BYTES, "32 MiB", |bytes| {
            read_json::<u8>(("1".to_owned() + &" ".repeat(bytes - 1)).as_bytes()).map(drop)
        }),
        (BATCH_TASKS, "10000", |n| {
            read_tasks(json!({"tasks": vec![json!({"kind": "a"}); n]}).to_string().as_bytes()).map(drop)
        }),
        (SLOTS as usize, "100000", |n| {
            Offer { name: "w".into(), slots: n as u32, ..Offer::default() }.validate()
        }),
    ];
    for (bound, named, check) in cases {
        assert_eq!(check(bound), Ok(()), "{named}");
        let refusal = check(bound + 1).unwrap_err();
        assert_has(&refusal, &[named]);
        assert_eq!(refusal.code, code::TOO_LARGE);
    }
}

#[test]
fn a_mistake_in_a_batch_names_its_task() {
    assert_has(read_tasks(br#"{"tasks": [{"run": "a"}, {}]}"#).unwrap_err(), &["tasks[1]: a task needs"]);
    assert_has(read_tasks(br#"{"tasks": [{"delay": []}]}"#).unwrap_err(), &["tasks[0].delay: expected"]);
}

#[test]
fn own_fields_displace_their_counterparts_in_the_defaults() {
    let defaults = TaskSpec::shell("a").delay(Duration::from_secs(1)).env("A", "0").env("B", "0").retries(3);
    let own = TaskSpec::handler("k").at(Timestamp::from_millis(5)).env("A", "1");
    assert_eq!(own.clone().or_defaults(&defaults), own.env("B", "0").retries(3));
}

#[test]
fn a_small_m_is_thousandths_except_of_bytes() {
    let json =
        br#"{"run": "x", "resources": {"cpu": "500m", "gpu": "1M", "gpu_memory": "512m", "memory": "4Gi"}}"#;
    let amounts: Vec<_> = read_task(json).unwrap().resources.values().map(ToString::to_string).collect();
    assert_eq!(amounts, ["0.5", "1000000", "512000000", "4GiB"]);
}

#[test]
fn a_failures_headline_is_the_line_that_tells() {
    for (kind, message, headline) in [
        (
            "exit_status",
            "exited with status 1: Traceback:\n  File x\nKeyError: 1\n",
            "exited with status 1: KeyError: 1",
        ),
        ("signal", "killed by signal 9: 10%\n20%", "killed by signal 9: 20%"),
        (
            "exit_status",
            "exited with status 1: at f\nError: x\n\nNode.js v22.1.0",
            "exited with status 1: Error: x",
        ),
        ("exit_status", "exited with status 2", "exited with status 2"),
        ("handler_error", "Traceback (most recent call last):\n  File x\nKeyError: 1", "KeyError: 1"),
        ("handler_error", "cannot resize: no room\n\nCaused by: x", "cannot resize: no room"),
    ] {
        assert_eq!(leasehold_model::Failure::new(kind, message).headline(), headline);
    }
}
