//! The options that say which server to talk to.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use leasehold_client::internal::can_read_again;
use leasehold_client::{Client, DEFAULT_SERVER, Error, Json, parse_duration};

use crate::exit::Failure;
use crate::terminal::text;
use crate::{embedded, settings};

/// A command that waits for work outlasts the outages that the work itself outlasts.
pub const PATIENCE: Duration = Duration::from_secs(24 * 3600);

/// The value of `--server` that keeps a command from any server, even one at the default address.
const NO_SERVER: &str = "none";

// A worker hands this to its keeper, as JSON over a socket.
#[derive(clap::Args, Clone, serde::Serialize, serde::Deserialize)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The server's URL, several with commas between, or `none` [default: http://127.0.0.1:7411]
    #[arg(long, env = "LEASEHOLD_SERVER", value_name = "URL", global = true)]
    server: Option<String>,
    /// Use no server, even if one is running: only this folder's own store
    #[arg(long, env = "LEASEHOLD_LOCAL", value_parser = BoolishValueParser::new(), global = true)]
    local: bool,
    /// The token, for a server that has authentication on
    #[arg(long, env = "LEASEHOLD_TOKEN", hide_env_values = true, global = true)]
    token: Option<String>,
    /// Read the token from this file, which keeps it out of `ps`
    #[arg(long, env = "LEASEHOLD_TOKEN_FILE", value_name = "FILE", value_parser = NamedFile::read, global = true)]
    token_file: Option<NamedFile>,
    /// For https, trust the certificates in this PEM file [default: the system's]
    #[arg(long, env = "LEASEHOLD_TLS_CA", value_name = "FILE", value_parser = NamedFile::read, global = true)]
    tls_ca: Option<NamedFile>,
    /// Reach the servers through this HTTP proxy; HTTPS_PROXY and the like are ignored
    #[arg(long, env = "LEASEHOLD_PROXY", hide_env_values = true, value_name = "URL", global = true)]
    proxy: Option<String>,
    /// How long to keep trying if the server goes away [default: 1m, or 1d while waiting for work]
    #[arg(long, env = "LEASEHOLD_RETRY_FOR", value_name = "DURATION", value_parser = parse_duration, global = true)]
    retry_for: Option<Duration>,
}

/// A file that an option names, and that may be renewed.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct NamedFile {
    /// What it held at the start.
    content: String,
    /// Where it can be read again, from any folder.
    path: Option<String>,
}

impl NamedFile {
    fn read(path: &str) -> Result<Self, String> {
        let again = std::path::absolute(settings::path(path)?).ok().filter(|path| can_read_again(path));
        Ok(Self {
            content: file_content(path)?,
            path: again.as_deref().and_then(Path::to_str).map(Into::into),
        })
    }
}

/// Reads the file that an option names, at once, since it may be a pipe or be gone when the keeper needs it.
pub fn file_content(path: &str) -> Result<String, String> {
    const MOST_BYTES: u64 = 4 << 20;
    let mut bytes = Vec::new();
    let read =
        File::open(settings::path(path)?).and_then(|file| file.take(MOST_BYTES).read_to_end(&mut bytes));
    read.map_err(|error| format!("cannot read the file: {error}"))?;
    match leasehold_model::decode_text(&bytes)? {
        content if content.trim().is_empty() => Err("the file is empty".into()),
        content => Ok(content.into()),
    }
}

impl Connection {
    /// The servers that were named, or else the default one.
    pub fn urls(&self) -> String {
        self.named().unwrap_or(DEFAULT_SERVER).into()
    }

    /// The same settings, for the clients in a worker's hosts.
    pub fn for_hosts(&self) -> Json {
        let token = self.token_file.as_ref().map(|file| file.content.trim()).or(self.token.as_deref());
        let settings = serde_json::json!({
            "server": self.urls(),
            "token": token.filter(|token| !token.is_empty()),
            "token_file": self.token_file.as_ref().and_then(|file| file.path.as_ref()),
            "tls_ca": self.tls_ca.as_ref().map(|file| &file.content),
            "proxy": self.proxy.as_ref().filter(|url| !url.is_empty()),
        });
        Json::from_value(&settings).expect("it is JSON")
    }

    fn named(&self) -> Option<&str> {
        if self.local { Some(NO_SERVER) } else { self.server.as_deref().filter(|urls| !urls.is_empty()) }
    }

    /// The store that is used when there is no server.
    pub fn store(&self) -> embedded::Store {
        if self.local { embedded::Store::apart_from_servers() } else { embedded::Store::USUAL }
    }

    /// What a suggested command needs, to find what this one finds. It starts with a space.
    pub fn options_to_repeat(&self) -> String {
        match &self.server {
            _ if self.local => " --local".into(),
            Some(urls) if std::env::var("LEASEHOLD_SERVER").as_ref() != Ok(urls) => {
                format!(" --server {}", text::safe(&text::shell_word(urls)))
            }
            _ => String::new(),
        }
    }

    /// Whether there is no server: the user says so, or names none while nothing listens at the default address.
    pub async fn is_alone(&self) -> bool {
        match self.named() {
            Some(urls) => urls == NO_SERVER,
            None => {
                tokio::net::TcpStream::connect(DEFAULT_SERVER.trim_start_matches("http://")).await.is_err()
            }
        }
    }

    pub fn client(&self) -> Result<Client, Failure> {
        self.client_of(&self.urls(), false)
    }

    /// A client for a command that waits for work.
    pub fn patient_client(&self) -> Result<Client, Failure> {
        self.client_of(&self.urls(), true)
    }

    /// A client for a command about existing work, which a `leasehold run` in this folder may be serving.
    pub async fn client_or_run(&self, patient: bool) -> Result<Client, Failure> {
        match self.store().running_url() {
            Some(url) if self.is_alone().await => self.store().join(&url),
            _ => self.client_of(&self.urls(), patient),
        }
    }

    /// A client for a command that only looks. With no server at all, it reads this folder's store.
    pub async fn reader(&self, patient: bool) -> Result<embedded::Reader, Failure> {
        let store = self.store();
        if store.exists() && store.running_url().is_none() && self.is_alone().await {
            return store.read().await;
        }
        Ok(self.client_or_run(patient).await?.into())
    }

    fn client_of(&self, urls: &str, patient: bool) -> Result<Client, Failure> {
        if urls == NO_SERVER {
            let cause =
                if self.local { "--local rules one out" } else { "--server or LEASEHOLD_SERVER is `none`" };
            let remedy = "Start one with `leasehold server`, and name it with --server. To go on with a job or \
                          task that ran with none, use `leasehold run --local --resume ID`.";
            return Err(Failure::NoServer(format!("{}\n{remedy}", Error::Unreachable(cause.into()))));
        }
        let mut builder = Client::builder(urls).fail_fast(true);
        if let Some(retry_for) = self.retry_for.or(patient.then_some(PATIENCE)) {
            builder = builder.retry_for(retry_for);
        }
        if let Some(NamedFile { content, path }) = &self.token_file {
            builder = path.iter().fold(builder.token(content), |builder, path| builder.token_file(path));
        } else if let Some(token) = self.token.as_ref().filter(|token| !token.is_empty()) {
            builder = builder.token(token);
        }
        if let Some(NamedFile { content, path }) = &self.tls_ca {
            builder =
                path.iter().fold(builder.tls_ca(content.as_str()), |builder, path| builder.tls_ca_file(path));
        }
        if let Some(url) = self.proxy.as_ref().filter(|url| !url.is_empty()) {
            builder = builder.proxy(url);
        }
        Ok(crate::traces::join(&builder.build()?))
    }
}
