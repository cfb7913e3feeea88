//! Acts for attempts that are running, with tokens that are right in all but their secret, and for attempts that
//! a later one has followed, with their own.

use leasehold_engine::{Change, Request};
use leasehold_model::{Json, Saved, SavedKind, Timestamp, Token};
use leasehold_wire::{Ending, Note, Report};

use super::Workload;
use crate::env::Env;
use crate::programs::Stamp;
use crate::store::Store;

pub struct Forgeries;

fn checkpoint(token: Token) -> Request {
    let stamp: Stamp = (token.attempt, u64::MAX);
    let saved = Saved::new("checkpoint".into(), SavedKind::Value, token.attempt, Timestamp::EPOCH);
    let notes = vec![Note::Save(saved.with_value(Json::from_value(&stamp).ok()))];
    Request::Change(token, Box::new(Change::Write { first: None, notes }))
}

impl Workload for Forgeries {
    fn most_requests(&self) -> u32 {
        20
    }

    fn next(&mut self, env: &mut Env, store: &Store) -> Option<Request> {
        let (task, attempt) = env.dice.choose(store.open_attempts())?;
        let token = Token { secret: env.dice.bytes(), ..task.token(attempt) };
        Some(match env.dice.roll(0..=6) {
            0 => Request::CheckLease(token),
            1 => Request::Renew(vec![token]),
            2 => Request::Report(Report { token, ending: Ending::Released { started: true }, usage: None }),
            3 => Request::Report(Report {
                token,
                ending: Ending::Succeeded { output: None, exit_code: None },
                usage: None,
            }),
            4 => checkpoint(token),
            _ => checkpoint(task.token(task.archived.last()?)),
        })
    }
}
