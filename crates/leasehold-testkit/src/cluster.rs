//! Real servers and workers on loopback, in a folder of their own.

use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use leasehold_model::WorkerState;
use tempfile::TempDir;

use crate::{Api, Gate, Ledger, Pid, Port, Postgres, Process, wait_for, wait_until};

/// How much of each process's log a failed test prints.
const LOG_LINES: usize = 60;

/// A store, and a place for the processes of one test. If the test fails, their logs are printed.
pub struct Cluster {
    program: PathBuf,
    dir: TempDir,
    store: String,
    names: AtomicUsize,
    variables: Vec<(String, String)>,
}

impl Cluster {
    /// `program` is the `leasehold` binary. The store is SQLite, unless `LEASEHOLD_TEST_STORE` is `postgres`.
    pub fn new(program: impl Into<PathBuf>) -> Self {
        match std::env::var("LEASEHOLD_TEST_STORE").unwrap_or_default().as_str() {
            "" | "sqlite" => Self::on_sqlite(program),
            "postgres" => Self::on_postgres(program).expect("PostgreSQL to be installed"),
            other => panic!("LEASEHOLD_TEST_STORE is {other:?}, and must be sqlite or postgres"),
        }
    }

    /// A cluster with a database in the [shared](Postgres::shared) PostgreSQL, if that is installed.
    pub fn on_postgres(program: impl Into<PathBuf>) -> Option<Self> {
        Some(Self::on_sqlite(program).with_store(Postgres::shared()?.create_database()))
    }

    /// The same cluster with another value of `--store`.
    pub fn with_store(mut self, store: String) -> Self {
        self.store = store;
        self
    }

    /// The same cluster with these variables in every process.
    pub fn with_variables(mut self, variables: Vec<(String, String)>) -> Self {
        self.variables.extend(variables);
        self
    }

    /// A cluster with its store in its folder.
    pub fn on_sqlite(program: impl Into<PathBuf>) -> Self {
        let dir = tempfile::Builder::new().prefix("leasehold-test-").tempdir().expect("a temporary folder");
        let store = dir.path().join("store").display().to_string();
        Self { program: program.into(), dir, store, names: AtomicUsize::new(1), variables: Vec::new() }
    }

    /// The folder that processes start in. It is removed with the cluster.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// The value of `--store`.
    pub fn store(&self) -> &str {
        &self.store
    }

