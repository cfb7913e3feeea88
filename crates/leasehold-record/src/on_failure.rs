//! The one piece of content that the engine keeps, since it must make the task in the commit that fails the work.

use leasehold_model::TaskSpec;
use serde::{Deserialize, Serialize};

use crate::stored::{SpecForm, decode_spec};

/// The `on_failure` of a task or a job. This is its stored form in an outline too.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct OnFailure {
    /// The stored form of the task to make.
    spec: String,
    /// The name of the work whose failure makes it.
    pub work: Option<String>,
}

impl OnFailure {
    /// That of the work with this name.
    pub fn new(spec: &TaskSpec, work: Option<&str>) -> Self {
        Self {
            spec: String::from_utf8_lossy(&SpecForm::of(spec).encode()).into(),
            work: work.map(Into::into),
        }
    }

    /// The task to make, unless it cannot be read.
    pub fn spec(&self) -> Option<TaskSpec> {
        decode_spec(self.spec.as_bytes()).ok()
    }

    /// Roughly its bytes.
    pub fn weight(&self) -> usize {
        size_of::<Self>() + self.spec.len() + self.work.as_ref().map_or(0, String::len)
    }
}
