//! A schedule that has been checked: what the engine follows and the store keeps.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use leasehold_model::cron::Zone;
use leasehold_model::limits::BATCH_SCHEDULES;
use leasehold_model::mistake::{Mistake, Within, quote};
use leasehold_model::schedule::Timing;
use leasehold_model::{
    JobSpec, Json, Missed, Overlap, Refusal, Schedule, ScheduleChanges, ScheduleSpec, TaskSpec, Timestamp,
    check, optional_duration,
};
use serde::{Deserialize, Serialize};

use crate::plan::Plan;
use crate::stored::{SpecForm, decode_job, decode_spec};

const VERSION: u32 = 1;

/// The name of a schedule, and its new definition or none to remove it.
pub type Change = (String, Option<Arc<Definition>>);

/// What each run of a schedule is.
#[derive(Clone, Debug)]
pub enum Work {
    /// A task.
    Task(Arc<TaskSpec>),
    /// A job.
    Job(Arc<Plan>),
}

/// The stored form, with every default filled in, so that two ways to write one schedule are equal.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Stored {
    version: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    cron: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none", with = "optional_duration")]
    every: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    at: Option<Timestamp>,
    timezone: String,
    overlap: Overlap,
    missed: Missed,
    #[serde(skip_serializing_if = "Option::is_none")]
    task: Option<Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    job: Option<Json>,
}

/// The part of a schedule that only its user changes.
///
/// One that was read from a store may be unusable here, if it names a zone that this machine lacks or
/// was written by a later version. It then has a problem in place of its timing or its work.
#[derive(Debug)]
pub struct Definition {
    stored: Stored,
    timing: Result<Timing, String>,
    /// Read when it is first needed, so that a takeover does not wait for every schedule. It is absent
    /// for a job that is not worth keeping.
    work: OnceLock<Result<Option<Work>, String>>,
    /// Those of its specs that have `files` or `keep`, without their content. One that was read from a store has none.
    with_files: Box<[TaskSpec]>,
}

impl PartialEq for Definition {
    fn eq(&self, other: &Self) -> bool {
        self.stored == other.stored
    }
}

impl Definition {
    /// Reads the stored form.
    pub fn decode(body: &str) -> Self {
        let (stored, timing) = match serde_json::from_str::<Stored>(body) {
            Ok(stored) if stored.version == VERSION => {
                let timing = stored.timing().map_err(problem);
                (stored, timing)
            }
            _ => (Stored::default(), Err("this version cannot read it; upgrade, or add it again".into())),
        };
        Self { stored, timing, work: OnceLock::new(), with_files: Box::default() }
    }

    /// The stored form.
    pub fn encode(&self) -> String {
        serde_json::to_string(&self.stored).expect("strings, times and JSON are always serializable")
    }

    /// Its instants, for an interval that is counted from `origin`.
    pub fn timing(&self, origin: Timestamp) -> Result<Timing, &str> {
        Ok(match self.timing.as_ref().map_err(String::as_str)? {
            Timing::Every(interval, _) => Timing::Every(*interval, origin),
            timing => timing.clone(),
        })
    }

    /// The date in its zone at an instant.
    pub fn date_of(&self, at: Timestamp) -> Option<String> {
        match &self.timing {
            Ok(Timing::Cron(_, zone)) => Some(zone.date(at)),
            _ => Timing::zone(&self.stored.timezone).ok().map(|zone| zone.date(at)),
        }
    }

