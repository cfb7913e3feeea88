//! What the writer threads run.

use leasehold_model::TaskId;
use leasehold_model::limits::LOG_HALF_BYTES;
use leasehold_record::Epoch;
use rusqlite::{Connection, OptionalExtension, params_from_iter};

use crate::database::{Step, Write, values};
use crate::layout::LOG_ROW_BYTES;
use crate::{Result, StoreError};

const fn statements(step: Step) -> &'static [&'static str] {
    match step {
        Step::Fold => &[
            "UPDATE folded SET upto = ?2, last_task = ?3, last_job = ?4 WHERE upto = ?1",
            // The last row stays, so that the ids go on from it.
            "DELETE FROM journal WHERE id < ?2",
        ],
        Step::PutTally => &["INSERT INTO tallies VALUES (?1, ?2, ?3, ?4, ?5, ?6)
            ON CONFLICT DO UPDATE SET nonzero = ?4, totals = ?5, pages = ?6"],
        Step::DropTally => &["DELETE FROM tallies WHERE scope = ?1 AND span = ?2 AND queue = ?3"],
        Step::AddPack => &["INSERT INTO packs (page, part, mask, data) VALUES (?1, ?2, ?3, ?4)"],
        Step::ShrinkPack => &["UPDATE packs SET mask = ?2, data = ?3 WHERE id = ?1"],
        Step::DropPack => &["DELETE FROM packs WHERE id = ?1"],
        Step::AddJournal => &["INSERT INTO journal (last_task, last_job, moves) VALUES (?1, ?2, ?3)"],
        Step::AddJob => &["INSERT INTO jobs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)"],
        Step::SetJob => &["UPDATE jobs SET state = ?2, cancelled = ?3, finished_at = ?4 WHERE seq = ?1"],
        Step::PutPlan => &["REPLACE INTO plans VALUES (?1, ?2)"],
        Step::DropJob => &["DELETE FROM jobs WHERE seq = ?1", "DELETE FROM plans WHERE seq = ?1"],
        Step::PutKey => &["REPLACE INTO keys VALUES (?1, ?2, ?3, ?4, ?5)"],
        Step::DropKey => &["DELETE FROM keys WHERE kind = ?1 AND tenant = ?2 AND key = ?3 AND seq = ?4"],
        Step::PutRequest => &["REPLACE INTO requests VALUES (?1, ?2, ?3, ?4, ?5, ?6)"],
        Step::DropRequest => &["DELETE FROM requests WHERE id = ?1 AND tenant = ?2"],
        Step::DropEntry => &["DELETE FROM entries WHERE kind = ?1 AND name = ?2"],
        Step::AddEntry => &["INSERT INTO entries VALUES (?1, ?2, ?3)"],
    }
}

pub(super) fn epoch(connection: &Connection) -> rusqlite::Result<Epoch> {
    let epoch: i64 = connection.prepare_cached("SELECT epoch FROM seat")?.query_row([], |row| row.get(0))?;
    Ok(Epoch(epoch.cast_unsigned()))
}

pub(super) fn write(connection: &Connection, at: Epoch, write: &Write) -> rusqlite::Result<Result<()>> {
    if epoch(connection)? != at {
        return Ok(Err(StoreError::Deposed));
    }
    for (&step, rows) in &write.steps {
        for (position, sql) in statements(step).iter().enumerate() {
            let mut statement = connection.prepare_cached(sql)?;
            let used = statement.parameter_count();
            for row in rows.values.chunks(rows.width) {
                let changed = statement.execute(params_from_iter(&row[..used]))?;
                if (step, position, changed) == (Step::Fold, 0, 0) {
                    return Ok(Err(StoreError::Unavailable("another fold came first".into())));
                }
            }
        }
    }
    Ok(Ok(()))
}

pub(super) fn append_log(
    connection: &Connection,
    task: TaskId,
    attempt: u32,
    offset: Option<u64>,
    data: &[u8],
) -> rusqlite::Result<()> {
    const LOG: &str = "seq = ?1 AND salt = ?2 AND attempt = ?3";
    let (seq, salt) = (task.seq(), task.salt());
    let end = connection
        .prepare_cached(&format!("SELECT stop FROM logs WHERE {LOG} ORDER BY start DESC LIMIT 1"))?
        .query_row(params_from_iter(values![seq, salt, attempt]), |row| row.get(0))
        .optional()?
        .map_or(0, i64::cast_unsigned);
    let offset = offset.unwrap_or(end);
    let (mut start, new_end) = (offset.max(end), offset + data.len() as u64);
    if start >= new_end {
        return Ok(());
    }
    let mut insert = connection.prepare_cached("INSERT INTO logs VALUES (?1, ?2, ?3, ?4, ?5, ?6)")?;
    while start < new_end {
        // Rows end at multiples of their size, so none lies across the end of the first half.
        let stop = new_end.min((start + 1).next_multiple_of(LOG_ROW_BYTES));
        let bytes = data[(start - offset) as usize..(stop - offset) as usize].to_vec();
        insert.execute(params_from_iter(values![seq, salt, attempt, start, stop, bytes]))?;
        start = stop;
    }
    let tail = new_end.saturating_sub(LOG_HALF_BYTES);
    connection
        .prepare_cached(&format!(
            "DELETE FROM logs WHERE {LOG} AND start >= ?4 AND start < ?5 AND stop <= ?5"
        ))?
        .execute(params_from_iter(values![seq, salt, attempt, LOG_HALF_BYTES, tail]))?;
    Ok(())
}

pub(super) fn drop_logs(connection: &Connection, seqs: &[u64], most: u64) -> rusqlite::Result<u64> {
    let sql = "DELETE FROM logs WHERE rowid IN (SELECT rowid FROM logs WHERE seq = ?1 LIMIT ?2)";
    let (mut statement, mut dropped) = (connection.prepare_cached(sql)?, 0);
    for &seq in seqs {
        dropped += statement.execute(params_from_iter(values![seq, most - dropped]))? as u64;
    }
    Ok(dropped)
}
