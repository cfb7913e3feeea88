//! Puts tasks together from their packs, a part at a time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use leasehold_model::{JobId, Json, TaskSpec};
use leasehold_record::{AttemptRecord, Origin, Progress, TaskHead, TaskRecord};

use super::View;
use super::packs::{Packs, Wanted};
use super::plans::{Plans, StepKey};
use super::specs::{Depth, Specs};
use crate::Result;
use crate::aside::Record;
use crate::database::{unreadable, values};
use crate::layout::PACKED_ATTEMPTS;
use crate::layout::pack::Part;
use crate::layout::seal::Seal;
use crate::layout::spec::{SpecPart, does_something};
use crate::layout::task::{decode_archive, decode_head, decode_json, decode_progress};

pub(crate) fn job_of(head: &TaskHead) -> Option<JobId> {
    head.member.map(|member| member.job)
}

/// Some tasks whose packs have been found.
pub(crate) struct Tasks<'a> {
    view: View<'a>,
    pub packs: Packs<'a>,
    specs: Specs,
    plans: Option<Plans<'a>>,
}

impl<'a> Tasks<'a> {
    /// Finds the heads of the tasks, and these other parts.
    pub fn find(view: View<'a>, wanted: &Wanted, parts: &[&[Part]]) -> Result<Self> {
        let parts = [&[Part::Head][..], &parts.concat()].concat();
        let packs = Packs::of_tasks(view.snapshot, wanted, &parts)?;
        Ok(Self { view, packs, specs: Specs::default(), plans: None })
    }

    /// Finds what the engine needs of the tasks, and selects among them.
    pub fn briefs(
        view: View<'a>,
        wanted: &Wanted,
        keep: impl Fn(&TaskHead, &Progress) -> bool,
    ) -> Result<(Self, Vec<(TaskHead, Progress)>)> {
        let mut tasks = Self::find(view, wanted, &[&[Part::Progress, Part::Spec]])?;
        let selected = tasks.select(keep)?;
        tasks.find_plans(selected.iter().map(|(head, _)| head), Depth::Brief)?;
        Ok((tasks, selected))
    }

    /// The sequence numbers of those that exist, in order.
    pub fn seqs(&self) -> Vec<u64> {
        self.packs.present.iter().collect()
    }

    pub fn head(&mut self, seq: u64) -> Result<TaskHead> {
        decode_head(seq, self.packs.require(seq, Part::Head)?)
    }

    pub fn progress(&mut self, seq: u64) -> Result<Progress> {
        decode_progress(self.packs.require(seq, Part::Progress)?)
    }

    pub fn json(&mut self, seq: u64, part: Part) -> Result<Option<Json>> {
        decode_json(self.packs.value(seq, part)?.unwrap_or_default())
    }

    /// Those that can be read and that `keep` accepts, in order.
    pub fn select(
        &mut self,
        keep: impl Fn(&TaskHead, &Progress) -> bool,
    ) -> Result<Vec<(TaskHead, Progress)>> {
        let mut selected = Vec::new();
        for seq in self.seqs() {
            let read = self.head(seq).and_then(|head| Ok((head, self.progress(seq)?)));
            match self.view.aside.skip(Record::Task(seq), read)? {
                Some((head, progress)) if keep(&head, &progress) => selected.push((head, progress)),
                _ => {}
            }
        }
        Ok(selected)
    }

    /// Where in a plan a task's spec is, if it is in one.
    fn step(&mut self, head: &TaskHead) -> Result<Option<StepKey>> {
        let seq = head.id.seq();
        let Some(member) = head.member.filter(|_| self.packs.large_bytes(seq, &[Part::Spec]) == 0) else {
            return Ok(None);
        };
        Ok(match SpecPart::of(self.packs.require(seq, Part::Spec)?)? {
            SpecPart::InPlan(revision) => {
                Some(StepKey { job: member.job.seq(), revision, step: member.step })
            }
            SpecPart::Whole(_) | SpecPart::Brief(_) => None,
        })
    }

