//! All that a seed decides before time begins.

use std::time::Duration;

use leasehold_engine::{Sampling, Settings};
use leasehold_wire::{Abilities, Offer};

use crate::clock::WORST_DRIFT;
use crate::dice::Dice;
use crate::env::Party;
use crate::workloads::Features;

pub const QUEUES: [&str; 2] = ["default", "other"];
pub const TENANTS: [&str; 2] = ["red", "blue"];
const KINDS: [&str; 2] = ["build", "test"];

pub struct Scene {
    /// When the faults and the new work stop.
    pub storm: Duration,
    pub servers: usize,
    /// Whether a file lock keeps the one server alone with its store.
    pub embedded: bool,
    /// Each start of a server takes one of these.
    pub settings: Vec<Settings>,
    pub workers: Vec<WorkerScene>,
    pub pollers: Vec<Offer>,
    /// The longest that a packet, or either half of a call to the store, normally takes.
    pub network_latency: Duration,
    pub store_latency: Duration,
    /// What each task adds to a read of the store, and a hundredth of it to a commit. A simulation has few
    /// tasks, so one may stand for a hundred thousand.
    pub task_latency: Duration,
    /// How far monotonic clocks are off, in parts in a thousand.
    pub drift: u64,
    /// How far the servers' wall clocks may be off, in milliseconds.
    pub wall_skew: i64,
    /// Units in a page of the reload.
    pub page: usize,
    pub longest_run_millis: u64,
    pub failing_percent: u32,
    /// Of the tasks, how many keep their progress.
    pub programs_percent: u32,
    pub features: Features,
    /// Whether it has bursts of commands that take a few milliseconds, on a quick network and store.
    pub is_brisk: bool,
}

#[derive(Clone, Debug)]
pub struct WorkerScene {
    pub offer: Offer,
    pub has_folder: bool,
    /// Whether it is `leasehold worker`, and not a program that uses the library.
    pub has_keeper: bool,
    pub drain_timeout: Option<Duration>,
    /// Whether it fails every attempt at once, during the storm.
    pub is_bad: bool,
}

impl Scene {
    pub fn draw(dice: &mut Dice, seed: u64) -> Self {
        let servers = dice.pick(&[1, 1, 2, 3]);
        let tunings = dice.pick(&[0, 0, 0, 1, 2]);
        let retry_patience = Duration::from_secs(dice.pick(&[0, 1, 5, 5]));
        let mut bounds = Settings { retry_patience, ..Settings::default() };
        if dice.percent(20) {
            (bounds.max_unfinished, bounds.tenant_share) = (dice.roll(3..=10), dice.pick(&[50, 75, 100]));
        }
        bounds.warm_tasks = [1, 2, bounds.warm_tasks][(seed % 3) as usize];
        let (is_brisk, has_own_workers) = (seed % 11 == 1, seed % 11 == 6 || seed % 33 == 1);
        if seed % 11 == 6 || seed % 22 == 1 {
            bounds.retain = Duration::from_secs(5);
        }
        let mut scene = Self {
            is_brisk,
            storm: Duration::from_secs(dice.roll(10..=90)),
            servers,
            embedded: servers == 1 && dice.percent(70),
            settings: match tunings {
                0 => vec![bounds],
                _ => (0..tunings).map(|_| draw_timings(dice, &bounds)).collect(),
            },
            workers: (0..dice.roll(2..=4)).map(|number| draw_worker(dice, number)).collect(),
            pollers: (0..dice.pick(&[0, 0, 1, 2])).map(|number| draw_poller(dice, number)).collect(),
            network_latency: dice.span(1..=30),
            store_latency: dice.span(1..=30),
            task_latency: Duration::from_millis(dice.pick(&[0, 0, 2, 50, 500])),
            drift: dice.pick(&[0, 1, WORST_DRIFT]),
            wall_skew: if dice.percent(75) { 0 } else { dice.millis(100..=600_000).as_millis() as i64 },
            page: dice.pick(&[1, 3, 1000]),
            longest_run_millis: dice.pick(&[100, 3000, 20_000, 60_000]),
            failing_percent: dice.pick(&[0, 10, 40]),
            programs_percent: dice.pick(&[0, 20, 80]),
            features: Features::draw(dice, seed),
        };
        if is_brisk {
            (scene.network_latency, scene.store_latency) = (dice.span(1..=8), dice.span(1..=8));
            (scene.task_latency, scene.programs_percent) = (Duration::ZERO, scene.programs_percent.min(20));
            let first = &mut scene.workers[0];
            (first.offer.commands, first.has_keeper, first.has_folder) = (true, true, true);
        }
        if has_own_workers {
            scene.add_own_workers(dice);
        }
        scene
    }

