//! Between a shell's bytes and the JSON that is saved. Whatever is encoded decodes to the very same bytes.
//!
//! | bytes | JSON |
//! |---|---|
//! | none | `null` |
//! | a number, a boolean, a list or an object, and a newline | that value |
//! | other text, and a newline | a string, without that newline |
//! | text with no newline at its end | `{"$text": "..."}` |
//! | what is not UTF-8, or holds NUL | `{"$base64": "..."}` |

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;

use base64::prelude::{BASE64_STANDARD, Engine};
use leasehold_client::Json;
use leasehold_model::limits::VALUE_BYTES;
use serde::{Deserialize, Serialize};

use crate::exit::Failure;

/// More than this fits in no value. The one beyond the limit is a last newline.
pub const MOST_BYTES: usize = VALUE_BYTES + 1;

#[derive(Serialize, Deserialize)]
enum Wrapped {
    #[serde(rename = "$text")]
    Text(String),
    #[serde(rename = "$base64")]
    Binary(String),
}

pub fn encode(bytes: &[u8]) -> Json {
    let encoded = match str::from_utf8(bytes).ok().filter(|text| !text.contains('\0')) {
        Some("") => return Json::default(),
        Some(text) => match text.strip_suffix('\n') {
            Some(line) => {
                let is_faithful = |json: &Json| json.check("").is_ok() && decode(json) == bytes;
                Json::from_text(line.into())
                    .ok()
                    .filter(is_faithful)
                    .map_or_else(|| Json::from_value(line), Ok)
            }
            None => Json::from_value(&Wrapped::Text(text.into())),
        },
        None => Json::from_value(&Wrapped::Binary(BASE64_STANDARD.encode(bytes))),
    };
    encoded.expect("strings are JSON")
}

pub fn decode(value: &Json) -> Vec<u8> {
    match value.parse() {
        Ok(Wrapped::Text(text)) => text.into_bytes(),
        Ok(Wrapped::Binary(text)) => BASE64_STANDARD.decode(text).unwrap_or_else(|_| plain(value)),
        Err(_) => plain(value),
    }
}

/// A line with a string as it is, or with any other value as JSON. For `null` there is none.
pub fn plain(value: &Json) -> Vec<u8> {
    match value.parse::<Option<String>>() {
        Ok(None) => Vec::new(),
        Ok(Some(text)) => (text + "\n").into_bytes(),
        Err(_) => format!("{value}\n").into_bytes(),
    }
}

/// An event is read by other programs and never by the shell, so it follows the rule of a task's output.
pub fn event(bytes: Vec<u8>) -> Result<Json, Failure> {
    let text = String::from_utf8(bytes).map_err(|_| {
        Failure::Context("an event is JSON or UTF-8 text: encode other data with `base64`".into())
    })?;
    let line = text.strip_suffix('\n').unwrap_or(&text);
    serde_json::from_str(line).or_else(|_| Json::from_value(line)).map_err(Failure::usage)
}

/// An argument as a line, or else stdin.
pub fn read(argument: Option<OsString>) -> Result<Vec<u8>, Failure> {
    if let Some(argument) = argument.filter(|argument| argument != "-") {
        return Ok([argument.into_vec(), vec![b'\n']].concat());
    }
    let mut bytes = Vec::new();
    (io::stdin().take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| Failure::Context(format!("cannot read the value from stdin: {error}")))?;
    if bytes.len() > MOST_BYTES {
        return Err(too_large("the value on stdin", ""));
    }
    Ok(bytes)
}

pub fn too_large(what: &str, other_remedy: &str) -> Failure {
    Failure::Context(format!(
        "{what} is past the limit of 1 MiB ({VALUE_BYTES} bytes) as JSON, so it was not saved: write large data to a file \
         and use `ctx save NAME --files PATH`{other_remedy}"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_are_saved_as_plain_json_where_that_loses_nothing() {
        let deep = format!("{}{}\n", "[".repeat(100), "]".repeat(100));
        let cases: [(&[u8], &str); 15] = [
            (b"", "null"),
            (b"\n", r#""""#),
            (b"12\n", "12"),
            (b"{\n  \"a\": 1e400\n}\n", "{\n  \"a\": 1e400\n}"),
            (b"two\nlines\n\n", r#""two\nlines\n""#),
            (b"007\n", r#""007""#),
            (b" 12\n", r#"" 12""#),
            (b"null\n", r#""null""#),
            (b"\"quoted\"\n", r#""\"quoted\"""#),
            (b"{\"$text\":\"x\"}\n", r#""{\"$text\":\"x\"}""#),
            (b"{\"$text\":\"x\",\"b\":1}\n", r#"{"$text":"x","b":1}"#),
            (b"12", r#"{"$text":"12"}"#),
            (b"\xff\n", r#"{"$base64":"/wo="}"#),
            (b"a\0", r#"{"$base64":"YQA="}"#),
            (deep.as_bytes(), &format!("{:?}", deep.trim())),
        ];
        for (bytes, json) in cases {
            assert_eq!(encode(bytes).as_str(), json);
            assert_eq!(decode(&encode(bytes)), bytes, "{json}");
        }
    }
}
