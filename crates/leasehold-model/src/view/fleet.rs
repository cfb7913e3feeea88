//! What the API returns about workers, servers, queues and limits.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::read;
use crate::state::{any_word, words};
use crate::{Amount, Counts, Rate, TaskId, Timestamp, WorkerId};

words! {
    /// Where a worker stands.
    WorkerState {
        /// It is in touch and takes work.
        Connected = "connected",
        /// It finishes what it has and takes no more.
        Draining = "draining",
        /// It has missed heartbeats, and gets no new work.
        Silent = "silent",
        /// It has no connection, and its leases are reserved for it.
        Reconnecting = "reconnecting",
    } else Unknown
}

/// A worker that is connected or expected back, or else one that is `gone`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Worker {
    /// Its identity, which outlives its restarts.
    pub id: WorkerId,
    /// Its label.
    pub name: String,
    /// Where it stands.
    #[serde(deserialize_with = "any_word")]
    pub state: WorkerState,
    /// How many attempts it runs at once.
    pub slots: u32,
    /// How many leases it holds.
    pub running: u32,
    /// The queues that it serves, the first before the others.
    pub queues: Vec<String>,
    /// The kinds that it has handlers for.
    pub kinds: Vec<String>,
    /// Whether it runs commands.
    pub commands: bool,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// What it has of each resource, in all.
    #[serde(deserialize_with = "read::amounts")]
    pub resources: BTreeMap<String, Amount>,
    /// The names of the units of those resources that are devices.
    pub devices: BTreeMap<String, Vec<String>>,
    /// What it can do that the first release could not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub abilities: Vec<String>,
    /// The tenant that its token confines it to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    /// Why it cannot start tasks just now. It takes none until that is over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// Its release of Leasehold. The first release and workers on the HTTP routes do not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The names of its secrets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    /// Whether an operator has drained its name. It takes no tasks until that is resumed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub drained: bool,
    /// When it takes tasks again, if it is resting because it has failed what others then succeeded at.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resting_until: Option<Timestamp>,
    /// Present if it is no longer expected back. Such a worker is `silent`, and is listed only on request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gone: Option<Departure>,
}

/// How a worker has come to be gone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Departure {
    /// When the server noticed.
    pub at: Timestamp,
    /// What it has done, in words that follow its name, such as `died`.
    pub cause: String,
    /// How many attempts were lost with it.
    pub lost: u32,
    /// The tasks of the first 20 of those.
    pub lost_tasks: Vec<TaskId>,
}

impl Departure {
    #[doc(hidden)]
    pub fn new(at: Timestamp, cause: impl Into<String>) -> Self {
        Self { at, cause: cause.into(), lost: 0, lost_tasks: Vec::new() }
    }
}

impl Worker {
    /// A worker that offers nothing.
    #[doc(hidden)]
    pub fn new(id: WorkerId, state: WorkerState) -> Self {
        Self {
            id,
            name: String::new(),
            state,
            slots: 0,
            running: 0,
            queues: Vec::new(),
            kinds: Vec::new(),
            commands: false,
            labels: BTreeMap::new(),
            resources: BTreeMap::new(),
            devices: BTreeMap::new(),
            abilities: Vec::new(),
            problem: None,
            tenant: None,
            version: None,
            secrets: Vec::new(),
            drained: false,
            resting_until: None,
            gone: None,
        }
    }
}

words! {
    /// What a server does for its store.
    ServerRole {
        /// It schedules.
        Active = "active",
        /// It forwards to the active server, and takes over when that one stops.
        Standby = "standby",
    } else Unknown
}

/// A replica.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Server {
    /// Where other servers reach it.
    pub url: String,
    /// What it does.
    #[serde(deserialize_with = "any_word")]
    pub role: ServerRole,
    /// The store's present epoch.
    pub epoch: u64,
}

impl Server {
    #[doc(hidden)]
    pub fn new(url: String, role: ServerRole, epoch: u64) -> Self {
        Self { url, role, epoch }
    }
}

/// A queue that has retained tasks, or is paused.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Queue {
    /// Its name.
    pub name: String,
    /// Whether its tasks are kept from starting.
    pub paused: bool,
    /// Its retained tasks in each state.
    pub counts: Counts,
    /// How many of them a new worker could start now. Those behind a pause, a limit or a series are left out.
    #[serde(default)]
    pub startable: u64,
}

/// How much work a queue has for its workers. This is what to scale them by.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct QueueDemand {
    /// How many tasks a new worker could start now. Those behind a pause, a limit or a series are left out.
    pub startable: u64,
    /// How many attempts are running.
    pub running: u64,
    /// The sum of those two, which is how many slots the queue could keep busy.
    pub slots: u64,
}

/// What a fleet-wide limit allows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct LimitSpec {
    /// How many attempts may run at once.
    pub concurrency: Option<u32>,
    /// How often attempts may start.
    pub rate: Option<Rate>,
}

/// A limit that has been set, or that tasks use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Limit {
    /// Its name.
    pub name: String,
    /// How many attempts may run at once.
    pub concurrency: Option<u32>,
    /// How often attempts may start.
    pub rate: Option<Rate>,
    /// How many attempts count against it now.
    pub running: u32,
    /// The pattern that gives it its setting, such as `user:*`. A pattern has its own name here, and allows that
    /// much to each name that it matches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pattern: Option<String>,
    /// Why nothing starts under it, if its stored setting cannot be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}
