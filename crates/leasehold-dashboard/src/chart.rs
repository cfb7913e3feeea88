//! The charts of throughput and backlog.

use std::time::Duration;

use leasehold_model::{TaskState, format_duration};
use maud::{Markup, html};

use super::history::{BACKLOG, FINISHED, Series};
use super::widgets::clock;
use super::words::{compact, number};

/// The drawing's height in its own units. Each bucket is one unit wide.
const HEIGHT: f64 = 100.0;

/// Columns of the tasks that finished in each bucket.
pub(super) fn throughput(series: &Series) -> Markup {
    let values: Vec<_> = series.buckets.iter().map(|bucket| bucket.map(|reading| reading.finished)).collect();
    let totals = std::array::from_fn(|state| values.iter().flatten().map(|tasks| tasks[state]).sum());
    let chart = Chart::new(series, FINISHED, values);
    let columns = |layer: usize| -> String {
        let bands = chart.bands(layer).filter(|(_, low, high)| low != high);
        bands.map(|(x, low, high)| format!("M{x}.14 {low:.1}V{high:.1}h.72V{low:.1}z")).collect()
    };
    let shapes = html! {
        @for (layer, state) in FINISHED.iter().enumerate() {
            path class={ "columns s-" (state) } d=(columns(layer)) {}
        }
    };
    chart.card("Throughput", &format!("finished every {}", format_duration(series.width)), totals, shapes)
}

/// Stacked areas of the unfinished tasks. `now` goes into the legend.
pub(super) fn backlog(series: &Series, now: [u64; 3]) -> Markup {
    let values = series.buckets.iter().map(|bucket| bucket.map(|reading| reading.backlog)).collect();
    let chart = Chart::new(series, BACKLOG, values);
    let shapes = html! {
        // The lowest layer comes last, so that its outline is not hidden by those of empty ones.
        @for (layer, state) in BACKLOG.iter().enumerate().rev() {
            @let bands: Vec<_> = chart.bands(layer).collect();
            @if let (Some(first), Some(last)) = (bands.first(), bands.last()) {
                @let top: String = bands.iter().map(|(x, _, high)| format!("L{x}.5 {high:.1}")).collect();
                @let top = format!("M{} {:.1}{top}H{}", first.0, first.2, last.0 + 1);
                @let bottom: String = bands.iter().rev().map(|(x, low, _)| format!("L{x}.5 {low:.1}")).collect();
                path class={ "area s-" (state) } d={ (top) "V" (last.1) (bottom) "H" (first.0) "z" } {}
                path class={ "outline s-" (state) } d=(top) {}
            }
        }
    };
    chart.card("Backlog", "unfinished tasks", now, shapes)
}

struct Chart<'a> {
    series: &'a Series,
    states: [TaskState; 3],
    values: Vec<Option<[u64; 3]>>,
    /// The value at the top.
    top: u64,
}

/// The least round number that holds `most` and has a round half.
fn round_up(most: u64) -> u64 {
    let mut steps = (0..18).flat_map(|power| [2, 4, 6, 8, 10].map(|step| step * 10_u64.pow(power)));
    steps.find(|step| *step >= most).unwrap_or(most)
}

impl<'a> Chart<'a> {
    fn new(series: &'a Series, states: [TaskState; 3], values: Vec<Option<[u64; 3]>>) -> Self {
        let most = values.iter().flatten().map(|tasks| tasks.iter().sum()).max().unwrap_or(0);
        Self { series, states, values, top: round_up(most) }
    }

    /// For each bucket that is known, its place and the lower and upper edge of a layer.
    fn bands(&self, layer: usize) -> impl Iterator<Item = (usize, f64, f64)> {
        let y = |tasks: &[u64]| HEIGHT * (1.0 - tasks.iter().sum::<u64>() as f64 / self.top as f64);
        let known = self.values.iter().enumerate().filter_map(|(x, tasks)| Some((x, (*tasks)?)));
        known.map(move |(x, tasks)| (x, y(&tasks[..layer]), y(&tasks[..=layer])))
    }

    fn describe(&self, tasks: [u64; 3]) -> String {
        let parts = self.states.iter().zip(tasks).map(|(state, count)| format!("{} {state}", number(count)));
        parts.collect::<Vec<_>>().join(", ")
    }

    fn card(&self, title: &str, unit: &str, legend: [u64; 3], shapes: Markup) -> Markup {
        let count = self.values.len();
        let span: Duration = self.series.width * count as u32;
        html! {
            section.card {
                header {
                    h2 { (title) " " span.unit { (unit) } }
                    div.aside.legend {
                        @for (state, tasks) in self.states.iter().zip(legend) {
                            span class={ "s-" (state) } { b { (compact(tasks)) } (state) }
                        }
                    }
                }
                div.chart {
                    div.scale aria-hidden="true" {
                        @for value in [self.top, self.top / 2, 0] { span { (compact(value)) } }
                    }
                    svg viewBox={ "0 0 " (count) " " (HEIGHT) } preserveAspectRatio="none" role="img"
                        aria-label={ (title) " over " (format_duration(span)) ": " (self.describe(legend)) } {
                        @let unknown = self.values.iter().take_while(|tasks| tasks.is_none()).count();
                        rect.unknown width=(unknown) height=(HEIGHT) {}
                        path.grid d={ @for y in [0.0, HEIGHT / 2.0, HEIGHT] { "M0 " (y) "H" (count) } } {}
                        (shapes)
                        @for (x, tasks) in self.values.iter().enumerate() {
                            @if let Some(tasks) = tasks.filter(|tasks| *tasks != [0; 3]) {
                                rect.probe x=(x) width="1" height=(HEIGHT) {
                                    title { (self.describe(tasks)) }
                                }
                            }
                        }
                    }
                    @if self.values.iter().all(Option::is_none) {
                        p.calm { "Waiting for the first sample" }
                    } @else if self.values.iter().flatten().all(|tasks| *tasks == [0; 3]) {
                        p.calm { "No tasks in this time" }
                    }
                    @if let Some(time) = self.series.begins { p.begins { "History begins at " (clock(time)) } }
                    div.times aria-hidden="true" {
                        @for fifth in 0..5 { (clock(self.series.start + span * fifth / 5)) }
                        span { "now" }
                    }
                }
            }
        }
    }
}
