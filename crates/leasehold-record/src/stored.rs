//! The stored forms of a task's spec and of a schedule's job, which are JSON.
//!
//! They look like what users write, and are kept apart from it on purpose. The reader of users' input has
//! bounds and may grow stricter, while whatever has been stored must read back in every later release. So
//! nothing here has a bound, a field that is unknown is ignored, and a new field needs a default.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use leasehold_model::{
    Amount, Cache, Each, FileSource, JobSpec, Json, Overlap, Run, StepSpec, TaskSpec, Timestamp, When,
    optional_duration,
};
use serde::de::{Error as _, MapAccess, Visitor};
use serde::ser::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

type Texts<'a> = Cow<'a, BTreeMap<String, String>>;

/// The stored form of a [`TaskSpec`]. It borrows from the spec that it is made of.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SpecForm<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    run: Option<RunForm<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    input: Option<Cow<'a, Json>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    env: Texts<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    workdir: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    queue: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tenant: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    priority: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none", with = "optional_duration")]
    delay: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none", with = "optional_duration")]
    timeout: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retries: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none", with = "optional_duration")]
    backoff: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lost_retries: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exclusive: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    serial: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    meta: Texts<'a>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    resources: BTreeMap<Cow<'a, str>, AmountForm>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    labels: Texts<'a>,
    #[serde(skip_serializing_if = "<[String]>::is_empty")]
    limits: Cow<'a, [String]>,
    #[serde(skip_serializing_if = "Option::is_none", with = "optional_duration")]
    hedge_after: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    shell: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none", with = "optional_duration")]
    stop_grace: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none", with = "optional_duration")]
    idle_timeout: Option<Duration>,
    #[serde(skip_serializing_if = "<[String]>::is_empty")]
    secrets: Cow<'a, [String]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    receive: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none", with = "optional_duration")]
    deadline: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    overlap: Option<Overlap>,
    #[serde(rename = "if", skip_serializing_if = "Option::is_none")]
    condition: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "<[FileSource]>::is_empty")]
    files: Cow<'a, [FileSource]>,
    #[serde(skip_serializing_if = "<[String]>::is_empty")]
    keep: Cow<'a, [String]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache: Option<Cache>,
    #[serde(skip_serializing_if = "Option::is_none")]
    on_failure: Option<Box<SpecForm<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none", with = "optional_duration")]
    retain: Option<Duration>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    inherits_files: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    declines_keep: bool,
}

impl<'a> SpecForm<'a> {
    /// The form of a spec.
    pub fn of(spec: &'a TaskSpec) -> Self {
        let text = |text: &'a Option<String>| text.as_deref().map(Cow::Borrowed);
        Self {
            run: spec.run.as_ref().map(|run| match run {
                Run::Shell(script) => RunForm::Shell(script.into()),
                Run::Args(args) => RunForm::Args(args.into()),
            }),
            kind: text(&spec.kind),
            input: spec.input.as_ref().map(Cow::Borrowed),
            env: Cow::Borrowed(&spec.env),
            workdir: text(&spec.workdir),
            name: text(&spec.name),
            queue: text(&spec.queue),
            tenant: text(&spec.tenant),
            priority: spec.priority,
            delay: spec.delay,
            at: spec.at,
            timeout: spec.timeout,
            retries: spec.retries,
            backoff: spec.backoff,
            lost_retries: spec.lost_retries,
            exclusive: spec.exclusive,
            key: text(&spec.key),
            serial: text(&spec.serial),
            meta: Cow::Borrowed(&spec.meta),
            resources: spec
                .resources
                .iter()
                .map(|(name, amount)| (name.into(), AmountForm(*amount)))
                .collect(),
            labels: Cow::Borrowed(&spec.labels),
            limits: Cow::Borrowed(&spec.limits),
            hedge_after: spec.hedge_after,
            shell: text(&spec.shell),
            stop_grace: spec.stop_grace,
            idle_timeout: spec.idle_timeout,
            secrets: Cow::Borrowed(&spec.secrets),
            receive: text(&spec.receive),
            deadline: spec.deadline,
            overlap: spec.overlap,
            condition: text(&spec.condition),
            files: Cow::Borrowed(&spec.files),
            keep: Cow::Borrowed(&spec.keep),
            cache: spec.cache,
            on_failure: spec.on_failure.as_deref().map(|task| Box::new(Self::of(task))),
            retain: spec.retain,
            inherits_files: spec.inherits_files,
            declines_keep: spec.declines_keep,
        }
    }

