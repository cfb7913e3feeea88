//! Real servers, workers and databases for Leasehold's own tests.
//!
//! Everything listens on loopback, and ends when it is dropped. A call that cannot do its job panics.

mod api;
mod cluster;
mod gate;
mod pid;
mod port;
mod process;
mod proxy;
mod wait;

pub use api::{Api, Reply};
pub use cluster::{Cluster, Server, Worker};
pub use gate::{Gate, GateRun};
pub use pid::Pid;
pub use port::Port;
pub use process::Process;
pub use proxy::Proxy;
pub use rustix::process::Signal;
pub use wait::{wait_for, wait_until};
