//! What a submitter may choose about a handler's process, on a worker that runs no task's own command.
//!
//! A variable is as good as a command: bash runs what is in `BASH_ENV`, the loader what is in `LD_PRELOAD`, and
//! nearly every interpreter has one of its own. No list of the bad ones could be complete, so the worker lists
//! the good ones. A folder is as good too, since it decides what `./resize.py` is.

use std::collections::BTreeSet;
use std::str::FromStr;

use leasehold_client::internal::Assignment;
use leasehold_client::{Failure, code};
use leasehold_model::mistake::quote;

/// How many of the refused variables a message names.
const NAMED: usize = 3;

/// The name of a variable that tasks may set.
#[derive(Clone, Debug)]
pub struct AllowedVariable(String);

impl FromStr for AllowedVariable {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim();
        if name.is_empty() || name.contains('=') {
            Err("give a variable's name alone, like IMAGE_SIZE".into())
        } else if name.contains(['*', ' ']) {
            Err("write each name in full, with commas between; patterns are not matched".into())
        } else if name.starts_with("LEASEHOLD_") {
            // A handler trusts them to say which task it runs, and where to send its token.
            Err("the variables that start with LEASEHOLD_ are the worker's own".into())
        } else {
            Ok(Self(name.into()))
        }
    }
}

/// Lets a task set no folder, and only some variables.
#[derive(Debug)]
pub struct Confinement {
    allowed: BTreeSet<String>,
}

impl Confinement {
    /// Warns of the variables that are well known to undo it.
    pub fn allowing(variables: impl IntoIterator<Item = AllowedVariable>) -> Self {
        let allowed: BTreeSet<String> = variables.into_iter().map(|variable| variable.0).collect();
        for name in allowed.iter().filter(|name| is_known_to_load_code(name)) {
            tracing::warn!("--allow-env {name} can let a submitter choose what runs on this worker");
        }
        Self { allowed }
    }

    /// Refuses a task that asks for more. The other variables of a process are named by the worker alone.
    pub(super) fn check(&self, assignment: &Assignment) -> Result<(), Failure> {
        let refused: Vec<_> = assignment.env.keys().filter(|name| !self.allowed.contains(*name)).collect();
        let mut asked = Vec::new();
        if assignment.workdir.is_some() {
            asked.push("`workdir`".to_owned());
        }
        asked.extend(refused.iter().take(NAMED).map(|name| format!("the variable {}", quote(name))));
        if refused.len() > NAMED {
            asked.push(format!("{} more", refused.len() - NAMED));
        }
        if asked.is_empty() {
            return Ok(());
        }
        let message = format!(
            "this worker has --no-commands, so a task sets no folder, and only the variables that the worker \
             names with --allow-env; this one sets {}. Pass values in its `input` instead",
            asked.join(", ")
        );
        Err(Failure::new(code::FORBIDDEN, message))
    }
}

fn is_known_to_load_code(variable: &str) -> bool {
    const NAMES: [&str; 9] = [
        "PATH",
        "HOME",
        "ENV",
        "PS4",
        "SHELLOPTS",
        "CLASSPATH",
        "JAVA_TOOL_OPTIONS",
        "NODE_OPTIONS",
        "NODE_PATH",
    ];
    const PREFIXES: [&str; 6] = ["BASH", "LD_", "DYLD_", "PYTHON", "PERL", "RUBY"];
    NAMES.contains(&variable) || PREFIXES.iter().any(|prefix| variable.starts_with(prefix))
}
