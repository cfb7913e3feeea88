//! Leaving before a `--lifetime` ends, so that whatever enforces it finds nothing to kill.

use std::time::Duration;

use leasehold_client::Control;
use leasehold_client::internal::boot_time;
use leasehold_model::format_duration;

use crate::exit::Failure;

/// What tasks have at the most, once they are handed back, to end and to be reported.
const LONGEST_MARGIN: Duration = Duration::from_secs(60);

/// How long before its end a worker does each of two things.
pub struct LastStretch {
    drain: Duration,
    hand_back: Duration,
}

impl LastStretch {
    pub fn of(lifetime: Duration, drain_timeout: Option<Duration>) -> Result<Self, Failure> {
        let hand_back = (lifetime / 10).min(LONGEST_MARGIN);
        let drain = hand_back + drain_timeout.unwrap_or(lifetime / 10);
        if drain >= lifetime {
            let (lifetime, drain) = (format_duration(lifetime), format_duration(drain));
            return Err(Failure::usage(format!(
                "with a --lifetime of {lifetime} it would take no task, since it drains for the last {drain}: raise \
                 that, or lower any --drain-timeout"
            )));
        }
        Ok(Self { drain, hand_back })
    }

    /// The longest `stop_grace` that leaves time to report.
    pub fn longest_grace(&self) -> Duration {
        self.hand_back * 3 / 4
    }

    /// `end` is a reading of `boot_time`.
    pub async fn leave_before(self, end: Duration, control: Control) {
        let until =
            |before: Duration| tokio::time::sleep(end.saturating_sub(before).saturating_sub(boot_time()));
        until(self.drain).await;
        tracing::info!(
            "taking no more tasks, since this worker's --lifetime ends in {}",
            format_duration(self.drain)
        );
        control.drain();
        until(self.hand_back).await;
        tracing::info!("stopping the running tasks, to hand them back");
        control.stop();
    }
}
