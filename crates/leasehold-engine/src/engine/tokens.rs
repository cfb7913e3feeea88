//! The names of the API's tokens. Their records pass through the engine only to be committed in order.

use std::collections::{BTreeMap, BTreeSet};

use leasehold_model::limits::API_TOKENS;
use leasehold_model::{Refusal, code};
use leasehold_record::{EntryKind, EntryWrite};

#[derive(Default)]
pub(super) struct Tokens {
    names: BTreeSet<String>,
    /// The records that have been added or removed since the last batch was sealed.
    unsaved: BTreeMap<String, Option<String>>,
}

impl Tokens {
    /// Takes in a token that is stored.
    pub(super) fn load(&mut self, name: String) {
        self.names.insert(name);
    }

    pub(super) fn add(&mut self, name: String, record: String) -> Result<(), Refusal> {
        if self.names.len() >= API_TOKENS {
            let message = format!("there are {API_TOKENS} tokens already: revoke some");
            return Err(Refusal::new(code::TOO_LARGE, message));
        }
        if !self.names.insert(name.clone()) {
            let message =
                format!("there is a token named {name:?} already: revoke it, or choose another name");
            return Err(Refusal::new(code::CONFLICT, message));
        }
        self.unsaved.insert(name, Some(record));
        Ok(())
    }

    pub(super) fn remove(&mut self, name: String) -> Result<(), Refusal> {
        if !self.names.remove(&name) {
            return Err(Refusal::new(code::NOT_FOUND, format!("there is no token named {name:?}")));
        }
        self.unsaved.insert(name, None);
        Ok(())
    }

    pub(super) fn take_writes(&mut self) -> impl Iterator<Item = EntryWrite> {
        let unsaved = std::mem::take(&mut self.unsaved).into_iter();
        unsaved.map(|(name, body)| EntryWrite { kind: EntryKind::Token, name, body })
    }
}
