//! Calls to the store: how long they take, how they fail, and who holds the seat.

use std::collections::BTreeMap;
use std::time::Duration;

use leasehold_engine::{Call, StoreCall, StoreFault, StoreReply};
use leasehold_record::Unit;

use super::Store;
use crate::env::{Cue, Env, Event, Party, trace};
use crate::facts::{Fact, Provenance};
use crate::marks::Mark;
use crate::words;

/// A real store ends every call in bounded time.
const CALL_TIMEOUT: Duration = Duration::from_secs(5);

/// Longer than a standby waits for a sign of life.
const LONG_RECOVERY: Duration = Duration::from_secs(4);

/// How many tasks the store had to read for an answer.
fn tasks_in(reply: &StoreReply) -> usize {
    let units = match reply {
        StoreReply::Recovery(recovery) => &recovery.claimed,
        StoreReply::Page(page) => &page.units,
        StoreReply::Found(found) => &found.units,
        _ => return 0,
    };
    units.iter().map(|unit| if let Unit::Job(_, _, tasks) = unit { tasks.len() } else { 1 }).sum()
}

/// A call on its way to the store.
pub struct Query {
    pub server: usize,
    pub life: u64,
    /// Absent if the server has already been told that the call failed.
    pub call: Option<Call>,
    pub what: StoreCall,
    pub provenance: Provenance,
}

/// What befalls one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// A commit fails, and nothing is written.
    CommitRefused,
    /// A commit is written, and seems to fail.
    ReplyLost,
    /// A commit seems to fail, and is attempted some time later.
    CommitDelayed,
    /// A reload or a lookup fails.
    ReadFails,
}

#[derive(Default)]
pub struct Service {
    pub store: Store,
    /// Until when each server cannot reach it, and whether its calls hang meanwhile or fail at once.
    pub away: BTreeMap<usize, (Duration, bool)>,
    /// Until when it is slow, and how slow.
    pub slow: (Duration, Duration),
    /// Awaits the next call that it fits.
    pub mishap: Option<Mishap>,
}

impl Service {
    fn latency(&self, env: &mut Env) -> Duration {
        let (until, most) = self.slow;
        env.dice.up_to(if env.now < until { most } else { env.scene.store_latency })
    }

    /// Handles an [`Event::Query`].
    pub fn serve(&mut self, env: &mut Env, mut query: Box<Query>) {
        let (server, life) = (Party::Server(query.server), query.life);
        let was_commit = matches!(query.what, StoreCall::Commit(..) | StoreCall::Prune(..));
        let answer = |env: &mut Env, call: Option<Call>, after, answer| {
            call.into_iter().zip([answer]).for_each(|(call, answer)| {
                env.cue(server, after, Cue::Stored { life, call, was_commit, answer });
            });
        };
        let failed = || Err(StoreFault::Failed("the connection broke".into()));
        let latency = self.latency(env);
        if let Some(&(until, hangs)) = self.away.get(&query.server).filter(|(until, _)| env.now < *until) {
            if !hangs || until > env.now + CALL_TIMEOUT {
                answer(env, query.call.take(), if hangs { CALL_TIMEOUT } else { latency }, failed());
            }
            if hangs && (query.call.is_some() || env.dice.percent(50)) {
                env.schedule(until + latency, Event::Query(query));
            }
            return;
        }
        let is_read = matches!(
            query.what,
            StoreCall::Recover
                | StoreCall::ReloadJobs { .. }
                | StoreCall::ReloadTasks { .. }
                | StoreCall::Lookup(_)
        );
        let fits = |mishap: &mut Mishap| if *mishap == Mishap::ReadFails { is_read } else { was_commit };
        let mishap = self.mishap.take_if(fits);
        if let Some(mishap) = mishap {
            trace!(env, "store", "a call of {server} goes wrong: {mishap:?}");
            answer(env, query.call.take(), latency, failed());
        }
        match mishap {
            Some(Mishap::CommitRefused | Mishap::ReadFails) => {}
            Some(Mishap::CommitDelayed) => {
                let at = env.now + env.dice.span(1..=5000);
                env.schedule(at, Event::Query(query));
            }
            Some(Mishap::ReplyLost) | None => {
                let call = query.call;
                let written =
                    if let StoreCall::Commit(_, batch) = &query.what { batch.tasks.len() } else { 0 };
                let result = self.execute(env, *query);
                let read = result.as_ref().map_or(0, tasks_in);
                let latency = latency + env.scene.task_latency * (100 * read + written) as u32 / 100;
                let is_long_recovery =
                    matches!(result, Ok(StoreReply::Recovery(_))) && latency > LONG_RECOVERY;
                env.marks.hit_if(is_long_recovery && env.scene.servers > 1, Mark::RecoveryOutlastedTakeover);
                env.marks
                    .hit_if(was_commit && call.is_none() && result.is_ok(), Mark::CommitLandedUnconfirmed);
                // Reads are sometimes slow enough for several commits to land behind them.
                let extra =
                    (is_read && env.dice.percent(20)).then(|| env.dice.up_to(env.scene.store_latency * 8));
                answer(env, call, latency + extra.unwrap_or_default(), result);
            }
        }
    }

    fn execute(&mut self, env: &mut Env, query: Query) -> Result<StoreReply, StoreFault> {
        let (store, server) = (&mut self.store, Party::Server(query.server));
        let fenced = match query.what {
            StoreCall::Beat(_) => Some(Mark::SeatTakenFromLiveServer),
            StoreCall::Commit(..) => Some(Mark::CommitFencedByEpoch),
            _ => None,
        };
        let result = store.call(&server.to_string(), query.what, env.scene.page, query.provenance);
        if let Some(mark) = fenced.filter(|_| result.is_err()) {
            trace!(env, "store", "refuses a write of {server}, whose epoch is over");
            env.marks.hit(mark);
        }
        let (mut reply, commit) = result?;
        if let Some(commit) = commit {
            trace!(env, "store", "commit by {server}: {}", words::commit(store, &commit));
            env.facts.push(Fact::Committed(commit));
        }
        match &mut reply {
            StoreReply::Seat(seat) if env.scene.embedded => seat.url = None,
            StoreReply::Registered(epoch) => {
                trace!(env, "store", "{server} registers as epoch {}", epoch.0);
            }
            _ => {}
        }
        Ok(reply)
    }
}
