//! The servers of one case.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, RwLock};
use std::time::{Duration, Instant};

use leasehold_client::ApiToken;
use leasehold_testkit::{Api, Cluster, Pid, Postgres, Server, Signal};
use serde_json::json;

use super::backlogs::StartCost;
use super::loud::Loud;
use crate::{Result, rig};

const ADMIN_TOKEN: &str = "the-admin-token-of-a-benchmark";
/// A server that passes this has long missed the target, and is killed to spare the machine.
const RUNAWAY_MEMORY: u64 = 4 << 30;
/// The `--max-unfinished` of [`Setup::FewUnfinished`], at scale 1.
pub const FEW_UNFINISHED: usize = 10_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Setup {
    /// One server on SQLite.
    Defaults,
    /// The loud tenant's tasks go to workers that serve every tenant, which are dispatched to in another way.
    SharedWorkers,
    FewUnfinished,
    ShortRetention,
    /// A disk of 64 MB at scale 1, and a retention of 20 s.
    SmallDisk,
    /// Three servers on PostgreSQL, of which the first is active.
    Replicas,
}

/// Everything in it ends when it is dropped.
pub struct Stage {
    pub loud: Loud,
    pub starts: Vec<StartCost>,
    /// Has no tenant, and does what only an operator may.
    pub admin: Api,
    /// Held for writing while the only server restarts, when nobody can be answered.
    pub open: Arc<RwLock<()>>,
    pub servers: Vec<Server>,
    memory: Arc<Memory>,
    scale: f64,
    _cluster: Cluster,
    _postgres: Option<Postgres>,
    _scripts: Cluster,
}

fn scaled(size: usize, scale: f64) -> usize {
    ((size as f64 * scale).round() as usize).max(1)
}

impl Stage {
    /// `more` has options for the servers, besides those of the setup.
    pub fn set(setup: Setup, more: &[&str], scale: f64, patience: Duration) -> Result<Self> {
        let scripts = Cluster::on_sqlite(rig::program()?);
        let postgres = (setup == Setup::Replicas).then(rig::start_postgres).transpose()?;
        let cluster = match (&postgres, setup) {
            (Some(postgres), _) => Cluster::on_sqlite(rig::program()?).with_store(postgres.url()),
            (None, Setup::SmallDisk) => {
                Cluster::on_sqlite(on_small_disk(&scripts, scaled(64, scale.max(1.0)))?)
            }
            (None, _) => Cluster::on_sqlite(rig::program()?),
        };
        let few = scaled(FEW_UNFINISHED, scale).to_string();
        let options: &[&str] = match setup {
            Setup::Defaults | Setup::SharedWorkers | Setup::Replicas => &[],
            Setup::FewUnfinished => &["--max-unfinished", &few],
            Setup::ShortRetention => &["--retain", "2s"],
            Setup::SmallDisk => &["--retain", "20s"],
        };
        let options = [options, more, &["--admin-token", ADMIN_TOKEN]].concat();
        let count = if setup == Setup::Replicas { 3 } else { 1 };
        let servers: Vec<Server> = (0..count).map(|_| cluster.server(&options)).collect();

        let front = &servers[count - 1];
        let admin = front.api().with_token(ADMIN_TOKEN);
        let mut loud = Loud::new(front, &token(&admin, "loud", Some("loud"))?, patience);
        if setup == Setup::SharedWorkers {
            loud.worker_token = token(&admin, "fleet", None)?;
        }
        let memory = Memory::watch(servers.iter().map(|server| server.pid()).collect());
        Ok(Self {
            loud,
            starts: Vec::new(),
            admin,
            open: Arc::default(),
            servers,
            memory,
            scale,
            _cluster: cluster,
            _postgres: postgres,
            _scripts: scripts,
        })
    }

    /// A size that is given for scale 1.
    pub fn scaled(&self, size: usize) -> usize {
        scaled(size, self.scale)
    }

    /// The server that is never stopped for good.
    pub fn front(&self) -> &Server {
        &self.servers[self.servers.len() - 1]
    }

    /// A new token that may submit and work.
    pub fn token(&self, name: &str, tenant: Option<&str>) -> Result<String> {
        token(&self.admin, name, tenant)
    }

    /// Kills the only server and starts it again, so that it has to read what it stored.
    pub fn restart(&mut self) {
        let _closed = self.open.write().expect("no panic in a reader");
        self.memory.look();
        let began = Instant::now();
        self.servers[0].kill();
        self.servers[0].restart();
        self.memory.servers.lock().expect("no panic under the lock").push(self.servers[0].pid());
        self.loud.note(format!("ready {:.2} s after kill -9", began.elapsed().as_secs_f64()));
    }

    /// The most that any one server has had resident, in bytes.
    pub fn peak_memory(&self) -> u64 {
        self.memory.look();
        self.memory.peak.load(Relaxed)
    }
}

fn token(admin: &Api, name: &str, tenant: Option<&str>) -> Result<String> {
    let created: ApiToken =
        admin.post("/v1/tokens", &json!({"name": name, "role": "admin", "tenant": tenant}));
    Ok(created.token.ok_or("a new token has no secret")?)
}

/// A program that runs `leasehold` with a small file system of its own at `./store`.
fn on_small_disk(scripts: &Cluster, megabytes: usize) -> Result<PathBuf> {
    let tried = Command::new("unshare").args(["--mount", "--map-root-user", "true"]).output();
    if !tried.is_ok_and(|output| output.status.success()) {
        return Err("it needs `unshare --mount --map-root-user`, which does not work here".into());
    }
    std::os::unix::fs::symlink(rig::program()?, scripts.dir().join("leasehold"))?;
    let mount = format!("mkdir -p store && mount -t tmpfs -o size={megabytes}000000,mode=700 tmpfs store");
    let script = format!(
        r#"#!/bin/sh
exec unshare --mount --map-root-user sh -c '{mount} && exec "$0" "$@"' "${{0%/*}}/leasehold" "$@"
"#
    );
    let path = scripts.dir().join("on-small-disk");
    std::fs::write(&path, script)?;
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755))?;
    Ok(path)
}

/// The peak of some servers, which it keeps after they have ended.
struct Memory {
    servers: Mutex<Vec<Pid>>,
    peak: AtomicU64,
}

impl Memory {
    fn watch(servers: Vec<Pid>) -> Arc<Self> {
        let memory = Arc::new(Self { servers: Mutex::new(servers), peak: AtomicU64::new(0) });
        let watched = Arc::downgrade(&memory);
        std::thread::spawn(move || {
            while let Some(memory) = watched.upgrade() {
                memory.look();
                std::thread::sleep(Duration::from_millis(100));
            }
        });
        memory
    }

    fn look(&self) {
        for server in self.servers.lock().expect("no panic under the lock").iter() {
            let peak = server.peak_memory_if_alive().unwrap_or(0);
            self.peak.fetch_max(peak, Relaxed);
            if peak > RUNAWAY_MEMORY {
                server.signal(Signal::KILL);
            }
        }
    }
}
