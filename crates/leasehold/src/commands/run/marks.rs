//! What a run adds to its work's `meta`, so that a later run knows it.

use std::collections::BTreeSet;

use leasehold_client::{Job, Json, TaskSpec};
use leasehold_model::limits::{MAP_ENTRIES, META_VALUE_BYTES};
use sha2::{Digest, Sha256};

use crate::exit::Failure;
use crate::sweep;
use crate::work::{self, Work};

/// The full path of the job's file.
pub const FILE: &str = "leasehold.file";
/// The run served this work itself, so nobody else is waiting for it.
pub const EMBEDDED: &str = "leasehold.embedded";
/// What the job was [`Given`], as JSON.
const GIVEN: &str = "leasehold.given";

/// What the command line gave a job to work on. Anyone who may read sees `meta`, and must learn nothing of a
/// variable's value from it.
#[derive(Debug, Default, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct Given {
    /// The name of each `--env`.
    pub env: BTreeSet<String>,
    /// A hash of `--input`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<String>,
    /// The options that say how and where its tasks run.
    pub options: TaskSpec,
}

impl Given {
    pub fn by(options: &TaskSpec) -> Self {
        let hash = |input: &Json| {
            Sha256::digest(input.as_str())[..8].iter().map(|byte| format!("{byte:02x}")).collect()
        };
        let mut others = options.clone();
        let (env, input) = (std::mem::take(&mut others.env).into_keys().collect(), others.input.take());
        (others.name, others.key, others.tenant) = (None, None, None);
        Self { env, input: input.as_ref().map(hash), options: others }
    }

    /// Absent for a job that `submit` or the first release started.
    pub fn to(job: &Job) -> Option<Self> {
        serde_json::from_str(job.meta.get(GIVEN)?).ok()
    }
}

pub fn add(work: &mut Work, options: &TaskSpec, embedded: bool) -> Result<(), Failure> {
    if let Work::Job { job, .. } = work {
        sweep::mark_command(job);
    }
    let (meta, path) = match work {
        Work::Task(task) => (&mut task.meta, None),
        Work::Job { file, job } if work::is_stdin(file) => (&mut job.meta, None),
        // A pipe, as of `<(generate)`, has no path that lasts.
        Work::Job { file, job } => (&mut job.meta, file.canonicalize().ok()),
    };
    if embedded {
        meta.insert(EMBEDDED.into(), "true".into());
    }
    if let Some(path) = path {
        meta.insert(FILE.into(), path.to_string_lossy().into_owned());
        let given = serde_json::to_string(&Given::by(options)).map_err(Failure::failed)?;
        if meta.len() < MAP_ENTRIES && given.len() <= META_VALUE_BYTES {
            meta.insert(GIVEN.into(), given);
        }
    }
    if meta.len() > MAP_ENTRIES {
        let most = MAP_ENTRIES - 2;
        return Err(Failure::usage(format!("`run` adds entries to `meta`, so give it at most {most}")));
    }
    Ok(())
}
