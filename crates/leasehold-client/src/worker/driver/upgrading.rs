//! The driver's part in an upgrade: passing its attempts on, and taking those of the last build over.

use std::collections::BTreeSet;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use leasehold_model::Token;
use leasehold_wire::{Assignment, Terms};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{Attempt, Driver};
use crate::worker::executor::{Execution, Executor};
use crate::worker::handover::{CarriedAttempt, Halted, Handover, UpgradeRequest};
use crate::worker::holder::{Hindrance, Leases};
use crate::worker::verbs::Verbs;

/// How long attempts stand still at the most, in one try.
const LONGEST_STANDSTILL: Duration = Duration::from_secs(1);
/// The most unsent bytes of logs that are passed on, which takes time out of the leases.
const CARRIED_LOG_BYTES: usize = 32 << 20;

impl Driver {
    /// Call it once all of a turn's actions are performed.
    pub(super) fn answer_upgrader(&mut self, now: Duration, request: UpgradeRequest) {
        match request {
            UpgradeRequest::Announce(is_upgrading) => {
                self.holder.set_upgrading(now, is_upgrading);
                self.events.ring();
            }
            UpgradeRequest::Survey(answer) => {
                let standstill = self.holder.shortest_exclusive_ttl().map_or(Duration::MAX, |ttl| ttl / 10);
                let lasting =
                    self.hindrance(now).filter(|hindrance| !matches!(hindrance, Hindrance::Brief(_)));
                let _ = answer.send(lasting.map_or(Ok(standstill.min(LONGEST_STANDSTILL)), Err));
            }
            UpgradeRequest::Halt(still, answer) => {
                let (_resume, resumed) = mpsc::channel();
                let _ = answer.send(self.carry(now, &still).map(|handover| Halted { handover, _resume }));
                // It returns once the sender is dropped, which after a hindrance it is already.
                let _ = resumed.recv();
            }
        }
    }

    fn hindrance(&self, now: Duration) -> Option<Hindrance> {
        let of_holder = self.holder.hindrance(now);
        let is_stopping = |attempt: &Attempt| {
            !attempt.log.is_closed() && attempt.verbs.as_ref().is_some_and(Verbs::is_stopping)
        };
        let moves_files = |(token, attempt): (&Token, &Attempt)| {
            let is_fetching =
                attempt.has_files && attempt.verbs.as_ref().is_some_and(|it| it.folder().is_none());
            is_fetching || self.deliveries.is_keeping(*token)
        };
        match of_holder {
            Some(Hindrance::Leaving | Hindrance::Lasting(_)) => of_holder,
            _ if self.attempts.iter().any(moves_files) => {
                Some(Hindrance::Lasting("the files of an attempt are on their way"))
            }
            _ if self.attempts.values().any(is_stopping) => {
                Some(Hindrance::Lasting("an attempt has yet to stop"))
            }
            _ if self.logs.unsent_bytes() > CARRIED_LOG_BYTES => {
                Some(Hindrance::Brief("logs are on their way to the server"))
            }
            _ => of_holder,
        }
    }

    fn carry(&self, now: Duration, still: &BTreeSet<Token>) -> Result<Handover, Hindrance> {
        self.hindrance(now).map_or(Ok(()), Err)?;
        let carry = |(&token, attempt): (&Token, &Attempt)| {
            let verbs = attempt.verbs.as_ref().filter(|_| still.contains(&token))?.carry();
            Some(CarriedAttempt {
                token,
                verbs,
                log: attempt.log.carry(),
                quiet: self.idleness.attempts.get(&token).copied(),
            })
        };
        let attempts: Option<Vec<_>> = self.attempts.iter().map(carry).collect();
        let attempts = attempts.ok_or(Hindrance::Brief("an attempt is starting or ending"))?;
        Ok(Handover { leases: self.holder.carry(), attempts })
    }

    /// Has `executor` go on with an attempt of the last build.
    pub(super) fn take_over(
        &mut self,
        carried: CarriedAttempt,
        leases: &Leases,
        executor: Arc<dyn Executor>,
    ) {
        let CarriedAttempt { token, verbs, log, quiet } = carried;
        let Some((ttl, fence)) = leases.terms_of(token) else { return };
        let terms = Terms { token, ttl, timeout: verbs.timeout, exclusive: fence.is_some(), is_ahead: false };
        let assignment = Box::new(Assignment::bare(terms, String::new(), verbs.situation));
        let (log, stop) = (self.logs.reopen(token, log), CancellationToken::new());
        let (mover, fence) = fence.map(watch::channel).unzip();
        let context = Verbs::take_over(terms, verbs, stop.clone(), self.surroundings.clone());
        quiet.into_iter().for_each(|quiet| self.idleness.watch(token, quiet));
        let attempt =
            Attempt { log: log.clone(), verbs: Some(context.clone()), fence: mover, has_files: false };
        self.attempts.insert(token, attempt);
        let (worker_name, secrets) = (self.name.clone(), Default::default());
        self.launcher
            .add_to(executor, Execution { assignment, worker_name, log, stop, context, fence, secrets });
    }
}
