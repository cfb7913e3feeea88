//! A loopback port that stays one test's own while nothing listens on it.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use rustix::net::{AddressFamily, SocketType, sockopt};

/// A socket that is bound but does not listen. Linux then gives the port to nobody who asks for a free one,
/// refuses connections to it, and lets a server that names it listen there.
pub struct Port(TcpListener);

impl Port {
    /// Takes a free port.
    pub fn reserve() -> Self {
        let reserve = || {
            let flags = rustix::net::SocketFlags::CLOEXEC;
            let socket = rustix::net::socket_with(AddressFamily::INET, SocketType::STREAM, flags, None)?;
            sockopt::set_socket_reuseaddr(&socket, true)?;
            rustix::net::bind(&socket, &SocketAddr::from((Ipv4Addr::LOCALHOST, 0)))?;
            rustix::io::Result::Ok(socket)
        };
        Self(reserve().expect("a free port").into())
    }

    /// Such as `127.0.0.1:40123`.
    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().expect("a bound socket")
    }

    /// Such as `http://127.0.0.1:40123`.
    pub fn url(&self) -> String {
        format!("http://{}", self.address())
    }
}
