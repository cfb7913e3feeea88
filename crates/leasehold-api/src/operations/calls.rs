//! The verbs of an attempt whose worker has no session. A session's go the same way, through [`verbs`].

use std::time::Duration;

use leasehold_model::{Refusal, Saved, TaskProgress, Timestamp, Token, check_name};
use leasehold_wire::Verb;

use crate::access::{Principal, Rule};
use crate::api::Api;
use crate::scheduler::question;
use crate::verbs::{self, Answered};

impl Api {
    /// Carries out a verb under a lease.
    pub async fn call(&self, principal: &Principal, token: Token, verb: Verb) -> Result<Answered, Refusal> {
        verbs::answer(&self.enter(principal, Rule::Work)?, token, verb, None).await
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
        verbs::sleep(&self.enter(principal, Rule::Work)?, token, name, duration, wait).await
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
