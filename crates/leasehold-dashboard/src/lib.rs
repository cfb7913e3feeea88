//! The dashboard: pages that are rendered on the server, and kept up to date by being rendered again.
//!
//! A page is a function from a visit to its content. `serve` puts that in the frame, and `live` sends it
//! again whenever it differs, for a script to work into the open page. A page reads through the same
//! operations as the HTTP routes, so it shows nobody more than those do. The dashboard changes nothing
//! itself: its buttons call the `/v1` routes.
//!
//! Users' text reaches a page only through maud, which escapes it.
//!
//! This crate is a part of Leasehold and has no stable API of its own.

mod address;
mod assets;
mod chart;
mod events;
mod frame;
mod graph;
mod history;
mod live;
mod log;
mod login;
mod pages;
mod prefix;
mod routes;
mod serve;
mod steps;
mod timeline;
mod visit;
mod widgets;
mod words;

pub use login::{login_page, secret_in_cookie};
pub use prefix::Prefix;
pub use routes::{Route, routes};
pub use visit::Dashboard;
