//! What the environment says of distributed traces.

use std::env;

use leasehold_client::Client;
use leasehold_model::TraceParent;
use leasehold_server::Collector;

/// A client whose submits join the trace of whatever has started this process.
pub fn join(client: &Client) -> Client {
    client.in_trace(&env::var(TraceParent::VARIABLE).unwrap_or_default())
}

/// Where a server is to send its spans. The variables are often set for a whole machine and meant for other
/// programs, so one that cannot be used stops nothing: it is given to `warn`.
pub fn collector(warn: impl FnOnce(String)) -> Option<Collector> {
    Collector::from_variables(|name| env::var(name).ok()).unwrap_or_else(|cause| {
        warn(format!("no spans are sent. {cause}"));
        None
    })
}