    /// `leasehold` with these arguments, untouched by the developer's own settings and state.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        for name in names.filter(|name| {
            name.starts_with("AWS_") || (name.starts_with("LEASEHOLD_") && name != "LEASEHOLD_LOG")
        }) {
            command.env_remove(name);
        }
        // The default address may be that of a developer's own server.
        command.env("LEASEHOLD_SERVER", "none");
        command.env("XDG_CACHE_HOME", self.dir().join("cache")).envs(self.variables.iter().cloned());
        command.env("XDG_STATE_HOME", self.dir().join("state")).current_dir(self.dir()).args(arguments);
        command
    }

    /// Starts a command in the background, with its output in a log.
    pub fn spawn(&self, name: &str, command: Command) -> Process {
        Process::start(command, self.fresh_path(name).with_extension("log"))
    }

    /// Starts a server on the store, and waits until it can serve requests.
    #[track_caller]
    pub fn server(&self, options: &[&str]) -> Server {
        let mut server = self.spawn_server(&self.store, options);
        server.wait_until_ready();
        server
    }

    /// Starts a server on any store, and does not wait.
    pub fn spawn_server(&self, store: &str, options: &[&str]) -> Server {
        let port = Port::reserve();
        let mut command =
            self.command(&["server", "--store", store, "--listen", &port.address().to_string()]);
        command.args(options);
        Server { process: self.spawn("server", command), api: Api::new(&port.url()), port }
    }

    /// Starts a worker with a folder of its own, and waits until the server lists it.
    #[track_caller]
    pub fn worker(&self, server: &Server, name: &str, options: &[&str]) -> Worker {
        let before = server.connected(name);
        let worker = self.spawn_worker(&server.url(), name, options);
        wait_until(&format!("worker {name} to connect"), || server.connected(name) > before);
        worker
    }

    /// Starts a worker of any URL, in a process group of its own as a shell would, and does not wait.
    pub fn spawn_worker(&self, url: &str, name: &str, options: &[&str]) -> Worker {
        let dir = self.fresh_path(name);
        let mut command = self.command(&["worker", "--server", url, "--name", name]);
        command.arg("--dir").arg(&dir).args(options).process_group(0);
        Worker { process: self.spawn(name, command), dir }
    }

    /// A new witness for a task.
    pub fn gate(&self) -> Gate {
        Gate::new(self.fresh_path("gate"))
    }

    /// A new witness for many short tasks.
    pub fn ledger(&self) -> Ledger {
        Ledger::new(self.fresh_path("ledger"))
    }

    fn fresh_path(&self, name: &str) -> PathBuf {
        self.dir().join(format!("{:03}-{name}", self.names.fetch_add(1, Relaxed)))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        let entries = std::fs::read_dir(self.dir()).into_iter().flatten().flatten();
        let mut logs: Vec<_> = entries.map(|entry| entry.path()).collect();
        logs.retain(|path| path.extension().is_some_and(|extension| extension == "log"));
        logs.sort();
        for path in logs {
            let text = String::from_utf8_lossy(&std::fs::read(&path).unwrap_or_default()).into_owned();
            let lines: Vec<&str> = text.lines().collect();
            let name = path.file_name().unwrap_or_default().display();
            eprintln!("--- {name}\n{}", lines[lines.len().saturating_sub(LOG_LINES)..].join("\n"));
        }
    }
}

/// A `leasehold server`, which keeps its port across restarts. It is a [`Process`] too.
pub struct Server {
    process: Process,
    port: Port,
    api: Api,
}

impl Server {
    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// The same as a URL.
    pub fn url(&self) -> String {
        self.port.url()
    }

    /// A client of it.
    pub fn api(&self) -> Api {
        self.api.clone()
    }

    /// Starts it again after it has ended, and waits until it can serve requests.
    #[track_caller]
    pub fn restart(&mut self) {
        self.start_again();
        self.wait_until_ready();
    }

    /// Waits until it can serve requests.
    #[track_caller]
    pub fn wait_until_ready(&mut self) {
        self.wait_for_log("listening on");
        wait_until("the server to be ready", || self.api.is_ready());
    }

    /// Waits until a worker of this name is in touch and takes work.
    #[track_caller]
    pub fn wait_for_worker(&self, name: &str) {
        wait_until(&format!("worker {name} to connect"), || self.connected(name) > 0);
    }

    fn connected(&self, name: &str) -> usize {
        let workers = self.api.workers();
        workers.iter().filter(|worker| worker.name == name && worker.state == WorkerState::Connected).count()
    }
}

/// A `leasehold worker`, which keeps its folder across restarts. It is a [`Process`] too.
pub struct Worker {
    process: Process,
    dir: PathBuf,
}

impl Worker {
    /// Its `--dir`.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Waits until it has a live keeper, and returns that.
    #[track_caller]
    pub fn keeper(&self) -> Pid {
        wait_for("a keeper", || self.pid().children().into_iter().find(|child| child.is_alive()))
    }

    /// `kill -9` of the worker, its keeper and their reapers at once. The commands are left running.
    pub fn kill_with_keeper(&mut self) {
        self.kill_with_descendants(2);
    }
}

macro_rules! is_a_process {
    ($name:ident) => {
        impl Deref for $name {
            type Target = Process;

            fn deref(&self) -> &Process {
                &self.process
            }
        }

        impl DerefMut for $name {
            fn deref_mut(&mut self) -> &mut Process {
                &mut self.process
            }
        }
    };
}

is_a_process!(Server);
is_a_process!(Worker);
