//! Builds a job in Rust, with edges that the compiler checks.

mod source;
mod step;
#[cfg(test)]
mod tests;
pub(crate) mod wiring;

use std::time::Duration;

use leasehold_model::graph;
use leasehold_model::{Each, JobSpec, Overlap, Refusal, StepSpec, TaskSpec, When, code};
use serde::Serialize;

pub use self::source::{Output, Source};
pub use self::step::Step;
use self::wiring::Wire;

/// Builds a job whose handlers take each other's outputs as their arguments.
///
/// Adding a task gives its [`Output`], which a later task takes in place of a value. The handler is an
/// ordinary one: its [`Kind`](crate::Kind) types both ends of the edge, and it cannot tell where its
/// argument came from.
///
/// ```
/// use leasehold_client::{JobBuilder, Kind, Step};
///
/// const LIST: Kind<String, Vec<String>> = Kind::new("list-files");
/// const COUNT: Kind<String, u64> = Kind::new("count-words");
/// const REPORT: Kind<(Vec<String>, Vec<u64>), String> = Kind::new("write-report");
/// const PUBLISH: Kind<String, ()> = Kind::new("publish");
/// const DISCARD: Kind<(), ()> = Kind::new("discard-drafts");
///
/// let mut job = JobBuilder::new("word-counts");
/// let files = job.task("list", LIST, "/shared/books");
/// let counts = job.each("count", Step::new(COUNT).with(|task| task.retries(2)), &files);
/// let report = job.task("report", REPORT, (&files, &counts));
/// job.commit(PUBLISH, &report).cleanup(DISCARD, &());
/// let job = job.build()?;
/// assert_eq!(job.tasks[2].1.needs, ["list", "count"]);
/// # Ok::<(), leasehold_client::Refusal>(())
/// ```
///
/// An edge between types that differ does not compile:
///
/// ```compile_fail,E0277
/// # use leasehold_client::{JobBuilder, Kind};
/// const COUNT: Kind<String, u64> = Kind::new("count-words");
///
/// let mut job = JobBuilder::new("word-counts");
/// let count = job.task("count", COUNT, "/shared/book.txt");
/// job.task("again", COUNT, &count);
/// ```
///
/// Nor does one that takes the outputs of a fan-out for a single value:
///
/// ```compile_fail,E0277
/// # use leasehold_client::{JobBuilder, Kind};
/// const DOUBLE: Kind<u64, u64> = Kind::new("double");
///
/// let mut job = JobBuilder::new("numbers");
/// let doubled = job.each("double", DOUBLE, &vec![1, 2, 3]);
/// job.task("again", DOUBLE, &doubled);
/// ```
#[derive(Clone, Debug, Default)]
pub struct JobBuilder {
    job: JobSpec,
    /// The tasks whose outputs commit takes.
    commit_needs: Vec<String>,
    /// The first mistake, kept for [`Self::build`] so that the other calls need no `?`.
    mistake: Option<Refusal>,
}

impl JobBuilder {
    /// An empty job with this label.
    pub fn new(name: impl Into<String>) -> Self {
        let mut builder = Self::default();
        builder.job.name = Some(name.into());
        builder
    }

    /// Sets the tenant of the job and of all its tasks.
    pub fn tenant(&mut self, tenant: impl Into<String>) -> &mut Self {
        self.job.tenant = Some(tenant.into());
        self
    }

    /// Makes a second submission with this key return the first job.
    pub fn key(&mut self, key: impl Into<String>) -> &mut Self {
        self.job.key = Some(key.into());
        self
    }

    /// Adds a string of your own, which is returned with the job.
    pub fn meta(&mut self, name: impl Into<String>, value: impl Into<String>) -> &mut Self {
        self.job.meta.insert(name.into(), value.into());
        self
    }

    /// Fails the job if it is not final this long after it was submitted or retried. Its cleanup still runs.
    pub fn deadline(&mut self, deadline: Duration) -> &mut Self {
        self.job.deadline = Some(deadline);
        self
    }

