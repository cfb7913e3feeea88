//! A hook misses no event: it begins where the feed was when it was added, and only its own word moves it, forwards.

use std::collections::{BTreeMap, BTreeSet};

use leasehold_engine::{Input, Request};

use super::{Checker, Verdict, View};
use crate::facts::{Commit, Fact};
use crate::marks::{Mark, Marks};

#[derive(Default)]
pub struct Hooks {
    /// The stored cursor of each hook, by its id.
    cursors: BTreeMap<u64, u64>,
    /// Each cursor that a server has been told of, with the hook's id.
    told: BTreeSet<(u64, u64)>,
    /// The names that a server has been asked to remove. A repeated request may add such a hook again, with the same id.
    removed: BTreeSet<String>,
}

impl Checker for Hooks {
    fn committed(&mut self, view: &View, commit: &Commit, marks: &mut Marks) -> Verdict {
        let (store, known) = (view.store(), std::mem::take(&mut self.cursors));
        for hook in store.hooks() {
            let (name, cursor) = (&hook.spec.name, hook.progress.cursor);
            let was_told = self.told.contains(&(hook.id, cursor));
            let is_at_end =
                (store.last_event - commit.events.len() as u64..=store.last_event).contains(&cursor);
            let is_right = match known.get(&hook.id) {
                None => was_told || is_at_end,
                Some(&before) => {
                    cursor == before
                        || (cursor > before && (was_told || (is_at_end && self.removed.contains(name))))
                }
            };
            ensure!(is_right, "the hook {name} has come to {cursor} from {:?}", known.get(&hook.id));
            marks.hit_if(known.get(&hook.id).is_some_and(|before| cursor > *before), Mark::HookAdvanced);
            self.cursors.insert(hook.id, cursor);
        }
        Ok(())
    }

    fn observe(&mut self, _: &View, fact: &Fact, _: &mut Marks) -> Verdict {
        match fact {
            Fact::Heard(_, Input::Request(_, Request::AdvanceHook(_, id, progress))) => {
                self.told.insert((*id, progress.cursor));
            }
            Fact::Heard(_, Input::Request(_, Request::RemoveHook(name))) => {
                _ = self.removed.insert(name.clone())
            }
            Fact::Answered(_, asked, Ok(_)) => {
                if let Request::AdvanceHook(name, id, progress) = &asked.request {
                    let is_stored = self.cursors.get(id).is_none_or(|stored| *stored >= progress.cursor);
                    ensure!(is_stored, "the hook {name} was moved on, and that is not stored");
                }
            }
            _ => {}
        }
        Ok(())
    }
}
