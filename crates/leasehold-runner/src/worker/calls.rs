//! The verbs that one caller has under way, whether that is a command's connection or an attempt in a host.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{AbortHandle, Abortable, BoxFuture};
use futures_util::stream::FuturesUnordered;
use leasehold_client::internal::{Begun, OpenStep, StepGuard, Verbs};
use leasehold_client::{Refusal, code};
use leasehold_model::Token;
use leasehold_model::tree::path_bytes;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::context::{Description, Received, Reply, Verb};

/// Unanswered calls and unfinished steps of one caller.
const OPEN_CALLS: usize = 100_000;

/// An attempt whose verbs are served.
pub struct Served {
    pub verbs: Verbs,
    pub task: Description,
    /// With one, a verb that cannot go on because the attempt is stopping gets no answer until this fires.
    pub ended: Option<CancellationToken>,
}

/// What a call has come to.
enum Outcome {
    Reply(Reply),
    Begun(StepGuard),
}

type Answering = Abortable<BoxFuture<'static, (u64, Result<Outcome, Refusal>)>>;

/// Dropping this withdraws the calls and abandons the steps.
#[derive(Default)]
pub struct Calls {
    open: FuturesUnordered<Answering>,
    unanswered: BTreeMap<u64, (AbortHandle, Call)>,
    steps: BTreeMap<u64, (Token, StepGuard)>,
}

/// What it takes to begin a call again.
#[derive(Clone, Serialize, Deserialize)]
struct Call {
    attempt: Token,
    verb: Verb,
    /// The step that it ends.
    step: Option<OpenStep>,
}

/// A caller's calls and steps, each by its number, as they pass to the worker's next build.
#[derive(Serialize, Deserialize)]
pub struct CarriedCalls {
    unanswered: Vec<(u64, Call)>,
    steps: Vec<(u64, Token, OpenStep)>,
}

impl Calls {
    /// The verb takes effect only once [`next`](Self::next) is polled.
    pub fn begin(&mut self, id: u64, served: Arc<Served>, verb: Verb) -> Result<(), Refusal> {
        let step = match verb {
            Verb::Finish { step, .. } | Verb::Abandon { step } => {
                self.steps.remove(&step).map(|(_, step)| step)
            }
            _ if self.open.len() + self.steps.len() >= OPEN_CALLS => {
                let message = format!("one caller may have {OPEN_CALLS} calls open: wait for some to end");
                return Err(Refusal::new(code::TOO_LARGE, message));
            }
            _ => None,
        };
        self.open(id, served, verb, step);
        Ok(())
    }

    fn open(&mut self, id: u64, served: Arc<Served>, verb: Verb, step: Option<StepGuard>) {
        let (withdrawal, registration) = AbortHandle::new_pair();
        let call = Call {
            attempt: served.verbs.token(),
            verb: verb.clone(),
            step: step.as_ref().map(StepGuard::carry),
        };
        self.unanswered.insert(id, (withdrawal, call));
        let answering = Box::pin(async move { (id, answer(&served, verb, step).await) });
        self.open.push(Abortable::new(answering, registration));
    }

    pub fn carry(&self) -> CarriedCalls {
        CarriedCalls {
            unanswered: self.unanswered.iter().map(|(id, (_, call))| (*id, call.clone())).collect(),
            steps: self.steps.iter().map(|(id, (attempt, step))| (*id, *attempt, step.carry())).collect(),
        }
    }

    /// Begins each call again. That is safe, since a verb that is dropped has happened wholly or not at all, and its
    /// name then finds out which. The calls of an attempt that has ended are left out, as their callers are gone.
    pub fn take_over(carried: CarriedCalls, find: impl Fn(Token) -> Option<Arc<Served>>) -> Self {
        let mut calls = Self::default();
        for (id, attempt, step) in carried.steps {
            calls.steps.extend(find(attempt).map(|served| (id, (attempt, served.verbs.resume_step(step)))));
        }
        for (id, Call { attempt, verb, step }) in carried.unanswered {
            if let Some(served) = find(attempt) {
                let step = step.map(|step| served.verbs.resume_step(step));
                calls.open(id, served, verb, step);
            }
        }
        calls
    }

    /// Gives up a call, or the step that it has begun.
    pub fn withdraw(&mut self, id: u64) {
        self.steps.remove(&id);
        if let Some((withdrawal, _)) = self.unanswered.remove(&id) {
            withdrawal.abort();
        }
    }

    /// Waits for the next answer, for ever if no call is open. Loses nothing if it is cancelled.
    pub async fn next(&mut self) -> (u64, Reply) {
        while let Some(answered) = self.open.next().await {
            let Ok((id, outcome)) = answered else { continue };
            let attempt = self.unanswered.remove(&id).map(|(_, call)| call.attempt);
            let reply = match outcome {
                Ok(Outcome::Reply(reply)) => reply,
                Ok(Outcome::Begun(step)) => {
                    self.steps.extend(attempt.map(|attempt| (id, (attempt, step))));
                    Reply::Run
                }
                Err(refusal) => Reply::Refused(refusal),
            };
            return (id, reply);
        }
        std::future::pending().await
    }
}

async fn answer(served: &Served, verb: Verb, step: Option<StepGuard>) -> Result<Outcome, Refusal> {
    let outcome = carry_out(served, verb, step).await;
    if let (Err(refusal), Some(ended)) = (&outcome, &served.ended)
        && refusal.code == code::LEASE_LOST
    {
        ended.cancelled().await;
    }
    outcome
}

async fn carry_out(served: &Served, verb: Verb, step: Option<StepGuard>) -> Result<Outcome, Refusal> {
    let (verbs, millis) = (&served.verbs, Duration::from_millis);
    let done = |()| Reply::Done;
    let no_step = || Refusal::new(code::NOT_FOUND, "this caller has no such step under way");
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
        Verb::SaveFiles { name, value, files, here } => {
            verbs.save_files(&name, value, &files, &folder(&here)).await.map(done)?
        }
        Verb::LoadFiles { name, here } => {
            verbs.load_files(&name, &folder(&here)).await?.map_or(Reply::Nothing, Reply::Value)
        }
        Verb::Sleep { name, duration_ms } => verbs.sleep(&name, millis(duration_ms)).await.map(done)?,
        Verb::Receive { name, topics, timeout_ms } => {
            match verbs.receive(&name, &topics, timeout_ms.map(millis)).await? {
                Some((topic, value)) => Reply::Message(Received { topic, value }),
                None => Reply::Nothing,
            }
        }
        Verb::Spawn { name, task, here } => Reply::Child(verbs.spawn(&name, task, &folder(&here)).await?),
        Verb::Join { children } => Reply::Outputs(verbs.join(&children).await?),
        Verb::Progress { fraction, text } => verbs.progress(fraction, &text).map(done)?,
        Verb::Emit { value } => verbs.emit(value).await.map(done)?,
        Verb::Sync => verbs.sync().await.map(done)?,
        Verb::RetryAfter { duration_ms, message } => {
            verbs.retry_after(millis(duration_ms), &message);
            return Err(Refusal::new(code::LEASE_LOST, "the attempt has asked to be tried again later"));
        }
        Verb::Task => {
            verbs.note_sign();
            Reply::Task(Box::new(served.task.clone()))
        }
    };
    Ok(Outcome::Reply(reply))
}

/// A caller that does not say where it is has been started in the worker's folder.
fn folder(here: &str) -> PathBuf {
    if here.is_empty() { ".".into() } else { OsString::from_vec(path_bytes(here)).into() }
}
