//! Hides the values of secrets in a stream, wherever it is cut into chunks.
//!
//! The end of a chunk is held back for as long as it could be the beginning of a secret.

use std::borrow::Cow;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input, MatchKind};
use leasehold_model::Failure;
use serde::{Deserialize, Serialize};

const HIDDEN: &[u8] = b"***";
/// A line of a longer secret is hidden by itself if it has this many bytes, since programs indent and prefix lines.
const TELLING_LINE_BYTES: usize = 8;

#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Vec<String>", into = "Vec<String>")]
struct Mask {
    texts: Arc<[String]>,
    finder: AhoCorasick,
}

impl From<Vec<String>> for Mask {
    fn from(texts: Vec<String>) -> Self {
        // To build a DFA takes the square of a repetitive secret's length.
        let kind = Some(AhoCorasickKind::NoncontiguousNFA);
        let finder = AhoCorasick::builder().kind(kind).match_kind(MatchKind::LeftmostLongest).build(&texts);
        Self { finder: finder.expect("a task's secrets are far below its limits"), texts: texts.into() }
    }
}

impl From<Mask> for Vec<String> {
    fn from(mask: Mask) -> Self {
        mask.texts.to_vec()
    }
}

impl Mask {
    /// The first place from `start` on at which the rest of the bytes could be the beginning of a secret, or their end.
    fn unsure_from(&self, bytes: &[u8], start: usize) -> usize {
        let first = |text: &String| {
            let earliest = start.max((bytes.len() + 1).saturating_sub(text.len()));
            (earliest..bytes.len()).find(|&at| text.as_bytes().starts_with(&bytes[at..]))
        };
        self.texts.iter().filter_map(first).min().unwrap_or(bytes.len())
    }

    /// How many of the first bytes could be the end of a secret.
    fn unsure_until(&self, bytes: &[u8]) -> usize {
        let longest = |text: &String| {
            (1..=bytes.len().min(text.len())).rfind(|&length| text.as_bytes().ends_with(&bytes[..length]))
        };
        self.texts.iter().filter_map(longest).max().unwrap_or(0)
    }

    fn apply(&self, bytes: &[u8]) -> Vec<u8> {
        self.finder.replace_all_bytes(bytes, &vec![HIDDEN; self.texts.len()])
    }
}

/// A value as it is, as JSON and debuggers write it, and line by line.
fn spellings(value: &str) -> Vec<String> {
    if value.is_empty() {
        return Vec::new();
    }
    let quoted = serde_json::Value::from(value).to_string();
    let json = &quoted[1..quoted.len() - 1];
    let ascii = json.encode_utf16().map(|unit| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    });
    let lines = value.lines().map(str::trim).filter(|it| it.len() >= TELLING_LINE_BYTES).map(String::from);
    [value.into(), json.into(), ascii.collect(), value.replace('\\', r"\\")]
        .into_iter()
        .chain(lines)
        .collect()
}

/// The masking of one stream. By default it hides nothing, and costs nothing.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Masking(Option<Box<Stream>>);

#[derive(Clone, Serialize, Deserialize)]
struct Stream {
    mask: Mask,
    held: Vec<u8>,
}

