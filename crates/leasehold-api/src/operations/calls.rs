//! The verbs of an attempt whose worker has no session. A session's go the same way, through [`verbs`].

use std::time::Duration;

use leasehold_model::{Refusal, Saved, TaskProgress, Timestamp, Token, check_name};
use leasehold_wire::Verb;

use crate::access::{Principal, Rule};
use crate::api::{Api, Scope};
use crate::scheduler::question;
use crate::verbs::{self, Answered};

/// How long before its `timeout` an attempt is answered at the latest, so that it can still suspend.
const TIME_TO_SUSPEND: Duration = Duration::from_millis(500);

async fn within_timeout(scope: &Scope, token: Token, wait: Duration) -> Result<Duration, Refusal> {
    let left = if wait.is_zero() { None } else { scope.ask(question::check_lease(token)).await? };
    Ok(left.map_or(wait, |left| wait.min(left.saturating_sub(TIME_TO_SUSPEND))))
}

impl Api {
    /// Carries out a verb under a lease.
    pub async fn call(
        &self,
        principal: &Principal,
        token: Token,
        mut verb: Verb,
    ) -> Result<Answered, Refusal> {
        let scope = self.enter(principal, Rule::Work)?;
        if let Verb::Receive { wait_ms, .. } | Verb::Join { wait_ms, .. } = &mut verb {
            let wait = Duration::from_millis((*wait_ms).into());
            *wait_ms = within_timeout(&scope, token, wait).await?.as_millis() as u32;
        }
        verbs::answer(&scope, token, verb, None).await
    }

    /// What a leased attempt's task has saved under one name, for a worker that keeps no copy.
    pub async fn load_one(
        &self,
        principal: &Principal,
        token: Token,
        name: String,
    ) -> Result<Option<Saved>, Refusal> {
        let scope = self.enter(principal, Rule::Work)?;
        check_name("the name", &name)?;
        scope.ask(question::check_lease(token)).await?;
        scope.read(async move |store| store.saved_by_name(token.task, name).await).await
    }

    /// Saves the end of a sleep by this server's clock, unless one is saved under the name, and waits at most `wait`
    /// for it. Gives that time, and whether it has come.
    pub async fn sleep(
        &self,
        principal: &Principal,
        token: Token,
        name: String,
        duration: Duration,
        wait: Duration,
    ) -> Result<(Timestamp, bool), Refusal> {
        let scope = self.enter(principal, Rule::Work)?;
        verbs::sleep(&scope, token, name, duration, within_timeout(&scope, token, wait).await?).await
    }

    /// Notes how far a leased attempt has come.
    pub async fn set_progress(
        &self,
        principal: &Principal,
        token: Token,
        progress: TaskProgress,
    ) -> Result<(), Refusal> {
        self.enter(principal, Rule::Work)?.ask(question::set_progress(token, progress)).await
    }
}
