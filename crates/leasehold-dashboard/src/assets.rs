//! The scripts, the style sheet and the icon, which are a part of the binary.

use std::sync::LazyLock;

use axum::response::{IntoResponse, Response};
use http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use leasehold_model::{Refusal, code};
use sha2::{Digest, Sha256};

const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLE: &str = concat!(
    include_str!("assets/frame.css"),
    include_str!("assets/content.css"),
    include_str!("assets/drawings.css")
);

/// Name, media type and content.
const ASSETS: &[(&str, &str, &str)] = &[
    ("buttons.js", SCRIPT, include_str!("assets/buttons.js")),
    ("dom.js", SCRIPT, include_str!("assets/dom.js")),
    ("icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
    ("keys.js", SCRIPT, include_str!("assets/keys.js")),
    ("live.js", SCRIPT, include_str!("assets/live.js")),
    ("log.js", SCRIPT, include_str!("assets/log.js")),
    ("main.js", SCRIPT, include_str!("assets/main.js")),
    ("morph.js", SCRIPT, include_str!("assets/morph.js")),
    ("poll.js", SCRIPT, include_str!("assets/poll.js")),
    ("style.css", "text/css; charset=utf-8", STYLE),
    ("theme.js", SCRIPT, include_str!("assets/theme.js")),
];

/// A hash of the assets. It is in their paths, so that browsers may keep them for ever, and an open
/// page that sees another one loads itself anew.
pub(super) static VERSION: LazyLock<String> =
    LazyLock::new(|| digest(ASSETS.iter().map(|(_, _, content)| *content)));

/// A short hash of some texts.
pub(super) fn digest<'a>(texts: impl IntoIterator<Item = &'a str>) -> String {
    let hash = texts.into_iter().fold(Sha256::new(), Sha256::chain_update);
    hash.finalize()[..6].iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(super) fn path(name: &str) -> String {
    format!("/assets/{}/{name}", *VERSION)
}

pub(super) fn serve(version: &str, name: &str) -> Result<Response, Refusal> {
    let missing = || Refusal::new(code::NOT_FOUND, format!("there is no asset {name:?}"));
    let &(_, media_type, content) = ASSETS.iter().find(|(known, ..)| *known == name).ok_or_else(missing)?;
    let keep = if version == *VERSION { "public, max-age=31536000, immutable" } else { "no-store" };
    Ok(([(CONTENT_TYPE, media_type), (CACHE_CONTROL, keep), (X_CONTENT_TYPE_OPTIONS, "nosniff")], content)
        .into_response())
}
