//! Random tasks, each of which some worker can run.

use std::time::Duration;

use leasehold_engine::{RequestId, Sent};
use leasehold_model::{Amount, Cache, FileSource, Overlap, TaskSpec, TraceParent};
use leasehold_record::RequestKey;

use super::limits::LIMITS;
use crate::blobs::common_tree;
use crate::dice::Dice;
use crate::env::Env;
use crate::programs::TOPICS;
use crate::scene::TENANTS;

/// The percentage of a seed's tasks that use each feature.
#[derive(Clone, Copy)]
pub struct Features {
    pub keys: u32,
    pub limits: u32,
    pub approvals: u32,
    pub tenants: u32,
    priority: u32,
    delay: u32,
    timeout: u32,
    retries: u32,
    few_lost_retries: u32,
    exclusive: u32,
    serial: u32,
    resources: u32,
    labels: u32,
    hedge: u32,
    pub deadline: u32,
    overlap: u32,
    pub on_failure: u32,
    pub retain: u32,
    traced: u32,
    /// Whether jobs have chains and policies, and schedules have backfills. Every even seed has those.
    pub pipelines: bool,
    /// Whether tasks have, keep and save files, and are cached. Two seeds in eight have those.
    pub files: bool,
}

impl Features {
    pub fn draw(dice: &mut Dice, seed: u64) -> Self {
        let mut share = || dice.pick(&[0, 0, 15, 60]);
        Self {
            keys: share(),
            limits: share(),
            tenants: share(),
            priority: share(),
            delay: share(),
            timeout: share(),
            retries: share(),
            few_lost_retries: share(),
            exclusive: share(),
            serial: share(),
            resources: share(),
            labels: share(),
            hedge: share(),
            approvals: share() / 4,
            deadline: share() / 2,
            overlap: share(),
            on_failure: share(),
            retain: share(),
            traced: share(),
            pipelines: seed.is_multiple_of(2),
            files: matches!(seed % 8, 4 | 5),
        }
    }

    pub fn tenant(self, dice: &mut Dice) -> Option<String> {
        dice.percent(self.tenants).then(|| dice.pick(&TENANTS).into())
    }

    /// The context of a submitter's trace, which it may or may not record.
    pub fn trace(self, dice: &mut Dice) -> Option<TraceParent> {
        let header = format!(
            "00-{:032x}-{:016x}-0{}",
            dice.roll(1..=u64::MAX),
            dice.roll(1..=u64::MAX),
            dice.roll(0..=1)
        );
        dice.percent(self.traced).then(|| TraceParent::parse(&header).expect("it is well formed"))
    }

    /// What follows the failure of a task or a job that stands alone.
    pub fn follow_up(self, env: &mut Env) -> Option<TaskSpec> {
        let offer = &env.scene.workers[env.dice.index(env.scene.workers.len())].offer;
        let mut task = TaskSpec::handler(env.dice.pick(&offer.kinds));
        task.queue = Some(env.dice.pick(&offer.queues));
        env.dice.percent(self.on_failure).then_some(task)
    }

    /// A time for which history is kept that ends within a simulation.
    pub fn retain(self, dice: &mut Dice) -> Option<Duration> {
        dice.percent(self.retain).then(|| dice.millis(1000..=30_000))
    }

    /// A task with no name, key or tenant.
    pub fn task(self, env: &mut Env) -> TaskSpec {
        let dice = &mut env.dice;
        let offer = &env.scene.workers[dice.index(env.scene.workers.len())].offer;
        let mut task = match offer.commands && dice.percent(30) {
            true => TaskSpec::shell("true"),
            false => TaskSpec::handler(dice.pick(&offer.kinds)),
        };
        task.queue = Some(dice.pick(&offer.queues));
        task.priority = dice.percent(self.priority).then(|| dice.roll(-1..=2));
        task.delay = dice.percent(self.delay).then(|| dice.millis(1..=20_000));
        task.timeout = dice.percent(self.timeout).then(|| match dice.percent(50) {
            true => dice.millis(10..=20_000),
            false => Duration::from_secs(10 * 3600),
        });
        task.stop_grace = dice.percent(self.timeout).then_some(Duration::from_secs(25));
        task.shell = dice.percent(self.labels).then(|| "bash".into());
        task.retries = dice.percent(self.retries).then(|| dice.roll(1..=3));
        task.backoff = task.retries.map(|_| dice.millis(1..=4000));
        task.lost_retries = dice.percent(self.few_lost_retries).then(|| dice.roll(0..=1));
        task.exclusive = dice.percent(self.exclusive).then_some(true);
        task.serial = dice.percent(self.serial).then(|| dice.pick(&["a", "b"]).into());
        task.limits =
            LIMITS.iter().filter(|_| dice.percent(self.limits / 2)).map(|&name| name.into()).collect();
        if dice.percent(self.labels) {
            task.labels = offer.labels.clone();
            task.secrets = offer.secrets.clone();
        }
        if dice.percent(self.resources) {
            let halves = dice.roll(1..=offer.resources["cpu"].thousandths() / 500);
            task.resources.insert("cpu".into(), Amount::from_thousandths(halves * 500));
        }
        if let Some(units) = offer.devices.get("gpu").filter(|_| dice.percent(self.resources)) {
            task.resources.insert("gpu".into(), dice.roll(1..=units.len() as u64).into());
        }
        task.deadline = dice.percent(self.deadline).then(|| dice.millis(500..=120_000));
        if task.serial.is_some() && dice.percent(self.overlap) {
            task.overlap = Some(dice.pick(&[Overlap::Replace, Overlap::Skip]));
        }
        if dice.percent(self.approvals) {
            (task.run, task.kind, task.timeout, task.receive) =
                (None, None, None, Some(dice.pick(&TOPICS).into()));
        }
        if self.files && task.receive.is_none() {
            task.files.extend(dice.percent(40).then(|| FileSource::Tree(common_tree(dice.roll(0..=30)))));
            task.keep.extend(dice.percent(40).then(|| "out".into()));
            task.cache = dice.percent(40).then_some(Cache::On);
        }
        task.hedge_after = dice.percent(self.hedge).then(|| dice.millis(10..=10_000));
        if task.validate().is_err() {
            task.hedge_after = None;
        }
        task
    }
}

/// Names a submit, as the Rust client does or as an `Idempotency-Key` does.
pub fn request_id(env: &mut Env) -> Option<RequestId> {
    let number = env.fresh_id();
    let key = RequestKey { tenant: "default".into(), id: format!("r{number}").into() };
    Some(RequestId { key, digest: number, sent: env.dice.pick(&[Sent::First, Sent::First, Sent::Unknown]) })
}
