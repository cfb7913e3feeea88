//! One attempt in a host, from the worker's side.
//!
//! A handler cannot be killed alone. So one that outlasts its `stop_grace` is killed with its host, whose other
//! attempts are handed back. An attempt that its own verbs have stopped is different: it is at rest, and if it does
//! not end, that is most likely because another has blocked the host. It is reported as ended all the same, and gets
//! a second grace, which runs only while the host answers, or has no other attempt that could be blocking it.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse};
use leasehold_client::internal::{
    Assignment, Ending, Execution, StopCause, boot_time, oversized_output, postponed,
};
use leasehold_client::{Failure, Json, Refusal, Timestamp, code};
use leasehold_model::Token;
use leasehold_model::limits::VALUE_BYTES;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::frames::{Cause, Frame, FromHost, ToHost, write_line};
use super::host::{Berth, Gone, Host};
use crate::context::{Description, REQUEST_BYTES, Reply, Verb};
use crate::worker::attempt::renewed;
use crate::worker::calls::{Calls, CarriedCalls, Served};
use crate::worker::description::describe;
use crate::worker::heritage::Part;

const STOPPED: Ending = Ending::Released { started: true };
/// Whatever its `stop_grace`, a host has this long to end a handler, since the price is paid by the others.
const LEAST_GRACE: Duration = Duration::from_secs(1);
/// A second grace is counted in this many parts, and the host is asked in each whether it is blocked.
const PARTS_OF_GRACE: u32 = 10;

/// All that a handler may know of its task, apart from its input.
#[derive(Serialize)]
struct Task<'a> {
    #[serde(flatten)]
    description: &'a Description,
    exclusive: bool,
    tenant: &'a str,
    worker: &'a str,
    scheduled_at: Option<Timestamp>,
    item: &'a Option<Json>,
    needs: &'a Option<Json>,
    states: &'a Option<Json>,
    env: &'a BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    secrets: &'a BTreeMap<String, String>,
    devices: &'a BTreeMap<String, Vec<String>>,
}

/// An attempt, as it passes to the worker's next build.
#[derive(Serialize, Deserialize)]
pub struct CarriedBerth {
    pub token: Token,
    pub host: u64,
    number: u64,
    task: Description,
    stop_grace: Duration,
    calls: CarriedCalls,
}

/// Goes on with such an attempt. It has its berth and its fence from the moment that this returns.
pub fn take_over(
    host: Arc<Host>,
    carried: CarriedBerth,
    mut execution: Execution,
) -> BoxFuture<'static, Ending> {
    let Some(mut berth) = host.berth(execution.log.clone(), Some(carried.number)) else {
        let error = Failure::new(code::WORKER_FAULT, "its host ended during the worker's upgrade");
        return Box::pin(std::future::ready(Ending::Lost { error }));
    };
    if let Some(fence) = &mut execution.fence {
        berth.move_fence(Some(fence.borrow_and_update().kill_at));
    }
    execution.assignment.stop_grace = carried.stop_grace;
    Box::pin(follow(berth, execution, carried.task, Some(carried.calls)))
}

pub async fn run(mut berth: Berth, mut execution: Execution) -> Ending {
    let input = match execution.take_argument() {
        Ok(input) => input,
        Err(message) => return failed_for_good(code::BAD_INPUT, message),
    };
    if let Some(fence) = execution.fence.as_mut().map(|fence| *fence.borrow_and_update()) {
        // The clock is read, since after a freeze this may run before the timer that fires `stop`.
        if boot_time() >= fence.stop_at {
            return Ending::Released { started: false };
        }
        let _ = berth.move_fence(Some(fence.kill_at)).await;
    }
    if execution.stop.is_cancelled() || berth.host.gone.get().is_some() {
        return Ending::Released { started: false };
    }
    let task = start(&berth, &mut execution, input);
    follow(berth, execution, task, None).await
}

