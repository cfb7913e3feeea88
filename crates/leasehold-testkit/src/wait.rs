//! Waiting for a condition.

use std::time::{Duration, Instant};

/// Far longer than anything takes, so that only a real failure meets it, however busy the machine is.
pub(crate) const PATIENCE: Duration = Duration::from_secs(90);
const LONGEST_PAUSE: Duration = Duration::from_millis(25);

/// Calls `look` until it finds something. `what` completes "gave up waiting for".
#[track_caller]
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    wait_or_explain(what, || look().ok_or_else(String::new))
}

/// Calls `holds` until it is true. `what` completes "gave up waiting for".
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// The last error goes into the panic's message.
#[track_caller]
pub(crate) fn wait_or_explain<T>(what: &str, mut look: impl FnMut() -> Result<T, String>) -> T {
    let began = Instant::now();
    loop {
        match look() {
            Ok(found) => return found,
            Err(seen) => assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}\n{seen}"),
        }
        // A short wait is noticed promptly, which the drill's figures rest on, and a long one costs little.
        std::thread::sleep((began.elapsed() / 50).clamp(Duration::from_millis(2), LONGEST_PAUSE));
    }
}
