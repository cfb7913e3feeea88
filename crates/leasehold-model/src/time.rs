//! Times of day and durations, as users write them.

use std::fmt::{self, Write as _};
use std::num::NonZeroU64;
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::id::serde_as_text;

/// A wall-clock instant, to the millisecond. Its text form is RFC 3339.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
// It holds one more than the milliseconds, so that an `Option` of it is no larger. A waiting task has three.
pub struct Timestamp(NonZeroU64);

impl Default for Timestamp {
    fn default() -> Self {
        Self::EPOCH
    }
}

impl Timestamp {
    /// The start of the year 9999, after which RFC 3339 soon runs out of digits.
    const MAX_MILLIS: i64 = 253_370_764_800_000;

    #[doc(hidden)]
    pub const EPOCH: Self = Self(NonZeroU64::MIN);

    /// The instant that many milliseconds after 1970 began, clamped to the years 1970 to 9999.
    pub fn from_millis(millis: i64) -> Self {
        Self(NonZeroU64::MIN.saturating_add(millis.clamp(0, Self::MAX_MILLIS).cast_unsigned()))
    }

    /// Milliseconds since 1970 began.
    pub const fn as_millis(self) -> i64 {
        (self.0.get() - 1).cast_signed()
    }

    /// The time on this machine's clock.
    pub fn now() -> Self {
        SystemTime::now().into()
    }

    /// The time from `earlier` to this instant, or zero if that is not earlier.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.get().saturating_sub(earlier.0.get()))
    }
}

impl std::ops::Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self::from_millis(
            self.as_millis().saturating_add(duration.as_millis().try_into().unwrap_or(i64::MAX)),
        )
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self::EPOCH + time.duration_since(UNIX_EPOCH).unwrap_or_default()
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        UNIX_EPOCH + time.since(Timestamp::EPOCH)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}", jiff::Timestamp::from_millisecond(self.as_millis()).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Timestamp {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse::<jiff::Timestamp>() {
            Ok(time) => Ok(Self::from_millis(time.as_millisecond())),
            Err(_) => {
                Err(format!("{text:?} is not a time: write it with its offset, like 2030-01-31T09:00:00Z"))
            }
        }
    }
}

serde_as_text!(Timestamp);

/// Text that is not a duration.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a duration: write it like 500ms, 90s, 1h30m or 7d, up to 100 years")]
pub struct BadDuration(String);

const UNITS: [(&str, u64); 5] = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];

/// Keeps every sum of a duration and a clock far from overflow.
pub const MAX_DURATION: Duration = Duration::from_secs(36_500 * 86_400);

/// Reads a duration like `500ms`, `1.5s`, `1h30m` or `7d`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, BadDuration> {
    let is_number = |c: char| c.is_ascii_digit() || c == '.';
    let bad = || BadDuration(text.chars().take(40).collect());
    let mut rest = text.trim();
    let bare = rest.chars().all(is_number);
    let mut millis = 0.0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_number(c)).unwrap_or(rest.len()));
        let (unit, tail) = tail.split_at(tail.find(is_number).unwrap_or(tail.len()));
        let unit = if bare { "s" } else { unit.trim() };
        let (_, scale) = UNITS.iter().find(|(name, _)| *name == unit).ok_or_else(bad)?;
        millis += number.parse::<f64>().map_err(|_| bad())? * *scale as f64;
        rest = tail;
        if rest.is_empty() {
            let duration = Duration::from_millis(millis.round() as u64);
            return if duration <= MAX_DURATION { Ok(duration) } else { Err(bad()) };
        }
    }
}

/// Reads a time, a date as its midnight in UTC, or a duration as that long before `now`. A number without a unit is
/// refused: a year that was read as seconds would have an action take nearly everything.
pub fn parse_past(text: &str, now: Timestamp) -> Result<Timestamp, String> {
    let ago = |span: Duration| {
        Timestamp::from_millis(now.as_millis().saturating_sub_unsigned(span.as_millis() as u64))
    };
    (text.parse().ok())
        .or_else(|| format!("{text}T00:00:00Z").parse().ok())
        .or_else(|| parse_duration(text).ok().filter(|_| text.trim_end().ends_with(char::is_alphabetic)).map(ago))
        .ok_or_else(|| {
            let text = crate::mistake::quote(text);
            format!("{text} is no time: write it like 2030-01-31T09:00:00Z or 2030-01-31, or like 2h for that long ago")
        })
}

/// Writes a duration, to the millisecond, in the form that [`parse_duration`] reads.
pub fn format_duration(duration: Duration) -> String {
    let mut left = duration.as_millis();
    let mut text = String::new();
    for (unit, scale) in UNITS {
        let count = left / u128::from(scale);
        left %= u128::from(scale);
        if count > 0 {
            let _ = write!(text, "{count}{unit}");
        }
    }
    if text.is_empty() { "0s".into() } else { text }
}

/// For `#[serde(with)]` on an optional duration: text, or a number of seconds.
pub mod optional_duration {
    use super::*;

    /// Writes the text form.
    pub fn serialize<S: Serializer>(value: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
        value.map(format_duration).serialize(serializer)
    }

    /// Reads text or a number.
    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
        let text = match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::Null => return Ok(None),
            serde_json::Value::String(text) => text,
            other => other.to_string(),
        };
        parse_duration(&text).map(Some).map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_users_write_them() {
        for (text, millis) in
            [("500ms", 500), ("90", 90_000), ("1h 30m", 5_400_000), ("1.5s", 1500), ("0", 0)]
        {
            let duration = parse_duration(text).unwrap();
            assert_eq!(duration, Duration::from_millis(millis), "{text}");
            assert_eq!(parse_duration(&format_duration(duration)), Ok(duration));
        }
        for text in ["", "s", "-1s", "1h30", "1.2.3s", "5 minutes", "1e9", "99999999999d"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn times_keep_their_instant_and_never_overflow() {
        let time: Timestamp = "2030-01-31T10:00:00+01:00".parse().unwrap();
        assert_eq!(time.to_string(), "2030-01-31T09:00:00.000Z");
        assert_eq!((time + Duration::MAX).to_string(), "9999-01-01T00:00:00.000Z");
        assert!("2030-01-31T10:00:00".parse::<Timestamp>().is_err());
    }
}
