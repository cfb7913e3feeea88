use leasehold_model::limits::BATCH_TASKS;
use leasehold_model::{TaskSpec, read_batch, read_batch_with};

use crate::{assert_has, saved_forms};

#[test]
fn a_batch_reads_the_same_however_it_was_saved() {
    let text =
        "\n{\"run\": \"a\", \"name\": \"日本\"}\n  \n\u{feff}{\"kind\": \"b\", \"env\": {\"V\": 1.10}}\n";
    let tasks = [TaskSpec::shell("a").name("日本"), TaskSpec::handler("b").env("V", "1.10")];
    for bytes in saved_forms(text) {
        assert_eq!(read_batch("b.jsonl", &bytes).unwrap(), tasks);
    }
}

#[test]
fn a_mistake_is_told_with_its_line_and_cause() {
    for (line, message) in [
        (r#"{"name": "é", "rum": 1}"#, "b.jsonl:3:19: rum: unknown field `rum`; did you mean `run`?"),
        (r#"{"run": "a",}"#, "b.jsonl:3:13: not valid JSON: trailing comma"),
        (r#"{"queue": "q"}"#, "b.jsonl:3: a task needs `run`"),
        ("[", "one whole task on each line"),
    ] {
        let text = format!("{{\"run\": \"a\"}}\n\n{line}\n");
        assert_has(read_batch("b.jsonl", text.as_bytes()).unwrap_err(), &["b.jsonl:3:", message]);
    }
    assert_has(read_batch("b.jsonl", b"\n").unwrap_err(), &["b.jsonl:1: the file has no tasks"]);
}

#[test]
fn the_caller_completes_tasks_up_to_the_limit() {
    let read = |count| {
        read_batch_with("b", "{}\n".repeat(count).as_bytes(), |task| {
            task.or_defaults(&TaskSpec::handler("k"))
        })
    };
    assert_eq!(read(BATCH_TASKS).unwrap(), vec![TaskSpec::handler("k"); BATCH_TASKS]);
    assert_has(read(BATCH_TASKS + 1).unwrap_err(), &["b:10001: ", "limit of 10000 tasks"]);
}