    /// Each is the twin of a shared worker, which can run whatever other tenants ask of it.
    fn add_own_workers(&mut self, dice: &mut Dice) {
        self.features.tenants = 60;
        for _ in 0..dice.roll(1..=2) {
            let mut twin = self.workers[dice.index(self.workers.len())].clone();
            twin.offer.name = Party::Worker(self.workers.len()).to_string();
            twin.offer.tenant = Some(dice.pick(&TENANTS).into());
            self.workers.push(twin);
        }
        if let Some(shared) = self.pollers.first() {
            let (name, tenant) = (Party::Poller(self.pollers.len()).to_string(), Some(TENANTS[0].into()));
            self.pollers.push(Offer { name, tenant, ..shared.clone() });
        }
    }

    pub fn offers(&self) -> impl Iterator<Item = &Offer> {
        self.workers.iter().map(|worker| &worker.offer).chain(&self.pollers)
    }

    pub fn party_of(&self, name: &str) -> Party {
        let mut parties =
            (0..self.workers.len()).map(Party::Worker).chain((0..self.pollers.len()).map(Party::Poller));
        parties.find(|party| party.to_string() == name).expect("servers invent no workers")
    }

    /// What the worker of this name offers. No two have the same name.
    pub fn offer_of(&self, name: &str) -> &Offer {
        self.offers().find(|offer| offer.name == name).expect("servers invent no workers")
    }
}

fn draw_timings(dice: &mut Dice, bounds: &Settings) -> Settings {
    let mut seconds = |options: &[u64]| Duration::from_secs(dice.pick(options));
    let (lease_ttl, disconnect_grace) = (seconds(&[8, 10, 25]), seconds(&[2, 4]));
    Settings {
        lease_ttl,
        disconnect_grace,
        // Replicas may differ in this, as they do while tracing is being turned on.
        sampling: (disconnect_grace.as_secs() == 4)
            .then_some(Sampling { follows_parent: true, per_million: 700_000 }),
        reconnect_grace: seconds(&[15, 30]),
        stale_after: seconds(&[10, 60]),
        ..bounds.clone()
    }
}

fn draw_poller(dice: &mut Dice, number: usize) -> Offer {
    // One without `context` stands for any worker of an earlier release.
    let abilities =
        [Abilities::STOP_GRACE].into_iter().chain(dice.percent(70).then_some(Abilities::CONTEXT)).collect();
    Offer { exclusive: dice.percent(50), abilities, ..draw_offer(dice, Party::Poller(number)) }
}

fn draw_worker(dice: &mut Dice, number: usize) -> WorkerScene {
    let has_keeper = dice.percent(70);
    let mut offer = Offer {
        commands: has_keeper,
        abilities: Abilities::of_workers(),
        ..draw_offer(dice, Party::Worker(number))
    };
    offer.resources.insert("cpu".into(), dice.roll(2..=4).into());
    if dice.percent(50) {
        offer.devices.insert("gpu".into(), (0..dice.roll(1..=3)).map(|unit| unit.to_string()).collect());
    }
    if dice.percent(50) {
        offer.secrets.push("KEY".into());
    }
    WorkerScene {
        offer,
        has_folder: has_keeper || dice.percent(50),
        has_keeper,
        drain_timeout: dice.percent(50).then(|| dice.span(1..=10_000)),
        is_bad: dice.percent(8),
    }
}

fn draw_offer(dice: &mut Dice, party: Party) -> Offer {
    let [usual, other] = QUEUES;
    let names = |names: &[&str]| names.iter().map(|&name| name.to_owned()).collect();
    Offer {
        name: party.to_string(),
        slots: dice.roll(1..=5),
        queues: names(dice.pick(&[&[usual][..], &[usual], &[usual, other], &[other, usual]])),
        kinds: names(&KINDS[..dice.roll(1..=2)]),
        exclusive: true,
        labels: [("zone".into(), dice.pick(&["east", "west"]).into())].into(),
        ..Offer::default()
    }
}

impl std::fmt::Display for Scene {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { storm, servers, embedded, drift, wall_skew, network_latency, store_latency, .. } = self;
        writeln!(f, "{servers} servers (embedded: {embedded}), with faults and new work for {storm:?}")?;
        writeln!(
            f,
            "latency: network {network_latency:?}, store {store_latency:?} and {:?} a task",
            self.task_latency
        )?;
        writeln!(f, "clocks: drift {drift}/1000, wall skew {wall_skew} ms")?;
        self.settings.iter().try_for_each(|settings| writeln!(f, "{settings:?}"))?;
        self.workers.iter().try_for_each(|worker| writeln!(f, "{worker:?}"))?;
        self.pollers.iter().try_for_each(|offer| writeln!(f, "{offer:?}"))
    }
}
