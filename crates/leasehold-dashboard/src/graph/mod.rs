//! A job as a graph, with one box for each step however many tasks it has.

mod layout;

use leasehold_api::Trigger;
use leasehold_model::{TaskState, Timestamp};
use maud::{Markup, html};

use self::layout::BOX_HEIGHT;
use super::steps::StepView;
use super::widgets::{describe, shares};
use super::words::{abridge, columns, compact};

/// A wider graph scrolls, since its text would be too small if it shrank to fit.
const WIDEST_TO_SHRINK: f64 = 1400.0;
/// How many columns of a terminal a name may take up in its box.
const NAME_COLUMNS: usize = 40;
/// A box has room for this many, however short its name is.
const LEAST_COLUMNS: usize = 16;
const COLUMN_WIDTH: f64 = 8.0;
const PADDING: f64 = 12.0;

/// Nothing, if it has too many edges to draw. It opens at the step with the position `opening`.
pub(super) fn draw(steps: &[StepView<'_>], opening: Option<usize>, now: Timestamp) -> Option<Markup> {
    let widths: Vec<f64> = steps.iter().map(|view| width_for(&view.step.name)).collect();
    let layout = layout::arrange(&needs(steps), &widths)?;
    let is_met = |from: usize| steps[from].step.has_passed;
    Some(html! {
        div.scroll.canvas tabindex="0" role="group" aria-label="The job's graph" {
            svg.graph.shrinks[layout.width <= WIDEST_TO_SHRINK] width=(layout.width) height=(layout.height)
                viewBox={ "0 0 " (layout.width) " " (layout.height) } {
                @for (from, to, path) in &layout.edges {
                    @let is_cleanup = steps[*to].step.trigger == Trigger::Cleanup;
                    @let is_chain = steps[*to].step.rules.follows == Some(*from as u32);
                    path.edge.otherwise[is_cleanup].chain[is_chain].met[is_met(*from) && !is_cleanup] d=(path) {}
                }
                @for (position, (step, &(x, y, width))) in steps.iter().zip(&layout.boxes).enumerate() {
                    g class={ "s-" (step.state) } transform={ "translate(" (x) " " (y) ")" }
                        data-opening[opening == Some(position)] {
                        @match &step.link {
                            Some(link) => a href=(link) aria-current=[step.is_chosen.then_some("true")] {
                                (node(step, steps, width, now))
                            },
                            None => (node(step, steps, width, now)),
                        }
                    }
                }
            }
        }
    })
}

/// Cleanup needs every step, which would bury the graph, so it hangs from the last ones, as commit does.
fn needs(steps: &[StepView<'_>]) -> Vec<Vec<usize>> {
    let waits_for =
        |view: &StepView<'_>| view.step.waits_for.iter().map(|&need| need as usize).collect::<Vec<_>>();
    let ordinary = steps.iter().take_while(|view| matches!(view.step.trigger, Trigger::Needs(_)));
    let mut needs: Vec<_> = ordinary.map(waits_for).collect();
    let mut is_last = vec![true; needs.len()];
    needs.iter().flatten().for_each(|&need| is_last[need] = false);
    needs.resize(steps.len(), (0..is_last.len()).filter(|&step| is_last[step]).collect());
    needs
}

fn width_for(name: &str) -> f64 {
    // The icon and the margins take as much as five columns.
    (columns(name).clamp(LEAST_COLUMNS, NAME_COLUMNS) + 5) as f64 * COLUMN_WIDTH
}

fn node(view: &StepView<'_>, steps: &[StepView<'_>], width: f64, now: Timestamp) -> Markup {
    let (name, counts) = (&view.step.name, &view.tasks.counts);
    let has_bar = view.fans_out() && counts.total() > 0;
    let lift = if has_bar { 3.0 } else { 0.0 };
    html! {
        title { (name) ": " @if has_bar { (describe(counts)) } @else { (view.state) } (rules(view, steps)) }
        @if view.fans_out() { rect.box x="5" y="-5" width=(width) height=(BOX_HEIGHT) rx="9" {} }
        rect.box.front width=(width) height=(BOX_HEIGHT) rx="9" {}
        use.icon href={ "#i-" (view.state) } x=(PADDING) y=(11.0 - lift) width="16" height="16" {}
        // A name in wide letters is cut at the edge of this.
        svg width=(width - 6.0) height=(BOX_HEIGHT) {
            text.name x="35" y=(23.5 - lift) { (abridge(name, NAME_COLUMNS)) }
        }
        text.note x="35" y=(41.5 - 1.5 * lift) { (note(view, now)) }
        @for (state, start, share) in shares(counts, width - 2.0 * PADDING).filter(|_| has_bar) {
            rect class={ "share s-" (state) } x=(format!("{:.1}", PADDING + start)) y=(BOX_HEIGHT - 12.0)
                width=(format!("{share:.1}")) height="4" {}
        }
    }
}

/// What the job file says of a step's items, to follow its state.
fn rules(view: &StepView<'_>, steps: &[StepView<'_>]) -> String {
    let rules = view.step.rules;
    let earlier = rules.follows.and_then(|earlier| steps.get(earlier as usize));
    let parts = [
        earlier.map(|earlier| format!("; each item follows {}", earlier.step.name)),
        rules.parallel.map(|most| format!("; parallel: {most}")),
        rules.may_fail.map(|allowance| format!("; may_fail: {allowance}")),
        view.step.has_condition.then(|| "; it has an if".into()),
    ];
    parts.into_iter().flatten().collect()
}

fn note(view: &StepView<'_>, now: Timestamp) -> String {
    let counts = &view.tasks.counts;
    let of_all = |count: u64, word: &str| format!("{} of {} {word}", compact(count), compact(counts.total()));
    match (counts.total(), view.state, view.step.trigger) {
        (0, TaskState::Waiting, Trigger::Commit) => "if all succeed".into(),
        (0, TaskState::Waiting, Trigger::Cleanup) => "if the job fails".into(),
        (0, TaskState::Waiting, _) => "awaits its list".into(),
        (0, TaskState::Succeeded, _) => "an empty list".into(),
        (1.., TaskState::Failed, _) if view.step.has_passed && view.fans_out() => {
            format!("{} failed, allowed", compact(counts[TaskState::Failed]))
        }
        (1.., TaskState::Failed, _) if view.step.has_passed => "failed, allowed".into(),
        (1.., TaskState::Skipped, _) if view.step.has_passed && !view.fans_out() => "left out".into(),
        (1.., state @ (TaskState::Failed | TaskState::Cancelled | TaskState::Skipped), _)
            if view.fans_out() =>
        {
            of_all(counts[state], state.as_str())
        }
        (1.., ..) if view.fans_out() => of_all(counts[TaskState::Succeeded], "done"),
        (_, state, _) => {
            view.running.describe(now).map_or(state.to_string(), |time| format!("{state} · {time}"))
        }
    }
}
