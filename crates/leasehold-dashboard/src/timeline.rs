//! A job as a timeline: a lane for each step, with a bar for each attempt.

use std::time::Duration;

use leasehold_api::StepTask;
use leasehold_model::{Job, TaskState, Timestamp};
use maud::{Markup, html};

use super::address;
use super::steps::StepView;
use super::widgets::{describe, icon, lasted, percent, tone};
use super::words::{number, span};

/// The lanes that all the fan-outs of a job share for their single tasks.
const TASK_LANES: usize = 128;
/// The most attempts in a lane. They are the latest.
const BARS: usize = 12;

struct Axis {
    start: Timestamp,
    length: Duration,
    tick: Duration,
    now: Timestamp,
}

pub(super) fn draw(job: &Job, steps: &[StepView<'_>], now: Timestamp) -> Markup {
    let axis = Axis::new(job.submitted_at, job.finished_at.unwrap_or(now), now);
    let lanes_each = TASK_LANES / steps.iter().filter(|view| view.fans_out()).count().max(1);
    html! {
        div.scroll.timeline tabindex="0" role="group" aria-label="The job's timeline" {
            div.lane.axis aria-hidden="true" {
                span {}
                svg { @for (offset, x) in axis.ticks() { text x=(x) y="19" { (span(offset)) } } }
                span {}
            }
            @for view in steps {
                @match view.tasks.first.as_slice() {
                    [] => {}
                    [task] if !view.fans_out() => (axis.task_lane(&view.step.name, task)),
                    tasks => (axis.fan_out(view, &tasks[..tasks.len().min(lanes_each)])),
                }
            }
        }
    }
}

impl Axis {
    fn new(start: Timestamp, end: Timestamp, now: Timestamp) -> Self {
        let length = end.since(start).max(Duration::from_millis(1));
        let millis = [1, 2, 5, 10, 20, 50, 100, 200, 500].map(Duration::from_millis);
        let seconds = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200];
        let days = (0..24).map(|power| 86_400 << power);
        let mut ticks = millis.into_iter().chain(seconds.into_iter().chain(days).map(Duration::from_secs));
        Self { start, length, tick: ticks.find(|tick| *tick * 7 >= length).unwrap_or(length), now }
    }

    fn ticks(&self) -> impl Iterator<Item = (Duration, String)> {
        let offsets = (0..).map(|nth| self.tick * nth).take_while(|offset| *offset <= self.length);
        offsets.map(|offset| (offset, percent(self.place(self.start + offset))))
    }

    fn place(&self, time: Timestamp) -> f64 {
        100.0 * time.since(self.start).div_duration_f64(self.length).min(1.0)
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
        html! { svg { @for (_, x) in self.ticks() { line x1=(x) x2=(x) y2="100%" {} } (bars) } }
    }

    fn task_lane(&self, name: &str, task: &StepTask) -> Markup {
        let bars = html! {
            @for attempt in &task.attempts[task.attempts.len().saturating_sub(BARS)..] {
                @let word = attempt.outcome().map_or("running", |outcome| outcome.as_str());
                @let end = attempt.end.as_ref().map(|end| end.at);
                @let time = lasted(attempt.started_at, end, self.now);
                @let title = format!("Attempt {} on {}: {word}, {time}", attempt.number, attempt.worker);
                (self.bar(tone(word), attempt.started_at, end, &title))
            }
        };
        let ended = task.attempts.iter().filter_map(|attempt| Some(attempt.end.as_ref()?.at)).max();
        let end = ended.filter(|_| task.state.is_final());
        html! {
            div.lane data-key=(task.id) {
                a href=(address::task(task.id)) { (label(name, task.state)) }
                (self.track(bars))
                span.number {
                    @if let Some(first) = task.attempts.first() { (lasted(first.started_at, end, self.now)) }
                }
            }
        }
    }

    fn fan_out(&self, view: &StepView<'_>, shown: &[StepTask]) -> Markup {
        let (name, counts) = (&view.step.name, &view.tasks.counts);
        let bar = view
            .tasks
            .started_at
            .map(|start| self.bar(view.state.as_str(), start, view.ended_at(), &describe(counts)));
        html! {
            details data-key={ "step " (name) } {
                summary.lane {
                    span { (label(name, view.state)) span.soft { "×" (number(counts.total())) } }
                    (self.track(bar.unwrap_or_default()))
                    span.number { (view.duration(self.now).unwrap_or_default()) }
                }
                @for (index, task) in shown.iter().enumerate() {
                    (self.task_lane(&format!("{name}[{index}]"), task))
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
        bdi title=(name) { (name) }
    }
}
