//! The list of jobs.

use leasehold_api::JobQuery;
use leasehold_model::{Job, JobState, Refusal};
use maud::{Markup, html};

use super::{Page, ROWS, fields, no_match};
use crate::address;
use crate::visit::Visit;
use crate::widgets::{badge, choice, empty, filters, heading, lasted, pager, progress, relative};

pub(super) async fn page(visit: &Visit<'_>) -> Result<Page, Refusal> {
    let address = visit.address;
    let state = address.get("state")?;
    let query = JobQuery { state, tenant: visit.named_tenant() };
    let listed = visit.api.list_jobs(visit.principal, query, visit.paging(ROWS)).await?;
    let (jobs, next) = (listed.items, listed.next);
    let content = html! {
        (heading("Jobs", filters(address, &fields(visit, &[]))))
        section.card {
            header {
                nav.choices aria-label="State" {
                    (choice(address.without("state"), state.is_none(), "all", None))
                    @for &other in JobState::ALL {
                        (choice(
                            address.with("state", Some(other)),
                            state == Some(other),
                            other.as_str(),
                            None,
                        ))
                    }
                }
            }
            @if !jobs.is_empty() {
                (table(visit, &jobs))
            } @else if address.has_query() {
                (no_match("jobs", "/ui/jobs"))
            } @else {
                (empty(
                    "jobs",
                    "No jobs yet",
                    "A job is a graph of tasks, described in a YAML or JSON file.",
                    Some("leasehold submit job.yaml"),
                ))
            }
            (pager(address, next, ["Newest", "Older"]))
        }
    };
    Ok(Page::new("Jobs", content))
}

pub(super) fn table(visit: &Visit<'_>, jobs: &[Job]) -> Markup {
    let shows_tenant = visit.principal.tenant().is_none();
    html! {
        div.scroll data-key="rows" { table {
            thead { tr {
                th { "State" } th { "Job" } th.minor { "Id" } @if shows_tenant { th.minor { "Tenant" } }
                th { "Tasks" } th.number.extra { "Submitted" } th.number.extra { "Duration" }
            } }
            tbody {
                @for job in jobs {
                    tr data-key=(job.id) {
                        td.fit { (badge(job.state.as_str())) }
                        td.lead { a href=(address::job(job.id)) { bdi { (name(job)) } } }
                        td.id.minor { (job.id) }
                        @if shows_tenant { td.clip.minor { (job.tenant) } }
                        td.meter { (progress(&job.counts)) }
                        td.number.soft.extra { (relative(job.submitted_at, visit.now)) }
                        td.number.extra { (lasted(job.submitted_at, job.finished_at, visit.now)) }
                    }
                }
            }
        } }
    }
}

pub(super) fn name(job: &Job) -> String {
    job.name.clone().unwrap_or_else(|| job.id.to_string())
}
