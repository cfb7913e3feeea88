//! Which tasks or jobs to list, or to act on.

use leasehold_model::{JobId, JobState, TaskId, TaskState, Timestamp};

use crate::request::Request;

/// The parameters of a query, in the order given.
#[derive(Clone, Debug, Default)]
pub(crate) struct Parameters(Vec<(&'static str, String)>);

impl Parameters {
    /// Gives a parameter this value, in place of any that it has.
    pub(crate) fn set(mut self, name: &'static str, value: impl ToString) -> Self {
        self.0.retain(|(other, _)| *other != name);
        self.add(name, value)
    }

    pub(crate) fn add(mut self, name: &'static str, value: impl ToString) -> Self {
        self.0.push((name, value.to_string()));
        self
    }

    pub(crate) fn has(&self, name: &str, value: &str) -> bool {
        self.0.iter().any(|(other, own)| *other == name && own == value)
    }

    pub(crate) fn on(&self, request: Request) -> Request {
        self.0.iter().fold(request, |request, (name, value)| request.query(name, Some(value)))
    }

    /// The same without the size of a page, which an action does not take.
    pub(crate) fn for_action(mut self) -> Self {
        self.0.retain(|(name, _)| *name != "limit");
        self
    }
}

/// Defines the methods that each give one parameter a value.
macro_rules! filters {
    ($($(#[$doc:meta])* $name:ident: $type:ty => $stored:ty,)*) => {$(
        $(#[$doc])*
        pub fn $name(self, $name: $type) -> Self {
            Self(self.0.set(stringify!($name), Into::<$stored>::into($name)))
        }
    )*};
}

/// Defines the methods that tasks and jobs share.
macro_rules! shared_filters {
    ($state:ty) => {
        filters! {
            /// Only those in this state.
            state: $state => $state,
            /// Only those of this tenant.
            tenant: impl Into<String> => String,
            /// Only the one with this key. It is looked for in the default tenant, unless the query or the token names another.
            key: impl Into<String> => String,
            /// Only those with this name. That of a job's entry finds all its items.
            name: impl Into<String> => String,
            /// Only those that this schedule has started.
            schedule: impl Into<String> => String,
            /// Only those that were submitted at this time or later.
            since: impl Into<Timestamp> => Timestamp,
            /// Only those that were submitted before this time.
            until: impl Into<Timestamp> => Timestamp,
            /// At most this many in a page, up to 1,000. A page may have fewer, or none, and still not be the last.
            limit: u32 => u32,
            /// Goes on after the page that had this `next`.
            cursor: impl Into<String> => String,
        }

        /// Only those in one of these states.
        pub fn states(self, states: impl IntoIterator<Item = $state>) -> Self {
            Self(self.0.set("state", Vec::from_iter(states.into_iter().map(<$state>::as_str)).join(",")))
        }

        /// Only those whose `meta` has this entry, as well as any that were given before.
        pub fn meta(self, name: impl AsRef<str>, value: impl AsRef<str>) -> Self {
            Self(self.0.add("meta", format!("{}={}", name.as_ref(), value.as_ref())))
        }
    };
}

/// Which tasks [`Client::tasks`](crate::Client::tasks) lists. By default, all.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TaskQuery(pub(crate) Parameters);

impl TaskQuery {
    shared_filters!(TaskState);

    filters! {
        /// Only those in this queue.
        queue: impl Into<String> => String,
        /// Only those of this job.
        job: JobId => JobId,
        /// Only the children of this task.
        parent: TaskId => TaskId,
        /// Only those of this kind.
        kind: impl Into<String> => String,
        /// Only those with an attempt on the worker of this name.
        worker: impl Into<String> => String,
    }

    pub(crate) fn request(&self) -> Request {
        self.0.on(Request::get(&["tasks"]))
    }
}

/// Which jobs [`Client::jobs`](crate::Client::jobs) lists. By default, all.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct JobQuery(pub(crate) Parameters);

impl JobQuery {
    shared_filters!(JobState);

    pub(crate) fn request(&self) -> Request {
        self.0.on(Request::get(&["jobs"]))
    }
}
