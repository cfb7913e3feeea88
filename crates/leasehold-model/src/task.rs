//! What a user says about a task.

mod amount;
mod build;

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use self::amount::Amount;
use crate::id::serde_as_text;
#[cfg(feature = "schema")]
use crate::schema::{FileSources, Names, Span, TaskOverlap, Text};
use crate::time::optional_duration;
use crate::{Cache, FileSource, Json, Overlap, Timestamp, format_duration, parse_duration};

/// A unit of work: a command, a `kind` with an input for a handler, or an approval.
///
/// A field that is `None` or empty takes its default.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(deny_unknown_fields))]
#[non_exhaustive]
pub struct TaskSpec {
    /// The command to run. A task has either this or a `kind`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<Run>,
    /// The program that runs a script in `run`, with its options: `bash -euo pipefail`. By default, `sh`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<Text>"))]
    pub shell: Option<String>,
    /// In a job, a script that runs before `run`. If it exits with 1, the task is left out, and what needs it goes on.
    #[serde(rename = "if", skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<Text>"))]
    pub condition: Option<String>,
    /// The name of a handler. Only workers that have it get the task.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<Text>"))]
    pub kind: Option<String>,
    /// Makes it an approval, which needs no worker: it waits for a message with this topic, and that is its output.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<Text>"))]
    pub receive: Option<String>,
    /// Any JSON, for the handler or the command.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<Json>,
    /// Variables added to a command's environment.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[cfg_attr(feature = "schema", schemars(with = "BTreeMap<String, Text>"))]
    pub env: BTreeMap<String, String>,
    /// The folder that a command runs in. By default, the worker's, or the task's own if it has files.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<Text>"))]
    pub workdir: Option<String>,
    /// A label.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<Text>"))]
    pub name: Option<String>,
    /// Where it waits. By default, `default`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<Text>"))]
    pub queue: Option<String>,
    /// Whose share of the fleet it uses. By default, `default`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<Text>"))]
    pub tenant: Option<String>,
    /// Higher goes first, within a tenant. By default, 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<i32>,
    /// It does not start until this long after it was submitted.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "optional_duration")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<Span>"))]
    pub delay: Option<Duration>,
    /// It does not start before this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<Timestamp>,
    /// How long one attempt may run before it is stopped and counts as a failure.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "optional_duration")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<Span>"))]
    pub timeout: Option<Duration>,
    /// It fails if it is not final this long after it was submitted or retried, waiting included.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "optional_duration")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<Span>"))]
    pub deadline: Option<Duration>,
    /// How long an attempt has to end once it is told to stop. By default, 5 s.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "optional_duration")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<Span>"))]
    pub stop_grace: Option<Duration>,
    /// Fails an attempt that has printed, saved and reported nothing for this long.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "optional_duration")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<Span>"))]
    pub idle_timeout: Option<Duration>,
    /// The names of files in the worker's `--secrets`, whose values it gets. Only a worker that has them all runs it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    /// Reruns after a failure. By default, 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retries: Option<u32>,
    /// The pause before the first rerun. It doubles, with jitter, up to an hour. By default, 1 s.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "optional_duration")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<Span>"))]
    pub backoff: Option<Duration>,
    /// Reruns after a lost attempt. 0 means at most once. By default, 5.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost_retries: Option<u32>,
    /// Whether two attempts must never overlap, even in a partition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exclusive: Option<bool>,
    /// While a task of this tenant with this key is retained, submitting again returns that task.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<Text>"))]
    pub key: Option<String>,
    /// A tenant's tasks with the same value run one at a time, in order of submission.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<Text>"))]
    pub serial: Option<String>,
    /// What it does about unfinished tasks with its `serial` value: `queue` behind them, which is the default,
    /// `replace` them, or `skip` itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<TaskOverlap>"))]
    pub overlap: Option<Overlap>,
    /// Strings of the user's own, returned with the task.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[cfg_attr(feature = "schema", schemars(with = "BTreeMap<String, Text>"))]
    pub meta: BTreeMap<String, String>,
    /// What a worker must have free. It is counted, not enforced.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub resources: BTreeMap<String, Amount>,
    /// Labels that a worker must have.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[cfg_attr(feature = "schema", schemars(with = "BTreeMap<String, Text>"))]
    pub labels: BTreeMap<String, String>,
    /// The fleet-wide limits that it counts against.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(feature = "schema", schemars(with = "Names"))]
    pub limits: Vec<String>,
    /// After this long a second attempt starts on another worker, and the first success wins.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "optional_duration")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<Span>"))]
    pub hedge_after: Option<Duration>,
    /// Paths and globs, relative to the job file, that are copied at submit. It then runs in a fresh folder with them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(feature = "schema", schemars(with = "FileSources"))]
    pub files: Vec<FileSource>,
    /// Paths and globs of what it leaves in its folder. They are stored, and given to the tasks that need it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(feature = "schema", schemars(with = "Names"))]
    pub keep: Vec<String>,
    /// With `true`, it succeeds without running if an earlier task with the same command, values and files has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache: Option<Cache>,
    /// A task that is made when this one has failed for good. Its input is the error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_failure: Option<Box<TaskSpec>>,
    /// How long it is kept once it is final, in place of the server's `--retain`.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "optional_duration")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<Span>"))]
    pub retain: Option<Duration>,
    /// Whether one of its needs has `keep`. The plan of its job sets this.
    #[doc(hidden)]
    #[serde(skip)]
    pub inherits_files: bool,
    /// Whether it takes no `keep` from the defaults. The plan of its job sets this.
    #[doc(hidden)]
    #[serde(skip)]
    pub declines_keep: bool,
}