    /// Declares a parameter with its default, or with `None` a required one. Commands get it as a variable, and
    /// [`JobSpec::set_param`] gives it a value.
    pub fn param(&mut self, name: impl Into<String>, default: Option<&str>) -> &mut Self {
        self.job.params.insert(name.into(), default.map(Into::into));
        self
    }

    /// Has it take turns with the tenant's other jobs that have this value. `overlap` says what it does about those
    /// that are unfinished, and `Allow` is refused.
    pub fn serial(&mut self, value: impl Into<String>, overlap: Overlap) -> &mut Self {
        (self.job.serial, self.job.overlap) = (Some(value.into()), Some(overlap));
        self
    }

    /// Has the first failure that is not allowed cancel the other tasks, except those that run `always`.
    pub fn stop_on_failure(&mut self) -> &mut Self {
        self.job.stop_on_failure = true;
        self
    }

    /// Has this task made, outside the job, once the job has failed. Its input is the error.
    pub fn on_failure(&mut self, task: TaskSpec) -> &mut Self {
        self.job.on_failure = Some(task);
        self
    }

    /// Keeps the job for this long once it is final, in place of the server's `--retain`.
    pub fn retain(&mut self, retain: Duration) -> &mut Self {
        self.job.retain = Some(retain);
        self
    }

    /// Sets fields for every task that does not set them itself, commit and cleanup too.
    pub fn defaults(&mut self, defaults: TaskSpec) -> &mut Self {
        self.job.defaults = defaults;
        self
    }

    /// Adds a task. It runs once the outputs in its `argument` exist.
    pub fn task<I, O>(
        &mut self,
        name: impl Into<String>,
        step: impl Into<Step<I, O>>,
        argument: impl Source<I>,
    ) -> Output<O> {
        self.add(name.into(), argument.wire().and_then(|wire| step.into().wired(wire, None)))
    }

    /// Adds a task for each element of a list. Their outputs are a list in the same order.
    ///
    /// ```compile_fail,E0277
    /// # use leasehold_client::{JobBuilder, Kind};
    /// const LIST: Kind<(), Vec<String>> = Kind::new("list-files");
    /// const DOUBLE: Kind<u64, u64> = Kind::new("double");
    ///
    /// let mut job = JobBuilder::new("elements-of-another-type");
    /// let files = job.task("list", LIST, &());
    /// job.each("double", DOUBLE, &files);
    /// ```
    pub fn each<I, O>(
        &mut self,
        name: impl Into<String>,
        step: impl Into<Step<I, O>>,
        list: impl Source<Vec<I>>,
    ) -> Output<Vec<O>> {
        let entry = fan_out(list).and_then(|each| step.into().wired(Wire::Item, Some(each)));
        self.add(name.into(), entry)
    }

    /// As [`Self::each`], and every task takes the pair of its element and `shared`.
    pub fn each_with<I, S, O>(
        &mut self,
        name: impl Into<String>,
        step: impl Into<Step<(I, S), O>>,
        list: impl Source<Vec<I>>,
        shared: impl Source<S>,
    ) -> Output<Vec<O>> {
        let entry = fan_out(list)
            .and_then(|each| step.into().wired(Wire::All(vec![Wire::Item, shared.wire()?]), Some(each)));
        self.add(name.into(), entry)
    }

    /// Adds a task for each combination of these variables' values. It takes that as an object of strings.
    pub fn matrix<I, O, N: Into<String>, V: IntoIterator<Item: Into<String>>>(
        &mut self,
        name: impl Into<String>,
        step: impl Into<Step<I, O>>,
        variables: impl IntoIterator<Item = (N, V)>,
    ) -> Output<Vec<O>> {
        let axis = |(name, values): (N, V)| (name.into(), values.into_iter().map(Into::into).collect());
        let each = Each::Matrix(variables.into_iter().map(axis).collect());
        self.add(name.into(), step.into().wired(Wire::Item, Some(each)))
    }

