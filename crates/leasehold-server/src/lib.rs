//! The Leasehold server: gRPC, HTTP/JSON and the dashboard on one port.
//!
//! ```text
//! server                    starts and stops the rest
//! front                     accepts connections, guards and bounds them, and forwards to the active server
//! http   grpc   dashboard   translate and render; none uses another
//! api                       one function for each operation, over the commit loop, the store and the blobs
//! ```
//!
//! Each uses only what is below it. The HTTP routes, the dashboard and the api are crates of their own.
//!
//! This crate is a part of Leasehold and has no stable API of its own.

mod config;
mod front;
mod grpc;
mod headers;
mod server;

pub use config::{BLOBS_FOLDER, Bounds, Config, StartError};
pub use leasehold_api::{Collector, Settings, backup, copy_blobs};
pub use leasehold_dashboard::Prefix;
pub use server::Server;