    /// Finds the plans of these tasks in one go. It comes before their specs are asked for.
    pub fn find_plans<'h>(
        &mut self,
        heads: impl IntoIterator<Item = &'h TaskHead>,
        depth: Depth,
    ) -> Result<()> {
        let mut steps = Vec::new();
        for head in heads {
            if let Some(Some(step)) = self.view.aside.skip(Record::Task(head.id.seq()), self.step(head))? {
                steps.push(step);
            }
        }
        let mut plans = Plans::find(self.view.snapshot, steps.into_iter(), depth)?;
        plans.packs.backwards = self.packs.backwards;
        self.plans = Some(plans);
        Ok(())
    }

    /// The bytes of the large values in a task's spec and item, found without fetching them.
    pub fn large_bytes(&mut self, head: &TaskHead, depth: Depth) -> usize {
        let seq = head.id.seq();
        let spec = match (self.step(head), &self.plans) {
            (Ok(Some(step)), Some(plans)) => plans.large_bytes(step, depth),
            _ => self.packs.large_bytes(seq, depth.parts()),
        };
        if depth == Depth::Whole { spec + self.packs.large_bytes(seq, &[Part::Item]) } else { spec }
    }

    pub fn spec(&mut self, head: &TaskHead, depth: Depth) -> Result<Arc<TaskSpec>> {
        let spec = match (self.step(head)?, &mut self.plans) {
            (Some(step), Some(plans)) => plans.spec(step, depth)?,
            _ => self.specs.read(&mut self.packs, head.id.seq(), depth)?,
        };
        if !does_something(&spec) {
            return Err(unreadable("its spec has nothing to run"));
        }
        Ok(spec)
    }

    /// A task's spec without its content, or nothing if the task has to be set aside.
    pub fn brief(&mut self, head: &TaskHead) -> Result<Option<Arc<TaskSpec>>> {
        self.view.aside.skip(Record::Task(head.id.seq()), self.spec(head, Depth::Brief))
    }

    /// Only a whole record has a large item.
    pub fn record(&mut self, head: TaskHead, depth: Depth) -> Result<TaskRecord> {
        let (seq, spec) = (head.id.seq(), self.spec(&head, depth)?);
        let has_item = depth == Depth::Whole || self.packs.large_bytes(seq, &[Part::Item]) == 0;
        let item = if has_item { self.json(seq, Part::Item)? } else { None };
        let TaskHead { id, member, parent, firing, submitted_at, weight: _ } = head;
        Ok(TaskRecord {
            id,
            spec,
            origin: Origin { member, parent: parent.map(|parent| parent.id), item, firing },
            submitted_at,
        })
    }

    /// The names of the workers of all of a task's attempts. Its archive must be among the parts that were found.
    pub fn workers(&mut self, seq: u64, progress: &Progress) -> Result<Vec<Arc<str>>> {
        let archived = self.archived(seq, progress, 1..progress.last_number() + 1)?;
        let mut workers =
            Vec::from_iter(archived.iter().chain(&progress.attempts).map(|attempt| attempt.worker.clone()));
        workers.dedup();
        Ok(workers)
    }

    /// The last `most` archived attempts of a task, oldest first.
    pub fn latest_archived(
        &mut self,
        seq: u64,
        progress: &Progress,
        most: usize,
    ) -> Result<Vec<AttemptRecord>> {
        // Attempts are numbered without gaps.
        let end = progress.last_number() + 1;
        let mut numbers = (1..end).rev().filter(|&number| !has_attempt(progress, number));
        let first = numbers.nth(most - 1).unwrap_or(1);
        self.archived(seq, progress, first..end)
    }

    /// The archived attempts of a task that have these numbers, oldest first.
    pub fn archived(
        &mut self,
        seq: u64,
        progress: &Progress,
        numbers: Range<u32>,
    ) -> Result<Vec<AttemptRecord>> {
        let mut expected = numbers.clone().filter(|&number| !has_attempt(progress, number));
        let (count, mut attempts) = (expected.clone().count(), BTreeMap::new());
        let mut add = |bytes: &[u8]| {
            for attempt in decode_archive(bytes)? {
                if numbers.contains(&attempt.number) && !has_attempt(progress, attempt.number) {
                    attempts.entry(attempt.number).or_insert(attempt);
                }
            }
            Ok(attempts.len() == count)
        };
        let mut has_all = count == 0;
        if expected.next_back().is_some_and(|last| last > PACKED_ATTEMPTS) {
            let sql = "SELECT number, value FROM attempts WHERE task = ?1 AND number >= ?2 AND number < ?3";
            for mut row in self.view.snapshot.query(sql, &values![seq, numbers.start, numbers.end])? {
                has_all = add(Seal::of_numbered(seq, row.bits()?).require(&row.bytes()?)?)?;
            }
        }
        // Schema 1 has the later attempts in packs too.
        if !has_all {
            self.packs.history(seq, add)?;
        }
        Ok(attempts.into_values().collect())
    }
}

fn has_attempt(progress: &Progress, number: u32) -> bool {
    progress.attempts.iter().any(|attempt| attempt.number == number)
}