    /// Whether the two have the same instants.
    pub fn is_timed_like(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.stored, &other.stored);
        (&ours.cron, ours.every, ours.at) == (&theirs.cron, theirs.every, theirs.at)
            && (ours.cron.is_none() || ours.timezone == theirs.timezone)
    }

    /// What each run is.
    pub fn work(&self) -> Result<Work, String> {
        if let Some(kept) = self.work.get().and_then(|work| work.clone().transpose()) {
            return kept;
        }
        let unreadable = |error: serde_json::Error| Mistake::invalid(error.to_string());
        let read = || match (&self.stored.task, &self.stored.job) {
            (Some(task), _) => {
                Ok(Work::Task(Arc::new(decode_spec(task.as_str().as_bytes()).map_err(unreadable)?)))
            }
            (_, Some(job)) => Ok(Work::Job(Arc::new(Plan::resolve(&decode_job(job).map_err(unreadable)?)?))),
            (None, None) => Err(no_work()),
        };
        let work = read().map_err(problem);
        self.work.get_or_init(|| work.clone().map(|work| self.stored.worth_keeping(work)));
        work
    }

    /// The specs in a new definition that have `files` or `keep`.
    pub fn specs_with_files(&self) -> &[TaskSpec] {
        &self.with_files
    }

    /// Roughly the bytes of its stored form.
    pub fn weight(&self) -> usize {
        self.stored.weight()
    }

    /// What it does while its last run is still going.
    pub fn overlap(&self) -> Overlap {
        self.stored.overlap
    }

    /// What it does after an outage.
    pub fn missed(&self) -> Missed {
        self.stored.missed
    }

    /// Its part of the schedule as lists return it.
    pub fn list_view(&self) -> Schedule {
        let Stored { every, at, overlap, missed, .. } = self.stored;
        let (cron, timezone) = (self.stored.cron.clone(), self.stored.timezone.clone());
        let problem = self.timing.as_ref().err().or_else(|| self.work.get()?.as_ref().err()).cloned();
        let mut view = Schedule::default();
        (view.cron, view.every, view.at, view.timezone) = (cron, every, at, timezone);
        (view.overlap, view.missed, view.problem) = (overlap, missed, problem);
        view
    }

    /// Its part of the schedule as the API returns it.
    pub fn view(&self, now: Timestamp) -> Schedule {
        let Stored { task, job, timezone, .. } = &self.stored;
        let warnings = match &self.timing {
            Ok(Timing::Cron(cron, zone)) => cron.clock_warnings(zone, now),
            Ok(Timing::Every(interval, _)) if interval.as_millis().is_multiple_of(86_400_000) => {
                Vec::from_iter(timezone.parse().ok().and_then(|zone| drift_warning(&zone, now)))
            }
            _ => Vec::new(),
        };
        let mut view = self.list_view();
        (view.warnings, view.task, view.job) = (warnings, task.clone(), job.clone());
        view
    }
}

fn drift_warning(zone: &Zone, now: Timestamp) -> Option<String> {
    Some(format!(
        "an interval ignores clock changes, so from {} its time of day in {} shifts; cron would keep it",
        zone.show(zone.next_change(now)?),
        zone.name()
    ))
}

fn problem(mistake: Mistake) -> String {
    Refusal::from(mistake).message
}

fn no_work() -> Mistake {
    Mistake::invalid("a schedule needs either `task` or `job`")
}

impl Stored {
    fn weight(&self) -> usize {
        let texts = self.task.iter().chain(&self.job).map(Json::as_str).chain(self.cron.as_deref());
        100 + texts.map(str::len).sum::<usize>()
    }

    /// A plan of many small steps takes dozens of times its text, and to read it for each run costs no
    /// more than to make that run's tasks. One that is mostly large values is kept.
    fn worth_keeping(&self, work: Work) -> Option<Work> {
        match &work {
            Work::Job(plan) if plan.weight() > 3 * self.weight() => None,
            _ => Some(work),
        }
    }

    fn timing(&self) -> Result<Timing, Mistake> {
        Timing::of(self.cron.as_deref(), self.every, self.at, &self.timezone)
    }
}

impl Definition {
    /// Checks every rule and limit of a schedule. Its runs get its tenant, and its name if they have none.
    pub fn new(spec: ScheduleSpec, tenant: &str, name: &str) -> Result<Self, Refusal> {
        check::name(tenant).within("tenant")?;
        schedule_name(name).within("name")?;
        Ok(define(spec, tenant, name)?)
    }

    /// Checks every schedule, and returns one change for each name.
    pub fn changes(asked: ScheduleChanges, tenant: &str) -> Result<Vec<Change>, Refusal> {
        check::name(tenant).within("tenant")?;
        if asked.set.len() + asked.remove.len() > BATCH_SCHEDULES {
            let cause = format!("one request changes at most {BATCH_SCHEDULES} schedules; split it");
            return Err(Mistake::too_large(cause).into());
        }
        let mut changes = Vec::new();
        for name in BTreeSet::from_iter(asked.remove) {
            if asked.set.contains_key(&name) {
                let cause = format!("{} is under `set` too; leave out one of them", quote(&name));
                return Err(Mistake::invalid(cause).within("remove").into());
            }
            changes.push((name, None));
        }
        for (name, spec) in asked.set {
            let definition = schedule_name(&name).and_then(|()| define(spec, tenant, &name));
            let definition = definition.within(name.as_str()).within("set")?;
            changes.push((name, Some(Arc::new(definition))));
        }
        Ok(changes)
    }
}

