//! The stored form of a job's outline: Protocol Buffers, with the few specs in it as JSON.

use std::time::Duration;

use leasehold_model::{MAX_DURATION, TaskSpec, When};
use leasehold_record::outline::{FanOut, Outline, Policy, Rules, Step, Trigger};
use leasehold_record::stored::SpecForm;
use prost::Message;

use super::spec::{self, does_something};
use super::{from_json, to_json};
use crate::Result;
use crate::database::unreadable;

/// The triggers by their stored codes.
const TRIGGERS: [Trigger; 4] =
    [Trigger::Needs(When::Succeeded), Trigger::Needs(When::Always), Trigger::Commit, Trigger::Cleanup];

#[derive(Message)]
struct StoredOutline {
    #[prost(bytes = "vec", tag = 1)]
    defaults: Vec<u8>,
    #[prost(uint32, tag = 2)]
    defaults_weight: u32,
    #[prost(bytes = "vec", repeated, tag = 3)]
    briefs: Vec<Vec<u8>>,
    #[prost(message, repeated, tag = 4)]
    steps: Vec<StoredStep>,
    #[prost(uint64, optional, tag = 5)]
    deadline_ms: Option<u64>,
    #[prost(string, optional, tag = 6)]
    serial: Option<String>,
    /// It counts only with a `serial`.
    #[prost(string, tag = 7)]
    overlap: String,
    #[prost(bool, tag = 8)]
    stops_on_failure: bool,
    #[prost(fixed64, optional, tag = 9)]
    params_digest: Option<u64>,
    /// As JSON.
    #[prost(bytes = "vec", optional, tag = 10)]
    on_failure: Option<Vec<u8>>,
    #[prost(uint64, optional, tag = 11)]
    retain_ms: Option<u64>,
}

#[derive(Message)]
struct StoredStep {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(uint32, tag = 2)]
    brief: u32,
    #[prost(uint32, repeated, tag = 3)]
    needs: Vec<u32>,
    #[prost(uint32, tag = 4)]
    trigger: u32,
    #[prost(uint32, tag = 5)]
    weight: u32,
    #[prost(fixed64, tag = 6)]
    digest: u64,
    #[prost(uint32, optional, tag = 7)]
    source: Option<u32>,
    /// The two fields after this one count only if it is present.
    #[prost(uint32, optional, tag = 8)]
    items: Option<u32>,
    #[prost(uint32, tag = 9)]
    items_weight: u32,
    #[prost(fixed64, tag = 10)]
    items_digest: u64,
    #[prost(uint32, optional, tag = 11)]
    follows: Option<u32>,
    #[prost(uint32, optional, tag = 12)]
    parallel: Option<u32>,
    #[prost(string, optional, tag = 13)]
    may_fail: Option<String>,
    #[prost(bool, tag = 14)]
    is_matrix: bool,
}

pub(crate) fn encode(outline: &Outline) -> Vec<u8> {
    let Outline { defaults, defaults_weight, briefs, steps, deadline, policy } = outline;
    let Policy { series, stops_on_failure, params_digest, on_failure, retain } = policy;
    let step = |step: &Step| {
        let Step { name, brief, needs, trigger, each, rules, weight, digest } = step;
        let Rules { follows, parallel, may_fail, is_matrix } = *rules;
        let trigger = TRIGGERS.iter().position(|known| known == trigger).expect("every trigger has a code");
        let (items, items_weight, items_digest) = match *each {
            Some(FanOut::Items { count, weight, digest }) => (Some(count), weight, digest),
            Some(FanOut::From(_)) | None => (None, 0, 0),
        };
        StoredStep {
            name: name.clone(),
            brief: *brief,
            needs: needs.clone(),
            trigger: trigger as u32,
            weight: *weight,
            digest: *digest,
            source: step.source(),
            items,
            items_weight,
            items_digest,
            follows,
            parallel,
            may_fail: may_fail.map(|allowance| allowance.to_string()),
            is_matrix,
        }
    };
    let stored = StoredOutline {
        defaults: SpecForm::of(defaults).encode(),
        defaults_weight: *defaults_weight,
        briefs: briefs.iter().map(|brief| SpecForm::of(brief).encode()).collect(),
        steps: steps.iter().map(step).collect(),
        deadline_ms: deadline.map(|span| span.as_millis().try_into().unwrap_or(u64::MAX)),
        serial: series.as_ref().map(|(value, _)| value.to_string()),
        overlap: series.as_ref().map(|(_, overlap)| overlap.to_string()).unwrap_or_default(),
        stops_on_failure: *stops_on_failure,
        params_digest: *params_digest,
        on_failure: on_failure.as_ref().map(to_json),
        retain_ms: retain.map(|span| span.as_millis().try_into().unwrap_or(u64::MAX)),
    };
    stored.encode_to_vec()
}

