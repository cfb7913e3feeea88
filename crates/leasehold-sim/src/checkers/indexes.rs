//! The engine's check of itself finds nothing.

use super::{Checker, Verdict, View};
use crate::facts::Fact;
use crate::marks::Marks;

pub struct Indexes;

impl Checker for Indexes {
    fn observe(&mut self, _: &View, fact: &Fact, _: &mut Marks) -> Verdict {
        if let Fact::Inconsistent(flaw) = fact { Err(flaw.clone()) } else { Ok(()) }
    }
}
