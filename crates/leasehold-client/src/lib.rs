//! Submit tasks to a Leasehold scheduler, wait for them, and write workers.

#[doc(hidden)]
pub mod internal;
mod worker;
