//! Cron expressions, read and followed as Debian's cron does.
//!
//! ```text
//! parse   text to sets of seconds, minutes, hours, days and months
//! civil   those sets on a calendar that has no clock changes
//! zone    that calendar in a time zone
//! ```

mod civil;
mod parse;
mod zone;

pub use zone::Zone;

/// An expression that matches some time. Each set has the bit `1 << value` for each of its values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cron {
    seconds: u64,
    minutes: u64,
    hours: u64,
    /// Bit 0 stands for the last day of the month.
    days: u64,
    months: u64,
    /// A byte of weekdays, Sunday first, for each of a month's five weeks, and one for its last seven days.
    weekdays: u64,
    /// Whether a day must match both day fields, since one of them starts with `*`. If not, either will do.
    needs_both_days: bool,
    /// Whether neither the minute nor the hour starts with `*`. Such a time fires once on a day when the
    /// clocks skip or repeat it. Any other expression fires whenever the clock shows a match.
    is_fixed_time: bool,
}

/// The byte of [`Cron::weekdays`] for the last seven days of a month.
const LAST_WEEK: u32 = 5;

/// Why text is not a usable expression.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadCron {
    /// It is not written correctly.
    #[error("{0}")]
    Malformed(String),
    /// It names a day that no year has.
    #[error("day of month: none of the months has such a day, so the expression can never fire")]
    Never,
}
