//! A plan as schema 1 stored it, in `plans`: one JSON text, with the defaults copied into every step.
//!
//! It counts as revision 0, whose defaults are nothing but the tenant.

use leasehold_model::{Json, TaskSpec, When};
use leasehold_record::outline::{FanOut, Outline, OutlineBuilder, Rules, Trigger};
use leasehold_record::stored::SpecForm;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{from_json, outline};
use crate::Result;
use crate::database::unreadable;

#[derive(Deserialize)]
pub(crate) struct OldPlan<'a> {
    tenant: String,
    /// Left as text, so that only one at a time is in memory.
    #[serde(borrow)]
    steps: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
struct OldStep {
    spec: SpecForm<'static>,
    #[serde(default)]
    needs: Vec<u32>,
    trigger: OldTrigger,
    #[serde(default)]
    each: Option<OldFanOut>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum OldTrigger {
    Needs(When),
    Commit,
    Cleanup,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum OldFanOut {
    Items(Vec<Json>),
    From(u32),
}

impl<'a> OldPlan<'a> {
    pub fn decode(bytes: &'a [u8]) -> Result<Self> {
        serde_json::from_slice(bytes).map_err(unreadable)
    }

    pub fn defaults(&self) -> TaskSpec {
        TaskSpec::default().tenant(&self.tenant)
    }

    fn step(&self, position: u32) -> Result<OldStep> {
        let text = self.steps.get(position as usize).ok_or_else(|| unreadable("its step is unknown"))?;
        from_json(text.get().as_bytes())
    }

    pub fn spec(&self, position: u32) -> Result<TaskSpec> {
        Ok(self.step(position)?.spec.into_spec())
    }

    pub fn outline(&self) -> Result<Outline> {
        let mut builder = OutlineBuilder::new(&self.defaults());
        for position in (0..).take(self.steps.len()) {
            let OldStep { spec, needs, trigger, each } = self.step(position)?;
            let trigger = match trigger {
                OldTrigger::Needs(when) => Trigger::Needs(when),
                OldTrigger::Commit => Trigger::Commit,
                OldTrigger::Cleanup => Trigger::Cleanup,
            };
            let each = each.map(|each| match each {
                OldFanOut::Items(items) => FanOut::over(&items),
                OldFanOut::From(source) => FanOut::From(source),
            });
            builder.push(&spec.into_spec(), needs, trigger, each, Rules::default());
        }
        let outline = builder.finish();
        outline::check(&outline)?;
        Ok(outline)
    }
}
