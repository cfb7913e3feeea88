//! The processes beside the worker. Each has one thread and no runtime.

mod ground;
mod keep;
mod launch;
mod meter;
mod reap;
mod scratch;
mod spawn;
mod standalone;
mod tree;

pub use keep::keep;
pub use reap::reap;
