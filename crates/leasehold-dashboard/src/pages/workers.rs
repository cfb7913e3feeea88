//! Workers and servers.

use leasehold_api::Rule;
use leasehold_model::wording::{departure, resources, standing};
use leasehold_model::{Refusal, Server, Worker};
use maud::{Markup, html};

use super::{Page, no_match, window};
use crate::button::Button;
use crate::visit::Visit;
use crate::widgets::{badge, empty, filters, heading, pairs, relative, tags, usage};
use crate::words::counted;
use crate::{address, hint, pager};

/// The most queues, kinds, labels or resources that a row names.
const TAGS: usize = 8;

pub(super) async fn page(visit: &Visit<'_>) -> Result<Page, Refusal> {
    let (mut workers, address) = (visit.api.known_workers(visit.principal).await?, visit.address);
    workers.retain(|worker| {
        worker.name.contains(address.text("name").unwrap_or_default())
            && address.text("queue").is_none_or(|queue| worker.queues.iter().any(|served| served == queue))
    });
    workers.sort_by_key(|worker| worker.gone.is_some());
    let (shown, next) = window(visit, &workers)?;
    let (workers, gone) = workers.split_at(workers.partition_point(|worker| worker.gone.is_none()));
    let total = |part: fn(&Worker) -> u32| workers.iter().map(|worker| u64::from(part(worker))).sum::<u64>();
    let content = html! {
        (heading("Workers", filters(address, &[("name", "Name"), ("queue", "Queue")])))
        section.card {
            @if !shown.is_empty() {
                header {
                    h2 { (counted(workers.len() as u64, "worker")) @if !gone.is_empty() { ", and " (gone.len()) " gone" } }
                    span.aside {
                        (counted(
                            total(|worker| worker.running),
                            "task")) " in " (counted(total(|worker| worker.slots),
                            "slot",
                        ))
                    }
                }
            }
            @if shown.is_empty() && address.has_query() {
                (no_match("workers", "/ui/workers"))
            } @else {
                (table(visit, shown, false))
            }
            (pager::links(address, next, pager::BY_NAME))
        }
        (servers_card(&visit.api.list_servers(visit.principal).await?))
    };
    Ok(Page::new("Workers", content))
}

fn some(texts: impl Iterator<Item = String>) -> Markup {
    let mut texts: Vec<String> = texts.collect();
    if texts.len() > TAGS {
        let more = texts.split_off(TAGS).len();
        texts.push(format!("+{more}"));
    }
    tags(texts)
}

pub(super) fn state(worker: &Worker) -> Markup {
    badge(if worker.gone.is_some() { "gone" } else { standing(worker) })
}

/// It acts on all the workers of the name.
pub(super) fn button(worker: &Worker) -> Button {
    let (name, route) = (&worker.name, format!("/v1/workers/{}", address::encode(&worker.name)));
    match worker.drained || worker.resting_until.is_some() {
        true => Button::new("Resume", route + "/resume", format!("{name} gets tasks again.")),
        false => Button::new(
            "Drain",
            route + "/drain",
            format!("{name} gets no more tasks. Those that run go on."),
        ),
    }
}

pub(super) fn table(visit: &Visit<'_>, workers: &[Worker], is_brief: bool) -> Markup {
    if workers.is_empty() && visit.principal.tenant().is_some() {
        let text = "Its tasks can also run on the workers that all tenants share, which are not listed.";
        return empty("workers", "This tenant has no workers of its own", text, None);
    } else if workers.is_empty() {
        let hint = (!is_brief).then(|| hint::WORKER.render(visit));
        return empty("workers", "No workers are connected", "Tasks wait until one is.", hint);
    }
    let has_buttons = !is_brief && visit.may(Rule::Operate);
    html! {
        div.scroll data-key="rows" { table {
            thead { tr {
                th { "State" } th { "Worker" } th { "Slots" }
                @if !is_brief {
                    th.extra { "Queues" } th.minor { "Runs" } th.minor { "Resources and labels" }
                }
                @if has_buttons { th.minor { span.unseen { "Actions" } } }
            } }
            tbody {
                @for worker in workers {
                    tr data-key=(worker.id) {
                        td.fit { (state(worker)) }
                        td.lead.narrow[!is_brief] title=(worker.id) {
                            a href=(address::worker(&worker.name)) { b { bdi { (worker.name) } } }
                            @if let Some(gone) = &worker.gone {
                                span.remark.whole { "It " (departure(gone)) ", " (relative(gone.at, visit.now)) }
                            }
                            @if let Some(problem) = &worker.problem {
                                span.remark.whole.s-warning { bdi { "Takes no tasks: " (problem) } }
                            }
                        }
                        td.meter { (usage(worker.running, worker.slots)) }
                        @if !is_brief {
                            td.extra { (some(worker.queues.iter().cloned())) }
                            td.minor {
                                (some(
                                    worker.commands.then(|| "commands".into()).into_iter().chain(worker.kinds.iter().cloned()),
                                ))
                            }
                            td.minor { (some(resources(&worker.resources).chain(pairs(&worker.labels)))) }
                        }
                        @if has_buttons { td.minor { div.actions { (button(worker)) } } }
                    }
                }
            }
        } }
    }
}

pub(super) fn servers_card(servers: &[Server]) -> Markup {
    html! {
        section #servers .card {
            header { h2 { "Servers" } span.aside { "Leasehold " (env!("CARGO_PKG_VERSION")) } }
            div.scroll { table {
                thead { tr { th { "Role" } th { "Address" } th.number { "Epoch" } } }
                tbody {
                    @for server in servers {
                        tr data-key=(server.url) {
                            td.fit { (badge(server.role.as_str())) }
                            td.prose { code { (server.url) } }
                            td.number { (server.epoch) }
                        }
                    }
                }
            } }
        }
    }
}
