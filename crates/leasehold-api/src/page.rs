//! Giving a list in parts.

use leasehold_model::{Page, Refusal};

use crate::refusals::invalid;

/// Which part of a list is asked for.
#[derive(Clone, Debug)]
pub struct Paging {
    /// The `next` of the page before.
    pub cursor: Option<String>,
    /// The most items.
    pub limit: usize,
}

pub(crate) fn bad_cursor() -> Refusal {
    invalid("cursor: pass the `next` of the page before, as it is")
}

impl Paging {
    /// The start of a list.
    pub fn first(limit: usize) -> Self {
        Self { cursor: None, limit }
    }

    /// In a list that has the newest first, the sequence number to go on below.
    pub(crate) fn before(&self) -> Result<Option<u64>, Refusal> {
        self.cursor.as_deref().map(|cursor| cursor.parse().map_err(|_| bad_cursor())).transpose()
    }

    /// How many items to read: one more than fits shows whether there is another page.
    pub(crate) fn to_read(&self) -> usize {
        self.limit.saturating_add(1)
    }

    pub(crate) fn page<T>(&self, mut items: Vec<T>, cursor: impl Fn(&T) -> String) -> Page<T> {
        let has_more = items.len() > self.limit;
        items.truncate(self.limit);
        let next = items.last().filter(|_| has_more).map(cursor);
        Page::new(items, next)
    }
}
