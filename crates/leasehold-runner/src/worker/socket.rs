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
use serde::{Deserialize, Serialize};
use tokio::net::{UnixListener, UnixStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::calls::{Calls, Served};
use super::heritage::Part;
use super::pause::{Member, Pause};
use super::session::{self, CarriedSession};
use crate::Descriptor;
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

#[derive(Serialize, Deserialize)]
pub struct CarriedListener {
    address: String,
    socket: Descriptor,
}

impl Socket {
    pub fn open(pause: &Pause) -> io::Result<Self> {
        let address = Address::fresh();
        let socket = Descriptor(address.listen()?.into());
        Self::take_over(CarriedListener { address: address.0, socket }, Vec::new(), pause)
    }

    pub fn take_over(
        carried: CarriedListener,
        sessions: Vec<CarriedSession>,
        pause: &Pause,
    ) -> io::Result<Self> {
        let (socket, attempts) =
            (std::os::unix::net::UnixListener::from(carried.socket.0), Attempts::default());
        socket.set_nonblocking(true)?;
        let listener = Listener {
            socket: UnixListener::from_std(socket)?,
            address: carried.address.clone(),
            member: pause.join(),
        };
        let listening = tokio::spawn(listen(listener, sessions, attempts.clone(), pause.clone()));
        Ok(Self {
            address: Address(carried.address),
            attempts,
            _listening: AbortOnDropHandle::new(listening),
        })
    }

    /// Serves an attempt until the pass is dropped. It gets a new secret, unless it has one from the worker's last build.
    pub fn issue(self: &Arc<Self>, verbs: Verbs, task: Description, secret: Option<String>) -> Pass {
        let secret = secret.unwrap_or_else(|| format!("{:032x}", rand::random::<u128>()));
        let served = Arc::new(Served { verbs, task, ended: Some(CancellationToken::new()) });
        self.attempts.lock().insert(secret.clone(), served.clone());
        Pass { socket: self.clone(), secret, served }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.address.remove();
    }
}

/// One attempt's use of the socket.
pub struct Pass {
    socket: Arc<Socket>,
    pub secret: String,
    pub served: Arc<Served>,
}

impl Pass {
    /// The value of `LEASEHOLD_CONTEXT`.
    pub fn variable(&self) -> String {
        format!("{}#{}", self.socket.address.0, self.secret)
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        if let Some(served) = self.socket.attempts.lock().remove(&self.secret) {
            served.ended.iter().for_each(CancellationToken::cancel);
        }
    }
}

struct Listener {
    socket: UnixListener,
    address: String,
    member: Member,
}

impl Listener {
    /// During a pause, callers wait in the socket's backlog.
    async fn next(&self) -> UnixStream {
        loop {
            tokio::select! {
                biased;
                () = self.member.asked() => {}
                caller = accept(&self.socket) => return caller,
            }
            let carried = |socket| Part::Listener(CarriedListener { address: self.address.clone(), socket });
            self.member.rest(Descriptor::of(&self.socket).map(carried)).await;
        }
    }
}

/// All sessions share this task, which polls them in the order of their events. So the name that a killed caller
/// held is free again before the script's next caller is heard.
async fn listen(listener: Listener, carried: Vec<CarriedSession>, attempts: Attempts, pause: Pause) {
    let mut sessions = FuturesUnordered::new();
    pause.all_claimed().await;
    let by_token: HashMap<_, _> = attempts.lock().values().map(|it| (it.verbs.token(), it.clone())).collect();
    for CarriedSession { link, calls } in carried {
        let calls = Calls::take_over(calls, |token| by_token.get(&token).cloned());
        sessions
            .extend(Link::take_over(link).map(|link| session::serve(link, calls, &attempts, pause.join())));
    }
    drop(by_token);
    loop {
        tokio::select! {
            biased;
            Some(()) = sessions.next() => {}
            caller = listener.next() => {
                sessions.push(session::serve(Link::over(caller), Calls::default(), &attempts, pause.join()));
            }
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