    /// The spec that it stands for.
    pub fn into_spec(self) -> TaskSpec {
        let text = |text: Option<Cow<'_, str>>| text.map(Cow::into_owned);
        let mut spec = TaskSpec::default();
        spec.run = self.run.map(|run| match run {
            RunForm::Shell(script) => Run::Shell(script.into_owned()),
            RunForm::Args(args) => Run::Args(args.into_owned()),
        });
        spec.kind = text(self.kind);
        spec.input = self.input.map(Cow::into_owned);
        spec.env = self.env.into_owned();
        spec.workdir = text(self.workdir);
        spec.name = text(self.name);
        spec.queue = text(self.queue);
        spec.tenant = text(self.tenant);
        spec.priority = self.priority;
        spec.delay = self.delay;
        spec.at = self.at;
        spec.timeout = self.timeout;
        spec.retries = self.retries;
        spec.backoff = self.backoff;
        spec.lost_retries = self.lost_retries;
        spec.exclusive = self.exclusive;
        spec.key = text(self.key);
        spec.serial = text(self.serial);
        spec.meta = self.meta.into_owned();
        spec.resources =
            self.resources.into_iter().map(|(name, amount)| (name.into_owned(), amount.0)).collect();
        spec.labels = self.labels.into_owned();
        spec.limits = self.limits.into_owned();
        spec.hedge_after = self.hedge_after;
        spec.shell = text(self.shell);
        spec.stop_grace = self.stop_grace;
        spec.idle_timeout = self.idle_timeout;
        spec.secrets = self.secrets.into_owned();
        spec.receive = text(self.receive);
        spec.deadline = self.deadline;
        spec.overlap = self.overlap;
        spec.condition = text(self.condition);
        spec.files = self.files.into_owned();
        spec.keep = self.keep.into_owned();
        spec.cache = self.cache;
        spec.on_failure = self.on_failure.map(|task| Box::new(task.into_spec()));
        spec.retain = self.retain;
        spec.inherits_files = self.inherits_files;
        spec.declines_keep = self.declines_keep;
        spec
    }

    /// Its stored bytes.
    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("its maps have strings as keys")
    }
}

/// Reads the stored bytes of a spec.
pub fn decode_spec(bytes: &[u8]) -> serde_json::Result<TaskSpec> {
    serde_json::from_slice(bytes).map(SpecForm::into_spec)
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum RunForm<'a> {
    Shell(Cow<'a, str>),
    Args(Cow<'a, [String]>),
}

/// A decimal number with at most three places, which passes through no floating point.
#[derive(Debug, PartialEq)]
struct AmountForm(Amount);

impl Serialize for AmountForm {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match (self.0.thousandths() / 1000, self.0.thousandths() % 1000) {
            (units, 0) => serializer.serialize_u64(units),
            (units, fraction) => {
                let text = format!("{units}.{fraction:03}").trim_end_matches('0').to_owned();
                RawValue::from_string(text).map_err(S::Error::custom)?.serialize(serializer)
            }
        }
    }
}

impl<'de> Deserialize<'de> for AmountForm {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Box::<RawValue>::deserialize(deserializer)?;
        let (units, fraction) = text.get().split_once('.').unwrap_or((text.get(), ""));
        let exact = format!("{units}{fraction:0<3}").parse().ok().filter(|_| fraction.len() <= 3);
        // Schema 1 wrote fractions as floating point, which may have more places.
        let rounded = || text.get().parse::<f64>().ok().map(|units| (units * 1000.0).round() as u64);
        let thousandths = exact.or_else(rounded).ok_or_else(|| D::Error::custom("an amount is no number"))?;
        Ok(Self(Amount::from_thousandths(thousandths)))
    }
}

