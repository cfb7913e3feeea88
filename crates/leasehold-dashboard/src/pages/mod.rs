//! The pages, and which path leads to which.

mod cause;
mod files;
mod job;
mod jobs;
mod messages;
mod overview;
mod params;
mod queues;
mod saved;
mod schedule;
mod schedules;
mod search;
mod spec;
mod task;
mod tasks;
mod worker;
mod workers;

use http::StatusCode;
use leasehold_model::{Refusal, code};
use maud::{Markup, html};

use super::widgets::empty;
use super::words::sentence;
use crate::visit::Visit;
use crate::{address, serve};

/// The rows in one part of a list.
const ROWS: usize = 50;

/// The route of each page.
pub(super) const PATHS: &[&str] = &[
    "/",
    "/ui/jobs",
    "/ui/jobs/{id}",
    "/ui/tasks",
    "/ui/tasks/{id}",
    "/ui/schedules",
    // The name is in the query, since a browser would resolve one like `..` in a path.
    "/ui/schedules/show",
    "/ui/queues",
    "/ui/workers",
    "/ui/workers/show",
    // Any other path gets a page that says that there is none.
    "/ui",
    "/ui/",
    "/ui/{*rest}",
];

pub(super) struct Page {
    title: String,
    pub status: StatusCode,
    pub content: Markup,
}

impl Page {
    fn new(title: impl Into<String>, content: Markup) -> Self {
        Self { title: title.into(), status: StatusCode::OK, content }
    }

    pub(super) fn full_title(&self) -> String {
        format!("{} · Leasehold", self.title)
    }
}

pub(super) async fn render(visit: &Visit<'_>) -> Result<Page, Refusal> {
    let path = visit.address.path();
    match path.split('/').filter(|segment| !segment.is_empty()).collect::<Vec<_>>()[..] {
        [] | ["ui"] => overview::page(visit).await,
        ["ui", "jobs"] => jobs::page(visit).await,
        ["ui", "jobs", id] => job::page(visit, id).await,
        ["ui", "tasks"] => tasks::page(visit).await,
        ["ui", "tasks", id] => task::page(visit, id).await,
        ["ui", "schedules"] => schedules::page(visit).await,
        ["ui", "schedules", "show"] => schedule::page(visit).await,
        ["ui", "queues"] => queues::page(visit).await,
        ["ui", "workers"] => workers::page(visit).await,
        ["ui", "workers", "show"] => worker::page(visit).await,
        ["ui", "find"] => search::page(visit).await,
        _ => Err(Refusal::no_such("page", path)),
    }
}

pub(super) fn title_of(refusal: &Refusal) -> &'static str {
    match refusal.code.as_str() {
        code::NOT_FOUND => "Not found",
        code::FORBIDDEN => "Not allowed",
        code::INVALID => "This address has a mistake",
        _ => "Not available just now",
    }
}

pub(super) fn refused(visit: &Visit<'_>, refusal: &Refusal) -> Page {
    let (title, path) = (title_of(refusal), visit.address.path());
    let text = html! {
        (sentence(&refusal.message)) br;
        // A browser would read a path that begins with two slashes as another site.
        @if refusal.code == code::INVALID && visit.address.has_query() && !path.starts_with("//") {
            a href=(path) { "Show this page without its filters" }
        } @else {
            a href="/" { "Go to the overview" }
        }
    };
    let content = html! { section.card { (empty("warning", title, text, None)) } };
    Page { status: serve::status(refusal), ..Page::new(title, content) }
}

/// The part of a list in memory that the page's cursor asks for, and where the next begins.
fn window<'a, T>(visit: &Visit<'_>, rows: &'a [T]) -> Result<(&'a [T], Option<usize>), Refusal> {
    let start = visit.address.get::<usize>("cursor")?.unwrap_or(0).min(rows.len());
    let end = (start + ROWS).min(rows.len());
    Ok((&rows[start..end], (end < rows.len()).then_some(end)))
}

/// The fields of a list's filter: these, and the tenant for a reader who may choose one.
fn fields<'a>(visit: &Visit<'_>, others: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
    others.iter().copied().chain(visit.principal.tenant().is_none().then_some(("tenant", "Tenant"))).collect()
}

fn fact(name: &str, value: impl maud::Render) -> Markup {
    html! { div data-key=(name) { dt { (name) } dd { (value) } } }
}

fn fired_by(schedule: Option<&str>, tenant: &str) -> Markup {
    let link = |name: &str| html! { a href=(address::schedule(tenant, name)) { (name) } };
    schedule.map(|name| fact("Schedule", link(name))).unwrap_or_default()
}

fn no_match(section: &str, start: &str) -> Markup {
    empty(section, &format!("No {section} match"), html! { a href=(start) { "Show all " (section) } }, None)
}