fn start(berth: &Berth, execution: &mut Execution, input: Option<Json>) -> Description {
    let description = describe(&mut execution.assignment, &execution.context);
    let Assignment { kind, tenant, scheduled_at, item, needs, states, env, devices, .. } =
        &*execution.assignment;
    let (worker, scheduled_at) = (&*execution.worker_name, *scheduled_at);
    let task = Task {
        description: &description,
        exclusive: execution.fence.is_some(),
        tenant,
        worker,
        scheduled_at,
        item,
        needs,
        states,
        env,
        secrets: &execution.secrets,
        devices,
    };
    berth.host.masking().widen(execution.secrets.values());
    let timed = execution.assignment.terms.timeout.is_some() || task.exclusive;
    berth.host.send(
        &ToHost::Start { attempt: berth.number, kind: kind.as_deref().unwrap_or_default(), timed },
        |body| {
            write_line(body, &task);
            body.extend(input.as_ref().map_or("null", Json::as_str).as_bytes());
        },
    );
    description
}

async fn follow(
    mut berth: Berth,
    execution: Execution,
    task: Description,
    calls: Option<CarriedCalls>,
) -> Ending {
    let Execution { assignment, log, stop, context, mut fence, .. } = execution;
    let (attempt, grace) = (berth.number, assignment.stop_grace.max(LEAST_GRACE));
    drop(assignment);
    let served = Arc::new(Served { verbs: context, task, ended: None });
    let mut calls = calls.map(|calls| Calls::take_over(calls, |_| Some(served.clone()))).unwrap_or_default();
    let (host, mut is_unread) = (berth.host.clone(), berth.host.is_unread.subscribe());
    let mut retired = pin!(host.retiring.cancelled().fuse());
    let (mut told_to_stop, mut overdue) = (pin!(stop.cancelled().fuse()), pin!(Fuse::terminated()));
    // Until the host has answered the stop, the last attempt that it was given before that.
    let mut last_before_stop = None;
    loop {
        // A host hears of a stop before any refusal that is due to it, and a call is begun before the next frame.
        let (call, reply) = tokio::select! {
            biased;
            () = &mut told_to_stop => {
                berth.host.send(&ToHost::Stop { attempt, cause: cause(served.verbs.stop_cause()) }, |_| {});
                overdue.set(sleep(grace).fuse());
                last_before_stop = Some(berth.host.last_berth());
                continue;
            }
            Some(fence) = renewed(&mut fence) => {
                berth.move_fence(Some(fence.kill_at));
                continue;
            }
            () = &mut overdue => {
                if let Some(why) = served.verbs.stop_cause().filter(|_| fence.is_none()) {
                    tokio::spawn(see_out(berth, cause(Some(why)), last_before_stop, grace));
                    return STOPPED;
                }
                log.write(b"\nleasehold: the handler was still running at the end of its `stop_grace`, and was killed\n");
                condemn(&berth);
                continue;
            }
            () = &mut retired => {
                served.verbs.retire();
                continue;
            }
            answered = async { host.room().await; calls.next().await } => answered,
            frame = berth.frames.recv() => match frame {
                Some(frame @ Frame { head: FromHost::Call { call, .. }, .. }) => {
                    match verb(&frame).and_then(|verb| calls.begin(call, served.clone(), verb)) {
                        Ok(()) => continue,
                        Err(refusal) => (call, Reply::Refused(refusal)),
                    }
                }
                Some(Frame { head: FromHost::Withdraw { call, .. }, .. }) => {
                    calls.withdraw(call);
                    continue;
                }
                Some(Frame { head: FromHost::Stopping { .. }, .. }) => {
                    last_before_stop = None;
                    continue;
                }
                // A handler that was interrupted may well return with its work half done.
                _ if stop.is_cancelled() => return STOPPED,
                Some(frame) => return ending(frame),
                None => break,
            },
            // It comes to rest only after its host's reader has, and with no frame left.
            () = async { berth.member.asked().await; _ = is_unread.wait_for(|it| *it).await }, if !stop.is_cancelled() => {
                if berth.frames.is_empty() {
                    let (token, task, calls) = (served.verbs.token(), served.task.clone(), calls.carry());
                    let carried = CarriedBerth { token, host: host.id, number: attempt, task, stop_grace: grace, calls };
                    berth.member.rest(Ok(Part::Berth(Box::new(carried)))).await;
                }
                continue;
            }
        };
        berth.reply(call, &reply);
    }
    match berth.host.gone.get() {
        Some(Gone::Crashed { how, last_lines }) => {
            let message =
                format!("its host {how}{}{last_lines}", if last_lines.is_empty() { "" } else { ": " });
            Ending::Lost { error: Failure::new(code::WORKER_FAULT, message) }
        }
        _ if fence.is_some_and(|fence| boot_time() >= fence.borrow().kill_at) => Ending::Fenced,
        _ => {
            log.write(b"\nleasehold: the host was killed because another of its attempts had to end\n");
            STOPPED
        }
    }
}