/// The stored form of a [`JobSpec`], as a schedule keeps it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct JobForm {
    name: Option<String>,
    tenant: Option<String>,
    meta: BTreeMap<String, String>,
    env: BTreeMap<String, String>,
    #[serde(with = "optional_duration")]
    deadline: Option<Duration>,
    params: BTreeMap<String, Option<String>>,
    serial: Option<String>,
    overlap: Option<Overlap>,
    stop_on_failure: bool,
    defaults: SpecForm<'static>,
    tasks: Entries,
    commit: Option<SpecForm<'static>>,
    cleanup: Option<SpecForm<'static>>,
    on_failure: Option<SpecForm<'static>>,
    #[serde(with = "optional_duration")]
    retain: Option<Duration>,
}

/// The fields that an entry has beside those of its task.
#[derive(Default, Deserialize)]
#[serde(default)]
struct EntryForm {
    needs: Vec<String>,
    when: When,
    each: Option<Json>,
    parallel: Option<u32>,
    may_fail: Option<Json>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum SourceForm {
    From(String),
    With(String),
    Matrix(serde_json::Map<String, serde_json::Value>),
}

impl SourceForm {
    fn into_each(self) -> serde_json::Result<Each> {
        let axis = |(name, values)| Ok((name, serde_json::from_value(values)?));
        Ok(match self {
            Self::From(source) => Each::From(source),
            Self::With(earlier) => Each::With(earlier),
            Self::Matrix(axes) => {
                Each::Matrix(axes.into_iter().map(axis).collect::<serde_json::Result<_>>()?)
            }
        })
    }
}

/// A job's `tasks`, in the order written.
#[derive(Default)]
struct Entries(Vec<(String, StepSpec)>);

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Entries {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("tasks by name")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, entry)) = map.next_entry::<String, Json>()? {
            self.0.push((name, decode_entry(&entry).map_err(A::Error::custom)?));
        }
        Ok(self)
    }
}

/// Reads the text twice, since `#[serde(flatten)]` would lose the digits of an input.
fn decode_entry(entry: &Json) -> serde_json::Result<StepSpec> {
    let EntryForm { needs, when, each, parallel, may_fail } = entry.parse()?;
    let mut step = StepSpec::default();
    (step.needs, step.when, step.task) = (needs, when, decode_spec(entry.as_str().as_bytes())?);
    step.each = match each {
        Some(list) if list.as_str().starts_with('[') => Some(Each::Items(list.parse()?)),
        Some(source) => Some(source.parse::<SourceForm>()?.into_each()?),
        None => None,
    };
    let may_fail = may_fail.map(|written| written.as_str().trim_matches('"').parse()).transpose();
    (step.parallel, step.may_fail) =
        (parallel, may_fail.map_err(<serde_json::Error as serde::de::Error>::custom)?);
    Ok(step)
}

/// Reads the stored text of a schedule's job.
pub(crate) fn decode_job(text: &Json) -> serde_json::Result<JobSpec> {
    let form: JobForm = text.parse()?;
    let mut job = JobSpec::default();
    (job.name, job.tenant, job.meta, job.env) = (form.name, form.tenant, form.meta, form.env);
    (job.defaults, job.tasks, job.deadline) = (form.defaults.into_spec(), form.tasks.0, form.deadline);
    (job.params, job.serial, job.overlap) = (form.params, form.serial, form.overlap);
    job.stop_on_failure = form.stop_on_failure;
    (job.on_failure, job.retain) = (form.on_failure.map(SpecForm::into_spec), form.retain);
    (job.commit, job.cleanup) = (form.commit.map(SpecForm::into_spec), form.cleanup.map(SpecForm::into_spec));
    Ok(job)
}
