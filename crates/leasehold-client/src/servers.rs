//! The addresses at which a cluster can be reached.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::uri::Scheme;
use http::{HeaderValue, Uri};
use leasehold_proto::names::{self, Names};
use leasehold_proto::renewable::Renewable;
use leasehold_proto::tls::Trust;
use tokio::net::TcpStream;

use crate::Error;
use crate::error::root_cause;
use crate::proxy::{Proxy, Tunnels};
use crate::transport::{Base, Transport, Watch};

/// A frozen server takes connections, and must not hold up the search for another.
const TLS_TIMEOUT: Duration = Duration::from_secs(3);

/// One or more addresses, in the order given. Any of them leads to the active server.
#[derive(Clone, Debug)]
pub(crate) struct Servers {
    addresses: Vec<Address>,
    access: Arc<Access>,
}

/// What it takes to reach any of them.
#[derive(Debug)]
pub(crate) struct Access {
    pub token: Option<Renewable<HeaderValue>>,
    pub trust: Trust,
    pub proxy: Option<Proxy>,
    pub names: Names,
}

#[derive(Clone, Debug)]
struct Address {
    url: String,
    base: Base,
    tunnels: Tunnels,
}

impl Servers {
    pub(crate) fn new(urls: &str, access: Access) -> Result<Self, Error> {
        let addresses = parse(urls)?;
        if addresses.iter().any(Address::is_secure) {
            access.trust.check().map_err(Error::Invalid)?;
        }
        Ok(Self { addresses, access: Arc::new(access) })
    }

    /// At least 1.
    pub(crate) fn len(&self) -> usize {
        self.addresses.len()
    }

    pub(crate) fn url(&self, index: usize) -> &str {
        &self.addresses[index].url
    }

    /// The `Authorization` that a new connection would send.
    pub(crate) async fn authorization(&self) -> Option<HeaderValue> {
        Some(self.access.token.as_ref()?.current().await)
    }

    /// A fresh connection, on which the caller must notice by itself if the server falls silent.
    pub(crate) async fn dial(&self, index: usize) -> Result<Transport, Error> {
        self.connect(index, Watch::Caller).await.map_err(Error::Unreachable)
    }

    /// A fresh connection, or the URL with the cause.
    ///
    /// With the box, HTTP/2 and TLS are compiled once, and not in every crate that makes a call.
    pub(crate) fn connect(&self, index: usize, watch: Watch) -> BoxFuture<'_, Result<Transport, String>> {
        let address = &self.addresses[index];
        Box::pin(async move { self.open(address, watch).await.map_err(|error| address.blame(&error)) })
    }

    async fn open(&self, address: &Address, watch: Watch) -> io::Result<Transport> {
        let socket = self.socket(address).await?;
        let (base, authorization) = (address.base.clone(), self.authorization().await);
        if !address.is_secure() {
            return Transport::over(socket, base, authorization, watch).await;
        }
        let trust = &self.access.trust;
        let connector = trust.connector(None).await?;
        let secured = tokio::time::timeout(TLS_TIMEOUT, connector.secure(address.host(), socket)).await?;
        Transport::over(secured.inspect_err(|_| trust.doubt())?, base, authorization, watch).await
    }

    async fn socket(&self, address: &Address) -> io::Result<TcpStream> {
        let Access { proxy, names, .. } = &*self.access;
        let Some(proxy) = proxy else {
            let found = names.addresses(address.host(), address.port()).await?;
            return names::connect(&found).await;
        };
        let tunnel = async {
            let mut socket = names::connect(&names.addresses(&proxy.host, proxy.port).await?).await?;
            let (proxy, target) =
                (proxy.clone(), format!("{}:{}", address.base.authority.host(), address.port()));
            address
                .tunnels
                .open(async move { proxy.tunnel(&mut socket, &target).await.map(|()| socket) })
                .await
        };
        tunnel.await.map_err(|error| proxy.blame(error))
    }
}

fn parse(urls: &str) -> Result<Vec<Address>, Error> {
    let urls = urls.split(',').map(str::trim).filter(|url| !url.is_empty());
    let addresses = urls.map(Address::parse).collect::<Result<Vec<_>, _>>()?;
    if addresses.is_empty() {
        return Err(Error::Invalid("no server is named: give a URL like http://127.0.0.1:7411".into()));
    }
    Ok(addresses)
}

impl Address {
    fn parse(text: &str) -> Result<Self, Error> {
        let bad = |cause: &str| {
            Error::Invalid(format!("{text:?} {cause}: write a server's URL like http://127.0.0.1:7411"))
        };
        if text.contains('@') {
            return Err(Error::Invalid("a server's URL takes no user name or password".into()));
        }
        let full = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
        let uri = full.parse::<Uri>().map_err(|_| bad("is not a URL"))?;
        let authority = uri.authority().filter(|it| !it.host().is_empty());
        let authority = authority.ok_or_else(|| bad("has no host"))?.clone();
        let Some(scheme @ ("http" | "https")) = uri.scheme_str() else {
            return Err(bad("does not start with http:// or https://"));
        };
        if authority.as_str() != authority.host() && authority.port_u16().is_none() {
            return Err(bad("has a bad port"));
        }
        if uri.query().is_some() || text.contains('#') {
            return Err(bad("has a query or a fragment"));
        }
        let prefix = uri.path().trim_end_matches('/');
        if prefix.ends_with("/v1") {
            return Err(bad("ends with /v1, which is a part of each route"));
        }
        let url = format!("{scheme}://{authority}{prefix}");
        let scheme = if scheme == "https" { Scheme::HTTPS } else { Scheme::HTTP };
        Ok(Self { url, base: Base { scheme, authority, prefix: prefix.into() }, tunnels: Tunnels::default() })
    }

    fn is_secure(&self) -> bool {
        self.base.scheme == Scheme::HTTPS
    }

    fn host(&self) -> &str {
        self.base.authority.host().trim_matches(['[', ']'])
    }

    fn port(&self) -> u16 {
        self.base.authority.port_u16().unwrap_or(if self.is_secure() { 443 } else { 80 })
    }

    fn blame(&self, error: &io::Error) -> String {
        format!("{}: {}", self.url, root_cause(error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_read_as_users_write_them() {
        let servers = parse("http://a:1/, b:2 ,http://[::1]:3,https://c/d/e/,").unwrap();
        let urls: Vec<_> = servers.iter().map(|address| &address.url).collect();
        assert_eq!(urls, ["http://a:1", "http://b:2", "http://[::1]:3", "https://c/d/e"]);
        for urls in ["", ",", "http://", "ftp://a", "a:99999", "a:x", "http://a/v1", "http://u:p@a", "a b"] {
            assert!(matches!(parse(urls), Err(Error::Invalid(_))), "{urls}");
        }
    }
}
