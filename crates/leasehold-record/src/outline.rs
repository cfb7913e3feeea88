//! What the engine keeps of a job: its graph, and how its tasks are scheduled.
//!
//! Apart from what is under `on_failure`, an outline has no command, input, variable or item, so its size does not depend on theirs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use leasehold_model::{FileSource, Json, MayFail, Overlap, TaskSpec, When};
use sha2::{Digest, Sha256};

use crate::OnFailure;
use crate::stored::SpecForm;

/// The graph of a valid job. Edges join steps, not tasks, so one fan-out into another costs one edge.
#[derive(Clone, Debug, PartialEq)]
pub struct Outline {
    /// The job's defaults, without their content. They name the tenant.
    pub defaults: TaskSpec,
    /// The weight of the defaults with their content.
    pub defaults_weight: u32,
    /// The steps' own fields, without their content and their names. Steps that are alike share one.
    pub briefs: Vec<TaskSpec>,
    /// Every step comes after those that it needs. Commit and cleanup come last.
    pub steps: Vec<Step>,
    /// How long the job may take, from when it is made or retried.
    pub deadline: Option<Duration>,
    /// What else it says of the job as a whole.
    pub policy: Policy,
}

/// What most jobs do without.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    /// The value by which it takes turns with other jobs, and what it does about those.
    pub series: Option<(Arc<str>, Overlap)>,
    /// Whether a failure cancels its other tasks.
    pub stops_on_failure: bool,
    /// A hash of its parameters, if it has any, which tells whether an edit has changed them.
    pub params_digest: Option<u64>,
    /// The task that its failure makes.
    pub on_failure: Option<Arc<OnFailure>>,
    /// How long it is kept once it is final.
    pub retain: Option<Duration>,
}

/// What becomes of a step's items. A step that follows another has the `each` and the other rules of that one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rules {
    /// The position of the step whose task for the same item each of its tasks waits for.
    pub follows: Option<u32>,
    /// How many items of its chain may be under way.
    pub parallel: Option<u32>,
    /// How many may fail.
    pub may_fail: Option<MayFail>,
    /// Whether an item is an object of variables.
    pub is_matrix: bool,
}

/// One entry of a job file. It stands for one task, or for one task for each item of a list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// The name by which other steps refer to it.
    pub name: String,
    /// Its position in [`Outline::briefs`].
    pub brief: u32,
    /// The steps whose outputs it gets, by position, without repeats. For commit, the steps that
    /// nothing depends on; for cleanup, every step before it.
    pub needs: Vec<u32>,
    /// What makes it run.
    pub trigger: Trigger,
    /// The list that it fans out over.
    pub each: Option<FanOut>,
    /// What becomes of the items.
    pub rules: Rules,
    /// The weight of its own fields, with their content.
    pub weight: u32,
    /// A hash of its own fields and of the defaults, but for their `files`. It tells whether an edit has changed it.
    pub digest: u64,
}

/// What makes a step run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// Its needs are final.
    Needs(When),
    /// Every ordinary step has succeeded.
    Commit,
    /// The job has failed or is cancelled, and its other tasks have stopped.
    Cleanup,
}

/// The list that a step fans out over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FanOut {
    /// Items that are written in the job.
    Items {
        /// How many.
        count: u32,
        /// Their bytes together.
        weight: u32,
        /// A hash of them, which tells whether an edit has changed them.
        digest: u64,
    },
    /// The output of the step at this position. That is not a need unless the user says so, since each
    /// task would then be sent the whole list.
    From(u32),
}

impl FanOut {
    /// Stands for these items.
    pub fn over(items: &[Json]) -> Self {
        let texts = || items.iter().map(|item| item.as_str().as_bytes());
        let weight = saturate(texts().map(<[u8]>::len).sum());
        Self::Items { count: saturate(items.len()), weight, digest: digest(texts()) }
    }
}

impl Step {
    /// The step whose output it fans out over.
    pub fn source(&self) -> Option<u32> {
        if let Some(FanOut::From(source)) = self.each { Some(source) } else { None }
    }

    /// The steps that must be final first, without repeats: its needs and its source.
    pub fn waits_for(&self) -> impl Iterator<Item = u32> {
        self.needs.iter().copied().chain(self.source().filter(|source| !self.needs.contains(source)))
    }

    /// The steps that it comes after, without repeats: those that it waits for, and the one that it follows.
    pub fn comes_after(&self) -> impl Iterator<Item = u32> {
        self.waits_for().chain(self.rules.follows.filter(|earlier| !self.needs.contains(earlier)))
    }

