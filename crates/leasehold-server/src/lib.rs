//! The Leasehold server: the commit loop, and gRPC and HTTP/JSON on one port.
//!
//! ```text
//! front         accepts connections, guards them, and forwards to the active server if this is not it
//! access        knows the tokens, and what each may do
//! grpc, http    turn calls into requests for the engine and queries of the store
//! commit_loop   owns the engine's node: gives it inputs, and carries out its actions
//! ```
//!
//! This crate is a part of Leasehold and has no stable API of its own.

mod access;
mod app;
mod assignment;
mod changes;
mod commit_loop;
mod config;
mod dashboard;
mod front;
mod grpc;
mod http;
mod logs;
mod metrics;
mod server;

pub use config::{Config, StartError};
pub use front::Bounds;
pub use leasehold_engine::Settings;
pub use leasehold_store::backup;
pub use server::Server;
