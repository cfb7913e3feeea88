//! What a task's result is cached under. A change here only makes every task run once more.

use std::collections::BTreeMap;

use leasehold_engine::Need;
use leasehold_model::{Digest, Json};
use leasehold_record::{CacheKey, KEY_PARTS, TaskRecord};
use serde::Serialize;

use crate::needs_cache::Passed;

/// The hashes of what a task is given of its needs. The tasks of a fan-out share them.
#[derive(Clone, Copy)]
pub(super) struct NeedsDigests {
    outputs: Digest,
    files: Digest,
}

impl NeedsDigests {
    pub(super) fn of(needs: &[Need], passed: &Passed) -> Self {
        let texts = [&passed.outputs, &passed.states].map(|json| json.as_ref().map_or("", Json::as_str));
        let kept = needs.iter().filter_map(|need| Some((&need.name, need.kept.as_deref()?)));
        Self { outputs: Digest::of_parts(texts), files: digest(BTreeMap::from_iter(kept)) }
    }
}

fn digest(value: impl Serialize) -> Digest {
    Digest::of(&serde_json::to_vec(&value).expect("the maps of a spec have text as keys"))
}

/// `job` is the name of the task's job, which only tells its lineage from others.
pub(super) fn of(
    TaskRecord { spec, origin, .. }: &TaskRecord,
    needs: NeedsDigests,
    job: Option<&str>,
) -> CacheKey {
    // A command finds its schedule's instant among its variables.
    let instant = origin.firing.as_ref().map(|firing| (firing.at, &firing.date));
    let parts: [Digest; KEY_PARTS.len()] = [
        digest((&spec.run, &spec.shell, &spec.condition, &spec.kind, &spec.workdir)),
        digest((&spec.env, instant, &spec.secrets)),
        digest(&spec.input),
        digest(&origin.item),
        digest(&spec.files),
        digest(&spec.keep),
        digest(&spec.labels),
        needs.outputs,
        needs.files,
    ];
    let index = origin.member.and_then(|member| member.index);
    let lineage = match &spec.name {
        Some(name) => digest(("lineage", job, name, index)),
        None => digest(("lineage", &spec.run, &spec.kind)),
    };
    CacheKey { whole: Digest::of_parts(parts), parts: parts.iter().map(Digest::short).collect(), lineage }
}
