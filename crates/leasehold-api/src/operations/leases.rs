//! What a worker does outside a session.

use std::time::Duration;

use leasehold_model::{Failure, Refusal, Token, WorkerId, code};
use leasehold_wire::{Assignment, Ending, Offer, Report, StopReason};

use super::wait::LONGEST_WAIT;
use crate::access::{Principal, Rule};
use crate::api::Api;
use crate::assignment::Assembler;
use crate::scheduler::{Granted, question};

/// The most leases in one reply.
const MOST_LEASES: u32 = 1000;

impl Api {
    /// Takes up to as many leases as the offer has slots, waiting this long for the first.
    pub async fn take_leases(
        &self,
        principal: &Principal,
        mut offer: Offer,
        wait: Duration,
    ) -> Result<Vec<Assignment>, Refusal> {
        let scope = self.enter(principal, Rule::Work)?;
        offer.slots = offer.slots.min(MOST_LEASES);
        offer.validate()?;
        let grants = scope.poll(offer, wait.min(LONGEST_WAIT)).await?;
        let mut grants: Vec<Granted> =
            grants.into_iter().map(|grant| Granted { grant, record: None }).collect();
        let mut assembler = Assembler::new(scope);
        assembler.fetch(grants.iter_mut()).await?;
        let mut assignments = Vec::new();
        for granted in grants {
            assignments.extend(assembler.assemble(granted).await?);
        }
        Ok(assignments)
    }

    /// Renews leases that have no session, and returns the attempts that must stop instead.
    pub async fn renew_leases(
        &self,
        principal: &Principal,
        tokens: Vec<Token>,
    ) -> Result<Vec<(Token, StopReason)>, Refusal> {
        self.enter(principal, Rule::Work)?.ask(question::renew(tokens)).await
    }

    /// Ends an attempt. It is refused as `lease_lost` if another report stands.
    pub async fn report(&self, principal: &Principal, report: Report) -> Result<(), Refusal> {
        self.enter(principal, Rule::Work)?.ask(question::report(within_limits(report))).await
    }

    /// Says that this incarnation of a worker is dead, and that its processes are gone.
    pub async fn report_death(
        &self,
        principal: &Principal,
        worker: WorkerId,
        incarnation: u64,
    ) -> Result<(), Refusal> {
        self.enter(principal, Rule::Work)?
            .ask(question::death(principal.worker_id(worker), incarnation))
            .await
    }
}

/// Turns a success whose output is past the limits into the failure that says so.
pub(super) fn within_limits(report: Report) -> Report {
    let Ending::Succeeded { output: Some(output), exit_code } = &report.ending else { return report };
    let Err(refusal) = output.check("the output") else { return report };
    let error = Failure::new(code::TOO_LARGE, refusal.message);
    Report { token: report.token, ending: Ending::Failed { error, exit_code: *exit_code, retry: true } }
}
