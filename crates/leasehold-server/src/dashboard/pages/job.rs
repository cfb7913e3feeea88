//! One job: its graph, its timeline and its tasks.

use leasehold_model::{Job, JobId, JobState, Refusal, TaskState};
use leasehold_record::{Firing, JobSummary};
use leasehold_store::TaskFilter;
use maud::{Markup, html};

use super::{Page, ROWS, fact, fired_by, first_rows, jobs, reason, tasks};
use crate::access::Rule;
use crate::dashboard::address::{self, Address};
use crate::dashboard::steps::{self, StepView};
use crate::dashboard::widgets::{action, badge, empty, lasted, moment, notice, pager, pairs, progress, tags};
use crate::dashboard::words::counted;
use crate::dashboard::{Visit, graph, timeline};
use crate::http::Refused;

/// A job of more steps is only listed. A fan-out is one step.
const DRAWN_STEPS: usize = 200;

pub(super) async fn page(visit: &Visit<'_>, id: &str) -> Result<Page, Refused> {
    let (store, missing) = (&visit.app.store, || Refusal::no_such("job", id));
    let id: JobId = id.parse().map_err(|_| missing())?;
    let job = store.job(id).await?.filter(|job| visit.principal.sees(&job.tenant));
    let job = job.map(JobSummary::into_view).ok_or_else(missing)?;
    let found = store.job_steps(id, DRAWN_STEPS).await?.ok_or_else(missing)?;
    let steps = steps::views(
        &job,
        &found.plan,
        found.steps.as_deref().unwrap_or_default(),
        visit.address.get("step")?,
    );
    // While some task runs, the job is not waiting.
    let is_stalled = job.state == JobState::Running && job.counts[TaskState::Running] == 0;
    let why =
        if is_stalled { crate::http::explain_job(visit.app, visit.principal, id).await.ok() } else { None };
    let (name, count) = (jobs::name(&job), counted(found.plan.steps.len() as u64, "step"));

    let content = html! {
        div.heading {
            div {
                nav.crumbs aria-label="Path" { a href="/ui/jobs" { "Jobs" } span.id { (id) } }
                div.title { h1 { bdi { (name) } } (badge(job.state.as_str())) }
            }
            @if visit.may(Rule::Submit) { div.actions { (buttons(&job)) } }
        }
        (failure(visit, &job).await?)
        (facts(visit, &job, found.firing.as_deref()))
        section #graph .card {
            header { h2 { "Graph" } span.aside { (count) } }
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
async fn failure(visit: &Visit<'_>, job: &Job) -> Result<Markup, Refused> {
    let failed = job.counts[TaskState::Failed];
    let filter =
        TaskFilter { job: Some(job.id), state: Some(TaskState::Failed), limit: 1, ..TaskFilter::default() };
    let task = if failed > 0 { tasks::read(visit, filter).await?.pop() } else { None };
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

fn facts(visit: &Visit<'_>, job: &Job, firing: Option<&Firing>) -> Markup {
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
            (fired_by(firing, &job.tenant))
            @if let Some(key) = &job.key { (fact("Key", key)) }
            @if !job.meta.is_empty() { (fact("Meta", tags(pairs(&job.meta)))) }
            div.wide { dt { "Tasks" } dd { (progress(&job.counts)) } }
        }
    }
}

async fn members(visit: &Visit<'_>, job: &Job, step: Option<&StepView<'_>>) -> Result<Markup, Refused> {
    let address = &visit.address.at("tasks");
    let (range, counts) =
        step.map_or((0..u64::MAX, &job.counts), |step| (step.tasks.tasks.clone(), &step.tasks.counts));
    let before = address.get::<u64>("cursor")?.unwrap_or(u64::MAX).min(range.end);
    let filter = TaskFilter {
        job: Some(job.id),
        state: address.get("state")?,
        before: Some(before),
        limit: ROWS + 1,
        ..TaskFilter::default()
    };
    let mut tasks = tasks::read(visit, filter).await?;
    tasks.retain(|task| range.contains(&task.id.seq()));
    let next = first_rows(&mut tasks, |task| task.id.seq());
    Ok(html! {
        section #tasks .card {
            header {
                h2 {
                    "Tasks"
                    @if let Some(step) = step {
                        " of " bdi { (step.step.name()) }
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
