//! Runs a Rust function as an attempt.

use std::future::{pending, poll_fn};
use std::marker::PhantomData;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::BoxFuture;
use leasehold_model::code;
use leasehold_model::limits::VALUE_BYTES;
use leasehold_wire::Ending;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::sleep;

use super::clock::boot_time;
use super::context::Context;
use super::durable::to_json;
use super::error::HandlerError;
use super::executor::{Execution, Executor, Fence};

pub(super) struct Handler<F, I> {
    function: Arc<F>,
    input: PhantomData<fn(I)>,
}

impl<F, I> Handler<F, I> {
    pub fn new(function: F) -> Self {
        Self { function: Arc::new(function), input: PhantomData }
    }
}

impl<F, I, O, Fut> Executor for Handler<F, I>
where
    F: Fn(Context, I) -> Fut + Send + Sync + 'static,
    I: DeserializeOwned + 'static,
    O: Serialize,
    Fut: Future<Output = Result<O, HandlerError>> + Send + 'static,
{
    fn execute(&self, mut execution: Execution) -> BoxFuture<'static, Ending> {
        let function = self.function.clone();
        let input = execution.take_argument();
        let context = Context::new(execution);
        Box::pin(async move {
            if must_stop(context.execution()) {
                return Ending::Released { started: false };
            }
            let work = match Context::argument(input) {
                Ok(input) => function(context.clone(), input),
                Err(error) => return error.into_ending(),
            };
            supervise(context.execution(), work).await
        })
    }
}

/// Reads the clock, since after a freeze this thread may wake before the one that fires `stop`.
fn must_stop(execution: &Execution) -> bool {
    execution.stop.is_cancelled() || has_passed(execution, |fence| fence.stop_at)
}

fn has_passed(execution: &Execution, time: impl Fn(&Fence) -> Duration) -> bool {
    execution.fence.as_ref().is_some_and(|fence| time(&fence.borrow()) <= boot_time())
}

async fn supervise<O: Serialize>(
    execution: &Execution,
    work: impl Future<Output = Result<O, HandlerError>>,
) -> Ending {
    let mut work = pin!(work);
    // Most handlers never get this far, or wait only once: the box keeps timers out of their futures.
    let mut patience = None;
    poll_fn(|task| {
        if has_passed(execution, |fence| fence.kill_at) {
            return Poll::Ready(Ending::Fenced);
        }
        match work.as_mut().poll(task) {
            // A handler that was interrupted may well return `Ok` with its work half done.
            Poll::Ready(_) if execution.stop.is_cancelled() => {
                Poll::Ready(Ending::Released { started: true })
            }
            Poll::Ready(result) => Poll::Ready(ending(result)),
            Poll::Pending => patience.get_or_insert_with(|| Box::pin(run_out(execution))).as_mut().poll(task),
        }
    })
    .await
}

/// Waits until the handler must be dropped.
async fn run_out(execution: &Execution) -> Ending {
    let grace = async {
        execution.stop.cancelled().await;
        if execution.context.stop_cause().is_none() {
            sleep(execution.assignment.stop_grace).await;
        }
    };
    tokio::select! {
        () = grace => Ending::Released { started: true },
        () = kill_time(execution.fence.as_ref()) => Ending::Fenced,
    }
}

async fn kill_time(fence: Option<&watch::Receiver<Fence>>) {
    let Some(fence) = fence else { return pending().await };
    loop {
        let left = fence.borrow().kill_at.saturating_sub(boot_time());
        if left.is_zero() {
            return;
        }
        sleep(left).await;
    }
}

fn ending<O: Serialize>(result: Result<O, HandlerError>) -> Ending {
    match result.and_then(|output| to_json(&output, "the output")) {
        Ok(output) => oversized_output(output.as_str().len()).unwrap_or_else(|| Ending::Succeeded {
            output: Some(output).filter(|output| output.as_str() != "null"),
            exit_code: None,
        }),
        Err(error) => error.into_ending(),
    }
}

/// How a handler's attempt ends if its output has this many bytes, and that is too many.
pub fn oversized_output(bytes: usize) -> Option<Ending> {
    (bytes > VALUE_BYTES).then(|| {
        let message = format!(
            "the output has {bytes} bytes, and the limit is {VALUE_BYTES}: store it elsewhere and return where it is"
        );
        HandlerError::final_with(code::TOO_LARGE, message).into_ending()
    })
}
