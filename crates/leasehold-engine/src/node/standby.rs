//! Watching the seat, and deciding when to take it.

use std::time::Duration;

use leasehold_record::{Epoch, Seat};

use super::Outbox;
use crate::io::Purpose;
use crate::{Now, StoreCall};

const OBSERVE_EVERY: Duration = Duration::from_millis(200);
/// A server whose beat has stood still for this long is not worth forwarding to.
const SUSPECT_AFTER: Duration = Duration::from_millis(1200);
/// A server whose beat has stood still for this long is replaced.
const TAKE_OVER_AFTER: Duration = Duration::from_secs(3);

pub(super) struct Standby {
    /// When to read the seat next. Absent while a read is under way.
    next_read: Option<Duration>,
    /// What the latest unbroken run of reads has shown.
    watch: Option<Watch>,
}

struct Watch {
    seat: Seat,
    /// When the first read that showed this seat ended.
    since: Duration,
    /// From then until the latest read began.
    still_for: Duration,
}

impl Standby {
    pub(super) fn new(first_read: Duration) -> Self {
        Self { next_read: Some(first_read), watch: None }
    }

    pub(super) fn poll(&mut self, now: Now, outbox: &mut Outbox) {
        if self.next_read.take_if(|at| *at <= now.mono).is_some() {
            outbox.call(now, Purpose::Role, StoreCall::Observe);
        }
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        self.next_read
    }

    /// Notes a read of the seat, and says whether to take it. `ours` means that this server stepped
    /// down from that very epoch, so there is nobody to wait for.
    pub(super) fn observed(&mut self, began: Duration, ended: Duration, seat: &Seat, ours: bool) -> bool {
        self.next_read = Some(ended + OBSERVE_EVERY);
        self.watch.take_if(|watch| watch.seat != *seat);
        let watch = self.watch.get_or_insert_with(|| Watch {
            seat: seat.clone(),
            since: ended,
            still_for: Duration::ZERO,
        });
        watch.still_for = began.saturating_sub(watch.since);
        ours || seat.url.is_none() || watch.still_for >= TAKE_OVER_AFTER
    }

    /// The active server could not beat either while the store was away, so the watch starts over.
    pub(super) fn failed(&mut self, now: Duration) {
        *self = Self::new(now + OBSERVE_EVERY);
    }

    /// The server that holds the seat, if it seems alive.
    pub(super) fn active(&self) -> Option<(Epoch, &str)> {
        let watch = self.watch.as_ref().filter(|watch| watch.still_for < SUSPECT_AFTER)?;
        Some((watch.seat.epoch, watch.seat.url.as_deref()?))
    }
}
