//! Numbers in as few bytes as they need, as in Protocol Buffers.

use crate::Result;
use crate::database::unreadable;

pub(super) fn put(number: u64, out: &mut Vec<u8>) {
    prost::encoding::encode_varint(number, out);
}

pub(super) fn take(bytes: &mut &[u8]) -> Result<u64> {
    prost::encoding::decode_varint(bytes).map_err(unreadable)
}

pub(super) fn take_as<T: TryFrom<u64>>(bytes: &mut &[u8]) -> Result<T> {
    take(bytes)?.try_into().map_err(|_| unreadable("a number is out of range"))
}

pub(super) fn take_slice<'a>(bytes: &mut &'a [u8], len: u64) -> Result<&'a [u8]> {
    usize::try_from(len)
        .ok()
        .and_then(|len| bytes.split_off(..len))
        .ok_or_else(|| unreadable("a row is cut short"))
}

pub(super) fn put_text(text: &str, out: &mut Vec<u8>) {
    put(text.len() as u64, out);
    out.extend_from_slice(text.as_bytes());
}

pub(super) fn take_text<'a>(bytes: &mut &'a [u8]) -> Result<&'a str> {
    let len = take(bytes)?;
    str::from_utf8(take_slice(bytes, len)?).map_err(unreadable)
}
