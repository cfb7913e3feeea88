//! Reads JSON, with errors that name the field and the remedy.

use std::fmt;

use serde::de::{DeserializeOwned, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_path_to_error::Path;

use super::field::{TOO_MANY, too_many};
use super::{Located, Position, text};
use crate::limits::BATCH_TASKS;
use crate::mistake::{Mistake, Segment, Within, excerpt, nearest};
use crate::{Refusal, TaskSpec, check};

/// Reads the body of a request, within the limits of size and nesting.
pub fn read_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Refusal> {
    let body = text::decode(bytes).map_err(|located| located.mistake)?;
    if body.trim_start().is_empty() {
        return Err(Mistake::invalid("the body is empty; it must be JSON").into());
    }
    parse(&body).map_err(|Located { mut mistake, position }| {
        if let (Some(Position { line, column }), true) = (position, mistake.cause.starts_with(NOT_JSON)) {
            mistake.cause += &format!(" at line {line}, column {column}");
        }
        mistake.into()
    })
}

/// Reads one task, and checks it.
pub fn read_task(bytes: &[u8]) -> Result<TaskSpec, Refusal> {
    let task: TaskSpec = read_json(bytes)?;
    task.validate()?;
    Ok(task)
}

/// Reads `{"tasks": [...]}`, and checks every task. It stops reading at the limit of a batch.
pub fn read_tasks(bytes: &[u8]) -> Result<Vec<TaskSpec>, Refusal> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields, expecting = "a batch such as {\"tasks\": [...]}")]
    struct Batch {
        #[serde(deserialize_with = "bounded")]
        tasks: Vec<TaskSpec>,
    }

    fn bounded<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<TaskSpec>, D::Error> {
        deserializer.deserialize_seq(BatchVisitor)
    }

    let Batch { tasks } = read_json(bytes)?;
    for (index, task) in tasks.iter().enumerate() {
        check::task(task).within(index).within("tasks")?;
    }
    Ok(tasks)
}

struct BatchVisitor;

impl<'de> Visitor<'de> for BatchVisitor {
    type Value = Vec<TaskSpec>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of tasks")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Self::Value, A::Error> {
        let mut tasks = Vec::new();
        while let Some(task) = seq.next_element()? {
            if tasks.len() == BATCH_TASKS {
                return Err(too_many("tasks in a batch", BATCH_TASKS));
            }
            tasks.push(task);
        }
        Ok(tasks)
    }
}

const NOT_JSON: &str = "not valid JSON";

pub(super) fn parse<T: DeserializeOwned>(json: &str) -> Result<T, Located> {
    if let Some(offset) = check::too_deep_at(json) {
        return Err(check::too_deep().at(Position::after(&json[..offset])));
    }
    serde_json::from_str(json).map_err(|error| explain(json, &error, path_of_mistake::<T>))
}

/// Tracking the path allocates for every key, so only a failure pays for it, with a second reading.
fn path_of_mistake<T: DeserializeOwned>(json: &str) -> Option<Path> {
    let second = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(json));
    second.err().map(|error| error.path().clone())
}

#[cold]
fn explain(json: &str, error: &serde_json::Error, path_in: fn(&str) -> Option<Path>) -> Located {
    let (line, bytes) = (error.line().max(1), error.column());
    let message = error.to_string();
    let message = message.strip_suffix(&format!(" at line {line} column {bytes}")).unwrap_or(&message);
    let text = json.split('\n').nth(line - 1).unwrap_or_default();
    let column = text.char_indices().take_while(|&(offset, _)| offset < bytes).count().max(1);
    let position = Position { line, column };
    // serde_json reports some values of the wrong type as bad syntax, so the syntax is judged apart.
    if !error.is_data() && serde_json::from_str::<serde::de::IgnoredAny>(json).is_err() {
        let message = message.replace("EOF while parsing", "it ends in the middle of");
        return Mistake::invalid(format!("{NOT_JSON}: {message}")).at(position);
    }
    let mut mistake = if message.starts_with(TOO_MANY) {
        Mistake::too_large(message)
    } else {
        Mistake::invalid(suggest(message).unwrap_or_else(|| plain_words(message)))
    };
    if let Some(path) = path_in(json) {
        mistake.path.extend(path.iter().filter_map(|segment| match segment {
            serde_path_to_error::Segment::Seq { index } => Some(Segment::Index(*index)),
            serde_path_to_error::Segment::Map { key } => Some(Segment::Key(key.clone())),
            _ => None,
        }));
    }
    mistake.at(position)
}

/// Rewrites serde's message for an unknown field or variant.
fn suggest(message: &str) -> Option<String> {
    let (what, rest) = match message.strip_prefix("unknown field `") {
        Some(rest) => ("field", rest),
        None => ("value", message.strip_prefix("unknown variant `")?),
    };
    let (written, expected) = rest.rsplit_once("`, expected ")?;
    let known: Vec<&str> = expected.split('`').skip(1).step_by(2).collect();
    let elsewhere =
        OTHER_TOOLS.iter().find(|(theirs, ours)| theirs.contains(&written) && known.contains(ours));
    let remedy = match elsewhere.map(|&(_, ours)| ours).or_else(|| nearest(written, known.iter().copied())) {
        Some(word) => format!("did you mean `{word}`?"),
        None => format!("expected one of {}", known.join(", ")),
    };
    Some(format!("unknown {what} `{}`; {remedy}", excerpt(written)))
}

/// Words that people bring from other tools, and ours for the same thing.
const OTHER_TOOLS: &[(&[&str], &str)] = &[
    (&["cmd", "command", "script", "args"], "run"),
    (&["depends_on", "depends", "dependencies", "deps", "after", "requires"], "needs"),
    (&["environment", "variables"], "env"),
    (&["cwd", "dir", "working_dir", "working-directory"], "workdir"),
    (&["max_retries", "attempts", "max_attempts"], "retries"),
    (&["payload"], "input"),
    (&["matrix", "foreach", "for_each"], "each"),
    (&["steps", "jobs"], "tasks"),
];

/// Rewrites serde's message for a wrong type or value without the words of Rust.
fn plain_words(message: &str) -> String {
    let parts = (message.strip_prefix("invalid type: ").or_else(|| message.strip_prefix("invalid value: ")))
        .and_then(|rest| rest.rsplit_once(", expected "));
    let Some((found, expected)) = parts else { return message.into() };
    let expected = match expected {
        "u32" => "a whole number from 0 to 4294967295",
        "i32" => "a whole number from -2147483648 to 2147483647",
        "u64" | "usize" => "a whole number, 0 or more",
        "a boolean" => "true or false",
        "a JSON number" => "a number",
        "a sequence" => "a list",
        rust if rust.starts_with("struct ") => "an object",
        other => other,
    };
    let found = match found {
        "sequence" => "a list".into(),
        "map" => "a map".into(),
        "null" | "unit value" => "no value".into(),
        other => format!("the {}", excerpt(&other.replacen("floating point `", "number `", 1))),
    };
    format!("expected {expected}, but found {found}")
}
