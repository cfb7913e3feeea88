//! A job that has been checked: its [`Plan`], which the store keeps, and its [`Outline`], which the
//! engine keeps.
//!
//! A plan has each value once, as the user wrote it. What a task runs is its step's own fields over the
//! job's defaults, and that is worked out only when the task is read or granted.

use std::collections::BTreeMap;
use std::sync::Arc;

use leasehold_model::graph::{self, Graph, Node};
use leasehold_model::mistake::Mistake;
use leasehold_model::{Each, JobSpec, Json, Refusal, TaskSpec};

use crate::outline::{FanOut, Outline, OutlineBuilder, Trigger};

/// A valid job, with all that its tasks are given.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// A label.
    pub name: Option<String>,
    /// Makes a second submission return the first.
    pub key: Option<String>,
    /// The user's own strings.
    pub meta: BTreeMap<String, String>,
    /// The job's `defaults`, with its `env` and its tenant.
    pub defaults: TaskSpec,
    /// One for each step of the outline.
    pub contents: Vec<StepContent>,
    /// Its graph, and how its tasks are scheduled.
    pub outline: Arc<Outline>,
}

/// What was written under one entry of a job.
#[derive(Clone, Debug, PartialEq)]
pub struct StepContent {
    /// The entry's own fields, with its name.
    pub own: TaskSpec,
    /// The list that it fans out over, if that is written out. Each item is stored with its task.
    pub items: Vec<Json>,
}

impl Plan {
    /// Checks every rule and limit of a job, and resolves its names.
    pub fn of(job: &JobSpec) -> Result<Self, Refusal> {
        Ok(Self::resolve(job)?)
    }

    pub(crate) fn resolve(job: &JobSpec) -> Result<Self, Mistake> {
        let Graph { defaults, nodes, ends } = graph::resolve(job)?;
        let mut outline = OutlineBuilder::new(&defaults);
        let mut contents = Vec::with_capacity(nodes.len() + 2);
        for Node { written, needs, source } in nodes {
            let (name, step) = &job.tasks[written];
            let (each, items) = match &step.each {
                Some(Each::Items(items)) => (Some(FanOut::over(items)), items.clone()),
                _ => (source.map(FanOut::From), Vec::new()),
            };
            let own = step.task.clone().name(name);
            outline.push(&own, needs, Trigger::Needs(step.when), each);
            contents.push(StepContent { own, items });
        }
        if let Some(commit) = &job.commit {
            let own = commit.clone().name("commit");
            outline.push(&own, ends, Trigger::Commit, None);
            contents.push(StepContent { own, items: Vec::new() });
        }
        if let Some(cleanup) = &job.cleanup {
            let own = cleanup.clone().name("cleanup");
            outline.push(&own, (0..).take(contents.len()).collect(), Trigger::Cleanup, None);
            contents.push(StepContent { own, items: Vec::new() });
        }
        let (name, key, meta) = (job.name.clone(), job.key.clone(), job.meta.clone());
        Ok(Self {
            name,
            key,
            meta,
            defaults,
            contents,
            outline: Arc::new(Outline { deadline: job.deadline, ..outline.finish() }),
        })
    }

    /// The tenant of the job and of all its tasks.
    pub fn tenant(&self) -> &str {
        self.outline.tenant()
    }

    /// The whole spec of a step's tasks. This copies the defaults, however large they are.
    pub fn spec(&self, step: u32) -> TaskSpec {
        self.contents[step as usize].own.clone().or_defaults(&self.defaults)
    }

    /// Roughly its bytes, in memory or stored.
    pub fn weight(&self) -> usize {
        let meta: usize = self.meta.iter().map(|(key, text)| key.len() + text.len()).sum();
        meta + self.outline.content_weight()
    }
}
