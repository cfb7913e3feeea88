//! Puts a spec together from its parts.

use std::sync::Arc;

use leasehold_model::TaskSpec;

use super::packs::Packs;
use crate::Result;
use crate::database::unreadable;
use crate::layout::pack::Part;
use crate::layout::spec::{SpecPart, add_content, decode};
use crate::layout::task::decode_json;

/// How much of a spec is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Depth {
    /// No content, as [`TaskSpec::without_content`] gives it.
    Brief,
    /// No input and no `env`.
    Listed,
    /// All of it.
    Whole,
}

impl Depth {
    pub const fn parts(self) -> &'static [Part] {
        match self {
            Self::Brief => &[Part::Spec],
            Self::Listed => &[Part::Spec, Part::Content],
            Self::Whole => &[Part::Spec, Part::Content, Part::Env, Part::Input],
        }
    }

    /// Takes out what lies deeper.
    pub fn cut(self, mut spec: TaskSpec) -> TaskSpec {
        match self {
            Self::Brief => return spec.without_content(),
            Self::Listed => (spec.input, spec.env) = Default::default(),
            Self::Whole => {}
        }
        spec
    }
}

/// Reads specs that are stored in place, sharing one among neighbours that have the same.
#[derive(Default)]
pub(crate) struct Specs {
    /// For each depth, the last JSON and what it gave.
    last: [Option<(Vec<u8>, Arc<TaskSpec>)>; 3],
}

impl Specs {
    pub fn read(&mut self, packs: &mut Packs, place: u64, depth: Depth) -> Result<Arc<TaskSpec>> {
        let (json, has_content_apart) = match SpecPart::of(packs.require(place, Part::Spec)?)? {
            SpecPart::Whole(json) => (json, false),
            SpecPart::Brief(json) => (json, true),
            SpecPart::InPlan(_) => {
                return Err(unreadable("its spec refers to a plan that it has no place in"));
            }
        };
        let mut spec = match &mut self.last[depth as usize] {
            Some((last, spec)) if last == json => Arc::clone(spec),
            last => Arc::clone(&last.insert((json.to_vec(), Arc::new(depth.cut(decode(json)?)))).1),
        };
        if has_content_apart && depth >= Depth::Listed {
            add_content(Arc::make_mut(&mut spec), packs.require(place, Part::Content)?)?;
        }
        if depth == Depth::Whole {
            if has_content_apart {
                Arc::make_mut(&mut spec).env = decode(packs.require(place, Part::Env)?)?.env;
            }
            if let Some(input) = decode_json(packs.value(place, Part::Input)?.unwrap_or_default())? {
                Arc::make_mut(&mut spec).input = Some(input);
            }
        }
        Ok(spec)
    }
}
