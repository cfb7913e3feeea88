//! The secret of a token: making one, finding it in a request, and the hash by which it is known.

use http::HeaderMap;
use http::header::{AUTHORIZATION, COOKIE};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use sha2::{Digest, Sha256};

pub(super) const COOKIE_NAME: &str = "leasehold_token";
/// Lets scanners for leaked secrets, and people, know one when they see it.
const PREFIX: &str = "lh_";

/// A generated secret has 256 random bits, so a fast hash without a salt is enough.
pub(super) type Hash = [u8; 32];

/// It has neither `Debug` nor `Display`, so that it cannot reach a log.
pub(crate) struct Secret(String);

impl Secret {
    pub(crate) fn generate() -> Self {
        Self(format!("{PREFIX}{:032x}{:032x}", rand::random::<u128>(), rand::random::<u128>()))
    }

    pub(crate) fn new(text: &str) -> Self {
        Self(text.trim().to_owned())
    }

    /// The bearer token, or else the dashboard's cookie.
    pub(crate) fn of_request(headers: &HeaderMap) -> Option<Self> {
        if let Some(value) = headers.get(AUTHORIZATION) {
            let (scheme, token) = value.to_str().ok()?.split_once(' ')?;
            return scheme.eq_ignore_ascii_case("bearer").then(|| Self::new(token));
        }
        let lines = headers.get_all(COOKIE).iter();
        let mut cookies = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
        let value = cookies.find_map(|cookie| {
            str::from_utf8(cookie).ok()?.trim().strip_prefix(COOKIE_NAME)?.strip_prefix('=')
        });
        Some(Self::new(&percent_decode_str(value?).decode_utf8().ok()?))
    }

    pub(super) fn cookie_value(&self) -> String {
        utf8_percent_encode(&self.0, NON_ALPHANUMERIC).to_string()
    }

    /// Whether it could be a stored token's.
    pub(super) fn looks_generated(&self) -> bool {
        self.0.strip_prefix(PREFIX).is_some_and(|digits| digits.len() == 64)
    }

    pub(super) fn hash(&self) -> Hash {
        Sha256::digest(&self.0).into()
    }

    pub(crate) fn reveal(self) -> String {
        self.0
    }
}
