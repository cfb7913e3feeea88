//! Adding to a grant what the engine does not keep: the task's content, and its needs' outputs.
//!
//! An assignment can have tens of megabytes, and a fan-out gives the same to hundreds of workers at once.
//! So a large one is put together only once there is room for it, and keeps that room until it has been sent.

mod cleanup;
mod needs;
mod records;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use leasehold_engine::{Grant, Need};
use leasehold_model::limits::NEEDS_BYTES;
use leasehold_model::{Failure, Refusal, TaskSpec, Token, TraceParent, code};
use leasehold_record::TaskRecord;
use leasehold_wire::{About, Assignment, Ending, Files, Inherited, Report, USUAL_STOP_GRACE};

pub(crate) use self::needs::gather_needs;
use crate::api::Scope;
use crate::needs_cache::Passed;
use crate::scheduler::{Granted, question, record_weight};
use crate::shares::{Turn, to_its_end};

/// An assignment up to this size takes no room.
pub(crate) const SMALL_BYTES: usize = 256 << 10;

/// What has become of a grant.
pub(crate) enum Assembled {
    /// It can be sent, and the room is to be kept until it has been.
    Ready { assignment: Box<Assignment>, bytes: usize, room: Option<Turn> },
    /// No worker could be given it, so its attempt has failed.
    Failed,
    /// There is no room for it now, or it is larger than was asked for.
    Later(Box<Granted>),
}

/// If the next grant lacks its task or needs of its own, reads those of many grants at once.
pub(crate) async fn read_ahead<'a>(
    scope: &Scope,
    grants: impl Iterator<Item = &'a mut Granted>,
) -> Result<(), Refusal> {
    /// How many grants of one worker are looked ahead to.
    const GRANTS_AHEAD: usize = 256;
    let mut grants = grants.take(GRANTS_AHEAD).peekable();
    if grants.peek().is_none_or(|next| next.record.is_some() && !needs::are_to_read_ahead(next)) {
        return Ok(());
    }
    let mut grants = Vec::from_iter(grants);
    if needs::are_to_read_ahead(grants[0]) {
        needs::read_ahead(scope, &mut grants).await?;
    }
    if grants[0].record.is_none() {
        records::read_ahead(scope, grants).await?;
    }
    Ok(())
}

/// Makes an assignment of at most `most_bytes`. It waits for room only as long as `patience`.
pub(crate) async fn assemble(
    scope: &Scope,
    Granted { grant, record, needs: read_needs }: Granted,
    most_bytes: usize,
    patience: Duration,
) -> Result<Assembled, Refusal> {
    let token = grant.terms.token;
    let later = |grant| Ok(Assembled::Later(Box::new(Granted::new(grant, None))));
    let record = match record {
        Some(record) => Ok(record),
        None => records::read_one(scope, token.task).await?,
    };
    let (own_bytes, mut record) = match record {
        Ok(record) => (record_weight(&record) + inherited_bytes(&grant), Some(record)),
        Err(failure) => return fail(scope, token, failure).await,
    };
    let passed = match read_needs.flatten() {
        Some(passed) => Some(Ok(passed)),
        None => needs::gather_if_cheap(scope, &grant).await?,
    };
    let passed = match passed.transpose() {
        Ok(passed) => passed,
        Err(failure) => return fail(scope, token, failure).await,
    };
    if own_bytes + passed.as_deref().map_or(SMALL_BYTES, Passed::weight) > most_bytes {
        return later(grant);
    }

    // Until large needs have been read, they count as the largest that there can be.
    let bytes = own_bytes + passed.as_deref().map_or(NEEDS_BYTES, Passed::weight);
    let mut room = None;
    if bytes > SMALL_BYTES {
        let mut waiting = std::pin::pin!(scope.room_for_grant(bytes));
        room = (&mut waiting).now_or_never();
        if room.is_none() {
            // Those who wait must hold nothing large, or the room would bound nothing.
            record.take_if(|_| own_bytes > SMALL_BYTES);
            let Ok(turn) = tokio::time::timeout(patience, waiting).await else { return later(grant) };
            room = Some(turn);
        }
    }
    let record = match record {
        Some(record) => Ok(record),
        None => records::read_one(scope, token.task).await?,
    };
    let passed = match passed {
        Some(passed) => Ok(passed),
        // This goes on if the worker hangs up, so that what took too long for one connection is there for the next.
        None => {
            let (scope, grant, held) = (scope.clone(), grant.clone(), room.take());
            let gather = async move { (needs::gather(&scope, &grant).await, held) };
            let passed;
            (passed, room) = to_its_end(gather).await;
            passed?
        }
    };
    let (record, passed) = match (record, passed) {
        (Ok(record), Ok(passed)) => (record, passed),
        (Err(failure), _) | (_, Err(failure)) => return fail(scope, token, failure).await,
    };
    let bytes = own_bytes + passed.weight();
    if bytes > most_bytes {
        return later(grant);
    }
    if let Some(room) = &mut room {
        room.shrink_to(bytes);
    }
    if let Some(note) = &passed.note {
        scope.preface_log(token.task, token.attempt, note).await;
    }
    Ok(Assembled::Ready { assignment: Box::new(join(grant, record, &passed, scope.log_half())), bytes, room })
}

