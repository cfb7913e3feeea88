//! Pages without the frame, for a reader whom the front has not let through. They load nothing else.

use axum::response::{Html, IntoResponse, Response};
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY};
use leasehold_model::{Refusal, code};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::prefix::Prefix;
use crate::words::sentence;
use crate::{pages, serve};

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; frame-ancestors 'none'";
/// The seconds after which a page that may only be late is asked for again.
const RETRY_AFTER: u32 = 3;

pub(super) fn page(
    prefix: &Prefix,
    title: &str,
    retries: bool,
    content: Markup,
) -> impl IntoResponse + use<> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                @if retries { meta http-equiv="refresh" content=(RETRY_AFTER); }
                title { (title) " · Leasehold" }
                link rel="icon" href="data:,";
                style { (PreEscaped(include_str!("assets/plain.css"))) }
            }
            body { main { (content) } }
        }
    };
    ([(CONTENT_SECURITY_POLICY, POLICY), (CACHE_CONTROL, "no-store")], Html(prefix.apply(page.0)))
}

/// Says why a page cannot be had, as when no server is active.
pub fn refusal_page(prefix: &Prefix, refusal: &Refusal) -> Response {
    let (title, retries) = (pages::title_of(refusal), is_passing(refusal));
    let content = html! {
        h1 { (title) }
        p role="alert" { (sentence(&refusal.message)) }
        @if retries { p { "This page tries again by itself." } }
    };
    (serve::status(refusal), page(prefix, title, retries, content)).into_response()
}

/// Whether the same request may well succeed a little later.
pub(super) fn is_passing(refusal: &Refusal) -> bool {
    [code::UNAVAILABLE, code::OVERLOADED].contains(&refusal.code.as_str())
}
