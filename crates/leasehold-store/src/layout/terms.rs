//! The stored form of the index by which tasks are found.
//!
//! A **term** is the hash of something that a task can be found by. For each **block** of 64 pages the index has which
//! terms occur on which pages. They are spread over buckets, so a search reads one small row for each block.

use leasehold_model::{Digest, TaskSpec};

use super::PAGE_TASKS;
use super::seal::Seal;
use crate::{Criteria, Result};

/// The pages in a block: one for each bit of a mask.
pub(crate) const BLOCK_PAGES: u64 = 64;
pub(crate) const BLOCK_TASKS: u64 = BLOCK_PAGES * PAGE_TASKS;
pub(crate) const BUCKETS: u64 = 16;

/// The bit of a page in the masks of its block.
pub(crate) const fn page_bit(page: u64) -> u64 {
    1 << (page % BLOCK_PAGES)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Term(u64);

impl Term {
    fn of(parts: &[&str]) -> Self {
        Self(Digest::of_parts(parts).short())
    }

    /// An item of a fan-out has the term of its step.
    fn name(name: &str) -> Self {
        Self::of(&["name", name.split('[').next().unwrap_or(name)])
    }

    pub fn worker(name: &str) -> Self {
        Self::of(&["worker", name])
    }

    pub fn schedule(name: &str) -> Self {
        Self::of(&["schedule", name])
    }

    fn of_fields<'a>(
        name: Option<&'a String>,
        kind: Option<&'a String>,
        meta: impl Iterator<Item = (&'a String, &'a String)>,
    ) -> impl Iterator<Item = Self> {
        let (name, kind) = (name.map(|name| Self::name(name)), kind.map(|kind| Self::of(&["kind", kind])));
        name.into_iter().chain(kind).chain(meta.map(|(key, value)| Self::of(&["meta", key, value])))
    }

    pub fn of_spec(spec: &TaskSpec) -> impl Iterator<Item = Self> {
        Self::of_fields(spec.name.as_ref(), spec.kind.as_ref(), spec.meta.iter())
    }

    /// Those that a task must have from its start, in order to meet the criteria.
    pub fn asked_for(criteria: &Criteria) -> impl Iterator<Item = Self> {
        let meta = criteria.meta.iter().map(|(key, value)| (key, value));
        Self::of_fields(criteria.name.as_ref(), criteria.kind.as_ref(), meta)
            .chain(criteria.schedule.as_deref().map(Self::schedule))
    }

    pub const fn bucket(self) -> u64 {
        (self.0 >> 32) % BUCKETS
    }

    /// 26 bits of the hash, and the page's place in its block.
    pub const fn entry(self, page: u64) -> u32 {
        (self.0 / BLOCK_PAGES * BLOCK_PAGES + page % BLOCK_PAGES) as u32
    }

    /// The mask of the pages of a block that may have it, given the row of its bucket.
    pub fn pages_in(self, block: u64, data: &[u8]) -> Result<u64> {
        let (entries, _) = Seal::of_numbered(block, self.bucket()).require(data)?.as_chunks();
        let start = entries.partition_point(|entry| u32::from_le_bytes(*entry) < self.entry(0));
        let entries = entries[start..].iter().map(|entry| u32::from_le_bytes(*entry));
        let own = entries.take_while(|entry| *entry <= self.entry(BLOCK_PAGES - 1));
        Ok(own.fold(0, |mask, entry| mask | page_bit(entry.into())))
    }
}

/// The row of a bucket: its entries in order, each once, in little-endian form.
pub(crate) fn encode(block: u64, bucket: u64, mut entries: Vec<u32>) -> Vec<u8> {
    entries.sort_unstable();
    entries.dedup();
    Seal::of_numbered(block, bucket).close(&Vec::from_iter(entries.into_iter().flat_map(u32::to_le_bytes)))
}
