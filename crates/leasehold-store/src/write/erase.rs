//! Works out the rows that delete tasks and plans, as far as the bytes of one step of retention go.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use leasehold_model::TaskSpec;
use leasehold_record::{Progress, TaskHead};

use crate::Result;
use crate::database::{Snapshot, Step, Write, values};
use crate::layout::files::owner_of_task;
use crate::layout::journal::{Move, Moves};
use crate::layout::pack::{LARGE_PACK_BYTES, Pack, Part, bit};
use crate::layout::seal::Seal;
use crate::layout::tally::Which;
use crate::layout::{EVERYTHING, PACKED_ATTEMPTS, PAGE_TASKS, TASK_KEY};
use crate::read::packs::{Packs, Wanted};
use crate::read::tasks::{Tasks, job_of};
use crate::weight::Budget;

/// What deleting a row is taken to cost besides its bytes.
const ROW_COST: usize = 256;
/// The most packs of one plan that a step looks at.
const PLAN_PACKS: u64 = 4096;

/// A task that goes.
pub(super) struct Doomed {
    pub seq: u64,
    /// 0 for none.
    pub job: u64,
    parent: Option<u64>,
    /// Whether it may have rows in a table of contexts, or in `attempts`.
    has_rows: bool,
    /// Whether it may have rows in `tree_uses`.
    has_trees: bool,
    counted: Which,
    brief: Arc<TaskSpec>,
}

/// A row of `packs`, without its data.
#[derive(Clone, Copy)]
struct PackRow {
    page: u64,
    mask: u64,
    bytes: usize,
}

pub(super) struct Eraser<'a> {
    snapshot: &'a dyn Snapshot,
    budget: Budget,
    pub doomed: Vec<Doomed>,
    /// The packs that hold any of them, by id.
    packs: BTreeMap<i64, PackRow>,
}

impl<'a> Eraser<'a> {
    pub const fn new(snapshot: &'a dyn Snapshot, bytes: usize) -> Self {
        Self { snapshot, budget: Budget::new(bytes), doomed: Vec::new(), packs: BTreeMap::new() }
    }

    /// Takes out the children whose parents stay. A parent comes before its children, so one that is among
    /// `expired` is doomed first, and a whole family goes in one tour.
    pub fn spare_children(&self, expired: &mut Vec<(TaskHead, Progress)>) -> Result<()> {
        let parents = Wanted::seqs(expired.iter().filter_map(|(head, _)| parent_of(head)));
        let mut staying: BTreeSet<u64> =
            Packs::of_tasks(self.snapshot, &parents, &[Part::Head])?.present.iter().collect();
        for task in &self.doomed {
            staying.remove(&task.seq);
        }
        expired.retain(|(head, _)| {
            let goes = parent_of(head).is_none_or(|parent| !staying.contains(&parent));
            if goes {
                staying.remove(&head.id.seq());
            }
            goes
        });
        Ok(())
    }

    /// Dooms these tasks in order, and gives the first for which there is no room. One whose queue cannot be
    /// read stays, since its tallies are unknown.
    pub fn doom(&mut self, tasks: &mut Tasks, expired: &[(TaskHead, Progress)]) -> Result<Option<u64>> {
        let wanted = Wanted::seqs(expired.iter().map(|(head, _)| head.id.seq()));
        let sql = "SELECT page, id, mask, length(data) FROM packs WHERE page = ?1 AND (mask & ?2) <> 0";
        let mut pages = BTreeMap::<u64, Vec<(i64, PackRow)>>::new();
        for mut row in self
            .snapshot
            .query_each(sql, wanted.0.iter().map(|(&page, mask)| values![page, mask.cast_signed()]))?
        {
            let (page, id) = (row.int()?, row.int()?);
            pages.entry(page).or_default().push((id, PackRow { page, mask: row.bits()?, bytes: row.int()? }));
        }
        for (head, progress) in expired {
            let seq = head.id.seq();
            // It holds the packs that no earlier task has paid for.
            let unpaid = pages.entry(seq / PAGE_TASKS).or_default();
            let bytes = unpaid
                .iter()
                .filter(|(_, row)| row.mask & bit(seq) != 0)
                .map(|(_, row)| ROW_COST + row.bytes)
                .sum();
            if !self.budget.fits(bytes) {
                return Ok(Some(seq));
            }
            if let Some(brief) = tasks.brief(head)? {
                self.budget.spend(bytes);
                self.packs.extend(unpaid.extract_if(.., |(_, row)| row.mask & bit(seq) != 0));
                let job = job_of(head).map_or(0, |job| job.seq());
                let has_rows = progress.course.has_context || progress.last_number() > PACKED_ATTEMPTS;
                self.doomed.push(Doomed {
                    seq,
                    job,
                    parent: parent_of(head),
                    has_rows,
                    has_trees: has_rows
                        || progress.course.filed.is_some()
                        || (job == 0 && !brief.files.is_empty()),
                    counted: Which::of(progress.standing()),
                    brief,
                });
            }
        }
        Ok(None)
    }

