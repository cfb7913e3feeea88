//! Deletes the rows that a deleted task has left behind, or one that has forgotten all that it had saved.
//!
//! One task can have a million rows and a gigabyte. So whoever is done with them only hides them, and notes the
//! task in `discarded`. Retention then deletes them, as far as the bytes of each step go.

use std::collections::BTreeMap;

use crate::Result;
use crate::database::{Snapshot, Step, Write, values};
use crate::layout::EVERYTHING;
use crate::weight::Budget;

/// What deleting a row is taken to cost besides its bytes, and again being done with a task.
const ROW_COST: usize = 1024;
/// The tasks whose rows are looked for with one query, and the most rows of each that it finds.
const TASKS_AT_ONCE: usize = 32;
const FIRST_ROWS: usize = 256;
/// The most tasks that a step looks at.
const STEP_TASKS: usize = 1024;

/// A table with numbered rows for each task.
struct Table {
    name: &'static str,
    /// The order of its index by number.
    order: &'static str,
    deletion: Step,
}

const TABLES: [Table; 4] = [
    Table { name: "saved", order: "number NULLS FIRST", deletion: Step::TrimSaved },
    Table { name: "messages", order: "number NULLS FIRST", deletion: Step::DropMessages },
    Table { name: "events", order: "number", deletion: Step::DropEvents },
    Table { name: "attempts", order: "number", deletion: Step::DropAttempts },
];

/// The number and the bytes of rows, in order, by task.
type Sizes = BTreeMap<i64, Vec<(i64, usize)>>;

impl Table {
    /// The first `most` rows that are to go of each of these tasks.
    fn sizes(&self, snapshot: &dyn Snapshot, tasks: &[(i64, i64)], most: usize) -> Result<Sizes> {
        let Self { name, order, deletion } = self;
        let sql = format!(
            "SELECT task, number, length(value) FROM {name} WHERE task = ?1 AND number <= ?2 ORDER BY {order} LIMIT ?3"
        );
        let tasks = tasks.iter().filter(|(_, upto)| *upto == EVERYTHING || *deletion == Step::TrimSaved);
        let mut sizes = Sizes::new();
        for mut row in
            snapshot.query_each(&sql, tasks.map(|&(task, upto)| values![task, upto, most as u64]))?
        {
            sizes.entry(row.int()?).or_default().push((row.int()?, row.int()?));
        }
        sizes.values_mut().for_each(|rows| rows.sort_unstable());
        Ok(sizes)
    }
}

/// Deletes about `bytes`, and says whether there was anything to delete.
pub(super) fn delete(snapshot: &dyn Snapshot, bytes: usize, write: &mut Write) -> Result<bool> {
    let rows = snapshot
        .query("SELECT task, upto FROM discarded ORDER BY task LIMIT ?1", &values![STEP_TASKS as u64])?;
    let tasks = rows.into_iter().map(|mut row| Ok((row.int()?, row.int()?))).collect::<Result<Vec<_>>>()?;
    let mut budget = Budget::new(bytes);
    for chosen in tasks.chunks(TASKS_AT_ONCE) {
        let found = TABLES.iter().map(|table| table.sizes(snapshot, chosen, FIRST_ROWS));
        let mut found = found.collect::<Result<Vec<_>>>()?;
        for &(task, upto) in chosen {
            for (table, sizes) in TABLES.iter().zip(&mut found) {
                let mut rows = sizes.remove(&task).unwrap_or_default();
                if rows.len() == FIRST_ROWS {
                    // That is more than fit, so if all of them do, they are the task's last.
                    let most = bytes / ROW_COST + 2;
                    rows = table.sizes(snapshot, &[(task, upto)], most)?.remove(&task).unwrap_or_default();
                }
                let fitting = rows.iter().take_while(|(_, bytes)| budget.take(ROW_COST + bytes)).count();
                if fitting > 0 {
                    write.push(table.deletion, values![task, rows[0].0, rows[fitting - 1].0]);
                }
                if fitting < rows.len() {
                    return Ok(true);
                }
            }
            write.push(Step::DropDiscarded, values![task]);
            budget.spend(ROW_COST);
        }
    }
    Ok(!tasks.is_empty())
}
