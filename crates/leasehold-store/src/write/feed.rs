//! Plans the part of a step of retention that deletes old events.

use crate::database::{Snapshot, Step, Write, values};
use crate::weight::Budget;
use crate::{Result, Retention};

/// The most rows that a step deletes.
const STEP_ROWS: u64 = 4096;

/// Takes rows from the start of the feed, up to about so many bytes, and says whether there may be more to take.
pub(super) fn trim(
    snapshot: &dyn Snapshot,
    rule: &Retention,
    bytes: usize,
    write: &mut Write,
) -> Result<bool> {
    let sql = "SELECT newest, at, length(data) FROM feed ORDER BY newest LIMIT ?1";
    // Most steps find nothing old, which the first row with events shows.
    for most in [2, STEP_ROWS] {
        let (mut budget, mut old, mut is_cut_short) = (Budget::new(bytes), Vec::new(), true);
        for mut row in snapshot.query(sql, &values![most])? {
            let (newest, at, length) = (row.bits()?, row.int::<i64>()?, row.int::<usize>()?);
            let is_spared =
                rule.spare_events.is_some_and(|(after, before)| newest > after && at >= before.as_millis());
            if length > 0 && (at >= rule.finished_before.as_millis() || is_spared) {
                is_cut_short = false;
                break;
            }
            if length > 0 && !budget.take(length) {
                break;
            }
            old.push((newest, length));
        }
        if old.len() as u64 == most && most < STEP_ROWS {
            continue;
        }
        let (Some(&(first, _)), Some(&(last, 1..))) = (old.first(), old.last()) else { break };
        write.push(Step::TrimFeed, values![first, last]);
        return Ok(is_cut_short);
    }
    Ok(false)
}
