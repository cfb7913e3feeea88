//! A job that has been checked: its [`Plan`], which the store keeps, and its [`Outline`], which the
//! engine keeps.
//!
//! A plan has each value once, as the user wrote it. What a task runs is its step's own fields over the
//! job's defaults, and that is worked out only when the task is read or granted.

use std::collections::BTreeMap;
use std::sync::Arc;

use leasehold_model::graph::{self, Graph, Node};
use leasehold_model::mistake::{Mistake, Within};
use leasehold_model::{Cache, Each, JobSpec, Json, Overlap, Refusal, TaskSpec, check};

use crate::OnFailure;
use crate::outline::{FanOut, Outline, OutlineBuilder, Policy, Rules, Trigger, digest};

/// A valid job, with all that its tasks are given.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// A label.
    pub name: Option<String>,
    /// Makes a second submission return the first.
    pub key: Option<String>,
    /// The user's own strings.
    pub meta: BTreeMap<String, String>,
    /// The value of each parameter.
    pub params: BTreeMap<String, String>,
    /// The job's `defaults`, with its `env`, its parameters and its tenant.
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
        let params = required_params(job)?;
        let mut outline = OutlineBuilder::new(&defaults);
        let mut contents: Vec<StepContent> = Vec::with_capacity(nodes.len() + 2);
        let mut lists: Vec<(Option<FanOut>, Rules)> = Vec::with_capacity(nodes.len());
        for Node { written, needs, source, follows, head } in nodes {
            let (name, step) = &job.tasks[written];
            let (each, rules, items) = if follows.is_some() {
                let (each, rules) = lists[head as usize];
                (each, Rules { follows, ..rules }, contents[head as usize].items.clone())
            } else {
                let (items, is_matrix) =
                    (step.each.as_ref().and_then(Each::items), matches!(step.each, Some(Each::Matrix(_))));
                let each = items.as_deref().map(FanOut::over).or(source.map(FanOut::From));
                let rules = Rules { follows, parallel: step.parallel, may_fail: step.may_fail, is_matrix };
                (each, rules, items.unwrap_or_default())
            };
            let mut own = step.task.clone().name(name);
            own.inherits_files = inherits_files(&own, needs.iter().chain(&follows), &contents, &defaults);
            outline.push(&own, needs, Trigger::Needs(step.when), each, rules);
            contents.push(StepContent { own, items });
            lists.push((each, rules));
        }
        if let Some(commit) = &job.commit {
            let mut own = hook(commit, "commit", &defaults);
            own.inherits_files = inherits_files(&own, ends.iter(), &contents, &defaults);
            outline.push(&own, ends, Trigger::Commit, None, Rules::default());
            contents.push(StepContent { own, items: Vec::new() });
        }
        if let Some(cleanup) = &job.cleanup {
            let own = hook(cleanup, "cleanup", &defaults);
            outline.push(
                &own,
                (0..).take(contents.len()).collect(),
                Trigger::Cleanup,
                None,
                Rules::default(),
            );
            contents.push(StepContent { own, items: Vec::new() });
        }
        let (name, key, meta) = (job.name.clone(), job.key.clone(), job.meta.clone());
        let policy = Policy {
            series: job.serial.as_deref().map(|value| (value.into(), job.overlap.unwrap_or(Overlap::Queue))),
            stops_on_failure: job.stop_on_failure,
            params_digest: params_digest(&params),
            on_failure: job.on_failure.as_ref().map(|task| Arc::new(OnFailure::new(task, name.as_deref()))),
            retain: job.retain,
        };
        let outline = Arc::new(Outline { deadline: job.deadline, policy, ..outline.finish() });
        Ok(Self { name, key, meta, params, defaults, contents, outline })
    }

    /// The same job with other values for some of its parameters.
    pub fn with_params(mut self, values: &BTreeMap<String, String>) -> Result<Self, Refusal> {
        values.keys().try_for_each(|name| check::declared(name, &self.params))?;
        self.params.extend(values.clone());
        check::params(self.params.iter().map(|(name, value)| (name, value.as_str()))).within("params")?;
        self.defaults.env.extend(values.clone());
        Ok(self.outlined_again())
    }

    /// The same graph, with an outline that is true to the contents, defaults and parameters as they are now.
    #[must_use]
    pub fn outlined_again(self) -> Self {
        let mut outline = OutlineBuilder::new(&self.defaults);
        for (step, content) in self.outline.steps.iter().zip(&self.contents) {
            outline.push(&content.own, step.needs.clone(), step.trigger, step.each, step.rules);
        }
        let policy = Policy { params_digest: params_digest(&self.params), ..self.outline.policy.clone() };
        Self {
            outline: Arc::new(Outline { deadline: self.outline.deadline, policy, ..outline.finish() }),
            ..self
        }
    }

    /// The tenant of the job and of all its tasks.
    pub fn tenant(&self) -> &str {
        self.outline.tenant()
    }

    /// The whole spec of a step's tasks. This copies the defaults, however large they are.
    pub fn spec(&self, step: u32) -> TaskSpec {
        self.contents[step as usize].own.clone().or_defaults(&self.defaults)
    }

    /// The defaults and each step's own fields, which between them have all its `files` and `keep`.
    pub fn specs(&self) -> impl Iterator<Item = &TaskSpec> + Clone {
        [&self.defaults].into_iter().chain(self.contents.iter().map(|content| &content.own))
    }

    /// Roughly its bytes, in memory or stored.
    pub fn weight(&self) -> usize {
        let meta: usize = self.meta.iter().map(|(key, text)| key.len() + text.len()).sum();
        meta + self.outline.content_weight()
    }
}

/// A commit and a cleanup are there for their effects, so they take no `cache` or `keep` from the defaults.
fn hook(written: &TaskSpec, name: &str, defaults: &TaskSpec) -> TaskSpec {
    let mut own = written.clone().name(name);
    own.cache = own.cache.or(defaults.cache.map(|_| Cache::Off));
    own.declines_keep = !defaults.keep.is_empty();
    own
}

/// Whether a step is given what the steps at these positions keep. An approval has no folder, and keeps nothing.
fn inherits_files<'a>(
    own: &TaskSpec,
    mut needs: impl Iterator<Item = &'a u32>,
    contents: &[StepContent],
    defaults: &TaskSpec,
) -> bool {
    let keeps =
        |need: &TaskSpec| need.receive.is_none() && !(need.keep.is_empty() && defaults.keep.is_empty());
    own.receive.is_none() && needs.any(|&need| keeps(&contents[need as usize].own))
}

fn required_params(job: &JobSpec) -> Result<BTreeMap<String, String>, Mistake> {
    let missing =
        Vec::from_iter(job.params.iter().filter(|(_, value)| value.is_none()).map(|(name, _)| &**name));
    if let [first, ..] = missing[..] {
        let verb = if missing.len() == 1 { "is" } else { "are" };
        let cause =
            format!("{} {verb} required: give a value, as with --param {first}=VALUE", missing.join(", "));
        return Err(Mistake::invalid(cause).within("params"));
    }
    Ok(job.params.iter().filter_map(|(name, value)| Some((name.clone(), value.clone()?))).collect())
}

fn params_digest(params: &BTreeMap<String, String>) -> Option<u64> {
    let texts = params.iter().flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]);
    (!params.is_empty()).then(|| digest(texts))
}
