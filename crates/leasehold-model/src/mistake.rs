//! What is wrong with a task or a job, and where in it.

use std::fmt::Write as _;

use crate::{Refusal, code};

/// One step from a value into a part of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Segment {
    /// A field, or an entry of a map.
    Key(String),
    /// An element of a list.
    Index(usize),
}

impl From<&str> for Segment {
    fn from(key: &str) -> Self {
        Self::Key(key.into())
    }
}

impl From<usize> for Segment {
    fn from(index: usize) -> Self {
        Self::Index(index)
    }
}

/// A refusal that still knows its field, so that the reader of a file can find the line.
#[derive(Debug)]
pub struct Mistake {
    /// The refusal's code.
    pub code: &'static str,
    /// From the outside in.
    pub path: Vec<Segment>,
    /// What is wrong, and what to do about it.
    pub cause: String,
}

impl Mistake {
    /// A mistake that breaks a rule.
    pub fn invalid(cause: impl Into<String>) -> Self {
        Self { code: code::INVALID, path: Vec::new(), cause: cause.into() }
    }

    /// A mistake that passes a limit.
    pub fn too_large(cause: impl Into<String>) -> Self {
        Self { code: code::TOO_LARGE, ..Self::invalid(cause) }
    }

    /// The same mistake, seen from one level further out.
    pub fn within(mut self, segment: impl Into<Segment>) -> Self {
        self.path.insert(0, segment.into());
        self
    }
}

/// [`Mistake::within`] for results. It allocates nothing on success.
pub trait Within {
    /// The same result, seen from one level further out.
    fn within(self, segment: impl Into<Segment>) -> Self;
}

impl<T> Within for Result<T, Mistake> {
    fn within(self, segment: impl Into<Segment>) -> Self {
        self.map_err(|mistake| mistake.within(segment))
    }
}

/// The message reads like `tasks.merge.needs[1]: cause`.
impl From<Mistake> for Refusal {
    fn from(Mistake { code, path, cause }: Mistake) -> Self {
        let mut message = String::new();
        for segment in &path {
            let dot = if message.is_empty() { "" } else { "." };
            let _ = match segment {
                Segment::Index(index) => write!(message, "[{index}]"),
                Segment::Key(key) if key.is_empty() || key.contains(['.', ' ', ':']) => {
                    write!(message, "{dot}{}", quote(key))
                }
                Segment::Key(key) => write!(message, "{dot}{}", excerpt(key)),
            };
        }
        if !message.is_empty() {
            message.push_str(": ");
        }
        Self::new(code, message + &printable(&cause))
    }
}

/// Escapes control characters, so that users' text cannot steer a terminal.
pub(crate) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || (c.is_whitespace() && c != ' ') || c == '\u{feff}' {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// The start of a user's text, fit for a message.
pub(crate) fn excerpt(text: &str) -> String {
    const MOST_CHARS: usize = 60;
    match text.char_indices().nth(MOST_CHARS) {
        Some((end, _)) => printable(&text[..end]) + "...",
        None => printable(text),
    }
}

/// The start of a user's text, in quotes.
pub fn quote(text: &str) -> String {
    format!("\"{}\"", excerpt(text))
}

/// The known word that was most likely meant, if one is close.
pub(crate) fn nearest<'a>(written: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // A distance costs the product of the lengths, so these two bound the work of one refusal.
    const MOST_BYTES: usize = 64;
    const MOST_WORDS: usize = 10_000;
    if written.len() > MOST_BYTES {
        return None;
    }
    let written = written.to_lowercase();
    let close = |word: &'a str| {
        let lower = word.to_lowercase();
        let distance = strsim::osa_distance(&written, &lower);
        let longer = written.chars().count().max(lower.chars().count());
        let same_start = written.chars().zip(lower.chars()).take_while(|(a, b)| a == b).count();
        (distance <= (longer + 1) / 3 || (same_start >= 3 && same_start * 2 >= longer))
            .then_some((distance, word))
    };
    let words = known.into_iter().take(MOST_WORDS).filter(|word| word.len() <= MOST_BYTES);
    words.filter_map(close).min_by_key(|&(distance, _)| distance).map(|(_, word)| word)
}
