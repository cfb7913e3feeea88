//! Reads a job file. YAML is first rewritten as JSON, so that one reader serves files and requests.

use super::yaml::{self, Node, Value};
use super::{FileError, Located, json, text};
use crate::limits::REQUEST_BYTES;
use crate::mistake::Mistake;
use crate::{JobSpec, check, graph};

/// Reads a job in YAML or JSON, and checks every rule and limit. `path` is only for messages.
pub fn read_job_file(path: &str, bytes: &[u8]) -> Result<JobSpec, FileError> {
    read_job_file_with(path, bytes, |_| {})
}

/// Gives a mistake that was found in a valid job the place of its field in the job's file.
pub fn place_in_job_file(path: &str, bytes: &[u8], mistake: Mistake) -> FileError {
    match text::decode_around_comments(bytes) {
        Ok(text) => with_place(mistake.into(), &text).in_file(path),
        Err(located) => located.in_file(path),
    }
}

fn with_place(mut located: Located, text: &str) -> Located {
    // JSON is YAML too, so one parser finds a field in either.
    let find = || Some(yaml::parse(text).ok()?.locate(&located.mistake.path));
    located.position = located.position.or_else(find);
    located
}

/// Like [`read_job_file`], but `adjust` may change the job before it is checked.
pub fn read_job_file_with(
    path: &str,
    bytes: &[u8],
    adjust: impl FnOnce(&mut JobSpec),
) -> Result<JobSpec, FileError> {
    let text = text::decode_around_comments(bytes).map_err(|located| located.in_file(path))?;
    let read = || {
        let mut job = if is_json(path, &text) { from_json(&text)? } else { from_yaml(&text)? };
        // In a block of text, a line that starts with `#` is no comment.
        let is_mended = |text: &str| text.contains(char::REPLACEMENT_CHARACTER);
        if is_mended(&text) && serde_json::to_string(&job).is_ok_and(|job| is_mended(&job)) {
            text::decode(bytes)?;
        }
        adjust(&mut job);
        graph::resolve(&job)?;
        Ok(job)
    };
    read().map_err(|located| with_place(located, &text).in_file(path))
}

/// Broken JSON can be valid YAML with another meaning, so a file that is named as JSON is held to it.
fn is_json(path: &str, text: &str) -> bool {
    let named = path.rsplit_once('.').is_some_and(|(_, extension)| extension.eq_ignore_ascii_case("json"));
    (named && !text.trim().is_empty()) || serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}

fn from_json(text: &str) -> Result<JobSpec, Located> {
    // An input is kept as text, and the file's indentation should be no part of it. The first reading is
    // for a mistake's place in the text as it was written.
    json::parse::<JobSpec>(text)?;
    let (mut in_string, mut escaped) = (false, false);
    let mut compact = text.to_owned();
    compact.retain(|c| {
        in_string ^= c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
        in_string || !c.is_ascii_whitespace()
    });
    json::parse(&compact)
}

fn from_yaml(text: &str) -> Result<JobSpec, Located> {
    let mut json = String::with_capacity(text.len());
    write(&*yaml::parse(text)?, Place::Job, &mut json);
    check::at_most_bytes(&json, REQUEST_BYTES)
        .map_err(|mistake| Mistake::too_large(format!("as JSON, the job's {}", mistake.cause)))?;
    // A place in the JSON means nothing to the author of the YAML.
    json::parse(&json).map_err(|located| located.mistake.into())
}

/// What a node is a part of, which decides what a scalar without quotes means.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Job,
    Params,
    Tasks,
    Task,
    /// The value of a field, which may be null.
    Field,
    /// Inside such a value, where everything is text: `1.10`, `007`, `no`, `null`.
    Text,
    Folder,
    Integer,
    Boolean,
    Each,
    /// The user's own JSON.
    Data,
}

impl Place {
    fn of_entry(self, key: &str) -> Self {
        match (self, key) {
            (Self::Job, "tasks") => Self::Tasks,
            (Self::Job, "params") => Self::Params,
            (Self::Job, "defaults" | "commit" | "cleanup") | (Self::Tasks, _) => Self::Task,
            (Self::Job | Self::Task, "on_failure") => Self::Task,
            (Self::Task, "input") | (Self::Data, _) => Self::Data,
            (Self::Task, "workdir") => Self::Folder,
            (Self::Task, "each") => Self::Each,
            (Self::Task, "priority" | "parallel" | "retries" | "lost_retries") => Self::Integer,
            (Self::Task, "exclusive" | "cache") | (Self::Job, "stop_on_failure") => Self::Boolean,
            (Self::Job | Self::Params | Self::Task, _) => Self::Field,
            _ => Self::Text,
        }
    }

    fn of_element(self) -> Self {
        if matches!(self, Self::Each | Self::Data) { Self::Data } else { Self::Text }
    }
}

fn write(node: &Node<'_>, place: Place, json: &mut String) {
    match &node.value {
        Value::Plain(text) => write_plain(text, place, json),
        Value::Quoted(text) => write_string(text, json),
        Value::List(nodes) => {
            json.push('[');
            for (index, node) in nodes.iter().enumerate() {
                json.extend((index > 0).then_some(','));
                write(node, place.of_element(), json);
            }
            json.push(']');
        }
        Value::Map(entries) => {
            json.push('{');
            for (index, entry) in entries.iter().enumerate() {
                json.extend((index > 0).then_some(','));
                write_string(&entry.key, json);
                json.push(':');
                write(&entry.node, place.of_entry(&entry.key), json);
            }
            json.push('}');
        }
    }
}

fn write_plain(text: &str, place: Place, json: &mut String) {
    let integer = || text.parse::<i64>().ok();
    match (place, text) {
        (Place::Text, _) => write_string(text, json),
        // Nobody means null by these. As null, the task would silently run in another folder, or with no item.
        (Place::Folder, "~") | (Place::Each, "") => write_string(text, json),
        (_, "" | "~" | "null" | "Null" | "NULL") => json.push_str("null"),
        (Place::Data | Place::Boolean, "true" | "True" | "TRUE") => json.push_str("true"),
        (Place::Data | Place::Boolean, "false" | "False" | "FALSE") => json.push_str("false"),
        (Place::Boolean, "yes" | "Yes" | "YES" | "on" | "On" | "ON") => json.push_str("true"),
        (Place::Boolean, "no" | "No" | "NO" | "off" | "Off" | "OFF") => json.push_str("false"),
        (Place::Integer, _) if integer().is_some() => json.extend(integer().map(|number| number.to_string())),
        (Place::Data | Place::Integer, _) if is_json_number(text) => json.push_str(text),
        _ => write_string(text, json),
    }
}

/// Only these keep their digits in JSON. `007` and `0x1F` would not, so they stay text.
fn is_json_number(text: &str) -> bool {
    text.starts_with(|c: char| c == '-' || c.is_ascii_digit())
        && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}

fn write_string(text: &str, json: &mut String) {
    json.push_str(&serde_json::Value::from(text).to_string());
}
