//! One job: its graph, its timeline and its tasks.

use leasehold_api::{JobStanding, Rule, TaskQuery, Trigger};
use leasehold_model::{Job, JobState, Refusal, TaskState};
use maud::{Markup, Render, html};

use super::{Page, ROWS, cause, fact, fired_by, jobs, messages, params, tasks};
use crate::address::{self, Address};
use crate::button::Button;
use crate::running::Running;
use crate::steps::{self, StepView};
use crate::visit::Visit;
use crate::widgets::{badge, empty, lasted, moment, notice, pairs, progress, relative, tags};
use crate::words::{counted, shorten};
use crate::{graph, pager, timeline, waits};

/// A job of more steps is only listed. A fan-out is one step.
const DRAWN_STEPS: usize = 200;
/// How much of an entry of `meta` is shown.
const META_CHARACTERS: usize = 1024;

pub(super) async fn page(visit: &Visit<'_>, id: &str) -> Result<Page, Refusal> {
    let id = address::id("job", id)?;
    let standing = visit.api.job_standing(visit.principal, id).await?;
    let job = &standing.job;
    let found = visit.api.job_steps(visit.principal, id, DRAWN_STEPS).await?;
    let steps = steps::views(job, &found.given, visit.address.get("step")?);
    let cause = cause::find(visit, &standing, &steps).await?;
    let opening = steps::of_interest(&steps, cause.first.as_ref().map(|task| task.id));
    let (name, count) = (jobs::name(job), found.count.map(|count| counted(count as u64, "step")));

    let content = html! {
        div.heading {
            div {
                nav.crumbs aria-label="Path" { a href="/ui/jobs" { "Jobs" } span.id { (id) } }
                div.title { h1 { bdi { (name) } } (badge(jobs::standing(&standing))) }
            }
            @if visit.may(Rule::Submit) { div.actions { (buttons(&standing, &steps)) } }
        }
        @if jobs::is_stopping(&standing) {
            div #stopping {
                (notice("warning", "Cancelled", "It ends once its tasks have stopped and any cleanup has run."))
            }
        }
        @if let Some(error) = &job.error {
            div #error { (notice("failed", &error.code.replace('_', " "), &error.message)) }
        }
        (cause.render(job))
        (messages::approvals(visit, job, &steps).await?)
        (facts(visit, job, &steps))
        (params::card(&job.params, visit.may(Rule::Submit).then(|| again(job))))
        section #graph .card {
            header { h2 { "Graph" } @if let Some(count) = count { span.aside { (count) } } }
            (graph::draw(&steps, opening, visit.now).unwrap_or_else(|| {
                let text = "This job has too many steps or edges. Its tasks are listed below.";
                empty("jobs", "Too large to draw", text, None)
            }))
        }
        @if let Some(why) = waits::of_job(visit, job).await { (waits::banner(&why)) }
        @if !steps.is_empty() {
            section #timeline .card {
                header { h2 { "Timeline" } }
                (timeline::draw(job, &steps, opening, visit.now))
            }
        }
        (members(visit, job, steps.iter().find(|step| step.is_chosen)).await?)
    };
    Ok(Page::new(name, content))
}

fn buttons(standing: &JobStanding, steps: &[StepView<'_>]) -> Markup {
    let (job, route) = (&standing.job, format!("/v1/jobs/{}", standing.job.id));
    let is_cleaning_up = steps.iter().any(|view| {
        view.step.trigger == Trigger::Cleanup && matches!(view.state, TaskState::Ready | TaskState::Running)
    });
    match job.state {
        // A cancel would change nothing.
        JobState::Running if standing.is_cancelled || is_cleaning_up => Markup::default(),
        JobState::Running => Button::new("Cancel job", route + "/cancel", "The job is cancelled.")
            .unless("running", "The job is ending: nothing more starts but its cleanup, if it has one.")
            .unless_ended()
            .asking(format!(
                "Cancel the job {}? Its running tasks are stopped, and then its cleanup runs, if it has one.",
                jobs::name(job)
            ))
            .render(),
        JobState::Succeeded => html! {
            @if job.counts[TaskState::Failed] > 0 {
                (Button::new("Retry what failed", route + "/retry", "What had failed runs again."))
            }
            @if job.params.is_empty() { (again(job)) }
        },
        _ => Button::new("Retry job", route + "/retry", "What had not succeeded runs again.").render(),
    }
}

fn again(job: &Job) -> Button {
    Button::new("Run again", format!("/v1/jobs/{}/again", job.id), "A new job is submitted.")
        .asking(format!("Submit a new job like {}? All its tasks run.", jobs::name(job)))
        .opening_the_job()
}

fn facts(visit: &Visit<'_>, job: &Job, steps: &[StepView<'_>]) -> Markup {
    let running = Running::together(steps.iter().map(|view| &view.running));
    html! {
        dl #facts .card.facts {
            (fact("Submitted", moment(job.submitted_at)))
            @if let Some(time) = job.deadline_at.filter(|_| !job.is_final()) {
                (fact("Deadline", html! { (moment(time)) " (" (relative(time, visit.now)) ")" }))
            }
            @if let Some(time) = job.finished_at { (fact("Finished", moment(time))) }
            (fact("Elapsed", lasted(job.submitted_at, job.finished_at, visit.now)))
            @if let Some(time) = running.describe(visit.now) { (fact("Running time", time)) }
            (fact(
                "Tenant",
                html! {
                    a href=(Address::new("/ui/jobs").with("tenant", Some(&job.tenant))) { (job.tenant) }
                },
            ))
            (fired_by(job.schedule.as_deref(), &job.tenant))
            @if let Some(key) = &job.key { (fact("Key", key)) }
            @if let Some(serial) = &job.serial { (fact("Serial", serial)) }
            @if let Some(id) = &job.trace_id { (fact("Trace", id)) }
            @if !job.meta.is_empty() { (fact("Meta", tags(pairs(&job.meta).map(|pair| shorten(&pair, META_CHARACTERS).into_owned())))) }
            div.wide { dt { "Tasks" } dd { (progress(&job.counts)) } }
        }
    }
}

async fn members(visit: &Visit<'_>, job: &Job, step: Option<&StepView<'_>>) -> Result<Markup, Refusal> {
    let address = &visit.address.at("tasks");
    let counts = step.map_or(&job.counts, |step| &step.tasks.counts);
    let within = step.map(|step| step.tasks.tasks.clone());
    let query =
        TaskQuery { job: Some(job.id), states: address.words("state")?, within, ..TaskQuery::default() };
    let listed = visit.api.list_tasks(visit.principal, query, visit.paging(ROWS)).await?;
    let (tasks, next) = (listed.items, listed.next);
    Ok(html! {
        section #tasks .card {
            header {
                h2 {
                    "Tasks"
                    @if let Some(step) = step {
                        " of " bdi { (step.step.name) }
                        " " a.unit href=(address.without("step")) { "Show all steps" }
                    }
                }
                (tasks::states(address, Some(counts)))
            }
            @if tasks.is_empty() {
                (empty(
                    "tasks",
                    "No tasks match",
                    html! { a href=(address.without("state").without("step")) { "Show all of this job's" } },
                    None,
                ))
            } @else {
                (tasks::table(visit, &tasks, false))
            }
            (pager::links(address, next, pager::BY_TIME))
        }
    })
}
