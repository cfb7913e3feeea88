//! The gRPC protocol of the Leasehold scheduler, and its conversions to and from the model.
//!
//! The `.proto` file is a public interface. This crate is a part of Leasehold and has no stable
//! Rust API of its own.

mod calls;
mod codec;
mod from_worker;
pub mod names;
pub mod renewable;
mod status;
#[cfg(test)]
mod tests;
pub mod tls;
mod to_worker;
mod valve;

pub use status::{refusal_from_status, status_from_refusal};
pub use valve::{Batch, Valve};

use std::collections::BTreeMap;

use leasehold_model::{Json, Refusal, Token, code};
use leasehold_wire::Abilities;

/// The messages, client and server, which `tests/generated.rs` makes from the `.proto` file.
#[allow(missing_docs, clippy::all, rustdoc::all)]
pub mod v1 {
    include!("generated/leasehold.v1.rs");
}

/// The `.proto` file as an encoded `FileDescriptorSet`, for reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!("generated/descriptors.bin");

/// The largest message that either side takes: a grant with the largest input, item, `env` and needs.
pub const MESSAGE_BYTES: usize = 80 << 20;

/// The largest frame of HTTP/2 that either side takes. Each costs a call to the system at both ends, and a receiver
/// hears of no progress until one is whole: at 64 kbit/s that is 8 s, within a server's patience for a body.
pub const FRAME_BYTES: u32 = 64 << 10;

fn malformed(what: impl std::fmt::Display) -> Refusal {
    Refusal::new(code::INVALID, format!("malformed message: {what}"))
}

/// Reads the token of a message.
pub fn token(bytes: &[u8]) -> Result<Token, Refusal> {
    Token::from_bytes(bytes).map_err(malformed)
}

fn json(text: Option<String>) -> Result<Option<Json>, Refusal> {
    text.map(Json::from_text).transpose().map_err(malformed)
}

fn write_abilities(abilities: &Abilities) -> Vec<String> {
    abilities.iter().map(String::from).collect()
}

fn read_abilities(words: Vec<String>) -> Result<Abilities, Refusal> {
    Abilities::read(words).map_err(malformed)
}

fn wrap_lists(map: BTreeMap<String, Vec<String>>) -> BTreeMap<String, v1::Strings> {
    map.into_iter().map(|(name, values)| (name, v1::Strings { values })).collect()
}

fn unwrap_lists(map: BTreeMap<String, v1::Strings>) -> BTreeMap<String, Vec<String>> {
    map.into_iter().map(|(name, list)| (name, list.values)).collect()
}
