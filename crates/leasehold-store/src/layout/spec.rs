//! How a spec lies in parts, for a task in no job and for a plan's defaults and steps alike.

use leasehold_model::TaskSpec;
use leasehold_record::TaskHead;
use leasehold_record::stored::{SpecForm, decode_spec};

use super::pack::{Packers, Part};
use super::varint;
use crate::Result;
use crate::database::unreadable;

const IN_PLAN: u8 = 1;
const BRIEF: u8 = 2;

/// A value of [`Part::Spec`]. Its first byte tells which it is.
pub(crate) enum SpecPart<'a> {
    /// The JSON of all but the input. Schema 1 has only this, at any size.
    Whole(&'a [u8]),
    /// The JSON of a large spec without its content, which is in [`Part::Content`] and [`Part::Env`].
    Brief(&'a [u8]),
    /// The spec is that of the task's step in this revision of its job's plan.
    InPlan(u32),
}

impl<'a> SpecPart<'a> {
    pub fn of(bytes: &'a [u8]) -> Result<Self> {
        Ok(match bytes {
            [IN_PLAN, rest @ ..] => Self::InPlan(varint::take_as(&mut &*rest)?),
            [BRIEF, json @ ..] => Self::Brief(json),
            json => Self::Whole(json),
        })
    }
}

pub(crate) fn decode(json: &[u8]) -> Result<TaskSpec> {
    decode_spec(json).map_err(|error| unreadable(format_args!("its spec is malformed: {error}")))
}

/// Whether it is a command, a handler's task or an approval.
pub(crate) const fn does_something(spec: &TaskSpec) -> bool {
    spec.run.is_some() || spec.kind.is_some() || spec.receive.is_some()
}

/// Replaces what is in `out`.
pub(crate) fn encode_in_plan(revision: u32, out: &mut Vec<u8>) {
    out.clear();
    out.push(IN_PLAN);
    varint::put(revision.into(), out);
}

/// Packs specs. Neighbours mostly differ in nothing but their input, and are then encoded once.
#[derive(Default)]
pub(crate) struct SpecPacker {
    /// The spec that `parts` were made from.
    model: Option<TaskSpec>,
    parts: Vec<(Part, Vec<u8>)>,
}

impl SpecPacker {
    pub fn pack(&mut self, place: u64, spec: &TaskSpec, packers: &mut Packers) {
        let is_alike = |model: &mut TaskSpec| {
            model.input.clone_from(&spec.input);
            model == spec
        };
        if !self.model.as_mut().is_some_and(is_alike) {
            let model = self.model.insert(spec.clone());
            model.input = None;
            self.parts = parts(model);
        }
        for (part, value) in &self.parts {
            packers.push(*part, place, value);
        }
        if let Some(input) = &spec.input {
            packers.push(Part::Input, place, input.as_str().as_bytes());
        }
    }
}

fn parts(spec: &TaskSpec) -> Vec<(Part, Vec<u8>)> {
    let encode = |spec: &TaskSpec| SpecForm::of(spec).encode();
    if spec.weight() < TaskHead::LIGHT {
        return vec![(Part::Spec, encode(spec))];
    }
    let (mut content, mut env) = (TaskSpec::default(), TaskSpec::default());
    (content.run, content.workdir, content.meta) =
        (spec.run.clone(), spec.workdir.clone(), spec.meta.clone());
    content.condition.clone_from(&spec.condition);
    content.keep.clone_from(&spec.keep);
    env.env.clone_from(&spec.env);
    let brief = [&[BRIEF][..], &encode(&spec.without_content())].concat();
    vec![(Part::Spec, brief), (Part::Content, encode(&content)), (Part::Env, encode(&env))]
}

/// Puts the value of [`Part::Content`] back into a brief.
pub(crate) fn add_content(spec: &mut TaskSpec, json: &[u8]) -> Result<()> {
    let content = decode(json)?;
    (spec.run, spec.workdir, spec.meta) = (content.run, content.workdir, content.meta);
    (spec.condition, spec.keep) = (content.condition, content.keep);
    Ok(())
}