fn cause(cause: Option<StopCause>) -> Cause {
    match cause {
        None => Cause::Stopped,
        Some(StopCause::Suspended) => Cause::Suspended,
        Some(StopCause::Postponed) => Cause::Postponed,
        Some(StopCause::HandedBack) => Cause::HandedBack,
    }
}

fn condemn(berth: &Berth) {
    tracing::warn!("a handler has outlasted its `stop_grace`, so its host is killed and replaced");
    berth.host.condemned.cancel();
}

/// Sees to it that an attempt ends which has been reported as ended.
async fn see_out(mut berth: Berth, cause: Cause, mut last_before_stop: Option<u64>, grace: Duration) {
    berth.mark_as_stray();
    let mut parts_left = PARTS_OF_GRACE;
    while parts_left > 0 {
        // A host takes its frames in order, so what it was given after a stop cannot be what keeps it from answering.
        let last = *last_before_stop.get_or_insert_with(|| {
            berth.host.send(&ToHost::Stop { attempt: berth.number, cause }, |_| {});
            berth.host.last_berth()
        });
        let is_excused = berth.host.has_attempt_up_to(last);
        let ended = async {
            while is_left_after_hearing(&mut berth).await {
                last_before_stop = None;
            }
        };
        if timeout(grace / PARTS_OF_GRACE, ended).await.is_ok() {
            return;
        }
        parts_left -= u32::from(last_before_stop.is_none() || !is_excused);
    }
    condemn(&berth);
}

/// Waits until the attempt has ended or has heard of its stop, and says whether it is the second.
async fn is_left_after_hearing(berth: &mut Berth) -> bool {
    loop {
        match berth.frames.recv().await.map(|frame| frame.head) {
            Some(FromHost::Call { call, .. }) => {
                berth.reply(call, &Reply::Refused(Refusal::new(code::LEASE_LOST, "the attempt has ended")));
            }
            Some(FromHost::Withdraw { .. }) => {}
            head => return matches!(head, Some(FromHost::Stopping { .. })),
        }
    }
}

pub(super) fn verb(frame: &Frame) -> Result<Verb, Refusal> {
    if frame.is_cut() {
        let message = format!(
            "the call has {} bytes, and the limit is {} MiB, or {} MiB for a value: put large data in shared \
             storage and pass its location",
            frame.body_bytes,
            REQUEST_BYTES >> 20,
            VALUE_BYTES >> 20
        );
        return Err(Refusal::new(code::TOO_LARGE, message));
    }
    serde_json::from_slice(&frame.body)
        .map_err(|error| Refusal::new(code::INVALID, format!("the worker cannot read the call: {error}")))
}

pub(super) fn ending(frame: Frame) -> Ending {
    match &frame.head {
        FromHost::Succeeded { .. } => succeeded(frame),
        FromHost::Failed { code, retry, .. } => {
            let code = if code.is_empty() { code::HANDLER_ERROR } else { code };
            Ending::Failed { error: Failure::new(code, frame.text()), exit_code: None, retry: *retry }
        }
        FromHost::Postponed { after_ms, .. } => postponed(Duration::from_millis(*after_ms), &frame.text()),
        // If this cost nothing, a host that always said so would be given the task for ever.
        _ => Ending::Lost { error: Failure::new(code::WORKER_FAULT, "its host stopped it unasked") },
    }
}

fn succeeded(Frame { body, body_bytes, .. }: Frame) -> Ending {
    if let Some(failure) = oversized_output(body_bytes) {
        return failure;
    }
    if body.is_empty() || body == b"null" {
        return Ending::Succeeded { output: None, exit_code: None };
    }
    let output =
        serde_json::from_slice::<Json>(&body).map_err(|error| format!("the output is not JSON: {error}"));
    match output
        .and_then(|output| output.check("the output").map(|()| output).map_err(|refusal| refusal.message))
    {
        Ok(output) => Ending::Succeeded { output: Some(output), exit_code: None },
        Err(message) => failed_for_good(code::BAD_OUTPUT, message),
    }
}

/// Another attempt would come to the same.
fn failed_for_good(code: &str, message: String) -> Ending {
    Ending::Failed { error: Failure::new(code, message), exit_code: None, retry: false }
}
