//! What a hook is sent: the events, and a text for people.

use std::collections::BTreeMap;
use std::fmt::Write as _;

use bytes::Bytes;
use leasehold_model::{EventType, FeedEvent, Timestamp};
use leasehold_record::HookRecord;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

/// The text names so many events, and counts the rest.
const NAMED_EVENTS: usize = 5;
/// The most characters that it quotes of a name, and of an error.
const NAME_CHARACTERS: usize = 80;
const ERROR_CHARACTERS: usize = 200;

pub(crate) struct Message {
    /// It stays the same when the message is sent again.
    pub(super) id: String,
    pub(super) body: Bytes,
}

fn base<'a>(hook: &'a HookRecord, dashboard: &'a str) -> &'a str {
    hook.spec.dashboard.as_deref().unwrap_or(dashboard).trim_end_matches('/')
}

impl Message {
    /// The message of one or more events.
    pub(super) fn of(hook: &HookRecord, dashboard: &str, events: Vec<FeedEvent>) -> Self {
        let cursors = [events.first(), events.last()].map(|event| event.map_or(0, |event| event.cursor));
        let is_mixed = events.windows(2).any(|pair| pair[0].kind != pair[1].kind);
        let kind = events.first().filter(|_| !is_mixed).map_or("mixed", |event| event.kind.as_str());
        let (at, text) = (events.first().map(|event| event.at), text(base(hook, dashboard), &events));
        let body = json!({"type": kind, "timestamp": at, "text": text, "data": events});
        Self {
            id: format!("msg_{:016x}_{}_{}", hook.id, cursors[0], cursors[1]),
            body: body.to_string().into(),
        }
    }

    pub(crate) fn test(hook: &HookRecord, dashboard: &str) -> Self {
        let text = format!(
            "This is a test of the hook {}. {}/",
            quoted(&hook.spec.name, NAME_CHARACTERS),
            base(hook, dashboard)
        );
        let body = json!({"type": "hook.test", "timestamp": Timestamp::now(), "text": text, "data": []});
        Self {
            id: format!("msg_{:016x}_test_{:016x}", hook.id, rand::random::<u64>()),
            body: body.to_string().into(),
        }
    }
}

fn text(base: &str, events: &[FeedEvent]) -> String {
    let mut lines = Vec::from_iter(events.iter().take(NAMED_EVENTS).map(|event| line(base, event)));
    let mut rest = BTreeMap::<EventType, u64>::new();
    events.iter().skip(NAMED_EVENTS).for_each(|event| *rest.entry(event.kind).or_default() += 1);
    if !rest.is_empty() {
        let counts = Vec::from_iter(rest.iter().map(|(kind, count)| format!("{count} {kind}"))).join(", ");
        lines.push(format!("And {} more: {counts}. {base}/", events.len() - NAMED_EVENTS));
    }
    lines.join("\n")
}

fn line(base: &str, event: &FeedEvent) -> String {
    let (family, what) = event.kind.as_str().split_once('.').unwrap_or_default();
    let (id, name) = (&event.id, event.name.as_deref().map(|name| quoted(name, NAME_CHARACTERS)));
    let named = name.as_ref().map_or_else(|| id.clone(), |name| format!("{name} ({id})"));
    let encoded = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
    let (subject, path) = match family {
        "job" => (format!("Job {named}"), format!("jobs/{id}")),
        "attempt" => {
            (format!("Attempt {} of task {named}", event.attempt.unwrap_or_default()), format!("tasks/{id}"))
        }
        "schedule" => {
            let tenant = encoded(event.tenant.as_deref().unwrap_or_default());
            (
                format!("Schedule {}", name.unwrap_or_default()),
                format!("schedules/show?tenant={tenant}&name={}", encoded(id)),
            )
        }
        "worker" => (
            format!("Worker {}", name.unwrap_or_default()),
            format!("tasks?worker={}", encoded(event.name.as_deref().unwrap_or_default())),
        ),
        _ => (format!("Task {named}"), format!("tasks/{id}")),
    };
    let mut line = match what {
        "cancelled" | "skipped" | "retried" | "lost" => format!("{subject} was {what}"),
        "stuck" => format!("{subject} is stuck"),
        "missed" => format!("{subject} missed its time"),
        _ => format!("{subject} {what}"),
    };
    if let Some(error) = &event.error {
        let _ = write!(line, ": {}", quoted(&error.headline(), ERROR_CHARACTERS));
    }
    format!("{line} {base}/ui/{path}")
}

/// A user's text as code, where no chat tool looks for markup. Slack reads its mentions and links even there, so
/// their three characters are escaped, and a space without width after `@` keeps a name from calling anyone.
fn quoted(text: &str, most: usize) -> String {
    let mut quoted = String::from("`");
    for letter in text.chars().take(most) {
        match letter {
            '&' => quoted += "&amp;",
            '<' => quoted += "&lt;",
            '>' => quoted += "&gt;",
            '`' => quoted.push('\''),
            '@' => quoted += "@\u{200b}",
            '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => quoted.push(' '),
            _ if letter.is_control() => quoted.push(' '),
            _ => quoted.push(letter),
        }
    }
    quoted
        + if text.chars().nth(most).is_some() {
            "...`"
        } else if text.is_empty() {
            " `"
        } else {
            "`"
        }
}

#[cfg(test)]
mod tests {
    use leasehold_model::Failure;

    use super::*;

    fn failure(name: &str, message: &str) -> FeedEvent {
        let mut event = FeedEvent::new(1, EventType::TaskFailed, Timestamp::EPOCH, "t1-aaaaaa".into());
        (event.name, event.error) = (Some(name.into()), Some(Failure::new("handler_error", message)));
        event
    }

    #[test]
    fn a_users_text_can_mention_nobody_and_link_nowhere() {
        let text = text("http://host", &[failure("<!channel> `@here`", "<http://evil|click> & [a](b)\u{7}")]);
        assert_eq!(
            text,
            "Task `&lt;!channel&gt; '@\u{200b}here'` (t1-aaaaaa) failed: `&lt;http://evil|click&gt; &amp; [a](b) ` \
             http://host/ui/tasks/t1-aaaaaa"
        );
    }

    #[test]
    fn a_storm_has_a_short_text() {
        let text = text("http://host", &vec![failure(&"n".repeat(255), &"x".repeat(4000)); 2000]);
        assert!(
            text.len() < 2000 && text.ends_with("And 1995 more: 1995 task.failed. http://host/"),
            "{text}"
        );
    }
}