/// The entry of `meta` in which a task that `on_failure` has made names the failed task, or its job.
pub const ON_FAILURE_OF: &str = "on_failure_of";

/// The queue and the tenant of a task that names none.
pub const DEFAULT_NAME: &str = "default";

impl TaskSpec {
    #[doc(hidden)]
    pub fn queue_or_default(&self) -> &str {
        self.queue.as_deref().unwrap_or(DEFAULT_NAME)
    }

    #[doc(hidden)]
    pub fn tenant_or_default(&self) -> &str {
        self.tenant.as_deref().unwrap_or(DEFAULT_NAME)
    }

    /// The program and the options that run its script, if it has one that is not for plain `sh`.
    #[doc(hidden)]
    pub fn interpreter(&self) -> Option<&str> {
        let Some(Run::Shell(script)) = &self.run else { return None };
        interpreter(script, self.shell.as_deref())
    }

    /// The weight of a spec with nothing in it, which is about its size. Weights are stored, and decide which jobs
    /// are too large, so this stays as it is when a field is added.
    #[doc(hidden)]
    pub const EMPTY_WEIGHT: usize = 448;

    /// Roughly the bytes that this takes in memory, or as JSON if that is more.
    #[doc(hidden)]
    pub fn weight(&self) -> usize {
        const PER_STRING: usize = 32;
        let texts = [
            &self.shell,
            &self.condition,
            &self.kind,
            &self.receive,
            &self.workdir,
            &self.name,
            &self.queue,
            &self.tenant,
            &self.key,
            &self.serial,
        ];
        let maps = [&self.env, &self.meta, &self.labels];
        let command = match &self.run {
            Some(Run::Shell(line)) => std::slice::from_ref(line),
            Some(Run::Args(args)) => args,
            None => &[],
        };
        let weigh = |text: &String| escaped_len(text) + PER_STRING;
        let mut weight = Self::EMPTY_WEIGHT + self.input.as_ref().map_or(0, |input| input.as_str().len());
        weight += texts.into_iter().flatten().map(weigh).sum::<usize>();
        for map in maps.into_iter().filter(|map| !map.is_empty()) {
            weight += map.iter().map(|(name, value)| weigh(name) + weigh(value)).sum::<usize>();
        }
        weight += self.resources.keys().map(weigh).sum::<usize>();
        weight += self.on_failure.as_ref().map_or(0, |task| task.weight());
        weight += self
            .files
            .iter()
            .map(|source| 2 * PER_STRING + source.path().map_or(0, escaped_len))
            .sum::<usize>();
        weight
            + self
                .limits
                .iter()
                .chain(&self.keep)
                .chain(&self.secrets)
                .chain(command)
                .map(weigh)
                .sum::<usize>()
    }
}

/// What runs a script, unless that is plain `sh`. Its own `#!` line goes before a `shell`, which may be a default.
pub fn interpreter<'a>(script: &'a str, shell: Option<&'a str>) -> Option<&'a str> {
    let own = script.trim_start().strip_prefix("#!").and_then(|rest| rest.lines().next()).map(str::trim);
    own.filter(|own| !own.is_empty()).or(shell).filter(|words| !["/bin/sh", "sh"].contains(&words.trim()))
}

/// Whether these words, as [`interpreter`] gives them, run a shell like `sh`.
pub fn is_like_sh(interpreter: &str) -> bool {
    let mut programs = interpreter.split_whitespace().filter_map(|word| word.rsplit('/').next());
    programs.any(|program| ["sh", "bash", "dash", "ash", "ksh", "zsh"].contains(&program))
}

fn escaped_len(text: &str) -> usize {
    let width = |byte| match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 2,
        ..b' ' => 6,
        _ => 1,
    };
    // This test has no branch, so it looks at many bytes at once.
    let is_plain = text
        .bytes()
        .fold(true, |is_plain, byte| is_plain & (byte >= b' ') & (byte != b'"') & (byte != b'\\'));
    if is_plain { text.len() } else { text.bytes().map(width).sum() }
}

/// A command.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Run {
    /// A script for `sh`, or for the program that its `#!` line or its task's `shell` names.
    Shell(String),
    /// A program and its arguments, run as they are.
    Args(Vec<String>),
}

/// At most so many starts in any stretch of time of a given length: `5/1s`, `100/1h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    starts: u32,
    per: Duration,
}

impl Rate {
    /// How many attempts may start.
    pub const fn starts(self) -> u32 {
        self.starts
    }

    /// The length of the stretch.
    pub const fn per(self) -> Duration {
        self.per
    }
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (starts, per) = text.split_once('/')?;
            let per = parse_duration(per).or_else(|_| parse_duration(&format!("1{per}"))).ok()?;
            Some(Self { starts: starts.trim().parse().ok()?, per })
        };
        parse()
            .filter(|rate| rate.starts > 0 && !rate.per.is_zero())
            .ok_or_else(|| format!("{text:?} is not a rate: write it like 5/1s or 100/1h"))
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.starts, format_duration(self.per))
    }
}

serde_as_text!(Rate);