impl Masking {
    pub(super) fn of<'a>(values: impl Iterator<Item = &'a String>) -> Self {
        let mut masking = Self::default();
        masking.widen(values);
        masking
    }

    /// From now on it hides these values too.
    pub fn widen<'a>(&mut self, values: impl Iterator<Item = &'a String>) {
        let known = self.0.as_ref().map_or(&[][..], |stream| &stream.mask.texts);
        let mut texts = Vec::from_iter(values.flat_map(|value| spellings(value.trim())));
        if texts.iter().all(|text| known.contains(text)) {
            return;
        }
        texts.extend_from_slice(known);
        texts.sort_unstable();
        texts.dedup();
        let held = self.0.take().map(|stream| stream.held).unwrap_or_default();
        self.0 = Some(Box::new(Stream { mask: texts.into(), held }));
    }

    /// The same for another stream.
    pub(super) fn fresh(&self) -> Self {
        Self(self.0.as_ref().map(|stream| Box::new(Stream { mask: stream.mask.clone(), held: Vec::new() })))
    }

    /// Takes the next bytes, and gives what may be shown now.
    pub fn pass<'a>(&mut self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let Some(Stream { mask, held }) = self.0.as_deref_mut() else { return bytes.into() };
        held.extend_from_slice(bytes);
        let (mut shown, mut done, mut unsure) =
            (Vec::with_capacity(held.len()), 0, mask.unsure_from(held, 0));
        while let Some(found) =
            mask.finder.find(Input::new(held).range(done..)).filter(|it| it.start() < unsure)
        {
            shown.extend_from_slice(&held[done..found.start()]);
            shown.extend_from_slice(HIDDEN);
            done = found.end();
            if done > unsure {
                unsure = mask.unsure_from(held, done);
            }
        }
        shown.extend_from_slice(&held[done..unsure]);
        held.drain(..unsure);
        shown.into()
    }

    /// The stream has ended. Gives what was held back.
    pub fn finish(&mut self) -> Vec<u8> {
        self.0
            .as_deref_mut()
            .map(|Stream { mask, held }| mask.apply(&std::mem::take(held)))
            .unwrap_or_default()
    }

    /// Hides the secrets in a whole text, apart from the stream. If the text has lost its middle, so may a secret have.
    pub(super) fn hide_in(&self, text: &str) -> Option<String> {
        let mask = &self.0.as_ref()?.mask;
        let last = text.matches(Failure::CUT).count();
        let hide = |(place, part): (usize, &str)| {
            let bytes = part.as_bytes();
            let start = if place > 0 { mask.unsure_until(bytes) } else { 0 };
            let end = if place < last { mask.unsure_from(bytes, start) } else { bytes.len() };
            let [before, after] =
                [start > 0, end < bytes.len()].map(|is_cut| if is_cut { HIDDEN } else { b"" });
            String::from_utf8_lossy(&[before, &mask.apply(&bytes[start..end]), after].concat()).into_owned()
        };
        Some(Vec::from_iter(text.split(Failure::CUT).enumerate().map(hide)).join(Failure::CUT))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(secrets: &[&str], chunks: &[&[u8]]) -> String {
        let secrets = Vec::from_iter(secrets.iter().map(|it| it.to_string()));
        let mut masking = Masking::of(secrets.iter());
        let shown = Vec::from_iter(chunks.iter().flat_map(|chunk| masking.pass(chunk).into_owned()));
        String::from_utf8([shown, masking.finish()].concat()).unwrap()
    }

    #[test]
    fn a_stream_comes_out_the_same_wherever_it_is_cut() {
        let secrets = ["hunter2", "hunter2-long", "abab", "", "first line\nsecond \"line\""];
        let text = "a hunter2, hunter2-long hunter2-lo aababab > first line\r\n> x first line\\nsecond \\\"line\\\" hunter2-";
        let (bytes, expected) = (text.as_bytes(), "a ***, *** ***-lo a***ab > ***\r\n> x *** ***-");
        for first in 0..=bytes.len() {
            for second in first..=bytes.len() {
                let chunks = [&bytes[..first], &bytes[first..second], &bytes[second..]];
                assert_eq!(masked(&secrets, &chunks), expected, "cut at {first} and {second}");
            }
        }
    }

    #[test]
    fn a_secret_is_hidden_in_a_message_that_has_lost_its_middle() {
        let secret = String::from_iter((0..700).map(|number| format!("{number}x")));
        let masking = Masking::of([secret.clone()].iter());
        for (before, after) in [(1000, 1000), (10, 5000), (5000, 10)] {
            let message = Failure::new("", "<".repeat(before) + &secret + &">".repeat(after)).message;
            let hidden = masking.hide_in(&message).unwrap();
            assert!(message.contains('x') && !hidden.contains('x'), "{hidden}");
            assert!(hidden.starts_with("<<<") && hidden.ends_with(">>>"));
        }
    }

    #[test]
    fn the_longest_secret_of_one_letter_is_hidden() {
        let secret = "x".repeat(64 << 10);
        assert_eq!(masked(&[&secret], &[b"[", secret.as_bytes(), b"]"]), "[***]");
    }

    #[test]
    fn the_spellings_of_python_are_hidden_too() {
        assert_eq!(masked(&["naï\"v\\e"], &[r#"na\u00ef\"v\\e, naï"v\\e"#.as_bytes()]), "***, ***");
    }

    #[test]
    fn only_what_could_begin_a_secret_is_held_back() {
        let mut masking = Masking::of(["hunter2".to_owned()].iter());
        assert_eq!(&*masking.pass(b"plain\n"), b"plain\n");
        assert_eq!(&*masking.pass(b"the hunt"), b"the ");
        assert_eq!(&*masking.pass(b"s"), b"hunts");
    }
}
