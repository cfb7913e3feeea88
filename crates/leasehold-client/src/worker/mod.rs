//! Workers: processes that run attempts.
//!
//! ```text
//!  program's runtime  |            the driver's thread             |  a thread for each
//!                     |                                            |
//!  handler, executor <-> driver <-> holder (every decision)        |
//!                     |    |-- connection: the session             |
//!  log ---------------+--> |-- shipping: logs                      |
//!  depot -------------+--> |-- deliveries: files                   |
//!  verbs -------------+--> |---------------------------------------+-> journal: notes in the folder
//!                     |    '---------------------------------------+-> saver: results in the folder
//! ```

mod builder;
pub(crate) mod clock;
mod connection;
mod context;
pub(crate) mod death;
mod depot;
mod driver;
mod durable;
mod error;
mod event;
pub(crate) mod executor;
pub(crate) mod folder;
pub(crate) mod handler;
pub(crate) mod handover;
pub(crate) mod holder;
mod journal;
mod kind;
mod launch;
pub(crate) mod log;
mod machine;
pub(crate) mod mask;
mod results;
mod saver;
mod secrets;
mod shipping;
pub(crate) mod verbs;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, thread};

use leasehold_model::WorkerId;
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;

pub use self::builder::WorkerBuilder;
pub use self::context::Context;
use self::depot::DepotSettings;
pub use self::error::{HandlerError, WorkerError};
use self::event::Events;
use self::executor::Executor;
use self::folder::Folder;
use self::handover::{Handover, Upgrader};
use self::holder::HolderConfig;
pub use self::kind::Kind;
use self::launch::Executors;
use crate::Client;

/// Runs tasks with Rust functions.
///
/// A worker that cannot reach a server goes on with its tasks, redials for ever, and delivers their results
/// when it gets through.
///
/// ```no_run
/// use leasehold_client::{Client, Kind, Worker};
///
/// const COUNT_WORDS: Kind<String, usize> = Kind::new("count-words");
///
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let client = Client::new("http://127.0.0.1:7411")?;
/// let worker = Worker::builder(&client)
///     .slots(8)
///     .dir("/var/lib/word-counter")
///     .handle(COUNT_WORDS, |context, path| async move {
///         context.log(format_args!("reading {path}"));
///         let text = tokio::fs::read_to_string(path).await?;
///         Ok(text.split_whitespace().count())
///     })
///     .build()?;
/// worker.run_until_signal().await?;
/// # Ok(())
/// # }
/// ```
#[must_use = "a worker does nothing until it is run"]
pub struct Worker {
    client: Client,
    config: HolderConfig,
    executors: Executors,
    folder: Option<Folder>,
    files: DepotSettings,
    control: Control,
    hands_back_at_save: bool,
    problem: Option<watch::Receiver<Option<String>>>,
    events: Events,
    exit_when_idle: Option<Duration>,
    /// What the last build has passed on, with what goes on with its attempts.
    inherited: Option<(Handover, Arc<dyn Executor>)>,
}

impl Worker {
    /// Begins to describe a worker for this client's servers.
    pub fn builder(client: &Client) -> WorkerBuilder {
        WorkerBuilder::new(client)
    }

    /// What the list of workers knows it by.
    pub fn id(&self) -> WorkerId {
        self.config.worker
    }

    /// A handle with which to end [`Self::run`].
    pub fn control(&self) -> Control {
        self.control.clone()
    }

    #[doc(hidden)]
    pub fn upgrader(&self) -> Upgrader {
        Upgrader(self.events.clone())
    }

    /// Works until it has been drained or stopped through its [`Control`].
    ///
    /// Dropping the future stops the worker as [`Control::stop`] does, in the background.
    pub async fn run(self) -> Result<(), WorkerError> {
        let _stop_on_drop = self.control.stopping.clone().drop_guard();
        let program = Handle::current();
        let subscriber = tracing::dispatcher::get_default(Clone::clone);
        let (finish, finished) = oneshot::channel();
        let drive = move || {
            let _logging = tracing::dispatcher::set_default(&subscriber);
            let _ = finish.send(catch_unwind(AssertUnwindSafe(|| driver::run(self, program))));
        };
        thread::Builder::new().name("leasehold-worker".into()).spawn(drive).map_err(WorkerError::System)?;
        finished.await.expect("the thread always answers").unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// As [`Self::run`], and the first SIGTERM or SIGINT drains the worker, and the second stops it.
    ///
    /// From then on those signals no longer end the process by themselves.
    pub async fn run_until_signal(self) -> Result<(), WorkerError> {
        let mut terminate = signal(SignalKind::terminate()).map_err(WorkerError::System)?;
        let mut interrupt = signal(SignalKind::interrupt()).map_err(WorkerError::System)?;
        let control = self.control();
        let plan = if self.hands_back_at_save { ", or handing each back at its next save" } else { "" };
        let mut running = std::pin::pin!(self.run());
        let mut signalled = false;
        loop {
            tokio::select! {
                ended = &mut running => return ended,
                Some(()) = terminate.recv() => {}
                Some(()) = interrupt.recv() => {}
            }
            if std::mem::replace(&mut signalled, true) {
                tracing::info!("stopping the running tasks, to hand them back");
                control.stop();
            } else {
                tracing::info!("finishing the running tasks{plan}; signal again to hand them back now");
                control.drain();
            }
        }
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker")
            .field("id", &self.id())
            .field("name", &self.config.offer.name)
            .finish_non_exhaustive()
    }
}

/// Ends a [`Worker`] from outside. Its calls return at once: await [`Worker::run`] for the end.
///
/// ```no_run
/// # async fn example(worker: leasehold_client::Worker) -> Result<(), Box<dyn std::error::Error>> {
/// let control = worker.control();
/// let running = tokio::spawn(worker.run());
/// control.drain();
/// running.await??;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Control {
    /// A child of `stopping`.
    draining: CancellationToken,
    stopping: CancellationToken,
}

impl Control {
    fn new() -> Self {
        let stopping = CancellationToken::new();
        Self { draining: stopping.child_token(), stopping }
    }

    /// The worker takes no more work, and ends once its tasks have ended and their results are delivered.
    ///
    /// If no server can be reached it keeps trying, until it is stopped or its
    /// [drain timeout](WorkerBuilder::drain_timeout) has passed. Then it leaves the results in its
    /// [folder](WorkerBuilder::dir), if it has one.
    pub fn drain(&self) {
        self.draining.cancel();
    }

    #[doc(hidden)]
    pub async fn draining(&self) {
        self.draining.cancelled().await;
    }

    #[doc(hidden)]
    pub fn is_draining(&self) -> bool {
        self.draining.is_cancelled()
    }

    /// The worker stops its tasks, hands them back and ends. They are ready again at once, with no retry spent.
    pub fn stop(&self) {
        self.stopping.cancel();
    }
}
