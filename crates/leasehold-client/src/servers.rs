//! The addresses at which a cluster can be reached.

use http::uri::Authority;
use http::{HeaderValue, Uri};
use leasehold_proto::tls::{self, Connector};

use crate::Error;
use crate::error::root_cause;
use crate::transport::{Transport, Watch};

/// One or more addresses, in the order given. Any of them leads to the active server.
#[derive(Clone, Debug)]
pub(crate) struct Servers {
    addresses: Vec<Address>,
    authorization: Option<HeaderValue>,
}

#[derive(Clone, Debug)]
struct Address {
    url: String,
    authority: Authority,
    tls: Option<Connector>,
}

impl Servers {
    pub(crate) fn parse(urls: &str) -> Result<Self, Error> {
        let urls = urls.split(',').map(str::trim).filter(|url| !url.is_empty());
        let addresses = urls.map(Address::parse).collect::<Result<Vec<_>, _>>()?;
        if addresses.is_empty() {
            return Err(Error::Invalid("no server is named: give a URL like http://127.0.0.1:7411".into()));
        }
        Ok(Self { addresses, authorization: None })
    }

    /// Sets the token, and whom the `https` addresses trust.
    pub(crate) fn secure(
        mut self,
        authorization: Option<HeaderValue>,
        ca: Option<&[u8]>,
    ) -> Result<Self, Error> {
        let unusable = |cause| Error::Invalid(format!("cannot use the TLS certificate authority: {cause}"));
        let ca = ca.map(tls::certificates).transpose().map_err(unusable)?;
        let mut secure =
            self.addresses.iter_mut().filter(|address| address.url.starts_with("https:")).peekable();
        if secure.peek().is_some() {
            let connector = Connector::new(ca.unwrap_or_else(tls::system_roots)).map_err(Error::Invalid)?;
            secure.for_each(|address| address.tls = Some(connector.clone()));
        }
        Ok(Self { authorization, ..self })
    }

    /// At least 1.
    pub(crate) fn len(&self) -> usize {
        self.addresses.len()
    }

    pub(crate) fn url(&self, index: usize) -> &str {
        &self.addresses[index].url
    }

    /// A fresh connection, on which the caller must notice by itself if the server falls silent.
    pub(crate) async fn dial(&self, index: usize) -> Result<Transport, Error> {
        self.connect(index, Watch::Caller).await.map_err(Error::Unreachable)
    }

    /// A fresh connection, or the URL with the cause.
    pub(crate) async fn connect(&self, index: usize, watch: Watch) -> Result<Transport, String> {
        let Address { url, authority, tls } = &self.addresses[index];
        Transport::connect(authority, tls.as_ref(), self.authorization.clone(), watch)
            .await
            .map_err(|error| format!("{url}: {}", root_cause(&error)))
    }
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
        if uri.path() != "/" || uri.query().is_some() {
            return Err(bad("has a path"));
        }
        Ok(Self { url: format!("{scheme}://{authority}"), authority, tls: None })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_read_as_users_write_them() {
        let servers = Servers::parse("http://a:1/, b:2 ,http://[::1]:3,").unwrap();
        let urls: Vec<_> = (0..servers.len()).map(|index| servers.url(index)).collect();
        assert_eq!(urls, ["http://a:1", "http://b:2", "http://[::1]:3"]);
        for urls in ["", ",", "http://", "ftp://a", "a:99999", "a:x", "http://a/v1", "http://u:p@a", "a b"] {
            assert!(matches!(Servers::parse(urls), Err(Error::Invalid(_))), "{urls}");
        }
    }
}
