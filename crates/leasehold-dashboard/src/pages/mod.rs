//! The pages, and which path leads to which.

mod job;
mod jobs;
mod overview;
mod queues;
mod schedule;
mod schedules;
mod spec;
mod task;
mod tasks;
mod workers;

use leasehold_model::{Refusal, Why, code};
use maud::{Markup, html};

use super::widgets::{empty, notice};
use super::words::shorten;
use crate::address;
use crate::visit::Visit;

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
];

pub(super) struct Page {
    title: String,
    pub content: Markup,
}

impl Page {
    fn new(title: impl Into<String>, content: Markup) -> Self {
        Self { title: title.into(), content }
    }

    pub(super) fn full_title(&self) -> String {
        format!("{} · Leasehold", self.title)
    }
}

pub(super) async fn render(visit: &Visit<'_>) -> Result<Page, Refusal> {
    let path = visit.address.path();
    match path.split('/').skip(1).collect::<Vec<_>>()[..] {
        [""] => overview::page(visit).await,
        ["ui", "jobs"] => jobs::page(visit).await,
        ["ui", "jobs", id] => job::page(visit, id).await,
        ["ui", "tasks"] => tasks::page(visit).await,
        ["ui", "tasks", id] => task::page(visit, id).await,
        ["ui", "schedules"] => schedules::page(visit).await,
        ["ui", "schedules", "show"] => schedule::page(visit).await,
        ["ui", "queues"] => queues::page(visit).await,
        ["ui", "workers"] => workers::page(visit).await,
        // An id that is well formed has been redirected.
        ["ui", "find"] => {
            let text = shorten(visit.address.text("id").unwrap_or_default(), 80);
            let message =
                format!("{text:?} is not an id: a task's is like t12-3fk9xq, and a job's like j4-3fk9xq");
            Err(Refusal::new(code::NOT_FOUND, message))
        }
        _ => Err(Refusal::no_such("page", path)),
    }
}

pub(super) fn refused(refusal: &Refusal) -> Page {
    let title = match refusal.code.as_str() {
        code::NOT_FOUND => "Not found",
        code::FORBIDDEN => "Not allowed",
        code::INVALID => "This address has a mistake",
        _ => "Not available just now",
    };
    let text = html! { (sentence(&refusal.message)) br; a href="/" { "Go to the overview" } };
    Page::new(title, html! { section.card { (empty("warning", title, text, None)) } })
}

/// One of the scheduler's own messages, which begin in lower case, as a sentence.
fn sentence(message: &str) -> String {
    let mut letters = message.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}

/// The reason for a wait, unless it only repeats the state.
fn reason(why: &Why) -> Markup {
    let tone = match why.reason.as_str() {
        "final" | "running" => return Markup::default(),
        "no_worker" | "reconnecting" | "stopping" => "warning",
        "paused" => "paused",
        _ => "waiting",
    };
    html! { div #why { (notice(tone, &format!("Waiting: {}", why.reason.replace('_', " ")), &why.message)) } }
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
