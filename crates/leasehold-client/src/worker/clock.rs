//! The clock that times leases.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

#[cfg(any(target_os = "linux", target_os = "android"))]
const CLOCK: ClockId = ClockId::Boottime;
#[cfg(not(any(target_os = "linux", target_os = "android")))]
const CLOCK: ClockId = ClockId::Monotonic;

/// Reads a monotonic clock that all processes of the machine share, and that runs through suspend.
pub fn boot_time() -> Duration {
    clock_gettime(CLOCK).try_into().unwrap_or_default()
}
