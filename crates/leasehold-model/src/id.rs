//! The identifiers of tasks, jobs, workers and leases, and their text forms.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Text that is not an id of the kind expected.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a {0}")]
pub struct BadId(&'static str);

/// Crockford's base 32, which leaves out the letters that are easily misread.
const SALT_DIGITS: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
const SALT_LEN: usize = 6;
const SALT_MASK: u32 = (1 << (5 * SALT_LEN)) - 1;

/// Writes an id in one piece, so that a string grows once for it.
fn write_salted(f: &mut fmt::Formatter<'_>, prefix: char, mut seq: u64, salt: u32) -> fmt::Result {
    let mut text = [b'-'; "t18446744073709551615-".len() + SALT_LEN];
    let digits = seq.checked_ilog10().unwrap_or(0) as usize + 1;
    let text = &mut text[..digits + 2 + SALT_LEN];
    text[0] = prefix as u8;
    for digit in text[1..=digits].iter_mut().rev() {
        (*digit, seq) = (b'0' + (seq % 10) as u8, seq / 10);
    }
    for (place, digit) in text.iter_mut().rev().take(SALT_LEN).enumerate() {
        *digit = SALT_DIGITS[(salt >> (5 * place)) as usize & 31];
    }
    f.write_str(str::from_utf8(text).map_err(|_| fmt::Error)?)
}

fn parse_salted(text: &str, prefix: char) -> Option<(u64, u32)> {
    let (seq, salt) = text.strip_prefix(prefix)?.split_once('-')?;
    if salt.len() != SALT_LEN || seq.starts_with(['0', '+', '-']) {
        return None;
    }
    let salt = salt.bytes().try_fold(0, |sum, digit| {
        SALT_DIGITS.iter().position(|&known| known == digit).map(|value| sum << 5 | value as u32)
    })?;
    // The stores hold sequence numbers as signed integers.
    Some((seq.parse::<i64>().ok()?.cast_unsigned(), salt))
}

fn parse_hex(text: &str) -> Option<u128> {
    let well_formed = text.len() == 32 && text.bytes().all(|digit| digit.is_ascii_hexdigit());
    u128::from_str_radix(text, 16).ok().filter(|_| well_formed)
}

/// Serializes a type through its `Display` and `FromStr`.
macro_rules! serde_as_text {
    ($name:ident) => {
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use serde_as_text;

macro_rules! salted_id {
    ($(#[$doc:meta])* $name:ident, $prefix:literal, $what:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name {
            seq: u64,
            salt: u32,
        }

        impl $name {
            /// `seq` counts up from 1 within a store. `salt` is drawn at each registration, so a
            /// store that was restored from a backup does not issue an id twice.
            #[doc(hidden)]
            pub const fn new(seq: u64, salt: u32) -> Self {
                Self { seq, salt: salt & SALT_MASK }
            }

            #[doc(hidden)]
            pub const fn seq(self) -> u64 {
                self.seq
            }

            #[doc(hidden)]
            pub const fn salt(self) -> u32 {
                self.salt
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write_salted(f, $prefix, self.seq, self.salt)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = BadId;

            fn from_str(text: &str) -> Result<Self, BadId> {
                parse_salted(text, $prefix).map(|(seq, salt)| Self { seq, salt }).ok_or(BadId($what))
            }
        }

        serde_as_text!($name);
    };
}

salted_id!(
    /// Names a task. Its text form is opaque, and is never reused.
    TaskId,
    't',
    "task id"
);
salted_id!(
    /// Names a job. Its text form is opaque, is never reused, and differs from any task's.
    JobId,
    'j',
    "job id"
);

/// Names a worker across its restarts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkerId([u8; 16]);

impl WorkerId {
    #[doc(hidden)]
    pub const fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(bytes)
    }

    #[doc(hidden)]
    pub const fn to_bytes(self) -> [u8; 16] {
        self.0
    }
}

impl fmt::Display for WorkerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl fmt::Debug for WorkerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for WorkerId {
    type Err = BadId;

    fn from_str(text: &str) -> Result<Self, BadId> {
        parse_hex(text).map(|id| Self(id.to_be_bytes())).ok_or(BadId("worker id"))
    }
}

serde_as_text!(WorkerId);

/// The proof of a lease. It is issued once and stays valid across renewals and epochs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Token {
    /// The task that is leased.
    pub task: TaskId,
    /// The number of the attempt.
    pub attempt: u32,
    /// Drawn at random by the server that granted the lease.
    pub secret: [u8; 16],
}

impl Token {
    /// The compact form, for gRPC.
    pub fn to_bytes(self) -> [u8; 32] {
        let mut bytes = [0; 32];
        bytes[..8].copy_from_slice(&self.task.seq.to_be_bytes());
        bytes[8..12].copy_from_slice(&self.task.salt.to_be_bytes());
        bytes[12..16].copy_from_slice(&self.attempt.to_be_bytes());
        bytes[16..].copy_from_slice(&self.secret);
        bytes
    }

    /// Reads the compact form.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, BadId> {
        let parse = || {
            let (seq, rest) = bytes.split_first_chunk()?;
            let (salt, rest) = rest.split_first_chunk()?;
            let (attempt, secret) = rest.split_first_chunk()?;
            let seq = u64::try_from(i64::from_be_bytes(*seq)).ok()?;
            Some(Self {
                task: TaskId::new(seq, u32::from_be_bytes(*salt)),
                attempt: u32::from_be_bytes(*attempt),
                secret: secret.try_into().ok()?,
            })
        };
        parse().ok_or(BadId("lease token"))
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{:032x}", self.task, self.attempt, u128::from_be_bytes(self.secret))
    }
}

/// Leaves out the secret, so that a token is safe to log.
impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}#{}", self.task, self.attempt)
    }
}

impl FromStr for Token {
    type Err = BadId;

    fn from_str(text: &str) -> Result<Self, BadId> {
        let parse = || {
            let (task, rest) = text.split_once('.')?;
            let (attempt, secret) = rest.split_once('.')?;
            Some(Self {
                task: task.parse().ok()?,
                attempt: attempt.parse().ok()?,
                secret: parse_hex(secret)?.to_be_bytes(),
            })
        };
        parse().ok_or(BadId("lease token"))
    }
}

serde_as_text!(Token);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_and_tokens_survive_their_text_and_byte_forms() {
        let task = TaskId::new(42, u32::MAX);
        assert_eq!(task.to_string(), "t42-zzzzzz");
        assert_eq!("t42-zzzzzz".parse(), Ok(task));
        assert_eq!(TaskId::new(0, 1).to_string(), "t0-000001");
        assert_eq!(JobId::new(u64::MAX, 32).to_string(), "j18446744073709551615-000010");
        let token = Token { task, attempt: 3, secret: [7; 16] };
        assert_eq!(token.to_string().parse(), Ok(token));
        assert_eq!(Token::from_bytes(&token.to_bytes()), Ok(token));
        assert_eq!(format!("{token:?}"), "t42-zzzzzz#3");
    }

    #[test]
    fn an_id_has_one_spelling() {
        for text in ["", "j42-000000", "t042-000000", "t+4-000000", "t4-00000", "t4-00000u", "t4-0000é"] {
            assert!(text.parse::<TaskId>().is_err(), "{text}");
        }
        assert!("t9223372036854775808-000000".parse::<TaskId>().is_err());
    }
}
