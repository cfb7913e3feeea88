//! Reads tasks and jobs through serde.
//!
//! Derived code would not do: a job's entry has a task's fields beside its own, and `#[serde(flatten)]`
//! would lose both the digits of an `input` and the refusal of an unknown field.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use serde::de::{self, Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::field::{self, Fields, MaybeText, OneOrMany, OneOrManyVisitor, Text, entries, names, text, whole};
use crate::files::SourceVisitor;
use crate::limits::JOB_TASKS;
use crate::{Amount, FileSource, JobSpec, Run, StepSpec, TaskSpec, parse_duration};

#[rustfmt::skip]
const STEP_FIELDS: &[&str] = &[
    "needs", "when", "each", "parallel", "may_fail",
    "run", "kind", "input", "env", "workdir", "name", "queue", "tenant", "priority", "delay", "at", "timeout",
    "retries", "backoff", "lost_retries", "exclusive", "key", "serial", "meta", "resources", "labels",
    "limits", "hedge_after", "shell", "stop_grace", "receive", "deadline", "overlap", "if", "files", "keep", "cache",
    "on_failure", "retain", "idle_timeout", "secrets",
];
const TASK_FIELDS: &[&str] = STEP_FIELDS.split_at(5).1;
const JOB_FIELDS: &[&str] = &[
    "name",
    "tenant",
    "key",
    "meta",
    "env",
    "params",
    "serial",
    "overlap",
    "deadline",
    "stop_on_failure",
    "schedule",
    "defaults",
    "tasks",
    "commit",
    "cleanup",
    "on_failure",
    "retain",
    "description",
    "$schema",
    field::EXTENSION,
];

impl<'de> Deserialize<'de> for TaskSpec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Under `#[serde(flatten)]`, naming the fields is what keeps all others from reaching the visitor.
        deserializer
            .deserialize_struct("TaskSpec", TASK_FIELDS, StepVisitor(TASK_FIELDS))
            .map(|step| step.task)
    }
}

impl<'de> Deserialize<'de> for StepSpec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_struct("StepSpec", STEP_FIELDS, StepVisitor(STEP_FIELDS))
    }
}

/// Holds the fields that it accepts.
struct StepVisitor(&'static [&'static str]);

impl<'de> Visitor<'de> for StepVisitor {
    type Value = StepSpec;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a task's fields, such as {\"run\": \"make\"}")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<StepSpec, A::Error> {
        let map = &mut map;
        let mut step = StepSpec::default();
        let task = &mut step.task;
        let mut fields = Fields::new(self.0);
        while let Some(field) = fields.next(map)? {
            match field {
                "needs" => step.needs = names(map)?,
                "when" => step.when = map.next_value::<Option<_>>()?.unwrap_or_default(),
                "each" => step.each = map.next_value()?,
                "parallel" => step.parallel = whole(map)?,
                "may_fail" => step.may_fail = map.next_value()?,
                "if" => task.condition = text(map)?,
                "run" => task.run = map.next_value()?,
                "shell" => task.shell = text(map)?,
                "kind" => task.kind = text(map)?,
                "receive" => task.receive = text(map)?,
                "deadline" => task.deadline = duration(map)?,
                "overlap" => task.overlap = map.next_value()?,
                "input" => task.input = map.next_value()?,
                "env" => task.env = entries::<Text, _, _>(map)?,
                "workdir" => task.workdir = text(map)?,
                "name" => task.name = text(map)?,
                "queue" => task.queue = text(map)?,
                "tenant" => task.tenant = text(map)?,
                "priority" => task.priority = whole(map)?,
                "delay" => task.delay = duration(map)?,
                "at" => task.at = map.next_value()?,
                "timeout" => task.timeout = duration(map)?,
                "stop_grace" => task.stop_grace = duration(map)?,
                "idle_timeout" => task.idle_timeout = duration(map)?,
                "secrets" => task.secrets = names(map)?,
                "retries" => task.retries = whole(map)?,
                "backoff" => task.backoff = duration(map)?,
                "lost_retries" => task.lost_retries = whole(map)?,
                "exclusive" => task.exclusive = map.next_value()?,
                "key" => task.key = text(map)?,
                "serial" => task.serial = text(map)?,
                "meta" => task.meta = entries::<Text, _, _>(map)?,
                "resources" => task.resources = resources(map)?,
                "labels" => task.labels = entries::<Text, _, _>(map)?,
                "limits" => task.limits = names(map)?,
                "hedge_after" => task.hedge_after = duration(map)?,
                "files" => task.files = map.next_value::<Option<Sources>>()?.unwrap_or_default().0,
                "keep" => task.keep = names(map)?,
                "cache" => task.cache = map.next_value()?,
                "on_failure" => task.on_failure = map.next_value()?,
                "retain" => task.retain = duration(map)?,
                _ => return Err(de::Error::unknown_field(field, self.0)),
            }
        }
        Ok(step)
    }
}

