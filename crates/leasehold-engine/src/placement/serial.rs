//! Tasks that run one at a time because they share a `serial` value.
//!
//! Jobs take their turns in the same way, in series of their own. A value costs memory only while it has unfinished tasks.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::backlog_map::BacklogMap;
use crate::invariant::{Checked, ensure};

/// A tenant and a value.
pub(crate) type SerialKey = (Arc<str>, Arc<str>);

#[derive(Default)]
struct Series {
    /// The one task that may run. It keeps that right until it is final and has stopped.
    first: Option<u64>,
    waiting: BTreeSet<u64>,
}

#[derive(Default)]
pub(crate) struct Serials {
    series: BacklogMap<SerialKey, Series>,
    /// Whether every unfinished task is known. Until then an earlier one may still turn up.
    complete: bool,
}

impl Serials {
    /// Adds a task, unless it is there. One that some worker may be running takes the turn at once.
    pub(crate) fn join(&mut self, key: SerialKey, seq: u64, claimed: bool) {
        let series = self.series.entry(key).or_default();
        if series.first.is_none() && (claimed || self.complete) {
            series.first = Some(seq);
            series.waiting.remove(&seq);
        } else if series.first != Some(seq) {
            series.waiting.insert(seq);
        }
    }

    /// Removes a task, and returns the one whose turn it has become.
    pub(crate) fn leave(&mut self, key: &SerialKey, seq: u64) -> Option<u64> {
        let series = self.series.get_mut(key)?;
        series.waiting.remove(&seq);
        let had_turn = series.first.take_if(|first| *first == seq).is_some();
        let next = if had_turn && self.complete { series.waiting.pop_first() } else { None };
        series.first = series.first.or(next);
        if series.first.is_none() && series.waiting.is_empty() {
            self.series.remove(key);
        }
        next
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.complete
    }

    /// The task whose turn it is.
    pub(crate) fn first(&self, key: &SerialKey) -> Option<u64> {
        self.series.get(key)?.first
    }

    /// The tasks that have the turn in any series, in no order.
    pub(crate) fn firsts(&self) -> impl Iterator<Item = u64> {
        self.series.values().filter_map(|series| series.first)
    }

    /// The tasks of a series whose numbers are below `end`.
    pub(crate) fn members(
        &self,
        key: &SerialKey,
        end: u64,
    ) -> impl DoubleEndedIterator<Item = u64> + use<'_> {
        let series = self.series.get(key).into_iter();
        let first = move |series: &Series| series.first.filter(|&first| first < end);
        series.flat_map(move |series| first(series).into_iter().chain(series.waiting.range(..end).copied()))
    }

    /// How many tasks wait between the first and this one, counting no further than `most`.
    pub(crate) fn waiting_before(&self, key: &SerialKey, seq: u64, most: usize) -> usize {
        self.series.get(key).map_or(0, |series| series.waiting.range(..seq).take(most).count())
    }

    /// Notes that the reload has ended, and returns the tasks whose turn it has become, in order.
    pub(crate) fn complete(&mut self) -> Vec<u64> {
        self.complete = true;
        let idle = self.series.values_mut().filter(|series| series.first.is_none());
        let mut admitted: Vec<u64> = idle
            .filter_map(|series| {
                series.first = series.waiting.pop_first();
                series.first
            })
            .collect();
        admitted.sort_unstable();
        admitted
    }

    /// Compares the series with the tasks that should be in them.
    pub(crate) fn check(&self, expected: &BTreeSet<(SerialKey, u64)>) -> Checked {
        let mut found = BTreeSet::new();
        for (key, series) in &self.series {
            let is_held_up = !self.complete && !series.waiting.is_empty();
            ensure!(series.first.is_some() || is_held_up, "nobody has the turn in the series {key:?}");
            for &seq in series.first.iter().chain(&series.waiting) {
                ensure!(found.insert((key.clone(), seq)), "task {seq} waits for itself");
            }
        }
        ensure!(found == *expected, "the series have {found:?}, not {expected:?}");
        Ok(())
    }
}
