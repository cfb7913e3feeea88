//! Requests whose maker is confined to one tenant, and learns and changes nothing of any other.

use leasehold_model::{Refusal, Token, code};
use leasehold_wire::StopReason;

use super::Engine;
use super::outcome::lease_lost;
use super::overview::MOST_LIMITS;
use crate::{Reply, Request};

impl Engine {
    pub(super) fn answer_confined(&mut self, tenant: &str, request: Request) -> Result<Reply, Refusal> {
        Ok(match request {
            Request::Report(report) => {
                self.check_owner(Some(tenant), report.token)?;
                self.report(report).map(|()| Reply::Done)?
            }
            Request::CheckLease(token) => {
                self.check_owner(Some(tenant), token)?;
                self.show_lease(token)?
            }
            Request::Change(token, _)
            | Request::Unfinished(token, _)
            | Request::SetProgress(token, _)
            | Request::Bearer(token)
            | Request::Keep(token, _) => {
                self.check_owner(Some(tenant), token)?;
                self.answer_attempt(request)?
            }
            Request::Renew(tokens) => {
                let (own, foreign): (Vec<Token>, _) =
                    tokens.into_iter().partition(|token| self.check_owner(Some(tenant), *token).is_ok());
                let mut stops = self.renew(own);
                stops.extend(foreign.into_iter().map(|token| (token, StopReason::Lost)));
                Reply::Stops(stops)
            }
            Request::Why(id) => Reply::Why(self.why(id, Some(tenant))),
            Request::WhyJob(id) => Reply::Why(self.why_job(id, Some(tenant))),
            Request::Workers | Request::KnownWorkers => {
                let mut workers =
                    if let Request::Workers = request { self.workers() } else { self.known_workers() };
                workers.retain(|worker| worker.tenant.as_deref() == Some(tenant));
                Reply::Workers(workers)
            }
            Request::Limits => Reply::Limits(self.limits_after("", MOST_LIMITS, Some(tenant))),
            Request::LimitsAfter(after, most) => {
                Reply::Limits(self.limits_after(&after.unwrap_or_default(), most, Some(tenant)))
            }
            _ => return Err(Refusal::new(code::FORBIDDEN, "a tenant's token cannot ask for this")),
        })
    }

    /// To a worker of one tenant, the lease of another's task is no lease.
    pub(super) fn check_owner(&self, tenant: Option<&str>, token: Token) -> Result<(), Refusal> {
        let is_foreign =
            |tenant: &str| self.find_task(token.task).is_some_and(|task| *task.profile.tenant != *tenant);
        if tenant.is_some_and(is_foreign) { Err(lease_lost(token)) } else { Ok(()) }
    }
}
