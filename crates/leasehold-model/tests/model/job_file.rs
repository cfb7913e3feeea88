use leasehold_model::{JobSpec, TaskSpec, code, read_job_file, read_job_file_with, read_json};
use serde_json::json;

use crate::{assert_has, nested, saved_forms};

pub const NIGHTLY: &str = include_str!("nightly.yaml");

fn read(yaml: &str) -> JobSpec {
    read_job_file("job.yaml", yaml.as_bytes()).unwrap()
}

#[test]
fn a_job_reads_the_same_however_it_was_saved() {
    let job = read(NIGHTLY);
    assert_eq!(job.tasks[0].1.task, TaskSpec::shell("./list-shards.sh \\\n  > \"$LEASEHOLD_OUTPUT\"\n"));
    let json = serde_json::to_string_pretty(&job).unwrap();
    assert_eq!(read_json::<JobSpec>(json.as_bytes()).unwrap(), job);
    let indented =
        serde_json::to_string_pretty(&json!(job)).unwrap().replace("1.5", "1.50").replace("0.8", "0.80");
    for text in [NIGHTLY, &format!("\n\n---\n{NIGHTLY}\n---\n"), &indented] {
        for bytes in saved_forms(text) {
            assert_eq!(read_job_file("job", &bytes).unwrap(), job);
        }
    }
}

#[test]
fn text_stays_as_it_was_written() {
    let job = read(
        "
name: 1.0
env:
  A: 1.10
  B: 007
  C: no
  D: True
  E: null
  F:
  G: 1e3
  H: ~
tasks:
  007: {run: true, workdir: ~, timeout: ~}
  no: {run: [echo, 1.10, null], needs: 007, exclusive: yes, retries: 02}
  1.10: {run: x, each: {from: no}}",
    );
    let expected = json!({
        "name": "1.0",
        "env": {"A": "1.10", "B": "007", "C": "no", "D": "True", "E": "null", "F": "", "G": "1e3", "H": "~"},
        "tasks": {
            "007": {"run": "true", "workdir": "~"},
            "no": {"run": ["echo", "1.10", "null"], "needs": ["007"], "exclusive": true, "retries": 2},
            "1.10": {"run": "x", "each": {"from": "no"}},
        },
    });
    assert_eq!(json!(job), expected);
}

