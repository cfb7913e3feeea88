//! The secret of a token: making one, and the hash by which it is known.

use sha2::{Digest, Sha256};

/// Lets scanners for leaked secrets, and people, know one when they see it.
const PREFIX: &str = "lh_";

/// A generated secret has 256 random bits, so a fast hash without a salt is enough.
pub(super) type Hash = [u8; 32];

/// The secret of a token. It has neither `Debug` nor `Display`, so that it cannot reach a log.
pub struct Secret(String);

impl Secret {
    /// A new random one.
    pub fn generate() -> Self {
        Self(format!("{PREFIX}{:032x}{:032x}", rand::random::<u128>(), rand::random::<u128>()))
    }

    /// One that a caller or an operator has given.
    pub fn new(text: &str) -> Self {
        Self(text.trim().to_owned())
    }

    /// Whether it could be a stored token's.
    pub(super) fn looks_generated(&self) -> bool {
        self.0.strip_prefix(PREFIX).is_some_and(|digits| digits.len() == 64)
    }

    pub(super) fn hash(&self) -> Hash {
        Sha256::digest(&self.0).into()
    }

    /// Its text.
    pub fn reveal(self) -> String {
        self.0
    }
}
