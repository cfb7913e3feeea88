//! How much may be on its way over a link, so that a heartbeat never waits long behind it.
//!
//! A write to a socket says nothing about the link: kernels and proxies take megabytes at once, and whatever is
//! sent later waits until those have crossed. Putting a heartbeat first in a queue of our own does not help, nor
//! does a second connection over the same link. So a sender cuts what is large into parcels, hears from the far
//! end of each one's arrival, and keeps only a window of them under way.
//!
//! The window follows the time that parcels take. While that is within [`QUEUEING`] of the quickest ever seen, it
//! doubles with each round trip, and otherwise it halves. At 1 Mbit/s it settles around 32 KiB, which keeps the
//! link full and holds a heartbeat up for a quarter of a second. On a fast link it soon stops being a limit.

use std::time::Duration;

/// How long parcels may wait behind each other.
const QUEUEING: Duration = Duration::from_millis(250);
/// The window to begin with. It takes a second at 128 kbit/s.
const SMALLEST_WINDOW: usize = 16 << 10;
const LARGEST_WINDOW: usize = 2 << 20;
const PARCELS_PER_WINDOW: usize = 4;
/// What was learned of a link is forgotten once it has carried nothing for this long.
const MEMORY: Duration = Duration::from_secs(1);

/// The window of one sender. Times are readings of one monotonic clock.
#[derive(Debug)]
pub struct Pace {
    window: usize,
    largest_window: usize,
    under_way: usize,
    quickest: Duration,
    last_arrival: Duration,
}

/// Bytes that are under way. Give it back to [`Pace::arrived`] or [`Pace::lost`].
#[derive(Debug)]
#[must_use]
pub struct Parcel {
    bytes: usize,
    sent_at: Duration,
    /// A sender that leaves its window unused learns nothing about a larger one.
    tests_window: bool,
}

impl Default for Pace {
    fn default() -> Self {
        Self::with_parcels_up_to(LARGEST_WINDOW / PARCELS_PER_WINDOW)
    }
}

impl Pace {
    /// There is always room for this much once all else has arrived.
    pub const SMALLEST_PARCEL: usize = SMALLEST_WINDOW / PARCELS_PER_WINDOW;

    /// One whose parcels may grow to this size.
    pub const fn with_parcels_up_to(bytes: usize) -> Self {
        Self {
            window: SMALLEST_WINDOW,
            largest_window: bytes * PARCELS_PER_WINDOW,
            under_way: 0,
            quickest: Duration::MAX,
            last_arrival: Duration::ZERO,
        }
    }

    /// The most bytes that the next parcel may have, or nothing until another has arrived.
    pub fn room(&mut self, now: Duration) -> Option<usize> {
        if self.under_way == 0 && now > self.last_arrival + MEMORY {
            self.window = SMALLEST_WINDOW;
        }
        let parcel = self.window / PARCELS_PER_WINDOW;
        (self.under_way + parcel <= self.window).then_some(parcel)
    }

    /// Notes that so many bytes are being sent.
    pub fn send(&mut self, now: Duration, bytes: usize) -> Parcel {
        self.under_way += bytes;
        Parcel { bytes, sent_at: now, tests_window: self.under_way >= self.window / PARCELS_PER_WINDOW }
    }

    /// The far end has it.
    pub fn arrived(&mut self, now: Duration, parcel: Parcel) {
        let took = now.saturating_sub(parcel.sent_at);
        self.under_way -= parcel.bytes;
        self.quickest = self.quickest.min(took);
        self.last_arrival = now;
        if took > self.quickest + QUEUEING {
            self.window = self.window.saturating_sub(parcel.bytes / 2).max(SMALLEST_WINDOW);
        } else if parcel.tests_window {
            self.window = (self.window + parcel.bytes).min(self.largest_window);
        }
    }

    /// A parcel was only room for an answer, which has turned out to have so many bytes.
    pub fn shrink(&mut self, parcel: &mut Parcel, bytes: usize) {
        let unused = parcel.bytes.saturating_sub(bytes);
        self.under_way -= unused;
        parcel.tests_window &= unused <= parcel.bytes / 2;
        parcel.bytes -= unused;
    }

    /// No word of it will come.
    pub fn lost(&mut self, parcel: Parcel) {
        self.under_way -= parcel.bytes;
        self.window = SMALLEST_WINDOW;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    /// Sends for a minute over a link with an endless buffer. Gives the share of the link that was used, and the
    /// longest that anything would have waited in the buffer.
    fn saturate(bytes_per_second: u64, round_trip: Duration) -> (f64, Duration) {
        let (mut pace, mut parcels) = (Pace::default(), VecDeque::new());
        let [mut now, mut free_at, mut busy, mut longest_wait] = [Duration::ZERO; 4];
        while now < Duration::from_secs(60) {
            while let Some(bytes) = pace.room(now) {
                let crossing = Duration::from_secs_f64(bytes as f64 / bytes_per_second as f64);
                (free_at, busy) = (free_at.max(now) + crossing, busy + crossing);
                longest_wait = longest_wait.max(free_at - now);
                parcels.push_back((free_at + round_trip, pace.send(now, bytes)));
            }
            let (at, parcel) = parcels.pop_front().unwrap();
            now = at;
            pace.arrived(now, parcel);
        }
        (busy.div_duration_f64(free_at), longest_wait)
    }

    #[test]
    fn a_link_is_kept_full_and_its_buffer_short() {
        for bytes_per_second in [16_000, 125_000, 1_250_000, 5_000_000] {
            for round_trip in [1, 50, 300].map(Duration::from_millis) {
                let (used, wait) = saturate(bytes_per_second, round_trip);
                let case = format!("{bytes_per_second} B/s, {round_trip:?}: {used}, {wait:?}");
                assert!(used > 0.85 && wait < Duration::from_millis(1500), "{case}");
            }
        }
    }

    #[test]
    fn a_link_that_has_been_idle_is_tried_afresh() {
        let (mut pace, now) = (Pace::default(), Duration::ZERO);
        for _ in 0..100 {
            let bytes = pace.room(now).unwrap();
            let parcel = pace.send(now, bytes);
            pace.arrived(now, parcel);
        }
        assert_eq!(pace.room(now), Some(LARGEST_WINDOW / PARCELS_PER_WINDOW));
        assert_eq!(pace.room(now + 2 * MEMORY), Some(Pace::SMALLEST_PARCEL));
    }
}
