//! What goes wrong, and when. Each seed allows only some sorts of fault, so that the rest do not mask them.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::actors::{Death, Step, Trap};
use crate::cluster::Cluster;
use crate::dice::Dice;
use crate::env::{Cue, Event, Party, trace};
use crate::network::RETRANSMIT;
use crate::store::Mishap;

/// Well within the shortest reconnect grace.
const RUSH: Duration = Duration::from_secs(7);
/// Within the shortest disconnect grace, by the time that a dial takes and the drift of two clocks.
const PROXY_AWAY: Duration = Duration::from_millis(1600);
/// A proxy's absence uses up nearly all of the grace, so no other fault comes within this of it.
const CALM: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug)]
enum Fault {
    ServerCrash,
    ServerCrashAround(Step),
    ServerStop,
    ServerFreeze,
    ServerPowerLoss,
    WallClockJump,
    StoreOutage,
    StoreOutOfReach,
    StoreSlow,
    Store(Mishap),
    ConnectionReset,
    ConnectionSilent,
    /// A crash, after which hellos are read late and answered later.
    ServerCrashAndRush,
    /// A crash, while a worker is told to drain.
    ServerCrashAndDrain,
    SlowLink,
    ProxyAway,
    WorkerBroken,
    /// SIGHUP.
    WorkerUpgrade,

    ConnectionHalfOpen,
    ServerCutOff,
    ClientCutOff,
    WorkerCutOff,
    WorkerFreeze,
    WorkerDeath(Death),
    WorkerReplaced,
    WorkerSignalled,
    WorkerDiskFull,
    GrantMislaid,
}

/// Faults that must cost no running task its lease.
const OUTAGES: &[Fault] = &[
    Fault::WorkerUpgrade,
    Fault::ServerCrash,
    Fault::ServerCrashAround(Step::BeforeCommit),
    Fault::ServerCrashAround(Step::DuringCommit),
    Fault::ServerCrashAround(Step::AfterCommit),
    Fault::ServerCrashAround(Step::AmidReplies),
    Fault::ServerStop,
    Fault::ServerFreeze,
    Fault::ServerPowerLoss,
    Fault::WallClockJump,
    Fault::StoreOutage,
    Fault::StoreOutOfReach,
    Fault::StoreSlow,
    Fault::Store(Mishap::CommitRefused),
    Fault::Store(Mishap::ReplyLost),
    Fault::Store(Mishap::CommitDelayed),
    Fault::Store(Mishap::ReadFails),
    Fault::ConnectionReset,
    Fault::ConnectionSilent,
    Fault::ServerCrashAndRush,
    Fault::ServerCrashAndDrain,
    Fault::SlowLink,
    Fault::ProxyAway,
    Fault::WorkerBroken,
];

const LOSSES: &[Fault] = &[
    Fault::ConnectionHalfOpen,
    Fault::ServerCutOff,
    Fault::ClientCutOff,
    Fault::WorkerCutOff,
    Fault::WorkerFreeze,
    Fault::WorkerDeath(Death::Killed),
    Fault::WorkerDeath(Death::KilledWithKeeper),
    Fault::WorkerDeath(Death::PowerLost),
    Fault::WorkerReplaced,
    Fault::WorkerSignalled,
    Fault::WorkerDiskFull,
    Fault::GrantMislaid,
];

/// When the faults so far end, for the checkers to judge by.
#[derive(Default)]
pub struct Troubles {
    /// Of the servers and the store.
    pub scheduler: Duration,
    /// Those that can keep a worker from being heard.
    cut_off: BTreeMap<Party, Duration>,
    servers_cut_off: Duration,
    /// Those that only make a worker dial again.
    redialling: Duration,
    calm_until: Duration,
}

impl Troubles {
    /// Until when this worker had an excuse for not being heard.
    pub fn unheard_until(&self, worker: Party) -> Duration {
        self.servers_cut_off.max(self.cut_off.get(&worker).copied().unwrap_or_default())
    }

    /// Until when anything could come between this worker and the scheduler.
    pub fn disturbed_until(&self, worker: Party) -> Duration {
        self.unheard_until(worker).max(self.scheduler).max(self.redialling)
    }

    fn note_cut_off(&mut self, party: Party, until: Duration) {
        match party {
            Party::Server(_) => extend(&mut self.servers_cut_off, until),
            _ => extend(self.cut_off.entry(party.machine()).or_default(), until),
        }
    }
}

