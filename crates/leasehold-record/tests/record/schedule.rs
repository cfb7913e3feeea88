//! The rules of a schedule, and its stored form.

use leasehold_model::{Refusal, ScheduleChanges, ScheduleSpec, Timestamp, read_json};
use leasehold_record::schedule::{Definition, Work};
use serde_json::{Value, json};

use crate::assert_has;

fn define(fields: &Value) -> Result<Definition, Refusal> {
    Definition::new(read_json::<ScheduleSpec>(fields.to_string().as_bytes())?, "acme", "nightly")
}

#[test]
fn a_bad_schedule_names_its_field_and_the_remedy() {
    let task = json!({"run": "true"});
    let daily = |field: &str, work| json!({"cron": "@daily", field: work});
    for (fields, parts) in [
        (json!({"task": task}), ["exactly one of", "`every`"]),
        (json!({"cron": "@daily", "every": 5, "task": task}), ["exactly one of", "`every`"]),
        (json!({"cron": "@daily"}), ["either", "`job`"]),
        (json!({"cron": "0 24 * * *", "task": task}), ["cron: hour:", "0 to 23"]),
        (json!({"every": "0s", "task": task}), ["every:", "100ms"]),
        (json!({"every": 5, "timezone": "Berlin", "task": task}), ["timezone:", "Europe/Berlin"]),
        (json!({"every": 5, "overlap": "queued", "task": task}), ["overlap:", "`queue`"]),
        (json!({"crom": "@daily", "task": task}), ["unknown field", "`cron`"]),
        (daily("task", json!({"run": "a", "key": "k"})), ["task.key:", "duplicate of the first"]),
        (daily("task", json!({"run": "a", "at": "2031-01-01T00:00:00Z"})), ["task.at:", "`delay`"]),
        (daily("task", json!({"run": "a", "tenant": "other"})), ["task.tenant:", "acme"]),
        (daily("job", json!({"key": "k", "tasks": {"a": task}})), ["job.key:", "remove it"]),
        (daily("job", json!({"tasks": {"a": {"run": "a", "needs": "b"}}})), ["job.tasks.a.needs", "unknown"]),
    ] {
        assert_has(define(&fields).unwrap_err(), &parts);
    }
}

#[test]
fn changes_name_each_schedule_once() {
    let one = r#"{"every": 5, "task": {"run": "true"}}"#;
    let define = |text: String| Definition::changes(read_json::<ScheduleChanges>(text.as_bytes())?, "acme");
    assert_has(define(format!(r#"{{"set": {{"a": {one}, "a": {one}}}}}"#)).unwrap_err(), &["duplicate name"]);
    assert_has(define(format!(r#"{{"set": {{"a": {one}}}, "remove": ["a"]}}"#)).unwrap_err(), &["`set` too"]);
    assert_eq!(define(r#"{"remove": ["a", "a"]}"#.into()).unwrap().len(), 1);
}

#[test]
fn the_stored_form_is_the_same_however_a_schedule_is_spelt() {
    let stored = r#"{"version":1,"cron":"0 6 * * *","timezone":"Europe/Berlin","overlap":"skip","missed":"latest","task":{"kind":"k","input":{"n":1},"name":"nightly","tenant":"acme"}}"#;
    let task = json!({"input": {"n": 1}, "kind": "k"});
    let definition =
        define(&json!({"cron": " 0  6 * * *", "timezone": "europe/berlin", "overlap": "skip", "task": task}));
    assert_eq!(definition.unwrap().encode(), stored);
    let read = Definition::decode(stored);
    assert!(matches!(read.work(), Ok(Work::Task(task)) if task.tenant.as_deref() == Some("acme")));
    assert!(read.timing(Timestamp::default()).is_ok());

    for body in [&stored.replace("\"version\":1", "\"version\":2"), "[]", ""] {
        assert_has(Definition::decode(body).list_view().problem.unwrap(), &["cannot read it"]);
    }
}
