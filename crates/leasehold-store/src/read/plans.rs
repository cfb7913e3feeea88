//! Reads the specs of some steps of plans: each step's own fields over its job's defaults.

use std::collections::BTreeMap;
use std::sync::Arc;

use leasehold_model::TaskSpec;

use super::packs::{Packs, Wanted};
use super::specs::{Depth, Specs};
use crate::Result;
use crate::database::{Snapshot, unreadable, values};
use crate::layout::PAGE_TASKS;
use crate::layout::job::{DEFAULTS_PLACE, step_place};
use crate::layout::old_plan::OldPlan;
use crate::layout::pack::{Part, bit};

/// A step in one revision of a job's plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct StepKey {
    pub job: u64,
    pub revision: u32,
    pub step: u32,
}

impl StepKey {
    /// The places of the defaults and of the step.
    fn places(self) -> [u64; 2] {
        [DEFAULTS_PLACE, step_place(self.step)]
    }

    const fn page(self, place: u64) -> (u64, u32, u64) {
        (self.job, self.revision, place / PAGE_TASKS)
    }
}

pub(super) struct Plans<'a> {
    snapshot: &'a dyn Snapshot,
    pub packs: Packs<'a>,
    /// The job, revision and page of each page of `packs`, in order.
    pages: Vec<(u64, u32, u64)>,
    specs: Specs,
    /// The defaults that have been read, by their number in `packs`.
    defaults: BTreeMap<(u64, Depth), Arc<TaskSpec>>,
    steps: BTreeMap<(StepKey, Depth), Result<Arc<TaskSpec>>>,
}

impl<'a> Plans<'a> {
    /// Finds the packs of these steps, as far as `depth`.
    pub fn find(
        snapshot: &'a dyn Snapshot,
        steps: impl Iterator<Item = StepKey>,
        depth: Depth,
    ) -> Result<Self> {
        let mut masks = BTreeMap::<_, u64>::new();
        for step in steps {
            for place in step.places() {
                *masks.entry(step.page(place)).or_default() |= bit(place);
            }
        }
        let (pages, wanted) =
            (masks.keys().copied().collect::<Vec<_>>(), (0..).zip(masks.into_values()).collect());
        let packs = Packs::of_plans(snapshot, &pages, &Wanted(wanted), depth.parts())?;
        Ok(Self {
            snapshot,
            packs,
            pages,
            specs: Specs::default(),
            defaults: BTreeMap::new(),
            steps: BTreeMap::new(),
        })
    }

    /// The numbers in `packs` of the defaults and of the step.
    fn numbers(&self, step: StepKey) -> [u64; 2] {
        step.places().map(|place| {
            let page = self.pages.partition_point(|page| *page < step.page(place));
            page as u64 * PAGE_TASKS + place % PAGE_TASKS
        })
    }

    pub fn large_bytes(&self, step: StepKey, depth: Depth) -> usize {
        self.numbers(step).iter().map(|&number| self.packs.large_bytes(number, depth.parts())).sum()
    }

    pub fn spec(&mut self, step: StepKey, depth: Depth) -> Result<Arc<TaskSpec>> {
        if let Some(known) = self.steps.get(&(step, depth)) {
            return known.clone();
        }
        let spec = self.read(step, depth).map(Arc::new);
        self.steps.insert((step, depth), spec.clone());
        spec
    }

    /// The defaults and the step's own fields, apart.
    pub fn parts(&mut self, step: StepKey) -> Result<(Arc<TaskSpec>, TaskSpec)> {
        let [defaults, own] = self.numbers(step);
        let own = Arc::unwrap_or_clone(self.specs.read(&mut self.packs, own, Depth::Whole)?);
        Ok((self.defaults(defaults, Depth::Whole)?, own))
    }

    fn defaults(&mut self, number: u64, depth: Depth) -> Result<Arc<TaskSpec>> {
        if !self.defaults.contains_key(&(number, depth)) {
            self.defaults.insert((number, depth), self.specs.read(&mut self.packs, number, depth)?);
        }
        Ok(self.defaults[&(number, depth)].clone())
    }

    fn read(&mut self, step: StepKey, depth: Depth) -> Result<TaskSpec> {
        let [defaults, own] = self.numbers(step);
        if step.revision == 0 && !self.packs.has(own, Part::Spec) {
            // Loading a job converts its plan, so this is only for when that write has failed.
            return Ok(depth.cut(OldPlan::decode(&old_plan(self.snapshot, step.job)?)?.spec(step.step)?));
        }
        let defaults = self.defaults(defaults, depth)?;
        let own = Arc::unwrap_or_clone(self.specs.read(&mut self.packs, own, depth)?);
        Ok(own.or_defaults(&defaults))
    }
}

/// The bytes of a job's plan of schema 1.
pub(super) fn old_plan(snapshot: &dyn Snapshot, job: u64) -> Result<Vec<u8>> {
    let row = snapshot.query("SELECT plan FROM plans WHERE seq = ?1", &values![job])?.pop();
    row.ok_or_else(|| unreadable("its plan is missing"))?.bytes()
}
