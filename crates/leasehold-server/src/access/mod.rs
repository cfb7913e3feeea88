//! Who is calling, and what they may do.

mod principal;

pub(crate) use self::principal::{Principal, Rule};
