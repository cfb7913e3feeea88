//! The `.gitignore` files that bear on a folder.

use std::path::Path;
use std::sync::Arc;

use ignore::Match;
use ignore::gitignore::Gitignore;

pub(super) const IGNORE_FILE: &str = ".gitignore";

/// The rules of some folders, the innermost last. Nothing in a user's own settings counts, so that two people who
/// submit one project send the same files.
#[derive(Clone, Default)]
pub(super) struct Rules(Vec<Arc<Gitignore>>);

impl Rules {
    /// Those of the folders above `folder`, up to the top of its repository, or else up to `base`. Both are absolute.
    ///
    /// Whoever names a folder that is ignored as a whole, such as `dist`, wants what is in it. So that drops them.
    pub fn above(folder: &Path, base: &Path) -> Self {
        let top = base.ancestors().find(|above| above.join(".git").exists()).unwrap_or(base);
        let descent = Vec::from_iter(folder.ancestors().take_while(|above| above.starts_with(top)));
        let mut rules = Self::default();
        for pair in descent.windows(2).rev() {
            rules = rules.with_those_of(pair[1]);
            if rules.ignore(pair[0], true) {
                rules = Self::default();
            }
        }
        rules
    }

    pub fn with_those_of(mut self, folder: &Path) -> Self {
        let file = folder.join(IGNORE_FILE);
        // As git does, it passes over a line that it cannot read.
        self.0.extend(file.is_file().then(|| Arc::new(Gitignore::new(file).0)));
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn ignore(&self, path: &Path, is_folder: bool) -> bool {
        let mut verdicts = self.0.iter().rev().map(|rules| rules.matched(path, is_folder));
        matches!(verdicts.find(|verdict| !verdict.is_none()), Some(Match::Ignore(_)))
    }
}
