//! Turns bytes into text, however an editor saved them.

use std::borrow::Cow;

use super::{Located, Position};
use crate::check;
use crate::limits::REQUEST_BYTES;
use crate::mistake::Mistake;

/// The text of a small file such as a token's, or why it is none.
pub fn decode_text(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    decode(bytes).map_err(|located| located.mistake.cause)
}

/// Decodes UTF-8 or UTF-16, drops a byte order mark, and ends every line with `\n` alone.
pub(super) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Located> {
    check::at_most_bytes(bytes, REQUEST_BYTES)?;
    let text = match bytes {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, ..] | [_, 0, 0, 0, ..] => return Err(not_text("")),
        [0xef, 0xbb, 0xbf, rest @ ..] => utf8(rest)?,
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes)?.into(),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes)?.into(),
        // Without a mark: every format that is read here starts with an ASCII character.
        [_, 0, ..] => utf16(bytes, u16::from_le_bytes)?.into(),
        [0, _, ..] => utf16(bytes, u16::from_be_bytes)?.into(),
        _ => utf8(bytes)?,
    };
    Ok(if text.contains('\r') { unix_lines(&text).into() } else { text })
}

fn unix_lines(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// A line that is only a comment may be in any encoding, as those of old crontabs often are.
fn utf8(bytes: &[u8]) -> Result<Cow<'_, str>, Located> {
    if let Ok(text) = str::from_utf8(bytes) {
        return Ok(text.into());
    }
    let mut text = String::with_capacity(bytes.len());
    for line in bytes.split_inclusive(|byte| b"\r\n".contains(byte)) {
        if let Err(error) = str::from_utf8(line)
            && !line.trim_ascii_start().starts_with(b"#")
        {
            return Err(not_text(&(text + &String::from_utf8_lossy(&line[..error.valid_up_to()]))));
        }
        text.push_str(&String::from_utf8_lossy(line));
    }
    Ok(text.into())
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Located> {
    let (pairs, odd) = bytes.as_chunks();
    let mut text = String::with_capacity(pairs.len());
    for decoded in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(decoded.map_err(|_| not_text(&text))?);
    }
    if odd.is_empty() { Ok(text) } else { Err(not_text(&text)) }
}

fn not_text(before: &str) -> Located {
    Mistake::invalid("the text is not valid UTF-8 or UTF-16; save it as UTF-8")
        .at(Position::after(&unix_lines(before)))
}
