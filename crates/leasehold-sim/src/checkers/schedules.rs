//! Every instant of a schedule is accounted for, once and on time, and only a run that is going blocks one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use leasehold_engine::{Input, Request, ScheduleKey};
use leasehold_model::{Overlap, Timestamp};

use super::history::Intent;
use super::{Checker, SLACK, Verdict, View};
use crate::actors::true_wall;
use crate::facts::{Commit, Fact};
use crate::marks::{Mark, Marks};
use crate::store::ScheduleRow;

#[derive(Default)]
pub struct Schedules {
    /// Each as the last batch left it.
    known: BTreeMap<ScheduleKey, Known>,
    /// Those that a user has asked to remove. A late copy of an add brings one back without its runs.
    removed: BTreeSet<ScheduleKey>,
    /// Since when each has had an instant that waits, and no run. That lasts until the next commit.
    idle_since: BTreeMap<ScheduleKey, Duration>,
}

struct Known {
    row: ScheduleRow,
    triggers: u64,
    runs: BTreeSet<String>,
    /// The instants of its present timing that have a run.
    fired: BTreeSet<Timestamp>,
}

impl Known {
    fn read(view: &View, key: &ScheduleKey, row: ScheduleRow) -> Self {
        let requests = view.store().requests.keys();
        let triggers = requests.filter(|it| it.id.split('/').next() == Some(&key.name)).count() as u64;
        let runs = view.store().runs_of(&key.name).map(|run| run.id).collect();
        Self { row, triggers, runs, fired: BTreeSet::new() }
    }

    fn accounted_for(&self) -> u64 {
        self.row.started + self.row.skipped + self.row.missed + self.row.waiting
    }
}

/// Compares a schedule before and after a batch that has left its timing alone.
fn check_step(view: &View, name: &str, before: &Known, after: &mut Known) -> Verdict {
    let (old, new) = (&before.row, &after.row);
    ensure!(new.position >= old.position, "{name} went back from {} to {}", old.position, new.position);
    let (passed, triggers) = (new.timing.count(old.position, new.position), after.triggers - before.triggers);
    ensure!(
        after.accounted_for() == before.accounted_for() + passed + triggers,
        "{name} accounted for {} and now {}, after {passed} instants and {triggers} triggers",
        before.accounted_for(),
        after.accounted_for()
    );
    let made: Vec<_> = view.store().runs_of(name).filter(|run| !before.runs.contains(&run.id)).collect();
    ensure!(old.started + made.len() as u64 == new.started, "{name} miscounts its {} new runs", made.len());

    let is_stable = !view.history.is_under_way(Intent::ChangeSchedule);
    for run in made {
        let (id, at) = (&run.id, run.firing.at);
        if new.timing.next(Timestamp::from_millis(at.as_millis() - 1)) == Some(at) {
            ensure!(after.fired.insert(at), "{name} fired twice for {at}, the second time as {id}");
            ensure!(at <= new.position, "{name} fired for {at}, and has come only to {}", new.position);
            ensure!(!(is_stable && old.paused), "{name} started {id} while it was paused");
        } else {
            ensure!(after.triggers > 0, "{name} started {id} for {at}, which is not one of its instants");
        }
        let may_overlap = !is_stable || new.overlap == Overlap::Allow || view.history.has_retry_under_way();
        ensure!(
            may_overlap || !run.is_going || new.going.len() == 1,
            "{name} started {id} beside {:?}",
            new.going
        );
    }
    Ok(())
}

impl Checker for Schedules {
    fn committed(&mut self, view: &View, commit: &Commit, marks: &mut Marks) -> Verdict {
        let mut known = std::mem::take(&mut self.known);
        for (key, row) in view.store().schedules() {
            let name = &*key.name;
            let going: BTreeSet<_> =
                view.store().runs_of(name).filter(|run| run.is_going).map(|run| run.id).collect();
            let listed = BTreeSet::from_iter(row.going.iter().cloned());
            let is_right =
                if self.removed.contains(&key) { listed.is_subset(&going) } else { listed == going };
            ensure!(is_right, "{name} has {listed:?} down as going, and in truth {going:?} are");

            let mut after = Known::read(view, &key, row);
            if let Some(mut before) = known.remove(&key).filter(|before| after.row.goes_on_from(&before.row))
            {
                after.fired = std::mem::take(&mut before.fired);
                check_step(view, name, &before, &mut after)?;
                let (old, new) = (&before.row, &after.row);
                marks.hit_if(new.started > old.started, Mark::ScheduleFired);
                marks.hit_if(new.missed > old.missed, Mark::InstantMissed);
                marks.hit_if(new.started > old.started && old.waiting > 0, Mark::InstantWaitedForRun);
                marks.hit_if(
                    new.skipped > old.skipped && !commit.provenance.reloaded,
                    Mark::SkippedWhileReloading,
                );
            }
            self.known.insert(key, after);
        }
        Ok(())
    }

    fn observe(&mut self, _: &View, fact: &Fact, _: &mut Marks) -> Verdict {
        match fact {
            Fact::Heard(_, Input::Request(_, Request::RemoveSchedule(key))) => {
                _ = self.removed.insert(key.clone())
            }
            Fact::Heard(_, Input::Request(_, Request::ChangeSchedules(changes))) => {
                self.removed.extend(changes.iter().map(|(key, _)| key.clone()));
            }
            _ => {}
        }
        Ok(())
    }

    fn inspect(&mut self, view: &View, _: &mut Marks) -> Verdict {
        if view.now() < view.steady_since() + SLACK {
            self.idle_since.clear();
            return Ok(());
        }
        let skew = Duration::from_millis(view.env.scene.wall_skew.unsigned_abs());
        for (key, Known { row, .. }) in &self.known {
            let next = row.timing.next(row.position).filter(|_| !row.paused);
            let late = next.map_or(Duration::ZERO, |next| true_wall(view.now()).since(next));
            ensure!(late <= SLACK + skew, "{} is {late:?} late for {next:?}", key.name);
            if row.waiting == 0 || !row.going.is_empty() {
                self.idle_since.remove(key);
                continue;
            }
            let since = *self.idle_since.entry(key.clone()).or_insert(view.now());
            ensure!(view.now() < since + SLACK, "an instant of {} waits for nothing", key.name);
        }
        Ok(())
    }
}
