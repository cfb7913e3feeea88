//! Wording that the engine's messages, the command line and the dashboard share.

use std::collections::BTreeMap;

use crate::{Amount, Attempt, Outcome, Task, TaskState, WaitsFor, code};

/// `1 task`, `2 tasks`.
pub fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `name=amount` for each resource. Memory is in bytes, and seldom a round number of them.
pub fn resources(amounts: &BTreeMap<String, Amount>) -> impl Iterator<Item = String> {
    amounts.iter().map(|(name, amount)| match (amount.thousandths() / 1000) as f64 / f64::from(1 << 30) {
        size if name == "memory" && size >= 1.0 => format!("{name}={}GiB", (size * 10.0).round() / 10.0),
        _ => format!("{name}={amount}"),
    })
}

/// Whether an attempt ended so that its task could wait, which is neither a failure nor a reason for a retry.
pub fn is_suspension(attempt: &Attempt) -> bool {
    let code = attempt.error.as_ref().map(|error| error.code.as_str());
    attempt.outcome == Some(Outcome::Released) && matches!(code, Some(code::SUSPENDED | code::RETRY_AFTER))
}

/// How often a task has been tried. An attempt that follows a suspension goes on with the same try.
pub fn tries(task: &Task) -> u32 {
    let Some(last) = task.attempts.last() else { return task.suspensions.min(1) };
    (last.number.saturating_sub(task.suspensions) + u32::from(is_suspension(last))).max(1)
}

/// Whether a task's error says more than its state: that of one that was simply cancelled or skipped does not.
pub fn has_telling_error(task: &Task) -> bool {
    let code = task.error.as_ref().map(|error| error.code.as_str());
    task.state == TaskState::Failed || matches!(code, Some(code::DEADLINE | code::REPLACED | code::OVERLAP))
}

/// What is awaited besides a time, as in `the message "go" or 2 children`. It is absent for a mere sleep.
pub fn awaited(waits_for: &WaitsFor) -> Option<String> {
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
