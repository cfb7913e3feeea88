//! The list of jobs.

use leasehold_api::{JobQuery, JobStanding};
use leasehold_model::{Job, JobState, Refusal};
use maud::{Markup, html};

use super::{Page, ROWS, fields, search};
use crate::visit::Visit;
use crate::widgets::{badge, choice, empty, filters, heading, lasted, progress, relative};
use crate::{address, hint, pager, waits};

const FIELDS: &[(&str, &str)] = &[
    ("name", "Name"),
    ("key", "Key"),
    ("meta", "Meta, as a=b"),
    ("schedule", "Schedule"),
    ("since", "Since, like 2h"),
    ("until", "Until"),
];

pub(super) async fn page(visit: &Visit<'_>) -> Result<Page, Refusal> {
    let address = visit.address;
    let (states, key) = (address.words("state")?, address.text("key").map(Into::into));
    let query = JobQuery {
        states: states.clone(),
        criteria: search::criteria(visit)?,
        key,
        tenant: visit.named_tenant(),
    };
    let listed = visit.api.list_job_standings(visit.principal, query, visit.paging(ROWS)).await?;
    let (jobs, next) = (listed.items, listed.next);
    let content = html! {
        (heading("Jobs", filters(address, &fields(visit, FIELDS))))
        section.card {
            header {
                nav.choices aria-label="State" {
                    (choice(address.without("state"), states.is_empty(), "all", None))
                    @for &other in JobState::ALL {
                        (choice(
                            address.with("state", Some(other)),
                            states.contains(&other),
                            other.as_str(),
                            None,
                        ))
                    }
                }
            }
            @if !jobs.is_empty() {
                (table(visit, &jobs))
            } @else if address.has_query() {
                (search::nothing_found("jobs", "/ui/jobs", next.is_some()))
            } @else {
                (empty(
                    "jobs",
                    "No jobs yet",
                    "A job is a graph of tasks, described in a YAML or JSON file.",
                    Some(hint::JOB.render(visit)),
                ))
            }
            (pager::links(address, next, pager::BY_TIME))
        }
    };
    Ok(Page::new("Jobs", content))
}

pub(super) fn table(visit: &Visit<'_>, jobs: &[JobStanding]) -> Markup {
    let shows_tenant = visit.principal.tenant().is_none();
    html! {
        div.scroll data-key="rows" { table {
            thead { tr {
                th { "State" } th { "Job" } th.minor { "Id" } @if shows_tenant { th.minor { "Tenant" } }
                th { "Tasks" } th.number.extra { "Submitted" } th.number.extra { "Elapsed" }
            } }
            tbody {
                @for row in jobs {
                    @let job = &row.job;
                    tr data-key=(job.id) {
                        td.fit { (badge(standing(row))) }
                        td.lead { a href=(address::job(job.id)) { bdi { (name(job)) } } }
                        td.id.minor { (job.id) }
                        @if shows_tenant { td.label.minor { bdi { (job.tenant) } } }
                        td.meter { (progress(&job.counts)) }
                        td.number.soft.extra { (relative(job.submitted_at, visit.now)) }
                        td.number.extra { (lasted(job.submitted_at, job.finished_at, visit.now)) }
                    }
                }
            }
        } }
    }
}

pub(super) fn is_stopping(JobStanding { job, is_cancelled }: &JobStanding) -> bool {
    job.state == JobState::Running && *is_cancelled
}

/// The state, or a truer word for a job that is `running`.
pub(super) fn standing(standing: &JobStanding) -> &'static str {
    if is_stopping(standing) {
        "stopping"
    } else if waits::is_stalled(&standing.job) {
        "waiting"
    } else {
        standing.job.state.as_str()
    }
}

pub(super) fn name(job: &Job) -> String {
    job.name.clone().unwrap_or_else(|| job.id.to_string())
}
