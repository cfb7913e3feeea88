//! The filters that tasks and jobs share, and the page of the search box.

use leasehold_api::{Criteria, JobQuery, TaskQuery};
use leasehold_model::{Refusal, check_name, code, parse_past};
use maud::{Markup, html};

use super::{Page, ROWS, jobs, no_match, tasks};
use crate::address::{self, Address};
use crate::visit::Visit;
use crate::widgets::{empty, heading};
use crate::words::shorten;

/// The search box shows this many of each.
const SHOWN: usize = ROWS / 2;

pub(super) fn criteria(visit: &Visit<'_>) -> Result<Criteria, Refusal> {
    let text = |name| visit.address.text(name).map(String::from);
    let invalid = |name: &str, cause: &str| Refusal::new(code::INVALID, format!("{name}: {cause}"));
    let time = |name| {
        text(name)
            .map(|text| parse_past(text.trim(), visit.now).map_err(|cause| invalid(name, &cause)))
            .transpose()
    };
    let entry = |text: String| text.split_once('=').map(|(key, value)| (key.into(), value.into()));
    let meta = text("meta")
        .map(|text| entry(text).ok_or_else(|| invalid("meta", "write it as NAME=VALUE")))
        .transpose()?;
    Ok(Criteria {
        name: text("name"),
        kind: text("kind"),
        worker: text("worker"),
        schedule: text("schedule"),
        meta: Vec::from_iter(meta),
        since: time("since")?,
        until: time("until")?,
    })
}

/// What an empty list with filters says. A search may end early, with older work still to be looked at.
pub(super) fn nothing_found(section: &str, start: &str, has_more: bool) -> Markup {
    if has_more {
        return empty(
            section,
            "None so far",
            format!("Older {section} have yet to be searched: go on to the next page."),
            None,
        );
    }
    no_match(section, start)
}

/// What has a text as its key or its name. An id that is well formed has been redirected.
pub(super) async fn page(visit: &Visit<'_>) -> Result<Page, Refusal> {
    let (text, api, principal) =
        (visit.address.text("id").unwrap_or_default().trim(), visit.api, visit.principal);
    let (mut found_tasks, mut found_jobs, mut has_more) = (Vec::new(), Vec::new(), false);
    if check_name("the text", text).is_ok() {
        let named = Criteria { name: Some(text.into()), ..Criteria::default() };
        for (key, criteria) in [(Some(text.to_owned()), Criteria::default()), (None, named)] {
            let query = TaskQuery { key: key.clone(), criteria: criteria.clone(), ..TaskQuery::default() };
            let tasks = api.list_tasks(principal, query, visit.paging(SHOWN)).await?;
            let query = JobQuery { key, criteria, ..JobQuery::default() };
            let jobs = api.list_job_standings(principal, query, visit.paging(SHOWN)).await?;
            has_more |= tasks.next.is_some() || jobs.next.is_some();
            found_tasks.extend(
                tasks
                    .items
                    .into_iter()
                    .filter(|task| task.spec.key.as_deref() != Some(text) || found_tasks.is_empty())
                    .collect::<Vec<_>>(),
            );
            found_jobs.extend(
                jobs.items
                    .into_iter()
                    .filter(|row| row.job.key.as_deref() != Some(text) || found_jobs.is_empty())
                    .collect::<Vec<_>>(),
            );
        }
    }
    if found_tasks.is_empty() && found_jobs.is_empty() && !has_more {
        let text = shorten(text, 80);
        let message = format!(
            "nothing has the key or the name {text:?}, and it is not an id: a task's is like t12-3fk9xq, and a job's like j4-3fk9xq"
        );
        return Err(Refusal::new(code::NOT_FOUND, message));
    }
    let content = html! {
        (heading("Found", html! {}))
        section #jobs .card {
            header { h2 { "Jobs" } a.aside href=(Address::new("/ui/jobs").with("name", Some(text))) { "All with this name" } }
            @if !found_jobs.is_empty() { (jobs::table(visit, &found_jobs)) }
        }
        section #tasks .card {
            header { h2 { "Tasks" } a.aside href=(address::tasks_with("name", text)) { "All with this name" } }
            @if !found_tasks.is_empty() { (tasks::table(visit, &found_tasks, true)) }
        }
    };
    Ok(Page::new("Found", content))
}
