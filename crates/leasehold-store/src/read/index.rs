//! Asks the index which pages a search must read. It may name too many, and never too few.

use std::collections::BTreeMap;

use leasehold_model::Timestamp;

use crate::database::{Snapshot, values};
use crate::layout::SPAN_PAGES;
use crate::layout::terms::{BLOCK_PAGES, Term, page_bit};
use crate::{Criteria, Result};

/// For each block that is indexed, the mask of the pages that may have a match.
#[derive(Default)]
pub(super) struct Candidates(BTreeMap<u64, u64>);

impl Candidates {
    /// Among the pages up to `last_page`.
    pub fn find(snapshot: &dyn Snapshot, criteria: &Criteria, last_page: u64) -> Result<Self> {
        let (last_block, mut blocks, mut doubts) =
            (last_page / BLOCK_PAGES, BTreeMap::new(), BTreeMap::new());
        let sql = "SELECT block, unsettled, unread, earliest, latest FROM indexed WHERE block <= ?1";
        for mut row in snapshot.query(sql, &values![last_block])? {
            let (block, unsettled, unread) = (row.bits()?, row.bits()?, row.bits()?);
            let (earliest, latest) = (Timestamp::from_millis(row.int()?), Timestamp::from_millis(row.int()?));
            let is_in_time = criteria.since.is_none_or(|since| since <= latest)
                && criteria.until.is_none_or(|until| earliest < until);
            blocks.insert(block, if is_in_time { u64::MAX } else { 0 });
            doubts.insert(block, (unsettled, unread));
        }
        let worker = criteria.worker.as_deref().map(Term::worker);
        for term in worker.into_iter().chain(Term::asked_for(criteria)) {
            let mut open = blocks.iter().filter(|(_, mask)| **mask != 0).map(|(block, _)| *block);
            let Some(first) = open.next() else { break };
            let sql = "SELECT block, data FROM terms WHERE bucket = ?1 AND block BETWEEN ?2 AND ?3";
            let mut having = BTreeMap::new();
            for mut row in
                snapshot.query(sql, &values![term.bucket(), first, open.next_back().unwrap_or(first)])?
            {
                let block = row.bits()?;
                // A damaged row rules nothing out.
                having.insert(block, term.pages_in(block, &row.bytes()?).unwrap_or(u64::MAX));
            }
            for (block, mask) in &mut blocks {
                let may_have_got_it = if Some(term) == worker { doubts[block].0 } else { 0 };
                *mask &= having.get(block).unwrap_or(&0) | may_have_got_it;
            }
        }
        blocks.iter_mut().for_each(|(block, mask)| *mask |= doubts[block].1);
        for mut row in snapshot.query("SELECT DISTINCT page FROM revived", &[])? {
            let page = row.bits()?;
            blocks.entry(page / BLOCK_PAGES).and_modify(|mask| *mask |= page_bit(page));
        }
        Ok(Self(blocks))
    }

    pub fn is_indexed(&self, page: u64) -> bool {
        self.0.contains_key(&(page / BLOCK_PAGES))
    }

    pub fn has_page(&self, page: u64) -> bool {
        self.0.get(&(page / BLOCK_PAGES)).is_none_or(|mask| mask & page_bit(page) != 0)
    }

    pub fn has_any_of_span(&self, span: u64) -> bool {
        let blocks = SPAN_PAGES / BLOCK_PAGES;
        (span * blocks..(span + 1) * blocks).any(|block| self.0.get(&block) != Some(&0))
    }
}
