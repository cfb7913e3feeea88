//! A job as a timeline: a lane for each step, with a bar for each attempt.

use std::ops::Range;
use std::time::Duration;

use leasehold_api::{StepAttempt, StepTask};
use leasehold_model::{Job, TaskState, Timestamp};
use maud::{Markup, html};

use super::address;
use super::running::Running;
use super::steps::StepView;
use super::widgets::{describe, icon, lasted, percent, tone};
use super::words::{number, span};

/// The lanes that all the fan-outs of a job share for their single tasks.
const TASK_LANES: usize = 128;
/// The most attempts in a lane. They are the latest.
const BARS: usize = 12;
/// The wait before a retry is left out if it is longer than this, and than all the time that the job ran.
const LONG_IDLE: Duration = Duration::from_secs(60);

struct Axis {
    start: Timestamp,
    /// The times that are left out.
    cuts: Vec<Range<Timestamp>>,
    length: Duration,
    tick: Duration,
    now: Timestamp,
}

/// It opens at the step with the position `opening`.
pub(super) fn draw(job: &Job, steps: &[StepView<'_>], opening: Option<usize>, now: Timestamp) -> Markup {
    let running = Running::together(steps.iter().map(|view| &view.running));
    let axis = Axis::new(job.submitted_at..job.finished_at.unwrap_or(now), &running, now);
    let lanes_each = TASK_LANES / steps.iter().filter(|view| view.fans_out()).count().max(1);
    html! {
        div.scroll.timeline tabindex="0" role="group" aria-label="The job's timeline" {
            div.lane.axis aria-hidden="true" {
                span {}
                svg { @for (offset, x) in axis.ticks() { text x=(x) y="19" { (span(offset)) } } }
                span {}
            }
            @for (position, view) in steps.iter().enumerate() {
                @let opens = opening == Some(position);
                @match view.tasks.first.as_slice() {
                    [] => {}
                    [task] if !view.fans_out() => (axis.task_lane(&view.step.name, task, opens)),
                    tasks => (axis.fan_out(view, &tasks[..tasks.len().min(lanes_each)], opens)),
                }
            }
        }
        @if !axis.cuts.is_empty() {
            footer {
                "Dashed lines stand for " (span(left_out(&axis.cuts, now))) " before a retry, in which nothing ran."
            }
        }
    }
}

/// How much of the time up to this one is cut.
fn left_out(cuts: &[Range<Timestamp>], time: Timestamp) -> Duration {
    cuts.iter().map(|cut| cut.end.min(time).since(cut.start)).sum()
}

impl Axis {
    fn new(Range { start, end }: Range<Timestamp>, running: &Running, now: Timestamp) -> Self {
        let long = running.total(now).max(LONG_IDLE);
        let retries = running.stretches.windows(2).filter(|pair| pair[1].is_retry);
        let waits = retries.filter_map(|pair| Some(pair[0].end?..pair[1].start));
        let cuts: Vec<_> = waits.filter(|wait| wait.end.since(wait.start) > long).take(BARS).collect();
        let length = end.since(start).saturating_sub(left_out(&cuts, end)).max(Duration::from_millis(1));
        let millis = [1, 2, 5, 10, 20, 50, 100, 200, 500].map(Duration::from_millis);
        let seconds = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200];
        let days = (0..24).map(|power| 86_400 << power);
        let mut ticks = millis.into_iter().chain(seconds.into_iter().chain(days).map(Duration::from_secs));
        Self { start, cuts, length, tick: ticks.find(|tick| *tick * 7 >= length).unwrap_or(length), now }
    }

    fn ticks(&self) -> impl Iterator<Item = (Duration, String)> {
        let offsets = (0..).map(|nth| self.tick * nth).take_while(|offset| *offset <= self.length);
        offsets.map(|offset| (offset, percent(100.0 * offset.div_duration_f64(self.length))))
    }

    fn place(&self, time: Timestamp) -> f64 {
        let offset = time.since(self.start).saturating_sub(left_out(&self.cuts, time));
        100.0 * offset.div_duration_f64(self.length).min(1.0)
    }

    fn bar(&self, tone: &str, start: Timestamp, end: Option<Timestamp>, title: &str) -> Markup {
        let (left, right) = (self.place(start), self.place(end.unwrap_or(self.now)));
        html! {
            rect class={ "s-" (tone) } x=(percent(left)) width=(percent((right - left).max(0.1)))
                y="9" height="10" rx="2" {
                title { (title) }
            }
        }
    }

    fn track(&self, bars: Markup) -> Markup {
        html! {
            svg {
                @for (_, x) in self.ticks() { line x1=(x) x2=(x) y2="100%" {} }
                (bars)
                @for x in self.cuts.iter().map(|cut| percent(self.place(cut.start))) {
                    line.cut x1=(x) x2=(x) y2="100%" {}
                }
            }
        }
    }

    fn task_lane(&self, name: &str, task: &StepTask, opens: bool) -> Markup {
        let bars = html! {
            @for attempt in &task.attempts[task.attempts.len().saturating_sub(BARS)..] {
                @let word = attempt.outcome().map_or("running", |outcome| outcome.as_str());
                @let end = attempt.end.as_ref().map(|end| end.at);
                @let time = lasted(attempt.started_at, end, self.now);
                @let title = format!("Attempt {} on {}: {word}, {time}", attempt.number, attempt.worker);
                (self.bar(tone(word), attempt.started_at, end, &title))
            }
        };
        let is_sampled = task.attempts.first().is_some_and(|first| first.number > 1);
        let running = Running::of(task.attempts.iter().map(StepAttempt::from), is_sampled);
        html! {
            div.lane data-key=(task.id) data-opening[opens] {
                a href=(address::task(task.id)) { (label(name, task.state)) }
                (self.track(bars))
                span.number { (running.describe(self.now).unwrap_or_default()) }
            }
        }
    }

    fn fan_out(&self, view: &StepView<'_>, shown: &[StepTask], opens: bool) -> Markup {
        let (name, counts) = (&view.step.name, &view.tasks.counts);
        // Many short stretches would make a heavy page, so the earliest of them are drawn as one.
        let stretches = &view.running.stretches;
        let (early, late) = stretches.split_at(stretches.len().saturating_sub(BARS));
        let early = early.first().zip(early.last()).map(|(first, last)| (first.start, last.end));
        let bars = html! {
            @for (start, end) in early.into_iter().chain(late.iter().map(|stretch| (stretch.start, stretch.end))) {
                (self.bar(view.state.as_str(), start, end, &describe(counts)))
            }
        };
        html! {
            details data-key={ "step " (name) } {
                summary.lane data-opening[opens] {
                    span { (label(name, view.state)) span.soft { "×" (number(counts.total())) } }
                    (self.track(bars))
                    span.number { (view.running.describe(self.now).unwrap_or_default()) }
                }
                @for (index, task) in shown.iter().enumerate() {
                    (self.task_lane(&format!("{name}[{index}]"), task, false))
                }
                @if (shown.len() as u64) < counts.total() {
                    p { a href=[&view.link] { "List all " (number(counts.total())) } }
                }
            }
        }
    }
}

fn label(name: &str, state: TaskState) -> Markup {
    html! {
        span class={ "mark s-" (state) } role="img" aria-label=(state) { (icon(state.as_str())) }
        bdi { (name) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::running::tests::{running, second};

    #[test]
    fn a_long_wait_for_a_retry_takes_no_room_and_one_for_a_worker_does() {
        let places = |number| {
            let running = running(&[(1, 0, Some(10)), (number, 990, Some(1000))], false);
            let axis = Axis::new(second(0)..second(1000), &running, second(2000));
            [10, 990, 1000].map(|time| axis.place(second(time)).round())
        };
        assert_eq!(places(2), [50.0, 50.0, 100.0]);
        assert_eq!(places(1), [1.0, 99.0, 100.0]);
    }
}
