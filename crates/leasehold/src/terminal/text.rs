//! Values as people read them.

use std::fmt::Display;
use std::time::Duration;

use console::{Style, StyledObject};
use leasehold_client::{Attempt, Counts, Failure, Run, Task, TaskState, Timestamp, Why};
pub use leasehold_model::wording::plural;
use leasehold_model::{format_duration, wording};

/// A user's text on one line, with whatever could steer a terminal written as an escape.
pub fn safe(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders_or_breaks = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || reorders_or_breaks {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// As [`safe`], but keeping its lines, each after `indent`. A program's colours are dropped.
pub fn safe_lines(text: &str, indent: &str) -> String {
    let text = console::strip_ansi_codes(text);
    let lines = text.lines().map(|line| format!("{indent}{}", safe(&line.replace('\t', "    "))));
    lines.collect::<Vec<_>>().join("\n")
}

/// As [`safe`], and at most `columns` wide.
pub fn clipped(text: &str, columns: usize) -> String {
    // Bounds the work on a long text. Few characters have no width.
    let start: String = text.chars().take(columns * 4).collect();
    console::truncate_str(&safe(&start), columns, "...").into_owned()
}

/// A word as a shell would need it written.
pub fn shell_word(word: &str) -> String {
    let plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./:=,@%+".contains(c));
    if plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// The name of a state or an outcome, in its colour.
pub fn state(word: impl Display) -> StyledObject<String> {
    let word = word.to_string();
    let style = match word.as_str() {
        "succeeded" | "connected" | "active" => Style::new().green(),
        "failed" | "timed_out" | "broken" | "stuck" => Style::new().red(),
        "running" => Style::new().cyan(),
        "cancelled" | "lost" | "reconnecting" | "stopping" | "silent" | "paused" | "missed" => {
            Style::new().yellow()
        }
        _ => Style::new().dim(),
    };
    style.apply_to(word)
}

/// Why work that ended in a state of a later release is not taken for a success.
pub fn ended_unknown(id: impl Display) -> String {
    format!("{id} has ended in a state that this version does not know. Upgrade `leasehold` to see it.")
}

/// A duration to two or three figures: `12ms`, `3.4s`, `5m6s`, `7d8h`.
pub fn duration(duration: Duration) -> String {
    let down_to = |unit: u64| format_duration(Duration::from_secs(duration.as_secs() / unit * unit));
    match duration.as_secs() {
        0 => format!("{}ms", duration.as_millis()),
        1..60 => format!("{}.{}s", duration.as_secs(), duration.subsec_millis() / 100),
        60..3600 => down_to(1),
        3600..86_400 => down_to(60),
        _ => down_to(3600),
    }
}

/// The time since, in its largest unit.
pub fn age(time: Timestamp) -> String {
    let seconds = Timestamp::now().since(time).as_secs();
    let unit = [86_400, 3600, 60].into_iter().find(|&unit| seconds >= unit).unwrap_or(1);
    format_duration(Duration::from_secs(seconds / unit * unit))
}

/// How long something took, or has taken so far.
pub fn elapsed(start: Timestamp, end: Option<Timestamp>) -> String {
    duration(end.unwrap_or_else(Timestamp::now).since(start))
}

/// How many attempts a task has had, of which a reply may show only the latest.
pub fn attempt_count(task: &Task) -> u32 {
    task.attempts.last().map_or(0, |attempt| attempt.number)
}

pub fn attempt_time(attempt: &Attempt) -> String {
    elapsed(attempt.started_at, attempt.ended_at)
}

pub fn cpu(usage: Option<leasehold_client::Usage>) -> String {
    or_dash(usage.map(|usage| duration(Duration::from_millis(usage.cpu_ms))))
}

pub fn memory(usage: Option<leasehold_client::Usage>) -> String {
    or_dash(usage.map(|usage| wording::size(usage.peak_memory)))
}

/// How long a task's last attempt took or, if it has waited, all since its first. Of a longer history than a reply
/// has, that is a lower bound.
pub fn task_time(task: &Task) -> Option<String> {
    let (first, last) = (task.attempts.first()?, task.attempts.last()?);
    Some(match (task.suspensions, first.number) {
        (0, _) => attempt_time(last),
        (_, 1) => elapsed(first.started_at, task.finished_at),
        _ => format!(">{}", elapsed(first.started_at, task.finished_at)),
    })
}

/// What a task waits for without a slot, to follow its name.
pub fn wait(task: &Task) -> Option<String> {
    wording::wait(task, Timestamp::now(), duration).map(|wait| clipped(&wait, 400))
}

pub fn progress(task: &Task) -> Option<String> {
    task.progress.as_ref().map(|progress| safe(&wording::progress(progress)))
}

/// The counts that are not zero: `2 running, 5 succeeded`.
pub fn counts(counts: &Counts) -> String {
    let used = counts.iter().filter(|&(_, count)| count > 0);
    let parts: Vec<_> = used.map(|(state, count)| format!("{count} {state}")).collect();
    if parts.is_empty() { "no tasks".into() } else { parts.join(", ") }
}

/// A command as one would type it. It is not yet [`safe`].
pub fn command(run: &Run) -> String {
    match run {
        Run::Shell(script) => script.trim_end().to_owned(),
        Run::Args(args) => args.iter().map(|arg| shell_word(arg)).collect::<Vec<_>>().join(" "),
    }
}

/// What a task goes by: its name, or else its kind, its command or the topic that approves it.
pub fn label(task: &Task) -> String {
    let named = task.name.clone().or_else(|| task.spec.kind.clone()).or_else(|| task.spec.receive.clone());
    clipped(&named.or_else(|| task.spec.run.as_ref().map(command)).unwrap_or_default(), 60)
}

/// A fan-out's item, and where the task failed or is running: `item b.csv, on gpu-3`. It may be empty.
pub fn circumstances(task: &Task) -> String {
    let item = task.item_in_brief().map(|item| format!("item {}", safe(&item)));
    let attempt =
        task.attempts.last().filter(|_| matches!(task.state, TaskState::Failed | TaskState::Running));
    let worker = attempt.map(|attempt| format!("on {}", clipped(&attempt.worker, 40)));
    item.into_iter().chain(worker).collect::<Vec<_>>().join(", ")
}

/// A text with a task's [`circumstances`] after it, in brackets.
pub fn with_circumstances(text: impl Display, task: &Task) -> String {
    match circumstances(task) {
        none if none.is_empty() => text.to_string(),
        circumstances => format!("{text} ({circumstances})"),
    }
}

/// What a row says of a task after its columns: its [`circumstances`], and its progress, its wait or why it ended.
pub fn remark(task: &Task) -> String {
    let error = task.error.as_ref().filter(|_| wording::has_telling_error(task)).map(headline);
    let news = error.or_else(|| wait(task)).or_else(|| progress(task));
    let news = news.or_else(|| task.cached.then(|| "cached".into()));
    let circumstances = Some(circumstances(task)).filter(|text| !text.is_empty());
    circumstances.into_iter().chain(news).collect::<Vec<_>>().join(": ")
}

/// What went wrong, fit for one line.
pub fn headline(error: &Failure) -> String {
    clipped(&console::strip_ansi_codes(&error.headline()), 200)
}

pub fn why(why: &Why) -> String {
    safe_lines(&format!("{}: {}", why.reason, why.message), "")
}

/// `a=1,b=2`.
pub fn pairs<'a>(pairs: impl IntoIterator<Item = (&'a String, impl Display)>) -> String {
    safe(&pairs.into_iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(","))
}

/// A dash for an empty cell, so that every row has the same number of fields.
pub fn or_dash(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).filter(|text| !text.is_empty()).unwrap_or_else(|| "-".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_steer_a_terminal() {
        assert_eq!(safe("é\x1b]0;x\x07\r\n\u{9b}\u{202e}"), r"é\u{1b}]0;x\u{7}\r\n\u{9b}\u{202e}");
        assert_eq!(safe_lines("\x1b[31mred\x1b[0m\r\n\tb\x08\n", "> "), "> red\n>     b\\u{8}");
        assert_eq!(clipped("日本語のテキスト", 9), "日本語...");
    }

    #[test]
    fn durations_keep_their_leading_figures() {
        let shown =
            [12, 3_499, 59_999, 306_900, 3_725_000, 90_061_000].map(Duration::from_millis).map(duration);
        assert_eq!(shown, ["12ms", "3.4s", "59.9s", "5m6s", "1h2m", "1d1h"]);
    }

    #[test]
    fn a_word_is_quoted_only_if_a_shell_needs_it() {
        assert_eq!(["a/b.yaml", "", "it's $x"].map(shell_word), ["a/b.yaml", "''", r"'it'\''s $x'"]);
    }
}
