//! The means by which each part of the engine compares its indexes with the facts that they follow from.

/// Says what is wrong, if anything is. Nothing from outside can cause that: it is a bug of the engine.
pub(crate) type Checked = Result<(), String>;

/// Returns the message as a flaw unless the condition holds.
macro_rules! ensure {
    ($holds:expr, $($message:tt)+) => {
        if !$holds {
            return Err(format!($($message)+));
        }
    };
}
pub(crate) use ensure;
