//! The handle on a cluster, and its settings.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use leasehold_model::TraceParent;
use leasehold_proto::names::Names;
use leasehold_proto::renewable::Renewable;
use leasehold_proto::tls::{self, Trust};

use crate::Error;
use crate::files::Lanes;
use crate::link::Link;
use crate::proxy::Proxy;
use crate::servers::{Access, Servers};
use crate::submit::Outbox;

/// Where `leasehold server` listens unless it is told otherwise.
pub const DEFAULT_SERVER: &str = "http://127.0.0.1:7411";

/// A handle on a cluster. Its clones share one connection, which is made at the first call.
///
/// A call that meets a restart or a takeover tries each server in turn, for up to
/// [`ClientBuilder::retry_for`], and takes effect once. Calls need a tokio runtime.
#[derive(Clone, Debug)]
pub struct Client {
    pub(crate) link: Arc<Link>,
    pub(crate) outbox: Arc<Outbox>,
    pub(crate) lanes: Arc<Lanes>,
    pub(crate) trace: Option<TraceParent>,
}

impl Client {
    /// A client on default settings. `urls` is one server's URL, or several with commas between.
    /// A URL has a path if its server is under a prefix.
    pub fn new(urls: &str) -> Result<Self, Error> {
        Self::builder(urls).build()
    }

    /// Begins a client with other settings. `urls` is as for [`Client::new`].
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use leasehold_client::Client;
    /// let client = Client::builder("http://10.0.0.1:7411,http://10.0.0.2:7411")
    ///     .retry_for(Duration::from_secs(10))
    ///     .build()?;
    /// # Ok::<(), leasehold_client::Error>(())
    /// ```
    pub fn builder(urls: &str) -> ClientBuilder {
        ClientBuilder {
            urls: urls.to_owned(),
            retry_for: Duration::from_secs(60),
            fail_fast: false,
            token: None,
            token_file: None,
            tls_ca: None,
            tls_ca_file: None,
            proxy: None,
            names: Names::default(),
        }
    }

    /// A handle on the same connection, whose submits and triggers join a distributed trace. `traceparent` is the
    /// value of the W3C header of that name. As its specification asks, a malformed one stands for no trace.
    ///
    /// ```no_run
    /// # use leasehold_client::{Client, TaskSpec};
    /// # async fn example(client: Client, traceparent: &str) -> Result<(), leasehold_client::Error> {
    /// client.in_trace(traceparent).submit(TaskSpec::shell("make test")).await?;
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn in_trace(&self, traceparent: &str) -> Self {
        Self { trace: TraceParent::parse(traceparent), ..self.clone() }
    }

    /// The servers as they were named. [`Client::servers`] asks the cluster instead.
    pub(crate) fn addresses(&self) -> &Servers {
        &self.link.servers
    }
}

/// The settings of a [`Client`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ClientBuilder {
    urls: String,
    retry_for: Duration,
    fail_fast: bool,
    /// As a header that is marked as sensitive, so that `Debug` leaves it out.
    token: Option<Result<HeaderValue, Error>>,
    token_file: Option<PathBuf>,
    tls_ca: Option<Vec<u8>>,
    tls_ca_file: Option<PathBuf>,
    proxy: Option<Result<Proxy, Error>>,
    names: Names,
}

impl ClientBuilder {
    /// How long an outage a call outlasts before it gives [`Error::Unreachable`]. By default, a minute.
    ///
    /// A call that changes something gives up after 30 minutes at most, while the server would still
    /// know it for a repeat. Workers never give up.
    pub fn retry_for(self, retry_for: Duration) -> Self {
        Self { retry_for, ..self }
    }

    /// Until some server has answered, a call that can connect to none fails at once. This suits a
    /// program that a person waits for, where the likely cause is a wrong URL.
    pub fn fail_fast(self, fail_fast: bool) -> Self {
        Self { fail_fast, ..self }
    }

    /// The token to send with every call, for a server that has authentication on.
    pub fn token(self, token: &str) -> Self {
        Self {
            token: Some(
                bearer(token.trim_start_matches('\u{feff}').trim().as_bytes()).map_err(Error::Invalid),
            ),
            ..self
        }
    }

    /// Takes the token from this file, which is read again for every connection and when a server refuses
    /// the token. While it is unusable the last good token stands, which at first is that of [`token`](Self::token).
    pub fn token_file(self, path: impl Into<PathBuf>) -> Self {
        Self { token_file: Some(path.into()), ..self }
    }

    /// For `https` URLs, trusts the certificates in this PEM text instead of the system's authorities.
    pub fn tls_ca(self, pem: impl Into<Vec<u8>>) -> Self {
        Self { tls_ca: Some(pem.into()), ..self }
    }

    /// As [`tls_ca`](Self::tls_ca), from a file that is read again for every connection, so that a renewal
    /// needs no restart. While it is unusable the last good certificates stand, which at first are `tls_ca`'s.
    pub fn tls_ca_file(self, path: impl Into<PathBuf>) -> Self {
        Self { tls_ca_file: Some(path.into()), ..self }
    }

    /// Reaches every server through this HTTP proxy, by `CONNECT`. The URL is like
    /// `http://user:password@host:3128`. Variables such as `HTTPS_PROXY` are never read.
    pub fn proxy(self, url: &str) -> Self {
        Self { proxy: Some(Proxy::parse(url)), ..self }
    }

    pub(crate) fn names(self, names: Names) -> Self {
        Self { names, ..self }
    }

    /// Checks the settings. It does not connect.
    pub fn build(self) -> Result<Client, Error> {
        let token = Renewable::open(self.token_file.as_deref(), self.token.transpose()?, bearer_in_file)
            .map_err(|cause| Error::Invalid(format!("cannot use the token in {cause}")))?;
        let authorities = (self.tls_ca.as_deref().map(tls::certificates).transpose())
            .and_then(|given| Renewable::open(self.tls_ca_file.as_deref(), given, tls::certificates))
            .map_err(|cause| Error::Invalid(format!("cannot use the TLS certificate authority: {cause}")))?;
        let (trust, proxy) = (Trust::new(authorities), self.proxy.transpose()?);
        let servers = Servers::new(&self.urls, Access { token, trust, proxy, names: self.names })?;
        let link = Arc::new(Link::new(servers, self.retry_for, self.fail_fast));
        Ok(Client { outbox: Arc::new(Outbox::new(link.clone())), lanes: Arc::default(), link, trace: None })
    }
}

fn bearer(token: &[u8]) -> Result<HeaderValue, String> {
    let mut header = HeaderValue::from_bytes(&[b"Bearer ", token].concat())
        .map_err(|_| "a token is one line of text: check what was copied")?;
    header.set_sensitive(true);
    Ok(header)
}

fn bearer_in_file(content: &[u8]) -> Result<HeaderValue, String> {
    match leasehold_model::decode_text(content)?.trim() {
        "" => Err("it is empty".into()),
        token => bearer(token.as_bytes()),
    }
}
