//! What each end of a session can do, beyond what the first release could.

use std::collections::BTreeSet;

/// The words by which a worker in its hello, or a server in its welcome, says what it can do.
///
/// Each end ignores the words that it does not know. One that sends none is taken for the first release.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Abilities(BTreeSet<String>);

impl Abilities {
    /// Whether this word is among them.
    pub fn has(&self, ability: &str) -> bool {
        self.0.contains(ability)
    }

    /// The words, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }
}

impl<Word: Into<String>> FromIterator<Word> for Abilities {
    fn from_iter<I: IntoIterator<Item = Word>>(words: I) -> Self {
        Self(words.into_iter().map(Into::into).collect())
    }
}
