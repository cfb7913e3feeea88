//! The worker's end of one connection of the [protocol](crate::context): it turns requests into verbs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use leasehold_client::internal::{Begun, StepGuard};
use leasehold_client::{Json, Refusal, code};

use super::socket::{Attempts, Served};
use crate::channel::Link;
use crate::context::{REQUEST_BYTES, Received, Reply, Request, Response, VERSION, Verb};

/// Unanswered requests and unfinished steps of one connection.
const OPEN_REQUESTS: usize = 100_000;

/// What a request has come to.
enum Outcome {
    Reply(Reply),
    Begun(StepGuard),
}

/// Ends when the caller hangs up, or sends what is no request.
pub async fn serve(mut link: Link, attempts: &Attempts) {
    let mut steps = HashMap::new();
    let mut open = FuturesUnordered::<BoxFuture<'static, (u64, Result<Outcome, Refusal>)>>::new();
    loop {
        // A request is begun before the next read, so a result whose sender is killed just then is still saved.
        let (id, outcome) = tokio::select! {
            biased;
            Some(answered) = open.next() => answered,
            request = link.receive_at_most::<Request<Json>>(REQUEST_BYTES) => {
                let Ok(request) = request else { return };
                let id = request.id;
                match read(request, attempts, open.len() + steps.len()) {
                    Ok((served, verb)) => {
                        let step = match verb {
                            Verb::Finish { step, .. } | Verb::Abandon { step } => steps.remove(&step),
                            _ => None,
                        };
                        open.push(Box::pin(async move { (id, answer(&served, verb, step).await) }));
                        continue;
                    }
                    Err(refusal) => (id, Err(refusal)),
                }
            }
        };
        let reply = match outcome {
            Ok(Outcome::Reply(reply)) => reply,
            Ok(Outcome::Begun(step)) => {
                steps.insert(id, step);
                Reply::Run
            }
            Err(refusal) => Reply::Refused(refusal),
        };
        if link.send(&Response { id, reply }, &[]).await.is_err() {
            return;
        }
    }
}

fn read(request: Request<Json>, attempts: &Attempts, open: usize) -> Result<(Arc<Served>, Verb), Refusal> {
    let not_understood = |what: String| {
        let message =
            format!("the worker does not understand {what}: use the `leasehold` that it puts on PATH");
        Refusal::new(code::INVALID, message)
    };
    if request.version != VERSION {
        return Err(not_understood(format!("version {} of the calls", request.version)));
    }
    let served = attempts.find(&request.attempt).ok_or_else(ended)?;
    let verb = request.verb.parse().map_err(|error| not_understood(format!("this call ({error})")))?;
    if open >= OPEN_REQUESTS && !matches!(verb, Verb::Finish { .. } | Verb::Abandon { .. }) {
        let message = format!("one connection may have {OPEN_REQUESTS} calls open: wait for some to end");
        return Err(Refusal::new(code::TOO_LARGE, message));
    }
    Ok((served, verb))
}

fn ended() -> Refusal {
    Refusal::new(code::LEASE_LOST, "the attempt that LEASEHOLD_CONTEXT belongs to has ended")
}

async fn answer(served: &Served, verb: Verb, step: Option<StepGuard>) -> Result<Outcome, Refusal> {
    let outcome = carry_out(served, verb, step).await;
    if outcome.as_ref().is_err_and(|refusal| refusal.code == code::LEASE_LOST) {
        served.ended.cancelled().await;
    }
    outcome
}

async fn carry_out(served: &Served, verb: Verb, step: Option<StepGuard>) -> Result<Outcome, Refusal> {
    let (verbs, millis) = (&served.verbs, Duration::from_millis);
    let done = |()| Reply::Done;
    let no_step = || Refusal::new(code::NOT_FOUND, "this connection has no such step under way");
    let reply = match verb {
        Verb::Step { name, inner } => {
            let begun =
                if inner { verbs.begin_inner_step(&name).await } else { verbs.begin_step(&name).await };
            match begun? {
                Begun::Saved(value) => Reply::Value(value),
                Begun::Run(step) => return Ok(Outcome::Begun(step)),
            }
        }
        Verb::Finish { value, .. } => step.ok_or_else(no_step)?.finish(value).await.map(done)?,
        Verb::Abandon { .. } => step.map(drop).map(done).ok_or_else(no_step)?,
        Verb::Save { name, value } => verbs.save(&name, value).await.map(done)?,
        Verb::Load { name } => verbs.load(&name).await?.map_or(Reply::Nothing, Reply::Value),
        Verb::Sleep { name, duration_ms } => verbs.sleep(&name, millis(duration_ms)).await.map(done)?,
        Verb::Receive { name, topics, timeout_ms } => {
            match verbs.receive(&name, &topics, timeout_ms.map(millis)).await? {
                Some((topic, value)) => Reply::Message(Received { topic, value }),
                None => Reply::Nothing,
            }
        }
        Verb::Spawn { name, task } => Reply::Child(verbs.spawn(&name, task).await?),
        Verb::Join { children } => Reply::Outputs(verbs.join(&children).await?),
        Verb::Progress { fraction, text } => verbs.progress(fraction, &text).map(done)?,
        Verb::Emit { value } => verbs.emit(value).await.map(done)?,
        Verb::Sync => verbs.sync().await.map(done)?,
        Verb::RetryAfter { duration_ms, message } => {
            verbs.retry_after(millis(duration_ms), &message);
            return Err(ended());
        }
        Verb::Task => Reply::Task(Box::new(served.task.clone())),
    };
    Ok(Outcome::Reply(reply))
}
