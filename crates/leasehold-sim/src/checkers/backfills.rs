//! A backfill runs each instant of its range once, in order, and no more at a time than it may.

use std::collections::{BTreeMap, BTreeSet};

use leasehold_engine::ScheduleKey;
use leasehold_model::Timestamp;

use super::{Checker, Verdict, View};
use crate::facts::Commit;
use crate::marks::{Mark, Marks};
use crate::store::ScheduleRow;

#[derive(Default)]
pub struct Backfills {
    /// Each schedule as the last batch left it.
    known: BTreeMap<ScheduleKey, Known>,
}

struct Known {
    row: ScheduleRow,
    /// How many backfills it has taken.
    begun: usize,
    runs: BTreeSet<String>,
}

/// Compares a schedule before and after a batch that has left its timing alone.
fn check_step(view: &View, name: &str, before: &Known, after: &Known, marks: &mut Marks) -> Verdict {
    let made = view.store().backfilled_runs_of(name).filter(|run| !before.runs.contains(&run.id));
    let mut made = Vec::from_iter(made.map(|run| run.firing.at));
    made.sort_unstable();
    let Some(backfill) = &after.row.backfill else {
        ensure!(made.is_empty(), "{name} has no backfill, and ran {made:?}");
        return Ok(());
    };
    let start = match (&before.row.backfill, after.begun - before.begun) {
        (Some(old), 0) => old.position,
        (old, 1) if old.as_ref().is_none_or(|old| old.left == 0) => {
            Timestamp::from_millis(backfill.from.as_millis() - 1)
        }
        // The batch has runs of two backfills.
        _ => return Ok(()),
    };
    let timing = after.row.timing.clone().reaching_back_to(start);
    let instants = std::iter::successors(timing.next(start), |&at| timing.next(at));
    let (due, left): (Vec<_>, Vec<_>) =
        instants.take_while(|&at| at <= backfill.to).partition(|&at| at <= backfill.position);
    // Another timing gives no more instants to one that has started its last.
    let had_ended =
        after.begun == before.begun && before.row.backfill.as_ref().is_some_and(|old| old.left == 0);
    ensure!(made == due, "the backfill of {name} ran {made:?}, and has passed {due:?}");
    ensure!(
        backfill.is_stopped || had_ended || backfill.left == left.len() as u64,
        "the backfill of {name} counts {} for {left:?}",
        backfill.left
    );
    marks.hit_if(!made.is_empty(), Mark::InstantBackfilled);
    marks.hit_if(!made.is_empty() && left.is_empty(), Mark::BackfillCompleted);

    let runs = || view.store().backfilled_runs_of(name).filter(|run| run.is_going);
    let is_listed = |id: &String| backfill.going.contains(id);
    let is_right = runs().all(|run| is_listed(&run.id) || before.runs.contains(&run.id))
        && backfill.going.iter().all(|id| runs().any(|run| run.id == *id));
    ensure!(is_right, "the backfill of {name} has {:?} down as going", backfill.going);
    ensure!(
        backfill.going.len() as u64 <= backfill.parallel,
        "the backfill of {name} has {:?} going",
        backfill.going
    );
    Ok(())
}

impl Checker for Backfills {
    fn committed(&mut self, view: &View, _: &Commit, marks: &mut Marks) -> Verdict {
        let (store, mut known) = (view.store(), std::mem::take(&mut self.known));
        for (key, row) in store.schedules().filter(|_| view.env.scene.features.pipelines) {
            let name = &*key.name;
            let begun = store.requests.keys().filter(|it| it.id.split('#').next() == Some(name)).count();
            let after =
                Known { row, begun, runs: store.backfilled_runs_of(name).map(|run| run.id).collect() };
            if let Some(before) = known.remove(&key).filter(|before| after.row.goes_on_from(&before.row)) {
                check_step(view, name, &before, &after, marks)?;
            }
            self.known.insert(key, after);
        }
        Ok(())
    }
}