pub(super) fn duration<'de, A: MapAccess<'de>>(map: &mut A) -> Result<Option<std::time::Duration>, A::Error> {
    /// Parsing inside `deserialize` puts the field's name in the error's path.
    struct Written(std::time::Duration);

    impl<'de> Deserialize<'de> for Written {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            parse_duration(&Text::deserialize(deserializer)?.0).map(Self).map_err(de::Error::custom)
        }
    }

    Ok(map.next_value::<Option<Written>>()?.map(|written| written.0))
}

fn resources<'de, A: MapAccess<'de>>(map: &mut A) -> Result<BTreeMap<String, Amount>, A::Error> {
    /// The text of an amount. It is checked inside `deserialize`, which puts its name in an error's path.
    struct Written(String);

    impl<'de> Deserialize<'de> for Written {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            let Text(text) = Text::deserialize(deserializer)?;
            text.parse::<Amount>().map(|_| Self(text)).map_err(de::Error::custom)
        }
    }

    let read = |(name, Written(text)): (String, _)| Amount::of_resource(&name, &text).map(|it| (name, it));
    entries::<Written, _, _>(map)?.into_iter().map(read).collect::<Result<_, _>>().map_err(de::Error::custom)
}

/// A task's `files`: a list, or one entry of it.
#[derive(Default)]
struct Sources(Vec<FileSource>);

impl<'de> Deserialize<'de> for Sources {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Sources {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of paths and globs, such as [src/, Makefile]")
    }

    fn visit_str<E: de::Error>(self, path: &str) -> Result<Self, E> {
        SourceVisitor.visit_str(path).map(|source| Self(vec![source]))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self, A::Error> {
        SourceVisitor.visit_map(map).map(|source| Self(vec![source]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, seq: A) -> Result<Self, A::Error> {
        field::elements(seq).map(Self)
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Text::deserialize(deserializer)?.0.parse().map_err(de::Error::custom)
    }
}

impl<'de> Deserialize<'de> for Run {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let visitor = OneOrManyVisitor("a string for the shell, or a list of a program and its arguments");
        Ok(match deserializer.deserialize_any(visitor)? {
            OneOrMany::One(script) => Self::Shell(script),
            OneOrMany::Many(args) => Self::Args(args),
        })
    }
}

impl<'de> Deserialize<'de> for JobSpec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_struct("JobSpec", JOB_FIELDS, JobVisitor)
    }
}

struct JobVisitor;

impl<'de> Visitor<'de> for JobVisitor {
    type Value = JobSpec;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a job's fields, with its tasks under `tasks`")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<JobSpec, A::Error> {
        let map = &mut map;
        let mut job = JobSpec::default();
        let mut fields = Fields::new(JOB_FIELDS);
        while let Some(field) = fields.next(map)? {
            match field {
                "name" => job.name = text(map)?,
                "tenant" => job.tenant = text(map)?,
                "key" => job.key = text(map)?,
                "deadline" => job.deadline = duration(map)?,
                "meta" => job.meta = entries::<Text, _, _>(map)?,
                "env" => job.env = entries::<Text, _, _>(map)?,
                "params" => job.params = entries::<MaybeText, _, _>(map)?,
                "serial" => job.serial = text(map)?,
                "overlap" => job.overlap = map.next_value()?,
                "stop_on_failure" => job.stop_on_failure = map.next_value::<Option<_>>()?.unwrap_or_default(),
                "schedule" => job.schedule = map.next_value()?,
                "defaults" => job.defaults = map.next_value::<Option<_>>()?.unwrap_or_default(),
                "tasks" => job.tasks = map.next_value::<Option<Steps>>()?.unwrap_or_default().0,
                "commit" => job.commit = map.next_value()?,
                "cleanup" => job.cleanup = map.next_value()?,
                "on_failure" => job.on_failure = map.next_value()?,
                "retain" => job.retain = duration(map)?,
                "description" | "$schema" | field::EXTENSION => drop(map.next_value::<IgnoredAny>()?),
                _ => return Err(de::Error::unknown_field(field, JOB_FIELDS)),
            }
        }
        Ok(job)
    }
}

/// A job's `tasks`, in the order written.
#[derive(Default)]
struct Steps(Vec<(String, StepSpec)>);

impl<'de> Deserialize<'de> for Steps {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Steps {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of tasks by name, such as {\"build\": {\"run\": \"make\"}}")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        let mut seen = HashSet::new();
        while let Some(name) = map.next_key::<String>()? {
            if self.0.len() == JOB_TASKS {
                return Err(field::too_many("tasks in a job", JOB_TASKS));
            }
            if !seen.insert(name.clone()) {
                return Err(field::duplicate(&name));
            }
            // A task with no fields of its own can still be complete, through `defaults`.
            self.0.push((name, map.next_value::<Option<_>>()?.unwrap_or_default()));
        }
        Ok(self)
    }
}
