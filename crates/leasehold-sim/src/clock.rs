//! A machine's monotonic clock, which starts anywhere and runs fast or slow.

use std::time::Duration;

use crate::dice::Dice;

/// No clock is off by more than this many parts in a thousand.
pub const WORST_DRIFT: u64 = 30;

#[derive(Clone, Copy)]
pub struct Clock {
    origin: Duration,
    /// Its ticks in a thousand true ones.
    rate: u64,
}

impl Clock {
    pub fn draw(dice: &mut Dice, drift: u64) -> Self {
        Self { origin: dice.span(1..=1_000_000_000), rate: dice.roll(1000 - drift..=1000 + drift) }
    }

    pub fn read(self, now: Duration) -> Duration {
        self.origin + Duration::from_nanos(now.as_nanos() as u64 * self.rate / 1000)
    }

    /// The first true time at which it shows this reading.
    pub fn when(self, reading: Duration) -> Duration {
        let nanos = (reading.saturating_sub(self.origin).as_nanos() * 1000).div_ceil(self.rate.into());
        Duration::from_nanos(nanos.try_into().unwrap_or(u64::MAX))
    }
}

/// The least true time in which some clock may count this much.
pub fn at_least(counted: Duration) -> Duration {
    counted * 1000 / (1000 + WORST_DRIFT as u32)
}

/// The most true time that some clock may take to count this much.
pub fn at_most(counted: Duration) -> Duration {
    counted * 1000 / (1000 - WORST_DRIFT as u32)
}
