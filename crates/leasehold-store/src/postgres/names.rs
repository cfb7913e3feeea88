//! The addresses of the database's hosts.
//!
//! A look-up can take longer than a call may: the system waits 5 s for a dead name server before it asks the
//! next. So it runs by itself, and outlives the call that began it. Meanwhile the last good addresses serve.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

/// A look-up is waited for until it is this old, so that a name that has moved is followed at once.
const PATIENCE: Duration = Duration::from_millis(250);

pub(super) type Resolver = Arc<dyn Fn(String) -> BoxFuture<'static, io::Result<Vec<IpAddr>>> + Send + Sync>;

pub(super) fn system_resolver() -> Resolver {
    Arc::new(|name| {
        Box::pin(
            async move { Ok(tokio::net::lookup_host((name, 0)).await?.map(|found| found.ip()).collect()) },
        )
    })
}

#[derive(Default)]
struct State {
    /// The last good answer.
    addresses: Vec<IpAddr>,
    /// Why the last look-up failed.
    failure: Option<String>,
    /// When the look-up that is under way began. There is at most one.
    began: Option<Instant>,
}

pub(super) struct Name {
    name: String,
    resolver: Resolver,
    state: watch::Sender<State>,
}

impl Name {
    pub fn new(name: &str, resolver: &Resolver) -> Self {
        Self { name: name.into(), resolver: Arc::clone(resolver), state: watch::Sender::default() }
    }

    pub fn is_known(&self) -> bool {
        !self.state.borrow().addresses.is_empty()
    }

    /// Begins a look-up unless one is under way, and says when that began.
    fn begin(&self) -> Instant {
        let mut began = Instant::now();
        let is_new = self.state.send_if_modified(|state| {
            let is_new = state.began.is_none();
            began = *state.began.get_or_insert(began);
            is_new
        });
        if is_new {
            let (state, answer) = (self.state.clone(), (self.resolver)(self.name.clone()));
            tokio::spawn(async move {
                let answer = answer.await;
                state.send_modify(|state| {
                    state.began = None;
                    match answer {
                        Ok(addresses) if addresses.is_empty() => {
                            state.failure = Some("it has no address".into())
                        }
                        Ok(addresses) => (state.addresses, state.failure) = (addresses, None),
                        Err(error) => state.failure = Some(error.to_string()),
                    }
                });
            });
        }
        began
    }

    /// Waits for the end of a look-up, however long that takes.
    pub async fn look_up(&self) {
        self.begin();
        let _ = self.state.subscribe().wait_for(|state| state.began.is_none()).await;
    }

    /// Fresh addresses if they come quickly, and else the last good ones.
    pub async fn addresses(&self) -> Result<Vec<IpAddr>, String> {
        let mut changes = self.state.subscribe();
        let _ = timeout_at(self.begin() + PATIENCE, changes.wait_for(|state| state.began.is_none())).await;
        let state = self.state.borrow();
        if state.addresses.is_empty() {
            let cause = state.failure.as_deref().unwrap_or("no name server has answered yet");
            return Err(format!("the host's name cannot be looked up: {cause}"));
        }
        Ok(state.addresses.clone())
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use tokio::sync::{Mutex, mpsc};

    use super::*;
    use crate::database::Database;
    use crate::postgres::{Postgres, SEAT_TIMEOUT};

    #[tokio::test]
    async fn a_slow_look_up_stops_neither_the_first_connection_nor_a_later_one() {
        let Some(server) = leasehold_testkit::Postgres::shared() else { return };
        let (answer, answers) = mpsc::unbounded_channel();
        let answers = Arc::new(Mutex::new(answers));
        let resolver: Resolver = Arc::new(move |_| {
            let answers = Arc::clone(&answers);
            Box::pin(async move { answers.lock().await.recv().await.unwrap_or(Ok(Vec::new())) })
        });
        let url = server.create_database().replace("127.0.0.1", "database.invalid");
        let database = Postgres::open_with(&url, |_| None, &resolver).unwrap();
        let late = async {
            tokio::time::sleep(SEAT_TIMEOUT + PATIENCE).await;
            answer.send(Ok(vec![Ipv4Addr::LOCALHOST.into()])).unwrap();
        };
        // Its own look-up, and so that of the next connection, never ends.
        tokio::join!(database.observe("a"), late).0.unwrap();
        assert_eq!(database.servers().await.unwrap(), ["a"]);

        answer.send(Err(io::Error::other("no name server is left"))).unwrap();
        assert_eq!(database.log_bytes().await, Ok(0));
    }
}
