//! What a blob is called: by its hash, apart for each tenant.

use std::fmt;
use std::str::FromStr;

use leasehold_model::Digest;

/// The blobs of one tenant. It is a hash of the tenant's name, which may have any character.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Space(u128);

impl Space {
    /// That of a tenant. This is stored, so it must never change.
    pub fn of(tenant: &str) -> Self {
        Self(start_of(Digest::of(tenant.as_bytes())))
    }
}

fn start_of(digest: Digest) -> u128 {
    u128::from_be_bytes(std::array::from_fn(|byte| digest.as_ref()[byte]))
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl FromStr for Space {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u128::from_str_radix(text, 16).map(Self)
    }
}

/// One blob of one tenant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    /// Whose it is.
    pub space: Space,
    /// Its hash.
    pub digest: Digest,
}

impl Name {
    /// A third of its size, for sets of millions. A tenant cannot choose one that another's blob has.
    pub fn key(self) -> u128 {
        start_of(Digest::of_parts([&self.space.0.to_be_bytes()[..], self.digest.as_ref()]))
    }
}
