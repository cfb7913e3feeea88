//! Finding a host's addresses and connecting to one, for clients, workers and standbys alike.
//!
//! A slow name server is not a dead scheduler. When the first one is down, glibc takes 5 s over every
//! look-up, which is longer than any dial is given. So a look-up belongs to no dial: it runs on a thread of
//! its own, dials that come meanwhile share it, and its answer is kept even if all of them have given up.
//! Once a name has had an answer, a dial waits only a moment for a newer one.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{fmt, io};

use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

/// How long after its start a look-up is waited for, if there is an earlier answer to use instead.
const FRESH_ANSWER_WAIT: Duration = Duration::from_millis(100);
/// For each address.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// A standby meets a new name with every replica that is replaced. Past this many, all are forgotten.
const MOST_NAMES: usize = 256;

type Resolver = dyn Fn(&str, u16) -> io::Result<Vec<SocketAddr>> + Send + Sync;
type Known = HashMap<(String, u16), watch::Sender<Name>>;

/// Looks names up, and remembers the last answer for each. Its clones share what it knows.
#[derive(Clone)]
pub struct Names {
    resolver: Arc<Resolver>,
    known: Arc<Mutex<Known>>,
}

// The client's public builder has these traits, and holds one of these. A resolver runs on a thread of its
// own, and what is known is behind a lock.
impl UnwindSafe for Names {}
impl RefUnwindSafe for Names {}

#[derive(Default)]
struct Name {
    /// The last answer, or none if that look-up failed.
    addresses: Vec<SocketAddr>,
    /// When the look-up that is under way began.
    asked: Option<Instant>,
    /// Why the last look-up failed.
    problem: Option<String>,
}

impl Default for Names {
    /// Asks the system.
    fn default() -> Self {
        Self::resolved_by(|host, port| Ok((host, port).to_socket_addrs()?.collect()))
    }
}

impl fmt::Debug for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Names").finish_non_exhaustive()
    }
}

impl Names {
    /// Asks this function, which may block.
    pub fn resolved_by(
        resolver: impl Fn(&str, u16) -> io::Result<Vec<SocketAddr>> + Send + Sync + 'static,
    ) -> Self {
        Self { resolver: Arc::new(resolver), known: Arc::default() }
    }

    /// At least one address.
    pub async fn addresses(&self, host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        if let Ok(address) = host.parse::<IpAddr>() {
            return Ok(vec![(address, port).into()]);
        }
        let mut name = self.look_up(host, port);
        let (asked, is_known) = {
            let name = name.borrow();
            (name.asked, !name.addresses.is_empty())
        };
        let deadline = asked.filter(|_| is_known).map(|asked| asked + FRESH_ANSWER_WAIT);
        // Another dial may begin the next look-up before this one has seen the end of its own.
        let answered = async { drop(name.wait_for(|name| asked.is_none() || name.asked != asked).await) };
        match deadline {
            Some(deadline) => drop(timeout_at(deadline, answered).await),
            None => answered.await,
        }
        let name = name.borrow();
        if name.addresses.is_empty() {
            return Err(io::Error::other(name.problem.as_deref().unwrap_or("the name has no address")));
        }
        Ok(name.addresses.clone())
    }

    /// Begins a look-up, unless one is under way.
    fn look_up(&self, host: &str, port: u16) -> watch::Receiver<Name> {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        if known.len() > MOST_NAMES {
            known.clear();
        }
        let name = known.entry((host.to_owned(), port)).or_default();
        if name.borrow().asked.is_none() {
            name.send_modify(|name| name.asked = Some(Instant::now()));
            let (resolver, host, answered) = (self.resolver.clone(), host.to_owned(), name.clone());
            let started = std::thread::Builder::new().name("look-up".into()).spawn(move || {
                let answer = resolver(&host, port);
                answered.send_modify(|name| name.take(answer));
            });
            if let Err(error) = started {
                name.send_modify(|name| name.take(Err(error)));
            }
        }
        name.subscribe()
    }
}

impl Name {
    fn take(&mut self, answer: io::Result<Vec<SocketAddr>>) {
        self.asked = None;
        match answer {
            Ok(addresses) => (self.addresses, self.problem) = (addresses, None),
            // The name may be gone, and its address given to a host that must not be sent a token.
            Err(error) => (self.addresses, self.problem) = (Vec::new(), Some(error.to_string())),
        }
    }
}

/// Connects to the first of these addresses that answers within a second.
pub async fn connect(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let mut failure = io::ErrorKind::AddrNotAvailable.into();
    for address in addresses {
        match timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await {
            Ok(Ok(socket)) => return socket.set_nodelay(true).map(|()| socket),
            Ok(Err(error)) => failure = error,
            Err(_) => failure = io::ErrorKind::TimedOut.into(),
        }
    }
    Err(failure)
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    fn at(port: u16) -> Vec<SocketAddr> {
        vec![([127, 0, 0, 1], port).into()]
    }

    /// Each look-up lasts until it is sent its answer.
    fn scripted() -> (Names, mpsc::Sender<io::Result<Vec<SocketAddr>>>) {
        let (answer, answers) = mpsc::channel();
        let answers = Mutex::new(answers);
        (Names::resolved_by(move |_, _| answers.lock().unwrap().recv().map_err(io::Error::other)?), answer)
    }

    #[tokio::test]
    async fn a_look_up_outlives_the_dials_that_give_up_on_it() {
        let (names, answer) = scripted();
        for _ in 0..3 {
            assert!(timeout(Duration::from_millis(5), names.addresses("a", 1)).await.is_err());
        }
        answer.send(Ok(at(1))).unwrap();
        assert_eq!(names.addresses("a", 1).await.unwrap(), at(1));
    }

    #[tokio::test]
    async fn an_answer_stands_while_a_look_up_hangs_and_not_after_one_fails() {
        let (names, answer) = scripted();
        answer.send(Err(io::Error::other("no such name"))).unwrap();
        assert_eq!(names.addresses("a", 1).await.unwrap_err().to_string(), "no such name");
        answer.send(Ok(at(1))).unwrap();
        assert_eq!(names.addresses("a", 1).await.unwrap(), at(1));
        assert_eq!(names.addresses("a", 1).await.unwrap(), at(1), "while a look-up hangs");
        // Every look-up fails from here on.
        drop(answer);
        let forgotten = async {
            while names.addresses("a", 1).await.is_ok() {
                tokio::task::yield_now().await;
            }
        };
        timeout(Duration::from_secs(60), forgotten).await.unwrap();
    }
}
