//! What the writer of `state.db` runs.

use leasehold_record::Epoch;
use rusqlite::{Connection, params_from_iter};

use crate::database::{Step, Write};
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
        Step::MaskPack => &["UPDATE packs SET mask = ?2 WHERE id = ?1"],
        Step::AddDeleted => &["REPLACE INTO deleted VALUES (?1, ?2)"],
        Step::DropDeleted => &["DELETE FROM deleted WHERE page = ?1 AND mask = ?2"],
        Step::DropPack => &["DELETE FROM packs WHERE id = ?1"],
        Step::AddJournal => &["INSERT INTO journal (last_task, last_job, moves) VALUES (?1, ?2, ?3)"],
        Step::AddJob => &["INSERT INTO jobs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)"],
        Step::SetJob => &["UPDATE jobs SET state = ?2, cancelled = ?3, finished_at = ?4 WHERE seq = ?1"],
        Step::AddPlanPack => &["INSERT INTO plan_packs (job, revision, page, part, mask, data)
            VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO NOTHING"],
        Step::DropPlanPack => &["DELETE FROM plan_packs WHERE id = ?1"],
        Step::PutOutline => &["INSERT INTO outlines VALUES (?1, ?2, ?3, ?4)
            ON CONFLICT DO UPDATE SET revision = ?2, steps = ?3, data = ?4 WHERE ?2 > revision"],
        Step::DropJob => &[
            "DELETE FROM jobs WHERE seq = ?1",
            "DELETE FROM plans WHERE seq = ?1",
            "DELETE FROM outlines WHERE job = ?1",
            "DELETE FROM tree_uses WHERE owner = 2 * ?1 + 1",
            "DELETE FROM job_courses WHERE job = ?1",
        ],
        Step::PutKey => &["REPLACE INTO keys VALUES (?1, ?2, ?3, ?4, ?5)"],
        Step::DropKey => &["DELETE FROM keys WHERE kind = ?1 AND tenant = ?2 AND key = ?3 AND seq = ?4"],
        Step::PutRequest => &["REPLACE INTO requests VALUES (?1, ?2, ?3, ?4, ?5, ?6)"],
        Step::DropRequest => &["DELETE FROM requests WHERE id = ?1 AND tenant = ?2"],
        Step::DropEntry => &["DELETE FROM entries WHERE kind = ?1 AND name = ?2"],
        Step::AddEntry => &["INSERT INTO entries VALUES (?1, ?2, ?3)"],
        Step::DropProgress => &["DELETE FROM packs WHERE page = ?1 AND part = 2 AND (mask & ~?2) = 0"],
        Step::PutJobCourse => &["REPLACE INTO job_courses VALUES (?1, ?2)"],
        Step::DropJobCourse => &["DELETE FROM job_courses WHERE job = ?1"],
        Step::AddChild => &["INSERT INTO children VALUES (?1, ?2)"],
        Step::DropChild => &["DELETE FROM children WHERE parent = ?1 AND child = ?2"],
        Step::PutAttempt => &["REPLACE INTO attempts VALUES (?1, ?2, ?3)"],
        Step::DropAttempts => &["DELETE FROM attempts WHERE task = ?1 AND number BETWEEN ?2 AND ?3"],
        Step::ForgetAll => &[
            "UPDATE contexts SET forgotten = last_name WHERE task = ?1",
            "REPLACE INTO discarded SELECT task, last_name FROM contexts WHERE task = ?1 AND last_name > 0",
        ],
        Step::DropSaved => &["DELETE FROM saved WHERE task = ?1 AND name = ?2"],
        Step::TrimSaved => &["DELETE FROM saved WHERE task = ?1 AND number BETWEEN ?2 AND ?3"],
        Step::PutSaved => {
            &["REPLACE INTO saved (task, name, number, head, value) VALUES (?1, ?2, ?3, ?4, ?5)"]
        }
        Step::DropMessages => &["DELETE FROM messages WHERE task = ?1 AND number BETWEEN ?2 AND ?3"],
        Step::AddMessage => &["REPLACE INTO messages VALUES (?1, ?2, ?3, ?4, ?5)"],
        Step::AddEvent => &["REPLACE INTO events VALUES (?1, ?2, ?3)"],
        Step::DropEvents => &["DELETE FROM events WHERE task = ?1 AND number BETWEEN ?2 AND ?3"],
        Step::PutContext => &["INSERT INTO contexts (task, salt, last_name, totals) VALUES (?1, ?2, ?3, ?4)
            ON CONFLICT DO UPDATE SET last_name = ?3, totals = ?4"],
        Step::DropContext => &["DELETE FROM contexts WHERE task = ?1"],
        Step::DropDiscarded => &["DELETE FROM discarded WHERE task = ?1"],
        Step::PutDiscarded => &["REPLACE INTO discarded VALUES (?1, ?2)"],
        Step::PutTreeUse => &["REPLACE INTO tree_uses VALUES (?1, ?2, ?3, ?4)"],
        Step::DropTreeUse => &["DELETE FROM tree_uses WHERE owner = ?1 AND name = ?2"],
        Step::DropTreeOwner => &["DELETE FROM tree_uses WHERE owner = ?1"],
        Step::PutCached => &["REPLACE INTO cache VALUES (?1, ?2, ?3, ?4, ?5)"],
        Step::TouchCached => &["UPDATE cache SET used_at = ?3 WHERE tenant = ?1 AND key = ?2"],
        Step::DropCached => &["DELETE FROM cache WHERE tenant = ?1 AND key = ?2"],
        Step::AddFeed => &["INSERT INTO feed VALUES (?1, ?2, ?3, ?4, ?5)"],
        Step::TrimFeed => &[
            "DELETE FROM feed WHERE newest >= ?1 AND newest < ?2",
            "UPDATE feed SET oldest = newest + 1, interests = 0, data = x'' WHERE newest = ?2",
        ],
        Step::AddExpiry => &["REPLACE INTO expiries VALUES (?1, ?2)"],
        Step::DropExpiry => &["DELETE FROM expiries WHERE at = ?1 AND owner = ?2"],
        Step::DropIndexed => &["DELETE FROM indexed WHERE block = ?1"],
        Step::DropTerms => &["DELETE FROM terms WHERE bucket = ?1 AND block = ?2"],
        Step::AddIndexed => &["INSERT INTO indexed VALUES (?1, ?2, ?3, ?4, ?5)"],
        Step::AddTerms => &["INSERT INTO terms VALUES (?1, ?2, ?3)"],
        Step::AddRevived => &["INSERT INTO revived (page) VALUES (?1)"],
        Step::DropRevived => &["DELETE FROM revived WHERE id = ?1"],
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
