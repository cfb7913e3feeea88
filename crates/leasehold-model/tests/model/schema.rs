use std::path::Path;

use leasehold_model::{Task, TaskSpec, Timestamp, job_schema, read_job_file};
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use crate::job_file::NIGHTLY;

fn validator(schema: Value) -> impl Fn(&Value) -> Result<(), String> {
    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    compiler.add_resource("urn:schema", schema).unwrap();
    let index = compiler.compile("urn:schema", &mut schemas).unwrap();
    move |value| schemas.validate(value, index).map_err(|error| format!("{error:#}"))
}

fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}

#[test]
fn the_committed_schema_is_current() {
    let path = repository().join("schema/job.schema.json");
    let current = format!("{:#}\n", job_schema());
    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        std::fs::write(&path, &current).unwrap();
    }
    let committed = std::fs::read_to_string(&path).unwrap();
    assert!(committed == current, "run `UPDATE_SCHEMA=1 cargo test -p leasehold-model schema`");
}

/// Each file is parsed as an editor would parse it, by a reader that knows nothing of jobs.
#[test]
fn the_schema_and_the_reader_accept_the_jobs_in_the_examples_and_the_manual() {
    let manual = std::fs::read_to_string(repository().join("docs/job-files.md")).unwrap();
    let blocks = manual.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next());
    let mut files: Vec<String> = blocks.chain([NIGHTLY]).map(String::from).collect();
    assert!(files.len() > 1);
    for entry in std::fs::read_dir(repository().join("examples")).into_iter().flatten() {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "yaml") {
            files.push(std::fs::read_to_string(path).unwrap());
        }
    }
    let validate = validator(job_schema());
    for file in files {
        read_job_file("job.yaml", file.as_bytes()).unwrap();
        validate(&serde_saphyr::from_str(&file).unwrap()).unwrap();
    }
}

#[test]
fn the_schema_and_the_reader_agree_on_the_shape_of_a_task() {
    let validate = validator(job_schema());
    let mut every_field = crate::task::full();
    (every_field.name, every_field.key, every_field.tenant) = (None, None, None);
    for (task, valid) in [
        (json!(every_field), true),
        (json!({"run": true, "needs": "a", "limits": 1, "env": {"A": 1.5}, "timeout": 90}), true),
        (json!({"each": {"from": "a"}, "when": "always", "hedge_after": "1h 30m", "retries": 2.0}), true),
        (json!({"each": [1, {}], "input": [null], "queue": null}), true),
        (json!(null), true),
        (json!({"retrys": 1}), false),
        (json!({"retries": -1}), false),
        (json!({"run": []}), false),
        (json!({"timeout": "soon"}), false),
        (json!({"when": "never"}), false),
        (json!({"each": {"form": "a"}}), false),
        (json!({"env": {"A": []}}), false),
        (json!("make"), false),
    ] {
        let job = json!({"defaults": {"kind": "k"}, "tasks": {"a": {}, "b": task}});
        assert_eq!(validate(&job).is_ok(), valid, "the schema, on {task}");
        assert_eq!(read_job_file("f", job.to_string().as_bytes()).is_ok(), valid, "the reader, on {task}");
    }
}

#[test]
fn a_returned_task_fits_its_schema_which_leaves_room_for_new_fields() {
    let generator = SchemaSettings::draft2020_12().for_serialize().into_generator();
    let validate = validator(generator.into_root_schema_for::<Task>().to_value());
    let body = json!({"id": "t1-000000", "state": "ready", "queue": "q", "tenant": "t", "attempts": [],
        "submitted_at": Timestamp::default()});
    let mut task: Task = serde_json::from_str(&body.to_string()).unwrap();
    task.spec = TaskSpec::shell("make").env("A", "1").timeout(std::time::Duration::from_secs(1));
    let mut body = json!(task);
    body["from_the_future"] = 1.into();
    validate(&body).unwrap();
    body["state"] = 1.into();
    assert!(validate(&body).is_err());
}
