//! Each tenant's space for blobs.
//!
//! A tree is admitted as a whole, before its content is sent. Otherwise one that cannot fit would fill the space with
//! a part of itself, and two that fit only in turn would each wait for the other.

use std::time::Duration;

use foldhash::HashMap;
use leasehold_blobs::Space;
use leasehold_model::Digest;
use leasehold_model::limits::BLOB_BYTES;
use tokio::time::Instant;

/// A sender that has not asked for this long must be admitted again.
const RESERVED_FOR: Duration = Duration::from_secs(60);

/// The bytes that uploads under way have yet to bring, as of when each last asked.
#[derive(Default)]
pub(super) struct Reservations(HashMap<(Space, Digest), (Instant, u64)>);

impl Reservations {
    /// Says whether an upload that still lacks this many bytes may go on, when the space has `free` bytes.
    pub(super) fn admit(&mut self, space: Space, upload: Digest, lacking: u64, free: u64) -> bool {
        self.0.retain(|_, (asked_at, _)| asked_at.elapsed() < RESERVED_FOR);
        let own = self.0.remove(&(space, upload)).map_or(0, |(_, bytes)| bytes);
        let others = self.0.iter().filter(|((other, _), _)| *other == space).map(|(_, (_, bytes))| bytes);
        let is_admitted = lacking <= own || lacking + others.sum::<u64>() <= free;
        // So little comes at once, and is charged then.
        if is_admitted && lacking > BLOB_BYTES as u64 {
            self.0.insert((space, upload), (Instant::now(), lacking));
        }
        is_admitted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uploads_that_fit_only_in_turn_take_turns() {
        const MIB: u64 = 1 << 20;
        let (mut reservations, space) = (Reservations::default(), Space::of("one"));
        let [first, second] = [b"1", b"2"].map(|name| Digest::of(name));
        assert!(reservations.admit(space, first, 60 * MIB, 100 * MIB));
        assert!(!reservations.admit(space, second, 60 * MIB, 100 * MIB));
        assert!(reservations.admit(Space::of("other"), second, 60 * MIB, 100 * MIB));
        assert!(reservations.admit(space, first, 0, 40 * MIB));
        assert!(reservations.admit(space, second, 60 * MIB, 100 * MIB));
    }
}
