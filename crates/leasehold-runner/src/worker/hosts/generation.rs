//! The hosts that were started from one state of their code, and the replacing of each that ends.

use std::sync::Arc;
use std::time::Duration;

use leasehold_model::limits::OFFER_ENTRIES;
use leasehold_model::mistake::Within;
use leasehold_model::{Refusal, check};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::host::{Gone, Host};
use super::process::{self, Adopted, Place};
use super::{Ground, Offer};

/// The pause before a host is replaced doubles from the first of these to the second while none gets to work.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A wait for the first hosts is explained once it has lasted this long.
const QUIET_WAIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Pool {
    /// Those that may get attempts, each with its number.
    pub ready: Vec<(u32, Arc<Host>)>,
    /// That of the first to be ready, which is what the worker offers until it is upgraded.
    pub offer: Option<Offer>,
    /// How the last has ended, unless one has become ready since.
    failure: Option<String>,
    /// Whether they have all been ready.
    has_begun: bool,
}

impl Pool {
    pub fn problem(&self) -> Option<String> {
        self.ready.is_empty().then(|| match &self.failure {
            Some(how) => format!("it has no host, and the last {how}"),
            None => "its host is starting".into(),
        })
    }

    fn admit(&mut self, number: u32, host: Arc<Host>, offer: Offer) -> Result<(), String> {
        let offered = &self.offer.get_or_insert_with(|| offer.clone()).kinds;
        if let Some(kind) = offered.iter().find(|kind| !offer.kinds.contains(kind)) {
            return Err(format!(
                "no longer has a handler for {kind:?}, which the worker offers: upgrade the worker with SIGHUP, or restart it"
            ));
        }
        self.ready.push((number, host));
        self.failure.take_if(|_| self.has_begun);
        Ok(())
    }
}

/// Refuses what the worker could not offer. Its next build would find that out only with the tasks in its hands.
fn check_offer(Offer { kinds, queues }: &Offer, taken: &[String]) -> Result<(), String> {
    if kinds.is_empty() {
        return Err("has no handlers: give it one".into());
    }
    if let Some(kind) = kinds.iter().find(|kind| taken.contains(kind)) {
        return Err(format!("has a handler for {kind:?}, and so has --handler: remove one"));
    }
    let kinds = check::distinct_names(kinds, OFFER_ENTRIES.saturating_sub(taken.len())).within("kinds");
    let checked = kinds.and(check::names(queues, OFFER_ENTRIES).within("queues"));
    checked.map_err(|mistake| format!("names what a worker cannot offer ({})", Refusal::from(mistake)))
}

#[derive(Clone)]
pub struct Generation {
    pub pool: watch::Sender<Pool>,
    /// Fires when a later generation gets the new attempts. Each host then exits once it has none.
    pub retiring: CancellationToken,
}

impl Generation {
    pub fn new() -> Self {
        Self { pool: watch::Sender::default(), retiring: CancellationToken::new() }
    }

    /// That of the worker's last build, whose hosts are ready.
    pub fn go_on_with(&self, offer: Offer, ready: Vec<(u32, Arc<Host>)>) {
        self.pool.send_replace(Pool { ready, offer: Some(offer), failure: None, has_begun: true });
    }

    /// Waits until so many are ready. The error says why one could not start.
    pub async fn begin(&self, count: u32) -> Result<(), String> {
        let mut changes = self.pool.subscribe();
        let is_settled = |pool: &Pool| pool.failure.is_some() || pool.ready.len() == count as usize;
        if timeout(QUIET_WAIT, changes.wait_for(is_settled)).await.is_err() {
            tracing::info!("waiting for the host to say that it is ready");
            let _ = changes.wait_for(is_settled).await;
        }
        if let Some(how) = &self.pool.borrow().failure {
            return Err(format!("the host {how}"));
        }
        self.pool.send_modify(|pool| pool.has_begun = true);
        Ok(())
    }

    /// Runs one host after another under this number. The first may be one that is running already.
    pub async fn keep_filled(
        self,
        number: u32,
        ground: Arc<Ground>,
        leaving: CancellationToken,
        mut adopted: Option<Adopted>,
    ) {
        let (Self { pool, retiring }, mut pause) = (self, Duration::ZERO);
        loop {
            if adopted.is_none() {
                tokio::select! {
                    biased;
                    () = leaving.cancelled() => return,
                    () = retiring.cancelled() => return,
                    () = sleep(pause) => {}
                }
            }
            let on_ready = |host, offer| {
                check_offer(&offer, &ground.command.taken_kinds)?;
                let mut admitted = Ok(());
                pool.send_modify(|pool| admitted = pool.admit(number, host, offer));
                admitted
            };
            let on_end = || pool.send_modify(|pool| pool.ready.retain(|(other, _)| *other != number));
            let leaving = leaving.child_token();
            let place = Place { ground: &ground, number, leaving: &leaving, retiring: &retiring };
            let host = process::run(place, adopted.take(), on_ready, on_end).await;
            if let Some(Gone::Crashed { how, .. }) = host.gone.get().filter(|_| !leaving.is_cancelled()) {
                pool.send_modify(|pool| pool.failure = Some(how.clone()));
                if pool.borrow().has_begun && !retiring.is_cancelled() {
                    tracing::error!("host {number} will be replaced, since it {how}");
                }
            }
            pause = if host.last_berth() > 0 {
                Duration::ZERO
            } else {
                (pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
            };
        }
    }
}
