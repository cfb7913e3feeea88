//! A task's fields as flags.
//!
//! They have no variables. They describe one piece of work and not a setting, and a task that calls
//! `leasehold submit` has its own `LEASEHOLD_INPUT` and its worker's `LEASEHOLD_QUEUE` around it.

use std::time::Duration;

use leasehold_client::{Amount, Cache, JobSpec, Json, Overlap, Run, TaskSpec, Timestamp, parse_duration};

use crate::settings;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Task options")]
pub struct TaskOptions {
    /// A script for the shell, instead of `-- CMD`
    #[arg(long, value_name = "SCRIPT")]
    pub run: Option<String>,
    /// What runs a script, like 'bash -euo pipefail' [default: sh]
    #[arg(long, value_name = "PROGRAM")]
    pub shell: Option<String>,
    /// The name of a handler, instead of a command
    #[arg(long)]
    pub kind: Option<String>,
    /// Make it an approval, which runs nothing and waits for a message with this topic
    #[arg(long, value_name = "TOPIC")]
    pub receive: Option<String>,
    /// Any JSON, for the handler or the command
    #[arg(long, value_name = "JSON", value_parser = json, allow_negative_numbers = true)]
    input: Option<Json>,
    /// A variable for the command
    #[arg(long, short, value_name = "NAME=VALUE", value_parser = pair)]
    env: Vec<(String, String)>,
    /// The folder that the command runs in
    #[arg(long, value_name = "DIR")]
    pub workdir: Option<String>,
    /// A file, a folder or a glob to copy into a fresh folder, where it then runs; may be repeated
    #[arg(long, value_name = "PATH")]
    pub files: Vec<String>,
    /// What to store from that folder afterwards, for `leasehold get`; may be repeated
    #[arg(long, value_name = "PATH")]
    pub keep: Vec<String>,
    /// Take the result of an earlier success with the same command, values and files, if there is one
    #[arg(long)]
    cache: bool,
    /// A label
    #[arg(long)]
    name: Option<String>,
    /// Where it waits [default: default]
    #[arg(long, short, value_parser = settings::word)]
    queue: Option<String>,
    /// Whose share of the fleet it uses [default: default]
    #[arg(long)]
    tenant: Option<String>,
    /// Higher goes first, within a tenant [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Do not start until this long from now, like 90s or 1h30m
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, conflicts_with = "at")]
    delay: Option<Duration>,
    /// Do not start before this time, like 2030-01-31T09:00:00Z
    #[arg(long, value_name = "TIME")]
    pub at: Option<Timestamp>,
    /// Stop an attempt after this long, and count it as a failure
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Fail the task or the job if it has not ended this long from now, waiting included
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    deadline: Option<Duration>,
    /// How long an attempt has to end once it is told to stop [default: 5s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    stop_grace: Option<Duration>,
    /// Fail an attempt that has printed, saved and reported nothing for this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    idle_timeout: Option<Duration>,
    /// A file in the worker's --secrets, whose value the task gets as a variable; may be repeated
    #[arg(long = "secret", value_name = "NAME")]
    secret: Vec<String>,
    /// Reruns after a failure [default: 0]
    #[arg(long, value_name = "N")]
    retries: Option<u32>,
    /// The pause before the first rerun, which then doubles [default: 1s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    backoff: Option<Duration>,
    /// Reruns after a worker is lost; 0 means at most once [default: 5]
    #[arg(long, value_name = "N")]
    lost_retries: Option<u32>,
    /// Never let two attempts overlap, even in a partition
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    exclusive: Option<bool>,
    /// Submitting again with this key returns the first task
    #[arg(long)]
    pub key: Option<String>,
    /// Tasks with the same value run one at a time, in order
    #[arg(long, value_name = "VALUE")]
    serial: Option<String>,
    /// If tasks with its --serial value are unfinished: queue, replace or skip [default: queue]
    #[arg(long, value_name = "POLICY")]
    pub overlap: Option<Overlap>,
    /// A string of your own, returned with the task
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    meta: Vec<(String, String)>,
    /// What a worker must have free, like cpu=2 or memory=4GiB
    #[arg(long, visible_alias = "resource", value_name = "NAME=AMOUNT", value_parser = amount, value_delimiter = ',')]
    resources: Vec<(String, Amount)>,
    /// A label that a worker must have
    #[arg(long, visible_alias = "label", value_name = "NAME=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
    /// A fleet-wide limit that it counts against
    #[arg(long, visible_alias = "limit", value_name = "NAME", value_parser = settings::word, value_delimiter = ',')]
    limits: Vec<String>,
    /// After this long, start a second attempt on another worker
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    hedge_after: Option<Duration>,
    /// A script to run as a task of its own if the task or the job fails; the error is its input
    #[arg(long, value_name = "SCRIPT")]
    on_failure: Option<String>,
    /// Keep the task or the job for this long once it is final [default: the server's --retain]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    retain: Option<Duration>,
}

