//! What every page has around its content.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::pages::Page;
use super::widgets::icon;
use crate::assets;
use crate::prefix::Prefix;
use crate::visit::Visit;

/// The name of each section, which is also its icon's, its label, its path, and its key after `g`.
const SECTIONS: &[(&str, &str, &str, &str)] = &[
    ("overview", "Overview", "/", "o"),
    ("jobs", "Jobs", "/ui/jobs", "j"),
    ("tasks", "Tasks", "/ui/tasks", "t"),
    ("schedules", "Schedules", "/ui/schedules", "s"),
    ("queues", "Queues", "/ui/queues", "q"),
    ("workers", "Workers", "/ui/workers", "w"),
];

const KEYS: &[(&str, &str)] = &[
    ("/", "Go to an id"),
    ("Esc", "Leave a field"),
    ("j", "Next row"),
    ("k", "Row before"),
    ("p", "Pause or resume updates"),
    ("t", "Switch the theme"),
];

pub(super) fn around(visit: &Visit<'_>, page: &Page, prefix: &Prefix) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" data-edition=(visit.edition()) data-prefix=(prefix) {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (page.full_title()) }
                link rel="icon" href=(assets::path("icon.svg"));
                link rel="stylesheet" href=(assets::path("style.css"));
                script src=(assets::path("theme.js")) {}
                script type="module" src=(assets::path("main.js")) {}
            }
            body {
                a.skip href="#content" { "Skip to the content" }
                (PreEscaped(include_str!("assets/symbols.svg")))
                header.side { (side(visit)) }
                div {
                    div #outage .s-warning role="status" {}
                    main #content tabindex="-1" { (page.content) }
                }
                div #toasts role="alert" {}
                (dialogs())
            }
        }
    }
}

fn side(visit: &Visit<'_>) -> Markup {
    let here = visit.address.path();
    let is_current = |path: &str| if path == "/" { here == path } else { here.starts_with(path) };
    html! {
        div {
            a.brand href="/" { img src=(assets::path("icon.svg")) width="26" height="26" alt=""; "Leasehold" }
            form.find action="/ui/find" role="search" {
                (icon("search"))
                input #find name="id" placeholder="Id, key or name" aria-label="The id, the key or the name of a task or a job"
                    value=[visit.address.text("id")] autocomplete="off" autocapitalize="off" spellcheck="false"
                    required;
                kbd { "/" }
            }
            nav.sections aria-label="Sections" {
                @for &(name, label, path, key) in SECTIONS {
                    a href=(path) data-go=(key) aria-current=[is_current(path).then_some("page")] {
                        (icon(name)) (label)
                    }
                }
            }
            div.who {
                @if let Some(role) = visit.principal.role().filter(|_| visit.api.needs_tokens()) {
                    span {
                        "Role " b { (role) }
                        @if let Some(tenant) = visit.principal.tenant() {
                            ", tenant " b { bdi { (&**tenant) } }
                        }
                    }
                    form #sign-out method="post" action="/logout" { button { "Sign out" } }
                }
            }
            div.tools {
                button #live title="Pause or resume updates" { i {} span { "Connecting" } }
                button #theme title="Switch the theme" aria-label="Switch the theme" { (icon("theme")) }
                button #show-keys title="Keys" aria-label="Keys" { (icon("keys")) }
            }
        }
    }
}

fn dialogs() -> Markup {
    html! {
        dialog #confirm aria-labelledby="question" {
            p #question {}
            form method="dialog" { button.button { "Go back" } button #proceed .button value="yes" {} }
        }
        dialog #keys aria-label="Keys" {
            h2 { "Keys" }
            dl {
                @for (_, label, _, key) in SECTIONS { dt { kbd { "g" } " " kbd { (key) } } dd { (label) } }
                @for (key, meaning) in KEYS { dt { kbd { (key) } } dd { (meaning) } }
            }
            form method="dialog" { button.button { "Close" } }
        }
    }
}
