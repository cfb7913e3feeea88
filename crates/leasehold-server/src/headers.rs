//! The headers by which a standby tells the active server about what it forwards.

use std::time::Duration;

/// Marks a request that a standby has passed on.
pub(crate) const FORWARDED: &str = "leasehold-forwarded";
/// The trailer with which a standby says that it was the worker that ended a stream. A forwarded
/// stream that ends without it has lost its standby, which is not the worker's fault.
pub(crate) const HUNG_UP: &str = "leasehold-hung-up";
/// A standby's promise to send something on a worker's stream every [`PULSE_INTERVAL`], if only an empty batch.
pub(crate) const PULSES: &str = "leasehold-pulses";
pub(crate) const PULSE_INTERVAL: Duration = Duration::from_secs(1);
