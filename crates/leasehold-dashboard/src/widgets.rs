//! The small pieces that pages are made of.

use std::collections::BTreeMap;
use std::fmt::Display;

use leasehold_model::{Counts, TaskState, Timestamp};
use maud::{Markup, Render, html};

use super::address::Address;
use super::words::{compact, number, rough, span};

/// The order of the states in a bar: what is over comes first.
const BAR_ORDER: [TaskState; 7] = {
    use TaskState::*;
    [Succeeded, Failed, Cancelled, Skipped, Running, Ready, Waiting]
};

pub(super) fn icon(name: &str) -> Markup {
    html! { svg.icon aria-hidden="true" { use href={ "#i-" (name) } {} } }
}

/// The colour and the icon of the word for any state, outcome or role. Task states are their own.
pub(super) fn tone(word: &str) -> &str {
    match word {
        "held" => "running",
        "connected" | "active" => "succeeded",
        "timed_out" | "broken" | "stuck" | "failing" | "gone" => "failed",
        "released" | "superseded" => "cancelled",
        "standby" | "suspended" | "postponed" => "waiting",
        "lost" | "missed" | "reconnecting" | "stopping" | "silent" | "resting" => "warning",
        "queued" => "ready",
        "over" => "skipped",
        "draining" | "drained" => "paused",
        word => word,
    }
}

pub(super) fn badge(word: &str) -> Markup {
    html! { span class={ "badge s-" (tone(word)) } { (icon(tone(word))) (word.replace('_', " ")) } }
}

pub(super) fn notice(tone: &str, label: &str, text: impl Render) -> Markup {
    html! { div class={ "notice s-" (tone) } { (icon(tone)) p { b { (label) } (text) } } }
}

/// What stands in for an empty list, with the command that would fill it.
pub(super) fn empty(section: &str, title: &str, text: impl Render, hint: Option<Markup>) -> Markup {
    html! {
        div.empty {
            (icon(section)) b { (title) } p { (text) }
            (hint.unwrap_or_default())
        }
    }
}

pub(super) fn heading(title: &str, beside: Markup) -> Markup {
    html! { div.heading { h1 { (title) } (beside) } }
}

/// One of several links, of which one is in force.
pub(super) fn choice(link: impl Display, is_current: bool, label: impl Render, count: Option<u64>) -> Markup {
    html! {
        a href=(link) aria-current=[is_current.then_some("true")] {
            (label) @if let Some(count) = count { small { (compact(count)) } }
        }
    }
}

/// A form of filters, which leaves the page's state filter as it is.
pub(super) fn filters(address: &Address, fields: &[(&str, &str)]) -> Markup {
    let cleared = fields.iter().fold(address.clone(), |address, (name, _)| address.without(name));
    html! {
        @if !fields.is_empty() {
            form #filters .filters action=(address.path()) data-keep {
                @if let Some(state) = address.text("state") {
                    input type="hidden" name="state" value=(state);
                }
                @for (name, label) in fields {
                    input name=(name) value=[address.text(name)] placeholder=(label) aria-label=(label)
                        autocomplete="off" autocapitalize="off" spellcheck="false";
                }
                button.button { "Filter" }
                @if fields.iter().any(|(name, _)| address.text(name).is_some()) {
                    a href=(cleared) { "Clear" }
                }
            }
        }
    }
}

/// Each state that has tasks, with where its share of `width` begins and how wide it is.
pub(super) fn shares(counts: &Counts, width: f64) -> impl Iterator<Item = (TaskState, f64, f64)> {
    // One failure in 100,000 tasks must still show.
    let weight = |state| {
        if counts[state] == 0 { 0.0 } else { (counts[state] as f64 / counts.total() as f64).max(0.015) }
    };
    let scale = width / BAR_ORDER.into_iter().map(weight).sum::<f64>();
    BAR_ORDER.into_iter().filter(|&state| counts[state] > 0).scan(0.0, move |start, state| {
        let share = weight(state) * scale;
        *start += share;
        Some((state, *start - share, share))
    })
}

pub(super) fn describe(counts: &Counts) -> String {
    let present = BAR_ORDER.into_iter().filter(|&state| counts[state] > 0);
    present.map(|state| format!("{} {state}", number(counts[state]))).collect::<Vec<_>>().join(", ")
}

pub(super) fn percent(value: f64) -> String {
    format!("{value:.2}%")
}

/// A bar of tasks by state, and how many are final.
pub(super) fn progress(counts: &Counts) -> Markup {
    html! {
        div.progress title=(describe(counts)) {
            svg.bar role="img" aria-label=(describe(counts)) {
                @for (state, start, width) in shares(counts, 100.0) {
                    rect class={ "s-" (state) } x=(percent(start)) width=(percent(width)) height="100%" {}
                }
            }
            span { (compact(counts.total() - counts.unfinished())) " / " (compact(counts.total())) }
        }
    }
}

/// A bar of how much of a capacity is in use.
pub(super) fn usage(used: u32, capacity: u32) -> Markup {
    let fraction = f64::from(used) / f64::from(capacity.max(used).max(1));
    share(fraction, html! { (number(used.into())) " / " (number(capacity.into())) })
}

/// A bar that is filled to a fraction, with its words.
pub(super) fn share(fraction: f64, label: Markup) -> Markup {
    html! {
        div.progress {
            svg.bar aria-hidden="true" { rect.s-running width=(percent(100.0 * fraction)) height="100%" {} }
            span { (label) }
        }
    }
}

/// `name=value` for each entry.
pub(super) fn pairs(entries: &BTreeMap<String, impl Display>) -> impl Iterator<Item = String> {
    entries.iter().map(|(name, value)| format!("{name}={value}"))
}

pub(super) fn tags(texts: impl IntoIterator<Item = impl Render>) -> Markup {
    html! { div.tags { @for text in texts { span.tag { (text) } } } }
}

pub(super) fn relative(time: Timestamp, now: Timestamp) -> Markup {
    html! {
        time datetime=(time) title=(time) {
            @if time > now { "in " (rough(time.since(now))) } @else { (rough(now.since(time))) " ago" }
        }
    }
}

/// A date and time in UTC, which the page's script turns into the reader's own.
pub(super) fn moment(time: Timestamp) -> Markup {
    let text = time.to_string();
    html! { time datetime=(text) title=(text) data-local="full" { (text[..10]) " " (text[11..19]) " UTC" } }
}

/// The same for an hour and minute.
pub(super) fn clock(time: Timestamp) -> Markup {
    let text = time.to_string();
    html! { time datetime=(text) data-local="clock" { (text[11..16]) " UTC" } }
}

/// How long something took, or has taken so far.
pub(super) fn lasted(start: Timestamp, end: Option<Timestamp>, now: Timestamp) -> String {
    span(
        end.map_or_else(
            || std::time::Duration::from_secs(now.since(start).as_secs()),
            |end| end.since(start),
        ),
    )
}
