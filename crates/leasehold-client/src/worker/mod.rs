//! Workers: processes that run attempts.

pub(crate) mod clock;
pub(crate) mod executor;
pub(crate) mod log;
