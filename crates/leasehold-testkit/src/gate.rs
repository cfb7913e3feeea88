//! A command that tells the test when it starts, and ends when the test says.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::{Pid, wait_for};

/// The witness of one task: it counts the task's runs without asking a server.
pub struct Gate {
    dir: PathBuf,
}

/// One start of a gate's command.
#[derive(Clone, Debug)]
pub struct GateRun {
    /// Its `LEASEHOLD_ATTEMPT`.
    pub attempt: u32,
    /// Its `LEASEHOLD_WORKER_NAME`.
    pub worker: String,
    /// Its shell.
    pub pid: Pid,
    /// Whether the shell of an earlier run still existed when this one began.
    pub overlapped: bool,
}

impl Gate {
    pub(crate) fn new(dir: PathBuf) -> Self {
        fs::create_dir(&dir).expect("a folder");
        fs::write(dir.join("runs"), "").expect("a file");
        Self { dir }
    }

    /// A task that waits for [`open`](Self::open), logs `passed`, and gives its attempt's number as output.
    pub fn task(&self) -> Value {
        self.task_with(json!({}))
    }

    /// The same with more fields. A `run` among them is a script that goes first, in the same shell.
    pub fn task_with(&self, mut fields: Value) -> Value {
        // The wait also ends with the test's folder, so that nothing can run on for ever.
        const SCRIPT: &str = r#"
            overlapped=false
            while read -r _ pid _; do kill -0 "$pid" 2>/dev/null && overlapped=true; done < "$GATE/runs"
            echo "$LEASEHOLD_ATTEMPT $$ $overlapped $LEASEHOLD_WORKER_NAME" >> "$GATE/runs"
            while [ ! -e "$GATE/open" ] && [ -d "$GATE" ]; do sleep 0.1; done
            echo passed
            echo "$LEASEHOLD_ATTEMPT" > "$LEASEHOLD_OUTPUT""#;
        fields["run"] = json!(format!("{}{SCRIPT}", fields["run"].as_str().unwrap_or_default()));
        fields["env"]["GATE"] = json!(self.dir);
        fields
    }

    /// Lets every run finish, now and later.
    pub fn open(&self) {
        fs::write(self.dir.join("open"), "").expect("a file");
    }

    /// The runs so far, in order.
    pub fn runs(&self) -> Vec<GateRun> {
        let parse = |line: &str| {
            let mut words = line.strip_suffix('\n')?.splitn(4, ' ');
            Some(GateRun {
                attempt: words.next()?.parse().ok()?,
                pid: Pid::of(words.next()?.parse().ok()?),
                overlapped: words.next()?.parse().ok()?,
                worker: words.next()?.to_owned(),
            })
        };
        fs::read_to_string(self.dir.join("runs"))
            .expect("a file")
            .split_inclusive('\n')
            .filter_map(parse)
            .collect()
    }

    /// Waits for the first run, the second, and so on.
    #[track_caller]
    pub fn wait_for_run(&self, number: usize) -> GateRun {
        wait_for(&format!("run {number} of a task"), || self.runs().into_iter().nth(number - 1))
    }
}
