//! The settings of a worker.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use leasehold_model::{Amount, WorkerId};
use leasehold_wire::{Abilities, Offer};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::context::Context;
use super::depot::DepotSettings;
use super::error::{HandlerError, WorkerError};
use super::executor::Executor;
use super::folder::Folder;
use super::handler::Handler;
use super::handover::Handover;
use super::holder::HolderConfig;
use super::kind::Kind;
use super::launch::Executors;
use super::secrets::Secrets;
use super::{Control, Worker, machine};
use crate::Client;

/// Describes a [`Worker`]. Only a handler is required.
#[must_use]
pub struct WorkerBuilder {
    client: Client,
    offer: Offer,
    executors: Executors,
    dir: Option<PathBuf>,
    folder: Option<Folder>,
    files: DepotSettings,
    drain_timeout: Option<Duration>,
    hands_back_at_save: bool,
    repeated_kind: Option<String>,
    problem: Option<watch::Receiver<Option<String>>>,
    secrets: Option<PathBuf>,
    exit_when_idle: Option<Duration>,
    inherited: Option<(Handover, Arc<dyn Executor>)>,
}

impl WorkerBuilder {
    pub(super) fn new(client: &Client) -> Self {
        let cores = machine::cores();
        let memory = machine::memory().map(|bytes| ("memory".to_owned(), bytes.into()));
        let labels = [("os", std::env::consts::OS), ("arch", std::env::consts::ARCH)];
        let offer = Offer {
            name: machine::host_name(),
            slots: cores,
            exclusive: true,
            version: Some(env!("CARGO_PKG_VERSION").into()),
            abilities: Abilities::of_workers(),
            labels: labels.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
            resources: [("cpu".to_owned(), u64::from(cores).into())].into_iter().chain(memory).collect(),
            ..Offer::default()
        };
        Self {
            client: client.clone(),
            offer,
            executors: Executors::default(),
            dir: None,
            folder: None,
            files: DepotSettings::default(),
            drain_timeout: None,
            hands_back_at_save: false,
            repeated_kind: None,
            problem: None,
            secrets: None,
            exit_when_idle: None,
            inherited: None,
        }
    }

