//! What is stored of limits: each setting with its own starts, and apart from those the starts of each name
//! that a pattern gives a rate.

use std::sync::Arc;

use leasehold_model::{LimitSpec, Rate, Timestamp};
use leasehold_record::{EntryKind, EntryWrite};
use serde::{Deserialize, Serialize};

use super::starts::Starts;
use super::{Limits, Setting};

#[derive(Serialize, Deserialize)]
struct StoredSetting {
    // Without this, serde would take a field that is missing, or misspelt by damage, for no bound.
    #[serde(deserialize_with = "Option::deserialize")]
    concurrency: Option<u32>,
    #[serde(deserialize_with = "Option::deserialize")]
    rate: Option<Rate>,
    starts: Starts,
    /// The first release had no patterns. To take one of its names for a pattern would open the locks that match it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_pattern: bool,
}

fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("a limit is plain data")
}

impl Limits {
    /// Takes in a stored setting, and says whether it could be read.
    pub(crate) fn load(&mut self, name: &str, body: &str, now: Timestamp) -> bool {
        let name = Arc::<str>::from(name);
        let state = self.states.entry(name.clone()).or_default();
        let Ok(StoredSetting { concurrency, rate, starts, is_pattern }) = serde_json::from_str(body) else {
            state.setting = Some(Setting::Unreadable);
            self.patterns.set(&name, true);
            return false;
        };
        let mut spec = LimitSpec::default();
        (spec.concurrency, spec.rate) = (concurrency, rate);
        (state.setting, state.starts) = (Some(Setting::Known(spec)), starts.no_later_than(now));
        self.patterns.set(&name, is_pattern);
        true
    }

    /// Takes in the stored starts of a name, after all settings. If they cannot be read, its rate counts as used up.
    pub(crate) fn load_starts(&mut self, name: &str, body: &str, now: Timestamp) {
        let name = Arc::<str>::from(name);
        let starts = serde_json::from_str(body).unwrap_or_else(|_| Starts::spent(now));
        self.states.entry(name.clone()).or_default().starts = starts.no_later_than(now);
        self.tidy(&name, now);
    }

    pub(crate) fn take_writes(&mut self) -> impl Iterator<Item = EntryWrite> {
        std::mem::take(&mut self.changed).into_iter().map(|(kind, name)| {
            let body = self.states.get(&name).and_then(|state| match (kind, state.setting) {
                (EntryKind::Limit, Some(Setting::Known(spec))) => Some(to_json(&StoredSetting {
                    concurrency: spec.concurrency,
                    rate: spec.rate,
                    starts: state.starts.clone(),
                    is_pattern: self.patterns.get(&name).is_some(),
                })),
                (EntryKind::LimitStarts, None) if !state.starts.is_empty() => Some(to_json(&state.starts)),
                _ => None,
            });
            EntryWrite { kind, name: name.to_string(), body }
        })
    }
}