#[test]
fn inputs_and_items_are_json_that_keeps_its_digits() {
    let data = "[3.10, 007, no, True, ~, '1', !!str 2, 123456789012345678901234567890, {1: -1e3}]";
    let job = read(&format!("tasks: {{a: {{kind: k, input: {data}, each: {data}}}}}"));
    let json = r#"[3.10,"007","no",true,null,"1","2",123456789012345678901234567890,{"1":-1e3}]"#;
    let step = serde_json::to_string(&job.tasks[0].1).unwrap();
    assert_eq!(step, format!(r#"{{"each":{json},"kind":"k","input":{json}}}"#));
}

#[test]
fn many_tasks_share_an_anchor_and_own_keys_win_over_merged_ones() {
    let mut yaml =
        "tasks:\n  a: &a {run: a, retries: 1}\n  b: &b {run: b, queue: b, priority: 1}\n".to_owned();
    yaml.extend((0..1000).map(|index| format!("  t{index}: {{priority: 9, <<: [*a, *b]}}\n")));
    assert_eq!(read(&yaml).tasks[1001].1.task, TaskSpec::shell("a").retries(1).queue("b").priority(9));
}

#[test]
fn aliases_cannot_take_a_file_past_its_limits() {
    let input = "tasks:\n a:\n  kind: k\n  input:\n  - &a0 [x]\n";
    let level = |level: usize, copies: usize| {
        format!("  - &a{level} [{}]\n", format!("*a{},", level - 1).repeat(copies))
    };
    let wide: String = (1..12).map(|number| level(number, 10)).collect();
    let deep: String = (1..10_000).map(|number| level(number, 1)).collect();
    for (rest, limit) in
        [(wide, "32 MiB"), (deep, "64 levels"), (format!("  - {}", nested(100_000)), "64 levels")]
    {
        let error = read_job_file("job.yaml", format!("{input}{rest}").as_bytes()).unwrap_err();
        assert_has(&error, &[limit]);
        assert_eq!(error.refusal.code, code::TOO_LARGE);
    }
}

#[test]
fn a_mistake_in_yaml_is_told_with_its_line_and_cause() {
    for (tail, line, cause) in [
        ("  b:\n    run: echo a: b", 5, "put a value that holds `: ` in quotes"),
        ("  b:\n\trun: x", 5, "indent with spaces"),
        ("  b:\n    run: \"x", 5, "unclosed quote"),
        ("  b:\n    run: ! grep x", 5, "starts with ! in quotes"),
        ("  b:\n    run: x\0y", 5, "NUL"),
        ("  b: &b {input: *b}", 4, "inside the value that it stands for"),
        ("  b: {<<: x}", 4, "`<<` takes a map"),
        ("  b:\n    run:\u{a0}x\n    retries: 1", 5, "no-break space"),
        ("```", 4, "Markdown"),
        ("  b: make", 4, "tasks.b: expected a task's fields"),
        ("  b:", 4, "tasks.b: a task needs `run`"),
        ("  a:\n    run: y", 4, "duplicate name \"a\", first on line 2"),
        ("    need: []", 4, "tasks.a.need: unknown field `need`; did you mean `needs`?"),
        ("    timeout: 5 minutes", 4, "tasks.a.timeout: \"5 minutes\" is not a duration"),
        ("    retries: 1.5", 4, "tasks.a.retries: expected a whole number"),
        ("    when: allways", 4, "did you mean `always`?"),
        ("    when: [always]", 4, "tasks.a.when: expected"),
        ("    each:\n    # - a", 4, "tasks.a.each: expected a list of items"),
        ("  b: {run: echo ${X}}", 4, "put a value that holds a bracket or a comma in quotes"),
        ("    each: a", 4, "expected a list of items, {from: TASK}"),
        ("    each:\n      from: b", 5, "tasks.a.each.from: unknown task \"b\""),
        ("  b: {run: x, each: {with: c}}", 4, "tasks.b.each.with: unknown task \"c\""),
        ("  b: {run: x, each: {with: a}}", 4, "\"a\" has no `each`"),
        ("    each: {with: a, from: a}", 4, "exactly one of"),
        (
            "    each: [1]\n  b:\n    run: x\n    each: {with: a}\n    parallel: 2",
            8,
            "set it on the first task",
        ),
        (
            "    each: [1]\n    parallel: 1\n  b: {run: x, each: {with: a}, needs: a}",
            5,
            "keep their places for ever",
        ),
        ("    parallel: 2", 4, "tasks.a.parallel: it counts the items"),
        ("    each: [1]\n    parallel: 0", 5, "must be at least 1"),
        ("    may_fail: 120%", 4, "write it like 3, 10% or true"),
        ("    each:\n      matrix:\n        A-B: [1]", 6, "tasks.a.each.matrix.A-B: it names a variable"),
        ("    each:\n      matrix: {A: 1}", 5, "a list of values"),
        (
            "    each: {matrix: {A: &v [0,1,2,3,4,5,6,7,8,9], B: *v, C: *v, D: *v, E: *v, F: *v}}",
            4,
            "10 x 10 x",
        ),
        ("  b: {kind: k, if: x}", 4, "tasks.b.if: it is a command"),
        ("params:\n  LEASEHOLD_X: 1", 5, "params.LEASEHOLD_X:"),
        ("env: {A: 1}\nparams:\n  A: 2", 6, "sets this variable too"),
        ("defaults:\n  if: x", 5, "defaults.if: it would also leave out"),
        ("overlap: replace", 4, "give this one `serial`"),
        ("serial: s\noverlap: allow", 5, "remove `serial`"),
        ("stop_on_failure: maybe", 4, "stop_on_failure:"),
        ("schedule:\n  cron: 0 25 * * *", 5, "schedule.cron:"),
        ("schedule:\n  every: 1h\n  timezone: Tokio", 6, "unknown time zone"),
        ("    env: {A:1}", 4, "\"A:1\" has no value"),
        ("    env: {A: x,y}", 4, "\"y\" has no value"),
        ("    env:\n    - A=1", 4, "tasks.a.env: expected a map"),
        ("    key: k", 4, "set `key` on the job"),
        ("    name: n", 4, "named by its entry"),
        ("    tenant: t", 4, "set `tenant` on the job"),
        ("    needs: a", 4, "cycle: a -> a"),
        ("    needs: b\n  b: {run: x, each: {from: a}}", 4, "cycle: a -> b -> a"),
        ("  fetch:\n    run: x\n    needs:\n    - a\n    - fecth", 8, "did you mean \"fetch\"?"),
        ("  commit: {run: x}\ncommit: {run: y}", 4, "the job's own `commit` has this name"),
        ("cleanup:\n  run: x\n  needs: a", 6, "cleanup.needs: unknown field `needs`"),
        ("defaults:\n  timeout: 0", 5, "defaults.timeout: must be at least 1ms"),
        ("env:\n  A: 1\n  B=: 2", 6, "env.B=: a variable's name"),
        ("default: {}", 4, "did you mean `defaults`?"),
        ("---\ntasks: {}", 5, "a file holds one job"),
    ] {
        for bytes in saved_forms(&format!("tasks:\n  a:\n    run: x\n{tail}\n")) {
            assert_has(
                read_job_file("job.yaml", &bytes).expect_err(tail),
                &[&format!("job.yaml:{line}:"), cause],
            );
        }
    }
}

#[test]
fn a_mistake_in_json_is_told_with_its_line_and_cause() {
    for (third_line, cause) in [
        (r#""b": {"run": "x" "y"}"#, "not valid JSON"),
        (r#""b": {"rnu": "x"}"#, "did you mean `run`?"),
        (r#""a": {"run": "x"}"#, "duplicate name \"a\""),
        (r#""b": {"run": "\ud83d\ude00", "needs": ["c"]}"#, "unknown task \"c\""),
    ] {
        let json = format!("{{\"tasks\": {{\n\t\"a\": {{\"run\": \"x\"}},\n\t{third_line}\n}}}}");
        assert_has(read_job_file("job.json", json.as_bytes()).unwrap_err(), &["job.json:3:", cause]);
    }
}

#[test]
fn a_file_that_is_no_job_says_so() {
    for (bytes, message) in [
        (&b"# nothing\n"[..], "f:1: the file is empty"),
        (b"name: x\ntasks: {}", "f:2:1: tasks: a job needs at least one task"),
        (b"tasks:\n- run: x", "f:1:1: tasks: expected a map of tasks by name"),
        (b"echo hello", "f:1:1: expected a job's fields"),
        (b"name: a\nkey: caf\xe9\n", "f:2:9: the text is not valid UTF-8"),
    ] {
        assert_has(read_job_file("f", bytes).unwrap_err(), &[message]);
    }
}

#[test]
fn a_job_is_checked_after_the_callers_changes() {
    let yaml = b"tasks:\n  a: {hedge_after: 1s}";
    assert!(read_job_file_with("f", yaml, |job| job.defaults = TaskSpec::shell("x")).is_ok());
    let error = read_job_file_with("f", yaml, |job| job.defaults = TaskSpec::shell("x").serial("s"));
    assert_has(error.unwrap_err(), &["f:2:7: tasks.a.hedge_after"]);
}

#[test]
fn a_description_a_schema_and_extensions_are_passed_over() {
    let yaml = "$schema: job.json\ndescription: Nightly\nx-a: &a {retries: 2}\nx-b: [1]\ntasks: {t: {<<: *a, run: x}}";
    assert_eq!(read_job_file("f", yaml.as_bytes()).unwrap().tasks[0].1.task, TaskSpec::shell("x").retries(2));
    assert_has(read_job_file("f", b"tasks: {t: {run: x, x-a: 1}}").unwrap_err(), &["x-a"]);
}

#[test]
fn only_a_comment_may_be_in_another_encoding() {
    assert!(read_job_file("f", b"  # J\xf6rg\ntasks: {t: {run: x}}").is_ok());
    assert_has(read_job_file("f", b"# J\xf6rg\ntasks: {t: {run: \xf6}}").unwrap_err(), &["f:2:18", "UTF-8"]);
    assert_has(read_job_file("f", b"tasks:\n t:\n  run: |\n   # J\xf6rg").unwrap_err(), &["f:4:7", "UTF-8"]);
}
