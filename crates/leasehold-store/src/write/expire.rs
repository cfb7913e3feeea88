//! Plans a step of retention for the work that goes out of its turn: by its own `retain`, or because a user has deleted it.
//!
//! A row of `expiries` only says when to look. The work may have been retried since, so it is judged as it is now.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use leasehold_model::Timestamp;
use leasehold_record::Expiry;

use super::erase::Eraser;
use super::jobs::{Judgement, condemn};
use crate::database::{Step, Write, values};
use crate::read::View;
use crate::read::packs::Wanted;
use crate::read::tallies::Journal;
use crate::read::tasks::Tasks;
use crate::{Result, Retention};

/// The most rows that a step looks at.
const STEP_ROWS: u64 = 2048;

/// Whether work that became final at this time has been kept for as long as its own `retain` asks.
pub(super) fn has_outlived(retain: Duration, finished_at: Option<Timestamp>, rule: &Retention) -> bool {
    finished_at.is_some_and(|at| at + retain <= rule.now)
}

/// Adds to `write` what is due, if anything is. Says whether tasks go with it.
pub(super) fn plan(
    view: View,
    rule: &Retention,
    divisor: usize,
    bytes: usize,
    write: &mut Write,
) -> Result<bool> {
    let sql = "SELECT at, owner FROM expiries WHERE at <= ?1 ORDER BY at, owner LIMIT ?2";
    // For tasks and for jobs, the times that each sequence number has.
    let mut due: [BTreeMap<u64, Vec<i64>>; 2] = Default::default();
    for mut row in
        view.snapshot.query(sql, &values![rule.now.as_millis(), STEP_ROWS.div_ceil(divisor as u64)])?
    {
        let (at, owner) = (row.int()?, row.bits()?);
        due[(owner % 2) as usize].entry(owner / 2).or_default().push(at);
    }
    let [mut tasks, mut jobs] = due;
    if tasks.is_empty() && jobs.is_empty() {
        return Ok(false);
    }
    let is_deleted = |times: &[i64]| times.contains(&Expiry::AT_ONCE.as_millis());

    if !jobs.is_empty() {
        let goes = |Judgement { seq, retain, finished_at }| {
            is_deleted(&jobs[&seq]) || retain.is_some_and(|retain| has_outlived(retain, finished_at, rule))
        };
        let held = condemn(view, &Journal::read(view.snapshot)?, rule, jobs.keys().copied(), goes, write)?;
        jobs.retain(|seq, _| !held.contains(seq));
    }

    let spared = BTreeSet::from_iter(&rule.spare_tasks);
    tasks.retain(|seq, _| !spared.contains(seq));
    let (mut found, ended) = Tasks::briefs(view, &Wanted::seqs(tasks.keys().copied()), |head, progress| {
        head.member.is_none() && progress.state.is_final()
    })?;
    let (mut eraser, mut going, mut outlived) = (Eraser::new(view.snapshot, bytes), Vec::new(), Vec::new());
    for (head, progress) in ended {
        let retain = found.brief(&head)?.and_then(|brief| brief.retain);
        if progress.standing().is_live() {
            // Its attempt is still stopping, so its rows wait for that.
            tasks.remove(&head.id.seq());
        } else if is_deleted(&tasks[&head.id.seq()]) {
            going.push((head, progress));
        } else if retain.is_some_and(|retain| has_outlived(retain, progress.finished_at, rule)) {
            outlived.push((head, progress));
        }
    }
    let mut put_off =
        BTreeMap::from_iter(outlived.iter().map(|(head, progress)| (head.id.seq(), progress.finished_at)));
    eraser.spare_children(&mut outlived)?;
    outlived.iter().for_each(|(head, _)| _ = put_off.remove(&head.id.seq()));
    going.append(&mut outlived);
    going.sort_unstable_by_key(|(head, _)| head.id.seq());
    if let Some(first_left) = eraser.doom(&mut found, &going)? {
        tasks.retain(|seq, _| *seq < first_left);
    }

    // A child that stays for its parent is looked at again when it has been final for twice as long.
    for (seq, finished_at) in put_off.into_iter().filter(|(seq, _)| tasks.contains_key(seq)) {
        let again = rule.now + rule.now.since(finished_at.unwrap_or(rule.now)).max(Duration::from_secs(1));
        write.push(Step::AddExpiry, values![again.as_millis(), 2 * seq]);
    }
    for (is_job, settled) in [(0, tasks), (1, jobs)] {
        for (seq, times) in settled {
            times.into_iter().for_each(|at| write.push(Step::DropExpiry, values![at, 2 * seq + is_job]));
        }
    }
    let has_doomed = !eraser.doomed.is_empty();
    eraser.finish(write).map(|()| has_doomed)
}
