//! Schedules and their runs, read from what is stored.

use leasehold_engine::ScheduleKey;
use leasehold_model::schedule::Timing;
use leasehold_model::{Overlap, Timestamp};
use leasehold_record::schedule::Definition;
use leasehold_record::{EntryKind, Firing};
use serde_json::Value;

use super::Store;

pub struct ScheduleRow {
    definition: Definition,
    pub timing: Timing,
    pub overlap: Overlap,
    /// It changes only when the schedule is made anew or its timing is changed.
    origin: Timestamp,
    pub position: Timestamp,
    pub paused: bool,
    /// The ids of the runs that it has down as going.
    pub going: Vec<String>,
    pub waiting: u64,
    pub started: u64,
    pub skipped: u64,
    pub missed: u64,
    pub backfill: Option<BackfillRow>,
}

pub struct BackfillRow {
    pub from: Timestamp,
    pub to: Timestamp,
    /// It says that every instant up to this has had its run.
    pub position: Timestamp,
    pub parallel: u64,
    pub left: u64,
    pub is_stopped: bool,
    pub going: Vec<String>,
}

impl BackfillRow {
    fn read(state: &Value) -> Option<Self> {
        let time = |field: &str| state[field].as_str()?.parse().ok();
        Some(Self {
            from: time("from")?,
            to: time("to")?,
            position: time("position")?,
            parallel: state["parallel"].as_u64()?,
            left: state["left"].as_u64()?,
            is_stopped: state["stopped"].as_bool()?,
            going: ids_of_runs(state)?,
        })
    }
}

fn ids_of_runs(state: &Value) -> Option<Vec<String>> {
    state["runs"].as_array()?.iter().map(|run| run[0].as_str().map(String::from)).collect()
}

/// A task or a job that a schedule has started.
pub struct ScheduledRun<'a> {
    pub id: String,
    pub firing: &'a Firing,
    pub is_going: bool,
}

impl ScheduleRow {
    fn read(definition: &str, state: &str) -> Option<Self> {
        let (definition, state) = (Definition::decode(definition), state.parse::<Value>().ok()?);
        let time = |field: &str| state[field].as_str()?.parse().ok();
        let count = |field: &str| state["counts"][field].as_u64();
        Some(Self {
            timing: definition.timing(time("origin")?).ok()?,
            overlap: definition.overlap(),
            origin: time("origin")?,
            position: time("position")?,
            paused: state["paused"].as_bool()?,
            going: ids_of_runs(&state)?,
            waiting: state["waiting"].as_array()?.len() as u64,
            started: count("started")?,
            skipped: count("skipped")?,
            missed: count("missed")?,
            backfill: BackfillRow::read(&state["backfill"]),
            definition,
        })
    }

    /// Whether it is the same schedule, with the same timing. A change in the millisecond of the last leaves the origin as it is.
    pub fn goes_on_from(&self, before: &Self) -> bool {
        self.origin == before.origin && self.definition.is_timed_like(&before.definition)
    }
}

impl Store {
    pub fn schedules(&self) -> impl Iterator<Item = (ScheduleKey, ScheduleRow)> {
        let definitions = self.entries.iter().filter(|((kind, _), _)| *kind == EntryKind::Schedule);
        definitions.map(|((_, name), definition)| {
            let state = self.entries.get(&(EntryKind::ScheduleState, name.clone()));
            let row = state.and_then(|state| ScheduleRow::read(definition, state));
            let (tenant, name) = name.split_once('\t').expect("an entry names a tenant and a schedule");
            (ScheduleKey::new(tenant, name), row.expect("a schedule is stored with its state"))
        })
    }

    /// The regular runs of a schedule. Workloads give each schedule a name of its own.
    pub fn runs_of<'a>(&'a self, name: &'a str) -> impl Iterator<Item = ScheduledRun<'a>> {
        self.runs(name, false)
    }

    pub fn backfilled_runs_of<'a>(&'a self, name: &'a str) -> impl Iterator<Item = ScheduledRun<'a>> {
        self.runs(name, true)
    }

    fn runs<'a>(&'a self, name: &'a str, is_backfill: bool) -> impl Iterator<Item = ScheduledRun<'a>> {
        let of_it = move |firing: &&Firing| firing.schedule == name && firing.is_backfill == is_backfill;
        let tasks = self.tasks.values().filter(|row| row.job().is_none()).filter_map(move |row| {
            let firing = row.record.origin.firing.as_deref().filter(of_it)?;
            Some(ScheduledRun {
                id: row.id().to_string(),
                firing,
                is_going: !row.progress.state.is_final() || row.progress.open_attempts().next().is_some(),
            })
        });
        tasks.chain(self.jobs.values().filter_map(move |row| {
            let firing = row.record.firing.as_deref().filter(of_it)?;
            Some(ScheduledRun {
                id: row.record.id.to_string(),
                firing,
                is_going: !row.progress.state.is_final(),
            })
        }))
    }
}
