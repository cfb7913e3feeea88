//! Makes a task from Rust, and fills it in from defaults.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use crate::{Amount, Cache, FileSource, Json, Overlap, Run, TaskSpec, Timestamp, interpreter};

/// Defines the setters of optional fields.
macro_rules! setters {
    ($($(#[$doc:meta])* $field:ident: $type:ty,)*) => {$(
        $(#[$doc])*
        #[must_use]
        pub fn $field(mut self, $field: $type) -> Self {
            self.$field = Some($field.into());
            self
        }
    )*};
}

impl TaskSpec {
    /// A task that runs a script with `sh`, or with the program that its `#!` line names.
    pub fn shell(script: impl Into<String>) -> Self {
        Self { run: Some(Run::Shell(script.into())), ..Self::default() }
    }

    /// A task that runs a program with its arguments as they are, without a shell.
    pub fn command(args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { run: Some(Run::Args(args.into_iter().map(Into::into).collect())), ..Self::default() }
    }

    /// A task for the workers that have a handler of this kind.
    pub fn handler(kind: impl Into<String>) -> Self {
        Self { kind: Some(kind.into()), ..Self::default() }
    }

    /// An approval: a task that needs no worker, and whose output is the first message with this topic.
    pub fn approval(topic: impl Into<String>) -> Self {
        Self { receive: Some(topic.into()), ..Self::default() }
    }

    /// Sets the input. It fails if the value has no JSON form.
    pub fn input(mut self, input: &(impl Serialize + ?Sized)) -> serde_json::Result<Self> {
        self.input = Some(Json::from_value(input)?);
        Ok(self)
    }

    /// Sets the program that runs its script, with its options: `bash -euo pipefail`.
    #[must_use]
    pub fn with_shell(mut self, shell: impl Into<String>) -> Self {
        self.shell = Some(shell.into());
        self
    }

    setters! {
        /// Sets its `if`: a script whose status 1 leaves it out of its job.
        condition: impl Into<String>,
        /// Sets the folder that a command runs in.
        workdir: impl Into<String>,
        /// Sets the label that lists show.
        name: impl Into<String>,
        /// Sets where it waits.
        queue: impl Into<String>,
        /// Sets whose share of the fleet it uses.
        tenant: impl Into<String>,
        /// Higher goes first, within a tenant.
        priority: i32,
        /// Keeps it from starting until this long after it was submitted.
        delay: Duration,
        /// Keeps it from starting before this time.
        at: impl Into<Timestamp>,
        /// Stops an attempt after this long, and counts it as a failure.
        timeout: Duration,
        /// Fails it if it is not final this long after it was submitted or retried, waiting included.
        deadline: Duration,
        /// Gives an attempt this long to end once it is told to stop.
        stop_grace: Duration,
        /// Fails an attempt that has printed, saved and reported nothing for this long.
        idle_timeout: Duration,
        /// Allows this many reruns after a failure.
        retries: u32,
        /// Sets the pause before the first rerun.
        backoff: Duration,
        /// Allows this many reruns after a lost attempt. 0 means at most once.
        lost_retries: u32,
        /// Sets whether two attempts must never overlap, even in a partition.
        exclusive: bool,
        /// Makes a second submission with this key return the first task.
        key: impl Into<String>,
        /// Runs it after the tenant's earlier tasks with this value, one at a time.
        serial: impl Into<String>,
        /// Sets what it does about unfinished tasks with its `serial` value. `Allow` is refused.
        overlap: Overlap,
        /// Sets whether it may take the result of an earlier task that was just like it.
        cache: impl Into<Cache>,
        /// Starts a second attempt on another worker after this long.
        hedge_after: Duration,
        /// Has this task made when it has failed for good, with the error as its input.
        on_failure: TaskSpec,
        /// Keeps it for this long once it is final, in place of the server's `--retain`.
        retain: Duration,
    }

    /// Adds paths and globs to copy into its folder. The client's `send_files` must send them before it is submitted.
    #[must_use]
    pub fn files(mut self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.files.extend(patterns.into_iter().map(|pattern| FileSource::Path(pattern.into())));
        self
    }

    /// Adds paths and globs of what is to be stored from its folder.
    #[must_use]
    pub fn keep(mut self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.keep.extend(patterns.into_iter().map(Into::into));
        self
    }

    /// Adds a secret, whose value comes from the worker and never reaches a server.
    #[must_use]
    pub fn secret(mut self, name: impl Into<String>) -> Self {
        let name = name.into();
        if !self.secrets.contains(&name) {
            self.secrets.push(name);
        }
        self
    }

    /// Adds a variable to a command's environment.
    #[must_use]
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Adds a string of your own, which is returned with the task.
    #[must_use]
    pub fn meta(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.meta.insert(name.into(), value.into());
        self
    }

    /// Adds a resource that a worker must have free.
    #[must_use]
    pub fn resource(mut self, name: impl Into<String>, amount: impl Into<Amount>) -> Self {
        self.resources.insert(name.into(), amount.into());
        self
    }

    /// Adds a label that a worker must have.
    #[must_use]
    pub fn label(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(name.into(), value.into());
        self
    }

    /// Adds a fleet-wide limit that it counts against.
    #[must_use]
    pub fn limit(mut self, name: impl Into<String>) -> Self {
        let name = name.into();
        if !self.limits.contains(&name) {
            self.limits.push(name);
        }
        self
    }

    /// The fields that scheduling reads, and the names. It has no input, variables, folder or `meta`,
    /// and a command becomes a `true` that asks the same of a worker.
    #[doc(hidden)]
    pub fn without_content(&self) -> Self {
        let stand_in = |run: &Run| match run {
            Run::Args(_) => Run::Args(vec!["true".into()]),
            Run::Shell(script) if interpreter(script, None).is_some() => Run::Shell("#!true".into()),
            Run::Shell(_) => Run::Shell("true".into()),
        };
        Self {
            run: self.run.as_ref().map(stand_in),
            shell: self.shell.clone(),
            condition: self.condition.as_ref().map(|_| "true".into()),
            input: None,
            env: BTreeMap::new(),
            workdir: None,
            meta: BTreeMap::new(),
            kind: self.kind.clone(),
            receive: self.receive.clone(),
            name: self.name.clone(),
            queue: self.queue.clone(),
            tenant: self.tenant.clone(),
            key: self.key.clone(),
            serial: self.serial.clone(),
            resources: self.resources.clone(),
            labels: self.labels.clone(),
            limits: self.limits.clone(),
            secrets: self.secrets.clone(),
            files: self.files.clone(),
            keep: self.keep.iter().take(1).map(|_| ".".into()).collect(),
            on_failure: self.on_failure.clone(),
            ..*self
        }
    }

    /// Takes each field that is not set from `defaults`. Maps merge, and this task's entries win. So do `files`.
    ///
    /// `run`, `kind` and `receive` count as one field, and so do `delay` and `at`. An approval has no attempt, so it
    /// takes none of the fields that are about one.
    #[must_use]
    #[doc(hidden)]
    pub fn or_defaults(self, defaults: &Self) -> Self {
        if self.receive.is_none() {
            return self.filled_from(defaults);
        }
        let for_approvals = Self {
            input: defaults.input.clone(),
            // A resume learns the job's variables from any of its tasks.
            env: defaults.env.clone(),
            name: defaults.name.clone(),
            queue: defaults.queue.clone(),
            tenant: defaults.tenant.clone(),
            delay: defaults.delay,
            at: defaults.at,
            deadline: defaults.deadline,
            key: defaults.key.clone(),
            serial: defaults.serial.clone(),
            overlap: defaults.overlap,
            meta: defaults.meta.clone(),
            on_failure: defaults.on_failure.clone(),
            retain: defaults.retain,
            ..Self::default()
        };
        self.filled_from(&for_approvals)
    }

    fn filled_from(self, defaults: &Self) -> Self {
        fn or<T: Clone>(own: Option<T>, default: &Option<T>) -> Option<T> {
            own.or_else(|| default.clone())
        }
        let (run, kind, receive) = match (self.run, self.kind, self.receive) {
            (None, None, None) => (defaults.run.clone(), defaults.kind.clone(), defaults.receive.clone()),
            own => own,
        };
        let (delay, at) = match (self.delay, self.at) {
            (None, None) => (defaults.delay, defaults.at),
            own => own,
        };
        Self {
            run,
            kind,
            receive,
            delay,
            at,
            shell: or(self.shell, &defaults.shell),
            condition: or(self.condition, &defaults.condition),
            input: or(self.input, &defaults.input),
            env: merge(self.env, &defaults.env),
            workdir: or(self.workdir, &defaults.workdir),
            name: or(self.name, &defaults.name),
            queue: or(self.queue, &defaults.queue),
            tenant: or(self.tenant, &defaults.tenant),
            priority: self.priority.or(defaults.priority),
            timeout: self.timeout.or(defaults.timeout),
            deadline: self.deadline.or(defaults.deadline),
            stop_grace: self.stop_grace.or(defaults.stop_grace),
            idle_timeout: self.idle_timeout.or(defaults.idle_timeout),
            secrets: if self.secrets.is_empty() { defaults.secrets.clone() } else { self.secrets },
            retries: self.retries.or(defaults.retries),
            backoff: self.backoff.or(defaults.backoff),
            lost_retries: self.lost_retries.or(defaults.lost_retries),
            exclusive: self.exclusive.or(defaults.exclusive),
            key: or(self.key, &defaults.key),
            serial: or(self.serial, &defaults.serial),
            overlap: self.overlap.or(defaults.overlap),
            meta: merge(self.meta, &defaults.meta),
            resources: merge(self.resources, &defaults.resources),
            labels: merge(self.labels, &defaults.labels),
            limits: if self.limits.is_empty() { defaults.limits.clone() } else { self.limits },
            hedge_after: self.hedge_after.or(defaults.hedge_after),
            files: if defaults.files.is_empty() {
                self.files
            } else {
                [&*defaults.files, &self.files].concat()
            },
            keep: if self.keep.is_empty() && !self.declines_keep { defaults.keep.clone() } else { self.keep },
            cache: self.cache.or(defaults.cache),
            on_failure: or(self.on_failure, &defaults.on_failure),
            retain: self.retain.or(defaults.retain),
            inherits_files: self.inherits_files,
            declines_keep: self.declines_keep,
        }
    }
}

fn merge<V: Clone>(mut own: BTreeMap<String, V>, defaults: &BTreeMap<String, V>) -> BTreeMap<String, V> {
    for (name, value) in defaults {
        own.entry(name.clone()).or_insert_with(|| value.clone());
    }
    own
}
