//! The socket on which a worker's commands ask for the verbs.
//!
//! There is one for the whole worker. An attempt gets a secret for it, which costs an entry in a map, so a command
//! that uses no verb pays for no system call.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use leasehold_client::internal::Verbs;
use tokio::net::{UnixListener, UnixStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::calls::Served;
use super::session;
use crate::channel::Link;
use crate::context::{Address, Description};

/// Callers wait in the socket's backlog meanwhile.
const PAUSE_WITHOUT_DESCRIPTORS: Duration = Duration::from_millis(100);

/// The attempts that are running, by their secrets.
#[derive(Clone, Default)]
pub struct Attempts(Arc<Mutex<HashMap<String, Arc<Served>>>>);

impl Attempts {
    pub fn find(&self, secret: &str) -> Option<Arc<Served>> {
        self.lock().get(secret).cloned()
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Arc<Served>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Socket {
    address: Address,
    attempts: Attempts,
    _listening: AbortOnDropHandle<()>,
}

impl Socket {
    pub fn open() -> io::Result<Self> {
        let (address, attempts) = (Address::fresh(), Attempts::default());
        let listener = address.listen()?;
        listener.set_nonblocking(true)?;
        let listening = tokio::spawn(listen(UnixListener::from_std(listener)?, attempts.clone()));
        Ok(Self { address, attempts, _listening: AbortOnDropHandle::new(listening) })
    }

    /// Serves an attempt until the pass is dropped.
    pub fn issue(&self, verbs: Verbs, task: Description) -> Pass<'_> {
        let secret = format!("{:032x}", rand::random::<u128>());
        let served = Served { verbs, task, ended: Some(CancellationToken::new()) };
        self.attempts.lock().insert(secret.clone(), Arc::new(served));
        Pass { socket: self, secret }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.address.remove();
    }
}

/// One attempt's use of the socket.
pub struct Pass<'a> {
    socket: &'a Socket,
    secret: String,
}

impl Pass<'_> {
    /// The value of `LEASEHOLD_CONTEXT`.
    pub fn variable(&self) -> String {
        format!("{}#{}", self.socket.address.0, self.secret)
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        if let Some(served) = self.socket.attempts.lock().remove(&self.secret) {
            served.ended.iter().for_each(CancellationToken::cancel);
        }
    }
}

/// All sessions share this task, which polls them in the order of their events. So the name that a killed caller
/// held is free again before the script's next caller is heard.
async fn listen(listener: UnixListener, attempts: Attempts) {
    let mut sessions = FuturesUnordered::new();
    loop {
        tokio::select! {
            biased;
            Some(()) = sessions.next() => {}
            caller = accept(&listener) => sessions.push(session::serve(Link::over(caller), &attempts)),
        }
    }
}

/// Gives the next caller that is this user or root, who could read this process's memory anyway.
async fn accept(listener: &UnixListener) -> UnixStream {
    let users = [rustix::process::geteuid().as_raw(), 0];
    loop {
        match listener.accept().await {
            Ok((caller, _)) if caller.peer_cred().is_ok_and(|peer| users.contains(&peer.uid())) => {
                return caller;
            }
            Ok(_) => {}
            Err(_) => tokio::time::sleep(PAUSE_WITHOUT_DESCRIPTORS).await,
        }
    }
}
