//! An ordered set that allocates nothing for a single element.

use std::collections::BTreeSet;

/// A backlog may have a million lanes of one task each, and a `BTreeSet` of one takes room for eleven.
#[derive(Debug)]
pub(super) enum SmallSet<T> {
    Empty,
    One(T),
    Many(BTreeSet<T>),
}

impl<T: Copy + Ord> SmallSet<T> {
    pub(super) const fn new() -> Self {
        Self::Empty
    }

    pub(super) fn is_empty(&self) -> bool {
        self.first().is_none()
    }

    pub(super) fn len(&self) -> usize {
        match self {
            Self::Empty => 0,
            Self::One(_) => 1,
            Self::Many(all) => all.len(),
        }
    }

    pub(super) fn first(&self) -> Option<T> {
        match self {
            Self::Empty => None,
            Self::One(only) => Some(*only),
            Self::Many(all) => all.first().copied(),
        }
    }

    /// The first element that is no less than `least`.
    pub(super) fn first_from(&self, least: T) -> Option<T> {
        match self {
            Self::Many(all) => all.range(least..).next().copied(),
            _ => self.first().filter(|only| *only >= least),
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = T> {
        let (only, all) = match self {
            Self::Empty => (None, None),
            Self::One(only) => (Some(*only), None),
            Self::Many(all) => (None, Some(all)),
        };
        only.into_iter().chain(all.into_iter().flatten().copied())
    }

    pub(super) fn insert(&mut self, element: T) {
        match self {
            Self::Empty => *self = Self::One(element),
            Self::One(only) => *self = Self::Many(BTreeSet::from([*only, element])),
            Self::Many(all) => _ = all.insert(element),
        }
    }

    pub(super) fn remove(&mut self, element: T) {
        let was_there = match self {
            Self::One(only) if *only == element => {
                *self = Self::Empty;
                true
            }
            Self::Many(all) => all.remove(&element),
            _ => false,
        };
        debug_assert!(was_there, "only what was inserted is removed");
    }

    /// Takes out one element and puts in another. Either may be absent.
    pub(super) fn replace(&mut self, before: Option<T>, after: Option<T>) {
        if let Some(before) = before {
            self.remove(before);
        }
        if let Some(after) = after {
            self.insert(after);
        }
    }
}