fn extend(known: &mut Duration, until: Duration) {
    *known = until.max(*known);
}

#[derive(Debug)]
pub struct Faults {
    allowed: Vec<Fault>,
    longest_gap: Duration,
    longest_millis: u64,
}

impl Faults {
    pub fn draw(dice: &mut Dice) -> Self {
        let mut allowed = Vec::new();
        for sort in [OUTAGES, LOSSES] {
            let percent = dice.pick(&[0, 15, 40, 100]);
            allowed.extend(sort.iter().filter(|_| dice.percent(percent)));
        }
        Self {
            allowed,
            longest_gap: dice.span(1000..=30_000),
            longest_millis: dice.pick(&[3000, 15_000, 50_000]),
        }
    }

    /// Handles an [`Event::Fault`].
    pub fn strike(&self, cluster: &mut Cluster) {
        let env = &mut cluster.env;
        if !env.is_stormy() || self.allowed.is_empty() {
            return;
        }
        // Some faults come hard on the heels of the last, and meet its recovery.
        let gap =
            if env.dice.percent(25) { env.dice.span(1..=1000) } else { env.dice.up_to(self.longest_gap) };
        env.schedule(env.now + gap, Event::Fault);
        self.strike_once(cluster);
    }

    pub fn strike_once(&self, cluster: &mut Cluster) {
        let env = &mut cluster.env;
        if !env.is_stormy() || self.allowed.is_empty() || env.now < cluster.troubles.calm_until {
            return;
        }
        let fault = env.dice.pick(&self.allowed);
        let shortest = if env.dice.percent(50) { 10 } else { self.longest_millis / 4 };
        let length = env.dice.span(shortest..=self.longest_millis);
        inject(cluster, fault, length);
    }
}

