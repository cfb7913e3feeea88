//! The handle on a cluster, and its settings.

use std::sync::Arc;

use crate::Error;
use crate::servers::Servers;

/// Where `leasehold server` listens unless it is told otherwise.
pub const DEFAULT_SERVER: &str = "http://127.0.0.1:7411";

/// A handle on a cluster. Its clones share one connection, which is made at the first call.
#[derive(Clone, Debug)]
pub struct Client {
    servers: Arc<Servers>,
}

impl Client {
    /// A client on default settings. `urls` is one server's URL, or several with commas between.
    pub fn new(urls: &str) -> Result<Self, Error> {
        Self::builder(urls).build()
    }

    /// Begins a client with other settings. `urls` is as for [`Client::new`].
    pub fn builder(urls: &str) -> ClientBuilder {
        ClientBuilder { urls: urls.to_owned() }
    }

    pub(crate) fn servers(&self) -> &Servers {
        &self.servers
    }
}

/// The settings of a [`Client`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ClientBuilder {
    urls: String,
}

impl ClientBuilder {
    /// Checks the settings. It does not connect.
    pub fn build(self) -> Result<Client, Error> {
        Ok(Client { servers: Arc::new(Servers::parse(&self.urls)?) })
    }
}
