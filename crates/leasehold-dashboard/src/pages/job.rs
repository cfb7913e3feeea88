//! One job: its graph, its timeline and its tasks.

use std::time::Duration;

use leasehold_api::{Paging, Rule, TaskQuery};
use leasehold_model::{Job, JobId, JobState, Refusal, TaskState};
use maud::{Markup, html};

use super::{Page, ROWS, fact, fired_by, jobs, reason, tasks};
use crate::address::{self, Address};
use crate::steps::{self, StepView};
use crate::visit::Visit;
use crate::widgets::{action, badge, empty, lasted, moment, notice, pager, pairs, progress, tags};
use crate::words::{counted, shorten};
use crate::{graph, timeline};

/// A job of more steps is only listed. A fan-out is one step.
const DRAWN_STEPS: usize = 200;
/// How much of an entry of `meta` is shown.
const META_CHARACTERS: usize = 1024;

pub(super) async fn page(visit: &Visit<'_>, id: &str) -> Result<Page, Refusal> {
    let id: JobId = id.parse().map_err(|_| Refusal::no_such("job", id))?;
    let job = visit.api.show_job(visit.principal, id, Duration::ZERO).await?;
    let found = visit.api.job_steps(visit.principal, id, DRAWN_STEPS).await?;
    let steps = steps::views(&job, &found.given, visit.address.get("step")?);
    // While some task runs, the job is not waiting.
    let is_stalled = job.state == JobState::Running && job.counts[TaskState::Running] == 0;
    let why = if is_stalled { visit.api.explain_job(visit.principal, id).await.ok() } else { None };
    let (name, count) = (jobs::name(&job), found.count.map(|count| counted(count as u64, "step")));

    let content = html! {
        div.heading {
            div {
                nav.crumbs aria-label="Path" { a href="/ui/jobs" { "Jobs" } span.id { (id) } }
                div.title { h1 { bdi { (name) } } (badge(job.state.as_str())) }
            }
            @if visit.may(Rule::Submit) { div.actions { (buttons(&job)) } }
        }
        (failure(visit, &job).await?)
        (facts(visit, &job))
        section #graph .card {
            header { h2 { "Graph" } @if let Some(count) = count { span.aside { (count) } } }
            (graph::draw(&steps, visit.now).unwrap_or_else(|| {
                let text = "This job has too many steps or edges. Its tasks are listed below.";
                empty("jobs", "Too large to draw", text, None)
            }))
        }
        @if let Some(why) = &why { (reason(why)) }
        @if !steps.is_empty() {
            section #timeline .card { header { h2 { "Timeline" } } (timeline::draw(&job, &steps, visit.now)) }
        }
        (members(visit, &job, steps.iter().find(|step| step.is_chosen)).await?)
    };
    Ok(Page::new(name, content))
}

fn buttons(job: &Job) -> Markup {
    let question = format!(
        "Cancel the job {}? Its running tasks are stopped, and then its cleanup runs, if it has one.",
        jobs::name(job)
    );
    match job.state {
        JobState::Running => action(
            "Cancel job",
            format!("/v1/jobs/{}/cancel", job.id),
            "The job is being cancelled.",
            Some(&question),
        ),
        JobState::Succeeded => Markup::default(),
        _ => action(
            "Retry job",
            format!("/v1/jobs/{}/retry", job.id),
            "What had not succeeded runs again.",
            None,
        ),
    }
}

/// The error of the last task that has failed, which is what the reader came for.
async fn failure(visit: &Visit<'_>, job: &Job) -> Result<Markup, Refusal> {
    let failed = job.counts[TaskState::Failed];
    let mut task = None;
    if failed > 0 {
        let query = TaskQuery { job: Some(job.id), state: Some(TaskState::Failed), ..TaskQuery::default() };
        task = visit.api.list_tasks(visit.principal, query, Paging::first(1)).await?.items.pop();
    }
    Ok(html! {
        @if let Some(task) = task {
            div #failure {
                (notice("failed", &format!("{} failed", counted(failed, "task")), html! {
                    a href=(address::task(task.id)) { bdi { (tasks::name(&task)) } }
                    @if let Some(error) = &task.error { ": " (error.message) }
                }))
            }
        }
    })
}

fn facts(visit: &Visit<'_>, job: &Job) -> Markup {
    html! {
        dl #facts .card.facts {
            (fact("Submitted", moment(job.submitted_at)))
            @if let Some(time) = job.finished_at { (fact("Finished", moment(time))) }
            (fact("Duration", lasted(job.submitted_at, job.finished_at, visit.now)))
            (fact(
                "Tenant",
                html! {
                    a href=(Address::new("/ui/jobs").with("tenant", Some(&job.tenant))) { (job.tenant) }
                },
            ))
            (fired_by(job.schedule.as_deref(), &job.tenant))
            @if let Some(key) = &job.key { (fact("Key", key)) }
            @if !job.meta.is_empty() { (fact("Meta", tags(pairs(&job.meta).map(|pair| shorten(&pair, META_CHARACTERS).into_owned())))) }
            div.wide { dt { "Tasks" } dd { (progress(&job.counts)) } }
        }
    }
}

async fn members(visit: &Visit<'_>, job: &Job, step: Option<&StepView<'_>>) -> Result<Markup, Refusal> {
    let address = &visit.address.at("tasks");
    let counts = step.map_or(&job.counts, |step| &step.tasks.counts);
    let within = step.map(|step| step.tasks.tasks.clone());
    let query = TaskQuery { job: Some(job.id), state: address.get("state")?, within, ..TaskQuery::default() };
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
            (pager(address, next, ["Newest", "Older"]))
        }
    })
}
