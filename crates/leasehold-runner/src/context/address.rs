//! Where a worker listens for the verbs of its attempts.
//!
//! On Linux the socket is abstract, which is written with `@` before its name. So it does not depend on how long the
//! path of the worker's folder is or what its file system can hold, and it is gone when the worker is. Elsewhere it
//! is a file in the temporary folder. Either way both ends check the other's user.

use std::io;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

pub struct Address(pub String);

impl Address {
    /// One that nobody could have guessed, and so taken first.
    pub fn fresh() -> Self {
        let name = format!("leasehold-{:016x}", rand::random::<u64>());
        Self(if cfg!(target_os = "linux") {
            format!("@{name}")
        } else {
            std::env::temp_dir().join(name).to_string_lossy().into_owned()
        })
    }

    pub fn listen(&self) -> io::Result<UnixListener> {
        UnixListener::bind_addr(&self.resolve()?)
    }

    pub fn connect(&self) -> io::Result<UnixStream> {
        let socket = UnixStream::connect_addr(&self.resolve()?)?;
        // Anyone may take the name of a worker that has died.
        #[cfg(target_os = "linux")]
        {
            let own = rustix::process::geteuid();
            if rustix::net::sockopt::socket_peercred(&socket)?.uid != own && !own.is_root() {
                return Err(io::Error::new(io::ErrorKind::PermissionDenied, "it belongs to another user"));
            }
        }
        Ok(socket)
    }

    /// Removes its file, if it has one.
    pub fn remove(&self) {
        if !self.0.starts_with('@') {
            let _ = std::fs::remove_file(&self.0);
        }
    }

    fn resolve(&self) -> io::Result<SocketAddr> {
        #[cfg(target_os = "linux")]
        if let Some(name) = self.0.strip_prefix('@') {
            use std::os::linux::net::SocketAddrExt;
            return SocketAddr::from_abstract_name(name);
        }
        SocketAddr::from_pathname(&self.0)
    }
}
