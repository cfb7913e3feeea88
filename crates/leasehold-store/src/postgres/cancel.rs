//! Sends a cancel request, and waits for the other side to hang up, as libpq does.
//!
//! The client library hangs up first, and PgBouncer then drops the request without passing it on.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::TryFutureExt;
use futures_util::future::MapOk;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tokio_postgres::CancelToken;
use tokio_postgres::tls::{ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream};
use tokio_postgres_rustls::MakeRustlsConnect;

/// Where a connection leads.
pub(super) enum Peer {
    /// With the host's name, for TLS.
    Tcp(SocketAddr, String),
    Socket(PathBuf),
}

pub(super) async fn send(token: &CancelToken, peer: &Peer, tls: &MakeRustlsConnect) -> io::Result<()> {
    let sent = match peer {
        Peer::Tcp(address, name) => {
            let Ok(tls) = MakeTlsConnect::<Patient<TcpStream>>::make_tls_connect(&mut tls.clone(), name);
            token.cancel_query_raw(Patient(TcpStream::connect(address).await?), Patient(tls)).await
        }
        Peer::Socket(path) => {
            token.cancel_query_raw(Patient(UnixStream::connect(path).await?), tokio_postgres::NoTls).await
        }
    };
    sent.map_err(io::Error::other)
}

/// A stream that waits for its end in place of shutting down, or a TLS connector that makes one.
struct Patient<T>(T);

impl<S: AsyncRead + Unpin> AsyncRead for Patient<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Patient<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    /// A cancel request has no answer, so any outcome of a read is the end.
    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.poll_read(context, &mut ReadBuf::new(&mut [0])).map(|_| Ok(()))
    }
}

impl<S: TlsStream + Unpin> TlsStream for Patient<S> {
    fn channel_binding(&self) -> ChannelBinding {
        self.0.channel_binding()
    }
}

impl<S, T: TlsConnect<S>> TlsConnect<S> for Patient<T> {
    type Stream = Patient<T::Stream>;
    type Error = T::Error;
    type Future = MapOk<T::Future, fn(T::Stream) -> Self::Stream>;

    fn connect(self, stream: S) -> Self::Future {
        self.0.connect(stream).map_ok(Patient)
    }
}
