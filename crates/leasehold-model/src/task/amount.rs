//! How much of a resource a task takes or a worker has.

use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};

use crate::mistake::quote;

/// A quantity of a resource, to a thousandth: `2`, `0.5`, `500m` or `4GiB`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Amount(u64);

impl Amount {
    /// That many thousandths.
    pub const fn from_thousandths(thousandths: u64) -> Self {
        Self(thousandths)
    }

    /// The quantity in thousandths.
    pub const fn thousandths(self) -> u64 {
        self.0
    }

    /// Reads an amount of the resource of this name. Nobody asks for thousandths of a byte, so of a resource
    /// that is counted in bytes `512m` is megabytes, as it is to Docker.
    #[doc(hidden)]
    pub fn of_resource(name: &str, text: &str) -> Result<Self, String> {
        match text.trim().strip_suffix('m') {
            Some(number) if Self::counts_bytes(name) => format!("{number}M").parse(),
            _ => text.parse(),
        }
    }

    /// Whether a resource is counted in bytes, to judge by its name.
    #[doc(hidden)]
    pub fn counts_bytes(name: &str) -> bool {
        const SIZES: [&str; 6] = ["memory", "mem", "ram", "vram", "disk", "storage"];
        let mut words = name.split(|c: char| !c.is_ascii_alphanumeric());
        words.any(|word| SIZES.iter().any(|size| size.eq_ignore_ascii_case(word)))
    }
}

impl From<u64> for Amount {
    fn from(units: u64) -> Self {
        Self(units.saturating_mul(1000))
    }
}

impl FromStr for Amount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        /// A thousand times this fits in 63 bits.
        const MOST: f64 = 9e15;
        let number = |text: &str| text.trim().parse::<f64>().ok();
        let units = match text.trim().strip_suffix('m') {
            Some(thousandths) => number(thousandths).map(|thousandths| thousandths / 1000.0),
            None => number(text).or_else(|| Some(text.trim().parse::<bytesize::ByteSize>().ok()?.0 as f64)),
        };
        match units {
            Some(units) if (0.0..=MOST).contains(&units) => {
                Ok(Self(units.trunc() as u64 * 1000 + (units.fract() * 1000.0).round() as u64))
            }
            _ => Err(format!("{} is not an amount: write it like 2, 0.5 or 4GiB", quote(text))),
        }
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let exact = [("TiB", 40), ("GiB", 30), ("MiB", 20)]
            .into_iter()
            .find(|(_, bits)| self.0 > 0 && self.0.is_multiple_of(1000 << bits));
        match exact {
            Some((unit, bits)) => write!(f, "{}{unit}", (self.0 / 1000) >> bits),
            None if self.0.is_multiple_of(1000) => write!(f, "{}", self.0 / 1000),
            None => write!(f, "{}", self.0 as f64 / 1000.0),
        }
    }
}

impl Serialize for Amount {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.is_multiple_of(1000) {
            serializer.serialize_u64(self.0 / 1000)
        } else {
            serializer.serialize_f64(self.0 as f64 / 1000.0)
        }
    }
}
