//! What can stand for a task's argument.

use std::fmt;
use std::marker::PhantomData;

use leasehold_model::Json;
use serde::Serialize;

use super::wiring::Wire;

/// The `T` that a task of a job will give. A task that takes it runs after that one.
pub struct Output<T> {
    name: String,
    value: PhantomData<fn() -> T>,
}

impl<T> Output<T> {
    pub(super) fn new(name: String) -> Self {
        Self { name, value: PhantomData }
    }

    /// The name of the task.
    pub fn name(&self) -> &str {
        &self.name
    }
}

// Deriving these would demand the same of `T`.
impl<T> Clone for Output<T> {
    fn clone(&self) -> Self {
        Self::new(self.name.clone())
    }
}

impl<T> fmt::Debug for Output<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Output").field(&self.name).finish()
    }
}

/// Where a task's argument of type `T` comes from: `&T`, `&Output<T>`, or for a tuple a tuple of these,
/// which joins them. It cannot be implemented outside this crate.
#[diagnostic::on_unimplemented(
    message = "this task takes `{T}`, which `{Self}` does not give",
    note = "pass a `&{T}`, or a `&Output<{T}>` from an earlier task"
)]
pub trait Source<T> {
    /// No other crate can name its return type, which seals the trait.
    #[doc(hidden)]
    fn wire(self) -> Result<Wire, String>;
}

impl<T> Source<T> for &Output<T> {
    fn wire(self) -> Result<Wire, String> {
        Ok(Wire::Need(self.name.clone()))
    }
}

impl<T: Serialize> Source<T> for &T {
    fn wire(self) -> Result<Wire, String> {
        value(self)
    }
}

impl Source<String> for &str {
    fn wire(self) -> Result<Wire, String> {
        value(self)
    }
}

impl<T: Serialize> Source<Vec<T>> for &[T] {
    fn wire(self) -> Result<Wire, String> {
        value(self)
    }
}

fn value(value: &(impl Serialize + ?Sized)) -> Result<Wire, String> {
    Json::from_value(value)
        .map(Wire::Value)
        .map_err(|error| format!("its argument has no JSON form: {error}"))
}

macro_rules! join {
    ($($index:tt: $source:ident gives $value:ident),*) => {
        impl<$($value, $source: Source<$value>),*> Source<($($value,)*)> for ($($source,)*) {
            fn wire(self) -> Result<Wire, String> {
                Ok(Wire::All(vec![$(self.$index.wire()?),*]))
            }
        }
    };
}

join!(0: SA gives A, 1: SB gives B);
join!(0: SA gives A, 1: SB gives B, 2: SC gives C);
join!(0: SA gives A, 1: SB gives B, 2: SC gives C, 3: SD gives D);
