//! The headers that both the front and the handlers behind it know.

/// A client's name for a submit over HTTP.
pub(crate) const IDEMPOTENCY_KEY: &str = "idempotency-key";
/// Marks a request that a standby has passed on.
pub(crate) const FORWARDED: &str = "leasehold-forwarded";
/// The trailer with which a standby says that it was the worker that ended a stream. A forwarded
/// stream that ends without it has lost its standby, which is not the worker's fault.
pub(crate) const HUNG_UP: &str = "leasehold-hung-up";
