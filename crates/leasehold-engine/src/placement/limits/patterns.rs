//! The settings whose names end in `*`, and so stand for every name that begins as they do.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

/// What the names that match a pattern begin with.
pub(super) fn prefix_of(pattern: &str) -> Option<&str> {
    pattern.strip_suffix('*')
}

/// The name of each pattern, by its prefix.
#[derive(Default)]
pub(super) struct Patterns(BTreeMap<Box<str>, Arc<str>>);

impl Patterns {
    /// Makes a name a pattern or takes that back, if it ends in `*`.
    pub(super) fn set(&mut self, name: &Arc<str>, is_pattern: bool) {
        let Some(prefix) = prefix_of(name) else { return };
        if is_pattern {
            self.0.insert(prefix.into(), name.clone());
        } else {
            self.0.remove(prefix);
        }
    }

    pub(super) fn get(&self, name: &str) -> Option<&Arc<str>> {
        self.0.get(prefix_of(name)?)
    }

    /// The patterns that a name matches, the longest first.
    ///
    /// Whatever sorts between a prefix of the name and the name begins with that prefix. So the nearest pattern
    /// before the name either matches, or shows how much of the name can be dropped before the next look.
    pub(super) fn matching(&self, name: &str) -> impl Iterator<Item = &Arc<str>> {
        let mut end = Bound::Included(name);
        std::iter::from_fn(move || {
            loop {
                let (prefix, pattern) = self.0.range::<str, _>((Bound::Unbounded, end)).next_back()?;
                let common = name.chars().zip(prefix.chars()).take_while(|(a, b)| a == b);
                let common = &name[..common.map(|(letter, _)| letter.len_utf8()).sum()];
                if common.len() == prefix.len() {
                    end = Bound::Excluded(common);
                    return Some(pattern);
                }
                end = Bound::Included(common);
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_matches_the_patterns_of_its_prefixes_and_no_others() {
        let all = ["*", "a*", "a**", "aa*", "ab*", "aba*", "abü*", "abö*", "b*", "bb*"];
        for chosen in 0..1 << all.len() {
            let set: Vec<_> = (0..all.len()).filter(|at| chosen >> at & 1 == 1).map(|at| all[at]).collect();
            let mut patterns = Patterns::default();
            set.iter().for_each(|&name| patterns.set(&name.into(), true));
            for name in ["a", "a*", "a*b", "ab", "abb", "abüc", "abý", "ba", "c", "!"] {
                let expected = set.iter().rev().filter(|it| name.starts_with(prefix_of(it).unwrap()));
                assert!(patterns.matching(name).map(|it| &**it).eq(expected.copied()), "{name} in {set:?}");
            }
        }
    }
}