    /// Deletes the plans of these jobs, whose tasks are gone or doomed, and each job with the last of its
    /// plans. Says how many jobs that was.
    pub fn drop_jobs(&mut self, jobs: &[u64], write: &mut Write) -> Result<usize> {
        let sql = "SELECT ?1, id, length(data) FROM plan_packs WHERE job = ?1 LIMIT ?2";
        let mut packs = BTreeMap::<u64, Vec<(i64, usize)>>::new();
        for mut row in self.snapshot.query_each(sql, jobs.iter().map(|&job| values![job, PLAN_PACKS]))? {
            packs.entry(row.int()?).or_default().push((row.int()?, row.int()?));
        }
        let sql = "SELECT ?1, coalesce((SELECT length(data) FROM outlines WHERE job = ?1), 0),
            coalesce((SELECT length(plan) FROM plans WHERE seq = ?1), 0)";
        let mut dropped = 0;
        for mut row in self.snapshot.query_each(sql, jobs.iter().map(|&job| values![job]))? {
            let job: u64 = row.int()?;
            let packs = packs.remove(&job).unwrap_or_default();
            for &(id, bytes) in &packs {
                if !self.budget.take(ROW_COST + bytes) {
                    return Ok(dropped);
                }
                write.push(Step::DropPlanPack, values![id]);
            }
            if (packs.len() as u64) < PLAN_PACKS
                && self.budget.take(row.int::<usize>()? + row.int::<usize>()?)
            {
                write.push(Step::DropJob, values![job]);
                dropped += 1;
            }
        }
        Ok(dropped)
    }

    /// Takes the doomed tasks out of their packs, the keys and the tallies, and discards their other rows.
    pub fn finish(self, write: &mut Write) -> Result<()> {
        if self.doomed.is_empty() {
            return Ok(());
        }
        let mut moves = Moves::default();
        for &Doomed { seq, job, parent, has_rows, has_trees, counted, ref brief } in &self.doomed {
            let (tenant, queue) = (brief.tenant_or_default(), brief.queue_or_default());
            moves.push(Move { page: seq / PAGE_TASKS, from: counted, to: Which::NONE, job, tenant, queue });
            if let Some(key) = &brief.key {
                write.push(Step::DropKey, values![TASK_KEY, tenant, &**key, seq]);
            }
            if let Some(parent) = parent {
                write.push(Step::DropChild, values![parent, seq]);
            }
            if has_trees {
                write.push(Step::DropTreeOwner, values![owner_of_task(seq)]);
            }
            if has_rows {
                write.push(Step::DropContext, values![seq]);
                write.push(Step::PutDiscarded, values![seq, EVERYTHING]);
            }
        }
        write.push(Step::AddJournal, values![0_u64, 0_u64, Seal::of_journal(0, 0).close(&moves.finish())]);

        let doomed = Wanted::seqs(self.doomed.iter().map(|task| task.seq));
        for (&page, mask) in &doomed.0 {
            write.push(Step::AddDeleted, values![page, mask.cast_signed()]);
        }
        let mut shared = Vec::new();
        for (&id, row) in &self.packs {
            match row.mask & !doomed.mask(row.page) {
                0 => write.push(Step::DropPack, values![id]),
                rest if row.bytes > LARGE_PACK_BYTES => {
                    write.push(Step::MaskPack, values![id, rest.cast_signed()])
                }
                _ => shared.push(values![id]),
            }
        }
        for mut row in
            self.snapshot.query_each("SELECT id, part, page, mask, data FROM packs WHERE id = ?1", shared)?
        {
            let (id, part) = (row.int::<i64>()?, row.bits()?);
            let mut pack = Pack { page: row.int()?, mask: row.bits()?, data: row.bytes()? };
            if pack.unseal(pack.page, part).is_err() {
                // The bytes stay for a repair, and no new checksum vouches for them.
                write.push(Step::MaskPack, values![id, (pack.mask & !doomed.mask(pack.page)).cast_signed()]);
                continue;
            }
            let rest = pack.without(doomed.mask(pack.page));
            write.push(Step::ShrinkPack, values![id, rest.mask.cast_signed(), rest.sealed(rest.page, part)]);
        }
        Ok(())
    }
}

fn parent_of(head: &TaskHead) -> Option<u64> {
    head.parent.map(|parent| parent.id.seq())
}