fn join(
    grant: Grant,
    TaskRecord { spec, origin, .. }: TaskRecord,
    passed: &Passed,
    log_half: u64,
) -> Assignment {
    let tenant = spec.tenant_or_default().to_owned();
    let files = spec.has_folder().then(|| Box::new(files_of(&spec, &grant)));
    let TaskSpec {
        run,
        shell,
        condition,
        kind,
        input,
        mut env,
        workdir,
        stop_grace,
        idle_timeout,
        secrets,
        resources,
        mut name,
        key,
        queue,
        meta,
        ..
    } = Arc::unwrap_or_clone(spec);
    if let (Some(name), Some(index)) = (&mut name, origin.member.and_then(|member| member.index)) {
        *name += &format!("[{index}]");
    }
    let traceparent = grant.trace.map(|trace| trace.to_string());
    // They go among its own variables, which a worker of any release passes on. A confined handler would refuse them.
    if run.is_some() {
        let of_item = origin.item.as_ref().filter(|_| grant.has_variables);
        env.extend(
            of_item.and_then(|item| item.parse::<BTreeMap<String, String>>().ok()).unwrap_or_default(),
        );
        let date = origin.firing.as_ref().and_then(|firing| firing.date.clone());
        env.extend(date.map(|date| ("LEASEHOLD_SCHEDULED_DATE".into(), date)));
        if let Some(traceparent) = &traceparent {
            env.entry(TraceParent::VARIABLE.into()).or_insert_with(|| traceparent.clone());
        }
    }
    let schedule = origin.firing.as_ref().map(|firing| firing.schedule.clone());
    Assignment {
        terms: grant.terms,
        run,
        shell,
        condition,
        kind,
        input,
        item: origin.item,
        needs: passed.outputs.clone(),
        states: passed.states.clone(),
        env,
        workdir,
        tenant,
        job: origin.member.map(|member| member.job),
        scheduled_at: origin.firing.map(|firing| firing.at),
        devices: grant.devices,
        stop_grace: stop_grace.unwrap_or(USUAL_STOP_GRACE),
        idle_timeout,
        secrets,
        memory: resources.get("memory").map(|amount| amount.thousandths() / 1000).filter(|bytes| *bytes > 0),
        log_half,
        situation: grant.situation,
        about: About { name, key, queue, schedule, parent: origin.parent, meta, traceparent },
        files,
    }
}

fn inherited_bytes(grant: &Grant) -> usize {
    let trees = grant.needs.iter().flat_map(|needs| needs.iter()).filter_map(|need| need.kept.as_ref());
    trees.map(|trees| trees.len() * Need::TREE_BYTES).sum()
}

fn files_of(spec: &TaskSpec, grant: &Grant) -> Files {
    let inherited =
        |need: &Need| Some(Inherited { trees: need.kept.as_ref()?.to_vec(), need: need.name.clone() });
    Files {
        trees: spec.trees().collect(),
        inherited: grant.needs.as_deref().unwrap_or_default().iter().filter_map(inherited).collect(),
        keep: spec.keep.clone(),
    }
}

async fn fail(scope: &Scope, token: Token, error: Failure) -> Result<Assembled, Refusal> {
    let ending = Ending::Failed { error, exit_code: None, retry: false };
    match scope.ask(question::report(Report { token, ending, usage: None })).await {
        Err(refusal) if refusal.code != code::LEASE_LOST => Err(refusal),
        _ => Ok(Assembled::Failed),
    }
}
