//! The checksum in front of a row's bytes.
//!
//! Sealed bytes are [`MARK`], a CRC-32 in little-endian order, and the content. The CRC also covers the columns
//! that say whose the content is. Schema 1 has no seals, so bytes without the mark are taken as they are.

use crate::Result;
use crate::database::unreadable;

/// Each half is a varint with a needless zero, which no format writes, and which is not text either. So nothing
/// of schema 1 starts with even three of these four bytes, and a mark with one damaged byte is still known as one.
const MARK: [u8; 4] = [0x80, 0, 0x80, 0];
pub(super) const SEAL_BYTES: usize = MARK.len() + size_of::<u32>();

/// The columns that a checksum covers besides the content.
#[derive(Clone, Default)]
pub(crate) struct Seal(crc32fast::Hasher);

impl Seal {
    pub fn number(mut self, number: u64) -> Self {
        self.0.update(&number.to_le_bytes());
        self
    }

    pub fn text(mut self, text: &str) -> Self {
        self.0.update(text.as_bytes());
        self.number(text.len() as u64)
    }

    pub fn of_job(seq: u64, salt: u32, tenant: &str) -> Self {
        Self::default().number(seq).number(salt.into()).text(tenant)
    }

    pub fn of_outline(job: u64, revision: u32) -> Self {
        Self::default().number(job).number(revision.into())
    }

    pub fn of_request(digest: u64, at: i64) -> Self {
        Self::default().number(digest).number(at.cast_unsigned())
    }

    pub fn of_entry(kind: &str) -> Self {
        Self::default().text(kind)
    }

    /// For a row of `attempts`, or of a table of contexts.
    pub fn of_numbered(task: u64, number: u64) -> Self {
        Self::default().number(task).number(number)
    }

    pub fn of_journal(last_task: u64, last_job: u64) -> Self {
        Self::default().number(last_task).number(last_job)
    }

    fn header(mut self, content: &[u8]) -> [u8; SEAL_BYTES] {
        self.0.update(content);
        let mut header = [0; SEAL_BYTES];
        header[..MARK.len()].copy_from_slice(&MARK);
        header[MARK.len()..].copy_from_slice(&self.0.finalize().to_le_bytes());
        header
    }

    pub fn close(self, content: &[u8]) -> Vec<u8> {
        [&self.header(content), content].concat()
    }

    /// The content, unless it fails its checksum.
    pub fn open(self, stored: &[u8]) -> Result<&[u8]> {
        if stored.iter().zip(MARK).filter(|&(&byte, mark)| byte == mark).count() < MARK.len() - 1 {
            return Ok(stored);
        }
        self.require(stored)
    }

    /// The same for a table that schema 1 lacks, in which every row has a seal.
    pub fn require(self, stored: &[u8]) -> Result<&[u8]> {
        match stored.split_first_chunk() {
            Some((header, content)) if *header == self.header(content) => Ok(content),
            _ => Err(unreadable("a row fails its checksum")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_changed_byte_is_noticed_in_the_mark_too() {
        let sealed = Seal::of_outline(1, 2).close(b"content");
        assert_eq!(Seal::of_outline(1, 2).open(&sealed), Ok(b"content".as_slice()));
        assert!(Seal::of_outline(1, 3).open(&sealed).is_err());
        for (at, change) in (0..sealed.len()).flat_map(|at| (1..=255).map(move |change| (at, change))) {
            let mut changed = sealed.clone();
            changed[at] ^= change;
            assert!(Seal::of_outline(1, 2).open(&changed).is_err());
        }
    }
}
