//! Acts for attempts that are running, with tokens that are right in all but their secret.

use leasehold_engine::Request;
use leasehold_model::Token;
use leasehold_wire::{Ending, Report};

use super::Workload;
use crate::env::Env;
use crate::store::Store;

pub struct Forgeries;

impl Workload for Forgeries {
    fn most_requests(&self) -> u32 {
        10
    }

    fn next(&mut self, env: &mut Env, store: &Store) -> Option<Request> {
        let (task, attempt) = env.dice.choose(store.open_attempts())?;
        let token = Token { secret: env.dice.bytes(), ..task.token(attempt) };
        Some(match env.dice.roll(0..=3) {
            0 => Request::CheckLease(token),
            1 => Request::Renew(vec![token]),
            2 => Request::Report(Report { token, ending: Ending::Released { started: true } }),
            _ => {
                Request::Report(Report { token, ending: Ending::Succeeded { output: None, exit_code: None } })
            }
        })
    }
}
