//! What clients ask for. Each workload is one client, and each seed runs some of them.

mod bursts;
mod cancels;
mod deletions;
mod drains;
mod forgeries;
mod hooks;
mod jobs;
mod limits;
mod messages;
mod pauses;
mod pipelines;
mod questions;
mod schedules;
mod specs;
mod tasks;

use leasehold_engine::Request;

pub use self::specs::Features;
use crate::env::Env;
use crate::store::Store;

/// A client's choice of requests. It may look into the store, as a user would list what is there.
pub trait Workload {
    /// It makes up to about this many requests in a storm.
    fn most_requests(&self) -> u32;

    /// Its next request, if it has anything to ask.
    fn next(&mut self, env: &mut Env, store: &Store) -> Option<Request>;

    /// After the storm: undoes anything of its own that would keep work from finishing.
    fn wind_down(&self, _store: &Store) -> Option<Request> {
        None
    }
}

pub fn draw(env: &mut Env) -> Vec<Box<dyn Workload>> {
    let features = env.scene.features;
    let has_receivers = features.approvals > 0 || env.scene.programs_percent > 0;
    let candidates: [(u32, Box<dyn Workload>); _] = [
        (100, Box::new(tasks::Tasks(features))),
        (if features.pipelines { 90 } else { 50 }, Box::new(jobs::Jobs(features))),
        (60, Box::new(cancels::Cancels)),
        (if has_receivers { 100 } else { 0 }, Box::new(messages::Messages)),
        (30, Box::new(pauses::Pauses)),
        (30, Box::new(drains::Drains)),
        (if features.limits > 0 { 80 } else { 0 }, Box::new(limits::Limits::draw(&mut env.dice))),
        (50, Box::new(questions::Questions)),
        (30, Box::new(forgeries::Forgeries)),
        (30, Box::new(deletions::Deletions)),
        (20, Box::new(hooks::Hooks)),
        (30, Box::new(schedules::Schedules::new(features))),
    ];
    let bursts = env.scene.is_brisk.then(|| Box::new(bursts::Bursts(features)) as Box<dyn Workload>);
    candidates
        .into_iter()
        .filter(|(percent, _)| env.dice.percent(*percent))
        .map(|(_, it)| it)
        .chain(bursts)
        .collect()
}
