//! The rows of a job's plan.

use leasehold_model::TaskSpec;
use leasehold_record::outline::Outline;

use crate::Result;
use crate::database::{Step, Write, values};
use crate::layout::job::{DEFAULTS_PLACE, step_place};
use crate::layout::old_plan::OldPlan;
use crate::layout::outline;
use crate::layout::pack::{PLAN_PAGE, Packers, Part};
use crate::layout::seal::Seal;
use crate::layout::spec::SpecPacker;

/// Gathers the packs of one revision.
#[derive(Default)]
pub(super) struct PlanPacker {
    packers: Packers,
    specs: SpecPacker,
}

impl PlanPacker {
    pub fn new(defaults: &TaskSpec) -> Self {
        let mut plan = Self::default();
        plan.specs.pack(DEFAULTS_PLACE, defaults, &mut plan.packers);
        plan
    }

    pub fn step(&mut self, step: u32, own: &TaskSpec) {
        self.specs.pack(step_place(step), own, &mut self.packers);
    }

    pub fn job_meta(&mut self, json: &[u8]) {
        self.packers.push(Part::JobMeta, DEFAULTS_PLACE, json);
    }

    pub fn finish(self, job: u64, revision: u32, write: &mut Write) {
        for (part, pack) in self.packers.finish() {
            let (mask, data) = (pack.mask.cast_signed(), pack.sealed(PLAN_PAGE, part as u64));
            write.push(Step::AddPlanPack, values![job, revision, pack.page, part as u64, mask, data]);
        }
    }
}

pub(super) fn put_outline(job: u64, revision: u32, outline: &Outline, write: &mut Write) {
    let data = Seal::of_outline(job, revision).close(&outline::encode(outline));
    write.push(Step::PutOutline, values![job, revision, outline.steps.len() as u64, data]);
}

/// Stores what will be read again of a plan of schema 1: its outline, and the steps whose tasks are made after
/// the job's start. The other steps' tasks have specs of their own.
pub(crate) fn convert(job: u64, old: &OldPlan, outline: &Outline, write: &mut Write) -> Result<()> {
    let mut packer = PlanPacker::new(&old.defaults());
    for (position, step) in (0..).zip(&outline.steps) {
        if step.initial_tasks() == 0 {
            packer.step(position, &old.spec(position)?);
        }
    }
    packer.finish(job, 0, write);
    put_outline(job, 0, outline, write);
    Ok(())
}
