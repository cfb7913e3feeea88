//! The part of a spec that scheduling reads, shared between all the tasks that have it.

use std::collections::BTreeSet;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use leasehold_model::{Amount, Cache, Overlap, TaskSpec};
use leasehold_record::{OnFailure, Progress};
use leasehold_wire::Abilities;

use super::{Shunned, WorkerKey};

const DEFAULT_BACKOFF: Duration = Duration::from_secs(1);
const DEFAULT_LOST_RETRIES: u32 = 5;
/// How many of a task's trees count in the choice of a worker.
const TREES_NOTED: usize = 4;

/// Something that a worker has or lacks for as long as it is connected.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Trait {
    /// It runs commands.
    Commands,
    /// It has a handler of this kind.
    Kind(Arc<str>),
    /// It stops `exclusive` attempts in time.
    Exclusive,
    /// It has this ability, which the first release lacks.
    Ability(&'static str),
    Label(Label),
    /// It has some of this resource.
    Resource(Arc<str>),
    /// It has a secret of this name.
    Secret(Arc<str>),
    /// It has secrets that this tenant's tasks may get. A worker whose secrets are for all has it with no name.
    SecretsFor(Arc<str>),
}

/// A label's name and value, in one allocation. Neither has a control character, so a tab parts them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Label(Arc<str>);

impl Label {
    pub(super) fn new(name: &str, value: &str) -> Self {
        Self([name, value].join("\t").into())
    }

    pub(super) fn parts(&self) -> (&str, &str) {
        self.0.split_once('\t').expect("it was joined with a tab")
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, value) = self.parts();
        write!(f, "{name}={value}")
    }
}

/// What a task asks of a worker and of the fleet.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Demand {
    /// In order, and with one for each resource that it takes some of.
    pub traits: Arc<[Trait]>,
    pub resources: Box<[(Arc<str>, Amount)]>,
    pub limits: Box<[Arc<str>]>,
}

impl Demand {
    /// `name` gives the shared copy of a limit's name.
    pub(crate) fn of(spec: &TaskSpec, name: impl Fn(&str) -> Arc<str>) -> Self {
        let resources: Box<[(Arc<str>, Amount)]> =
            spec.resources.iter().map(|(name, amount)| (name.as_str().into(), *amount)).collect();
        let mut traits = vec![spec.kind.as_deref().map_or(Trait::Commands, |kind| Trait::Kind(kind.into()))];
        if spec.exclusive == Some(true) {
            traits.push(Trait::Exclusive);
        }
        let needed = [
            (spec.has_folder(), Abilities::FILES),
            (spec.idle_timeout.is_some(), Abilities::IDLE_TIMEOUT),
            (spec.condition.is_some(), Abilities::CONDITION),
            (spec.interpreter().is_some(), Abilities::SHELL),
            (spec.stop_grace.is_some(), Abilities::STOP_GRACE),
        ];
        traits.extend(
            needed.into_iter().filter(|(is_needed, _)| *is_needed).map(|(_, word)| Trait::Ability(word)),
        );
        traits.extend(spec.labels.iter().map(|(name, value)| Trait::Label(Label::new(name, value))));
        let taken = resources.iter().filter(|(_, amount)| amount.thousandths() > 0);
        traits.extend(taken.map(|(name, _)| Trait::Resource(name.clone())));
        let secrets = BTreeSet::from_iter(spec.secrets.iter().map(String::as_str));
        traits.extend(secrets.into_iter().map(|name| Trait::Secret(name.into())));
        traits.extend((!spec.secrets.is_empty()).then(|| Trait::SecretsFor(spec.tenant_or_default().into())));
        Self {
            traits: traits.into(),
            resources,
            limits: spec.limits.iter().map(|limit| name(limit)).collect(),
        }
    }

    /// The same, of a worker that also has the ability `context`.
    pub(crate) fn with_context(&self) -> Self {
        let mut traits = self.traits.to_vec();
        let context = Trait::Ability(Abilities::CONTEXT);
        traits.insert(traits.partition_point(|other| *other < context), context);
        Self { traits: traits.into(), resources: self.resources.clone(), limits: self.limits.clone() }
    }

    pub(crate) fn needs_context(&self) -> bool {
        self.traits.contains(&Trait::Ability(Abilities::CONTEXT))
    }

    pub(crate) fn has_condition(&self) -> bool {
        self.traits.contains(&Trait::Ability(Abilities::CONDITION))
    }

    pub(crate) fn is_command(&self) -> bool {
        self.traits.first() == Some(&Trait::Commands)
    }

    pub(crate) fn is_exclusive(&self) -> bool {
        self.traits.get(1) == Some(&Trait::Exclusive)
    }

    pub(crate) fn amount(&self, resource: &str) -> Option<Amount> {
        self.resources.iter().find(|(name, _)| **name == *resource).map(|(_, amount)| *amount)
    }

