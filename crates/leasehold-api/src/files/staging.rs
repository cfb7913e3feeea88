//! The blobs that are arriving in pieces, as over a slow link.
//!
//! They are kept in memory alone. A sender whose pieces are gone is told to go on from 0, which costs it one blob.

use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use leasehold_blobs::Name;
use leasehold_disk::Buffer;
use leasehold_model::limits::BLOB_BYTES;
use leasehold_model::{Refusal, code};
use tokio::time::Instant;

const MOST_BYTES: usize = 256 << 20;
const TENANT_BYTES: usize = MOST_BYTES / 4 * 3;
/// What a blob is charged besides the bytes that have come, so that their number is bounded too.
const ENTRY_BYTES: usize = 64 << 10;
/// One that has had no piece for this long is given up.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Staging(HashMap<Name, Partial>);

struct Partial {
    pieces: Buffer,
    size: usize,
    added_at: Instant,
}

pub(super) enum Staged {
    Whole(Bytes),
    UpTo(usize),
}

impl Staging {
    pub(super) fn add(
        &mut self,
        name: Name,
        offset: usize,
        size: usize,
        bytes: Bytes,
    ) -> Result<Staged, Refusal> {
        if size > BLOB_BYTES {
            let message = format!("a blob has at most {} MiB: cut the file into several", BLOB_BYTES >> 20);
            return Err(Refusal::new(code::TOO_LARGE, message));
        }
        if offset.saturating_add(bytes.len()) > size {
            return Err(Refusal::new(code::INVALID, "offset: the body would end past the blob's `size`"));
        }
        if bytes.len() == size {
            self.0.remove(&name);
            return Ok(Staged::Whole(bytes));
        }
        let received = self
            .0
            .get(&name)
            .filter(|partial| partial.size == size)
            .map_or(0, |partial| partial.pieces.as_ref().len());
        if offset != received {
            return Ok(Staged::UpTo(received));
        }
        if received == 0 {
            self.make_room(name, size)?;
        }
        let partial = self.0.get_mut(&name).expect("it has pieces, or was made just now");
        let has_fit = partial.pieces.append(&bytes);
        assert!(has_fit, "the piece ends within the blob's size");
        partial.added_at = Instant::now();
        match received + bytes.len() {
            end if end < size => Ok(Staged::UpTo(end)),
            _ => Ok(Staged::Whole(
                self.0.remove(&name).map(|partial| partial.pieces.into()).unwrap_or_default(),
            )),
        }
    }

    /// A blob is charged in full from its first piece, so that every one that is begun can be finished.
    fn make_room(&mut self, name: Name, size: usize) -> Result<(), Refusal> {
        self.0.retain(|other, partial| *other != name && partial.added_at.elapsed() < PATIENCE);
        let charged = |of_all: bool| -> usize {
            let counted = self.0.iter().filter(|(other, _)| of_all || other.space == name.space);
            size + counted.map(|(_, partial)| ENTRY_BYTES + partial.size).sum::<usize>()
        };
        if charged(true) > MOST_BYTES || charged(false) > TENANT_BYTES {
            return Err(Refusal::new(code::OVERLOADED, "too many blobs are arriving in pieces: try again"));
        }
        self.0.insert(name, Partial { pieces: Buffer::for_up_to(size), size, added_at: Instant::now() });
        Ok(())
    }
}