    /// Adds a task for each task of an earlier fan-out. It takes that one's output as soon as there is one, and
    /// waits for no other item.
    ///
    /// ```
    /// # use leasehold_client::{JobBuilder, Kind, MayFail, Step};
    /// const DOWNLOAD: Kind<String, String> = Kind::new("download");
    /// const LOAD: Kind<String, u64> = Kind::new("load");
    ///
    /// let mut job = JobBuilder::new("etl");
    /// let download = Step::new(DOWNLOAD).parallel(4).may_fail(MayFail::items(1));
    /// let files = job.each("download", download, &vec!["eu".to_owned(), "us".to_owned()]);
    /// job.then_each("load", LOAD, &files);
    /// assert!(job.build().is_ok());
    /// ```
    pub fn then_each<I, O>(
        &mut self,
        name: impl Into<String>,
        step: impl Into<Step<I, O>>,
        earlier: &Output<Vec<I>>,
    ) -> Output<Vec<O>> {
        let earlier = earlier.name().to_owned();
        self.add(name.into(), step.into().wired(Wire::Need(earlier.clone()), Some(Each::With(earlier))))
    }

    /// Sets the task that runs once all others have succeeded. It can take only the outputs that no other
    /// task takes or waits for.
    pub fn commit<I, O>(&mut self, step: impl Into<Step<I, O>>, argument: impl Source<I>) -> &mut Self {
        let entry = argument.wire().and_then(|wire| step.into().wired(wire, None));
        let entry = entry.and_then(|entry| match entry.when {
            When::Succeeded => Ok(entry),
            _ => Err("it runs only after success, so it cannot be `always`".into()),
        });
        if let Some(entry) = self.accept("commit", entry) {
            self.job.commit = Some(entry.task);
            self.commit_needs = entry.needs;
        }
        self
    }

    /// Sets the task that runs once the job has failed or is cancelled. No output is sure to exist then,
    /// so it takes a plain value; [`Context::states`](crate::Context::states) tells it how far the job got.
    pub fn cleanup<I: Serialize, O>(&mut self, step: impl Into<Step<I, O>>, argument: &I) -> &mut Self {
        let entry = Source::<I>::wire(argument).and_then(|wire| step.into().wired(wire, None));
        self.job.cleanup = self.accept("cleanup", entry).map(|entry| entry.task);
        self
    }

    /// Checks the job as a server would, and gives what [`Client::submit_job`](crate::Client::submit_job) takes.
    pub fn build(self) -> Result<JobSpec, Refusal> {
        if let Some(mistake) = self.mistake {
            return Err(mistake);
        }
        let graph = graph::resolve(&self.job)?;
        let name = |&position: &u32| self.job.tasks[graph.nodes[position as usize].written].0.as_str();
        let given: Vec<&str> = graph.ends.iter().map(name).collect();
        match self.commit_needs.iter().find(|need| !given.contains(&need.as_str())) {
            None => Ok(self.job),
            Some(need) => Err(Refusal::new(
                code::INVALID,
                format!(
                    "commit: it gets only the outputs that no task needs, and {need:?} is not one of them; \
                     have a last task pass the value on"
                ),
            )),
        }
    }

    fn add<O>(&mut self, name: String, entry: Result<StepSpec, String>) -> Output<O> {
        if let Some(entry) = self.accept(&format!("tasks.{name}"), entry) {
            self.job.tasks.push((name.clone(), entry));
        }
        Output::new(name)
    }

    fn accept(&mut self, place: &str, entry: Result<StepSpec, String>) -> Option<StepSpec> {
        entry
            .map_err(|cause| {
                self.mistake.get_or_insert(Refusal::new(code::INVALID, format!("{place}: {cause}")))
            })
            .ok()
    }
}

fn fan_out<I>(list: impl Source<Vec<I>>) -> Result<Each, String> {
    match list.wire()? {
        Wire::Need(name) => Ok(Each::From(name)),
        Wire::Value(items) => items.parse().map(Each::Items).map_err(|error| error.to_string()),
        Wire::Item | Wire::All(_) => unreachable!("only a value or an output has the type of a list"),
    }
}
