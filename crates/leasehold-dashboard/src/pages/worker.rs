//! The workers of one name: what they are, what they run and have run, and what has gone wrong on them.

use leasehold_api::{Criteria, Paging, Rule, TaskQuery};
use leasehold_model::wording::{self, departure, resources};
use leasehold_model::{Attempt, Outcome, Refusal, Task, TaskState, Worker, check_name, code};
use maud::{Markup, html};

use super::{Page, fact, tasks, workers};
use crate::address;
use crate::visit::Visit;
use crate::widgets::{badge, empty, heading, moment, notice, pairs, relative, tags, usage};
use crate::words::{counted, shorten};

/// The rows of each list, the workers that are described, and the latest tasks among which failures are looked for.
const SHOWN: usize = 20;
const SEARCHED: usize = 200;

pub(super) async fn page(visit: &Visit<'_>) -> Result<Page, Refusal> {
    let missing = || Refusal::new(code::INVALID, "name: give the name of a worker");
    let name = visit.address.text("name").ok_or_else(missing)?;
    check_name("name", name)?;
    let mut named = visit.api.known_workers(visit.principal).await?;
    named.retain(|worker| worker.name == name);
    named.sort_by_key(|worker| worker.gone.as_ref().map(|gone| std::cmp::Reverse(gone.at)));
    let find = async |states: &[TaskState], limit| {
        let criteria = Criteria { worker: Some(name.into()), ..Criteria::default() };
        let query = TaskQuery { states: states.into(), criteria, ..TaskQuery::default() };
        visit
            .api
            .list_tasks(visit.principal, query, Paging { cursor: None, limit })
            .await
            .map(|page| page.items)
    };
    let is_open_here = |task: &Task| task.attempts.iter().any(|it| it.worker == name && it.outcome.is_none());
    let (mut running, mut earlier) =
        (find(&[TaskState::Running], SEARCHED).await?, find(&[], SEARCHED).await?);
    if named.is_empty() && earlier.is_empty() {
        return Err(Refusal::no_such("worker", format_args!("{name:?}")));
    }
    let failures = failures(&earlier, name);
    running.retain(is_open_here);
    earlier.retain(|task| !is_open_here(task));
    let button = named.first().filter(|_| visit.may(Rule::Operate)).map(workers::button);
    let all = address::tasks_with("worker", name);
    let content = html! {
        (heading(name, html! { div.actions { @if let Some(button) = button { (button) } } }))
        @for worker in named.iter().take(SHOWN) { (description(visit, worker)) }
        (list(visit, "Running", &running, html! { a href=(all.with("state", Some("running"))) { "All" } }))
        (failures)
        (list(visit, "Has run", &earlier, html! { a href=(all) { "All" } }))
    };
    Ok(Page::new(name, content))
}

fn description(visit: &Visit<'_>, worker: &Worker) -> Markup {
    let some = |name: &str, texts: Vec<String>| {
        if texts.is_empty() { Default::default() } else { fact(name, tags(texts)) }
    };
    let runs = worker.commands.then(|| "commands".into()).into_iter().chain(worker.kinds.iter().cloned());
    html! {
        @if let Some(problem) = &worker.problem { (notice("warning", "Takes no tasks", problem)) }
        @if let Some(gone) = &worker.gone {
            (notice("failed", "Gone", html! {
                "It " (departure(gone)) ", " (relative(gone.at, visit.now)) ". "
                @for id in &gone.lost_tasks { a href=(address::task(*id)) { code { (id) } } " " }
                @if gone.lost as usize > gone.lost_tasks.len() { "and " (gone.lost as usize - gone.lost_tasks.len()) " more" }
            }))
        }
        section.card data-key=(worker.id) {
            dl.facts {
                (fact("State", workers::state(worker)))
                @if worker.drained { (fact("Drained", "until it is resumed")) }
                @if let Some(gone) = &worker.gone { (fact("Gone since", moment(gone.at))) }
                (fact("Slots", usage(worker.running, worker.slots)))
                (fact("Version", worker.version.as_deref().unwrap_or("unknown")))
                (fact("Id", html! { code { (worker.id) } }))
                @if let Some(tenant) = &worker.tenant { (fact("Tenant", tenant)) }
                (some("Queues", worker.queues.clone()))
                (some("Runs", runs.collect()))
                (some("Labels", pairs(&worker.labels).collect()))
                (some("Resources", resources(&worker.resources).collect()))
                (some("Secrets", worker.secrets.clone()))
            }
        }
    }
}

fn list(visit: &Visit<'_>, title: &str, found: &[Task], link: Markup) -> Markup {
    html! {
        section.card data-key=(title) {
            header { h2 { (title) } span.aside { (link) } }
            @if found.is_empty() {
                (empty("tasks", "No tasks", "", None))
            } @else {
                (tasks::table(visit, &found[..found.len().min(SHOWN)], true))
            }
        }
    }
}

/// The attempts that have gone wrong here, whatever has become of their tasks since.
fn failures(latest: &[Task], name: &str) -> Markup {
    let has_failed = |attempt: &Attempt| {
        attempt.worker == name
            && matches!(attempt.outcome, Some(Outcome::Failed | Outcome::TimedOut | Outcome::Lost))
    };
    let attempts = latest.iter().flat_map(|task| task.attempts.iter().map(move |attempt| (task, attempt)));
    let mut failed = Vec::from_iter(attempts.filter(|(_, attempt)| has_failed(attempt)));
    failed.sort_by_key(|(_, attempt)| std::cmp::Reverse(attempt.started_at));
    html! {
        section #failures .card {
            header {
                h2 { "Failures" }
                span.aside { (failed.len()) " among its latest " (counted(latest.len() as u64, "task")) }
            }
            @if !failed.is_empty() {
                div.scroll { table {
                    thead { tr { th { "Attempt" } th { "Task" } th.minor { "Task now" } th.minor { "Started" } th { "Error" } } }
                    tbody {
                        @for (task, attempt) in failed.into_iter().take(SHOWN) {
                            tr data-key=(format_args!("{}.{}", task.id, attempt.number)) {
                                td.fit { (badge(wording::outcome(attempt).unwrap_or_default())) }
                                td.label {
                                    a href={ (address::task(task.id)) "?attempt=" (attempt.number) } { bdi { (tasks::name(task)) } }
                                }
                                td.fit.minor { (badge(tasks::standing(task))) }
                                td.soft.minor { (moment(attempt.started_at)) }
                                td.prose { @if let Some(error) = &attempt.error { (shorten(&error.headline(), 200)) } }
                            }
                        }
                    }
                } }
            }
        }
    }
}
