//! Wording that the engine's messages, the command line and the dashboard share.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{
    Amount, Attempt, Outcome, Saved, SavedKind, Task, TaskProgress, TaskState, Timestamp, WaitsFor, code,
};

/// `1 task`, `2 tasks`.
pub fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `12 B`, `3.4 MiB`.
pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().iec().to_string()
}

/// `3 files, 1.5 KiB`.
pub fn kept(kept: &crate::Kept) -> String {
    format!("{}, {}", plural(kept.entries, "file"), size(kept.bytes))
}

/// `name=amount` for each resource. Memory is in bytes, and seldom a round number of them.
pub fn resources(amounts: &BTreeMap<String, Amount>) -> impl Iterator<Item = String> {
    amounts.iter().map(|(name, amount)| match (amount.thousandths() / 1000) as f64 / f64::from(1 << 30) {
        size if name == "memory" && size >= 1.0 => format!("{name}={}GiB", (size * 10.0).round() / 10.0),
        _ => format!("{name}={amount}"),
    })
}

/// Where a worker stands, in one word. It knows more of them than a worker's `state` may have.
pub fn standing(worker: &crate::Worker) -> &'static str {
    match worker.state {
        _ if worker.gone.is_some() && worker.drained => "gone, drained",
        _ if worker.gone.is_some() => "gone",
        crate::WorkerState::Draining if worker.drained && worker.running == 0 => "drained",
        crate::WorkerState::Connected if worker.resting_until.is_some() => "resting",
        state => state.as_str(),
    }
}

/// What has become of a worker, in words that follow its name.
pub fn departure(gone: &crate::Departure) -> String {
    match gone.lost {
        0 => gone.cause.clone(),
        lost => format!("{}, and lost {}", gone.cause, plural(lost.into(), "attempt")),
    }
}

/// What a task's last attempt has used, if that is known.
pub fn last_usage(task: &Task) -> Option<crate::Usage> {
    task.attempts.last()?.usage
}

/// Whether an attempt ended so that its task could wait, which is neither a failure nor a reason for a retry.
pub fn is_suspension(attempt: &Attempt) -> bool {
    matches!(outcome(attempt), Some("suspended" | "postponed"))
}

/// How an attempt ended. The API has one word, `released`, for a suspension and for a worker that hands a task back.
pub fn outcome(attempt: &Attempt) -> Option<&'static str> {
    Some(match (attempt.outcome?, attempt.error.as_ref().map(|error| error.code.as_str())) {
        (Outcome::Released, Some(code::SUSPENDED)) => "suspended",
        (Outcome::Released, Some(code::RETRY_AFTER)) => "postponed",
        (Outcome::Released, Some(code::CONDITION)) => "left out",
        (outcome, _) => outcome.as_str(),
    })
}

/// Whether the attempt with this number goes on after a wait. One before it that is no longer shown is taken for a
/// suspension, if the task has had any.
pub fn follows_a_wait(task: &Task, number: u32) -> bool {
    let before = task.attempts.iter().find(|attempt| attempt.number + 1 == number);
    before.map_or(number > 1 && task.suspensions > 0, is_suspension)
}

/// How often a task has been tried. An attempt that follows a suspension goes on with the same try.
pub fn tries(task: &Task) -> u32 {
    let Some(last) = task.attempts.last() else { return task.suspensions.min(1) };
    (last.number.saturating_sub(task.suspensions) + u32::from(is_suspension(last))).max(1)
}

/// Whether a task's error says more than its state: that of one that was simply cancelled or skipped does not.
pub fn has_telling_error(task: &Task) -> bool {
    let code = task.error.as_ref().map(|error| error.code.as_str());
    task.state == TaskState::Failed
        || matches!(
            code,
            Some(
                code::DEADLINE
                    | code::REPLACED
                    | code::OVERLAP
                    | code::CONDITION
                    | code::STOPPED
                    | code::ITEM_FAILED
            )
        )
}

/// `40%: page 4 of 10`. Nothing short of the end is rounded up to 100%.
pub fn progress(progress: &TaskProgress) -> String {
    let percent = (progress.fraction * 100.0).round().min(if progress.fraction < 1.0 { 99.0 } else { 100.0 });
    if progress.text.is_empty() { format!("{percent}%") } else { format!("{percent}%: {}", progress.text) }
}

/// How long a step ran or a wait lasted, or has lasted so far.
pub fn time_taken(saved: &Saved, now: Timestamp) -> Option<Duration> {
    let end = match saved.kind {
        SavedKind::Step | SavedKind::Message | SavedKind::Timeout => saved.saved_at,
        SavedKind::Sleep | SavedKind::Receiving => saved.until?.min(now),
        _ => return None,
    };
    Some(end.since(saved.started_at))
}

/// What a suspended task or an open approval is doing, to follow its name: `sleeps for another 5m`.
pub fn wait(task: &Task, now: Timestamp, span: fn(Duration) -> String) -> Option<String> {
    let waits_for = task.waits_for.as_ref()?;
    if let Some(topic) = &task.spec.receive {
        return Some(format!("waits for the approval {topic:?}"));
    }
    let is_postponed = task.attempts.last().and_then(outcome) == Some("postponed");
    Some(match (awaited(waits_for), waits_for.until.map(|until| span(until.since(now)))) {
        (Some(what), Some(left)) => format!("waits for {what}, for at most another {left}"),
        (Some(what), None) => format!("waits for {what}"),
        (None, Some(left)) if is_postponed => format!("has asked to be tried again in {left}"),
        (None, left) => format!("sleeps for another {}", left?),
    })
}

/// What is awaited besides a time, as in `the message "go" or 2 children`. It is absent for a mere sleep.
fn awaited(waits_for: &WaitsFor) -> Option<String> {
    const NAMED: usize = 3;
    let named: Vec<_> = waits_for.topics.iter().take(NAMED).map(|topic| format!("{topic:?}")).collect();
    let message = match waits_for.topics.len() {
        0 => None,
        1..=NAMED => Some(format!("the message {}", named.join(" or "))),
        count => Some(format!("the message {} or one of {} others", named.join(", "), count - NAMED)),
    };
    let children = match waits_for.children {
        0 => None,
        1 => Some("1 child".into()),
        count => Some(format!("{count} children")),
    };
    message.into_iter().chain(children).reduce(|message, children| format!("{message} or {children}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_memory_is_rounded() {
        let amounts = ["disk", "memory"].map(|name| (name.into(), Amount::from(25_200_000_000))).into();
        assert_eq!(resources(&amounts).collect::<Vec<_>>(), ["disk=25200000000", "memory=23.5GiB"]);
    }
}