impl TaskOptions {
    /// The fields that were given.
    pub fn into_spec(self) -> TaskSpec {
        let mut spec = self.limits.into_iter().fold(TaskSpec::default(), TaskSpec::limit);
        spec = spec.files(self.files).keep(self.keep);
        spec.cache = self.cache.then_some(Cache::On);
        spec.run = self.run.map(Run::Shell);
        spec.shell = self.shell;
        spec.kind = self.kind;
        spec.receive = self.receive;
        spec.input = self.input;
        spec.env.extend(self.env);
        spec.workdir = self.workdir;
        spec.name = self.name;
        spec.queue = self.queue;
        spec.tenant = self.tenant;
        spec.priority = self.priority;
        spec.delay = self.delay;
        spec.at = self.at;
        spec.timeout = self.timeout;
        spec.deadline = self.deadline;
        spec.stop_grace = self.stop_grace;
        spec.idle_timeout = self.idle_timeout;
        spec = self.secret.into_iter().fold(spec, TaskSpec::secret);
        spec.retries = self.retries;
        spec.backoff = self.backoff;
        spec.lost_retries = self.lost_retries;
        spec.exclusive = self.exclusive;
        spec.key = self.key;
        spec.serial = self.serial;
        spec.overlap = self.overlap;
        spec.meta.extend(self.meta);
        spec.resources.extend(self.resources);
        spec.labels.extend(self.labels);
        spec.hedge_after = self.hedge_after;
        spec.on_failure = self.on_failure.map(|script| Box::new(TaskSpec::shell(script)));
        spec.retain = self.retain;
        spec
    }
}

/// Applies options to a job: `env`, `tenant`, `key`, `name`, `deadline`, `on_failure` and `retain` go to the job, and
/// the rest override its `defaults`.
pub fn apply(mut options: TaskSpec, job: &mut JobSpec) {
    // The job's `env` is the weakest, so the flag must also displace what `defaults` says.
    job.defaults.env.retain(|name, _| !options.env.contains_key(name));
    job.env.append(&mut options.env);
    job.tenant = options.tenant.take().or(job.tenant.take());
    job.key = options.key.take().or(job.key.take());
    job.name = options.name.take().or(job.name.take());
    job.deadline = options.deadline.take().or(job.deadline);
    job.on_failure = options.on_failure.take().map(|task| *task).or(job.on_failure.take());
    job.retain = options.retain.take().or(job.retain);
    job.defaults = options.or_defaults(&job.defaults);
}

fn json(text: &str) -> Result<Json, String> {
    Json::from_text(text.to_owned())
        .map_err(|error| format!(r#"it is not JSON ({error}): write it like '{{"n": 1}}' or '"text"'"#))
}

pub fn pair(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

/// A worker drops the same spaces from its own.
fn label(text: &str) -> Result<(String, String), String> {
    pair(text).map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned()))
}

pub fn amount(text: &str) -> Result<(String, Amount), String> {
    let (name, amount) = text.split_once('=').ok_or("write it like cpu=2 or memory=4GiB")?;
    Ok((name.trim().to_owned(), Amount::of_resource(name, amount)?))
}
