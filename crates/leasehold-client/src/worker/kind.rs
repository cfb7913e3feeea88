//! The name of a handler, tied to its input and output types.

use std::fmt;
use std::marker::PhantomData;

use leasehold_model::{Json, TaskSpec};
use serde::Serialize;

/// A sort of task, which takes an `I` and gives an `O`. Share one constant between the code that
/// submits it and the code that handles it, and the compiler keeps the two in step.
///
/// ```
/// use leasehold_client::Kind;
///
/// const COUNT_WORDS: Kind<String, usize> = Kind::new("count-words");
///
/// let task = COUNT_WORDS.task(&"to be or not".to_owned());
/// assert_eq!(task.kind.as_deref(), Some("count-words"));
/// ```
pub struct Kind<I, O> {
    name: &'static str,
    types: PhantomData<fn(I) -> O>,
}

impl<I, O> Kind<I, O> {
    /// The kind that tasks name in their `kind` field.
    pub const fn new(name: &'static str) -> Self {
        Self { name, types: PhantomData }
    }

    /// What tasks have in their `kind` field.
    pub const fn name(self) -> &'static str {
        self.name
    }
}

impl<I: Serialize, O> Kind<I, O> {
    /// A task of this kind.
    ///
    /// # Panics
    ///
    /// If the input has no JSON form, as with a map whose keys are not strings. Where that depends on the
    /// value, use [`Self::try_task`].
    #[track_caller]
    pub fn task(self, input: &I) -> TaskSpec {
        match self.try_task(input) {
            Ok(task) => task,
            Err(error) => panic!("the input for {:?} has no JSON form: {error}", self.name),
        }
    }

    /// A task of this kind, unless the input has no JSON form.
    pub fn try_task(self, input: &I) -> serde_json::Result<TaskSpec> {
        let mut task = TaskSpec::default();
        task.kind = Some(self.name.to_owned());
        task.input = Some(Json::from_value(input)?);
        Ok(task)
    }
}

// Deriving these would demand the same of `I` and `O`.
impl<I, O> Clone for Kind<I, O> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<I, O> Copy for Kind<I, O> {}

impl<I, O> fmt::Debug for Kind<I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kind").field(&self.name).finish()
    }
}
