//! The first page: counts, charts, and the start of each list.

use std::cmp::Reverse;
use std::time::Duration;

use leasehold_api::{JobQuery, Paging};
use leasehold_model::{Counts, Refusal, TaskState, Worker};
use maud::{Markup, html};

use super::{Page, jobs, queues, workers};
use crate::history::BACKLOG;
use crate::visit::Visit;
use crate::widgets::{choice, heading, icon, notice};
use crate::words::{compact, counted, number};
use crate::{address, chart, hint, waits};

/// The rows of each list.
const FEW: usize = 6;
/// How many queues those rows are chosen from.
const QUEUES: usize = 5000;
/// Each stretch that the charts can show, the seconds in one of its buckets, and how many those are.
const RANGES: [(&str, u64, i64); 4] = [("5m", 5, 60), ("1h", 60, 60), ("6h", 300, 72), ("24h", 1200, 72)];

pub(super) async fn page(visit: &Visit<'_>) -> Result<Page, Refusal> {
    let Visit { api, principal, history, .. } = *visit;
    let tenant = principal.tenant().map(ToString::to_string);
    let jobs = api.list_job_standings(principal, JobQuery::default(), Paging::first(FEW)).await?.items;
    let listed = api.list_queues(principal, None, "", Paging::first(QUEUES)).await?;
    let (mut queues, mut workers) = (listed.items, api.all_workers(principal).await?);
    let (servers, counts) =
        (api.list_servers(principal).await?, api.count_tasks(principal, None, None).await?);
    let all_queues =
        if listed.next.is_some() { "All queues".into() } else { counted(queues.len() as u64, "queue") };
    queues
        .sort_by_key(|queue| Reverse((queue.paused, waits::is_stuck(queue), queue.counts.unfinished() > 0)));
    queues.truncate(FEW);
    workers.sort_by_key(|worker| Reverse(worker.state));

    let is_young = history.age(&tenant, visit.now) < Duration::from_secs(900);
    let asked = RANGES.into_iter().find(|(name, ..)| visit.address.text("range") == Some(name));
    let (range, width, buckets) = asked.unwrap_or(RANGES[usize::from(!is_young)]);
    let series = history.series(&tenant, visit.now, Duration::from_secs(width), buckets);
    let ranges = html! {
        nav.choices aria-label="The charts' stretch of time" {
            @for (name, ..) in RANGES {
                (choice(visit.address.with("range", Some(name)), name == range, name, None))
            }
        }
    };

    // A tenant is not shown the workers that all share.
    let is_stalled = counts[TaskState::Ready] > 0 && counts[TaskState::Running] == 0;
    let lacks_workers = is_stalled && workers.is_empty() && tenant.is_none();
    let content = html! {
        (heading("Overview", ranges))
        @if counts.total() == 0 {
            (first_steps(visit, !workers.is_empty()))
        } @else if lacks_workers {
            div #no-worker {
                (notice("warning", "No worker is connected", html! {
                    "Start one to run the " (counted(counts[TaskState::Ready], "ready task")) ". "
                    a href="/ui/workers" { "Here is how" } "."
                }))
            }
        }
        (tiles(&counts, &workers, tenant.is_some()))
        div #charts .pair {
            @if tenant.is_none() { (chart::throughput(&series)) }
            (chart::backlog(&series, BACKLOG.map(|state| counts[state])))
        }
        @if !jobs.is_empty() { (card("Latest jobs", "/ui/jobs", "All jobs", jobs::table(visit, &jobs))) }
        div #fleet .pair {
            (card("Queues", "/ui/queues", &all_queues,
                queues::table(visit, &queues, true).await))
            (card("Workers", "/ui/workers", &counted(workers.len() as u64, "worker"),
                workers::table(visit, &workers[..workers.len().min(FEW)], true)))
        }
        (workers::servers_card(&servers))
    };
    Ok(Page::new("Overview", content))
}

fn card(title: &str, link: &str, label: &str, body: Markup) -> Markup {
    html! {
        section.card data-key=(title) { header { h2 { (title) } a href=(link) { (label) " →" } } (body) }
    }
}

fn tiles(counts: &Counts, workers: &[Worker], is_tenant: bool) -> Markup {
    use TaskState::*;
    let states = [
        (Running, "Running"),
        (Ready, "Ready"),
        (Waiting, "Waiting"),
        (Succeeded, "Succeeded"),
        (Failed, "Failed"),
    ];
    let slots = workers.iter().map(|worker| u64::from(worker.slots)).sum();
    html! {
        div #tiles .tiles {
            @for (state, label) in states {
                a class={ "card tile s-" (state) } href=(address::tasks_with("state", state))
                    title=(number(counts[state])) {
                    span { (icon(state.as_str())) (label) }
                    b {
                        @if counts[state] < 1_000_000 {
                            (number(counts[state]))
                        } @else {
                            (compact(counts[state]))
                        }
                    }
                }
            }
            a.card.tile href="/ui/workers" {
                span { (icon("workers")) @if is_tenant { "Own workers" } @else { "Workers" } }
                b {
                    (number(workers.len() as u64)) @if slots > 0 {
                        " " small { span.extra { "with " } (counted(slots, "slot")) }
                    }
                }
            }
        }
    }
}

fn first_steps(visit: &Visit<'_>, has_worker: bool) -> Markup {
    let token =
        (has_worker, "Make a token", "A worker should have one of its own. This prints it.", hint::TOKEN);
    let steps = visit.api.needs_tokens().then_some(token).into_iter().chain([
        (has_worker, "Start a worker", "It runs tasks, on this machine or on any other.", hint::WORKER),
        (false, "Submit a task", "Any command will do. It shows here at once.", hint::TASK),
        (false, "Submit a job", "Its tasks need each other. It can also be in a file.", hint::JOB),
    ]);
    html! {
        section #first-steps .card {
            header { h2 { "No tasks yet. Here is how to start" } }
            ol.steps {
                @for (is_done, title, text, hint) in steps {
                    @let state = if is_done { "succeeded" } else { "skipped" };
                    li class={ "s-" (state) } {
                        div {
                            b { (icon(state)) (title) @if is_done { span.unseen { " (done)" } } }
                            p.soft { (text) }
                        }
                        div { (hint.render(visit)) }
                    }
                }
            }
        }
    }
}
