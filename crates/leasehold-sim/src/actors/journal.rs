//! The notes in a worker's folder, which no server is known to have stored.

use std::collections::BTreeMap;

use leasehold_model::Token;
use leasehold_wire::Note;

/// For each attempt, the number of its first note here, and the notes.
#[derive(Default)]
pub struct Journal(BTreeMap<Token, (u64, Vec<Note>)>);

impl Journal {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, token: Token) -> bool {
        self.0.contains_key(&token)
    }

    pub fn entries(&self) -> impl Iterator<Item = (Token, u64, Vec<Note>)> {
        self.0.iter().map(|(&token, (first, notes))| (token, *first, notes.clone()))
    }

    /// After a gap, all the notes before it are stored.
    pub fn append(&mut self, token: Token, first: u64, notes: Vec<Note>) {
        match self.0.get_mut(&token) {
            Some((start, known)) if *start + known.len() as u64 == first => known.extend(notes),
            _ => _ = self.0.insert(token, (first, notes)),
        }
    }

    /// Drops an attempt's notes up to this one.
    pub fn trim(&mut self, token: Token, last: u64) {
        let Some((first, notes)) = self.0.get_mut(&token) else { return };
        let stored = last.saturating_sub(*first - 1).min(notes.len() as u64);
        notes.drain(..stored as usize);
        *first += stored;
        if notes.is_empty() {
            self.0.remove(&token);
        }
    }
}
