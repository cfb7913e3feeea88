//! Reaching a server through an HTTP proxy, by `CONNECT`.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderValue, Uri};
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use crate::Error;

/// The proxy looks the server's name up, and its first name server may be down.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(12);
const MOST_ANSWER_BYTES: usize = 16 << 10;

#[derive(Clone, Debug)]
pub(crate) struct Proxy {
    pub(crate) host: String,
    pub(crate) port: u16,
    /// Marked as sensitive, so that `Debug` leaves it out.
    authorization: Option<HeaderValue>,
}

impl Proxy {
    /// An error never quotes the URL, which may hold a password.
    pub(crate) fn parse(url: &str) -> Result<Self, Error> {
        let bad = |cause: &str| {
            Error::Invalid(format!("the proxy's URL {cause}: write it like http://USER:PASSWORD@HOST:3128"))
        };
        let (scheme, rest) = url.trim().split_once("://").unwrap_or(("http", url.trim()));
        if !scheme.eq_ignore_ascii_case("http") {
            return Err(bad("does not start with http://"));
        }
        let (user, place) = rest.rsplit_once('@').map_or((None, rest), |(user, place)| (Some(user), place));
        let uri = format!("http://{place}").parse::<Uri>().map_err(|_| bad("is not a URL"))?;
        let authority =
            uri.authority().filter(|it| !it.host().is_empty()).ok_or_else(|| bad("has no host"))?;
        if authority.as_str() != authority.host() && authority.port_u16().is_none() {
            return Err(bad("has a bad port"));
        }
        if uri.path() != "/" || uri.query().is_some() {
            return Err(bad("has a path"));
        }
        Ok(Self {
            host: authority.host().trim_matches(['[', ']']).into(),
            port: authority.port_u16().unwrap_or(80),
            authorization: user.map(basic),
        })
    }

    /// Asks the proxy at the other end of `socket` to join it to `target`, which is `HOST:PORT`.
    pub(crate) async fn tunnel(&self, socket: &mut TcpStream, target: &str) -> io::Result<()> {
        let mut request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n").into_bytes();
        if let Some(value) = &self.authorization {
            request.extend([b"Proxy-Authorization: ", value.as_bytes(), b"\r\n"].concat());
        }
        request.extend(b"\r\n");
        socket.write_all(&request).await?;
        let head = tokio::time::timeout(ANSWER_TIMEOUT, read_head(socket)).await;
        let head = head.map_err(|_| io::Error::other("it did not answer"))??;
        let status = head.strip_prefix("HTTP/1.").and_then(|rest| rest.split_whitespace().nth(1));
        Err(io::Error::other(match status.and_then(|status| status.parse::<u16>().ok()) {
            Some(200..300) => return Ok(()),
            Some(407) => "it answered 407: put the right user name and password in its URL".into(),
            Some(status @ 400..500) => format!("it answered {status}: have it allow CONNECT to {target}"),
            Some(status) => format!("it answered {status}, and has not reached the server"),
            None => "it does not answer as an HTTP proxy does".into(),
        }))
    }

    /// Says of an error that it was the proxy's.
    pub(crate) fn blame(&self, error: io::Error) -> io::Error {
        io::Error::other(format!("the proxy {}:{}: {error}", self.host, self.port))
    }
}

/// The dials that wait for a tunnel to one server.
///
/// A proxy may take longer over the server's name than any dial is given. So a tunnel goes on when its dial
/// gives up, and serves a later one. Each dial still begins its own, since the earlier ones may be stuck.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tunnels(Arc<Mutex<Vec<mpsc::Sender<io::Result<TcpStream>>>>>);

impl Tunnels {
    /// The outcome of `tunnel`, or an earlier dial's tunnel if that is ready first.
    pub(crate) async fn open(
        &self,
        tunnel: impl Future<Output = io::Result<TcpStream>> + Send + 'static,
    ) -> io::Result<TcpStream> {
        let (own, mut first) = mpsc::channel(1);
        self.waiting().push(own.clone());
        let dials = self.clone();
        tokio::spawn(async move {
            if let Err(unwanted) = own.try_send(tunnel.await)
                && let Ok(socket) = unwanted.into_inner()
                && let Some(later) = dials.waiting().pop()
            {
                let _ = later.try_send(Ok(socket));
            }
        });
        first.recv().await.unwrap_or_else(|| Err(io::Error::other("the runtime is shutting down")))
    }

    fn waiting(&self) -> MutexGuard<'_, Vec<mpsc::Sender<io::Result<TcpStream>>>> {
        let mut waiting = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        waiting.retain(|dial| !dial.is_closed());
        waiting
    }
}

fn basic(user: &str) -> HeaderValue {
    let pair = if user.contains(':') { user.to_owned() } else { format!("{user}:") };
    let encoded = STANDARD.encode(percent_decode_str(&pair).collect::<Vec<_>>());
    let mut value = HeaderValue::try_from(format!("Basic {encoded}")).expect("base64 is a header value");
    value.set_sensitive(true);
    value
}

/// Reads byte by byte, since what follows the empty line is the server's.
async fn read_head(socket: &mut TcpStream) -> io::Result<String> {
    let mut head = Vec::new();
    while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {
        if head.len() == MOST_ANSWER_BYTES {
            return Err(io::Error::other("its answer has no end"));
        }
        head.push(socket.read_u8().await.map_err(|_| io::Error::other("it hung up"))?);
    }
    Ok(String::from_utf8_lossy(&head).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_shows_nowhere() {
        let proxy = Proxy::parse("http://me:s3cret%21@[::1]:3128/").unwrap();
        assert_eq!((proxy.host.as_str(), proxy.port), ("::1", 3128));
        assert!(!format!("{proxy:?}").contains("Basic"));
        assert_eq!(proxy.authorization.unwrap(), "Basic bWU6czNjcmV0IQ==");
        for url in ["socks5://me:s3cret@a", "https://me:s3cret@a", "me:s3cret@", "me:s3cret", "me:s3cret@a/b"]
        {
            assert!(!Proxy::parse(url).unwrap_err().to_string().contains("s3cret"), "{url}");
        }
    }
}
