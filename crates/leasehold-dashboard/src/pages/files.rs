//! The files that a task has kept. Each link leads to a route whose answer a browser only ever saves.

use leasehold_api::Paging;
use leasehold_model::tree::Entry;
use leasehold_model::{Task, wording};
use maud::{Markup, html};

use super::ROWS;
use crate::address;
use crate::visit::Visit;
use crate::widgets::notice;

/// The page's `cursor` is that of its steps.
const CURSOR: &str = "files";

/// A task that has kept nothing gets no card. If the blobs are away, the rest of the page is still shown.
pub(super) async fn card(visit: &Visit<'_>, task: &Task) -> Markup {
    let Some(kept) = &task.kept else { return Markup::default() };
    let (address, cursor) = (visit.address.at("files"), visit.address.text(CURSOR));
    let paging = Paging { cursor: cursor.map(Into::into), limit: ROWS };
    html! {
        section #files .card {
            header { h2 { "Kept files" } span.aside { (wording::kept(kept)) } }
            @match visit.api.list_files(visit.principal, task.id, paging).await {
                Err(refusal) => (notice("failed", "They cannot be listed", &refusal.message)),
                Ok(page) => {
                    div.scroll.short { table {
                        thead { tr { th { "Path" } th.number { "Size" } } }
                        tbody { @for entry in &page.items { (row(task, entry)) } }
                    } }
                    @if cursor.is_some() || page.next.is_some() {
                        footer {
                            span.actions { @if cursor.is_some() { a.button href=(address.without(CURSOR)) { "First" } } }
                            @if page.next.is_some() { a.button href=(address.with(CURSOR, page.next)) { "Next →" } }
                        }
                    }
                }
            }
        }
    }
}

fn row(task: &Task, entry: &Entry) -> Markup {
    html! {
        tr {
            td.lead {
                @if entry.is_file() {
                    a download href={ "/v1/tasks/" (task.id) "/file?path=" (address::encode(&entry.path)) } { bdi { (entry.shown()) } }
                } @else {
                    bdi { (entry.shown()) }
                    span.remark { @match &entry.link { Some(target) => { "a link to " bdi { (target) } }, None => "an empty folder" } }
                }
            }
            td.number { @if entry.is_file() { (wording::size(entry.size)) } }
        }
    }
}
