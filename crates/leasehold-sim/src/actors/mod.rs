//! The processes of a cluster. Servers and workers wrap the real state machines in a model of their I/O.

mod calls;
mod chores;
mod client;
mod errands;
mod forwarding;
mod journal;
mod keeper;
mod polled_verbs;
mod poller;
mod server;
mod worker;

pub use chores::Chore;
pub use client::Client;
pub use poller::Poller;
pub use server::{Server, Step, Trap, true_wall};
pub use worker::{Death, Worker};
