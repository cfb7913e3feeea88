//! What a task of a job runs, apart from its argument.

use std::fmt;
use std::marker::PhantomData;

use leasehold_model::{Each, MayFail, StepSpec, TaskSpec, When};

use super::Output;
use super::wiring::Wire;
use crate::Kind;

/// Work that takes an `I` and gives an `O`, with its options. Where there are none, pass the [`Kind`] itself.
#[must_use]
pub struct Step<I, O> {
    spec: StepSpec,
    types: PhantomData<fn(I) -> O>,
    /// Whether a handler of this library runs it, and so assembles its argument.
    typed: bool,
}

impl<I, O> Step<I, O> {
    /// Runs the handler of this kind.
    pub fn new(kind: Kind<I, O>) -> Self {
        Self { typed: true, ..Self::unchecked(TaskSpec::handler(kind.name())) }
    }

    /// Runs a command, or a handler in another language. Nothing checks the types that you state for it.
    ///
    /// It finds its argument as in a job file: an output under `needs`, an element as `item`, and a value
    /// as `input`. So it can take one value at most.
    ///
    /// ```
    /// # use leasehold_client::{JobBuilder, Step, TaskSpec};
    /// let encode = Step::<String, ()>::unchecked(TaskSpec::shell(r#"./encode.sh "$LEASEHOLD_ITEM""#));
    /// let mut job = JobBuilder::new("videos");
    /// job.each("encode", encode, &vec!["a.mov".to_owned(), "b.mov".to_owned()]);
    /// assert!(job.build().is_ok());
    /// ```
    pub fn unchecked(task: TaskSpec) -> Self {
        let mut spec = StepSpec::default();
        spec.task = task;
        Self { spec, types: PhantomData, typed: false }
    }

    /// Sets fields of the task, such as `|task| task.retries(2)`.
    pub fn with(mut self, change: impl FnOnce(TaskSpec) -> TaskSpec) -> Self {
        self.spec.task = change(self.spec.task);
        self
    }

    /// Waits for a task whose output it does not take.
    pub fn after<T>(mut self, earlier: &Output<T>) -> Self {
        self.spec.needs.push(earlier.name().into());
        self
    }

    /// Runs even if a task that it comes [after](Self::after) has failed. Its argument must then be a plain
    /// value, since no output is sure to exist.
    pub fn always(mut self) -> Self {
        self.spec.when = When::Always;
        self
    }

    /// Lets at most this many items of a fan-out be under way, each until the end of its chain.
    pub fn parallel(mut self, items: u32) -> Self {
        self.spec.parallel = Some(items);
        self
    }

    /// Lets this task, or some items of its chain, fail without failing the job. What takes their outputs gets
    /// `null` for them, so `O` should be an `Option`. [`Context::states`](crate::Context::states) names them.
    pub fn may_fail(mut self, allowance: MayFail) -> Self {
        self.spec.may_fail = Some(allowance);
        self
    }

    pub(super) fn wired(self, argument: Wire, each: Option<Each>) -> Result<StepSpec, String> {
        let mut spec = self.spec;
        let mut values = Vec::new();
        for part in argument.parts() {
            match part {
                Wire::Need(name) if spec.when == When::Always => {
                    return Err(format!("it runs `always`, so it cannot count on the output of {name:?}"));
                }
                Wire::Need(name) if matches!(&each, Some(Each::With(earlier)) if earlier == name) => {}
                Wire::Need(name) => spec.needs.push(name.clone()),
                Wire::Value(value) if value.as_str() != "null" => values.push(value),
                _ => {}
            }
        }
        match (self.typed, values.as_slice()) {
            (true, _) => spec.task.input = Some(argument.into_input().map_err(|error| error.to_string())?),
            (false, []) => {}
            (false, &[value]) => spec.task.input = Some(value.clone()),
            (false, _) => {
                return Err("an unchecked step takes one value at most; put them in a struct".into());
            }
        }
        spec.each = each;
        Ok(spec)
    }
}

impl<O> Step<(), O> {
    /// An approval, which needs no worker. It waits for a message with this topic, and that is its output.
    /// [`Client::send`](crate::Client::send) reaches it by the job's id.
    ///
    /// ```
    /// # use leasehold_client::{JobBuilder, Kind, Step};
    /// const BUILD: Kind<(), String> = Kind::new("build");
    /// const DEPLOY: Kind<(String, bool), ()> = Kind::new("deploy");
    ///
    /// let mut job = JobBuilder::new("release");
    /// let image = job.task("build", BUILD, &());
    /// let go = job.task("approve", Step::<(), bool>::approval("go-live").after(&image), &());
    /// job.task("deploy", DEPLOY, (&image, &go));
    /// assert!(job.build().is_ok());
    /// ```
    pub fn approval(topic: impl Into<String>) -> Self {
        Self::unchecked(TaskSpec::approval(topic))
    }
}

impl<I, O> From<Kind<I, O>> for Step<I, O> {
    fn from(kind: Kind<I, O>) -> Self {
        Self::new(kind)
    }
}

// Deriving these would demand the same of `I` and `O`.
impl<I, O> Clone for Step<I, O> {
    fn clone(&self) -> Self {
        Self { spec: self.spec.clone(), ..*self }
    }
}

impl<I, O> fmt::Debug for Step<I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Step").field(&self.spec).finish()
    }
}
