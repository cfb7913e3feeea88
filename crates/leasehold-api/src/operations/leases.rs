//! What a worker does outside a session.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::future::join_all;
use leasehold_engine::Identity;
use leasehold_model::limits::NEEDS_BYTES;
use leasehold_model::{Failure, Refusal, Token, WorkerId, check_name, code};
use leasehold_record::PollId;
use leasehold_wire::{Assignment, Ending, Offer, Report, StopReason};
use sha2::{Digest, Sha256};

use crate::access::{Principal, Rule};
use crate::api::{Api, Scope};
use crate::assignment::{Assembled, assemble, read_ahead};
use crate::scheduler::{Granted, question};
use crate::shares::Turn;
use crate::verbs::check_wait;
use crate::vigil::LONGEST_WAIT;

/// The most leases in one reply.
const MOST_LEASES: u32 = 1000;
/// The most bytes in one reply, unless its first lease alone has more. The engine aims lower, but it does not
/// know the weight of what the first release stored.
const REPLY_BYTES: usize = NEEDS_BYTES + NEEDS_BYTES / 4;

/// What a worker says of itself in a poll.
pub struct Poller {
    /// A name that no other process uses.
    pub id: String,
    /// The number of this poll, and the leases that the worker has from earlier ones.
    pub holding: Option<(u64, Vec<Token>)>,
}

impl Poller {
    fn into_identity(self, principal: &Principal) -> Result<Identity, Refusal> {
        check_name("id", &self.id)?;
        let hash = Sha256::digest(self.id.as_bytes());
        let worker = principal.worker_id(WorkerId::from_bytes(std::array::from_fn(|byte| hash[byte])));
        let (number, holding) = self.holding.unzip();
        Ok(Identity { poll: PollId { worker, number: number.unwrap_or(u64::MAX) }, holding })
    }
}

/// The answer to a poll.
#[derive(Default)]
pub struct Leased {
    /// The new leases.
    pub assignments: Vec<Assignment>,
    /// The room for the large ones, which is to be kept until they have been sent.
    pub room: Vec<Turn>,
}

impl Api {
    /// Takes up to as many leases as the offer has slots, waiting this long for the first. Those that do not
    /// fit in one reply are handed back unstarted, which costs their tasks nothing.
    pub async fn take_leases(
        &self,
        principal: &Principal,
        mut offer: Offer,
        wait: Duration,
        poller: Option<Poller>,
    ) -> Result<Leased, Refusal> {
        let scope = self.enter(principal, Rule::Work)?;
        offer.slots = offer.slots.min(MOST_LEASES);
        offer.validate()?;
        let identity = poller.map(|poller| poller.into_identity(principal)).transpose()?;
        let grants = scope.poll(offer, wait.min(LONGEST_WAIT), identity).await?;
        let mut grants: VecDeque<Granted> =
            grants.into_iter().map(|grant| Granted::new(grant, None)).collect();
        let mut unsent: Vec<Token> = grants.iter().map(|granted| granted.grant.terms.token).collect();
        let leased = assemble_what_fits(&scope, &mut grants).await;
        if leased.is_ok() {
            unsent = grants.into_iter().map(|granted| granted.grant.terms.token).collect();
        }
        // If this fails too, the leases run out.
        let ending = Ending::Released { started: false };
        join_all(
            unsent.into_iter().map(|token| {
                scope.ask(question::report(Report { token, ending: ending.clone(), usage: None }))
            }),
        )
        .await;
        leased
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

/// Takes from the front of `grants`, and leaves there what does not fit.
async fn assemble_what_fits(scope: &Scope, grants: &mut VecDeque<Granted>) -> Result<Leased, Refusal> {
    let (mut leased, mut total) = (Leased::default(), 0);
    loop {
        read_ahead(scope, grants.iter_mut()).await?;
        let Some(granted) = grants.pop_front() else { break };
        let (most_bytes, patience) = match total {
            // Nobody renews the leases meanwhile.
            0 => (usize::MAX, granted.grant.terms.ttl / 4),
            _ => (REPLY_BYTES.saturating_sub(total), Duration::ZERO),
        };
        match assemble(scope, granted, most_bytes, patience).await? {
            Assembled::Ready { assignment, bytes, room } => {
                total += bytes;
                leased.assignments.push(*assignment);
                leased.room.extend(room);
            }
            Assembled::Failed => {}
            Assembled::Later(granted) => {
                grants.push_front(*granted);
                break;
            }
        }
    }
    Ok(leased)
}

/// Turns a success whose output is past the limits into the failure that says so. Another attempt would be paid
/// for and give the same, so there is none, though a worker of the first release asks for one. The same
/// goes for a suspension whose wait is past them.
pub(super) fn within_limits(mut report: Report) -> Report {
    if let Ending::Failed { error, exit_code: Some(0), retry } = &mut report.ending {
        *retry &= error.code != code::TOO_LARGE;
    }
    let (checked, exit_code) = match &report.ending {
        Ending::Succeeded { output: Some(output), exit_code } => (output.check("the output"), *exit_code),
        Ending::Suspended(wait) => (check_wait(wait), None),
        _ => return report,
    };
    let Err(refusal) = checked else { return report };
    let error = Failure::new(refusal.code, refusal.message);
    Report { token: report.token, ending: Ending::Failed { error, exit_code, retry: false }, usage: None }
}
