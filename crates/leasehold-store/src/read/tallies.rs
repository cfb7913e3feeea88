//! Reads tallies, with the journal laid over them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use crate::Result;
use crate::database::{Snapshot, fatal, values};
use crate::layout::SPAN_PAGES;
use crate::layout::journal::{self, Move};
use crate::layout::seal::Seal;
use crate::layout::tally::{Pages, Scope, Which};

/// The rows of the journal that have not been folded.
pub(crate) struct Journal {
    /// The id of the last row that has been folded.
    pub folded: u64,
    /// The id of the last row.
    pub end: u64,
    /// The highest sequence number that a task has had.
    pub last_task: u64,
    /// The highest sequence number that a job has had.
    pub last_job: u64,
    rows: Vec<Vec<u8>>,
}

impl Journal {
    pub fn read(snapshot: &dyn Snapshot) -> Result<Self> {
        // Coming from the high end, PostgreSQL meets no dead rows, however far vacuum lags.
        let mut row =
            snapshot.query_one("SELECT upto, last_task, last_job FROM folded ORDER BY upto DESC LIMIT 1")?;
        let folded = row.int()?;
        let mut journal =
            Self { folded, end: folded, last_task: row.int()?, last_job: row.int()?, rows: Vec::new() };
        let sql = "SELECT id, last_task, last_job, moves FROM journal WHERE id > ?1";
        for mut row in snapshot.query(sql, &values![folded])? {
            journal.end = journal.end.max(row.int()?);
            let (last_task, last_job) = (row.int()?, row.int()?);
            journal.last_task = journal.last_task.max(last_task);
            journal.last_job = journal.last_job.max(last_job);
            journal
                .rows
                .push(Seal::of_journal(last_task, last_job).open(&row.bytes()?).map_err(fatal)?.to_vec());
        }
        Ok(journal)
    }

    /// Calls `visit` with each move and its number of tasks.
    pub fn visit<'a>(&'a self, mut visit: impl FnMut(Move<'a>, i64)) -> Result<()> {
        self.rows.iter().try_for_each(|row| journal::decode(row, &mut visit)).map_err(fatal)
    }

    /// The pages that hold the tasks of each of these jobs.
    pub fn jobs(
        &self,
        snapshot: &dyn Snapshot,
        seqs: impl IntoIterator<Item = u64>,
    ) -> Result<BTreeMap<u64, Pages>> {
        let mut jobs: BTreeMap<u64, Pages> = seqs.into_iter().map(|seq| (seq, Pages::default())).collect();
        let sets = jobs.keys().map(|&seq| values![seq, Scope::Job(seq).to_string().as_str()]);
        for mut row in snapshot.query_each("SELECT ?1, pages FROM tallies WHERE scope = ?2", sets)? {
            jobs.entry(row.int()?).or_default().add_encoded(&row.bytes()?)?;
        }
        self.visit(|next, tasks| {
            if let Some(pages) = jobs.get_mut(&next.job) {
                pages.add(next.page, next.change(tasks));
            }
        })?;
        Ok(jobs)
    }
}

/// Which pages to find: those on which a scope has tasks that certain counters count.
pub(crate) struct Search<'a> {
    pub scope: Scope<'a>,
    /// Only for a scope that has a tally for each queue.
    pub queue: Option<&'a str>,
    pub which: Which,
    pub pages: RangeInclusive<u64>,
}

impl Search<'_> {
    /// For each span that may have such pages, those pages with their numbers of such tasks. A span
    /// is read only when the iterator reaches it.
    pub fn run<'s>(
        self,
        snapshot: &'s dyn Snapshot,
        journal: &Journal,
    ) -> Result<impl DoubleEndedIterator<Item = Result<Vec<(u64, u64)>>> + use<'s>> {
        self.run_in(snapshot, journal, &|_| true)
    }

    /// The same, in the spans that `is_wanted` accepts.
    pub fn run_in<'s>(
        self,
        snapshot: &'s dyn Snapshot,
        journal: &Journal,
        is_wanted: &dyn Fn(u64) -> bool,
    ) -> Result<impl DoubleEndedIterator<Item = Result<Vec<(u64, u64)>>> + use<'s>> {
        let Self { scope, queue, which, pages: range } = self;
        let mut pending = BTreeMap::<u64, Pages>::new();
        journal.visit(|next, tasks| {
            let counted = next.tallies().iter().any(|(counted, _)| *counted == scope);
            if counted && queue.is_none_or(|queue| queue == next.queue) && range.contains(&next.page) {
                pending.entry(next.page / SPAN_PAGES).or_default().add(next.page, next.change(tasks));
            }
        })?;

        let [scope, any_queue, queue] =
            values![scope.to_string().as_str(), queue.is_none(), queue.unwrap_or_default()];
        let (first, last) = (range.start() / SPAN_PAGES, range.end() / SPAN_PAGES);
        let sql = "SELECT DISTINCT span FROM tallies WHERE scope = ?1 AND (?2 = 1 OR queue = ?3)
            AND span BETWEEN ?4 AND ?5 AND (nonzero & ?6) <> 0";
        let parameters = values![scope.clone(), any_queue.clone(), queue.clone(), first, last, which.0];
        let mut spans: BTreeSet<u64> = pending.keys().copied().collect();
        for mut row in snapshot.query(sql, &parameters)? {
            spans.insert(row.int()?);
        }
        spans.retain(|&span| is_wanted(span));

        Ok(spans.into_iter().map(move |span| {
            let mut pages = pending.remove(&span).unwrap_or_default();
            let sql = "SELECT pages FROM tallies WHERE scope = ?1 AND (?2 = 1 OR queue = ?3) AND span = ?4";
            for mut row in
                snapshot.query(sql, &values![scope.clone(), any_queue.clone(), queue.clone(), span])?
            {
                pages.add_encoded(&row.bytes()?)?;
            }
            let counted = pages.0.into_iter().map(|(page, counters)| (page, counters.sum(which)));
            Ok(counted.filter(|(page, tasks)| *tasks > 0 && range.contains(page)).collect())
        }))
    }
}
