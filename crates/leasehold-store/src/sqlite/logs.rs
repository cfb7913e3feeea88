//! What the writer of `logs.db` runs.

use std::collections::BTreeMap;

use rusqlite::{Connection, TransactionBehavior, params_from_iter};

use super::disk::{Disk, Extent, Space};
use super::file::File;
use super::writer::empty_wal;
use crate::database::{LogWrite, values};
use crate::layout::{LOG_ROW_BYTES, LOG_ROW_COST};

/// The file may grow to this however little room there is.
const LEAST_BYTES: u64 = 1 << 20;
/// On a full disk logs go in steps of this size, each of which needs as much room in the WAL.
const STEP_BYTES: u64 = 1 << 19;
const STEP_PAGES: i64 = 256;
const STEP_ROWS: u64 = 1024;
/// Rebuilding the file takes as much memory as it has logs.
const MOST_REBUILT_BYTES: u64 = 64 << 20;

const NOTE_DROPPED: &str = "REPLACE INTO dropped_logs VALUES (?1, ?2, ?3, ?4)";

/// Unless it is to `keep` the bytes, it only notes that the log has been dropped up to their end.
pub(super) fn append(connection: &Connection, write: &LogWrite, keep: bool) -> rusqlite::Result<()> {
    let &LogWrite { task, attempt, offset, ref data, half } = write;
    const LOG: &str = "seq = ?1 AND salt = ?2 AND attempt = ?3";
    let (seq, salt) = (task.seq(), task.salt());
    let sql = format!(
        "SELECT coalesce((SELECT stop FROM logs WHERE {LOG} ORDER BY start DESC LIMIT 1),
            (SELECT stop FROM dropped_logs WHERE {LOG}), 0)"
    );
    let end = (connection.prepare_cached(&sql)?)
        .query_row(params_from_iter(values![seq, salt, attempt]), |row| row.get(0))
        .map(|end: i64| end.max(0).cast_unsigned())?;
    let offset = offset.unwrap_or(end);
    let (mut start, new_end) = (offset.max(end), offset + data.len() as u64);
    if start >= new_end {
        return Ok(());
    }
    if !keep {
        connection
            .prepare_cached(NOTE_DROPPED)?
            .execute(params_from_iter(values![seq, salt, attempt, new_end]))?;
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
    let tail = new_end.saturating_sub(half);
    connection
        .prepare_cached(&format!(
            "DELETE FROM logs WHERE {LOG} AND start >= ?4 AND start < ?5 AND stop <= ?5"
        ))?
        .execute(params_from_iter(values![seq, salt, attempt, half, tail]))?;
    Ok(())
}

pub(super) fn drop_of_tasks(connection: &Connection, seqs: &[u64], most: u64) -> rusqlite::Result<u64> {
    let sql = "DELETE FROM logs WHERE rowid IN (SELECT rowid FROM logs WHERE seq = ?1 LIMIT ?2)";
    let (mut statement, mut dropped) = (connection.prepare_cached(sql)?, 0);
    let mut forget = connection.prepare_cached("DELETE FROM dropped_logs WHERE seq = ?1")?;
    for &seq in seqs {
        forget.execute(params_from_iter(values![seq]))?;
        dropped += statement.execute(params_from_iter(values![seq, most - dropped]))? as u64;
    }
    Ok(dropped)
}

/// Drops the oldest rows until `bytes` or `most` rows have gone, and returns the bytes.
pub(super) fn drop_oldest(connection: &Connection, bytes: u64, most: u64) -> rusqlite::Result<u64> {
    let (mut freed, mut last, mut stops) = (0_u64, 0_i64, BTreeMap::<[i64; 3], i64>::new());
    let mut oldest = connection.prepare_cached(
        "SELECT rowid, seq, salt, attempt, stop, length(data) FROM logs ORDER BY rowid LIMIT ?1",
    )?;
    let mut rows = oldest.query(params_from_iter(values![most]))?;
    while freed < bytes
        && let Some(row) = rows.next()?
    {
        last = row.get(0)?;
        stops.insert([row.get(1)?, row.get(2)?, row.get(3)?], row.get(4)?);
        freed += row.get::<_, i64>(5)?.cast_unsigned() + LOG_ROW_COST;
    }
    drop(rows);
    connection.prepare_cached("DELETE FROM logs WHERE rowid <= ?1")?.execute([last])?;
    let mut note = connection.prepare_cached(NOTE_DROPPED)?;
    for ([seq, salt, attempt], stop) in stops {
        note.execute([seq, salt, attempt, stop])?;
    }
    Ok(freed)
}

/// Says whether there is room to append `bytes`. Once the file may not grow, the oldest logs make that room.
pub(super) fn find_room(
    connection: &Connection,
    file: &File,
    space: Space,
    bytes: usize,
) -> rusqlite::Result<bool> {
    // Rows do not fill their pages.
    let needed = bytes as u64 + bytes as u64 / 8 + LOG_ROW_BYTES;
    let mut extent = Extent::of(connection)?;
    if extent.total + needed <= LEAST_BYTES
        || space.free >= space.kept_from_logs() + extent.owed(file) + 2 * needed
    {
        return Ok(true);
    }
    while extent.unused < needed {
        if drop_oldest(connection, needed - extent.unused, STEP_ROWS)? == 0 {
            return Ok(false);
        }
        extent = Extent::of(connection)?;
    }
    Ok(true)
}

/// Makes the file about `bytes` smaller, by its unused pages and then by the oldest logs. Says whether it has
/// got anywhere.
pub(super) fn give_back(connection: &mut Connection, disk: &Disk, bytes: u64) -> rusqlite::Result<bool> {
    let (mut given, mut has_dropped) = (0, false);
    for _ in 0..bytes.div_ceil(STEP_BYTES) {
        let before = Extent::of(connection)?;
        let can_shrink = connection.pragma_query_value(None, "auto_vacuum", |row| row.get::<_, i64>(0))? != 0;
        let used = before.total - before.unused;
        if !can_shrink && before.unused >= STEP_BYTES && used <= MOST_REBUILT_BYTES.min(disk.space().free / 2)
        {
            // A file of schema 1 shrinks only by being rebuilt, which takes room for all that it holds.
            connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")?;
        } else {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            if !can_shrink || before.unused < STEP_BYTES {
                has_dropped |= drop_oldest(&transaction, STEP_BYTES, STEP_ROWS)? > 0;
            }
            // It frees a page for each row that is asked for.
            transaction.pragma(None, "incremental_vacuum", STEP_PAGES, |_| Ok(()))?;
            transaction.commit()?;
        }
        given += before.total.saturating_sub(Extent::of(connection)?.total);
        empty_wal(connection)?;
    }
    if has_dropped {
        tracing::warn!("the store's disk is full, so the oldest logs have been dropped: free some space");
    }
    Ok(has_dropped || given > 0)
}