    /// Whether it is an entry under `tasks`, and so neither commit nor cleanup.
    pub fn is_ordinary(&self) -> bool {
        matches!(self.trigger, Trigger::Needs(_))
    }

    /// How many tasks it has from the job's start. The others are made when their time comes.
    pub fn initial_tasks(&self) -> usize {
        match self.each {
            None => usize::from(self.is_ordinary()),
            Some(FanOut::Items { count, .. }) => count as usize,
            Some(FanOut::From(_)) => 0,
        }
    }
}

impl Outline {
    /// The tenant of the job and of all its tasks.
    pub fn tenant(&self) -> &str {
        self.defaults.tenant_or_default()
    }

    /// One of its [`briefs`](Self::briefs), with the defaults applied.
    pub fn brief(&self, brief: u32) -> TaskSpec {
        self.briefs[brief as usize].clone().or_defaults(&self.defaults)
    }

    /// The queue of a step's tasks.
    pub fn queue(&self, step: &Step) -> &str {
        let own = self.briefs[step.brief as usize].queue.as_deref();
        own.unwrap_or(self.defaults.queue_or_default())
    }

    /// The `files` of a step's tasks.
    pub fn files(&self, step: &Step) -> impl Iterator<Item = &FileSource> {
        self.defaults.files.iter().chain(&self.briefs[step.brief as usize].files)
    }

    /// At most how heavy the whole spec of a step's tasks is.
    pub fn spec_weight(&self, step: &Step) -> usize {
        step.weight as usize + self.defaults_weight as usize - TaskSpec::EMPTY_WEIGHT
    }

    /// How many tasks the job has from its start.
    pub fn initial_tasks(&self) -> usize {
        self.steps.iter().map(Step::initial_tasks).sum()
    }

    /// The weight of the defaults, steps and items that it stands for, each counted once.
    pub fn content_weight(&self) -> usize {
        let step_weight = |step: &Step| match step.each {
            Some(FanOut::Items { weight, .. }) => step.weight as usize + weight as usize,
            _ => step.weight as usize,
        };
        self.defaults_weight as usize + self.steps.iter().map(step_weight).sum::<usize>()
    }
}

/// Makes an outline a step at a time, keeping none of the content that it is shown.
pub struct OutlineBuilder {
    outline: Outline,
    defaults_digest: u64,
    /// The position of each brief, by its stored form.
    briefs: HashMap<Vec<u8>, u32>,
}

impl OutlineBuilder {
    /// Begins the outline of a job with these defaults, which name its tenant.
    pub fn new(defaults: &TaskSpec) -> Self {
        let outline = Outline {
            defaults: defaults.without_content(),
            defaults_weight: saturate(defaults.weight()),
            briefs: Vec::new(),
            steps: Vec::new(),
            deadline: None,
            policy: Policy::default(),
        };
        let defaults_digest = digest([without_files(defaults).as_slice()]);
        Self { outline, defaults_digest, briefs: HashMap::new() }
    }

    /// Adds a step, whose own fields include its name.
    pub fn push(
        &mut self,
        own: &TaskSpec,
        needs: Vec<u32>,
        trigger: Trigger,
        each: Option<FanOut>,
        rules: Rules,
    ) {
        let mut brief = own.without_content();
        let name = brief.name.take().unwrap_or_default();
        let brief = *self.briefs.entry(SpecForm::of(&brief).encode()).or_insert_with(|| {
            self.outline.briefs.push(brief);
            saturate(self.outline.briefs.len() - 1)
        });
        let digest = digest([&self.defaults_digest.to_le_bytes()[..], &without_files(own)]);
        let weight = saturate(own.weight());
        self.outline.steps.push(Step { name, brief, needs, trigger, each, rules, weight, digest });
    }

    /// The outline.
    pub fn finish(mut self) -> Outline {
        self.outline.steps.shrink_to_fit();
        self.outline.briefs.shrink_to_fit();
        self.outline
    }
}

/// The stored form of a spec, less its `files`.
fn without_files(spec: &TaskSpec) -> Vec<u8> {
    if spec.files.is_empty() {
        return SpecForm::of(spec).encode();
    }
    let mut bare = spec.clone();
    bare.files.clear();
    SpecForm::of(&bare).encode()
}

fn saturate(number: usize) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}

/// Digests are stored, so this function must never change.
pub(crate) fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> u64 {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    let hash = hash.finalize();
    u64::from_le_bytes(std::array::from_fn(|byte| hash[byte]))
}
