//! Adds and removes hooks, and moves their cursors as their deliveries would. A late word may name an old cursor.

use leasehold_engine::Request;
use leasehold_model::{HookSpec, Timestamp};
use leasehold_record::{HookProgress, HookRecord};

use super::Workload;
use crate::env::Env;
use crate::store::Store;

const NAMES: [&str; 2] = ["chat", "pager"];

pub struct Hooks;

impl Workload for Hooks {
    fn most_requests(&self) -> u32 {
        30
    }

    fn next(&mut self, env: &mut Env, store: &Store) -> Option<Request> {
        let name = env.dice.pick(&NAMES);
        Some(match store.hooks().find(|hook| hook.spec.name == name) {
            None => Request::AddHook(Box::new(HookRecord {
                id: env.fresh_id(),
                spec: HookSpec::new(name, "http://receiver.invalid"),
                secret: String::new(),
                created_at: Timestamp::default(),
                progress: HookProgress::default(),
            })),
            Some(_) if env.dice.percent(10) => Request::RemoveHook(name.into()),
            Some(hook) => {
                let cursor = env.dice.roll(hook.progress.cursor.saturating_sub(2)..=store.last_event);
                Request::AdvanceHook(name.into(), hook.id, Box::new(HookProgress { cursor, ..hook.progress }))
            }
        })
    }
}
