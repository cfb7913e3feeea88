//! A count of how often each of many short tasks has run, kept without asking a server.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use leasehold_model::TaskId;
use serde_json::{Value, json};

/// A file to which each of its tasks adds a line when it runs.
pub struct Ledger {
    path: PathBuf,
}

impl Ledger {
    pub(crate) fn new(path: PathBuf) -> Self {
        fs::write(&path, "").expect("a file");
        Self { path }
    }

    /// A task that signs the ledger.
    pub fn task(&self) -> Value {
        json!({"run": r#"echo "$LEASEHOLD_TASK_ID" >> "$LEDGER""#, "env": {"LEDGER": self.path}})
    }

    /// How often each task that has run has done so.
    pub fn runs(&self) -> BTreeMap<TaskId, usize> {
        let mut runs = BTreeMap::new();
        let text = fs::read_to_string(&self.path).expect("a file");
        for line in text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
            *runs.entry(line.parse().expect("a task's id")).or_default() += 1;
        }
        runs
    }
}
