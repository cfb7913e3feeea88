//! The workers that a retry keeps away from, in a form small enough for a shape.

use std::num::NonZeroU32;

use leasehold_model::WorkerId;

/// Stands for a worker's id. Should two have the same, a retry passes over one worker too many, for a bounded time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Tag(NonZeroU32);

impl Tag {
    pub(crate) fn of(id: WorkerId) -> Self {
        let mixed =
            u128::from_le_bytes(id.to_bytes()).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835);
        Self(NonZeroU32::new((mixed >> 96) as u32).unwrap_or(NonZeroU32::MIN))
    }
}

/// They are in order, so that the retries that have failed on the same workers share a lane.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Shunned([Option<Tag>; Self::MOST]);

impl Shunned {
    pub(crate) const MOST: usize = 3;

    pub(crate) fn of(workers: impl Iterator<Item = WorkerId>) -> Self {
        let mut tags = [None; Self::MOST];
        tags.iter_mut().zip(workers).for_each(|(tag, id)| *tag = Some(Tag::of(id)));
        tags.sort_unstable();
        Self(tags)
    }

    pub(crate) fn is_empty(self) -> bool {
        self == Self::default()
    }

    pub(crate) fn has(self, worker: Option<WorkerId>) -> bool {
        !self.is_empty() && worker.is_some_and(|id| self.0.contains(&Some(Tag::of(id))))
    }
}
