//! The store in the present folder, which commands use when there is no server.

use std::fmt;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use leasehold_client::{Client, Timestamp};
use leasehold_server::{Config, Server, StartError};

use crate::exit::Failure;
use crate::terminal::note;

pub const STORE: &str = "./.leasehold";
/// A `leasehold run` locks this while it serves the store, and writes its URL there.
const RUN_FILE: &str = "run.lock";
/// The token of that server, which keeps the machine's other users from running commands through it.
const TOKEN_FILE: &str = "run.token";
const SERVED_FILE: &str = "served";
/// Someone who only looks at the lock holds it for an instant, so one refusal proves nothing.
const LOCK_TRIES: u32 = 10;
const LOCK_PAUSE: Duration = Duration::from_millis(30);
const FOR_EVER: Duration = Duration::from_secs(100 * 365 * 86_400);

impl From<StartError> for Failure {
    fn from(error: StartError) -> Self {
        match error {
            StartError::Config(message) => Self::Usage(message),
            other => Self::failed(other),
        }
    }
}

/// A store's folder.
#[derive(Clone, Copy)]
pub struct Store(&'static str);

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl Store {
    pub const USUAL: Self = Self(STORE);

    /// The usual one, unless that belongs to a `leasehold server`, which may well be running.
    pub fn apart_from_servers() -> Self {
        if Self::USUAL.server_started_at().is_some() { Self("./.leasehold/local") } else { Self::USUAL }
    }

    pub fn path(self, name: &str) -> PathBuf {
        Path::new(self.0).join(name)
    }

    pub fn token_file(self) -> PathBuf {
        self.path(TOKEN_FILE)
    }

    pub fn exists(self) -> bool {
        Path::new(self.0).is_dir()
    }

    /// Makes the folder, such that git ignores it and no other user can enter it.
    pub fn create(self) -> Result<(), Failure> {
        let made = DirBuilder::new().mode(0o700).create(self.0);
        match made.and_then(|()| fs::write(self.path(".gitignore"), "*\n")) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(self.unusable(error)),
            _ => Ok(()),
        }
    }

    fn unusable(self, error: io::Error) -> Failure {
        Failure::failed(format!("cannot use {self}: {error}; work in a folder that you can write to"))
    }

    /// Where the `leasehold run` that is serving it listens.
    pub fn running_url(self) -> Option<String> {
        let file = File::open(self.path(RUN_FILE)).ok()?;
        let locked = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        io::read_to_string(file).ok().filter(|url| locked && !url.is_empty())
    }

    /// A client of that `leasehold run`. Its server never comes back, so there is no point in retrying.
    pub fn join(self, url: &str) -> Result<Client, Failure> {
        note(format_args!("Asking the `leasehold run` that is serving {self}."));
        impatient_client(url, &self.token()?)
    }

    /// The token of that `leasehold run`.
    pub fn token(self) -> Result<String, Failure> {
        fs::read_to_string(self.token_file()).map_err(|error| self.unusable(error))
    }

    /// Opens it for queries, without locking or changing it.
    pub async fn read(self) -> Result<Reader, Failure> {
        let mut config = self.config();
        config.read_only = true;
        let token = config.generate_admin_token();
        let server = Server::start(config).await?;
        note(format_args!("No server is in use, so this reads {self}."));
        Ok(Reader { client: impatient_client(server.url(), &token)?, server: Some(server) })
    }

    /// When a `leasehold server` last started on it.
    pub fn server_started_at(self) -> Option<Timestamp> {
        Some(fs::metadata(self.path(SERVED_FILE)).ok()?.modified().ok()?.into())
    }

    fn config(self) -> Config {
        let mut config = Config::new(self.0);
        config.listen = (Ipv4Addr::LOCALHOST, 0).into();
        config.settings.loads_schedules = false;
        // How much history to keep is then for that server's settings to say.
        if self.server_started_at().is_some() {
            (config.settings.retain, config.store_options.log_bytes) = (FOR_EVER, u64::MAX);
            config.settings.cache_retain = FOR_EVER;
        }
        config
    }

    fn write_token(self, token: &str) -> io::Result<()> {
        // A file that is left over may have been opened up.
        let _ = fs::remove_file(self.token_file());
        File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(self.token_file())?
            .write_all(token.as_bytes())
    }

    async fn lock(self) -> Result<File, Failure> {
        let unusable = |error| self.unusable(error);
        let file = File::options().create(true).append(true).open(self.path(RUN_FILE)).map_err(unusable)?;
        for _ in 0..LOCK_TRIES {
            match file.try_lock() {
                Ok(()) => return file.set_len(0).map(|()| file).map_err(unusable),
                Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_PAUSE).await,
                Err(TryLockError::Error(error)) => return Err(unusable(error)),
            }
        }
        Err(Failure::failed(format!(
            "another `leasehold run` is using {self}\nWait for it to end, or run from another folder. For several \
             runs at once, start `leasehold server` and `leasehold worker` first."
        )))
    }
}

fn impatient_client(url: &str, token: &str) -> Result<Client, Failure> {
    Ok(crate::traces::join(&Client::builder(url).token(token).retry_for(Duration::ZERO).build()?))
}

/// A client, and the server in this process that answers it if there is no other.
pub struct Reader {
    pub client: Client,
    server: Option<Server>,
}

impl Reader {
    /// Whether nothing can change, since no server is running.
    pub fn is_offline(&self) -> bool {
        self.server.is_some()
    }
}

impl From<Client> for Reader {
    fn from(client: Client) -> Self {
        Self { client, server: None }
    }
}

/// Notes, for a later `leasehold run`, that a `leasehold server` has taken up the store in this folder.
pub fn mark_as_served(store: &Path) {
    // The file's time is the mark. It is empty, so that it can be written on a full disk.
    let path = store.join(SERVED_FILE);
    if let Err(error) = File::create(&path).and_then(|file| file.set_modified(SystemTime::now())) {
        tracing::warn!("cannot write {}: {error}; do not use `leasehold run` on this store", path.display());
    }
}

/// The server of a `leasehold run`.
pub struct RunServer {
    pub server: Server,
    pub token: String,
    pub store: Store,
    config: Config,
    lock: File,
}

impl RunServer {
    /// `log_limit` is the most that it keeps of an attempt's log.
    pub async fn start(store: Store, log_limit: u64) -> Result<Self, Failure> {
        store.create()?;
        let mut config = store.config();
        config.store_options.log_half = log_limit / 2;
        config.collector = crate::traces::collector(|warning| note(format_args!("Warning: {warning}")));
        Self::serve(store, store.lock().await?, config).await
    }

    /// Starts over as a server that never gives up on the leases that it finds. The workers of a
    /// `leasehold server` that used this store cannot find this one, and must not lose their tasks for that.
    pub async fn reserve_old_leases(self) -> Result<Self, Failure> {
        let Self { server, store, mut config, lock, .. } = self;
        lock.set_len(0).map_err(|error| store.unusable(error))?;
        server.shutdown().await;
        config.settings.reconnect_grace = FOR_EVER;
        Self::serve(store, lock, config).await
    }

    async fn serve(store: Store, mut lock: File, mut config: Config) -> Result<Self, Failure> {
        let token = config.generate_admin_token();
        store.write_token(&token).map_err(|error| store.unusable(error))?;
        let server = Server::start(config.clone()).await?;
        tokio::select! {
            _ = server.ready() => {}
            cause = server.failed() => return Err(Failure::failed(cause)),
        }
        lock.write_all(server.url().as_bytes()).map_err(|error| store.unusable(error))?;
        Ok(Self { server, token, store, config, lock })
    }
}
