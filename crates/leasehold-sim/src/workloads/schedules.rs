//! Adds, edits, pauses, triggers and removes schedules.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use leasehold_engine::{Request, RequestId, ScheduleKey, Sent};
use leasehold_model::{BackfillSpec, Missed, Overlap, ScheduleSpec, Timestamp};
use leasehold_record::RequestKey;
use leasehold_record::schedule::Definition;

use super::Workload;
use super::jobs::Jobs;
use super::specs::Features;
use crate::actors::true_wall;
use crate::env::Env;
use crate::store::Store;

const MOST: usize = 3;

pub struct Schedules {
    features: Features,
    /// Each that it has set and not removed, as it last set it.
    known: Vec<(ScheduleKey, ScheduleSpec)>,
}

impl Schedules {
    pub fn new(features: Features) -> Self {
        Self { features, known: Vec::new() }
    }

    /// A schedule that fires as `timed` does, with new policies and new work.
    fn fill(&self, env: &mut Env, timed: &ScheduleSpec) -> ScheduleSpec {
        let mut spec = ScheduleSpec::default().overlap(env.dice.pick(Overlap::ALL));
        (spec.cron, spec.every) = (timed.cron.clone(), timed.every);
        // Side by side, the runs for a clock that jumps by minutes would be more than the fleet can finish.
        let may_flood = spec.overlap == Some(Overlap::Allow) && env.scene.wall_skew > 10_000;
        spec.missed = Some(if may_flood { Missed::Latest } else { env.dice.pick(Missed::ALL) });
        if spec.overlap != Some(Overlap::Allow) && env.dice.percent(35) {
            spec.job(Jobs(self.features).graph(env))
        } else {
            spec.task(self.features.task(env))
        }
    }

    fn fresh(&self, env: &mut Env) -> ScheduleSpec {
        let timed = match env.dice.percent(50) {
            true => ScheduleSpec::every(Duration::from_millis(env.dice.roll(2000..=20_000))),
            false => ScheduleSpec::cron(env.dice.pick(&["*/3 * * * * *", "7,9,40 * * * * *", "* * * * *"])),
        };
        self.fill(env, &timed)
    }
}

impl Workload for Schedules {
    fn most_requests(&self) -> u32 {
        16
    }

    fn next(&mut self, env: &mut Env, _: &Store) -> Option<Request> {
        if self.known.is_empty() || (self.known.len() < MOST && env.dice.percent(20)) {
            let tenant = self.features.tenant(&mut env.dice).unwrap_or("default".into());
            let key = ScheduleKey::new(&tenant, &format!("s{}", env.fresh_id()));
            self.known.push((key, self.fresh(env)));
            return self.known.last().map(set);
        }
        let chosen = env.dice.index(self.known.len());
        let key = self.known[chosen].0.clone();
        if self.features.pipelines && env.dice.percent(30) {
            return Some(if env.dice.percent(80) { backfill(env, key) } else { Request::StopBackfill(key) });
        }
        match env.dice.roll(0..=11) {
            0 => return Some(Request::RemoveSchedule(self.known.remove(chosen).0)),
            1..=3 => return Some(Request::PauseSchedule(key, env.dice.percent(40))),
            4..=6 => return Some(trigger(env, key)),
            7 => self.known[chosen].1 = self.fresh(env),
            8 | 9 => self.known[chosen].1 = self.fill(env, &self.known[chosen].1),
            _ => {}
        }
        Some(set(&self.known[chosen]))
    }

    fn wind_down(&self, store: &Store) -> Option<Request> {
        let removals: Vec<_> = store.schedules().map(|(key, _)| (key, None)).collect();
        (!removals.is_empty()).then_some(Request::ChangeSchedules(removals))
    }
}

fn set((key, spec): &(ScheduleKey, ScheduleSpec)) -> Request {
    let definition = Definition::new(spec.clone(), &key.tenant, &key.name).expect("the schedule is valid");
    Request::SetSchedule(key.clone(), Arc::new(definition))
}

/// The request's name starts with the schedule's, so that a checker can count its triggers in the store.
fn trigger(env: &mut Env, key: ScheduleKey) -> Request {
    let number = env.fresh_id();
    let name = RequestKey { tenant: key.tenant.clone(), id: format!("{}/{number}", key.name).into() };
    Request::Trigger(
        key,
        BTreeMap::new(),
        None,
        Some(RequestId { key: name, digest: number, sent: Sent::Unknown }),
    )
}

/// As for a trigger, the request's name starts with the schedule's.
fn backfill(env: &mut Env, key: ScheduleKey) -> Request {
    let (number, now) = (env.fresh_id(), true_wall(env.now).as_millis());
    let time = |ago: i64| Timestamp::from_millis(now - ago);
    let spec = BackfillSpec::new(time(env.dice.roll(5000..=30_000)), time(env.dice.roll(-5000..=5000)));
    let name = RequestKey { tenant: key.tenant.clone(), id: format!("{}#{number}", key.name).into() };
    let id = RequestId { key: name, digest: number, sent: Sent::Unknown };
    Request::Backfill(key, spec.parallel(env.dice.roll(1..=3)), Some(id))
}
