//! The connection that a client's calls share, and the rule by which they retry and fail over.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use leasehold_model::{Refusal, code};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::Error;
use crate::error::root_cause;
use crate::servers::Servers;
use crate::transport::{Transport, Watch};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// How long a fail-fast read gives something that takes connections and has never answered.
const STRANGER_PATIENCE: Duration = Duration::from_secs(2);
/// Well within the hour for which a server remembers a request id.
const LONGEST_WRITE_PATIENCE: Duration = Duration::from_secs(30 * 60);

/// Why one try of a call did not succeed.
pub(crate) enum Fault {
    /// The connection failed, perhaps after the request arrived.
    Broken(String),
    /// The server is there, but neither it nor another is active.
    Unavailable(String),
    /// Another try would end the same way.
    Final(Error),
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        match refusal.code.as_str() {
            code::UNAVAILABLE => Self::Unavailable(refusal.message),
            _ => Self::Final(refusal.into()),
        }
    }
}

impl From<tonic::Status> for Fault {
    fn from(status: tonic::Status) -> Self {
        use tonic::Code::{Aborted, Cancelled, DeadlineExceeded, Internal, Unavailable, Unknown};
        match (leasehold_proto::refusal_from_status(&status), status.code()) {
            (Some(refusal), _) => refusal.into(),
            (None, Aborted | Cancelled | DeadlineExceeded | Internal | Unavailable | Unknown) => {
                Self::Broken(std::error::Error::source(&status).map_or(status.message().into(), root_cause))
            }
            (None, code) => Self::Final(Error::Protocol(format!("{code}: {}", status.message()))),
        }
    }
}

/// Whether a call changes anything, which makes giving up on it worse.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    Read,
    Write,
}

#[derive(Debug)]
pub(crate) struct Link {
    pub(crate) servers: Servers,
    pub(crate) retry_for: Duration,
    fail_fast: bool,
    current: Mutex<Current>,
    /// Whether any server has ever answered.
    answered: AtomicBool,
    /// Makes an outage one line of the log, however many calls meet it.
    warned: AtomicBool,
}

#[derive(Clone, Debug, Default)]
struct Current {
    /// The server that is connected, or that is dialled first.
    index: usize,
    /// Tells connections apart, so that many calls that fail on one leave it once.
    serial: u64,
    transport: Option<Transport>,
    /// For the next connection.
    watch: Watch,
    /// When the last round of dials failed, and why.
    failed: Option<(Instant, String)>,
}

impl Current {
    /// Gives up its connection, and says whether it had one.
    fn close(&mut self) -> bool {
        self.transport.take().map(|transport| self.watch = transport.next_watch()).is_some()
    }
}

impl Link {
    pub(crate) fn new(servers: Servers, retry_for: Duration, fail_fast: bool) -> Self {
        let (current, answered, warned) = Default::default();
        Self { servers, retry_for, fail_fast, current, answered, warned }
    }

    /// Makes tries until one gets an answer. `attempt` is told whether an earlier one may have arrived.
    pub(crate) async fn call<T, F>(
        &self,
        effect: Effect,
        mut attempt: impl FnMut(Transport, bool) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        let mut failing_since = None;
        let mut pause = FIRST_PAUSE;
        let mut tries = 0;
        loop {
            let (cause, untried_left) = match self.connection().await {
                Err(cause) => (cause, false),
                Ok((transport, index, serial)) => {
                    tries += 1;
                    let sent = transport.authorization().cloned();
                    let cause = match attempt(transport, tries > 1).await {
                        Ok(value) => return self.answer(Ok(value)),
                        Err(Fault::Final(error)) => {
                            let is_refused = error.code() == Some(code::UNAUTHENTICATED);
                            if !is_refused || self.servers.authorization().await == sent {
                                return self.answer(Err(error));
                            }
                            // The token's file has another token by now.
                            self.leave(serial).await;
                            continue;
                        }
                        Err(Fault::Broken(cause)) => cause,
                        Err(Fault::Unavailable(cause)) => {
                            self.answered.store(true, Relaxed);
                            cause
                        }
                    };
                    self.leave(serial).await;
                    (format!("{}: {cause}", self.servers.url(index)), tries < self.servers.len())
                }
            };
            if untried_left {
                continue;
            }
            let waited = failing_since.get_or_insert_with(Instant::now).elapsed();
            let left = self.patience(effect, tries > 0).saturating_sub(waited);
            if left.is_zero() {
                let doubt = effect == Effect::Write && tries > 0;
                let doubt = if doubt { " (the request may have been carried out)" } else { "" };
                return Err(Error::Unreachable(format!("{cause}{doubt}")));
            }
            if waited > LONGEST_PAUSE && !self.warned.swap(true, Relaxed) {
                tracing::warn!("no server is answering; still trying ({cause})");
            }
            tokio::time::sleep(pause.mul_f64(rand::random_range(0.5..1.0)).min(left)).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    fn answer<T>(&self, answer: Result<T, Error>) -> Result<T, Error> {
        self.answered.store(true, Relaxed);
        self.warned.store(false, Relaxed);
        answer
    }

    fn patience(&self, effect: Effect, sent: bool) -> Duration {
        let stranger = self.fail_fast && !self.answered.load(Relaxed);
        self.retry_for.min(match effect {
            _ if stranger && !sent => Duration::ZERO,
            Effect::Read if stranger => STRANGER_PATIENCE,
            Effect::Read => Duration::MAX,
            Effect::Write => LONGEST_WRITE_PATIENCE,
        })
    }

    /// The present connection, or one to the first server that takes it, with its index and serial.
    async fn connection(&self) -> Result<(Transport, usize, u64), String> {
        let asked = Instant::now();
        let mut current = self.current.lock().await;
        if let Some(transport) = current.transport.as_ref().filter(|transport| !transport.is_spent()) {
            return Ok((transport.clone(), current.index, current.serial));
        }
        // Calls that queued behind a round of dials share its outcome instead of each making another.
        if let Some((_, cause)) = current.failed.as_ref().filter(|(at, _)| *at > asked) {
            return Err(cause.clone());
        }
        current.close();
        let (mut causes, watch) = (Vec::new(), current.watch);
        for step in 0..self.servers.len() {
            let index = (current.index + step) % self.servers.len();
            match self.servers.connect(index, watch).await {
                Ok(transport) => {
                    let serial = current.serial + 1;
                    *current =
                        Current { index, serial, transport: Some(transport.clone()), watch, failed: None };
                    return Ok((transport, index, serial));
                }
                Err(cause) => causes.push(cause),
            }
        }
        let cause = causes.join("; ");
        current.failed = Some((Instant::now(), cause.clone()));
        Err(cause)
    }

    /// Turns to the next server. With one URL, a new connection lets a load balancer choose anew.
    async fn leave(&self, serial: u64) {
        let mut current = self.current.lock().await;
        if current.serial == serial && current.close() {
            current.index = (current.index + 1) % self.servers.len();
        }
    }
}