    /// What people see it called. Workers may share a name. By default, the machine's.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.offer.name = name.into();
        self
    }

    /// How many attempts it runs at once. By default, one for each core.
    pub fn slots(mut self, slots: u32) -> Self {
        self.offer.slots = slots;
        self
    }

    /// Adds a queue to serve, after those already added. With none, it serves `default`.
    pub fn queue(mut self, queue: impl Into<String>) -> Self {
        let queue = queue.into();
        if !self.offer.queues.contains(&queue) {
            self.offer.queues.push(queue);
        }
        self
    }

    /// Sets a label for tasks to ask for. `os` and `arch` are set already, as Rust names them.
    pub fn label(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.offer.labels.insert(name.into(), value.into());
        self
    }

    /// Sets how much of a resource its tasks may take between them. `cpu` and `memory` are set already,
    /// to what the machine and the process's cgroup allow.
    pub fn resource(mut self, name: impl Into<String>, amount: impl Into<Amount>) -> Self {
        let name = name.into();
        self.offer.devices.remove(&name);
        self.offer.resources.insert(name, amount.into());
        self
    }

    /// Sets a resource whose units have names, such as `gpu` with `["0", "1"]`. A handler finds its own in
    /// [`Context::devices`].
    pub fn device(
        mut self,
        name: impl Into<String>,
        units: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let name = name.into();
        self.offer.resources.remove(&name);
        self.offer.devices.insert(name, units.into_iter().map(Into::into).collect());
        self
    }

    /// A folder of its own, in which to keep its identity, and any results and [saves](Context::save) that no
    /// server has yet acknowledged. Started again there, it delivers those and frees its other tasks at once.
    ///
    /// Without a folder each start is a new worker, and what is made or saved during an outage lasts only as long
    /// as the process.
    pub fn dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.dir = Some(dir.into());
        self
    }

    /// How many bytes of tasks' files it keeps for later tasks, in its [folder](Self::dir) or else among the temporary
    /// files. By default, 10 GiB.
    pub fn cache_size(mut self, bytes: u64) -> Self {
        self.files.cache_bytes = bytes;
        self
    }

    /// Gives attempts their fresh folders among the temporary files. Where the worker's folder is inside a project,
    /// tools that look upwards would otherwise find that project.
    #[doc(hidden)]
    pub fn work_apart(mut self) -> Self {
        self.files.works_apart = true;
        self
    }

    /// A folder with a file for each secret that tasks may name in their `secrets`. A handler finds the values with
    /// [`Context::secret`]. The names are listed once, and a value is read for each attempt.
    pub fn secrets(mut self, folder: impl Into<PathBuf>) -> Self {
        self.secrets = Some(folder.into());
        self
    }

    /// Gives the [secrets](Self::secrets) only to this tenant's tasks. By default, to those of any that the worker serves.
    pub fn secrets_tenant(mut self, tenant: impl Into<String>) -> Self {
        self.offer.secrets_tenant = Some(tenant.into());
        self
    }

    /// Has it [drain](Control::drain), and so end, once it has had no task for this long.
    pub fn exit_when_idle(mut self, after: Duration) -> Self {
        self.exit_when_idle = Some(after);
        self
    }

    /// Goes on with the attempts of the worker's last build, whose processes `executor` knows.
    #[doc(hidden)]
    pub fn take_over(mut self, handover: Handover, executor: Arc<dyn Executor>) -> Self {
        self.inherited = Some((handover, executor));
        self
    }

    /// Lists the secrets, unless that has been done, so that what can fail does so before anything is started.
    #[doc(hidden)]
    pub fn prepare(mut self) -> Result<Self, WorkerError> {
        let problems = self.open_secrets();
        if problems.is_empty() { Ok(self) } else { Err(WorkerError::Invalid(problems.join("; "))) }
    }

    /// The same for a worker that has tasks already, and so does without the secrets that it cannot use.
    #[doc(hidden)]
    pub fn prepare_anyhow(mut self) -> Self {
        self.open_secrets().into_iter().for_each(|problem| tracing::error!("{problem}"));
        self
    }

    fn open_secrets(&mut self) -> Vec<String> {
        let Some(folder) = self.secrets.take() else { return Vec::new() };
        let (secrets, problems) = Secrets::open(&folder, self.offer.secrets_tenant.clone());
        self.offer.secrets.clone_from(&secrets.names);
        self.executors.secrets = Some(Arc::new(secrets));
        problems
    }

    /// How long a [drain](Control::drain) waits before it hands back what still runs. By default, for ever.
    pub fn drain_timeout(mut self, timeout: Duration) -> Self {
        self.drain_timeout = Some(timeout);
        self
    }

    /// Whether a [drain](Control::drain) hands each task back once its next [step](Context::step) or
    /// [save](Context::save) is confirmed, and suspends one that is waiting at once. A deploy then takes as long as a
    /// step, and repeats none. By default a drain lets tasks run to their end.
    ///
    /// A task that saves nothing runs to its end either way, and so does one with `lost_retries: 0`.
    pub fn hand_back_at_save(mut self, hand_back: bool) -> Self {
        self.hands_back_at_save = hand_back;
        self
    }

    /// Runs tasks of this kind with this function. Each call is a task of its own on the Tokio runtime that
    /// calls [`Worker::run`].
    ///
    /// | if | the attempt fails with | and is retried |
    /// |---|---|---|
    /// | it returns an error | `handler_error` | unless that is [permanent](HandlerError::permanent) |
    /// | it panics | `panic` | yes |
    /// | the input is not an `I` | `bad_input` | no |
    /// | the output is more than 1 MiB of JSON | `too_large` | no |
    ///
    /// To stop a handler, the worker fires [`Context::stopped`] and drops the future after the task's `stop_grace`. A
    /// handler that blocks its thread cannot be dropped, and keeps its slot until it returns. It does not
    /// cost any lease, since the worker renews those from a thread of its own.
    ///
    /// # Exclusive tasks
    ///
    /// If the lease of an `exclusive` task cannot be renewed, `stopped` fires after eight tenths of its ttl.
    /// From nine tenths on the future is never polled again, even if the whole process was frozen until
    /// then, and the next attempt starts no sooner than the full ttl.
    ///
    /// That is all that a library can promise. It cannot interrupt the code between two awaits, a task or
    /// a thread that the handler spawned, a destructor, or a request that is already on its way. Where those
    /// matter, have the other system check [`Context::attempt`], or run the work as a command, which is
    /// killed from outside.
    pub fn handle<I, O, F, Fut>(self, kind: Kind<I, O>, handler: F) -> Self
    where
        I: DeserializeOwned + 'static,
        O: Serialize,
        F: Fn(Context, I) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<O, HandlerError>> + Send + 'static,
    {
        self.executor(kind.name(), Arc::new(Handler::new(handler)))
    }

    #[doc(hidden)]
    pub fn executor(mut self, kind: impl Into<String>, executor: Arc<dyn Executor>) -> Self {
        let kind = kind.into();
        if self.executors.kinds.insert(kind.clone(), executor).is_some() {
            self.repeated_kind = Some(kind);
        }
        self
    }

    #[doc(hidden)]
    pub fn commands(mut self, executor: Arc<dyn Executor>) -> Self {
        self.executors.commands = Some(executor);
        self
    }

    #[doc(hidden)]
    pub fn folder(mut self, folder: Folder) -> Self {
        self.folder = Some(folder);
        self
    }

    /// While this holds a problem, the worker takes no work and gives that as the reason.
    #[doc(hidden)]
    pub fn problem(mut self, problem: watch::Receiver<Option<String>>) -> Self {
        self.problem = Some(problem);
        self
    }

    /// Checks the settings and locks the folder. Nothing is dialled until [`Worker::run`].
    pub fn build(self) -> Result<Worker, WorkerError> {
        self.check().map_err(WorkerError::Invalid)?;
        let Self {
            client,
            mut offer,
            executors,
            dir,
            folder,
            files,
            drain_timeout,
            hands_back_at_save,
            problem,
            exit_when_idle,
            inherited,
            ..
        } = self.prepare()?;
        offer.kinds = executors.kinds.keys().cloned().collect();
        offer.commands = executors.commands.is_some();
        if offer.queues.is_empty() {
            offer.queues.push("default".into());
        }
        let folder = folder.map(Ok).or_else(|| dir.map(Folder::open)).transpose()?;
        let config = HolderConfig {
            worker: folder.as_ref().map_or_else(|| WorkerId::from_bytes(rand::random()), Folder::id),
            incarnation: folder.as_ref().map_or(1, Folder::incarnation),
            offer,
            servers: client.addresses().len(),
            drain_timeout,
            saves: folder.is_some(),
            seed: rand::random(),
        };
        Ok(Worker {
            client,
            config,
            executors,
            folder,
            files,
            control: Control::new(),
            hands_back_at_save,
            problem,
            events: Default::default(),
            exit_when_idle,
            inherited,
        })
    }

    fn check(&self) -> Result<(), String> {
        if let Some(kind) = &self.repeated_kind {
            Err(format!("the kind {kind:?} has two handlers: give it one"))
        } else if self.executors.kinds.is_empty() && self.executors.commands.is_none() {
            Err("the worker has nothing that it can run: give it a handler".into())
        } else if self.offer.slots == 0 {
            Err("the worker has no slots: give it at least one".into())
        } else {
            Ok(())
        }
    }
}

impl fmt::Debug for WorkerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkerBuilder").field("name", &self.offer.name).finish_non_exhaustive()
    }
}
