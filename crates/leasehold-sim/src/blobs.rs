//! A model of the place that servers share for blobs, and of the trees that tasks have and keep.
//!
//! A tree is two blobs: its own, and one of a few that trees share. A sender writes what is missing straight into
//! the place, with no grace for being new, so only a server's custody protects it.

use std::collections::BTreeSet;

use leasehold_engine::{Change, Request};
use leasehold_model::{Digest, Kept, TaskId, TaskSpec, Token};
use leasehold_wire::{Ending, Note, Report};

use crate::env::Env;

const SHARED_BLOBS: u64 = 12;

#[derive(Default)]
pub struct Blobs {
    pub live: BTreeSet<Digest>,
    pub trash: BTreeSet<Digest>,
    /// The tasks that have `keep`, as their assignments would say.
    pub keepers: BTreeSet<TaskId>,
    /// The attempts whose workers have lost what they were to keep.
    pub spoiled: BTreeSet<Token>,
}

/// One of a few trees that come up again and again, and so are often old and unnamed when a request names them.
pub fn common_tree(number: u64) -> Digest {
    Digest::of(&number.to_le_bytes())
}

pub fn blobs_of(tree: Digest) -> [Digest; 2] {
    [tree, Digest::of(&[(tree.short() % SHARED_BLOBS) as u8])]
}

/// The tree that an attempt keeps, or with the number of a note saves.
pub fn tree_made_by(token: Token, note: usize) -> Digest {
    let own = Digest::of(format!("{token:?}/{note}").as_bytes());
    if own.short().is_multiple_of(2) { own } else { common_tree(own.short() % 9) }
}

/// The trees that must be whole before the engine may hear a request.
pub fn trees_in(request: &Request) -> Vec<Digest> {
    match request {
        Request::Submit(specs, _, _) => specs.iter().flat_map(|spec| spec.trees()).collect(),
        Request::SubmitJob(plan, _, _)
        | Request::RetryJob(_, Some(plan))
        | Request::RetryJobAfresh(_, Some(plan)) => plan.specs().flat_map(TaskSpec::trees).collect(),
        Request::SetSchedule(_, definition) => {
            definition.specs_with_files().iter().flat_map(TaskSpec::trees).collect()
        }
        Request::Keep(_, kept) => vec![kept.tree],
        Request::Change(_, change) => match &**change {
            Change::Write { notes, .. } => notes.iter().filter_map(Note::tree).collect(),
            _ => Vec::new(),
        },
        _ => Vec::new(),
    }
}

impl Blobs {
    pub fn upload(&mut self, trees: impl IntoIterator<Item = Digest>) {
        self.live.extend(trees.into_iter().flat_map(blobs_of));
    }

    /// Whether a reader would find all of it.
    pub fn can_give(&self, tree: Digest) -> bool {
        blobs_of(tree).iter().all(|blob| self.live.contains(blob) || self.trash.contains(blob))
    }
}

impl Env {
    /// What must be answered before this report is sent, if anything.
    pub fn keep_before(&mut self, Report { token, ending, .. }: &Report) -> Option<Request> {
        let has_files = matches!(ending, Ending::Succeeded { .. } | Ending::Failed { .. });
        if !has_files || !self.blobs.keepers.contains(&token.task) {
            return None;
        }
        if self.is_stormy() && self.dice.percent(3) {
            self.blobs.spoiled.insert(*token);
            return None;
        }
        Some(Request::Keep(*token, Kept::new(tree_made_by(*token, 0), 1, 1)))
    }
}