/// Gives only an outline that has passed [`check`].
pub(crate) fn decode(bytes: &[u8]) -> Result<Outline> {
    let stored = StoredOutline::decode(bytes).map_err(unreadable)?;
    // No spec weighs less than an empty one, which a later release may make larger.
    let at_least_empty = |weight: u32| weight.max(TaskSpec::EMPTY_WEIGHT as u32);
    let step = |step: StoredStep| {
        let items = |count| FanOut::Items { count, weight: step.items_weight, digest: step.items_digest };
        Ok(Step {
            each: step.items.map(items).or(step.source.map(FanOut::From)),
            trigger: *TRIGGERS
                .get(step.trigger as usize)
                .ok_or_else(|| unreadable("a trigger is unknown"))?,
            rules: Rules {
                follows: step.follows,
                parallel: step.parallel,
                may_fail: step.may_fail.map(|text| text.parse()).transpose().map_err(unreadable)?,
                is_matrix: step.is_matrix,
            },
            name: step.name,
            brief: step.brief,
            needs: step.needs,
            weight: at_least_empty(step.weight),
            digest: step.digest,
        })
    };
    let series = stored.serial.map(|value| stored.overlap.parse().map(|overlap| (value.into(), overlap)));
    let outline = Outline {
        policy: Policy {
            series: series.transpose().map_err(unreadable)?,
            stops_on_failure: stored.stops_on_failure,
            params_digest: stored.params_digest,
            on_failure: stored.on_failure.as_deref().map(from_json).transpose()?,
            retain: stored.retain_ms.map(|millis| Duration::from_millis(millis).min(MAX_DURATION)),
        },
        deadline: stored.deadline_ms.map(|millis| Duration::from_millis(millis).min(MAX_DURATION)),
        defaults: spec::decode(&stored.defaults)?,
        defaults_weight: at_least_empty(stored.defaults_weight),
        briefs: stored.briefs.iter().map(|brief| spec::decode(brief)).collect::<Result<_>>()?,
        steps: stored.steps.into_iter().map(step).collect::<Result<_>>()?,
    };
    check(&outline)?;
    Ok(outline)
}

/// Checks what the engine takes for granted of an outline.
pub(crate) fn check(outline: &Outline) -> Result<()> {
    let ordinary = outline.steps.iter().take_while(|step| step.is_ordinary()).count();
    let ends: Vec<_> = outline.steps[ordinary..].iter().map(|step| (step.trigger, step.each)).collect();
    let ends_in_order = matches!(
        ends[..],
        [] | [(Trigger::Commit | Trigger::Cleanup, None)]
            | [(Trigger::Commit, None), (Trigger::Cleanup, None)]
    );
    if ordinary == 0 || !ends_in_order {
        return Err(unreadable("its steps are out of order"));
    }
    // For each step, the last one that needs it.
    let mut needed_by = vec![None; outline.steps.len()];
    for (position, step) in outline.steps.iter().enumerate() {
        let is_new_and_earlier = |need: u32| {
            (need as usize) < position && needed_by[need as usize].replace(position) != Some(position)
        };
        if !step.waits_for().all(is_new_and_earlier) {
            return Err(unreadable(format_args!("step {position} needs a later step, or one twice")));
        }
        let is_alike = |earlier: &Step| {
            earlier.each == step.each && Rules { follows: step.rules.follows, ..earlier.rules } == step.rules
        };
        let follows = |earlier: u32| {
            step.each.is_some() && outline.steps[..position].get(earlier as usize).is_some_and(is_alike)
        };
        let has_places = |most: u32| most > 0 && step.each.is_some();
        if !step.rules.follows.is_none_or(follows) || !step.rules.parallel.is_none_or(has_places) {
            return Err(unreadable(format_args!("step {position} does not fit its chain")));
        }
        let brief = outline.briefs.get(step.brief as usize);
        if !brief.is_some_and(|brief| does_something(brief) || does_something(&outline.defaults)) {
            return Err(unreadable(format_args!("step {position} has nothing to run")));
        }
    }
    Ok(())
}