    /// Roughly its bytes, with those of a gate for each trait and resource that may be all its own.
    pub(crate) fn weight(&self) -> usize {
        const GATE: usize = 576;
        let of_trait = |it: &Trait| match it {
            Trait::Commands | Trait::Exclusive | Trait::Ability(_) => 24,
            Trait::Kind(name) | Trait::SecretsFor(name) => 40 + name.len(),
            Trait::Label(Label(name)) | Trait::Resource(name) | Trait::Secret(name) => 40 + name.len() + GATE,
        };
        self.traits.iter().map(of_trait).sum::<usize>() + 24 * self.resources.len() + 16 * self.limits.len()
    }
}

/// Everything that the engine needs of a task's spec, but its `serial` value and its time to start.
#[derive(Clone, Debug)]
pub(crate) struct Profile {
    pub tenant: Arc<str>,
    pub queue: Arc<str>,
    pub priority: i32,
    pub retries: u32,
    pub lost_retries: u32,
    pub backoff: Duration,
    pub timeout: Option<Duration>,
    pub hedge_after: Option<Duration>,
    pub deadline: Option<Duration>,
    pub overlap: Overlap,
    /// The topic of an approval, which never goes to a worker.
    pub receive: Option<Arc<str>>,
    /// Whether its attempts run in a fresh folder, and whether they must store something from it.
    pub has_folder: bool,
    pub keeps: bool,
    pub cache: Cache,
    pub on_failure: Option<Arc<OnFailure>>,
    pub retain: Option<Duration>,
    /// The short hashes of its first trees.
    pub trees: Box<[u64]>,
    pub demand: Arc<Demand>,
    /// Equal for equal demands.
    pub demand_id: u64,
}

impl Profile {
    pub(crate) fn new(
        spec: &TaskSpec,
        (tenant, queue): (Arc<str>, Arc<str>),
        (demand, demand_id): (Arc<Demand>, u64),
    ) -> Self {
        Self {
            tenant,
            queue,
            priority: spec.priority.unwrap_or(0),
            retries: spec.retries.unwrap_or(0),
            lost_retries: spec.lost_retries.unwrap_or(DEFAULT_LOST_RETRIES),
            backoff: spec.backoff.unwrap_or(DEFAULT_BACKOFF),
            timeout: spec.timeout,
            hedge_after: spec.hedge_after,
            deadline: spec.deadline,
            overlap: spec.overlap.unwrap_or(Overlap::Queue),
            receive: spec.receive.as_deref().map(Arc::from),
            has_folder: spec.has_folder(),
            keeps: !spec.keep.is_empty(),
            cache: spec.cache.unwrap_or_default(),
            on_failure: spec
                .on_failure
                .as_ref()
                .map(|own| Arc::new(OnFailure::new(own, spec.name.as_deref()))),
            retain: spec.retain,
            trees: spec.trees().take(TREES_NOTED).map(|tree| tree.short()).collect(),
            demand,
            demand_id,
        }
    }

    pub(crate) fn caution(&self, progress: &Progress) -> Caution {
        match progress.losses {
            0 => Caution::None,
            losses if losses < self.lost_retries => Caution::Suspect,
            _ => Caution::LastChance,
        }
    }

    /// What tells it from other profiles. The demand, which may be large, counts by its id.
    fn identity(&self) -> impl Eq + Hash {
        let Self {
            tenant,
            queue,
            priority,
            retries,
            lost_retries,
            backoff,
            timeout,
            hedge_after,
            deadline,
            overlap,
            receive,
            has_folder: _,
            keeps,
            cache,
            on_failure,
            retain,
            trees,
            demand: _,
            demand_id,
        } = self;
        (
            tenant,
            queue,
            priority,
            retries,
            lost_retries,
            backoff,
            timeout,
            hedge_after,
            deadline,
            overlap,
            receive,
            // Comparing two empty slices reads at an address that is not mapped, which takes some processors 100 ns.
            (demand_id, keeps, cache, (!trees.is_empty()).then_some(trees), on_failure, retain),
        )
    }
}

impl PartialEq for Profile {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Profile {}

impl Hash for Profile {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

/// Whether a task may be what killed a worker.
///
/// When a worker dies, nobody knows which of its tasks was to blame. So a task's last chance never
/// shares a worker with another suspect, and only the guilty one runs out of `lost_retries`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Caution {
    None,
    /// It has lost an attempt.
    Suspect,
    /// One more lost attempt fails it.
    LastChance,
}

/// Tasks of one queue and one shape can run in the same places.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Shape {
    pub demand_id: u64,
    pub caution: Caution,
    /// For a hedge, the worker that runs the first attempt.
    pub not_on: Option<WorkerKey>,
    /// For a retry, the workers that have failed it, while it waits for another.
    pub shuns: Shunned,
}

impl Shape {
    /// That of a task with no history.
    pub(crate) fn plain(profile: &Profile) -> Self {
        Self { demand_id: profile.demand_id, caution: Caution::None, not_on: None, shuns: Shunned::default() }
    }
}
