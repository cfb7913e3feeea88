//! Stories told to the real engine, one command at a time, each with the trace that it must cause.
//!
//! ```text
//! == A title begins a story, with an empty store and one active server, s1.
//! # A comment.
//! > a command & another that arrives in the same batch
//! | a line of the job file that the command takes
//!   a line of the trace
//! ```
//!
//! The commands are documented where they are carried out: in `clients`, `workers`, `verbs`, `servers`
//! and `store`, and at [`World::command`]. Nothing takes time but `wait`, and the settings are the defaults.
//!
//! `REWRITE=1 cargo test -p leasehold-sim --test scripts` writes the present traces into the files. Read
//! the diff before you keep it.

mod clients;
mod fields;
mod servers;
mod store;
mod verbs;
mod words;
mod workers;
mod world;

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use self::world::World;

/// The script with the traces that its commands cause now.
fn play(path: &Path, script: &str) -> String {
    let mut world = World::new();
    let mut played = String::new();
    let mut lines = (1..).zip(script.lines()).filter(|(_, line)| !line.starts_with("  ")).peekable();
    while let Some((number, line)) = lines.next() {
        played += &format!("{line}\n");
        if line.starts_with("== ") {
            world = World::new();
        }
        let Some(command) = line.strip_prefix("> ") else { continue };
        let mut file = String::new();
        while let Some((_, line)) = lines.next_if(|(_, line)| line.starts_with("| ")) {
            played += &format!("{line}\n");
            file += &format!("{}\n", &line[2..]);
        }
        let trace = catch_unwind(AssertUnwindSafe(|| world.command(command, &file)))
            .unwrap_or_else(|_| panic!("{}:{number}: `{command}` panicked", path.display()));
        for same in trace.chunk_by(|a, b| a == b) {
            let times = if same.len() > 1 { format!(" ({} times)", same.len()) } else { String::new() };
            played += &format!("  {}{times}\n", same[0]);
        }
    }
    played
}

/// Says where a script first departs from what was played, and what comes there instead.
fn difference(path: &Path, script: &str, played: &str) -> Option<String> {
    let same = script.lines().zip(played.lines()).take_while(|(a, b)| a == b).count();
    let excerpt =
        |text: &str| text.lines().skip(same.saturating_sub(2)).take(8).collect::<Vec<_>>().join("\n");
    let (place, expected, found) = (path.display(), excerpt(script), excerpt(played));
    (expected != found).then(|| format!("{place}:{}: expected\n{expected}\n\nbut found\n{found}\n", same + 1))
}

fn check(topic: &str) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/scripts/stories").join(topic);
    let mut differences = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let script = fs::read_to_string(&path).unwrap();
        let played = play(&path, &script);
        if std::env::var_os("REWRITE").is_some() {
            fs::write(&path, played).unwrap();
        } else {
            differences.extend(difference(&path, &script, &played));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn leases() {
    check("leases");
}

#[test]
fn servers() {
    check("servers");
}

#[test]
fn jobs() {
    check("jobs");
}

#[test]
fn placement() {
    check("placement");
}

#[test]
fn progress() {
    check("progress");
}
