//! Starts attempts on the program's own runtime, and hears of each one's end however it comes.

use std::any::Any;
use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use leasehold_model::{Failure, Token, code};
use leasehold_wire::Ending;
use tokio::runtime::Handle;

use super::depot::workspace;
use super::event::{Event, Events};
use super::executor::{Execution, Executor};
use super::mask::Masking;
use super::secrets::Secrets;
use crate::files::blocking;

/// What a worker can run.
#[derive(Default)]
pub(super) struct Executors {
    pub commands: Option<Arc<dyn Executor>>,
    pub kinds: BTreeMap<String, Arc<dyn Executor>>,
    pub secrets: Option<Arc<Secrets>>,
}

/// Gathers the attempts that one turn of the driver starts.
///
/// Attempts go to the program's threads, and their ends come back, in groups. Where cores are few, a thread
/// that is woken for each one would take the core from the thread that has more to give it.
pub(super) struct Launcher {
    executors: Executors,
    program: Handle,
    events: Events,
    gathered: Vec<Launch>,
}

impl Launcher {
    pub fn new(executors: Executors, program: Handle, events: Events) -> Self {
        Self { executors, program, events, gathered: Vec::new() }
    }

    /// One [`Event::Ended`] follows, whatever happens.
    pub fn add(&mut self, execution: Execution) {
        let (token, kind) = (execution.assignment.terms.token, execution.assignment.kind.as_deref());
        let executor = kind.map_or(self.executors.commands.as_ref(), |kind| self.executors.kinds.get(kind));
        let Some(executor) = executor.cloned() else {
            let message = format!("this worker has no handler for {}", kind.unwrap_or("commands"));
            return self.events.send(Event::Ended(token, failed(code::HANDLER_ERROR, message)));
        };
        self.add_to(executor, execution);
    }

    /// The same with this executor, whatever the task's kind.
    pub fn add_to(&mut self, executor: Arc<dyn Executor>, execution: Execution) {
        let end = End {
            token: execution.assignment.terms.token,
            stage: Stage::Unstarted,
            events: self.events.clone(),
        };
        let secrets =
            self.executors.secrets.as_ref().filter(|_| !execution.assignment.secrets.is_empty()).cloned();
        self.gathered.push(Launch { executor, secrets, execution, end });
    }

    /// Runs each in a task of its own.
    pub fn launch(&mut self) {
        if self.gathered.len() > 1 {
            let launches = std::mem::take(&mut self.gathered);
            self.program
                .spawn(async { launches.into_iter().for_each(|launch| _ = tokio::spawn(launch.run())) });
        } else if let Some(launch) = self.gathered.pop() {
            self.program.spawn(launch.run());
        }
    }
}

struct Launch {
    executor: Arc<dyn Executor>,
    secrets: Option<Arc<Secrets>>,
    execution: Execution,
    end: End,
}

impl Launch {
    async fn run(self) {
        let Self { executor, secrets, mut execution, mut end } = self;
        if !execution.assignment.secrets.is_empty()
            && let Err(cause) = give_secrets(secrets, &mut execution).await
        {
            tracing::warn!("an attempt is lost: {cause}");
            return end.report(Ending::Lost { error: Failure::new(code::WORKER_FAULT, cause) }).await;
        }
        end.stage = Stage::Running;
        if execution.assignment.situation.has_saved {
            tokio::spawn(execution.context.clone().load_all());
        }
        let run = move |execution| {
            let running = AssertUnwindSafe(async move { executor.execute(execution).await }).catch_unwind();
            running.map(|ending| ending.unwrap_or_else(|panic| failed(code::PANIC, describe(&*panic))))
        };
        let ending = match execution.assignment.files.take() {
            None if execution.context.folder().is_some() => Box::pin(workspace::within(execution, run)).await,
            None => run(execution).await,
            Some(files) => Box::pin(workspace::around(*files, execution, run)).await,
        };
        end.report(ending).await;
    }
}

async fn give_secrets(secrets: Option<Arc<Secrets>>, execution: &mut Execution) -> Result<(), String> {
    let secrets = secrets.ok_or("the worker has no secrets")?;
    let (tenant, names) =
        (execution.assignment.tenant.clone(), std::mem::take(&mut execution.assignment.secrets));
    let log = execution.log.clone();
    let read =
        move || secrets.read(&tenant, &names).inspect(|values| log.set_masking(Masking::of(values.values())));
    execution.secrets = blocking(read).await?;
    Ok(())
}

/// Reports when it is dropped, so that a runtime that shuts down hands its attempts back.
struct End {
    token: Token,
    stage: Stage,
    events: Events,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Unstarted,
    Running,
    /// Its end is posted, and it has yet to wake the driver.
    Posted,
    Done,
}

impl End {
    /// The attempts that are ready to run go first, and their ends join this one. Should one of them block the
    /// thread, the driver finds the event when it next looks by itself, within a second.
    async fn report(mut self, ending: Ending) {
        if self.events.post(Event::Ended(self.token, ending)) {
            self.stage = Stage::Posted;
            tokio::task::yield_now().await;
        } else {
            self.stage = Stage::Done;
        }
    }
}

impl Drop for End {
    fn drop(&mut self) {
        match self.stage {
            Stage::Unstarted | Stage::Running => {
                let ending = Ending::Released { started: self.stage == Stage::Running };
                self.events.send(Event::Ended(self.token, ending));
            }
            Stage::Posted => self.events.ring(),
            Stage::Done => {}
        }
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
