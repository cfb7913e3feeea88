//! Posting the feed's events to hooks.
//!
//! While this server is active, each hook has a task of its own, which reads the feed as any client does. So a hook that
//! is slow or down holds up nothing but itself. Its cursor is stored after a message is accepted, which makes it
//! at least once.

mod delivery;
mod message;
mod pace;
mod post;

use std::collections::HashMap;
use std::time::Duration;

use leasehold_engine::Role;
use leasehold_record::{HookRecord, Interests};
use leasehold_store::FeedFilter;
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::message::Message;
pub(crate) use self::post::{Poster, check_url, new_secret, without_password};
use crate::api::Scope;
use crate::scheduler::{Subject, question};

/// The most events in one message, and roughly their most bytes.
const MESSAGE_EVENTS: usize = 2000;
const MESSAGE_BYTES: usize = 1 << 20;
/// The pause after the scheduler or the store has refused something.
const PAUSE: Duration = Duration::from_millis(500);

/// What a hook is to deliver next.
pub(crate) fn filter_of(hook: &HookRecord) -> FeedFilter {
    FeedFilter {
        after: Some(hook.progress.cursor),
        interests: Interests::named(&hook.spec.on, Interests::NEEDS_A_PERSON)
            .unwrap_or(Interests::NEEDS_A_PERSON),
        tenant: hook.spec.tenant.clone(),
        limit: MESSAGE_EVENTS,
        most_bytes: MESSAGE_BYTES,
        with_names: true,
    }
}

/// Runs for as long as the server does. `dashboard` is where links lead by default.
pub(crate) async fn serve(scope: Scope, dashboard: String) {
    let mut role = scope.scheduler().role();
    while role.wait_for(|role| matches!(role, Role::Active(_))).await.is_ok() {
        tokio::select! {
            () = while_active(&scope, &dashboard) => {}
            _ = role.changed() => {}
        }
    }
}

async fn while_active(scope: &Scope, dashboard: &str) {
    let (mut deliveries, mut changes) = (HashMap::new(), scope.scheduler().watch(Subject::Hooks));
    loop {
        let Ok(hooks) = scope.ask(question::hooks()).await else {
            tokio::time::sleep(PAUSE).await;
            continue;
        };
        deliveries.retain(|id, _| hooks.iter().any(|hook| hook.id == *id));
        for hook in hooks {
            let id = hook.id;
            let start = || tokio::spawn(delivery::run(scope.clone(), hook, dashboard.to_owned()));
            deliveries.entry(id).or_insert_with(|| AbortOnDropHandle::new(start()));
        }
        changes.changed().await;
    }
}
