//! Folds the journal into the tallies. That changes no answer; it only keeps the journal short.

use std::collections::HashMap;

use crate::Result;
use crate::database::{Snapshot, Step, Write, values};
use crate::layout::SPAN_PAGES;
use crate::layout::seal::Seal;
use crate::layout::tally::Pages;
use crate::read::tallies::Journal;

pub(crate) fn rows(snapshot: &dyn Snapshot) -> Result<Option<Write>> {
    let journal = Journal::read(snapshot)?;
    if journal.end == journal.folded {
        return Ok(None);
    }
    let mut changes = HashMap::<_, Pages, foldhash::fast::RandomState>::default();
    journal.visit(|next, tasks| {
        let change = next.change(tasks);
        for (scope, queue) in next.tallies() {
            changes.entry((scope, next.page / SPAN_PAGES, queue)).or_default().add(next.page, change);
        }
    })?;
    let mut tallies: Vec<_> = changes
        .into_iter()
        .map(|((scope, span, queue), pages)| ((scope.to_string(), span, queue), pages))
        .collect();
    // In the order of the index, each of its pages is visited once.
    tallies.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));

    let sql = "SELECT ?1, pages FROM tallies WHERE scope = ?2 AND span = ?3 AND queue = ?4";
    let sets =
        (0_u64..).zip(&tallies).map(|(at, ((scope, span, queue), _))| values![at, &**scope, *span, *queue]);
    for mut row in snapshot.query_each(sql, sets)? {
        tallies[row.int::<usize>()?].1.add_encoded(&row.bytes()?)?;
    }

    let mut write = Write { frees_room: true, ..Write::default() };
    write.push(Step::Fold, values![journal.folded, journal.end, journal.last_task, journal.last_job]);
    for ((scope, span, queue), pages) in tallies {
        let (totals, pages) = (pages.totals(), pages.encode());
        if pages.is_empty() {
            write.push(Step::DropTally, values![&*scope, span, queue]);
        } else {
            let mut encoded = Vec::new();
            totals.encode(&mut encoded);
            let [encoded, pages] = [encoded, pages].map(|bytes| Seal::default().close(&bytes));
            write.push(Step::PutTally, values![&*scope, span, queue, totals.nonzero().0, encoded, pages]);
        }
    }
    Ok(Some(write))
}
