//! The dashboard: pages that are rendered on the server, and kept up to date by being rendered again.
//!
//! A page is a function from a visit to its content. `serve` puts that in the frame, and `live` sends it
//! again if it differs, for a script to work into the open page. A page reads through the same
//! operations as the HTTP routes, so it shows nobody more than those do. The dashboard changes nothing
//! itself: its buttons call the `/v1` routes.
//!
//! Users' text reaches a page only through maud, which escapes it.
//!
//! This crate is a part of Leasehold and has no stable API of its own.

mod address;
mod assets;
mod button;
mod chart;
mod frame;
mod graph;
mod hint;
mod history;
mod live;
mod log;
mod login;
mod pager;
mod pages;
mod plain;
mod prefix;
mod routes;
mod running;
mod serve;
mod steps;
mod timeline;
mod visit;
mod waits;
mod widgets;
mod words;

pub use login::{login_page, secret_in_cookie};
pub use plain::refusal_page;
pub use prefix::Prefix;
pub use routes::{Route, routes};
pub use serve::{redirect_stray, wants_page};
pub use visit::Dashboard;
