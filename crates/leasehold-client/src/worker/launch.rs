//! Starts attempts on the program's own runtime, and hears of each one's end however it comes.

use std::any::Any;
use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use leasehold_model::wire::Ending;
use leasehold_model::{Failure, Token, code};
use tokio::runtime::Handle;

use super::event::{Event, Events};
use super::executor::{Execution, Executor};

/// What a worker can run.
#[derive(Default)]
pub(super) struct Executors {
    pub commands: Option<Arc<dyn Executor>>,
    pub kinds: BTreeMap<String, Arc<dyn Executor>>,
}

impl Executors {
    /// Runs an attempt, and sends one [`Event::Ended`].
    pub fn launch(&self, runtime: &Handle, events: &Events, execution: Execution) {
        let mut end = End {
            token: execution.assignment.terms.token,
            ending: Ending::Released { started: false },
            events: events.clone(),
        };
        let executor = match &execution.assignment.kind {
            Some(kind) => self.kinds.get(kind),
            None => self.commands.as_ref(),
        };
        let Some(executor) = executor.cloned() else {
            let what = execution.assignment.kind.as_deref().unwrap_or("commands");
            return end.set(failed(code::HANDLER_ERROR, format!("this worker has no handler for {what}")));
        };
        // Boxed, so that the task is small and is moved cheaply.
        let execution = Box::new(execution);
        runtime.spawn(async move {
            end.set(Ending::Released { started: true });
            let run = AssertUnwindSafe(async move { executor.execute(*execution).await });
            let ending = run.catch_unwind().await;
            end.set(ending.unwrap_or_else(|panic| failed(code::PANIC, describe(&*panic))));
        });
    }
}

/// Reports when it is dropped, so that a runtime that shuts down hands its attempts back.
struct End {
    token: Token,
    ending: Ending,
    events: Events,
}

impl End {
    fn set(&mut self, ending: Ending) {
        self.ending = ending;
    }
}

impl Drop for End {
    fn drop(&mut self) {
        self.events.send(Event::Ended(self.token, std::mem::replace(&mut self.ending, Ending::Fenced)));
    }
}

fn failed(code: &str, message: String) -> Ending {
    Ending::Failed { error: Failure::new(code, message), exit_code: None, retry: true }
}

fn describe(panic: &(dyn Any + Send)) -> String {
    match panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str)) {
        Some(message) => format!("the handler panicked: {message}"),
        None => "the handler panicked".into(),
    }
}
