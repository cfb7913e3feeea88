//! A job that has been checked and resolved: what the engine runs and the store keeps.

use std::collections::BTreeMap;
use std::sync::Arc;

use leasehold_model::graph::{self, Graph, Node};
use leasehold_model::mistake::Mistake;
use leasehold_model::{Each, JobSpec, Json, Refusal, TaskSpec, When};
use serde::{Deserialize, Serialize};

/// A valid job. Edges join steps, not tasks, so one fan-out into another costs one edge.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// A label.
    pub name: Option<String>,
    /// The tenant of the job and of all its tasks.
    pub tenant: String,
    /// Makes a second submission return the first.
    pub key: Option<String>,
    /// The user's own strings.
    pub meta: BTreeMap<String, String>,
    /// Every step comes after those that it needs. Commit and cleanup come last.
    pub steps: Vec<Step>,
}

impl Plan {
    /// Checks every rule and limit of a job, and resolves its names and defaults.
    pub fn of(job: &JobSpec) -> Result<Self, Refusal> {
        Ok(Self::resolve(job)?)
    }

    pub(crate) fn resolve(job: &JobSpec) -> Result<Self, Mistake> {
        let Graph { defaults, nodes, ends } = graph::resolve(job)?;
        let complete = |name: &str, task: &TaskSpec| Arc::new(task.clone().or_defaults(&defaults).name(name));
        let mut steps = Vec::with_capacity(nodes.len() + 2);
        for Node { written, needs, source } in nodes {
            let (name, step) = &job.tasks[written];
            let each = match &step.each {
                Some(Each::Items(items)) => Some(FanOut::Items(items.clone())),
                _ => source.map(FanOut::From),
            };
            steps.push(Step {
                spec: complete(name, &step.task),
                needs,
                trigger: Trigger::Needs(step.when),
                each,
            });
        }
        if let Some(commit) = &job.commit {
            steps.push(Step {
                spec: complete("commit", commit),
                needs: ends,
                trigger: Trigger::Commit,
                each: None,
            });
        }
        if let Some(cleanup) = &job.cleanup {
            let needs = (0..).take(steps.len()).collect();
            steps.push(Step {
                spec: complete("cleanup", cleanup),
                needs,
                trigger: Trigger::Cleanup,
                each: None,
            });
        }
        let (name, key, meta) = (job.name.clone(), job.key.clone(), job.meta.clone());
        Ok(Self { name, tenant: defaults.tenant_or_default().into(), key, meta, steps })
    }

    /// Roughly the bytes of its steps' specs.
    pub fn weight(&self) -> usize {
        self.steps.iter().map(|step| step.spec.weight()).sum()
    }
}

/// One entry of a job file. It stands for one task, or for one task for each item of a list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// The task, with `defaults` and `env` applied, and with `name` and `tenant` set.
    pub spec: Arc<TaskSpec>,
    /// The steps whose outputs it gets, by position, without repeats. For commit, the steps that
    /// nothing depends on; for cleanup, every step before it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<u32>,
    /// What makes it run.
    pub trigger: Trigger,
    /// The list that it fans out over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub each: Option<FanOut>,
}

impl Step {
    /// The name by which other steps refer to it.
    pub fn name(&self) -> &str {
        self.spec.name.as_deref().unwrap_or_default()
    }

    /// The step whose output it fans out over.
    pub fn source(&self) -> Option<u32> {
        if let Some(FanOut::From(source)) = self.each { Some(source) } else { None }
    }

    /// The steps that must be final first, without repeats: its needs and its source.
    pub fn waits_for(&self) -> impl Iterator<Item = u32> {
        self.needs.iter().copied().chain(self.source().filter(|source| !self.needs.contains(source)))
    }
}

/// What makes a step run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    /// Its needs are final.
    Needs(When),
    /// Every ordinary step has succeeded.
    Commit,
    /// The job has failed or is cancelled, and its other tasks have stopped.
    Cleanup,
}

/// The list that a step fans out over.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FanOut {
    /// These items.
    Items(Vec<Json>),
    /// The output of the step at this position. That is not a need unless the user says so, since each
    /// task would then be sent the whole list.
    From(u32),
}
