//! Reading the outputs of a task's needs.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use leasehold_engine::{Grant, Need};
use leasehold_model::limits::NEEDS_BYTES;
use leasehold_model::{Failure, Json, Refusal, code};

use super::{SMALL_BYTES, cleanup};
use crate::api::Scope;
use crate::needs_cache::{Gathered, Passed};
use crate::scheduler::Granted;
use crate::shares::blocking;

/// The output of each task of some needs, in order.
pub(super) type Outputs = Vec<Option<Json>>;

fn task_count(needs: &[Need]) -> usize {
    needs.iter().map(|need| need.tasks.clone().count()).sum()
}

/// Whether a grant has a few needs of its own, which have not been looked at.
pub(super) fn are_to_read_ahead(granted: &Granted) -> bool {
    const MOST_TASKS: usize = 8;
    let Grant { needs, has_own_needs, .. } = &granted.grant;
    granted.needs.is_none()
        && *has_own_needs
        && needs.as_deref().is_some_and(|it| task_count(it) <= MOST_TASKS)
}

/// Reads the needs of all such grants at once, if they are small together. Else each is read when its turn comes.
pub(super) async fn read_ahead(scope: &Scope, grants: &mut [&mut Granted]) -> Result<(), Refusal> {
    let chosen = Vec::from_iter(grants.iter_mut().filter(|granted| are_to_read_ahead(granted)));
    let all = chosen.iter().flat_map(|granted| ranges(granted.grant.needs.as_deref().unwrap_or_default()));
    let all = all.collect();
    let mut outputs = read(scope, all, SMALL_BYTES).await?.ok().map(Vec::into_iter);
    for granted in chosen {
        let needs = granted.grant.needs.as_deref().unwrap_or_default();
        let own = outputs.as_mut().map(|outputs| outputs.take(task_count(needs)).collect());
        granted.needs = Some(own.map(|own| Arc::new(to_json(needs, own, None))));
    }
    Ok(())
}

/// What the task is given, if that is known already or is small.
pub(super) async fn gather_if_cheap(scope: &Scope, grant: &Grant) -> Result<Option<Gathered>, Refusal> {
    let Some(needs) = &grant.needs else { return Ok(Some(Ok(Arc::default()))) };
    if let Some(known) = scope.needs_cache().get(needs) {
        return Ok(Some(known));
    }
    let least_bytes = |need: &Need| {
        let names = 1 + need.lapses.as_ref().map_or(0, |lapses| lapses.len());
        names * need.name.len() + "null,".len() * need.tasks.clone().count()
    };
    let Some(room) = SMALL_BYTES.checked_sub(needs.iter().map(least_bytes).sum()) else { return Ok(None) };
    let Ok(outputs) = read(scope, ranges(needs), room).await? else { return Ok(None) };
    let gathered = Ok(Arc::new(to_json(needs, outputs, None)));
    if !grant.has_own_needs {
        scope.needs_cache().insert(needs, gathered.clone());
    }
    Ok(Some(gathered))
}

/// What the task is given, whatever its size.
pub(super) async fn gather(scope: &Scope, grant: &Grant) -> Result<Gathered, Refusal> {
    let Some(needs) = &grant.needs else { return Ok(Ok(Arc::default())) };
    gather_needs(scope, needs, grant.is_cleanup).await
}

/// The same for a task that has these needs.
pub(crate) async fn gather_needs(
    scope: &Scope,
    needs: &Arc<[Need]>,
    is_cleanup: bool,
) -> Result<Gathered, Refusal> {
    if let Some(known) = scope.needs_cache().get(needs) {
        return Ok(known);
    }
    let budget = if is_cleanup { cleanup::budget(needs) } else { NEEDS_BYTES };
    let read = match read(scope, ranges(needs), budget).await? {
        Ok(outputs) => Ok((outputs, None)),
        Err(cause) if is_cleanup => {
            let (outputs, note) = cleanup::what_fits(scope, needs, &cause).await?;
            Ok((outputs, Some(note)))
        }
        Err(failure) => Err(failure),
    };
    let own = needs.clone();
    let write = move || read.map(|(outputs, note)| Arc::new(to_json(&own, outputs, note)));
    let gathered = blocking(write).await;
    scope.needs_cache().insert(needs, gathered.clone());
    Ok(gathered)
}

fn ranges(needs: &[Need]) -> Vec<Range<u64>> {
    needs.iter().map(|need| need.tasks.clone()).collect()
}

/// The outputs of these tasks, or why they cannot be passed on.
pub(super) async fn read(
    scope: &Scope,
    ranges: Vec<Range<u64>>,
    most_bytes: usize,
) -> Result<Result<Outputs, Failure>, Refusal> {
    if ranges.iter().all(Range::is_empty) {
        return Ok(Ok(Vec::new()));
    }
    match scope.read(async move |store| store.outputs(ranges, most_bytes).await).await {
        Ok(Some(outputs)) => Ok(Ok(outputs.into_iter().flatten().collect())),
        Ok(None) => {
            let most = NEEDS_BYTES >> 20;
            let message =
                format!("the outputs of its needs have more than {most} MiB: pass paths instead of data");
            Ok(Err(Failure::new(code::TOO_LARGE, message)))
        }
        Err(refusal) if refusal.code == code::UNREADABLE => {
            Ok(Err(Failure::new(code::UNREADABLE, refusal.message)))
        }
        Err(refusal) => Err(refusal),
    }
}

fn to_json(needs: &[Need], outputs: Outputs, note: Option<String>) -> Passed {
    #[derive(serde::Serialize)]
    #[serde(untagged)]
    enum Output {
        One(Option<Json>),
        Many(Outputs),
    }
    let mut outputs = outputs.into_iter();
    let mut next = |need: &Need| {
        let mut own: Outputs = outputs.by_ref().take(need.tasks.clone().count()).collect();
        if need.fans_out { Output::Many(own) } else { Output::One(own.pop().flatten()) }
    };
    let outputs: BTreeMap<_, _> = needs.iter().map(|need| (&need.name, next(need))).collect();
    let mut states = BTreeMap::new();
    for need in needs {
        let lapses = need.lapses.as_deref().unwrap_or_default();
        states.extend(lapses.iter().map(|(index, state)| (format!("{}[{index}]", need.name), *state)));
    }
    states.extend(needs.iter().filter_map(|need| Some((need.name.clone(), need.state?))));
    const PLAIN: &str = "a map with names for keys is valid JSON";
    Passed {
        outputs: Some(Json::from_value(&outputs).expect(PLAIN)),
        states: (!states.is_empty()).then(|| Json::from_value(&states).expect(PLAIN)),
        note,
    }
}
