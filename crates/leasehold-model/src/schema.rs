//! JSON Schemas of the types whose JSON form is not what a derive would take it for.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use crate::{
    Amount, Cache, Counts, Digest, Each, JobId, Json, MayFail, Rate, Run, StepSpec, TaskId, TaskState,
    Timestamp, Timetable, Token, WorkerId,
};

/// The schema of a job file, for editors. It knows each field's shape, but not the rules between fields.
pub fn job_schema() -> Value {
    // Draft 7 is the one that editors support in full.
    let settings = SchemaSettings::draft07().with_transform(RecursiveTransform(tidy));
    let mut schema = settings.into_generator().into_root_schema_for::<crate::JobSpec>();
    schema.insert("title".into(), "Leasehold job".into());
    schema.insert("patternProperties".into(), json!({"^x-": {}}));
    let mut schema = schema.to_value();
    schema["properties"]["description"] =
        json!({"description": "For readers of the file. It is not stored."});
    schema["properties"]["$schema"] = json!({"description": "Where an editor finds this schema."});
    schema
}

/// Drops what the derive knows only from Rust: its integer types, and where a doc comment wraps.
fn tidy(schema: &mut Schema) {
    if schema.get("format").and_then(Value::as_str).is_some_and(|format| format.contains("int")) {
        schema.remove("format");
    }
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ");
    }
}

/// Stands for a string that may also be written as a number or a boolean.
pub(crate) struct Text;
/// Stands for a list of names that may also be written as one name.
pub(crate) struct Names;
/// Stands for a task's `files`.
pub(crate) struct FileSources;
/// Stands for a duration.
pub(crate) struct Span;
/// Stands for a task's `overlap`, which lacks the `allow` of a schedule's.
pub(crate) struct TaskOverlap;
/// Stands for a job's `tasks`.
pub(crate) struct Steps;

/// Implements `JsonSchema` with a schema that is written out wherever the type is used.
macro_rules! schemas {
    ($($type:ty: |$generator:pat_param| $schema:tt,)*) => {$(
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn inline_schema() -> bool {
                true
            }

            fn json_schema($generator: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )*};
}

schemas! {
    Text: |generator| {"type": (written_as(generator, "string", &["number", "boolean"]))},
    Names: |generator| {
        "type": (written_as(generator, "array", &["string", "number", "boolean"])),
        "items": (generator.subschema_for::<Text>()),
    },
    Span: |generator| {
        "type": (written_as(generator, "string", &["number"])),
        "pattern": r"^ *([0-9.]+|([0-9.]+ *(ms|s|m|h|d) *)+) *$",
        "minimum": 0,
        "examples": ["500ms", "90s", "1h30m", "7d"],
    },
    FileSources: |generator| {
        "type": (written_as(generator, "array", &["string"])),
        "items": {
            "type": ["string", "object"],
            "properties": {"tree": (generator.subschema_for::<Digest>())},
            "required": ["tree"],
            "additionalProperties": false,
        },
    },
    Cache: |_| {"type": ["boolean", "string"], "enum": [true, false, "refresh"]},
    Digest: |_| {"type": "string", "pattern": "^[0-9a-f]{64}$"},
    TaskOverlap: |_| {"type": "string", "enum": ["queue", "replace", "skip"]},
    Steps: |generator| {
        "type": "object",
        "minProperties": 1,
        "additionalProperties": (generator.subschema_for::<Option<StepSpec>>()),
    },
    Run: |generator| {
        "type": ["string", "array", "number", "boolean"],
        "items": (generator.subschema_for::<Text>()),
        "minItems": 1,
    },
    Each: |generator| {
        "type": ["array", "object"],
        "items": {},
        "properties": {
            "from": (generator.subschema_for::<Text>()),
            "with": (generator.subschema_for::<Text>()),
            "matrix": {
                "type": "object",
                "minProperties": 1,
                "additionalProperties": {"type": "array", "items": (generator.subschema_for::<Text>())},
            },
        },
        "minProperties": 1,
        "maxProperties": 1,
        "additionalProperties": false,
    },
    MayFail: |_| {"type": ["integer", "string", "boolean"], "minimum": 0, "examples": [3, "10%", true]},
    Timetable: |generator| {
        "type": ["object", "string"],
        "properties": {
            "cron": {"type": "string"},
            "every": (generator.subschema_for::<Span>()),
            "at": (generator.subschema_for::<Timestamp>()),
            "timezone": {"type": "string"},
            "overlap": (generator.subschema_for::<crate::Overlap>()),
            "missed": (generator.subschema_for::<crate::Missed>()),
        },
        "additionalProperties": false,
    },
    Counts: |_| {
        "type": "object",
        "properties": (Value::from_iter(TaskState::ALL.iter().map(|state| (state.as_str(), json!({"type": "integer"}))))),
        "additionalProperties": {"type": "integer"},
    },
    Json: |_| {},
    Amount: |_| {"type": ["number", "string"], "minimum": 0, "examples": [2, 0.5, "500m", "4GiB"]},
    Rate: |_| {"type": "string", "examples": ["5/1s", "100/1h"]},
    Timestamp: |_| {"type": "string", "format": "date-time"},
    TaskId: |_| {"type": "string"},
    JobId: |_| {"type": "string"},
    WorkerId: |_| {"type": "string"},
    Token: |_| {"type": "string"},
}

/// The types of a value that is always returned in one form, but is accepted in others too.
fn written_as(generator: &SchemaGenerator, returned: &str, accepted: &[&str]) -> Value {
    if generator.contract().is_serialize() {
        returned.into()
    } else {
        [&[returned], accepted].concat().into()
    }
}