fn schedule_name(name: &str) -> Result<(), Mistake> {
    if matches!(name, "." | "..") {
        return Err(Mistake::invalid(format!("{} cannot stand in a URL; choose another", quote(name))));
    }
    check::name(name)
}

fn define(spec: ScheduleSpec, tenant: &str, name: &str) -> Result<Definition, Mistake> {
    let mut stored = Stored {
        version: VERSION,
        cron: spec.cron.map(|text| text.split_whitespace().collect::<Vec<_>>().join(" ")),
        every: spec.every,
        at: spec.at,
        timezone: Timing::zone(spec.timezone.as_deref().unwrap_or("UTC"))?.name().into(),
        overlap: spec.overlap.unwrap_or_default(),
        missed: spec.missed.unwrap_or_default(),
        task: None,
        job: None,
    };
    let timing = stored.timing()?;
    let work = match (spec.task, spec.job) {
        (Some(mut task), None) => {
            task.name.get_or_insert_with(|| name.into());
            task.on_failure = task.on_failure.or(spec.on_failure.map(Box::new));
            task.retain = task.retain.or(spec.retain);
            adopt(&mut task.tenant, task.key.as_deref(), tenant).within("task")?;
            no_fixed_start(&task)
                .and_then(|()| check::outside_jobs(&task))
                .and_then(|()| check::task(&task))
                .within("task")?;
            stored.task = Some(as_json(&SpecForm::of(&task)));
            Work::Task(Arc::new(task))
        }
        (None, Some(mut job)) => {
            job.name.get_or_insert_with(|| name.into());
            job.schedule = None;
            (job.on_failure, job.retain) = (job.on_failure.or(spec.on_failure), job.retain.or(spec.retain));
            adopt(&mut job.tenant, job.key.as_deref(), tenant).within("job")?;
            let plan = plan(&job).within("job")?;
            stored.job = Some(as_json(&job));
            Work::Job(Arc::new(plan))
        }
        _ => return Err(no_work()),
    };
    let specs = match &work {
        Work::Task(task) => vec![&**task],
        Work::Job(plan) => plan.specs().collect(),
    };
    let with_files =
        specs.into_iter().filter(|spec| spec.has_folder()).map(TaskSpec::without_content).collect();
    let work = OnceLock::from(Ok(stored.worth_keeping(work)));
    Ok(Definition { stored, timing: Ok(timing), work, with_files })
}

fn as_json(spec: &impl Serialize) -> Json {
    Json::from_value(spec).expect("a spec is always serializable")
}

fn plan(job: &JobSpec) -> Result<Plan, Mistake> {
    let plan = Plan::resolve(job)?;
    for (step, content) in plan.outline.steps.iter().zip(&plan.contents) {
        let inherits_start = content.own.delay.is_none() && content.own.at.is_none();
        no_fixed_start(if inherits_start { &plan.defaults } else { &content.own })
            .within(step.name.as_str())?;
    }
    Ok(plan)
}

/// Gives a task or a job its schedule's tenant.
fn adopt(own: &mut Option<String>, key: Option<&str>, tenant: &str) -> Result<(), Mistake> {
    if key.is_some() {
        let cause =
            "it would make every run a duplicate of the first; remove it: each instant fires once anyway";
        return Err(Mistake::invalid(cause).within("key"));
    }
    if own.get_or_insert_with(|| tenant.into()) != tenant {
        let cause = format!("runs belong to their schedule's tenant, which is {}", quote(tenant));
        return Err(Mistake::invalid(cause).within("tenant"));
    }
    Ok(())
}

fn no_fixed_start(task: &TaskSpec) -> Result<(), Mistake> {
    let cause = "the schedule says when each run starts; to start later than its instant, use `delay`";
    if task.at.is_some() { Err(Mistake::invalid(cause).within("at")) } else { Ok(()) }
}
