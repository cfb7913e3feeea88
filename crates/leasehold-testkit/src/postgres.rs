//! A throw-away PostgreSQL server.

use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use crate::daemon::{Daemon, Home, run, wait_until};
use crate::programs;

/// The superuser.
pub(crate) const USER: &str = "tester";

/// A PostgreSQL server on default settings, which ends when this is dropped.
pub struct Postgres {
    /// Before the folder, so that it ends first.
    daemon: Mutex<Option<Daemon>>,
    home: Home,
    bin: PathBuf,
    password: String,
    databases: AtomicU32,
}

impl Postgres {
    /// Starts a server of one's own, to crash or to measure.
    pub fn start() -> Option<Self> {
        // Hashing a password for each connection is slow in a debug build.
        Some(Self::create(programs::postgres_dir()?, "host all all 127.0.0.1/32 password", "").started())
    }

    /// Starts a server that takes only TLS, and SCRAM. Its certificate names `localhost` alone, and is
    /// signed by [`root_certificate`](Self::root_certificate).
    pub fn start_with_tls() -> Option<Self> {
        let bin = programs::postgres_dir()?;
        programs::find("openssl")?;
        let settings = "ssl = on\nssl_cert_file = '../server.crt'\nssl_key_file = '../server.key'";
        let server = Self::create(bin, "hostssl all all 127.0.0.1/32 scram-sha-256", settings);
        for arguments in [
            "-subj /CN=root -keyout root.key -out root.crt",
            "-subj /CN=other -keyout other.key -out other.crt",
            "-subj /CN=localhost -keyout server.key -out server.crt -CA root.crt -CAkey root.key \
             -addext subjectAltName=DNS:localhost -addext basicConstraints=critical,CA:FALSE",
        ] {
            let new = "req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1";
            server.openssl(&format!("{new} {arguments}"));
        }
        Some(server.started())
    }

    /// The one server of this process for tests that need only a [database](Self::create_database) of
    /// their own. It does not sync, and must not be stopped or changed.
    pub fn shared() -> Option<&'static Self> {
        static SHARED: OnceLock<Postgres> = OnceLock::new();
        let bin = programs::postgres_dir()?;
        let settings = "fsync = off\nmax_connections = 500";
        Some(
            SHARED
                .get_or_init(|| Self::create(bin, "host all all 127.0.0.1/32 password", settings).started()),
        )
    }

    fn create(bin: PathBuf, access: &str, settings: &str) -> Self {
        let (home, password) = (Home::new(), format!("secret{:016x}", rand::random::<u64>()));
        home.write("password", &password);
        let arguments =
            ["-D", "data", "-U", USER, "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "-N"];
        run(home.command(bin.join("initdb")).args(arguments));
        home.write("data/pg_hba.conf", &format!("{access}\n"));
        let listen =
            format!("listen_addresses = '127.0.0.1'\nport = {}\nunix_socket_directories = ''", home.port());
        home.write("data/postgresql.auto.conf", &format!("{listen}\n{settings}\n"));
        Self { daemon: Mutex::default(), home, bin, password, databases: AtomicU32::new(0) }
    }

    fn started(self) -> Self {
        self.resume();
        self
    }

    fn daemon(&self) -> MutexGuard<'_, Option<Daemon>> {
        self.daemon.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The port, which stays the same through restarts.
    pub fn port(&self) -> u16 {
        self.home.port()
    }

    /// The password, for checking that nothing prints it.
    pub fn password(&self) -> &str {
        &self.password
    }

    /// The URL of the database `postgres`.
    pub fn url(&self) -> String {
        format!("postgres://{USER}:{}@127.0.0.1:{}/postgres", self.password, self.port())
    }

    /// Creates an empty database, and returns its URL.
    pub fn create_database(&self) -> String {
        let number = self.databases.fetch_add(1, Ordering::Relaxed);
        self.sql(&self.url(), &format!("CREATE DATABASE test{number}"));
        format!("{}test{number}", self.url().trim_end_matches("postgres"))
    }

    /// The file of the certificate that signed the server's.
    pub fn root_certificate(&self) -> PathBuf {
        self.home.path("root.crt")
    }

    /// The file of a root certificate that did not.
    pub fn wrong_root_certificate(&self) -> PathBuf {
        self.home.path("other.crt")
    }

    /// A file in the server's folder, which its settings name as `../NAME`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path(name)
    }

    /// Runs `openssl` in the server's folder, and returns what it printed.
    pub fn openssl(&self, arguments: &str) -> String {
        run(self.home.command("openssl").args(arguments.split_whitespace()))
    }

    /// Restarts the server with this as its `pg_hba.conf`, and with further settings.
    pub fn restart_with(&self, access: &str, settings: &str) {
        self.stop();
        self.home.write("data/pg_hba.conf", &format!("{access}\n"));
        let old = std::fs::read_to_string(self.path("data/postgresql.auto.conf")).expect("its settings");
        self.home.write("data/postgresql.auto.conf", &format!("{old}{settings}\n"));
        self.resume();
    }

    /// A command for one of PostgreSQL's programs, such as `pg_dump`.
    pub fn program(&self, name: &str) -> Command {
        self.home.command(self.bin.join(name))
    }

    /// Runs SQL at a URL of this server. Returns a line for each row, with `|` between the columns.
    pub fn sql(&self, url: &str, sql: &str) -> String {
        run(self.program("psql").args(["-XAtq", "-v", "ON_ERROR_STOP=1", "-d", url, "-c", sql]))
    }

    /// The process id of the postmaster, which is the parent of the server's other processes.
    pub fn pid(&self) -> u32 {
        let text = std::fs::read_to_string(self.home.path("data/postmaster.pid")).expect("a running server");
        text.lines().next().and_then(|pid| pid.parse().ok()).expect("a process id")
    }

    /// Ends the server with no checkpoint, so that its next start has to recover from the WAL.
    pub fn crash(&self) {
        *self.daemon() = None;
    }

    /// Shuts the server down cleanly, without waiting for its clients.
    pub fn stop(&self) {
        if let Some(daemon) = self.daemon().take() {
            daemon.end("INT");
        }
    }

    /// Starts the server again if it is not running, and waits until it takes connections.
    pub fn resume(&self) {
        let (program, ready) = (self.bin.join("postgres"), "ready to accept connections");
        self.daemon()
            .get_or_insert_with(|| Daemon::start(&self.home, &program, &["-D", "data"], "QUIT", ready));
    }

    /// Changes a setting for all sessions, open ones too.
    pub fn set(&self, name: &str, value: &str) {
        let url = self.url();
        self.sql(&url, &format!("ALTER SYSTEM SET {name} = '{value}'"));
        self.sql(&url, "SELECT pg_reload_conf()");
        wait_until("the setting has changed", || self.sql(&url, &format!("SHOW {name}")) == value);
    }

    /// Makes every database refuse writes, or take them again.
    pub fn set_read_only(&self, read_only: bool) {
        self.set("default_transaction_read_only", if read_only { "on" } else { "off" });
    }
}
