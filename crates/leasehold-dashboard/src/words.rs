//! Numbers, durations and commands as a reader wants them.

use std::borrow::Cow;
use std::time::Duration;

use leasehold_model::{Run, TaskSpec};

/// `1,234,567`.
pub(super) fn number(value: u64) -> String {
    match value / 1000 {
        0 => value.to_string(),
        thousands => format!("{},{:03}", number(thousands), value % 1000),
    }
}

/// `1.2M`, where there is no room for all the digits.
pub(super) fn compact(value: u64) -> String {
    let units = [(1_000_000_000, 'G'), (1_000_000, 'M'), (1000, 'k')];
    let Some((size, unit)) = units.into_iter().find(|(size, _)| value >= *size) else {
        return value.to_string();
    };
    match (value / size, value % size / (size / 10)) {
        (whole @ ..100, tenths @ 1..) => format!("{whole}.{tenths}{unit}"),
        (whole, _) => format!("{whole}{unit}"),
    }
}

/// `1 task`, `2 tasks`.
pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// A duration in its two largest units.
pub(super) fn span(duration: Duration) -> String {
    let (seconds, millis) = (duration.as_secs(), duration.subsec_millis());
    let two = |size: u64, unit: char, lesser: u64, lesser_unit: char| match seconds % size / lesser {
        0 => format!("{}{unit}", seconds / size),
        rest => format!("{}{unit} {rest}{lesser_unit}", seconds / size),
    };
    match seconds {
        0 if millis > 0 => format!("{millis}ms"),
        1..10 if millis >= 100 => format!("{seconds}.{}s", millis / 100),
        0..60 => format!("{seconds}s"),
        60..3600 => two(60, 'm', 1, 's'),
        3600..86_400 => two(3600, 'h', 60, 'm'),
        _ => two(86_400, 'd', 3600, 'h'),
    }
}

/// A duration in the largest unit of which it has two, so that it seldom changes.
pub(super) fn rough(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let (size, unit) = [(86_400, 'd'), (3600, 'h'), (60, 'm')]
        .into_iter()
        .find(|(size, _)| seconds >= 2 * size)
        .unwrap_or((1, 's'));
    format!("{}{unit}", seconds / size)
}

/// At most `most` characters of a text, with a mark if there were more.
pub(super) fn shorten(text: &str, most: usize) -> Cow<'_, str> {
    let mut starts = text.char_indices().map(|(start, _)| start).skip(most - 1);
    match (starts.next(), starts.next()) {
        (Some(end), Some(_)) => format!("{}…", &text[..end]).into(),
        _ => text.into(),
    }
}

/// At most `most` columns of a name. It is cut in the middle, since names that are alike often differ at the end.
pub(super) fn abridge(name: &str, most: usize) -> Cow<'_, str> {
    // A command may be long, so no more of it is measured than could be shown.
    let fitting = |letters: &mut dyn Iterator<Item = char>, room: usize| {
        let (mut bytes, mut used) = (0, 0);
        for letter in letters {
            used += columns_of(letter);
            if used > room {
                break;
            }
            bytes += letter.len_utf8();
        }
        bytes
    };
    if fitting(&mut name.chars(), most) == name.len() {
        return name.into();
    }
    let (head, tail) =
        (fitting(&mut name.chars(), (most - 1) / 2), fitting(&mut name.chars().rev(), most / 2));
    format!("{}…{}", &name[..head], &name[name.len() - tail..]).into()
}

/// How wide a text is in a terminal, except that every character takes some room.
pub(super) fn columns(text: &str) -> usize {
    text.chars().map(columns_of).sum()
}

fn columns_of(letter: char) -> usize {
    console::measure_text_width(letter.encode_utf8(&mut [0; 4])).max(1)
}

/// One of the scheduler's own messages, which begin in lower case, as a sentence.
pub(super) fn sentence(message: &str) -> String {
    let mut letters = message.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}

/// What a task runs: its command as one would type it, or its kind.
pub(super) fn work(spec: &TaskSpec) -> Cow<'_, str> {
    let quote = |word: &String| {
        let is_plain = |letter: char| letter.is_alphanumeric() || "-_./=:,@%+".contains(letter);
        match !word.is_empty() && word.chars().all(is_plain) {
            true => word.clone(),
            false => format!("'{}'", word.replace('\'', r"'\''")),
        }
    };
    match &spec.run {
        Some(Run::Shell(script)) => script.into(),
        Some(Run::Args(words)) => words.iter().map(quote).collect::<Vec<_>>().join(" ").into(),
        None => spec.kind.as_deref().unwrap_or_default().into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_read_well() {
        assert_eq!([0, 999, 1005, 10_000_000].map(number), ["0", "999", "1,005", "10,000,000"]);
        assert_eq!(
            [999, 1000, 1250, 123_456, 10_500_000].map(compact),
            ["999", "1k", "1.2k", "123k", "10.5M"]
        );
        let spans = [0, 45, 1500, 59_900, 60_000, 3_725_000, 90_000_000].map(Duration::from_millis).map(span);
        assert_eq!(spans, ["0s", "45ms", "1.5s", "59s", "1m", "1h 2m", "1d 1h"]);
        assert_eq!(["äöü", "äöüß"].map(|text| shorten(text, 3)), ["äöü", "äö…"]);
        assert_eq!(
            ["shard", "shard-07", "日本語の7"].map(|name| abridge(name, 5)),
            ["shard", "sh…07", "日…7"]
        );
    }
}
