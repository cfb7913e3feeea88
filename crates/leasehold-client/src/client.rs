//! The handle on a cluster, and its settings.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;

use crate::Error;
use crate::link::Link;
use crate::servers::Servers;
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
}

impl Client {
    /// A client on default settings. `urls` is one server's URL, or several with commas between.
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
            tls_ca: None,
        }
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
    tls_ca: Option<Vec<u8>>,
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
        let header = HeaderValue::try_from(format!("Bearer {}", token.trim())).map(|mut header| {
            header.set_sensitive(true);
            header
        });
        let header =
            header.map_err(|_| Error::Invalid("a token is one line of text: check what was copied".into()));
        Self { token: Some(header), ..self }
    }

    /// For `https` URLs, trusts the certificates in this PEM text instead of the system's authorities.
    pub fn tls_ca(self, pem: impl Into<Vec<u8>>) -> Self {
        Self { tls_ca: Some(pem.into()), ..self }
    }

    /// Checks the settings. It does not connect.
    pub fn build(self) -> Result<Client, Error> {
        let servers = Servers::parse(&self.urls)?.secure(self.token.transpose()?, self.tls_ca.as_deref())?;
        let link = Arc::new(Link::new(servers, self.retry_for, self.fail_fast));
        Ok(Client { outbox: Arc::new(Outbox::new(link.clone())), link })
    }
}
