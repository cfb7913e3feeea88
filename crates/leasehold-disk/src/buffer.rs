//! Memory for one full blob, which is used again.
//!
//! An allocator keeps freed blocks of this size for each thread apart, and a transfer passes them between many threads.
//! So without a list of spares it holds several times what is in use.

use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;

use crate::BLOCK_BYTES;

/// As many as one transfer has under way.
const MOST_SPARES: usize = 4;

static SPARES: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

fn spares() -> MutexGuard<'static, Vec<Vec<u8>>> {
    SPARES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The bytes of a blob, in a place from which they can go straight to the disk.
pub struct Buffer {
    /// It never moves, and is written only as far as it has been used.
    memory: Vec<u8>,
    start: usize,
    end: usize,
    most: usize,
}

/// One for a full blob.
impl Default for Buffer {
    fn default() -> Self {
        Self::for_up_to(Self::BYTES)
    }
}

impl Buffer {
    /// The size of a full blob.
    pub const BYTES: usize = 4 << 20;

    /// One that takes so many bytes. Only that of a full blob has memory which is used again.
    pub fn for_up_to(most: usize) -> Self {
        let spare = (most == Self::BYTES).then(|| spares().pop()).flatten();
        let memory = spare.unwrap_or_else(|| Vec::with_capacity(most + BLOCK_BYTES));
        let start = memory.as_ptr().addr().wrapping_neg() % BLOCK_BYTES;
        Self { memory, start, end: start, most }
    }

    /// Makes it longer, and gives the new part, which the caller must overwrite. It gives nothing if that would not fit.
    pub fn grow(&mut self, length: usize) -> Option<&mut [u8]> {
        let end = self.end.checked_add(length).filter(|end| end - self.start <= self.most)?;
        if self.memory.len() < end {
            self.memory.resize(end, 0);
        }
        Some(&mut self.memory[std::mem::replace(&mut self.end, end)..end])
    }

    /// Adds bytes, and says whether they fit.
    #[must_use]
    pub fn append(&mut self, bytes: &[u8]) -> bool {
        self.grow(bytes.len()).map(|room| room.copy_from_slice(bytes)).is_some()
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self.memory.get(self.start..self.end).unwrap_or_default()
    }
}

impl From<Buffer> for Bytes {
    fn from(buffer: Buffer) -> Self {
        Self::from_owner(buffer)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.most != Self::BYTES {
            return;
        }
        let mut spares = spares();
        if spares.len() < MOST_SPARES {
            spares.push(std::mem::take(&mut self.memory));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_aligned_takes_one_blob_and_shows_nothing_of_its_last_use() {
        for byte in 1..=3 {
            let mut buffer = Buffer::default();
            assert!(buffer.as_ref().is_empty());
            assert!(buffer.append(&[byte; 10]));
            assert_eq!(buffer.as_ref(), [byte; 10]);
            assert!(buffer.append(&vec![byte; Buffer::BYTES - 10]) && !buffer.append(&[byte]));
            let bytes = Bytes::from(buffer);
            assert_eq!((bytes.len(), bytes.as_ptr().addr() % BLOCK_BYTES), (Buffer::BYTES, 0));
        }
    }
}