fn inject(cluster: &mut Cluster, fault: Fault, length: Duration) {
    let Cluster { env, service, servers, workers, pollers, clients, troubles } = cluster;
    let until = env.now + length;
    let seated = (0..servers.len()).find(|&it| Some(Party::Server(it).to_string()) == service.store.seat.url);
    let server = seated.filter(|_| env.dice.percent(60)).unwrap_or_else(|| env.dice.index(servers.len()));
    let worker = env.dice.index(workers.len());
    let poller = (!pollers.is_empty() && env.dice.percent(25)).then(|| env.dice.index(pollers.len()));
    let either = poller.map_or(Party::Worker(worker), Party::Poller);
    let connection = env.dice.choose(env.network.callers());

    let victim = match fault {
        Fault::ConnectionReset | Fault::ConnectionSilent | Fault::ConnectionHalfOpen => {
            let Some((_, caller)) = connection else { return };
            caller
        }
        Fault::ClientCutOff => Party::Client(env.dice.index(clients.len())),
        Fault::WorkerCutOff | Fault::WorkerFreeze | Fault::WorkerDeath(_) => either,
        Fault::ServerCrashAndRush if !servers[server].is_serving(service.store.seat.epoch) => return,
        Fault::ProxyAway
            if !workers[worker].is_working()
                || env.now < troubles.disturbed_until(Party::Worker(worker)) + CALM * 4 =>
        {
            return;
        }
        Fault::SlowLink
        | Fault::ProxyAway
        | Fault::WorkerBroken
        | Fault::WorkerReplaced
        | Fault::WorkerSignalled
        | Fault::WorkerDiskFull
        | Fault::GrantMislaid => Party::Worker(worker),
        _ => Party::Server(server),
    };
    trace!(env, "FAULT", "{fault:?} at {victim}, for {length:?}");
    match fault {
        Fault::ServerCrash => servers[server].crash(env, length),
        Fault::ServerCrashAndRush => {
            servers[server].crash(env, length.min(RUSH / 7));
            env.network.rush_until = env.now + RUSH;
            extend(&mut troubles.redialling, env.now + RUSH);
        }
        Fault::ServerCrashAndDrain => {
            servers[server].crash(env, length);
            env.cue(Party::Worker(worker), Duration::ZERO, Cue::Terminate);
        }
        Fault::SlowLink => env.network.slow.load(victim, until),
        Fault::ProxyAway => {
            let ends: Vec<_> = env.network.callers().filter(|&(_, caller)| caller == victim).collect();
            ends.into_iter().for_each(|(end, _)| env.sever(end, true, true));
            env.network.proxy_away_until.insert(victim, env.now + length.min(PROXY_AWAY));
            troubles.calm_until = env.now + CALM;
            extend(&mut troubles.redialling, env.now + PROXY_AWAY);
        }
        Fault::WorkerBroken => workers[worker].broken_until = until,
        Fault::WorkerUpgrade => env.cue(Party::Worker(worker), Duration::ZERO, Cue::Upgrade),
        Fault::ServerCrashAround(step) => servers[server].trap = Some(Trap { step, downtime: length }),
        Fault::ServerStop | Fault::WorkerSignalled => {
            env.cue(victim, Duration::ZERO, Cue::Terminate);
            if env.dice.percent(50) {
                env.cue(victim, length / 4, Cue::Terminate);
            }
        }
        Fault::ServerFreeze | Fault::WorkerFreeze => {
            extend(env.frozen_until.entry(victim).or_default(), until)
        }
        Fault::ServerPowerLoss => {
            env.network.cut_off(victim, true, true, until);
            servers[server].crash(env, length + RETRANSMIT);
        }
        Fault::WallClockJump => {
            servers[server].wall_skew = env.dice.roll(-env.scene.wall_skew..=env.scene.wall_skew)
        }
        Fault::StoreOutage | Fault::StoreOutOfReach => {
            let hangs = env.dice.percent(50);
            let cut = (0..servers.len()).filter(|&it| it == server || matches!(fault, Fault::StoreOutage));
            service.away.extend(cut.map(|server| (server, (until, hangs))));
        }
        Fault::StoreSlow => service.slow = (until, env.dice.span(50..=1500)),
        Fault::Store(mishap) => service.mishap = Some(mishap),
        Fault::ConnectionReset | Fault::ConnectionSilent | Fault::ConnectionHalfOpen => {
            let tell_caller = matches!(fault, Fault::ConnectionReset);
            let tell_server = match fault {
                Fault::ConnectionReset => env.dice.percent(70),
                _ => matches!(fault, Fault::ConnectionHalfOpen),
            };
            connection.into_iter().for_each(|(end, _)| env.sever(end, tell_caller, tell_server));
            // What still trickles in over a slow link hides the silence from a worker, and may cost it its leases.
            for worker in (0..workers.len()).map(Party::Worker).filter(|_| !tell_caller) {
                let until = env.network.drained_at(worker);
                if until > env.now {
                    troubles.note_cut_off(worker, until);
                }
            }
        }
        Fault::ServerCutOff | Fault::ClientCutOff | Fault::WorkerCutOff => {
            let (outgoing, incoming) =
                env.dice.pick(&[(true, true), (true, true), (true, false), (false, true)]);
            env.network.cut_off(victim, outgoing, incoming, until);
        }
        Fault::WorkerDeath(death) => {
            if death == Death::PowerLost {
                env.network.cut_off(victim, true, true, until);
            }
            match poller {
                Some(poller) => pollers[poller].die(env, length),
                None => workers[worker].die(env, death, length),
            }
        }
        Fault::WorkerReplaced => {
            workers[worker].die(env, Death::PowerLost, length);
            workers[worker].replace(env);
        }
        Fault::WorkerDiskFull => workers[worker].disk_full_until = until,
        Fault::GrantMislaid => workers[worker].mislays_grant = true,
    }

    match fault {
        Fault::ServerFreeze | Fault::ServerPowerLoss | Fault::StoreOutage | Fault::StoreOutOfReach => {
            extend(&mut troubles.scheduler, until + RETRANSMIT);
        }
        // A call that begins at the last moment is still slow.
        Fault::StoreSlow => extend(&mut troubles.scheduler, until + service.slow.1 * 2),
        Fault::ServerCrash
        | Fault::ServerCrashAndDrain
        | Fault::ServerStop
        | Fault::ConnectionReset
        | Fault::ConnectionSilent => {
            extend(&mut troubles.redialling, env.now);
        }
        Fault::ConnectionHalfOpen => troubles.note_cut_off(victim, env.now),
        Fault::ServerCutOff
        | Fault::WorkerCutOff
        | Fault::WorkerFreeze
        | Fault::WorkerDeath(Death::PowerLost) => {
            troubles.note_cut_off(victim, until + RETRANSMIT);
        }
        _ => {}
    }
}
