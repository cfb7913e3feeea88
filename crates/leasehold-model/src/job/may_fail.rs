//! How many items of a chain may fail.

use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};

use crate::mistake::quote;

/// A share is counted in hundredths of a percent.
const WHOLE: u32 = 10_000;

/// How many items may fail without failing their job. As text it is `3`, `2.5%` or `true`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MayFail(Allowance);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Allowance {
    Items(u32),
    Share(u32),
}

impl MayFail {
    /// Every item may.
    pub const ALL: Self = Self(Allowance::Share(WHOLE));

    /// This many may.
    pub const fn items(count: u32) -> Self {
        Self(Allowance::Items(count))
    }

    /// This share may, from 0 to 100 and to two decimal places. A part of an item is rounded down.
    pub fn percent(share: f64) -> Self {
        Self(Allowance::Share(((share * 100.0).round() as u32).min(WHOLE)))
    }

    /// How many of this many items may fail.
    pub const fn of(self, items: u64) -> u64 {
        match self.0 {
            Allowance::Items(count) => count as u64,
            Allowance::Share(share) => items.saturating_mul(share as u64) / WHOLE as u64,
        }
    }
}

impl FromStr for MayFail {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let share = |number: &str| number.trim().parse().ok().filter(|share| (0.0..=100.0).contains(share));
        let read = match text.trim().to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => Some(Self::ALL),
            "false" | "no" | "off" => Some(Self::items(0)),
            text => match text.strip_suffix('%') {
                Some(number) => share(number).map(Self::percent),
                None => text.strip_suffix(".0").unwrap_or(text).parse().ok().map(Self::items),
            },
        };
        read.ok_or_else(|| format!("{} is no number of items: write it like 3, 10% or true", quote(text)))
    }
}

impl fmt::Display for MayFail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Allowance::Items(count) => write!(f, "{count}"),
            Allowance::Share(WHOLE) => f.write_str("true"),
            Allowance::Share(share) => write!(f, "{}%", f64::from(share) / 100.0),
        }
    }
}

impl Serialize for MayFail {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Allowance::Items(count) => serializer.serialize_u32(count),
            Allowance::Share(WHOLE) => serializer.serialize_bool(true),
            Allowance::Share(_) => serializer.collect_str(self),
        }
    }
}
